"""The native back end: a whole program as one function of explicit vector code."""

from ranvier.backends.llvm.executable import NativeExecutable, translate
from ranvier.backends.llvm.jit import Target, host

__all__ = ["NativeExecutable", "Target", "host", "translate"]
