"""What passes between layers: values by position and by name, with tensors at any depth."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from torch import Tensor

Key = int | str
"""The position or the name of a value."""


class ArgsKwargs:
    """The arguments or results of a call: ``args`` by position, and ``kwargs`` by name."""

    def __init__(self, args: Iterable[Any] = (), kwargs: Mapping[str, Any] | None = None) -> None:
        self.args, self.kwargs = list(args), dict(kwargs or {})

    def __repr__(self) -> str:
        return f"ArgsKwargs(args={self.args}, kwargs={self.kwargs})"

    @staticmethod
    def of(result: Any) -> "ArgsKwargs":
        """A call's ``result`` as values: a tuple or a list is positional, and a dict is named."""
        if isinstance(result, ArgsKwargs):
            return result
        if isinstance(result, dict):
            return ArgsKwargs((), result)
        return ArgsKwargs(result if isinstance(result, (tuple, list)) else [result])

    to_args_kwargs_object = of

    @staticmethod
    def from_args_kwargs_object(outputs: "ArgsKwargs") -> Any:
        """What ``outputs.plain()`` gives."""
        return outputs.plain()

    def is_empty(self) -> bool:
        """Whether it has no values."""
        return not (self.args or self.kwargs)

    def plain(self) -> Any:
        """The value if there is one, a list if there are several, and itself if any is named."""
        if self.kwargs:
            return self
        return self.args[0] if len(self.args) == 1 else self.args or None

    def by_key(self) -> dict[Key, Any]:
        """Every value, under its position or its name."""
        return dict([*enumerate(self.args), *self.kwargs.items()])


class InputOutput(NamedTuple):
    """One call of a node in a model's graph: its ``inputs`` and its ``outputs``."""

    inputs: ArgsKwargs
    outputs: ArgsKwargs


def leaves(value: Any) -> list[Any]:
    """Everything in some nested containers, in order."""
    if isinstance(value, ArgsKwargs):
        value = [value.args, value.kwargs]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def refilled(value: Any, items: Iterable[Any]) -> Any:
    """The same containers around other leaves."""
    return _refilled(value, iter(items))


def _refilled(value: Any, items: Iterator[Any]) -> Any:
    if isinstance(value, ArgsKwargs):
        return ArgsKwargs(_refilled(value.args, items), _refilled(value.kwargs, items))
    if isinstance(value, dict):
        return {key: _refilled(item, items) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        parts = [_refilled(item, items) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return next(items)


def is_signal(value: object) -> TypeGuard[Tensor]:
    """Whether a value can have a gradient."""
    # With torch 2.6, torch.compile refuses the tensor's own methods in a backward pass.
    return isinstance(value, Tensor) and (value.dtype.is_floating_point or value.dtype.is_complex)


def signals(value: Any) -> list[Tensor]:
    """The leaves that can have a gradient."""
    return [leaf for leaf in leaves(value) if is_signal(leaf)]


def with_signals(value: Any, tensors: Iterable[Any]) -> Any:
    """The same containers, with something else in the place of each signal."""
    others = iter(tensors)
    return refilled(value, [next(others) if is_signal(leaf) else leaf for leaf in leaves(value)])


def as_gradients(value: Any, gradients: Iterable[Tensor | None]) -> Any:
    """The gradients of a value's signals in its own containers, with None for all else."""
    others = iter(gradients)
    return refilled(value, [next(others) if is_signal(leaf) else None for leaf in leaves(value)])
