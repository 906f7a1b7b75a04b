"""Back ends run a program over arrays. They know nothing of mechanisms, and load on first use."""

import functools
from enum import Enum

from ranvier.backends.base import ALL_PASSES, Executable, Passes
from ranvier.backends.numpy import NumPyExecutable
from ranvier.ir import Program
from ranvier.ir.deferral import defer_updates
from ranvier.ir.prune import prune
from ranvier.ir.simplify import erase_marks, simplify

__all__ = ["Executable", "ExecutionMode", "Passes", "compile_program"]

KEPT_PROGRAMS = 256
"""How many compiled programs a process keeps beyond those that compositions still hold."""


class ExecutionMode(Enum):
    """Where a composition runs. The mode changes the speed, never the answer."""

    Python = "Python"
    PyTorch = "PyTorch"
    LLVMRun = "LLVMRun"
    LLVM = LLVMRun


def optimize(program: Program, passes: Passes = ALL_PASSES) -> Program:
    """The program as back ends get it."""
    program = erase_marks(program)
    program = simplify(program) if passes.simplify else program
    return prune(program) if passes.prune else program


@functools.lru_cache(KEPT_PROGRAMS)
def compile_program(
    program: Program,
    mode: ExecutionMode,
    precision: str = "float64",
    device: str = "cpu",
    passes: Passes = ALL_PASSES,
) -> Executable:
    """A function that runs the program. Equal programs compile once."""
    program = optimize(program, passes)
    if mode is ExecutionMode.Python:
        return NumPyExecutable(program, precision)
    if mode is ExecutionMode.PyTorch:
        from ranvier.backends.torch import TorchExecutable

        return TorchExecutable(program, precision, device)
    from ranvier.backends.llvm import NativeExecutable

    return NativeExecutable(defer_updates(program) if passes.defer else program, precision, passes)
