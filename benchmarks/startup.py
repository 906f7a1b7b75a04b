"""Time what is not the loop: a new process, compiling, single trials, and growth with size."""

import signal
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import harness
from workloads import Workload, composition, torch_trainer

from ranvier.backends import compile_program

XOR = Path(__file__).parents[1] / "examples" / "xor.py"


def process(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 1


def first_call(work, epochs=1):
    """Build a network, compile it and train it."""
    compile_program.cache_clear()
    net, data, _ = composition(work)
    net.learn(**data, epochs=epochs)


def new_process():
    contenders = {"ranvier": process(XOR), "import torch": process("-c", "import torch")}
    harness.report("A new process that trains XOR", harness.race(contenders))


ENDLESS = """
import signal, numpy as np, ranvier as rv
signal.signal(signal.SIGINT, signal.default_int_handler)
net = rv.AutodiffComposition([rv.TransferMechanism(input_shapes=n) for n in (300, 200, 10)])
try:
    net.learn(np.zeros((100, 300)), np.zeros((100, 10)), epochs=10**9)
except KeyboardInterrupt:
    print(len(net.torch_losses), flush=True)
"""


def interruption(tries=5):
    delays = []
    for attempt in range(tries):
        with subprocess.Popen([sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE) as child:
            time.sleep(1.5 + 0.023 * attempt)
            start = time.perf_counter()
            child.send_signal(signal.SIGINT)
            if not int(child.stdout.readline()):
                raise SystemExit("the interrupt came before any training")
            delays.append(time.perf_counter() - start)
    print(f"Ctrl-C in native training takes effect within {max(delays):.2f} s")


def compiling():
    works = {f"{n} hidden units": Workload((10, n, 10), patterns=1) for n in (20, 2000)}
    contenders = {name: (partial(first_call, work), 1) for name, work in works.items()}
    harness.report("Building and compiling", harness.race(contenders), "20 hidden units")


def single_trials(calls=500):
    work = Workload((2, 10, 1), patterns=1)
    net, data, _ = composition(work)

    def repeatedly(call):
        return lambda: [call() for _ in range(calls)], calls

    contenders = {
        "PyTorch step": (partial(torch_trainer(work), calls), calls),
        "learn()": repeatedly(partial(net.learn, **data)),
        "run()": repeatedly(partial(net.run, data["inputs"])),
    }
    harness.report("One trial of 2-10-1 in each call", harness.race(contenders), "PyTorch step")


def cost(function):
    """Seconds, and then peak bytes from a second call, since tracing them slows it."""
    start = time.perf_counter()
    function()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def warm_call(patterns, epochs):
    net, data, _ = composition(Workload((64, 32, 10), patterns=patterns))
    net.learn(**data)
    return partial(net.learn, **data, epochs=epochs)


def growth():
    print("At ten times the size")
    jobs = {
        "patterns, from 20,000": lambda scale: warm_call(20_000 * scale, 2),
        "epochs, from 100": lambda scale: warm_call(1000, 100 * scale),
        "mechanisms, from 100": lambda n: partial(first_call, Workload((8,) * 100 * n, patterns=8)),
    }
    for name, job in jobs.items():
        (seconds, peak), (longer, higher) = cost(job(1)), cost(job(10))
        time_ratio, memory_ratio = longer / seconds, higher / peak
        print(
            f"  {name:24}{time_ratio:5.1f} x the time ({longer:.2g} s), {memory_ratio:.1f} "
            "x the memory"
        )


if __name__ == "__main__":
    new_process()
    interruption()
    compiling()
    single_trials()
    growth()
