"""Tell rules apart by what they do, so that two ways to write one rule are trained once."""

import functools
import hashlib

import numpy as np

from ranvier import ir
from ranvier.backends import Executable, ExecutionMode, compile_program
from ranvier.ir import Array, Node
from ranvier.search import machine
from ranvier.search.bytecode import Bytecode
from ranvier.search.opcodes import FIRST_STATE, Capacity
from ranvier.updates import Rule
from ranvier.updates.operations import NOISE_KEY, PROGRESS, SCHEDULE_STEPS
from ranvier.updates.shapes import FULL

_SHAPE = (3, 4)

# Early steps one by one, then ever later ones, so that schedules and periods show.
_STEPS = (*range(1, 13), 17, 24, 35, 50, 71, 100, 143, 200, 301, 500, 1000, 3001, 10_000, 100_000)

# Rounding hides the order of arithmetic. A float64 keeps this many of its 52 bits.
_KEPT_BITS = 28


@functools.cache
def _signals(is_local: bool) -> dict[str, Array]:
    """Made-up signals for each step. Each weight's gradient has a size of its own."""
    rng, count = np.random.default_rng(0), len(_STEPS)
    signals = {"step": np.array(_STEPS, float), "param": rng.normal(0, 0.5, (count, *_SHAPE))}
    signals |= {
        PROGRESS: np.arange(count) / count,
        SCHEDULE_STEPS: np.full(count, 1000.0),
        NOISE_KEY: np.arange(count),
    }
    if is_local:
        shapes = {"pre": (_SHAPE[0], 1), "post": (1, _SHAPE[1]), "reward": ()}
        return signals | {name: rng.normal(0.3, 1, (count, *shapes[name])) for name in shapes}
    sizes = np.geomspace(1e-8, 10, np.prod(_SHAPE)).reshape(_SHAPE)
    loudness = np.geomspace(1, 1e-3, 4)[np.arange(count) // 2 % 4, None, None]
    losses = np.geomspace(3, 1e-3, count + 1) * rng.uniform(0.5, 1.5, count + 1)
    grad = rng.normal(0.5, 1, (count, *_SHAPE)) * sizes * loudness
    return signals | {"grad": grad, "loss": losses[1:], "prev_loss": losses[:-1]}


@functools.cache
def _probe(is_local: bool, capacity: Capacity) -> Executable:
    signals = _signals(is_local)

    def responses(instructions: Node, scalars: Node, rate: Node) -> list[Node]:
        def step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
            known = dict(zip(signals, rows, strict=True)) | {"learning_rate": rate}
            weights, tensors = machine.update(capacity, instructions, scalars, carries, known)
            if capacity.has_offset:
                weights = ir.stack([weights, tensors[0][FIRST_STATE[FULL]]])
            return tensors, [weights]

        tensors = [*map(ir.full, machine.table_types(capacity, _SHAPE).values())]
        return ir.scan(step, tensors, [*map(ir.constant, signals.values())])[1]

    types = machine.INSTRUCTIONS, ir.Type((capacity.scalars,)), ir.Type()
    return compile_program(ir.trace(responses, *types), ExecutionMode.LLVMRun)


def fingerprint(rule: Rule, bytecode: Bytecode) -> str:
    """A digest of the weights that a rule gives for some fixed signals."""
    rate = np.asarray(0.0123 if rule.learning_rate is None else rule.learning_rate)
    run = _probe(rule.is_local, bytecode.capacity)
    (weights,) = run(bytecode.instructions, bytecode.scalars, rate)
    if not np.isfinite(weights).all():
        # Overflow hides what a rule does, and a real task may never drive it there.
        data = repr((rule.formula, rule.learning_rate)).encode()
    else:
        dropped = 52 - _KEPT_BITS
        data = (((weights + 0.0).view(np.int64) + (1 << dropped - 1)) >> dropped).tobytes()
    return hashlib.blake2b(data, digest_size=12).hexdigest()
