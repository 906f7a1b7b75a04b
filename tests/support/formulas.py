"""A naive evaluator of formulas, and made-up signals to give it."""

import functools

import numpy as np

from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.updates.operations import NOISE_KEY
from ranvier.updates.shapes import FULL, spread


def signals(shape, state=(), seed=0):
    """``state`` is a list of names, or the extent of each."""
    rng = np.random.default_rng(seed)
    known = {name: rng.normal(size=shape) for name in ("param", "grad")}
    for name in state:
        extent = state[name] if isinstance(state, dict) else FULL
        known[name] = rng.uniform(0.1, 1, spread(extent, shape))
        if extent != FULL:
            known[name] = known[name] @ known[name].T + np.eye(len(known[name]))
    known |= {"progress": 0.25, "schedule_steps": 8.0, NOISE_KEY: 5}
    known |= {"step": 3.0, "loss": 0.7, "prev_loss": 0.9, "learning_rate": 0.1, "reward": -0.4}
    if len(shape) == 2:
        known |= {"pre": rng.normal(size=(shape[0], 1)), "post": rng.normal(size=(1, shape[1]))}
    return {name: np.asarray(value) for name, value in known.items()}


def noise(known):
    drawn = ir.random.normal(ir.constant(known[NOISE_KEY]), known["param"].shape)
    return compile_program(ir.Program([], [drawn]), ExecutionMode.Python)()[0]


def newton_schulz(x, steps=5, a=3.4445, b=-4.775, c=2.0315, eps=1e-7):
    u, s, vt = np.linalg.svd(x / max(np.linalg.norm(x), eps), full_matrices=False)
    for _ in range(int(steps)):
        s = a * s + b * s**3 + c * s**5
    return u * s @ vt


def damped(statistic):
    scale = abs(np.diag(statistic)).sum() + 1e-30
    return statistic + 1e-6 * scale * np.eye(len(statistic))


def next_basis(statistic, basis):
    matrix, rounds = damped(statistic), 1 if basis[0].any() else 20
    basis = basis if basis[0].any() else np.eye(len(basis))
    for _ in range(rounds):
        values = np.diag(basis.T @ matrix @ basis) * (1 - 1e-6 * np.arange(len(basis)))
        order = np.argsort(-values, kind="stable")
        q, r = np.linalg.qr(matrix.T @ basis[:, order])
        basis = (q * np.sign(np.diag(r)))[:, np.argsort(order)]
    return basis


def next_root(statistic, _, degree):
    values, vectors = np.linalg.eig(damped(statistic))
    return (vectors * values ** (-1 / degree) @ np.linalg.inv(vectors)).real


def naive(rule, known):
    """The new values, by recursion from each output over the saved form, with NumPy's algebra."""
    data, shape = rule.to_dict(), known["param"].shape
    rows, columns = (*shape, 1, 1)[:2]
    sizes = {"down": rows, "across": columns, "full": known["param"].size}
    shapes = {"down": (rows, 1), "across": (1, columns), "full": shape}
    names = {"rows": rows, "columns": columns, "1": 1}
    shapes |= {f"({a}, {b})": (names[a], names[b]) for a in names for b in names}
    given = dict(zip(("row", "column"), np.indices(shape, sparse=True), strict=False))
    known = given | {"param_ndim": len(shape), "noise": noise(known)} | known

    def over(x, lengths):
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, lengths))

    @functools.cache
    def value(position):
        op, *rest = data["terms"][position]
        if op in ("read", "constant", "size"):
            found = {"read": known, "size": sizes}[op][rest[0]] if op != "constant" else rest[0]
        elif op in ("sum", "mean", "max", "min"):
            is_first, is_second = rest[1].endswith(("down", " 1)")), rest[1][:2] in ("ac", "(1")
            axis = 0 if is_first else 1 if is_second else None
            found = getattr(np, op)(over(value(rest[0]), shapes[rest[1]]), axis, keepdims=True)
        elif op == "matmul":
            inner = sizes[rest[2]]
            found = over(value(rest[0]), (1, inner)) @ over(value(rest[1]), (inner, 1))
        elif op == "orthogonalize":
            found = newton_schulz(over(value(rest[0]), shapes[rest[1]]), *rest[2:])
        elif op in ("eigenbasis", "inverse_root"):
            statistic, found = (over(value(at), shapes[rest[3]]) for at in rest[:2])
            if value(rest[2]).item() or not found[0].any():
                found = (next_basis if op == "eigenbasis" else next_root)(
                    statistic, found, *rest[4:]
                )
        else:
            found = getattr(np, op)(*map(value, rest))
        return np.asarray(found, float)

    with np.errstate(all="ignore"):
        outputs = data["outputs"].items()
        return {name: np.broadcast_to(value(at), known[name].shape) for name, at in outputs}


def program_of(rule, known):
    def update(*nodes):
        return list(rule.update(dict(zip(known, nodes, strict=True))).values())

    return ir.trace(update, *(ir.as_node(array).type for array in known.values()))


def through_ir(rule, known, mode=ExecutionMode.Python):
    outputs = compile_program(program_of(rule, known), mode)(*known.values())
    return dict(zip(("param", *rule.state), outputs, strict=True))
