"""The projection: a matrix from an output port to an input port."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.compatibility import ported
from ranvier.component import Component, Parameter, Scope, Setting, Slot, State, fresh_seed
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.custom import as_function
from ranvier.graph import matrices
from ranvier.graph.edges import EdgeType, as_feedback
from ranvier.graph.log import MODULATED
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.ir import Array, Node
from ranvier.keywords import MATRIX, VALUE
from ranvier.updates import Rule, as_rule
from ranvier.updates.local import LOCAL_RULES

IN_USE = "matrix in use"
"""The slot of the weights as a forward pass sees them, after any transformation."""
TRACE = "eligibility trace"
OPTIMIZER, UPDATES = "optimizer ", "updates"
"""What the slots of a rule's state start with, and the slot that counts its steps."""

NUMBER, COUNT, COLUMN = -1, -2, -3
"""The items of slots that hold one float, one int, and one float for each unit of the sender."""

Rate = float | bool | None


def as_rate(what: str, value: object) -> Rate:
    """A learning rate: a number, False for no learning, or None to leave it to others.

    True leaves it to others too, but passes over those that say False.
    """
    if value is None or isinstance(value, bool):
        return value
    return checks.number(what, value, 0)


def _own_rule(what: str, spec: object) -> Rule | None:
    if isinstance(spec, str) and spec.lower() in LOCAL_RULES:
        return LOCAL_RULES[spec.lower()]()
    return None if spec is None else as_rule(what, spec)


def sending_port(spec: Any) -> OutputPort:
    """An output port, or the first one of a mechanism or composition."""
    port = spec if isinstance(spec, OutputPort) else getattr(spec, "output_port", None)
    if not isinstance(port, OutputPort) or port.parent is None:
        raise checks.refuse("a sender", "a mechanism, a composition or an output port of one", spec)
    return port


def receiving_port(spec: Any) -> InputPort:
    """An input port, or the first one of a mechanism or composition."""
    port = spec if isinstance(spec, InputPort) else getattr(spec, "input_port", None)
    if not isinstance(port, InputPort) or port.parent is None:
        raise checks.refuse(
            "a receiver", "a mechanism, a composition or an input port of one", spec
        )
    return port


class _OwnRule(Setting[Rule | None]):
    """A rule of another formula starts afresh."""

    def __set__(self, component: object, value: object) -> None:
        assert isinstance(component, MappingProjection)
        old = vars(component).get("learning_rule")
        super().__set__(component, value)
        new = component.learning_rule
        if (old and old.formula) != (new and new.formula):
            for host in component.all_hosts():
                for state in host.all_states():
                    forget_updates(state, {component})


def forget_updates(state: State, projections: Container[Component]) -> None:
    """Drop the moments and the count that a rule kept, which would mislead another rule."""
    for slot in [slot for slot in state.values if slot.owner in projections]:
        if slot.name == UPDATES or slot.name.startswith(OPTIMIZER):
            state.write(slot, None)


class _Weights(Parameter):
    """Weights differ from other parameters: once they have been used, they belong to a context."""

    def fitted(self, component: Component, value: object) -> Array:
        assert isinstance(component, MappingProjection)
        return matrices.build(component.checked(value), component.shape, (fresh_seed(),))

    def assign(self, component: Component, value: object, context: object) -> None:
        assert isinstance(component, MappingProjection)
        if context is None and component.recent is None:
            component.declare(value)
        else:
            array = self.fitted(component, value)
            component.state_in(context, create=True).write(component.slot, array)


