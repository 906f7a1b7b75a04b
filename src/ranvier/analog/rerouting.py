"""Give autograd values that were computed without it, along with a way back to their sources."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])

Pull = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor | None]]
"""From the gradients of the values, the values and the sources, to the gradient of each source."""


class _Rerouted(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(pull: Pull, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        # Copies, so that a later layer may work in place and the backward pass still sees these.
        return tuple(value.clone() for value in tensors[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.pull = inputs[0]
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        count, saved = len(gradients), ctx.saved_tensors
        return (*[None] * (2 + count), *ctx.pull(gradients, saved[:count], saved[count:]))


def rerouted(values: Sequence[Tensor], sources: Sequence[Tensor], pull: Pull) -> Sequence[Tensor]:
    """The values, whose gradients reach the sources as ``pull`` says and in no other way."""
    if not values:
        return values
    detached = [value.detach() for value in values]
    results: Sequence[Tensor] = _Rerouted.apply(pull, len(values), *detached, *sources)  # type: ignore[no-untyped-call]
    return results


def uncompiled(function: F) -> F:
    """The function, which ``torch.compile`` is to call as it is."""
    # Asking only while compiling spares everyone else the import of the compiler.
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function  # type: ignore[no-untyped-call]
