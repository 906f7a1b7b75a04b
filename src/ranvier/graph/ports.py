"""Ports: where projections reach a mechanism, and where they leave it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component, Fixed, Once, Scope, Setting, Slot, State, evaluate
from ranvier.errors import SettingError
from ranvier.functions.base import Function, choice
from ranvier.functions.combination import Concatenate, LinearCombination
from ranvier.functions.custom import UserDefinedFunction, as_function
from ranvier.functions.transfer import first_peak
from ranvier.graph.named import checked_name
from ranvier.ir import Array, Node

# Mechanisms and projections are built from ports, so their classes cannot be named here.
Owner: TypeAlias = Any
Link: TypeAlias = Any

WHOLE = -1
"""The item of an output port that asks for the whole value, which must then have one item."""

MOST_UNITS = 1 << 24
"""The widest port."""


def _median(x: Node) -> Node:
    # Ranks come from counting, with a tie going to the earlier unit.
    is_earlier = np.tri(x.size, k=-1, dtype=bool)
    ranks = ((x < x[:, None]) | ((x == x[:, None]) & is_earlier)).sum(1)
    lower, upper = (ir.where(ranks == n // 2, x, 0.0).sum() for n in (x.size - 1, x.size))
    return (lower + upper) / 2


_SUMMARIES: dict[str, Callable[[Node], Node]] = {
    kw.MEAN: Node.mean,
    kw.MEDIAN: _median,
    kw.VARIANCE: Node.var,
    kw.STANDARD_DEVIATION: Node.std,
    kw.MAX_VAL: Node.max,
    kw.MAX_ABS_VAL: lambda x: abs(x).max(),
    kw.MAX_ONE_HOT: lambda x: ir.where(first_peak(x), x, 0.0),
    kw.MAX_ABS_ONE_HOT: lambda x: ir.where(first_peak(abs(x)), abs(x), 0.0),
    kw.MAX_INDICATOR: lambda x: ir.where(first_peak(x), 1.0, 0.0),
    kw.MAX_ABS_INDICATOR: lambda x: ir.where(first_peak(abs(x)), 1.0, 0.0),
}

_MERGERS = {kw.COMBINE: LinearCombination, kw.OWNER_VALUE: Concatenate}
"""The standard ports that read every item of the value."""


def zeros(what: str, width: object) -> Array:
    """The default variable of a port of some width."""
    if isinstance(width, list | tuple) and len(width) == 1:
        (width,) = width
    if checks.whole(what, width) > MOST_UNITS:
        raise checks.refuse(what, f"at most {MOST_UNITS}", width)
    return np.zeros(cast(int, width))


class Port(Component):
    """One vector of a mechanism."""

    observables = ("value",)

    def __init__(self, name: str | None) -> None:
        super().__init__()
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

    @property
    def value(self) -> Array:
        """The vector, in the context most recently used."""
        vector: Array = self.handle("value").get()
        return vector

    def initial(self, slot: Slot) -> Array:
        """A port's slots hold what comes from outside for one trial."""
        return np.zeros(self.width)

    def attach(self, owner: Component, default_name: str) -> None:
        """Become part of a mechanism."""
        if self.parent is not None:
            raise SettingError(f"{self!r} cannot also be a port of {owner!r}; make another")
        self.parent, self.name = owner, self.name or default_name


class InputPort(Port):
    """Sums its projections, or multiplies them with ``combine=PRODUCT``.

    An ``internal_only`` port takes no input from outside the composition. Neither does one with
    ``default_input=DEFAULT_VARIABLE``, whose own ``variable`` then serves as a bias.
    """

    combine = choice(kw.SUM, kw.PRODUCT)
    default_input = choice(None, kw.DEFAULT_VARIABLE)
    internal_only = Setting(checks.flag)
    input_shapes, projections = Fixed(), Fixed("add or remove projections in the composition")

    @ported
    def __init__(
        self,
        *,
        name: str | None = None,
        variable: object = None,
        input_shapes: int | None = None,
        combine: str | None = None,
        default_input: str | None = None,
        internal_only: bool | None = None,
        projections: object = None,
    ) -> None:
        super().__init__(name)
        self.combine, self.default_input = kw.SUM if combine is None else combine, default_input
        self.internal_only = default_input is not None if internal_only is None else internal_only
        sources = projections if isinstance(projections, list | tuple) else [projections]
        self.sources: list[Any] = [source for source in sources if source is not None]
        """Senders named in the port's own declaration."""
        self.index = 0
        self.default: Array = np.zeros(0)
        if input_shapes is not None:
            self.settle(zeros(f"input_shapes of {self!r}", input_shapes))
        if variable is not None:
            self.settle(checks.finite_array(f"variable of {self!r}", variable).ravel())

    def settle(self, default: Array) -> None:
        """Take a default variable, which must agree in width with any that was given before."""
        if self.width not in (0, len(default)):
            raise SettingError(
                f"{self!r} is given both the width {self.width} and the width {len(default)}"
            )
        if not self.default.any():
            self.default, self.width = default, len(default)

    @property
    def path_afferents(self) -> list[Link]:
        """The projections into this port."""
        return list(self.links)

    @property
    def variable(self) -> Array:
        """The vector that reached the port, as (1, width)."""
        return self.value[None]

    def observe(self, name: str, state: State) -> Array:
        """The item of its owner's variable."""
        return state.read(Slot(self.owner, kw.VARIABLE, self.index)).copy()


