"""A holder for the device that a script has chosen."""

import itertools
from typing import Self

import torch
from torch import nn

from ranvier import checks


class CPUCuda:
    """A choice of device, which starts as the CPU. It moves nothing by itself.

    Give its ``device`` to ``Model.compile`` or to ``Tensor.to``.
    """

    def __init__(self) -> None:
        self._device = torch.device("cpu")

    @property
    def device(self) -> torch.device:
        """The chosen device."""
        return self._device

    @property
    def device_name(self) -> str:
        """Its type, such as "cpu" or "cuda"."""
        return self._device.type

    @property
    def is_cpu(self) -> bool:
        """Whether it is the CPU."""
        return self.device_name == "cpu"

    @property
    def is_cuda(self) -> bool:
        """Whether it is a CUDA device."""
        return self.device_name == "cuda"

    @property
    def is_using_cuda(self) -> tuple[torch.device, bool]:
        """``device`` and ``is_cuda``, as a pair."""
        return self.device, self.is_cuda

    def set_device(self, device_name: str | torch.device) -> Self:
        """Choose the device ``device_name``, such as "cpu" or "cuda:0"."""
        self._device = as_device("device_name", device_name)
        return self

    def use_cpu(self) -> Self:
        """Choose the CPU."""
        return self.set_device("cpu")

    def use_cuda_if_available(self) -> Self:
        """Choose the current CUDA device if there is one, and otherwise keep the choice."""
        if torch.cuda.is_available():
            self.set_device(f"cuda:{torch.cuda.current_device()}")
        return self

    def get_module_device(self, module: nn.Module) -> torch.device:
        """The device of the weights of ``module``, or the chosen device if it has none."""
        first = first_tensor(module)
        return self.device if first is None else first.device


is_cpu_cuda = CPUCuda()


def as_device(what: str, device: str | torch.device) -> torch.device:
    """The device that a name stands for."""
    try:
        return torch.device(device)
    except (RuntimeError, TypeError):
        raise checks.refuse(what, 'a torch device, such as "cpu" or "cuda:0"', device) from None


def first_tensor(module: nn.Module) -> torch.Tensor | None:
    """A module's first parameter, or else its first buffer."""
    return next(itertools.chain(module.parameters(), module.buffers()), None)
