"""Each op and its gradient, in every mode, against torch."""

import numpy as np
import pytest
import torch

from ranvier import ir
from ranvier.backends import compile_program
from ranvier.ir import Kind, Op, Type

EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-9, -1e-30, 19.0, -40.0, 88.0, -104.0, 709.0]
EDGES += [710.0, -745.0, 1e30, -1e30, np.inf, -np.inf, np.nan]

UNARY = {
    Op.NEG: torch.neg,
    Op.ABS: torch.abs,
    Op.SQRT: torch.sqrt,
    Op.EXP: torch.exp,
    Op.EXPM1: torch.expm1,
    Op.LOG: torch.log,
    Op.LOG1P: torch.log1p,
    Op.TANH: torch.tanh,
    Op.LOGISTIC: torch.sigmoid,
    Op.ERF: torch.erf,
    Op.SIN: torch.sin,
    Op.COS: torch.cos,
    Op.ATAN: torch.atan,
    Op.FLOOR: torch.floor,
    Op.ROUND: torch.round,
}
BINARY = {
    Op.ADD: torch.add,
    Op.SUB: torch.sub,
    Op.MUL: torch.mul,
    Op.DIV: torch.div,
    Op.POW: torch.pow,
    Op.MAX: torch.maximum,
    Op.MIN: torch.minimum,
}


def assert_like_torch(ours, theirs, arrays, mode, precision="float64"):
    """Compare a function's value, and its gradient for a random seed."""
    arrays = [np.asarray(array, precision) for array in arrays]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = theirs(*tensors)
    seed = np.random.default_rng(0).uniform(0.5, 1.5, value.shape).astype(precision)
    wanted = [value, *torch.autograd.grad(value, tensors, torch.tensor(seed))]

    def with_gradient(*inputs):
        output = ours(*inputs)
        return [output, *ir.gradients([output], [ir.constant(seed)], inputs)]

    program = ir.trace(with_gradient, *(Type(array.shape) for array in arrays))
    found = compile_program(program, mode, precision)(*arrays)
    tolerance = 1e-12 if precision == "float64" else 1e-5
    for position, (result, reference) in enumerate(zip(found, wanted, strict=True)):
        assert result.dtype == precision
        # A slope such as 1 - y * y has the absolute error of y, however small it is itself.
        floor = tolerance if position else float(np.finfo(precision).smallest_normal) * 8
        np.testing.assert_allclose(result, reference.detach().numpy(), tolerance, floor)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("op", UNARY)
def test_unary_op(op, precision, mode):
    x = [*EDGES, *np.random.default_rng(1).normal(0, 3, 30)]
    assert_like_torch(lambda x: ir.apply(op, x), UNARY[op], [x], mode, precision)


@pytest.mark.parametrize("op", BINARY)
def test_binary_op_on_every_pair_of_edges(op, mode):
    edges = [0.0, 1.0, -1.0, 0.5, 2.0, -3.5, 1e-30, 1e30, np.inf, -np.inf, np.nan]
    pairs = np.meshgrid(edges, edges)
    assert_like_torch(lambda x, y: ir.apply(op, x, y), BINARY[op], pairs, mode)


def running_product(x):
    def step(carries, rows):
        following = np.tanh(carries[0] * rows[0] + x[0])
        return [following], [following * 2]

    return ir.scan(step, [x[1]], [x], reverse=True)[1][0]


def torch_running_product(x):
    carry, rows = x[1], []
    for row in x.flip(0):
        carry = torch.tanh(carry * row + x[0])
        rows.append(carry * 2)
    return torch.stack(rows[::-1])


def branch(x, y):
    return ir.cond(x[0, 0] > y[0, 0], lambda a, b: [a * b], lambda a, b: [np.sin(a) - b], [x, y])[0]