class OutputPort(Port):
    """Sends an item of its owner's value, ``variable=(OWNER_VALUE, i)``, or a function of it."""

    variable, function = Fixed(), Once[Function | None]()

    @ported
    def __init__(
        self, *, name: str | None = None, variable: object = None, function: object = None
    ) -> None:
        super().__init__(name)
        self.item: int | None = None if variable is None else self._item(variable)
        what = f"function of {self!r}"
        self.function = None if function is None else as_function(what, function).owned_by(self)
        self.summary = name if name in _SUMMARIES | _MERGERS and function is None else None

    def _item(self, variable: object) -> int:
        match variable:
            case str(kw.OWNER_VALUE):
                return WHOLE
            case (str(kw.OWNER_VALUE), item):
                return checks.whole(f"the item in the variable of {self!r}", item, 0)
            case [only]:
                return self._item(only)
        raise checks.refuse(f"variable of {self!r}", "(OWNER_VALUE, i)", variable)

    @property
    def efferents(self) -> list[Link]:
        """The projections out of this port."""
        return list(self.links)

    @property
    def slot(self) -> Slot:
        """The item of its owner's value that the port reads."""
        return Slot(self.owner, kw.VALUE, self.item or 0)

    @property
    def is_plain(self) -> bool:
        """Whether the port sends its item unchanged."""
        return self.function is None and self.summary is None

    @property
    def has_effects(self) -> bool:
        """Whether its function must run once for each execution, and so has its result kept."""
        parts = self.function.parts() if self.function is not None and self.width else ()
        return any(isinstance(part, UserDefinedFunction) and part.has_effects for part in parts)

    def update(self, scope: Scope) -> None:
        """Keep what the port sends for its owner's new value, if that cannot be derived again."""
        if self.has_effects:
            scope.write(Slot(self, kw.VALUE), self._derived(scope))

    def initial_in(self, slot: Slot, state: State) -> Array:
        """What is kept starts as the function of its owner's value."""
        return evaluate(lambda scope, _: [self._derived(scope)], state, seed=0)[0][0]

    def send(self, scope: Scope) -> Node:
        """What the port sends now."""
        if self.has_effects:
            return scope.read(Slot(self, kw.VALUE), ir.Type((self.width,)))
        return self._derived(scope)

    def _derived(self, scope: Scope) -> Node:
        x = scope.read(self.slot)
        if self.summary in _MERGERS:
            items = [scope.read(slot) for slot in self.owner.slots(kw.VALUE)]
            return _MERGERS[self.summary]().owned_by(self).apply_to_ports(items, scope)[0]
        if isinstance(self.function, UserDefinedFunction):
            return self.function.apply(x, scope).ravel()  # It gets the item, not a list of one.
        if self.function is not None:
            return ir.concatenate(self.function.apply_to_ports([x], scope))
        return x if self.summary is None else _SUMMARIES[self.summary](x).ravel()

    def observe(self, name: str, state: State) -> Array:
        """What the port sends in a state."""
        if self.is_plain:
            return state.read(self.slot).copy()
        return evaluate(lambda scope, _: [self.send(scope)], state)[0][0]


def as_input_port(what: str, spec: Any) -> InputPort:
    """An input port from a name, a width, a variable, a dict, or a sender to listen to."""
    if isinstance(spec, InputPort):
        return spec
    if isinstance(spec, dict):
        return InputPort(**spec)
    if isinstance(spec, str):
        return InputPort(name=spec)
    if isinstance(spec, int | np.integer):
        return InputPort(input_shapes=int(spec))
    if isinstance(spec, Component):
        return InputPort(projections=spec)
    return InputPort(variable=checks.finite_array(what, spec))


def as_output_port(what: str, spec: object) -> OutputPort:
    """An output port from a name, a dict or ``(OWNER_VALUE, i)``."""
    if isinstance(spec, OutputPort):
        return spec
    if isinstance(spec, dict):
        return OutputPort(**spec)
    if isinstance(spec, str):
        return OutputPort(name=spec)
    if isinstance(spec, tuple):
        return OutputPort(variable=spec)
    raise checks.refuse(what, "names, dicts or OutputPorts", spec)


def listed(specs: object) -> Sequence[Any]:
    """One specification or several, as a list."""
    if specs is None:
        return []
    if not isinstance(specs, list | tuple):
        return [specs]
    is_item = isinstance(specs, tuple) and specs and isinstance(specs[0], str)
    return [specs] if is_item and specs[0] == kw.OWNER_VALUE else specs
