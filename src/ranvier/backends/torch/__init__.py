"""The PyTorch back end, for any device, for autograd, and for functions that exist only in torch.

A program becomes Python source that calls torch, which ``torch.compile`` can read like any other.
"""

# ruff: noqa: E402
from ranvier import checks as _checks

_checks.require_torch("PyTorch mode")

from ranvier.backends.torch.executable import TorchExecutable, usable_device
from ranvier.backends.torch.foreign import Differentiated, Supplied
from ranvier.backends.torch.function import TorchFunction

__all__ = ["Differentiated", "Supplied", "TorchExecutable", "TorchFunction", "usable_device"]
