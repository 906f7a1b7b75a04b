"""Threads share a program's large loops, and change no bit of its results."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.guards import Guarded
from support.programs import random_program

import ranvier as rv
from ranvier import ir
from ranvier.backends import compile_program, optimize, threads
from ranvier.backends.llvm import (
    NativeExecutable,
    Target,
    convolution,
    epilogue,
    host,
    jit,
    sharing,
    team,
)
from ranvier.backends.llvm.team_code import team_text
from ranvier.backends.numpy import NumPyExecutable
from ranvier.ir import Node, Op, Type
from ranvier.ir.ops import Span, Window
from ranvier.parallel import Workers


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """More threads than cores are the harder case: any of them may be stopped at any time."""
    monkeypatch.setattr(threads, "cores", lambda: 5)
    team.disband()
    yield
    rv.set_num_threads(None)
    team.disband()


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(sharing, "THREAD_COST", 2)
    monkeypatch.setattr(sharing, "PART_COST", 8)
    monkeypatch.setattr(convolution, "_TERMS_FOR_A_COPY", 1)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("ranvier-team")]


def assert_same_on_any_threads(program, args, seed):
    target = host()._replace(
        vector_bytes=[16, 32, 64][seed % 3], second_cache_bytes=64 << seed % 16
    )
    run, found = Guarded(optimize(program), "float64", target=target), []
    for count in (1, 2, 5, 3):
        rv.set_num_threads(count)
        found.append(run(*args))
    for ours, reference in zip(found[0], NumPyExecutable(program, "float64")(*args), strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-9)
    assert len({b"".join(array.tobytes() for array in each) for each in found}) == 1
    return run.layout.threads


def traced(function, *args):
    return ir.trace(function, *(Type(arg.shape) for arg in args))


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(all_is_large, seed):
    assert_same_on_any_threads(*random_program(seed), seed)


@pytest.mark.parametrize("seed", range(24))
def test_layers_of_random_shapes(all_is_large, seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.choice([1, 2, 3, 7, 17, 33, 65, 97, 130, 257], 3)
    args = [rng.normal(size=shape) for shape in ((rows, depth), (depth, columns))]

    def step(x, w):
        y = x @ w
        slope = abs(y) - y[0]
        return [slope @ w.T, w - 0.1 * (x.T @ slope), slope.sum(0), (w * w).sum(0), w.max(1)]

    assert assert_same_on_any_threads(traced(step, *args), args, seed) > 1


@pytest.mark.parametrize("seed", range(12))
def test_updates_that_overlap_the_product_of_their_gradient(monkeypatch, seed):
    monkeypatch.setattr(sharing, "THREAD_COST", 2)
    monkeypatch.setattr(epilogue, "_FEWEST_REGISTERS", 0)
    monkeypatch.setattr(epilogue, "_FEWEST_TERMS_FOR_A_ROW", 0)
    rng = np.random.default_rng(seed)
    rows, depth, columns = map(rng.choice, ([200, 211, 384], [4, 7, 50, 64], [2, 10, 33, 131]))
    shapes = (depth, rows), (depth, columns), (rows, columns), (rows, columns), (rows, 1)
    args = [rng.normal(size=shape) for shape in shapes]

    def step(x, slope, w, moment, rates):
        moment = 0.9 * moment + x.T @ slope
        return [w - rates * moment / (1 + abs(w)), moment]

    assert_same_on_any_threads(traced(step, *args), args, seed)


@pytest.mark.parametrize("seed", range(18))
def test_convolutions_of_random_shapes(all_is_large, seed):
    rng = np.random.default_rng(seed)
    choices = [5, 9, 16], [1, 2, 3], [1, 1, 2], [1, 2], [0, 1], [0, 2]
    rows, columns = (Span(*(int(rng.choice(each)) for each in choices)) for _ in range(2))
    groups, batch = int(rng.choice([1, 1, 1, 2])), rng.choice([1, 3, 9, 16, 33])
    channels, filters = rng.choice([1, 3, 9, 17, 24], 2)
    images = rng.normal(size=(groups * channels, rows.size, columns.size, batch))
    kernels = rng.normal(size=(channels, rows.kernel, columns.kernel, groups * filters))

    def step(*args):
        y = Node(Op.CONVOLVE, args, Window(rows, columns, groups))
        return [y, *ir.gradients([y], [y], args)]

    assert_same_on_any_threads(traced(step, images, kernels), [images, kernels], seed)


def trained(widths=(200, 130, 10), epochs=2):
    layers = [rv.TransferMechanism(input_shapes=n, function=rv.Tanh) for n in widths]
    pathway = [layers[0], rv.XavierMatrix(), layers[1], rv.XavierMatrix(), layers[2]]
    net = rv.AutodiffComposition(pathway, optimizer_type="adam", seed=0)
    rng = np.random.default_rng(0)
    data = rng.normal(size=(128, widths[0])), rng.normal(size=(128, widths[-1]))
    net.learn(*data, epochs=epochs, minibatch_size=32)
    return net.projections[0].matrix.base.tobytes()


def test_training_takes_the_threads_it_is_allowed_and_compiles_nothing_for_them():
    rv.set_num_threads(1)
    wanted, compiled = trained(), compile_program.cache_info().misses
    assert not workers()
    for count, started in ((2, 1), (3, 2), (100, 4)):
        rv.set_num_threads(count)
        assert trained() == wanted
        assert len(workers()) == started
    assert compile_program.cache_info().misses == compiled


def test_a_small_network_never_meets_the_team(monkeypatch):
    monkeypatch.delattr(team, "Team")
    trained((host().vector_bytes, 32, 10))  # Work is counted in vector instructions.


def test_tasks_that_have_the_cores_start_no_more_threads():
    rv.set_num_threads(2)
    with Workers(None) as pool:
        pool.map(lambda *_: trained(), range(2))
        assert not workers()
        pool.map(lambda *_: trained(), range(1))
        assert workers()


def shared_calls(x, w, flushes):
    """Results up to the first of which a worker made a part, as its scratch memory shows."""
    rv.set_num_threads(2)
    run = Guarded(traced(lambda x, w: [(x @ w) * 1e-160], x, w), "float64")
    run = run.flushing() if flushes else run
    for _ in range(20_000):
        yield run(x, w)[0]
        (space,) = (kept() for kept in run._idle)
        if (space.scratch[-run.layout.scratch :] != 0xFF).any():
            return
    pytest.fail("no worker ever took a part")


@pytest.mark.skipif(not host().triple.startswith("x86_64"), reason="only x86 flushes")
def test_workers_take_parts_in_the_callers_floating_point_mode():
    x, w = np.full((256, 256), 1e-80), np.full((256, 256), 1e-80)
    for flushes in (False, True, False):
        for result in shared_calls(x, w, flushes):
            assert ((result == 0) == flushes).all()


def test_a_call_needs_no_worker_to_turn_up(monkeypatch):
    wanted = trained()
    team.disband()
    monkeypatch.setattr(team.Team, "_serve", lambda *_: None)
    assert trained() == wanted


def test_several_callers_share_one_team_even_as_it_is_replaced():
    x = np.random.default_rng(0).normal(size=(96, 96))
    run = NativeExecutable(traced(lambda x: [abs(x @ x) @ x], x), "float64")
    wanted = [run(x + at)[0] for at in range(3)]

    def call(at):
        if at % 100 == 50:
            team.disband()
        return np.array_equal(run(x + at % 3)[0], wanted[at % 3])

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(call, range(600)))
    assert len(workers()) <= 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_and_its_parent_each_get_workers():
    def train():
        assert trained() == wanted
        assert workers()

    wanted, child = trained(), multiprocessing.get_context("fork").Process(target=train)
    child.start()
    assert not workers()
    train()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_leaves_the_team_fit_for_work(request):
    wanted, handler = trained(), signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        trained(epochs=100_000)
    assert trained() == wanted


@pytest.mark.parametrize(
    ("triple", "instruction"),
    [
        ("x86_64-pc-windows-msvc", "ldmxcsr"),
        ("arm64-apple-darwin", "fpcr"),
        ("aarch64-unknown-linux-gnu", "ldar"),
    ],
)
def test_the_team_compiles_for_other_systems(triple, instruction):
    target = Target(triple, "", "", 16, 16)
    try:
        assembly = jit.assembly(team_text(target), target)
    except RuntimeError as error:
        if "No available targets" not in str(error):
            raise
        pytest.skip(f"this llvmlite was built without that target: {error}")
    assert instruction in assembly.lower()
    assert "__aarch64" not in assembly  # Such helpers for atomics would have to be linked in.