class MappingProjection(Member):
    """Sends ``x @ matrix``, with a matrix of (sender, receiver).

    With no ``matrix``, it is the identity between equal widths and all ones otherwise.
    ``transformation`` is a function, or a list of them, through which the forward pass sees the
    matrix; its gradient is applied unchanged to the stored one. ``backward_matrix`` has the
    matrix's shape, and takes its place when the gradient goes back to the sender. With a
    ``learning_rule``, such as ``rules.oja()``, it learns by that, in any composition. With
    ``feedback=True`` it is feedback in any composition.
    """

    inherited = (MATRIX,)

    matrix = _Weights(0.0)
    feedback = Setting(as_feedback)
    learnable = Setting(checks.flag)
    learning_rule = _OwnRule(_own_rule)
    learning_rate = Setting(as_rate, is_code=False)

    @ported
    def __init__(
        self,
        sender: object = None,
        receiver: object = None,
        matrix: object = None,
        learnable: bool = True,
        learning_rate: Rate = None,
        name: str | None = None,
        *,
        transformation: object = None,
        backward_matrix: object = None,
        learning_rule: Rule | str | None = None,
        feedback: bool | str | EdgeType | None = None,
    ) -> None:
        super().__init__(name)
        self.feedback = feedback
        self.ends: tuple[OutputPort | None, InputPort | None] = (None, None)
        self.entropy = fresh_seed()
        self.learnable, self.learning_rate = learnable, learning_rate
        self.learning_rule = learning_rule
        if not learnable and (self.learning_rate or learning_rule is not None):
            raise SettingError(
                f"{self!r} is told how to learn, but has learnable=False; drop one of the two"
            )
        self.spec = matrices.as_spec(f"matrix of {self!r}", matrix)
        self._built: dict[tuple[int, ...], Array] = {}
        self.transformation, self.backward_matrix = transformation, backward_matrix
        self.connect(sender, receiver)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_built": {}}

    @property
    def transformation(self) -> Function | None:
        """The function through which the forward pass sees the matrix."""
        return self._transformation

    @transformation.setter
    def transformation(self, spec: object) -> None:
        what = f"transformation of {self!r}"
        self._transformation = None if spec is None else as_function(what, spec).owned_by(self)
        self._edited()

    @property
    def backward_matrix(self) -> Array | None:
        """What takes the place of the matrix when the gradient goes back. It is read-only."""
        if self._backward_matrix is None:
            return None
        # It is compiled in, so an edit of its elements would go unnoticed.
        return np.broadcast_to(self._backward_matrix, self._backward_matrix.shape)

    @backward_matrix.setter
    def backward_matrix(self, value: object) -> None:
        what = f"backward_matrix of {self!r}"
        array = None if value is None else checks.finite_array(what, value)
        if array is not None and None not in self.ends:
            matrices.check_fit(what, array, self.shape)
        self._backward_matrix = array
        self._edited()

    @property
    def sender(self) -> OutputPort:
        """The port that it reads."""
        return sending_port(self._connected("sender", self.ends[0]))

    @property
    def receiver(self) -> InputPort:
        """The port that it feeds."""
        return receiving_port(self._connected("receiver", self.ends[1]))

    def _connected(self, role: str, port: object) -> object:
        if port is None:
            raise SettingError(f"{self!r} has no {role} yet; give it one, or put it in a pathway")
        return port

    @property
    def shape(self) -> tuple[int, int]:
        """The widths of sender and receiver."""
        if None in self.ends:
            raise SettingError(f"{self!r} has no shape until it has a sender and a receiver")
        return self.sender.width, self.receiver.width

    @property
    def slot(self) -> Slot:
        """Where a context keeps its weights."""
        return Slot(self, MATRIX)

    def connect(self, sender: object, receiver: object) -> None:
        """Fix the ends that are given. An end that is fixed cannot move."""
        given = (
            None if sender is None else sending_port(sender),
            None if receiver is None else receiving_port(receiver),
        )
        for role, old, new in zip(("sender", "receiver"), self.ends, given, strict=True):
            if old is not None and new is not None and old is not new:
                raise SettingError(f"the {role} of {self!r} is {old!r}, so it cannot be {new!r}")
        start, end = self.ends[0] or given[0], self.ends[1] or given[1]
        if start is not None and end is not None:
            label = f"MappingProjection from {start.full_name} to {end.full_name}"
            what = f"{self!r}" if self.has_own_name else label
            matrices.check_fit(f"matrix of {what}", self.spec, (start.width, end.width))
            if self.backward_matrix is not None:
                matrices.check_fit(
                    f"backward_matrix of {what}", self.backward_matrix, (start.width, end.width)
                )
            for port in (start, end):
                port.links += [self] * (self not in port.links)
            if not self.has_own_name and next(self.all_hosts(), None) is None:
                self.name = self.default_name = label
        self.ends = (start, end)

    def disconnect(self, ends: tuple[OutputPort | None, InputPort | None]) -> None:
        """Leave the ports' lists of projections, and go back to having these ends."""
        for port in self.ends:
            if port is not None and self in port.links:
                port.links.remove(self)
        self.ends = ends

    def checked(self, matrix: object) -> matrices.MatrixSpec:
        """A specification, if it fits the ends."""
        spec = matrices.as_spec(f"matrix of {self!r}", matrix)
        if None not in self.ends:
            matrices.check_fit(f"matrix of {self!r}", spec, self.shape)
        return spec

    def declare(self, matrix: object) -> None:
        """Change the weights that every context starts from."""
        self.spec, self._built = self.checked(matrix), {}
        for host in self.all_hosts():
            if (state := host.state_for(None, create=False)) is not None:
                state.write(self.slot, None)

    def starting_weights(self, entropy: tuple[int, ...] | None = None) -> Array:
        """The weights before any learning. Random ones follow the entropy, or else their own."""
        entropy = entropy or (self.entropy,)
        built = self._built.get(entropy)
        if built is None:
            built = matrices.build(self.spec, self.shape, entropy)
            self._built = {entropy: built}
        return built

    def observe(self, name: str, state: State) -> Any:
        """The weights. Until the ends are fixed, that is what was given for them."""
        if None in self.ends or state.origin is self:
            return self.spec if None in self.ends else self.starting_weights()
        return super().observe(name, state)

    def initial_by(self, slot: Slot, entropy: tuple[int, ...] | None) -> Array:
        """The starting weights."""
        return self.starting_weights(entropy)

    def initial(self, slot: Slot) -> Array:
        """The starting weights. What learning keeps beside them starts at zero."""
        if slot.name == MATRIX:
            return self.starting_weights()
        shape, kind = self.type_of(slot)
        return np.zeros(shape, kind.dtype())

    def type_of(self, slot: Slot) -> ir.Type:
        """A slot has the shape of the matrix, unless its item says otherwise."""
        shape = {NUMBER: (), COUNT: (), COLUMN: (self.shape[0], 1)}.get(slot.item, self.shape)
        return ir.Type(shape, ir.Kind.INT if slot.item == COUNT else ir.Kind.FLOAT)

    def functions(self) -> Iterator[Function]:
        """The functions of the transformation."""
        if self.transformation is not None:
            yield from self.transformation.parts()

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """The matrix can be logged as it is stored, and as the forward pass sees it."""
        rows = () if None in self.ends else (self.shape[1],) * self.shape[0]
        return {MATRIX: rows, MODULATED + MATRIX: rows}

    def get_mod_matrix(self, context: object = None) -> Array:
        """The weights in a context, before any transformation."""
        weights: Array = self.matrix.get(context)
        return weights

    mod_matrix = property(get_mod_matrix)

    @property
    def variable(self) -> Array:
        """What the sender now sends, in the context where the projection was last used."""
        return self.sender.observe(VALUE, self.state_in())

    @property
    def value(self) -> Array:
        """That, times the present weights."""
        return self.variable @ self.get_mod_matrix()

    def in_use(self, scope: Scope) -> Node:
        """The weights as a forward pass sees them."""
        stored = scope.read(self.slot)
        if self.transformation is None:
            return stored
        seen = self.transformation.apply(stored, scope)
        if seen.shape != stored.shape:
            raise SettingError(
                f"transformation of {self!r} must keep the shape {stored.shape}, not {seen.shape}"
            )
        return ir.custom_gradient(seen, [stored], lambda gradient, *_: [gradient])

    def deliver(self, x: Node, weights: Node) -> Node:
        """What reaches the receiver."""
        if (backward := self.backward_matrix) is None:
            return x @ weights
        zeros = ir.full(ir.Type((self.shape[1],)))
        detour = ir.custom_gradient(zeros, [x], lambda gradient, *_: [gradient @ backward.T])
        return ir.stop_gradient(x) @ weights + detour