ROWS = np.array([4, 0, 4, 2])
STRUCTURAL = {
    "broadcast": (lambda x, y: x * y, lambda x, y: x * y, [(5, 1, 3), (7, 1)]),
    "where": (
        lambda x, y: np.where(x > y, x * 2, y),
        lambda x, y: torch.where(x > y, x * 2, y),
        [(5, 9), (9,)],
    ),
    "matmul": (np.matmul, torch.matmul, [(7, 13), (13, 9)]),
    "vector times matrix": (np.matmul, torch.matmul, [(13,), (13, 37)]),
    "matrix times vector": (np.matmul, torch.matmul, [(37, 13), (13,)]),
    "transpose": (lambda x: x.transpose(2, 0, 1), lambda x: x.permute(2, 0, 1), [(3, 5, 6)]),
    "reshape": (lambda x: x.reshape(6, 15), lambda x: x.reshape(6, 15), [(3, 5, 6)]),
    "slice": (lambda x: x[1:, 2:7], lambda x: x[1:, 2:7], [(3, 9)]),
    "concat": (lambda *xs: np.concatenate(xs, 1), lambda *xs: torch.cat(xs, 1), [(2, 3), (2, 6)]),
    "sum of rows": (lambda x: x.sum(0), lambda x: x.sum(0), [(11, 19)]),
    "sum of columns": (lambda x: x.sum(1), lambda x: x.sum(1), [(11, 19)]),
    "max": (
        lambda x: np.round(x).max(1) + x.max(1),
        lambda x: x.round().amax(1) + x.amax(1),
        [(5, 9)],
    ),
    "min with ties": (
        lambda x: np.clip(x, -0.2, None).min(0) + np.hstack([x, x]).min(),
        lambda x: x.clamp(min=-0.2).amin(0) + torch.hstack([x, x]).amin(),
        [(5, 9)],
    ),
    "gather": (lambda x: ir.gather(x, ROWS), lambda x: x[ROWS], [(5, 3)]),
    "scatter": (
        lambda x, y: ir.scatter(x, 2, y),
        lambda x, y: x.index_copy(0, torch.tensor([2]), y[None]),
        [(5, 3), (3,)],
    ),
    "scatter add": (
        lambda x, y: ir.scatter_add(x, ROWS, y),
        lambda x, y: x.index_add(0, torch.tensor(ROWS), y),
        [(5, 3), (4, 3)],
    ),
    "stop gradient": (lambda x: x * ir.stop_gradient(x), lambda x: x * x.detach(), [(5,)]),
    "custom gradient": (
        lambda x: ir.custom_gradient(np.round(x), [x], lambda g, y, x: [g * 2 * x]),
        lambda x: x.round().detach() + (x * x - (x * x).detach()),
        [(5,)],
    ),
    "scan": (running_product, torch_running_product, [(6, 3)]),
    "cond": (
        lambda x, y: branch(x, y) + branch(y, x),
        lambda x, y: x * y + (torch.sin(y) - x if x[0, 0] > y[0, 0] else torch.sin(x) - y),
        [(2, 3), (2, 3)],
    ),
}


@pytest.mark.parametrize("name", STRUCTURAL)
def test_structural_op(name, mode):
    ours, theirs, shapes = STRUCTURAL[name]
    rng = np.random.default_rng(2)
    assert_like_torch(ours, theirs, [rng.normal(size=shape) for shape in shapes], mode)


def run(function, mode, *arrays):
    types = (Type(np.shape(a), ir.build.kind_of(np.asarray(a).dtype)) for a in arrays)
    return compile_program(ir.trace(function, *types), mode)(*map(np.asarray, arrays))


@pytest.mark.parametrize("how", [np.sum, np.max, np.min])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_keep_nan_and_infinity(how, axis, mode):
    x = np.random.default_rng(3).normal(size=(7, 7))
    x[0, 6], x[2, 2], x[4, 0], x[4, 1] = np.nan, np.inf, -np.inf, 1e300
    np.testing.assert_allclose(run(lambda x: how(x, axis), mode, x)[0], how(x, axis))


def test_any_index_takes_the_nearest_row(mode):
    table, wild = np.arange(12.0).reshape(4, 3), np.array([-np.inf, -1, 2, 4, 1e300, np.nan])
    (found,) = run(lambda x, at: ir.gather(x, ir.cast(at, Kind.INT)), mode, table, wild)
    np.testing.assert_array_equal(found, table[[0, 0, 2, 3, 3, 0]])


@pytest.mark.parametrize(
    ("start", "last", "unfinished"), [(3.0, 192, False), (0.1, 25.6, True), (200.0, 200, False)]
)
def test_while_loop_stops_at_its_condition_or_its_limit(start, last, unfinished, mode):
    def doubled(x):
        flag, (x,) = ir.while_loop(lambda c: (c[0] * 2 < 100, [c[0] * 2]), x < 100, [x], limit=8)
        return flag, x

    assert run(doubled, mode, start) == [unfinished, pytest.approx(last)]


def test_gradient_through_a_while_loop_is_refused():
    x = ir.placeholder(Type())
    _, (y,) = ir.while_loop(lambda c: (c[0] < 9, [c[0] * 2]), x < 9, [x], limit=5)
    with pytest.raises(ValueError, match="length depends on the data"):
        ir.gradients([y], [ir.constant(1.0)], [x])


def test_random_bits_are_splitmix64(mode):
    # The first outputs of the reference generator for the seed 1234567.
    wanted = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    (bits,) = run(ir.random.fold, mode, 1234567, np.arange(3))
    assert bits.view(np.uint64).tolist() == wanted


@pytest.mark.parametrize(
    ("draw", "law"), [(ir.random.uniform, "uniform"), (ir.random.normal, "norm")]
)
def test_draws_follow_their_law_and_agree_across_modes(draw, law, mode):
    from scipy import stats

    def draws(key):
        return draw(key, (301, 199))

    (found,) = run(draws, mode, 7)
    assert stats.kstest(found.ravel(), law).pvalue > 0.01
    for first, second in ((found[1:], found[:-1]), (found[:, 1:], found[:, :-1])):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.015
        assert abs(np.corrcoef(first.ravel() ** 2, second.ravel() ** 2)[0, 1]) < 0.015
    np.testing.assert_allclose(found, run(draws, type(mode).Python, 7)[0], atol=1e-12)
    assert not np.isclose(found, run(draws, mode, 8)[0], rtol=1e-9).any()
