"""The functions of torch tensors that a ``FOREIGN`` node can hold."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ranvier.errors import ProgramError, SettingError, TraceError
from ranvier.ir import Shape


@dataclass(frozen=True)
class Supplied:
    """Stands for one of the functions that each call of a ``TorchFunction`` supplies."""

    position: int

    def __call__(self, *tensors: Tensor) -> NoReturn:
        """Refuse to run: only the function that it stands for can."""
        raise ProgramError(f"the program needs the supplied function {self.position}")


class _OnCpu(TorchFunctionMode):
    """Brings every operand to the CPU. A loss may hold tensors on the device that it runs on."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs or {}))
        return function(*args, **kwargs)


@dataclass(frozen=True)
class Differentiated:
    """A torch loss as a foreign function, which gives its value and its gradient by autograd."""

    loss: Callable[..., Any]
    name: str
    wants_labels: bool = False

    def __call__(
        self, output: Tensor, target: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss of the trials that a mask leaves, and its gradient by the output."""
        if mask is not None and not mask.any():
            return output.new_zeros(()), torch.zeros_like(output)
        target = target.argmax(-1) if self.wants_labels else target
        with torch.enable_grad():
            output = output.detach().requires_grad_()
            pair = (output, target) if mask is None else (output[mask != 0], target[mask != 0])
            value = self._value(*pair)
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise SettingError(f"{self.name} must return one number, such as a sum or a mean")
            (gradient,) = torch.autograd.grad(value.sum(), output)
        return value.detach().reshape(()).to(output.dtype), gradient

    @property
    def _is_built_in(self) -> bool:
        """Whether it is one of torch's own loss modules, which keep no state."""
        return type(self.loss).__module__ == torch.nn.MSELoss.__module__

    def _value(self, output: Tensor, target: Tensor) -> object:
        loss = self.loss
        if not self._is_built_in:
            return loss(output, target)
        assert isinstance(loss, torch.nn.Module)
        # Class weights are most often float32, and torch wants them like the output.
        if weights := {name: weight.to(output) for name, weight in loss.named_buffers()}:
            loss = copy.copy(loss)
            vars(loss).update(weights)
        try:
            return loss(output, target)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise SettingError(
                f"{self.name} is {loss}, which fails on outputs and targets of the shape "
                f"{tuple(output.shape)}: {error}"
            ) from error

    def rehearse(self, shape: Shape, untraceable: TraceError) -> None:
        """Raise why a function could not be traced as NumPy code, unless it works on tensors."""
        if isinstance(self.loss, torch.nn.Module) and not self._is_built_in:
            return  # It may count its calls, or keep a running mean.
        try:
            with _OnCpu():
                self(*(torch.full(shape, value, dtype=torch.float64) for value in (0.25, 0.5)))
        except SettingError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise TraceError(f"{untraceable}. On torch tensors it fails too: {reason}") from error

    def __repr__(self) -> str:
        return self.name
