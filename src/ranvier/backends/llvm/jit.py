"""From LLVM's text to machine code. Every call into llvmlite is here."""

import ctypes
import functools
import os
import threading
import weakref
from typing import Any, NamedTuple

import llvmlite

from ranvier.errors import MissingDependencyError

OLDEST_LLVMLITE, NEWEST_LLVMLITE = (0, 45), (0, 50)

# LLVM's shared context takes one thread at a time, and a fork must not copy it half changed.
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class Target(NamedTuple):
    """A processor: LLVM's names for it, its vector registers, and a core's own caches."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    first_cache_bytes: int = 32 << 10
    second_cache_bytes: int = 512 << 10
    splits_vectors: bool = False
    """Whether its units take a vector in two halves, so that half vectors are no slower."""


@functools.cache
def _binding() -> Any:
    version = tuple(int(part) for part in llvmlite.__version__.split(".")[:2])
    if not OLDEST_LLVMLITE <= version <= NEWEST_LLVMLITE:
        oldest, newest = (".".join(map(str, v)) for v in (OLDEST_LLVMLITE, NEWEST_LLVMLITE))
        raise MissingDependencyError(
            f"the native mode needs llvmlite {oldest} to {newest}, but {llvmlite.__version__} is "
            f"installed; run: pip install 'llvmlite=={newest}.*'"
        )
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    with _LOCK:
        llvm = _binding()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features()
            flattened = features.flatten()
        except RuntimeError:  # Some systems do not report them; the CPU's name then implies them.
            features, flattened = {}, ""
    # LLVM does not tell the sizes of caches. These are the least that such cores commonly have.
    if features.get("avx512f"):
        return Target(triple, cpu, flattened, 64, 32, 32 << 10, 1 << 20, cpu == "znver4")
    registers = 16 if triple.startswith("x86") else 32
    return Target(triple, cpu, flattened, 32 if features.get("avx") else 16, registers)


def _prepare(text: str, target: Target) -> tuple[Any, Any]:
    llvm = _binding()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    return module, machine


def assembly(text: str, target: Target) -> str:
    """The assembly code of a module, for any processor that llvmlite was built to target."""
    with _LOCK:
        llvm = _binding()
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        module, machine = _prepare(text, target)
        with module, machine:
            module.verify()
            return str(machine.emit_assembly(module))


def _free(engine: Any) -> None:
    # llvmlite holds a lock of its own meanwhile, which a forked child would wait on for ever.
    with _LOCK:
        engine.close()


class MachineCode:
    """The function ``run(pointer, mode)`` of a module. A call releases the GIL."""

    def __init__(self, text: str, target: Target) -> None:
        # An engine for each module: a shared one never frees code. It owns module and machine.
        with _LOCK:
            self._engine = engine = _binding().create_mcjit_compiler(*_prepare(text, target))
            weakref.finalize(self, _free, engine).atexit = False
            engine.finalize_object()
        self.run = self.function("run")

    def function(self, name: str) -> Any:
        """A function of the module that takes a pointer and a 32-bit number."""
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)(self.address(name))

    def address(self, name: str) -> int:
        """Where a function of the module starts."""
        with _LOCK:
            return int(self._engine.get_function_address(name))
