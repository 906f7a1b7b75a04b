"""Ports: where projections reach a mechanism, and where they leave it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import (
    Component,
    ContextKey,
    Fixed,
    Once,
    Scope,
    Setting,
    Slot,
    State,
    evaluate,
)
from ranvier.errors import SettingError
from ranvier.functions.base import Function, FunctionLike, choice
from ranvier.functions.combination import LinearCombination, combine
from ranvier.functions.custom import UserDefinedFunction, as_function
from ranvier.functions.normalizing import SoftMax
from ranvier.graph import labels
from ranvier.graph.port_base import Link, Owner, Port
from ranvier.graph.sources import MERGERS, SUMMARIES, Source, as_sources
from ranvier.ir import Array, Node

__all__ = ["InputPort", "Link", "OutputPort", "Owner", "Port", "age", "listed", "units", "zeros"]

MOST_UNITS = 1 << 24
"""The widest port."""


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


class InputPort(Port):
    """One input of a mechanism: it combines the projections that reach it into one vector.

    Args:
        name: Its name in its mechanism. None means ``InputPort-`` and its position.
        variable: Its default vector, which also sets its width. None means zeros.
        input_shapes: Its width.
        combine: How its projections are combined: ``SUM``, which None means too, or ``PRODUCT``.
        default_input: With ``DEFAULT_VARIABLE``, its input is its own ``variable`` while no
            projection feeds it, which serves as a bias.
        internal_only: Whether it takes no input from outside the composition. None means True only
            with ``default_input``.
        projections: What feeds it: senders, projections, or pairs of a sender and a matrix or a
            projection.
        reference_value: A vector of its width. Only the width is used.
        function: A ``LinearCombination`` combines the projections. Any other function is applied to
            their combination, and must keep the width.
        weight: This port's weight in the ``LinearCombination`` of its mechanism.
        exponent: This port's exponent in that function.
        shadow_inputs: Another mechanism's input port. This one then gets the same inputs, and
            projections from the same senders.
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
        reference_value: ArrayLike | None = None,
        function: FunctionLike = None,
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
        super().__setstate__(state)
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
        """Share the inputs and senders of ``port``, an input port of another mechanism."""
        if not isinstance(port, InputPort) or port.parent is None:
            raise checks.refuse(f"shadow_inputs of {self!r}", "a mechanism's input port", port)
        self.settle(np.zeros(port.width))
        self._shadowed, self.internal_only = port.shadow_inputs or port, True
        self._shadowed.shadows.append(self)
        self.name = self.name or f"Shadowed input of {port.full_name}"

    def receive(self, terms: Sequence[Node], scope: Scope) -> Node:
        """The formula of its value, from the ``terms`` that its projections and inputs bring.

        Any gating signals are read from ``scope``.
        """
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
        """Take a ``default`` vector, which must agree in width with any that was given before."""
        if self.width not in (0, len(default)):
            raise SettingError(
                f"{self!r} is given both the width {self.width} and the width {len(default)}"
            )
        if not self.default.any():
            self.default, self.width = default, len(default)

    def _labels(self) -> labels.Labels:
        return labels.of_port(self.owner.input_labels_dict, self.name, self.index)

    def _starts(self) -> dict[str, Any]:
        """The variable has a row for each projection, if there are any."""
        shape = (len(self.links), self.width) if self.links else (self.width,)
        variable = np.broadcast_to(self.default, shape)
        return {kw.VARIABLE: variable, kw.VALUE: self.default.copy()}

    def _set_default(self, name: str, value: object) -> None:
        """Setting the default variable changes what a bias sends."""
        if name != kw.VARIABLE:
            return super()._set_default(name, value)
        what = f"the default variable of {self!r}"
        default = units(what, value).ravel()
        if self.width not in (0, len(default)):
            raise checks.refuse(what, f"{self.width} numbers", value)
        self.default, self.width = default, len(default)
        return self._edited()

    def _overwrite(self, name: str, value: object, context: ContextKey) -> None:
        (vector,) = self.owner.one_trial(f"the value of {self!r}", value, [self.width])
        slot = Slot(self.owner, kw.VARIABLE, self.index)
        self.state_in(context, create=True).write(slot, vector)

    def get_afferents(self, from_component: Component | None = None) -> list[Link]:
        """The projections into this port.

        With ``from_component``, a port, mechanism or composition, only those that come from it.
        """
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
    """One output of a mechanism: it sends an item of the mechanism's value, or a function of that.

    Args:
        name: Its name in its mechanism. A standard name, such as ``MEAN`` or ``MAX_VAL``, also
            gives it that function. None means ``OutputPort-`` and its position.
        variable: What it reads: ``(OWNER_VALUE, i)`` for one item; ``OWNER_VALUE``,
            ``OWNER_VARIABLE`` or the name of a parameter, alone or in a tuple with indices; or a
            list of those. None means its own item of the value, or else the first.
        function: What it applies to that, with a row for each vector read. With None, the vectors
            are sent end to end.
        projections: What it feeds: receivers, projections, or pairs of a receiver and a matrix or a
            projection.
    """

    variable, function = Fixed(), Once[Function | None]()
    sources: tuple[Source, ...] = ()
    """What it reads, unless that is one item of the value."""
    is_gated = False
    """Whether a signal acts on it. It then keeps what it sent, as the signal may change later."""

    @ported
    def __init__(
        self,
        *,
        name: str | None = None,
        variable: object = None,
        function: FunctionLike = None,
        projections: object = None,
    ) -> None:
        super().__init__(name, projections)
        self.item: int | None = None
        if variable is not None:
            self._read_from(as_sources(f"variable of {self!r}", variable))
        what = f"function of {self!r}"
        if function is None and name == kw.PROB:
            function = SoftMax(output=kw.PROB)
        self.function = None if function is None else as_function(what, function).owned_by(self)
        self.summary = name if name in SUMMARIES | MERGERS and function is None else None

    def _read_from(self, sources: tuple[Source, ...]) -> None:
        match sources:
            case [Source(kw.OWNER_VALUE, (item,))]:
                self.item, self.sources = item, ()
            case _:
                self.item, self.sources = 0, sources

    def attach(self, owner: Owner, default_name: str) -> None:
        """Become part of a mechanism. A value of one item is that item."""
        super().attach(owner, default_name)
        if self.sources == (Source(kw.OWNER_VALUE, ()),) and len(owner.widths) == 1:
            self.sources = ()

    def read(self, scope: Scope) -> list[Node]:
        """The vectors in ``scope`` that its function gets."""
        vectors = [x for source in self.sources for x in source.read(self.owner, scope)]
        return vectors or [scope.read(self.slot)]

    @property
    def owner_value_index(self) -> int | None:
        """The item of its owner's value that it reads, if it reads just one."""
        return None if self.sources or self.summary in MERGERS else self.slot.item

    def _labels(self) -> labels.Labels:
        index = self.owner.output_ports.index(self)
        return labels.of_port(self.owner.output_labels_dict, self.name, index)

    def _starts(self) -> dict[str, Any]:
        def formula(scope: Scope, _: object) -> list[Node]:
            return [ir.concatenate(self.read(scope)), self.send(scope)]

        variable, value = evaluate(formula, State(None, self.root), seed=0)[0]
        return {kw.VARIABLE: variable, kw.VALUE: value}

    def _overwrite(self, name: str, value: object, context: ContextKey) -> None:
        if not self.is_plain:
            return super()._overwrite(name, value, context)
        (vector,) = self.owner.one_trial(f"the value of {self!r}", value, [self.width])
        owner = self.owner
        if context is None and owner.recent in (None, owner._alone):
            owner.starting_outputs = {**owner.starting_outputs, self.slot.item: vector}
            owner._record_alone({self.name: vector}, {})
        return self.state_in(context, create=True).write(self.slot, vector)

    @property
    def efferents(self) -> list[Link]:
        """The projections out of this port."""
        return list(self.links)

    def get_efferents(self, to_component: Component | None = None) -> list[Link]:
        """The projections out of this port.

        With ``to_component``, a port, mechanism or composition, only those that go to it.
        """
        return [link for link in self.links if _is_part(link.receiver, to_component)]

    @property
    def slot(self) -> Slot:
        """The item of its owner's value that the port reads."""
        return Slot(self.owner, kw.VALUE, self.item or 0)

    @property
    def is_plain(self) -> bool:
        """Whether the port sends its item unchanged."""
        return self.function is None and not (self.summary or self.sources or self.is_gated)

    @property
    def has_effects(self) -> bool:
        """Whether what it sends is worked out once for each execution, and kept."""
        if self.width and (self.is_gated or self.name == kw.PROB):
            return True
        parts = self.function.parts() if self.function is not None and self.width else ()
        return any(isinstance(part, UserDefinedFunction) and part.has_effects for part in parts)

    def update(self, scope: Scope) -> None:
        """Write to ``scope`` what it sends for its owner's new value, if it ``has_effects``."""
        if self.has_effects:
            slot = Slot(self, kw.VALUE)
            sent = ir.as_node(scope.modulated(slot, self._derived(scope)))
            scope.write(slot, sent + np.zeros(self.width))

    def initial_in(self, slot: Slot, state: State) -> Array:
        """What is kept starts as the function of its owner's value."""
        return evaluate(lambda scope, _: [self._derived(scope)], state, seed=0)[0][0]

    def send(self, scope: Scope) -> Node:
        """The formula of what it sends, for its owner's value in ``scope``."""
        if self.has_effects:
            return scope.read(Slot(self, kw.VALUE), ir.Type((self.width,)))
        return self._derived(scope)

    def _derived(self, scope: Scope) -> Node:
        if self.summary in MERGERS:
            items = [scope.read(slot) for slot in self.owner.slots(kw.VALUE)]
            return MERGERS[self.summary]().owned_by(self).apply_to_ports(items, scope)[0]
        vectors = self.read(scope)
        if len(vectors) > 1 and self.function is not None:
            return ir.concatenate(self.function.apply_to_ports(vectors, scope))
        x = vectors[0] if len(vectors) == 1 else ir.concatenate(vectors)
        if self.summary is not None:
            return SUMMARIES[self.summary](x).ravel()
        return _applied(self.function, x, scope)

    def observe(self, name: str, state: State) -> Array:
        """What the port sends in a state."""
        if self.is_plain:
            return state.read(self.slot).copy()
        return evaluate(lambda scope, _: [self.send(scope)], state)[0][0]


def _is_part(port: Port, whole: Component | None) -> bool:
    return whole is None or any(whole is each for each in (port, port.owner, *port.all_hosts()))


def _applied(function: Function | None, x: Node, scope: Scope) -> Node:
    if isinstance(function, UserDefinedFunction):
        return function.apply(x, scope).ravel()  # It gets the item, not a list of one.
    return x if function is None else ir.concatenate(function.apply_to_ports([x], scope))


def age(entry: Any) -> tuple[int, str]:
    """The key that orders a set: components by when they were made, and names by their text.

    An entry may be a tuple that begins with either.
    """
    first = entry[0] if isinstance(entry, tuple) and entry else entry
    return getattr(first, "serial", 0), first if isinstance(first, str) else ""


def listed(specs: object) -> Sequence[Any]:
    """One specification or several, as a list."""
    if specs is None:
        return []
    if isinstance(specs, set):
        return sorted(specs, key=age)  # Its own order would change from one process to the next.
    if not isinstance(specs, list | tuple):
        return [specs]
    is_item = isinstance(specs, tuple) and specs and isinstance(specs[0], str)
    return [specs] if is_item and specs[0] == kw.OWNER_VALUE else specs
