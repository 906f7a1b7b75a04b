"""Random programs give the same numbers in every back end, at every width, with any pass off."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.guards import Guarded
from support.programs import random_program

from ranvier import ExecutionMode, ir
from ranvier.backends import Passes, compile_program, optimize
from ranvier.backends.llvm import fusion, host, storage
from ranvier.backends.numpy import NumPyExecutable
from ranvier.ir import Type

SEEDS = st.integers(0, 10**6)


def assert_agrees(run, program, args):
    before = [arg.copy() for arg in args]
    wanted = NumPyExecutable(program, "float64")(*args)
    for _ in range(2):  # The second call finds what the first left in memory.
        for found, reference in zip(run(*args), wanted, strict=True):
            np.testing.assert_allclose(found, reference, atol=1e-9, strict=True)
    assert all(map(np.array_equal, args, before))


@settings(max_examples=30)
@given(seed=SEEDS)
@pytest.mark.parametrize("mode", [ExecutionMode.Python, ExecutionMode.PyTorch])
def test_interpreters_agree_with_the_plain_program(mode, seed):
    program, args = random_program(seed)
    assert_agrees(compile_program(program, mode), program, args)


@settings(max_examples=40)
@given(seed=SEEDS)
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_native_code_agrees_and_stays_in_bounds_at_each_width(vector_bytes, seed):
    program, args = random_program(seed + vector_bytes)
    target = host()._replace(vector_bytes=vector_bytes)
    assert_agrees(Guarded(optimize(program), "float64", target=target), program, args)


@settings(max_examples=50)
@given(seed=SEEDS, is_differentiable=st.booleans())
def test_what_is_done_for_large_tensors_changes_nothing(seed, is_differentiable):
    program, args = random_program(seed, differentiable=is_differentiable)
    if is_differentiable:
        slopes = ir.gradients(program.outputs, program.outputs, program.inputs)
        program = ir.simplify.erase_marks(ir.Program(program.inputs, slopes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fusion, "LARGE", 2)
        patch.setattr(storage, "LARGE", 2)
        assert_agrees(Guarded(optimize(program), "float64"), program, args)


def test_large_tensors_take_the_memory_of_dead_ones_of_other_shapes():
    def chain(x, layers):
        for _ in range(layers):
            x = np.concatenate([x[1:], x[:1]], 0)[:-1] * 0.5
        return [x]

    args = [np.random.default_rng(0).normal(size=(200, 100))]
    programs = [ir.trace(lambda x, n=n: chain(x, n), Type((200, 100))) for n in (3, 20)]
    short, long = (Guarded(program, "float64") for program in programs)
    assert long.layout.size < 1.1 * short.layout.size
    assert_agrees(long, programs[1], args)


@settings(max_examples=8)
@given(seed=SEEDS)
@pytest.mark.parametrize("name", Passes._fields)
def test_a_pass_can_be_switched_off(name, seed):
    program, args = random_program(seed, differentiable=True)
    slopes = ir.gradients(program.outputs, program.outputs, program.inputs)
    program = ir.Program(program.inputs, slopes)
    run = compile_program(program, ExecutionMode.LLVMRun, passes=Passes(**{name: False}))
    assert_agrees(run, ir.simplify.erase_marks(program), args)


@settings(max_examples=40)
@given(st.tuples(*[st.sampled_from([1, 2, 3, 6, 7, 10, 16, 33, 70, 130])] * 3), st.integers(0, 7))
def test_products_of_any_shape_and_layout(extents, choice):
    rows, depth, columns = extents
    rng = np.random.default_rng(choice)
    left, right = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
    args = [left.T if choice & 1 else left, right.T if choice & 2 else right]

    def product(a, b):
        found = (a.T if choice & 1 else a) @ (b.T if choice & 2 else b)
        return found * 2 + found[0] if choice & 4 else abs(found)

    program = optimize(ir.trace(product, *(Type(arg.shape) for arg in args)))
    (found,) = Guarded(program, "float32")(*args)
    np.testing.assert_allclose(found, product(*args), atol=2e-4)


def test_a_long_program_is_split_into_shared_functions():
    def chain(x, w):
        for _ in range(150):
            x = np.tanh(x @ w)
        return x

    rng = np.random.default_rng(0)
    args = [rng.normal(size=(2, 5)), rng.normal(size=(5, 5)) / 2]
    program = ir.trace(chain, Type((2, 5)), Type((5, 5)))
    assert_agrees(Guarded(program, "float64"), program, args)
