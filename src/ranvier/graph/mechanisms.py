"""The mechanism: ports around a function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import (
    Component,
    ContextKey,
    Fixed,
    Scope,
    Setting,
    Slot,
    State,
    evaluate,
)
from ranvier.component.rows import by_port
from ranvier.errors import DataError, NotFoundError, SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.custom import as_function
from ranvier.functions.stateful import row_widths, stateful, write_rows
from ranvier.functions.transfer import Linear
from ranvier.graph import connections, executions, labels, layout, log_items, plotting
from ranvier.graph.conditions import Condition, Never, as_condition
from ranvier.graph.finishing import EXECUTIONS, UNDER_WAY, Finishing
from ranvier.graph.log import MODULATED
from ranvier.graph.named import Named
from ranvier.graph.port_base import PortsLike
from ranvier.graph.port_owner import PortOwner
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import TRACE
from ranvier.graph.reporting import is_reported
from ranvier.graph.runtime_params import read_overrides
from ranvier.graph.shapes import trials_by_port
from ranvier.graph.weights import COLUMN
from ranvier.ir import Array, Node

LOGITS = "logits"


def _timing(what: str, value: object) -> str | bool:
    return checks.one_of(what, False if value is None else value, (False, kw.AFTER, kw.LAST))


def _when(what: str, value: object) -> Condition:
    return Never() if value is None else as_condition(what, value)


class Mechanism(PortOwner, Finishing):
    """A node of a composition: it applies a function to the vectors at its input ports.

    This is the base class of all mechanisms. Its ``variable`` is what reached the input ports, and
    its ``value`` is what the function made of that. Both have a row for each port.

    Args:
        default_variable: An example of the input, which sets the widths: a vector, or a list with
            one for each input port. It is also the input when none is given. None means zeros.
        input_shapes: The number of units, or a list with that of each input port: ``[2, 3]`` is two
            ports. With neither this nor ``default_variable``, each port takes the width of its
            first matrix or sender, or else 1.
        function: A function such as ``Logistic``, as a class or an instance; a list of those,
            applied in turn; or a Python function written with NumPy. None means ``Linear``.
        input_ports: One specification, or a list with one for each port. Each is a name, a width, a
            default vector, an ``InputPort``, a dict of its arguments, or a mechanism, output port
            or projection that feeds the port. None makes a port for each width.
        output_ports: One specification or a list. Each is a name, a standard port such as ``MEAN``,
            ``(OWNER_VALUE, i)``, an ``OutputPort``, a dict of its arguments, or what the port
            projects to. None makes a port for each item of the value.
        name: Its name in compositions, logs and messages. None means the name of its class, which a
            composition then numbers.
        exclude_from_gradient_calc: ``AFTER`` makes learning execute it after each update of the
            weights, outside the gradient. ``LAST`` does so only after a minibatch's last update.
        reset_stateful_function_when: A condition, such as ``AtTrialStart()``, under which a
            composition resets it. None leaves that to the composition.
        execute_until_finished: For a mechanism that needs several executions to finish, as one with
            a threshold does: True takes them all each time that it is scheduled, and False takes
            one.
        max_executions_before_finished: The number of executions after which it stops as if it had
            finished. With None, it is an error not to have finished after ``max_iterations``, which
            by default is the ``scheduler.max_passes`` of its composition.
    """

    observables = (kw.VALUE, kw.VARIABLE, EXECUTIONS)
    pairs_ports_with_items = True
    """Whether output ports that are only named read one item each, or all read the first."""
    default_variable = Fixed()
    exclude_from_gradient_calc = Setting(_timing)
    reset_stateful_function_when = Setting(_when)
    execution_count = property(executions.execution_count)
    num_executions = property(executions.num_executions)
    _calls_alone = 0
    """How often ``execute`` has run, so that a function with its own seed draws anew each time."""

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        function: FunctionLike = None,
        input_ports: PortsLike = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        exclude_from_gradient_calc: str | bool = False,
        reset_stateful_function_when: Condition | None = None,
        execute_until_finished: bool = True,
        max_executions_before_finished: int | None = None,
    ) -> None:
        super().__init__(name)
        self.exclude_from_gradient_calc = exclude_from_gradient_calc
        self.reset_stateful_function_when = reset_stateful_function_when
        self.execute_until_finished = execute_until_finished
        self.max_executions_before_finished = max_executions_before_finished
        defaults = layout.default_variable(self, default_variable, input_shapes)
        self.input_ports = layout.input_ports(self, input_ports, defaults)
        self.widths: tuple[int, ...] = ()
        """The width of each item of the value."""
        self.function = Linear if function is None else function
        self.output_ports = self._output_ports(output_ports)
        layout.weigh_ports(self)
        self.own_projections = connections.own_projections(self)
        """Projections that come with the mechanism into any composition with their other ends."""

    # Declaration

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        made = layout.output_ports(self, specs) or [
            OutputPort(name=name, variable=(kw.OWNER_VALUE, item))
            for item, name in enumerate(self._result_names())
        ]
        is_one_each = self.pairs_ports_with_items and len(made) <= len(self.widths)
        for index, port in enumerate(made):
            layout.attach_output(self, port, index, has_own_item=is_one_each)
        return layout.distinct(self, made, "output port")

    def _result_names(self) -> list[str]:
        if len(self.widths) > 1 and len(self.widths) == len(self.input_ports):
            return self.input_ports.names
        return [f"OutputPort-{item}" for item in range(len(self.widths))]

    @property
    def function(self) -> Any:
        """The function. It can be replaced by one that gives a value of the same shape."""
        return self._function

    @function.setter
    def function(self, spec: object) -> None:
        function, widths = self.take_function(f"function of {self!r}", spec)
        if self.widths not in ((), widths):
            raise SettingError(
                f"{function!r} gives the widths {widths}, not {self.widths} as before"
            )
        self._function: Function = function
        self.widths = widths
        self._edited()

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """Make a function part of this mechanism. Returns it, and the widths of what it gives.

        ``spec`` is anything that ``function=`` takes, and ``what`` names it in error messages.
        """
        function = as_function(what, spec).owned_by(self)
        for part in stateful(function.parts()):
            part.variable_shapes = ()
        variable = [ir.placeholder(ir.Type((width,))) for width in self._function_widths()]
        return function, tuple(item.size for item in function.apply_to_ports(variable, Scope()))

    def _function_widths(self) -> list[int]:
        """The widths of the vectors that its function gets."""
        return self.input_shapes

    def functions(self) -> Iterator[Function]:
        """The functions that make its value. Their state is reset with the mechanism."""
        return self._function.parts()

    def find_parameter(self, name: str) -> Slot:
        """The slot of the parameter ``name``, whether it is this mechanism's or its function's."""
        owners: list[Component] = [self, *self.functions()]
        found = [Slot(owner, name) for owner in owners if owner.offers(name)]
        if len(found) > 1:
            raise SettingError(f"several functions of {self!r} have {name!r}, so it is ambiguous")
        if not found:
            known = [known for owner in owners for known in owner.specs]
            raise NotFoundError(
                f"{self!r} has no parameter {name!r}; it has {known}."
                f"{checks.suggestion(name, known)}"
            )
        return found[0]

    def _check_shapes(self) -> None:
        self.fire([ir.placeholder(ir.Type((port.width,))) for port in self.input_ports], Scope())
        for port in self.output_ports:
            port.send(Scope())

    def slots(self, name: str) -> list[Slot]:
        """The slots that hold the items of ``name``, which is "value" or "variable"."""
        count = {kw.VALUE: len(self.widths), EXECUTIONS: 1}.get(name, len(self.input_ports))
        return [Slot(self, name, item) for item in range(count)]

    log_widths, logged_parts = log_items.log_widths, log_items.logged_parts
    _item_for = log_items.item_for
    add_ports = layout.add_ports
    plot = plotting.plot

    # Formulas

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """The formula of the value. Override it to make a new kind of mechanism.

        ``variable`` has a vector for each input port, and the result has one for each item of the
        value. Parameters and state are read from ``scope``, and state is written to it.
        """
        for item, logits in enumerate(self._function.logits(variable, scope.branch()) or ()):
            scope.write(Slot(self, LOGITS, item), logits)
        return self._function.apply_to_ports(variable, scope)

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """The formula of one execution: it writes the ``variable`` and the value to ``scope``."""
        self.write(scope, kw.VARIABLE, variable)
        self.write(scope, kw.VALUE, self.respond(variable, scope))
        for port in self.output_ports:
            port.update(scope)

    def resting(self, scope: Scope) -> list[Node]:
        """The formula of the value before the first execution, with the parameters in ``scope``.

        That is what a feedback projection carries at first.
        """
        return self.respond(
            [ir.constant(port.default) for port in self.input_ports], scope.at_rest()
        )

    def restart(self, scope: Scope, start: Sequence[Node] | None = None) -> None:
        """The formula of a reset, which writes the starting state to ``scope``.

        ``start`` has vectors of the ``start_widths`` to go on from, or is None for the initial
        ones.
        """
        self.restart_functions(scope)
        if start is not None and (slots := self._start_slots()):
            write_rows(slots, start, scope)
            start = None
        self.write(scope, kw.VALUE, self.resting(scope) if start is None else start)
        for port in self.output_ports:
            if port.is_gated:
                port.update(scope)

    def restart_functions(self, scope: Scope) -> None:
        """Write to ``scope`` the starting state of its functions and of its execution count."""
        for function in stateful(self.functions()):
            function.restart(scope)
        self.restart_count(scope)

    def _start_slots(self) -> list[Slot]:
        """The state of its function that a reset may be given, in place of the value."""
        functions = stateful(self._function.parts())
        return functions[0].start_slots() if functions else []

    def start_widths(self) -> Sequence[int]:
        """The widths of the state that a reset may be given."""
        return row_widths(self._start_slots()) or self.widths

    def write(self, scope: Scope, name: str, items: Sequence[Node]) -> None:
        """Write some vectors to the numbered slots of one name.

        Args:
            scope: The scope of the formula that is being traced.
            name: What the slots are called, such as "value".
            items: The vectors. Each goes to the slot whose item is its position.
        """
        for item, vector in enumerate(items):
            scope.write(Slot(self, name, item), vector)

    def initial(self, slot: Slot) -> Array:
        """What a slot holds before anything has run."""
        if slot.name == kw.VARIABLE:
            return self.input_ports[slot.item].default
        return (
            super().initial(slot) if slot.name in self.specs else np.zeros(self.type_of(slot).shape)
        )

    def initial_in(self, slot: Slot, state: State) -> Array:
        """The value starts at rest."""
        if slot.name != kw.VALUE:
            return self.initial(slot)
        if slot.item in self.starting_outputs:
            return self.starting_outputs[slot.item]
        return evaluate(lambda scope, _: self.resting(scope), state, seed=0)[0][slot.item]

    def type_of(self, slot: Slot) -> ir.Type:
        """Value and logits have an item's width, and other state has that of an input port."""
        if slot.name in self.specs:
            return super().type_of(slot)
        if slot.name in (EXECUTIONS, UNDER_WAY):
            return ir.Type()
        if slot.name in (kw.VALUE, LOGITS):
            return ir.Type((self.widths[slot.item],))
        return ir.Type((self.input_ports[slot.item].width,))

    # Looking, and running alone

    @property
    def value(self) -> Array:
        """The latest value, as (ports, width), in the context most recently used."""
        return self._items(kw.VALUE, self.state_in())

    @property
    def variable(self) -> Array:
        """The latest variable, as (ports, width), in the context most recently used."""
        return self._items(kw.VARIABLE, self.state_in())

    def _starts(self) -> dict[str, Any]:
        fresh = State(None, self)
        return {name: self._items(name, fresh) for name in (kw.VARIABLE, kw.VALUE)}

    @classmethod
    def _class_starts(cls) -> dict[str, Any]:
        return {name: np.zeros((1, 1)) for name in (kw.VARIABLE, kw.VALUE)}

    def _set_default(self, name: str, value: object) -> None:
        if name != kw.VARIABLE:
            super()._set_default(name, value)
            return
        vectors = self.one_trial(f"the default variable of {self!r}", value, self.input_shapes)
        for port, vector in zip(self.input_ports, vectors, strict=True):
            port._set_default(name, vector)

    def _overwrite(self, name: str, value: object, context: ContextKey) -> None:
        if name not in (kw.VALUE, kw.VARIABLE):
            super()._overwrite(name, value, context)
        widths = self.widths if name == kw.VALUE else self.input_shapes
        items = self.one_trial(f"the {name} of {self!r}", value, widths)
        self.state_in(context, create=True).values.update(zip(self.slots(name), items, strict=True))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith(MODULATED):
                handle = self.parameter_ports.get(name.removeprefix(MODULATED))
                if handle is not None:
                    return handle.modulated
            return super().__getattr__(name)

    def observe(self, name: str, state: State) -> Any:
        """A parameter, the value or the variable."""
        if name == EXECUTIONS:
            # One that always finishes at once keeps no count.
            has_run = state.holds(Slot(self, kw.VARIABLE))
            return int(state.read(Slot(self, name)) if self.may_be_unfinished else has_run)
        is_computed = name in self.observables
        return self._items(name, state) if is_computed else super().observe(name, state)

    def _items(self, name: str, state: State) -> Array:
        held = state.unsynched
        return by_port([held[s] if s in held else state.read(s) for s in self.slots(name)])

    def runtime_values(self, values: Mapping[str, object]) -> dict[Slot, Array]:
        """The checked array for each slot, from the ``values`` given as ``runtime_params``."""
        overrides = read_overrides(self, values)
        for slot, _, condition in overrides:
            is_own = slot.owner.root is self and slot.name != kw.VARIABLE
            if condition is not None or not is_own:
                raise SettingError(
                    f"{self!r} executes alone, so runtime_params can have no conditions, "
                    "projections or variables; give input=, or run it in a composition"
                )
        return {slot: value for slot, value, _ in overrides}

    @ported
    def execute(
        self,
        input: object = None,
        context: ContextKey = None,
        runtime_params: Mapping[str, object] | None = None,
    ) -> Array:
        """Execute the mechanism once by itself, and return its value, as (ports, width).

        No projection or control signal acts on it. State, such as an integral, lasts between calls.

        Args:
            input: One trial: a vector or a label, or one for each input port. None means the
                default variable.
            context: A composition or a context whose parameters and state it uses and changes. None
                means a state of its own, apart from every composition.
            runtime_params: Values for this call only, by the name of a parameter of the mechanism
                or of its function.
        """
        state = self.state_alone() if context is None else self.state_in(context, create=True)
        variable = [port.default for port in self.input_ports]
        if input is not None:
            input = labels.spelt_out(input, self.input_ports)
            variable = self.one_trial(f"the input of {self!r}", input, self.input_shapes)
        logged = self.logged if state is self._alone else ()
        given = {} if runtime_params is None else self.runtime_values(runtime_params)

        def formula(scope: Scope, variable: list[Node]) -> list[Node]:
            scope.modulators = {slot: [partial(_replaced, given[slot])] for slot in given}
            scope.position = ir.constant(self._calls_alone)
            scope.max_iterations = self.max_iterations
            pairs = [*zip(self.input_ports, variable, strict=True)]
            self.perform(lambda now: [port.receive([x], now) for port, x in pairs], scope)
            return [ir.concatenate(map(np.ravel, self.logged_parts(i, scope))) for i in logged]

        entries, writes = evaluate(formula, state, variable, owner=self)
        if state is self._alone:
            before = {
                name: self._items(name, state) if state.holds(Slot(self, name)) else None
                for name in (kw.VARIABLE, kw.VALUE)
            }
            self._record_alone(dict(zip(logged, entries, strict=True)), before)
        state.values.update(writes)
        self._calls_alone += 1
        self.recent = state
        if is_reported(self):
            print(f"{self!r}: {self.variable.tolist()} -> {self.value.tolist()}")
        return self.value

    @ported
    def reset(
        self, start: object = None, context: ContextKey = None, *, force: bool = False
    ) -> None:
        """Set the mechanism's state, and that of its functions, back to the start.

        Args:
            start: The state to go on from, such as an integral: a vector, or one for each port. For
                a mechanism with no state it is the value. None means the initial state.
            context: The composition or context to reset it in. None means the one most recently
                used.
            force: Has no effect, since a reset always happens. PsyNeuLink's programs pass it.
        """
        checks.flag("force", force)
        state = self.state_in(context)
        arrays = []
        if start is not None:
            arrays = self.one_trial(f"the reset of {self!r}", start, self.start_widths())

        def formula(scope: Scope, start: list[Node]) -> list[Node]:
            self.restart(scope, start or None)
            return []

        state.values.update(evaluate(formula, state, arrays, seed=0)[1])
        self.forget_traces(state)

    def forget_traces(self, state: State) -> None:
        """Drop from a ``state`` the eligibility traces of the projections into it."""
        for projection in self.path_afferents:
            for slot in (Slot(projection, TRACE, item) for item in (0, COLUMN)):
                state.write(slot, None)

    @ported
    def initialize(self, value: object, context: ContextKey = None) -> None:
        """Set its ``value``, which a loop or a feedback projection then carries to its receivers.

        ``context`` is a composition or a context. None means the one most recently used.
        """
        self._overwrite(kw.VALUE, value, context)

    @staticmethod
    def one_trial(what: str, data: object, widths: Sequence[int]) -> list[Array]:
        """Check that some data is one trial, and return it as a list of vectors.

        Args:
            what: What error messages call the data.
            data: Numbers, in any of the shapes that one trial of inputs may have.
            widths: The width that each vector must have.
        """
        tables = trials_by_port(what, data, widths)
        if len(tables[0]) != 1:
            raise DataError(f"{what} must be one trial, but it has {len(tables[0])}")
        return [table[0].copy() for table in tables]


