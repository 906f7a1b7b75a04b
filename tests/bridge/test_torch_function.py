"""Programs as functions of torch tensors, against the NumPy back end and the IR's own gradient."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support.programs import random_program

from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.backends.torch import TorchFunction
from ranvier.errors import ProgramError
from ranvier.ir import Kind, Type


def on_numpy(program, *args, precision="float64"):
    return compile_program(program, ExecutionMode.Python, precision)(*args)


def assert_close(found, wanted, tolerance=1e-9):
    for ours, theirs in zip(found, wanted, strict=True):
        ours = ours.detach().numpy() if isinstance(ours, torch.Tensor) else ours
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def surrogate_step(x, gain):
    def backward(gradient, _, x, gain):
        return [gradient / (1 + abs(x * gain)) ** 2, gradient * x]

    return ir.custom_gradient(ir.where(x > 0, 1.0, 0.0), [x, gain], backward) * 3 + np.tanh(x)


@pytest.mark.parametrize("seed", range(80))
def test_the_executable_agrees_with_numpy_and_leaves_its_arguments_alone(seed):
    program, args = random_program(seed, size=20)
    before = [arg.copy() for arg in args]
    run = compile_program(program, ExecutionMode.PyTorch)
    for _ in range(2):
        outputs = run(*args)
        assert_close(outputs, on_numpy(program, *args))
        for output in outputs:
            output[...] = np.nan
    assert_close(args, before, 0)


@pytest.mark.parametrize("seed", range(40))
def test_autograd_agrees_with_the_gradient_of_the_ir(seed):
    program, args = random_program(seed, differentiable=True)

    def slopes(*inputs):
        total = sum(np.sin(output).sum() for output in program(*inputs))
        return ir.gradients([total], [ir.constant(1.0)], inputs)

    tensors = [torch.tensor(arg, requires_grad=True) for arg in args]
    total = sum(output.sin().sum() for output in TorchFunction(program)(*tensors))
    found = torch.autograd.grad(total, tensors, materialize_grads=True)
    assert_close(found, on_numpy(ir.trace(slopes, *(x.type for x in program.inputs)), *args))


@pytest.mark.parametrize("seed", range(60))
def test_leading_axes_give_what_each_position_gives_alone(seed):
    program, args = random_program(seed)
    rng = np.random.default_rng(seed)
    mapped = rng.permutation(3)[: rng.integers(1, 4)].tolist()
    for position, lead in zip(mapped, [(2, 3), (3,), (2, 1)], strict=False):
        args[position] = rng.normal(size=lead + args[position].shape)
    outputs = TorchFunction(program, mapped)(*map(torch.tensor, args))
    for place in np.ndindex(2, 3):
        pairs = zip(args, program.inputs, strict=True)
        rows = [np.broadcast_to(arg, (2, 3, *x.shape))[place] for arg, x in pairs]
        pairs = zip(outputs, program.outputs, strict=True)
        assert_close([y.expand(2, 3, *x.shape)[place] for y, x in pairs], on_numpy(program, *rows))


@pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # by torch.compile itself
@pytest.mark.parametrize("wrap", ["plain", "pickled", "copied", "compiled", "vmap"])
def test_a_scalar_program_with_a_custom_gradient_applies_to_any_shape(wrap):
    function = TorchFunction(ir.trace(surrogate_step, Type(), Type()))
    call = {
        "plain": lambda: function,
        "pickled": lambda: pickle.loads(pickle.dumps(function)),
        "copied": lambda: copy.deepcopy(function),
        "compiled": lambda: torch.compile(
            lambda *args: function(*args), backend="aot_eager", fullgraph=True
        ),
        "vmap": lambda: torch.vmap(function, (0, None)),
    }[wrap]()
    x = torch.linspace(-2, 3, 12).reshape(3, 4).requires_grad_()
    gain = torch.tensor(2.0, requires_grad=True)
    (y,) = call(x, gain)
    y.sum().backward()
    torch.testing.assert_close(y, 3.0 * (x > 0) + x.tanh())
    torch.testing.assert_close(x.grad, 3 / (1 + (2 * x).abs()) ** 2 + 1 - x.tanh() ** 2)
    torch.testing.assert_close(gain.grad, 3 * x.sum())


def test_the_result_of_a_custom_gradient_can_be_changed_in_place():
    rounded = ir.trace(lambda x: ir.custom_gradient(np.rint(x), [x], lambda g, *_: [g]), Type())
    x = torch.tensor([-1.2, 0.7], requires_grad=True)
    TorchFunction(rounded)(x)[0].relu_().sum().backward()
    assert x.grad.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_constants_and_numbers_follow_the_dtype_of_the_tensors(dtype):
    def formula(x, floor):
        return np.maximum(x * np.arange(3.0), floor) + np.where(x > 0, 1.0, 0.25)

    (y,) = TorchFunction(ir.trace(formula, Type((3,)), Type()))(torch.ones(3, dtype=dtype), 0.5)
    assert (y.dtype, y.tolist()) == (dtype, [1.5, 2, 3])


def test_constants_follow_the_device_of_the_tensors():
    function = TorchFunction(ir.trace(lambda x: x + np.arange(3.0), Type((3,))))
    assert function(torch.ones(5, 3, device="meta"))[0].device.type == "meta"


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_random_draws_are_those_of_the_other_back_ends(precision):
    program = ir.trace(lambda key: ir.random.uniform(key, (2, 3)), Type((), Kind.INT))
    like = torch.zeros((), dtype=getattr(torch, precision))
    (draws,) = TorchFunction(program)(torch.arange(4), like=like)
    assert_close(draws, [on_numpy(program, key, precision=precision)[0] for key in range(4)], 0)


def test_a_wrong_number_of_arguments_is_refused():
    with pytest.raises(ProgramError, match="takes 1 tensors, not 2"):
        TorchFunction(ir.trace(np.tanh, Type()))(1.0, 2.0)
