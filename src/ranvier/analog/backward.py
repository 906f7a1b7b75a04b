"""Backward passes that are written by hand."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.errors import GradientError, SettingError

_Collection = tuple[str, dict[int, Tensor | None]]
_collection: ContextVar[_Collection] = ContextVar("collection")


@contextlib.contextmanager
def collecting(owner: str, weights: Sequence[Tensor]) -> Iterator[dict[int, Tensor | None]]:
    """Keep what ``set_grad_of`` gives to some weights, by their ids, for autograd to deliver."""
    totals: dict[int, Tensor | None] = dict.fromkeys(map(id, weights))
    token = _collection.set((owner, totals))
    try:
        yield totals
    finally:
        _collection.reset(token)


class BackwardModule:
    """The base of custom backward passes. A subclass defines ``backward(*gradients)``.

    If it defines ``forward`` too, that replaces the layer's. Attributes that it lacks are the
    layer's, whose ``inputs`` and ``outputs`` are those of the call that the gradients belong to.

    Args:
        layer: The layer whose backward pass it is. None leaves that to ``set_backward_function`` of
            the layer.
    """

    _layer: nn.Module | None = None

    def __init__(self, layer: nn.Module | None = None) -> None:
        super().__init__()
        if layer is not None:
            self.set_layer(layer)

    def __getattr__(self, name: str) -> Any:
        if isinstance(self, nn.Module):
            return nn.Module.__getattr__(self, name)
        if self._layer is None or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self._layer, name)

    @property
    def layer(self) -> Any:
        """The layer whose backward pass this is, or None. A layer may be its own."""
        return self if self._layer is None and isinstance(self, nn.Module) else self._layer

    def get_layer(self) -> Any:
        """The layer."""
        return self.layer

    def has_forward(self) -> bool:
        """Whether it defines the layer's ``forward`` too."""
        return getattr(type(self), "forward", nn.Module.forward) is not nn.Module.forward

    def set_layer(self, layer: nn.Module) -> Self:
        """Make it the backward pass of ``layer``, which can be done once."""
        if not isinstance(layer, nn.Module):
            raise checks.refuse(f"the layer of {type(self).__name__}", "a Layer", layer)
        if self.layer is not None and self.layer is not layer:
            raise SettingError(
                f"this {type(self).__name__} is already the backward pass of a "
                f"{type(self.layer).__name__}, so {type(layer).__name__} cannot have it; give a "
                "new instance, the class, or a function of the gradient"
            )
        vars(self)["_layer"] = layer
        return self

    def backward(self, *gradients: Any) -> Any:
        """One gradient for each input of the layer, from the ``gradients`` of its outputs."""
        raise GradientError(f"{type(self).__name__} must define backward(self, *gradients)")

    @staticmethod
    def set_grad_of(tensor: Tensor | None, grad: Tensor | None) -> None:
        """Add ``grad`` to the gradient of the weight ``tensor``, from within ``backward``.

        Nothing happens if either is None, or if the weight is frozen.
        """
        if tensor is None or grad is None or not tensor.requires_grad:
            return
        owner, totals = _collection.get(("a backward pass", {}))
        if grad.shape != tensor.shape:
            raise GradientError(
                f"{owner} gives a gradient of shape {tuple(grad.shape)} to a weight of shape "
                f"{tuple(tensor.shape)}; sum it over the batch first"
            )
        if id(tensor) in totals:
            earlier = totals[id(tensor)]
            totals[id(tensor)] = grad if earlier is None else earlier + grad
        else:
            torch.autograd.backward(tensor, grad.detach(), retain_graph=True)


class BackwardFunction(BackwardModule):
    """A backward pass that is given as a plain function.

    Args:
        backward_function: A function from the gradients of the outputs to those of the inputs.
        layer: The layer whose backward pass it is, or None.
    """

    def __init__(
        self, backward_function: Callable[..., Any], layer: nn.Module | None = None
    ) -> None:
        super().__init__(layer)
        self.set_backward_function(backward_function)

    def set_backward_function(self, backward_function: Callable[..., Any]) -> Self:
        """Use ``backward_function`` from now on."""
        if not callable(backward_function):
            raise checks.refuse("backward_function", "a function", backward_function)
        self.backward_function = backward_function
        return self

    def backward(self, *gradients: Any) -> Any:
        """What the function gives."""
        return self.backward_function(*gradients)


class BackwardIdentity(BackwardModule):
    """The straight-through estimator: a backward pass that leaves gradients as they are."""

    def backward(self, *gradients: Any) -> Any:
        """The gradients themselves."""
        return gradients[0] if len(gradients) == 1 else gradients


class BackwardUsingForward(BackwardModule):
    """A backward pass that applies the layer's ``forward`` to the gradients, noise included."""

    def backward(self, *gradients: Any) -> Any:
        """The layer's ``forward`` of the gradients."""
        return self.layer.forward(*gradients)
