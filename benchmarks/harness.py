"""What benchmarks share. Import it first: it must pin the process before any library loads.

With BENCHMARK_AVX2=1 in the environment, a benchmark times AVX2 code on a processor with AVX-512.
JAX's large products are the exception: its flag does not reach YNNPACK, which makes them.
"""

import os
import statistics
import time
from typing import NamedTuple

ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
IS_AVX2 = os.environ.get("BENCHMARK_AVX2") == "1"


def use_cores(count):
    """Run this thread, and those that it starts, on so many cores."""
    if ALL_CORES:
        os.sched_setaffinity(0, ALL_CORES[-count:])


def let_jax_use(cores):
    """Give JAX so many cores. It counts them once, so this must come before its first work."""
    use_cores(cores)
    flags = ["--xla_cpu_max_isa=AVX2"] * IS_AVX2
    flags += ["--xla_cpu_multi_thread_eigen=false", "intra_op_parallelism_threads=1"] * (cores == 1)
    os.environ["XLA_FLAGS"] = " ".join(flags)


def hold_to_avx2():
    """Keep ranvier, BLAS, oneDNN and torch from using AVX-512."""
    os.environ.update(OPENBLAS_CORETYPE="Haswell", ATEN_CPU_CAPABILITY="avx2")
    os.environ.update(MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2")
    from ranvier.backends.llvm import Target, executable, host

    target = Target(host().triple, host().cpu, f"{host().features},-avx512f", 32, 16)
    executable.host = lambda: target


let_jax_use(1)
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# A peer's BLAS must be free to pick the kernels for this processor.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
if IS_AVX2:
    hold_to_avx2()


class Timing(NamedTuple):
    """Seconds for one unit of work: the median of the rounds, and their range relative to it."""

    seconds: float
    spread: float

    def __str__(self):
        larger = [unit for unit in ((1, "s"), (1e3, "ms")) if self.seconds * unit[0] >= 1]
        scale, unit = larger[0] if larger else (1e6, "µs")
        return f"{self.seconds * scale:.3g} {unit} ±{50 * self.spread:.0f}%"


def race(contenders, rounds=7):
    """Time ``{name: (function, units of work)}`` in turn, for some rounds after a warm one."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (function, units) in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append((time.perf_counter() - start) / units)
    timings = {}
    for name, (_, *warm) in times.items():
        median = statistics.median(warm)
        timings[name] = Timing(median, (max(warm) - min(warm)) / median)
    return timings


def report(title, timings, subject="ranvier"):
    """Print each time, and how many times longer it is than the subject's."""
    print(title)
    for name, timing in timings.items():
        ratio = "" if name == subject else f"{timing.seconds / timings[subject].seconds:9.2f} x"
        print(f"  {name:34}{timing!s:>18}{ratio}", flush=True)


def require_close(what, found, wanted, tolerance):
    """Stop unless two lists of arrays agree, relative to the size of their elements."""
    import numpy as np

    for ours, theirs in zip(found, wanted, strict=True):
        gap = np.abs(np.asarray(ours) - np.asarray(theirs)).max() / np.abs(np.asarray(theirs)).max()
        if not gap <= tolerance:
            raise SystemExit(f"{what} disagrees by {gap:.2g}, so its time would mean nothing")
