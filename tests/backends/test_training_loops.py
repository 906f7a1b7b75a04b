"""Whole training loops touch no memory but their own, and agree with NumPy with any pass off."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

import ranvier as rv
from ranvier.backends import Passes, compile_program, llvm
from ranvier.training import plan


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def fenced(shape, dtype):
    """An array that ends where a page begins which cannot even be read."""
    size = math.prod(shape) * dtype.itemsize
    fence = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, fence + mmap.PAGESIZE), np.uint8)
    for start in (0, fence):
        forbid_page(memory.ctypes.data + start)
    array = memory[fence - size : fence]
    array[:] = 0xFF  # NaN, which shows if it is ever used.
    return array.view(dtype).reshape(shape)


class Fenced(llvm.NativeExecutable):
    def allocate(self, shape, dtype):
        return fenced(shape, dtype)

    def _run(self, args):
        copies = [fenced(arg.shape, arg.dtype) for arg in args]
        for copy, arg in zip(copies, args, strict=True):
            copy[...] = arg
        return super()._run(copies)


def trained(seed, mode):
    """The weights and results of a random network. Every third is online SGD, on wide layers."""
    rng, is_online = np.random.default_rng(seed), seed % 3 == 0
    widths = rng.integers(*((17, 230) if is_online else (1, 40)), rng.integers(2, 5)).tolist()
    kinds = [rv.TransferMechanism] * 3 + [rv.RecurrentTransferMechanism] * (not is_online)
    layers = [
        rng.choice(kinds)(input_shapes=width, function=rng.choice([rv.Tanh, rv.GELU, rv.SoftMax]))
        for width in widths
    ]
    optimizer = "sgd" if is_online else rng.choice(["sgd", "adam"])
    net = rv.AutodiffComposition(optimizer_type=optimizer, learning_rate=0.01, seed=seed)
    net.add_linear_processing_pathway(layers, default_projection_matrix=rv.XavierMatrix())
    for layer in layers:
        if isinstance(layer, rv.RecurrentTransferMechanism):
            layer.matrix.base = layer.matrix.base / 50
    inputs, targets = (rng.normal(size=(11, widths[end])) for end in (0, -1))
    batch = 1 if is_online else int(rng.integers(1, 12))
    net.learn(inputs, targets, epochs=2, minibatch_size=batch, execution_mode=mode)
    return [net.results, *(link.matrix.base for link in net.projections)]


def assert_agrees_natively(seed, passes, monkeypatch):
    wanted = trained(seed, rv.ExecutionMode.Python)
    monkeypatch.setattr(llvm, "NativeExecutable", Fenced)
    monkeypatch.setattr(
        plan, "compile_program", lambda *args: compile_program.__wrapped__(*args, passes)
    )
    for found, reference in zip(trained(seed, rv.ExecutionMode.LLVMRun), wanted, strict=True):
        np.testing.assert_allclose(found, reference, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(15))
def test_random_networks_stay_in_bounds(seed, monkeypatch):
    assert_agrees_natively(seed, Passes(), monkeypatch)


@pytest.mark.parametrize("seed", [3, 4])
@pytest.mark.parametrize("name", Passes._fields)
def test_training_with_a_pass_switched_off(name, seed, monkeypatch):
    assert_agrees_natively(seed, Passes(**{name: False}), monkeypatch)


@pytest.mark.parametrize("steps", [1, 7])
def test_a_matrix_beyond_the_cache_trains_alike_however_the_steps_are_cut(steps):
    def weights(calls, mode=None):
        first, last = (rv.TransferMechanism(input_shapes=n, function=rv.Tanh) for n in (301, 131))
        net = rv.AutodiffComposition([first, rv.XavierMatrix(), last], learning_rate=1, seed=0)
        data = [np.random.default_rng(0).normal(size=(14, n)) for n in (301, 131)]
        for _ in range(calls):
            net.learn(*data, steps=14 // calls, execution_mode=mode)
        return net.projections[0].matrix.base

    np.testing.assert_array_equal(weights(14 // steps), weights(1))
    np.testing.assert_allclose(weights(1), weights(1, rv.ExecutionMode.Python), atol=1e-12)
