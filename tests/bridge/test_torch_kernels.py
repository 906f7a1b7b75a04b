"""The calls that PyTorch mode makes: that fused ones are right, and how few a step needs."""

from collections import Counter

import numpy as np
import pytest
import torch
from support.bridged import chain, layer, table
from torch.overrides import TorchFunctionMode

import ranvier as rv
from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.backends.torch import TorchFunction
from ranvier.ir import Type

AWKWARD = np.array([-np.inf, -2, -1, -1e-30, 0, 0.5, 1, 3, np.inf, np.nan])

FORMULAS = {
    "ramp": lambda x, y: ir.where(x <= 0.5, -1.0, x),
    "gate": lambda x, y: ir.where(x <= 0.5, 0.0, y),
    "clip": lambda x, y: ir.clip(x, -1.0, 1.0),
    "sign": lambda x, y: np.sign(x) * y,
    "scaled sum": lambda x, y: 0.3 * np.tanh(x) + y,
    "scaled product": lambda x, y: x - 0.3 * (x * y),
    "scaled quotient": lambda x, y: x - y[5] * (x / y),
    "product": lambda x, y: x[:, None] + y[6] * (np.tanh(x[:9]).reshape(1, 9) @ y[:9, None]),
    "logistic slope": lambda x, y: x * (y * (1 - y)),
    "tanh slope": lambda x, y: x * (1 - y * y),
    "number first": lambda x, y: ir.where(0.5 < x, 1 - y, 2 / x) + 2.0**y,  # noqa: SIM300
    "huge number": lambda x, y: np.minimum(x * 1e300, 1e300) + 1e300 * y,
}


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", FORMULAS)
def test_each_kernel_agrees_with_numpy_on_awkward_numbers(name, precision):
    program = ir.trace(FORMULAS[name], Type((10,)), Type((10,)))
    for shift in range(4):
        args = [AWKWARD.astype(precision), np.roll(AWKWARD, shift).astype(precision)]
        with np.errstate(over="ignore"):
            (wanted,) = compile_program(program, ExecutionMode.Python, precision)(*args)
        (fused,) = compile_program(program, ExecutionMode.PyTorch, precision)(*args)
        (plain,) = TorchFunction(program)(*map(torch.tensor, args))
        for found in (fused, plain):
            np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("name", ["ramp", "clip", "sign"])
def test_kernels_under_autograd_have_the_slopes_of_the_ir_at_their_kinks(name):
    points = np.array([-2, -1, 0, 0.5, 1, 3])

    def slope(x):
        return ir.gradients([FORMULAS[name](x, x).sum()], [ir.constant(1.0)], [x])

    x = torch.tensor(points, requires_grad=True)
    TorchFunction(ir.trace(FORMULAS[name], Type(), Type()))(x, x)[0].sum().backward()
    (wanted,) = compile_program(ir.trace(slope, Type((6,))), ExecutionMode.Python)(points)
    np.testing.assert_array_equal(x.grad, wanted)


class Tally(TorchFunctionMode):
    """Counts the calls that write a tensor of some shape, and those that also allocate it."""

    def __init__(self, shape):
        super().__init__()
        self.shape, self.counts = shape, Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.shape == self.shape:
            is_new = (kwargs or {}).get("out") is not result
            self.counts.update(writes=1, allocations=is_new)
        return result


@pytest.mark.parametrize(
    ("optimizer", "batch", "writes", "allocations"),
    [("sgd", 1, 1, 0), ("sgd", 4, 1, 0), ("sgd", 5, 1, 0), ("adam", 4, 12, 3), ("adam", 5, 12, 3)],
)
def test_a_step_goes_over_a_matrix_few_times(optimizer, batch, writes, allocations):
    """With Adam, four writes and one allocation keep the moments from becoming subnormal."""
    net = chain(layer(30), layer(20), layer(3), optimizer_type=optimizer)
    data = table(net.input_ports, 12), table(net.output_ports, 12)
    options = {"minibatch_size": batch, "execution_mode": rv.ExecutionMode.PyTorch}
    net.learn(*data, **options)
    executable = next(iter(net._runtime._derived.plans.values())).compiled()[0]
    tallies = []
    for steps in (3, 6):
        args = [
            np.zeros([steps if n == ir.ANY else n for n in x.shape], x.dtype)
            for x in executable.program.inputs
        ]
        with Tally((30, 20)) as tally:
            executable(*args)
        tallies.append(tally.counts)
    assert tallies[1]["writes"] - tallies[0]["writes"] == 3 * writes
    assert tallies[1]["allocations"] - tallies[0]["allocations"] == 3 * allocations