class ProcessingMechanism(Mechanism):
    """A layer of units that applies any function to its input.

    It is the plainest mechanism, and has no state but that of its function. For noise, clipping or
    integration over time, use a ``TransferMechanism``.

    Args:
        default_variable: An example of the input, which sets the widths: a vector, or a list with
            one for each input port. It is also the input when none is given. None means zeros.
        input_shapes: The number of units, or a list with that of each input port: ``[2, 3]`` is two
            ports. With neither this nor ``default_variable``, each port takes the width of its
            first matrix or sender, or else 1.
        function: A function such as ``Logistic``, as a class or an instance; a list of those,
            applied in turn; or a Python function written with NumPy. None means ``Linear``.
        input_ports: One specification, or a list with one for each port. Each is a name, a width, a
            default vector, an ``InputPort``, a dict of its arguments, or a mechanism, output port
            or projection that feeds the port. None makes a port for each width.
        output_ports: One specification or a list. Each is a name, a standard port such as ``MEAN``,
            ``(OWNER_VALUE, i)``, an ``OutputPort``, a dict of its arguments, or what the port
            projects to. None makes a port for each item of the value.
        name: Its name in compositions, logs and messages. None means the name of its class, which a
            composition then numbers.
        exclude_from_gradient_calc: ``AFTER`` makes learning execute it after each update of the
            weights, outside the gradient. ``LAST`` does so only after a minibatch's last update.
        reset_stateful_function_when: A condition, such as ``AtTrialStart()``, under which a
            composition resets it. None leaves that to the composition.
        execute_until_finished: For a mechanism that needs several executions to finish, as one with
            a threshold does: True takes them all each time that it is scheduled, and False takes
            one.
        max_executions_before_finished: The number of executions after which it stops as if it had
            finished. With None, it is an error not to have finished after ``max_iterations``, which
            by default is the ``scheduler.max_passes`` of its composition.

    Examples:
        >>> import ranvier as rv
        >>> layer = rv.ProcessingMechanism(input_shapes=2, function=rv.ReLU)
        >>> layer.execute([-1, 2]).tolist()
        [[0.0, 2.0]]
    """


def result_names(count: int) -> list[str]:
    """The names of the ports that ``RESULT`` stands for."""
    return [kw.RESULT] if count == 1 else [f"{kw.RESULT}-{item}" for item in range(count)]


def _replaced(value: Array, base: object, scope: Scope) -> Node:
    return ir.constant(value)
