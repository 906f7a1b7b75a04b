"""Back ends run a program over arrays. They know nothing of mechanisms, and load on first use."""

import functools
from enum import Enum

from ranvier.backends.base import ALL_PASSES, Executable, Passes
from ranvier.backends.numpy import NumPyExecutable
from ranvier.compatibility import warn
from ranvier.errors import ModeError
from ranvier.ir import Op, Program, callbacks
from ranvier.ir.deferral import defer_updates
from ranvier.ir.prune import prune
from ranvier.ir.simplify import erase_marks, simplify

__all__ = ["Executable", "ExecutionMode", "Passes", "choose_mode", "compile_program"]

KEPT_PROGRAMS = 256
"""How many compiled programs a process keeps beyond those that compositions still hold."""


class ExecutionMode(Enum):
    """Where a composition runs. The mode changes the speed, never the answer."""

    Python = "Python"
    PyTorch = "PyTorch"
    LLVMRun = "LLVMRun"
    LLVM = LLVMRun


def choose_mode(
    owner: object, program: Program, named: ExecutionMode | None, device: str = "cpu"
) -> ExecutionMode:
    """The mode for an owner's program: the one that was named, or else the fastest that can."""
    needs_torch = f"device={device!r}" if device != "cpu" else None
    for node in program.all_nodes():
        if node.op is Op.FOREIGN:
            needs_torch = f"{node.attr[0]}, which is torch code,"
    if needs_torch and named not in (None, ExecutionMode.PyTorch):
        raise ModeError(
            f"{owner!r} cannot run in {named}: {needs_torch} needs ExecutionMode.PyTorch; name "
            "that mode, or none"
        )
    called = callbacks(program)
    if called and named is ExecutionMode.LLVMRun:
        raise ModeError(
            f"{owner!r} cannot run in {named}: {called[0]} runs as Python ({called[0].reason}); "
            "name ExecutionMode.Python or ExecutionMode.PyTorch, or no mode"
        )
    if named or needs_torch or not called:
        return named or (ExecutionMode.PyTorch if needs_torch else ExecutionMode.LLVMRun)
    for callback in called:
        if not callback.is_announced:
            callback.is_announced = True
            warn(
                f"{owner!r} runs in ExecutionMode.Python, which is slower than native code, "
                f"to call {callback} ({callback.reason}); name that mode to silence this warning"
            )
    return ExecutionMode.Python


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
    for callback in callbacks(program):
        raise ModeError(f"native code cannot call {callback}; use ExecutionMode.Python")
    from ranvier.backends.llvm import NativeExecutable

    return NativeExecutable(defer_updates(program) if passes.defer else program, precision, passes)
