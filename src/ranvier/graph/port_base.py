"""What input ports and output ports share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import (
    Component,
    ContextKey,
    Slot,
    modulation,
)
from ranvier.errors import SettingError
from ranvier.graph import labels
from ranvier.graph.named import Named, checked_name
from ranvier.ir import Array

# Mechanisms and projections are built from ports, so their classes cannot be named here.
Owner: TypeAlias = Any
Link: TypeAlias = Any

PortsLike: TypeAlias = ArrayLike | Component | type | Mapping[str, Any] | Sequence[Any] | None
"""A name, a width, a vector, a port, a dict of its arguments or what it connects to; or a list."""


class Port(Component):
    """The base class of input ports and output ports. Each holds one vector of a mechanism.

    ``name`` is its name in the mechanism, and ``projections`` says what it is connected to.
    """

    observables = ("value",)
    _shared_arguments = (*Component._shared_arguments, "owner")
    _alias: str | None = None
    """Another name that finds it among its mechanism's ports."""

    def __init__(self, name: str | None, projections: object) -> None:
        super().__init__()
        self.connections: Any = projections
        """The other ends, matrices and projections in its declaration, until they are made."""
        self.name = "" if name is None else checked_name("port", name)
        self.width = 0
        self.links: list[Link] = []

    def __getstate__(self) -> dict[str, Any]:
        # Projections restore these. Following them would recurse as deep as the network is.
        return {**super().__getstate__(), "links": []}

    def __repr__(self) -> str:
        own = f"{type(self).__name__} {self.name!r}"
        return own if self.parent is None else f"{own} of {self.parent!r}"

    @property
    def owner(self) -> Owner:
        """The mechanism that has this port."""
        return self.parent

    @property
    def full_name(self) -> str:
        """``mechanism[port]``."""
        return f"{self.owner.name}[{self.name}]"

    def is_called(self, name: str) -> bool:
        """Whether ``name`` is its full name, now or before a composition numbered its mechanism."""
        earlier = None if self.owner.has_own_name else f"{self.owner.default_name}[{self.name}]"
        return name in (self.full_name, earlier)

    @property
    def value(self) -> Array:
        """The vector, in the context most recently used."""
        vector: Array = self.handle("value").get()
        return vector

    @property
    def labeled_value(self) -> Array | str:
        """The label that its mechanism has for the vector, or else the vector."""
        return self.get_label()

    def get_label(self, context: ContextKey = None) -> Array | str:
        """Its label, or else its vector, in a ``context``: by default the latest used."""
        return labels.label_for(self._labels(), self.handle(kw.VALUE).get(context))

    def _labels(self) -> labels.Labels:
        raise NotImplementedError

    @property
    def socket_shape(self) -> tuple[int]:
        """The shape of what a projection brings to it, or takes from it."""
        return (self.width,)

    @property
    def mod_afferents(self) -> list[modulation.ControlProjection]:
        """The control and gating projections to it."""
        return modulation.afferents(self)

    @property
    def projections(self) -> list[Link]:
        """All projections into it and out of it. Add or remove them in the composition."""
        return [*self.links, *self.mod_afferents]

    def set_log_conditions(self, items: object, log_condition: object = True) -> None:
        """Record its value under its name, in the log of its mechanism.

        ``items`` is ``VALUE`` or ``ALL``. ``log_condition`` is a ``LogCondition``, or True or
        False.
        """
        checks.one_of(f"an item in the log of {self!r}", items, (kw.VALUE, kw.ALL))
        self.owner.set_log_conditions(self, log_condition)

    @classmethod
    def _class_starts(cls) -> dict[str, Any]:
        return {kw.VARIABLE: np.zeros(1), kw.VALUE: np.zeros(1)}

    def initial(self, slot: Slot) -> Array:
        """A port's slots hold what comes from outside for one trial."""
        return np.zeros(self.width)

    def attach(self, owner: Component, default_name: str) -> None:
        """Become part of the mechanism ``owner``, and take the ``default_name`` if it has none."""
        if self.parent is not None:
            raise SettingError(f"{self!r} cannot also be a port of {owner!r}; make another")
        self.parent, self.name = owner, self.name or default_name

    def _take_shared(self, owner: Owner = None, **others: Any) -> None:  # type: ignore[override]
        super()._take_shared(**others)
        if owner is not None:
            if not hasattr(owner, "add_ports"):
                raise checks.refuse(f"the owner of {self!r}", "a mechanism", owner)
            owner.add_ports([self])


P = TypeVar("P", bound=Port)


class Ports(Named[P]):
    """A list of ports that takes a position, a name, an alias or a port as its index."""

    def _missing(self, key: object) -> P:
        for port in self:
            if isinstance(key, str) and key == port._alias:
                return port
        return super()._missing(key)
