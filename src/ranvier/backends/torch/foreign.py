"""The functions of torch tensors that a ``FOREIGN`` node can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from ranvier.errors import ProgramError, SettingError, TraceError
from ranvier.ir import Shape


@dataclass(frozen=True)
class Supplied:
    """Stands for one of the functions that each call of a ``TorchFunction`` supplies."""

    position: int

    def __call__(self, *tensors: Tensor) -> NoReturn:
        """Refuse to run: only the function that it stands for can."""
        raise ProgramError(f"the program needs the supplied function {self.position}")


@dataclass(frozen=True)
class Differentiated:
    """A torch loss as a foreign function, which gives its value and its gradient by autograd."""

    loss: Callable[..., Any]
    name: str
    wants_labels: bool = False

    def __call__(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient with respect to the output."""
        with torch.enable_grad():
            output = output.detach().requires_grad_()
            value = self.loss(output, target.argmax(-1) if self.wants_labels else target)
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise SettingError(f"{self.name} must return one number, such as a sum or a mean")
            (gradient,) = torch.autograd.grad(value.sum(), output)
        return value.detach().reshape(()).to(output.dtype), gradient

    def rehearse(self, shape: Shape, untraceable: TraceError) -> None:
        """Raise why a function could not be traced as NumPy code, unless it works on tensors."""
        if isinstance(self.loss, torch.nn.Module):
            return
        try:
            self(*(torch.full(shape, value, dtype=torch.float64) for value in (0.25, 0.5)))
        except SettingError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise TraceError(f"{untraceable}. On torch tensors it fails too: {reason}") from error

    def __repr__(self) -> str:
        return self.name
