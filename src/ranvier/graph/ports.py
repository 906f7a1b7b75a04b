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
from ranvier.functions.combination import Concatenate, LinearCombination, combine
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
MOST_UNITS_FOR_MEDIAN = 1 << 15
"""Ranking compares each unit with every other."""


def _median(x: Node) -> Node:
    if x.size > MOST_UNITS_FOR_MEDIAN:
        raise SettingError(
            f"a MEDIAN port takes at most {MOST_UNITS_FOR_MEDIAN} units, not {x.size}; use MEAN"
        )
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


def units(what: str, values: object) -> Array:
    """Finite numbers for a port. A range or a broadcast array is counted before it is read."""
    count = len(values) if isinstance(values, range | list) else getattr(values, "size", 0)
    if isinstance(count, int) and count > MOST_UNITS:
        raise SettingError(f"{what} has {count} units, and the limit is {MOST_UNITS}")
    return checks.finite_array(what, values)


class Port(Component):
    """One vector of a mechanism."""

    observables = ("value",)

    projections = Fixed("add or remove projections in the composition")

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
        """Whether that is its full name, now or before a composition numbered its mechanism."""
        earlier = None if self.owner.has_own_name else f"{self.owner.default_name}[{self.name}]"
        return name in (self.full_name, earlier)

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
    ``default_input=DEFAULT_VARIABLE``, whose own ``variable`` then serves as a bias. Its width is
    ``input_shapes``, or that of ``variable`` or ``reference_value``. ``projections`` are senders,
    projections or pairs of the two. A ``function`` that is a ``LinearCombination`` combines the
    projections, and any other is applied to their combination. ``weight`` and ``exponent`` are this
    port's in a ``LinearCombination`` of its mechanism. With ``shadow_inputs``, another input port,
    it gets the same inputs as that one and hears the same senders.
    """

    combine = choice(kw.SUM, kw.PRODUCT)
    default_input = choice(None, kw.DEFAULT_VARIABLE)
    internal_only = Setting(checks.flag)
    input_shapes, function = Fixed(), Once[Function | None]()
    weight, exponent = Once[float | None](), Once[float | None]()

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
        reference_value: object = None,
        function: object = None,
        weight: float | None = None,
        exponent: float | None = None,
        shadow_inputs: InputPort | None = None,
    ) -> None:
        super().__init__(name, projections)
        self.combine, self.default_input = kw.SUM if combine is None else combine, default_input
        self.internal_only = default_input is not None if internal_only is None else internal_only
        self.function = self._function(function, combine)
        self.weight, self.exponent = (
            None if value is None else checks.number(f"{what} of {self!r}", value)
            for what, value in ((kw.WEIGHT, weight), (kw.EXPONENT, exponent))
        )
        self.index = 0
        self.default: Array = np.zeros(0)
        self.shadows: list[InputPort] = []
        """The ports that shadow this one."""
        self._shadowed: InputPort | None = None
        if input_shapes is not None:
            self.settle(zeros(f"input_shapes of {self!r}", input_shapes))
        if variable is not None:
            self.settle(units(f"variable of {self!r}", variable).ravel())
        if reference_value is not None:
            self.settle(np.zeros(units(f"reference_value of {self!r}", reference_value).size))
        if shadow_inputs is not None:
            self.shadow(shadow_inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "shadows": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._shadowed is not None:
            self._shadowed.shadows.append(self)

    def _function(self, spec: object, operation: str | None) -> Function | None:
        if spec is None:
            return None
        function = as_function(f"function of {self!r}", spec).owned_by(self)
        if isinstance(function, LinearCombination):
            if isinstance(spec, type) and operation is not None:
                function.operation = operation
            if operation not in (None, function.operation):
                raise SettingError(
                    f"{self!r} has combine={operation!r}, but its function has "
                    f"operation={function.operation!r}; give one"
                )
            self.combine = function.operation
        return function

    @property
    def shadow_inputs(self) -> InputPort | None:
        """The port whose inputs and senders this one shares."""
        return self._shadowed

    def shadow(self, port: object) -> None:
        """Share the inputs and senders of another mechanism's port."""
        if not isinstance(port, InputPort) or port.parent is None:
            raise checks.refuse(f"shadow_inputs of {self!r}", "a mechanism's input port", port)
        self.settle(np.zeros(port.width))
        self._shadowed, self.internal_only = port.shadow_inputs or port, True
        self._shadowed.shadows.append(self)
        self.name = self.name or f"Shadowed input of {port.full_name}"

    def receive(self, terms: Sequence[Node], scope: Scope) -> Node:
        """The port's value, from what its projections and the inputs bring, under any control."""
        terms = terms or [ir.constant(self.default)]
        if isinstance(self.function, LinearCombination):
            (x,) = self.function.apply_to_ports(terms, scope)
        else:
            x = _applied(self.function, combine(self.combine, terms), scope)
        if x.size != self.width:
            raise SettingError(
                f"function of {self!r} must keep its {self.width} units, but gives {x.size}"
            )
        for modulate in scope.modulators.get(Slot(self, kw.VALUE), ()):
            x = ir.as_node(modulate(x, scope)) + np.zeros(self.width)
        return x

    def settle(self, default: Array) -> None:
        """Take a default variable, which must agree in width with any that was given before."""
        if self.width not in (0, len(default)):
            raise SettingError(
                f"{self!r} is given both the width {self.width} and the width {len(default)}"
            )
        if not self.default.any():
            self.default, self.width = default, len(default)

    @property
    def defaults(self) -> Any:
        """Its default ``variable``, which can be set."""
        return _Defaults(self)

    def get_afferents(self, from_component: Component | None = None) -> list[Link]:
        """The projections into this port, or only those from a port, mechanism or composition."""
        return [link for link in self.links if _is_part(link.sender, from_component)]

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
    """Sends an item of its owner's value, ``variable=(OWNER_VALUE, i)``, or a function of it.

    ``projections`` are receivers, projections or pairs of the two.
    """

    variable, function = Fixed(), Once[Function | None]()

    @ported
    def __init__(
        self,
        *,
        name: str | None = None,
        variable: object = None,
        function: object = None,
        projections: object = None,
    ) -> None:
        super().__init__(name, projections)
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
            case [str() | (str(), _) as only]:
                return self._item(only)
        raise checks.refuse(f"variable of {self!r}", "(OWNER_VALUE, i)", variable)

    @property
    def efferents(self) -> list[Link]:
        """The projections out of this port."""
        return list(self.links)

    def get_efferents(self, to_component: Component | None = None) -> list[Link]:
        """The projections out of this port, or only those to a port, mechanism or composition."""
        return [link for link in self.links if _is_part(link.receiver, to_component)]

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
        if self.summary is not None:
            return _SUMMARIES[self.summary](x).ravel()
        return _applied(self.function, x, scope)

    def observe(self, name: str, state: State) -> Array:
        """What the port sends in a state."""
        if self.is_plain:
            return state.read(self.slot).copy()
        return evaluate(lambda scope, _: [self.send(scope)], state)[0][0]


