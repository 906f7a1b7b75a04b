"""What stands for a composition's mechanisms and projections inside its torch module."""

import copy
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from torch import Tensor, nn

from ranvier import checks
from ranvier.component import Component, Fixed
from ranvier.errors import CompositionError, NotFoundError
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection
from ranvier.lowering.network import Network

T = TypeVar("T")

Vectors = Tensor | tuple[Tensor, ...]
"""One tensor of (..., width), or a tuple of them where there are several ports."""


def packed(tensors: tuple[Tensor, ...]) -> Vectors:
    """Some tensors, or the only one."""
    return tensors[0] if len(tensors) == 1 else tensors


def attribute_name(name: str, taken: Container[str]) -> str:
    """A name that torch accepts for an attribute, and can put between quotes in its own code."""
    name = re.sub(r'[."\\]', "_", "".join(c if c.isprintable() else "_" for c in name))
    while name in taken:
        name += "_"
    return name


class PytorchMechanismWrapper(nn.Module):
    """The module of one mechanism, which is called each time that the mechanism runs.

    A forward hook on it sees the value, and may replace it. A subclass, named by
    ``pytorch_mechanism_wrapper_type``, overrides ``forward`` and may have parameters of its own.
    """

    exclude_from_gradient_calc = Fixed("set it on the mechanism itself")

    def __init__(self, mechanism: Mechanism) -> None:
        super().__init__()
        self.name, self.widths = mechanism.name, mechanism.widths
        self._ports = len(mechanism.input_ports)

    def forward(self, variable: Vectors, value: Vectors) -> Vectors:
        """The value to go on with, given the variable and the value that the mechanism computes."""
        return value

    def relay(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Call the module on the flat list of tensors that a program has."""
        value = self(packed(tensors[: self._ports]), packed(tensors[self._ports :]))
        items = tuple(value) if isinstance(value, list | tuple) else (value,)
        if len(items) != len(self.widths) or not all(
            isinstance(item, Tensor) and item.ndim > 0 and item.shape[-1] == width
            for item, width in zip(items, self.widths, strict=True)
        ):
            found = [tuple(item.shape) if isinstance(item, Tensor) else item for item in items]
            raise CompositionError(
                f"the module of {self.name!r} must return a tensor of (..., width) for each of the "
                f"widths {list(self.widths)}, but it returns {checks.shown(found)}"
            )
        return items

    def extra_repr(self) -> str:
        """The widths of the value."""
        return f"widths={list(self.widths)}"


class PytorchProjectionWrapper:
    """One projection in a module. ``name`` is that of its parameter."""

    def __init__(
        self,
        holder: nn.Module,
        name: str,
        ends: tuple[nn.Module, nn.Module],
        bias_name: str | None = None,
    ) -> None:
        self._holder, self.name, self._bias_name = holder, name, bias_name
        self.sender_wrapper, self.receiver_wrapper = ends

    @property
    def matrix(self) -> nn.Parameter:
        """The weights, as (sender, receiver)."""
        matrix: nn.Parameter = getattr(self._holder, self.name)
        return matrix

    @property
    def bias(self) -> nn.Parameter | None:
        """The bias, if there is one."""
        return None if self._bias_name is None else getattr(self._holder, self._bias_name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class ByMember(Mapping[Any, T], Generic[T]):
    """A mapping that takes a component or its name, with nested ones as ``inner/name``.

    Copies keep the same components as keys. A pickle holds none of them, and so has names as keys.
    """

    def __init__(self, entries: Mapping[str, T], names: Mapping[Component, str]) -> None:
        self._entries, self._names = dict(entries), dict(names)

    def __getstate__(self) -> dict[str, Any]:
        return {"_entries": self._entries, "_names": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(copy.deepcopy(self._entries, memo), self._names)

    def __getitem__(self, key: Any) -> T:
        name = self._names.get(key, key) if self._names else getattr(key, "name", key)
        if name not in self._entries:
            known = list(self._entries)
            raise NotFoundError(
                f"{checks.shown(key)} is not among {checks.shown(known)}."
                f"{checks.suggestion(getattr(key, 'name', key), known)}"
            )
        return self._entries[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names or self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def distinct_names(network: Network, members: list[Any]) -> dict[Any, str]:
    """The path of each member. Names with a slash can make two alike, and then one is extended."""
    names: dict[Mechanism | MappingProjection, str] = {}
    taken: set[str] = set()
    for member in members:
        name = network.path_name(member)
        while name in taken:
            name += "_"
        names[member] = name
        taken.add(name)
    return names
