"""Traced NumPy code gives what NumPy gives, and what cannot be traced is named."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import random_program

from ranvier import ExecutionMode, TraceError, ir
from ranvier.backends import compile_program
from ranvier.errors import ProgramError
from ranvier.ir import Kind, Node, Op, Type

X = np.random.default_rng(0).normal(size=(3, 5))

EXPRESSIONS = """
x * np.tanh(np.log1p(np.exp(x))); x ** 3 - 2 ** x + abs(x) ** 0.5 + abs(x) ** 1.7 + x ** -2
np.sinh(x) + np.cosh(x) + np.tan(x) + np.arctanh(x / 9) + np.arctan(x) + np.exp2(x)
np.log2(abs(x)) + np.log10(abs(x)) + np.square(x) + np.reciprocal(x) + np.logaddexp(x, 2 * x)
np.ceil(x) + np.trunc(x) + np.round(x, 1) + x // 0.3 + x % 0.3 + np.sign(x) + np.heaviside(x, 0.5)
(x > 0) * 1.0 + ((x > 0) & ~(x > 1)) + np.logical_xor(x > 0, x > 1) + np.isfinite(x) * 2
np.clip(x, -0.5, 0.5) + x.clip(max=0) + np.maximum(x, 0) + np.ones_like(x) + np.full_like(x, 3)
x.mean(0) + x.var(0, ddof=1) + x.std() + x.prod(0) + np.linalg.norm(x, 1, 0) + np.linalg.norm(x)
x.argmax(1) + x.argmin() + (x > 1).any(1) + (x > -1).all(1); x.cumsum(1); x.astype(int)
x[1]; x[:, -1]; x[::-1, 1::2]; x[..., None]; x[:, [4, 0, 0]]; x[0][x[1].argmax()]
x.T @ x; x[0] @ x.T; np.dot(x[0], x[1]); np.outer(x[0], x[:, 1]); x[None] @ np.stack([x.T, x.T])
np.hstack([x, x]); np.vstack([x, x[0]]); np.split(x, [2], 1)[1]; np.roll(x, 2, 1); np.flip(x)
x.ravel(); np.expand_dims(x, 1).squeeze(); np.swapaxes(x, 0, 1); np.take(x, [7, 1]); sum(x)
np.arcsin(x / 3); np.arccos(x / 3); np.arctan2(x, x[::-1, ::-1]); np.arcsinh(x * 1e-9)
np.arctan2(x * 0, x); np.arctan2(x, x * 0); np.arccosh(1 + abs(x)); np.hypot(x, 1e200); np.cbrt(x)
np.copysign(2, x * 0); np.signbit(x); np.fmod(x, 0.3); np.logaddexp2(x, 1); np.sinc(x)
np.fmax(gaps(x), 0); np.fmin(x[0], gaps(x)); np.nan_to_num(gaps(x)); np.isclose(x, x[0])
np.nansum(gaps(x), 1); np.nanmean(gaps(x)); np.nanmax(gaps(x), 1); np.nanmin(gaps(x)); np.ptp(x, 0)
np.sort(gaps(x)); np.sort(x, 0); np.argsort(np.round(x) * 9 + x, None); np.median(x, 1)
np.arcsinh(x); np.degrees(x); np.median(x[:2]); np.array_split(x, 2)[1]
np.count_nonzero(x > 0); np.average(x, 0, [1, 2, 3]); np.diff(x, 2); np.cumprod(x, 1); np.trace(x)
np.tile(x, 2); np.repeat(x, 2, 0); np.diag(x[0]); np.triu(x); np.delete(x, 1, 1); np.pad(x, 1)
np.append(x, 1); np.column_stack([x[0], x.T]); np.inner(x, x); np.vdot(x, x)
np.select([x < 0, x < 1], [-x, x], 7); np.interp(x, [-1, 0, 1], [3, 1, 2]); np.einsum("ij,kj", x, x)
np.convolve(x[0], [1, 2]); np.convolve(x[0], x[1, :4], "same"); np.convolve([1, 2], x[0], "valid")
np.maximum.reduce(x); np.add.accumulate(x, 1); np.subtract.outer(x[0], x); np.einsum("ij->j", x)
"""


@pytest.mark.parametrize(
    "text", [e.strip() for e in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_traced_numpy_gives_what_numpy_gives(text):
    def function(x):
        return eval(text, {"np": np, "x": x, "gaps": lambda x: np.where(x > 0.5, np.nan, x)})

    (found,) = compile_program(ir.trace(function, Type(X.shape)), ExecutionMode.Python)(X)
    np.testing.assert_allclose(found, function(X), rtol=1e-12, strict=False)
    assert found.shape == np.shape(function(X))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (np.unique, "unique"),
        (np.fft.fft, "fft"),
        (lambda x: x if x[0] > 0 else -x, "`if`"),
        (lambda x: math.exp(x[0]), "math module"),
        (lambda x: x[x > 0], "mask"),
        (np.subtract.accumulate, "subtract.accumulate"),
        (lambda x: np.sum(x, where=True), "where="),
        (lambda x: x.__setitem__(0, 1), "assignment"),
    ],
)
def test_what_cannot_be_traced_is_named(function, named):
    with pytest.raises(TraceError, match=named):
        ir.trace(function, Type((4,)))


def test_equal_programs_are_one_object():
    first, second = (ir.trace(lambda x: np.tanh(x) * 2, Type((3,))) for _ in range(2))
    assert first is second
    assert first is not ir.trace(lambda x: np.tanh(x) * 3, Type((3,)))


@pytest.mark.parametrize(
    ("op", "shapes", "attr"),
    [
        (Op.ADD, [(2,), (3,)], None),
        (Op.MATMUL, [(2, 3), (2, 3)], None),
        (Op.RESHAPE, [(2, 3)], (7,)),
        (Op.SLICE, [(4,)], (0, 2, 5)),
        (Op.REDUCE, [(4,)], (Op.MUL, 0)),
        (Op.GATHER, [(4,), ()], None),
        (Op.NEG, [(ir.ANY,)], None),
    ],
)
def test_malformed_nodes_are_refused(op, shapes, attr):
    with pytest.raises(ProgramError, match=f"cannot apply {op}"):
        Node(op, [ir.placeholder(Type(shape)) for shape in shapes], attr)


def test_printed_program():
    program = ir.trace(lambda x, n: np.exp(x) * n, Type((2,)), Type((), Kind.INT))
    assert ir.to_text(program).splitlines() == [
        "program(in0: float[2], in1: int[]):",
        "  v0: float[2] = exp(in0)",
        "  v1: float[] = cast(in1; float)",
        "  v2: float[2] = mul(v0, v1)",
        "  return v2",
    ]


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_gradients_of_random_programs_match_finite_differences(seed):
    program, args = random_program(seed, size=8, differentiable=True)
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=output.shape) for output in program.outputs]
    directions = [rng.normal(size=arg.shape) for arg in args]
    slopes = ir.gradients(program.outputs, [*map(ir.constant, weights)], program.inputs)
    found = compile_program(ir.Program(program.inputs, slopes), ExecutionMode.Python)(*args)

    def value(step):
        moved = (arg + step * direction for arg, direction in zip(args, directions, strict=True))
        outputs = compile_program(program, ExecutionMode.Python)(*moved)
        return sum(map(np.vdot, outputs, weights))

    wanted = (value(1e-7) - value(-1e-7)) / 2e-7
    assert sum(map(np.vdot, found, directions)) == pytest.approx(wanted, rel=1e-4, abs=1e-4)
