"""A naive evaluator of formulas, and made-up signals to give it."""

import functools

import numpy as np

from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program


def signals(shape, state=(), seed=0):
    rng = np.random.default_rng(seed)
    known = {name: rng.normal(size=shape) for name in ("param", "grad")}
    known |= {name: rng.uniform(0.1, 1, shape) for name in state}
    known |= {"step": 3.0, "loss": 0.7, "prev_loss": 0.9, "learning_rate": 0.1, "reward": -0.4}
    if len(shape) == 2:
        known |= {"pre": rng.normal(size=(shape[0], 1)), "post": rng.normal(size=(1, shape[1]))}
    return {name: np.asarray(value) for name, value in known.items()}


def naive(rule, known):
    """The new values, by recursion from each output over the saved form, all at full shape."""
    data, shape = rule.to_dict(), known["param"].shape
    axes = {"down": 0, "across": 1, "full": None}
    known = known | dict(zip(("row", "column"), np.indices(shape), strict=False))

    @functools.cache
    def value(position):
        op, *rest = data["terms"][position]
        if op == "read":
            found = known[rest[0]]
        elif op == "constant":
            found = float(rest[0])
        elif op == "size":
            found = np.size(known["param"], axes[rest[0]])
        elif op in ("sum", "mean", "max", "min"):
            found = getattr(np, op)(value(rest[0]), axis=axes[rest[1]], keepdims=True)
        else:
            found = getattr(np, op)(*map(value, rest))
        return np.broadcast_to(found, shape).astype(float)

    with np.errstate(all="ignore"):
        return {name: value(position) for name, position in data["outputs"].items()}


def program_of(rule, known):
    def update(*nodes):
        return list(rule.update(dict(zip(known, nodes, strict=True))).values())

    return ir.trace(update, *(ir.Type(array.shape) for array in known.values()))


def through_ir(rule, known, mode=ExecutionMode.Python):
    outputs = compile_program(program_of(rule, known), mode)(*known.values())
    return dict(zip(("param", *rule.state), outputs, strict=True))