class _Defaults:
    """The default variable of an input port. Setting it changes what a bias sends."""

    __slots__ = ("_port",)

    def __init__(self, port: InputPort) -> None:
        self._port = port

    @property
    def variable(self) -> Array:
        return np.broadcast_to(self._port.default, self._port.default.shape)

    @variable.setter
    def variable(self, value: object) -> None:
        port = self._port
        what = f"the default variable of {port!r}"
        default = units(what, value).ravel()
        if port.width not in (0, len(default)):
            raise checks.refuse(what, f"{port.width} numbers", value)
        port.default, port.width = default, len(default)
        port._edited()


def _is_part(port: Port, whole: Component | None) -> bool:
    return whole is None or any(whole is each for each in (port, port.owner, *port.all_hosts()))


def _applied(function: Function | None, x: Node, scope: Scope) -> Node:
    if isinstance(function, UserDefinedFunction):
        return function.apply(x, scope).ravel()  # It gets the item, not a list of one.
    return x if function is None else ir.concatenate(function.apply_to_ports([x], scope))


def listed(specs: object) -> Sequence[Any]:
    """One specification or several, as a list."""
    if specs is None:
        return []
    if isinstance(specs, set):
        return list(specs)
    if not isinstance(specs, list | tuple):
        return [specs]
    is_item = isinstance(specs, tuple) and specs and isinstance(specs[0], str)
    return [specs] if is_item and specs[0] == kw.OWNER_VALUE else specs
