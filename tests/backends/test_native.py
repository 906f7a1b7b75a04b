"""The native back end as a part of a process: targets, threads, forks and memory."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ranvier as rv
from ranvier import ir
from ranvier.backends import compile_program, optimize
from ranvier.backends.llvm import NativeExecutable, Target, host, jit, translate
from ranvier.caching import cached_property
from ranvier.errors import ProgramError
from ranvier.ir import ANY, Type
from ranvier.lowering.loop import lower
from ranvier.lowering.request import Request


def network(width, seed=0):
    layers = [rv.TransferMechanism(input_shapes=n, function=rv.Tanh) for n in (3, width, 2)]
    pathway = [layers[0], rv.XavierMatrix(), layers[1], rv.XavierMatrix(), layers[2]]
    return rv.AutodiffComposition(pathway, learning_rate=0.1, seed=seed)


def training_program(width):
    return optimize(lower(network(width).network, Request(trains=True, is_learning=True)).program)


def trained(width, mode=None):
    net, rng = network(width, seed=width), np.random.default_rng(width)
    net.learn(rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), epochs=5, execution_mode=mode)
    return net.projections[0].matrix.base


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (Target("x86_64-unknown-linux-gnu", "x86-64", "", 16, 16), "%xmm"),
        (Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16), "%ymm"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32), "%zmm"),
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32), ".2d"),
    ],
)
def test_vector_code_is_generated_for_each_processor(target, register):
    text = translate(training_program(40), "float64", target).text
    try:
        assembly = jit.assembly(text, target)
    except RuntimeError as error:
        pytest.skip(f"this llvmlite was built without that target: {error}")
    assert assembly.count(register) > 50


def test_code_size_does_not_follow_layer_width():
    sizes = [len(translate(training_program(n), "float64", host()).text) for n in (200, 20_000)]
    assert sizes[1] < 1.3 * sizes[0]


def test_equal_networks_compile_once_and_new_numbers_compile_nothing():
    trained(7)
    compiled = compile_program.cache_info().misses
    net = network(7, seed=5)
    for rate in (0.3, 0.01):
        net.projections[0].matrix.base = np.full((3, 7), rate)
        net.learn(np.ones((4, 3)), np.ones((4, 2)), learning_rate=rate)
    assert compile_program.cache_info().misses == compiled


def test_threads_compile_and_train_side_by_side():
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(trained, range(11, 19)))
    for width, weights in enumerate(found, 11):
        np.testing.assert_allclose(weights, trained(width, rv.ExecutionMode.Python), atol=1e-12)


def test_native_code_releases_the_gil():
    def wait(flags):
        def look(trips):
            return ir.gather(flags, trips[0]) == 0, [trips[0] + 1]

        return ir.while_loop(look, ir.constant(True), [ir.constant(0)], limit=2**33)[0]

    run, flags = NativeExecutable(ir.trace(wait, Type((ANY,))), "float64"), np.zeros(1)
    # Only Python code in another thread can end the loop before its limit.
    timer = threading.Timer(0.05, flags.fill, [1])
    timer.start()
    assert run(flags) == [False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_while_another_thread_compiles_can_train():
    trained(20)  # Python itself cannot fork safely while another thread imports.
    compiling = threading.Thread(target=lambda: [trained(width) for width in range(21, 27)])
    compiling.start()
    children = [
        multiprocessing.get_context("fork").Process(target=trained, args=[width])
        for width in (31, 32, 33)
    ]
    for child in children:
        compiling.join(0.07)
        child.start()
    compiling.join()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0, 0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_while_another_thread_frees_code_can_compile():
    text = "define void @run(ptr %table, i32 %mode) { ret void }"
    codes = [jit.MachineCode(text, host()) for _ in range(200)]
    freeing = threading.Thread(target=codes.clear)
    child = multiprocessing.get_context("fork").Process(target=jit.MachineCode, args=[text, host()])
    freeing.start()
    child.start()
    freeing.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_cached_property_never_waits_for_another_object():
    class Pair:
        @cached_property
        def arrival(self):
            return both.wait(60)

    both, pairs = threading.Barrier(2), [Pair(), Pair()]
    with ThreadPoolExecutor(2) as pool:
        arrivals = list(pool.map(lambda pair: pair.arrival, pairs))
    assert sorted(arrivals) == [0, 1]
    assert [pair.arrival for pair in pairs] == arrivals


LEAK_CHECK = """
import gc, numpy as np, psutil
from ranvier import ir
from ranvier.backends.llvm import NativeExecutable

def compiled(n):
    return NativeExecutable(ir.trace(lambda x: x + float(n), ir.Type(())), "float64")

early = compiled(0.5)
for n in range(1100):
    if n == 100:
        before = psutil.Process().memory_info().rss
    assert compiled(n)(np.ones(()))[0] == n + 1
gc.collect()
assert early(np.ones(()))[0] == 1.5
print(psutil.Process().memory_info().rss - before)
"""


def test_discarded_programs_are_freed():
    growth = subprocess.run([sys.executable, "-c", LEAK_CHECK], capture_output=True, check=True)
    assert int(growth.stdout) < 10e6


def test_native_training_loads_nothing_heavy():
    script = "import sys, xor; xor.main(); print(*sys.modules)"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, env=env)
    loaded = set(done.stdout.decode().split())
    assert "llvmlite" in loaded
    assert not loaded & {"torch", "matplotlib", "graphviz", "rich", "pandas", "safetensors"}


def test_an_unsupported_llvmlite_gets_the_range(monkeypatch):
    monkeypatch.setattr("llvmlite.__version__", "0.44.0")
    with pytest.raises(rv.MissingDependencyError, match=r"llvmlite 0\.\d+ to 0\.\d+, but 0\.44"):
        jit._binding.__wrapped__()


def test_arrays_that_do_not_fit_never_reach_native_code():
    def sums(x, y):
        return ir.scan(lambda _, rows: ([], [rows[0] + rows[1]]), [], [x, y])[1]

    run = NativeExecutable(ir.trace(sums, Type((ANY, 3)), Type((ANY, 3))), "float64")
    good = np.ones((4, 3))
    np.testing.assert_array_equal(run(good, np.ones((3, 8), int).T[::2])[0], 2 * good)
    for bad in (np.ones((5, 3)), np.ones((4, 2)), np.ones((0, 3)), np.ones(12), np.ones(())):
        with pytest.raises(ProgramError):
            run(good, bad)


def test_a_long_program_is_split_into_short_functions():
    def deep(x, w):
        for _ in range(300):
            x = np.tanh(x @ w)
        return x

    program = ir.trace(deep, ir.Type((3, 5)), ir.Type((5, 5)))
    functions = translate(program, "float64", host()).text.split("define ")
    assert max(function.count("call void") for function in functions) < 64
    x, w = np.random.default_rng(0).normal(size=(3, 5)), 1.1 * np.roll(np.eye(5), 1, 0)
    (found,) = compile_program(program, rv.ExecutionMode.LLVMRun)(x, w)
    np.testing.assert_allclose(found, deep(x, w), atol=1e-12)


def test_only_the_two_latest_large_arenas_are_kept():
    runs = [
        NativeExecutable(ir.trace(lambda x: [x + 1], ir.Type((size,))), "float64")
        for size in range(1 << 21, (1 << 21) + 3)
    ]
    for run in (*runs, runs[-1]):
        assert (run(np.zeros(run.program.inputs[0].shape))[0] == 1).all()
    assert [[kept() is not None for kept in run._idle] for run in runs] == [[False], [True], [True]]
