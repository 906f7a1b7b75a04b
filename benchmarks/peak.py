"""The core's peak: independent multiply-adds on registers, in the vectors that ranvier uses."""

import harness
import numpy as np

from ranvier.backends.llvm import executable
from ranvier.backends.llvm.code import Code, Module
from ranvier.backends.llvm.jit import MachineCode
from ranvier.backends.llvm.memory import Arena, lanes_for
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Kind, Op, Type

CHAINS, TRIPS = 12, 10_000_000


def at_peak(multiplications, dtype):
    """A contender whose unit is so many multiply-adds. Its ratio is a workload's share of peak."""
    module = Module(executable.host(), dtype)
    code, lanes = Code(module, ["ptr", "i32"]), lanes_for(module, 1 << 30)
    vectors, arena = Vectors(code, lanes), Arena(module, code.parameters[0])
    factor, *places = (arena.allocate(Type((lanes,))) for _ in range(CHAINS + 1))
    x, apply = vectors.load(factor, lanes), vectors.apply

    def trip(_, sums):
        return [apply(Op.ADD, Kind.FLOAT, apply(Op.MUL, Kind.FLOAT, s, x), x) for s in sums]

    sums = code.loop(TRIPS, trip, [vectors.load(place, lanes) for place in places])
    for place, total in zip(places, sums, strict=True):
        vectors.store(place, lanes, total)
    module.define(code, "run")
    machine_code = MachineCode(str(module), module.target)
    memory = np.random.default_rng(0).uniform(0.1, 0.9, arena.size).astype(dtype)
    units = CHAINS * TRIPS * lanes / multiplications
    return {"at the core's peak": (lambda: machine_code.run(memory.ctypes.data, 0), units)}


def main():
    for dtype in ("float32", "float64"):
        (timing,) = harness.race(at_peak(1, dtype)).values()
        print(f"{dtype}: {2e-9 / timing.seconds:.1f} GFLOP/s ±{50 * timing.spread:.0f}%")


if __name__ == "__main__":
    main()
