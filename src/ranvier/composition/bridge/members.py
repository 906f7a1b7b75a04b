"""What stands for a composition's mechanisms and projections inside its torch module."""

import copy
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.component import Component, Fixed, State
from ranvier.errors import CompositionError, NotFoundError
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection
from ranvier.keywords import VALUE, VARIABLE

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


class Origin(Generic[T]):
    """The component that a wrapper stands for, the composition that holds it, and the context.

    Copies of a module share these, and a pickle leaves them out.
    """

    def __init__(self, found: tuple[T, Learner, State] | None = None) -> None:
        self._found = found

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def get(self) -> tuple[T, Learner, State]:
        """All three."""
        if self._found is None:
            raise CompositionError(
                "a module that was unpickled holds no components; use the names in its nodes_map "
                "and projections_map, or call to_torch() again"
            )
        return self._found

    @property
    def component(self) -> T:
        """The first of them."""
        return self.get()[0]


class PytorchMechanismWrapper(nn.Module):
    """The module of one mechanism, which is called each time that the mechanism runs.

    A forward hook on it sees the value, and may replace it. A subclass, named by
    ``pytorch_mechanism_wrapper_type``, overrides ``forward`` and may have parameters of its own.

    ``afferents`` and ``efferents`` list the wrappers of its projections. ``mechanism`` is what it
    stands for, ``composition`` what holds that, and ``function`` its function. ``input`` and
    ``output`` are copies of the mechanism's latest variable and value in the composition.
    """

    _origin: Origin[Mechanism]
    _holder: tuple[Any]
    """The composition's module, in a tuple so that torch does not take it for a child."""

    exclude_from_gradient_calc = Fixed("set it on the mechanism itself")

    def __init__(self, mechanism: Mechanism) -> None:
        super().__init__()
        self.name, self.widths = mechanism.name, mechanism.widths
        self._ports = len(mechanism.input_ports)

    def __getattr__(self, name: str) -> Any:
        # These are no properties, since a subclass may have layers or attributes of such names.
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in _LOOKED_UP or "_origin" not in vars(self):
                raise
        return _LOOKED_UP[name](self)

    def _projections(self) -> list["PytorchProjectionWrapper"]:
        return list(self._holder[0].projections_map.values())

    def _latest(self, name: str) -> Vectors:
        mechanism, _, state = self._origin.get()
        return packed(tuple(torch.tensor(row) for row in mechanism.observe(name, state)))

    def forward(self, variable: Vectors, value: Vectors) -> Vectors:
        """Return the mechanism's value. Override this to change it.

        Args:
            variable: The mechanism's input, as (..., width), or a tuple with one for each port.
            value: The value that the mechanism computed from it, in the same form.
        """
        return value

    def relay(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Call the module on the flat list of tensors that a program has."""
        value = self(packed(tensors[: self._ports]), packed(tensors[self._ports :]))
        # With torch 2.6, torch.compile cannot read a union of types.
        items = tuple(value) if isinstance(value, (list, tuple)) else (value,)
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


_LOOKED_UP: dict[str, Callable[[PytorchMechanismWrapper], object]] = {
    "afferents": lambda node: [p for p in node._projections() if p.receiver_wrapper is node],
    "efferents": lambda node: [p for p in node._projections() if p.sender_wrapper is node],
    "mechanism": lambda node: node._origin.component,
    "composition": lambda node: node._origin.get()[1],
    "function": lambda node: node._origin.component.function,
    "input": lambda node: node._latest(VARIABLE),
    "output": lambda node: node._latest(VALUE),
}


class PytorchProjectionWrapper:
    """One projection in a module. ``name`` is that of its parameter.

    ``sender_wrapper`` and ``receiver_wrapper``, or ``sender`` and ``receiver``, are the modules of
    the mechanisms at its ends.
    """

    sender_wrapper: PytorchMechanismWrapper
    receiver_wrapper: PytorchMechanismWrapper
    _origin: Origin[MappingProjection] = Origin()

    def __init__(
        self,
        holder: nn.Module,
        name: str,
        ends: tuple[PytorchMechanismWrapper, PytorchMechanismWrapper],
        bias_name: str | None = None,
    ) -> None:
        self._holder, self.name, self._bias_name = holder, name, bias_name
        self.sender_wrapper, self.receiver_wrapper = ends

    sender = property(lambda self: self.sender_wrapper)
    receiver = property(lambda self: self.receiver_wrapper)

    @property
    def projection(self) -> MappingProjection:
        """The projection that it stands for."""
        return self._origin.component

    @property
    def composition(self) -> Learner:
        """The composition that holds the projection, which may be a nested one."""
        return self._origin.get()[1]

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
