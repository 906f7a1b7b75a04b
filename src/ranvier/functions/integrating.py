"""The bases of integrators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import ContextKey, Handle, Parameter, Scope, Slot, State, evaluate
from ranvier.errors import ProgramError
from ranvier.functions.errors import FunctionError
from ranvier.functions.noise import HasSource, as_source, source_option
from ranvier.functions.stateful import StatefulFunction, StateVariable
from ranvier.ir import Array, Node, Operand

__all__ = ["IntegratorFunction"]

Values = Mapping[str, Any]
"""The parameters of a function by name, as control leaves them."""

NOISE_STREAM = -1

INTEGRAL = "integral"
HOSTED = {kw.RATE: kw.INTEGRATION_RATE, kw.INITIALIZER: kw.INITIAL_VALUE, kw.NOISE: kw.NOISE}
"""What a transfer mechanism calls the parameters of its integrator, beside the ``INTEGRAL``."""


class Synonym:
    """Another name for a parameter, in a constructor and as an attribute."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter

    def __set_name__(self, owner: Any, name: str) -> None:
        owner.synonyms = {**owner.synonyms, name: self._parameter}

    def __get__(self, component: object, owner: type) -> Any:
        return self if component is None else getattr(component, self._parameter)

    def __set__(self, component: object, value: object) -> None:
        setattr(component, self._parameter, value)


class IntegratorFunction(StatefulFunction):
    """The base of integrators. Each call or execution takes one step from the state it has kept.

    A parameter is one number, or one for each unit. A subclass writes ``integrate``, and its
    result is its state variables, in the order of their declaration.
    """

    synonyms: ClassVar[dict[str, str]] = {}
    given: frozenset[str] = frozenset()
    """The arguments that its constructor was given."""

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        return super()._aliases() | cls.synonyms

    def _merged_arguments(self, given: Mapping[str, Any], *tables: object) -> dict[str, Any]:
        def renamed(table: Any) -> Any:
            if not isinstance(table, Mapping):
                return table
            named = {self.synonyms.get(n, n): v for n, v in table.items() if v is not None}
            if len(named) < sum(value is not None for value in table.values()):
                raise FunctionError(f"{self!r} got both names of one of {self.synonyms}; give one")
            return named

        return super()._merged_arguments(renamed(given), *map(renamed, tables))

    def _take_arguments(self, default_variable: object, given: dict[str, Any]) -> None:
        others = {name: value for name, value in given.items() if name not in ("params", "prefs")}
        self.given = frozenset(self._merged_arguments(others, given.get("params")))
        super()._take_arguments(default_variable, given)
        self._check_widths()

    def _check_widths(self) -> None:
        shapes = {name: value.shape for name, value in self.declared.items() if value.size > 1}
        variable = self._read_variable(None) if self._default_variable is not None else None
        try:
            whole = np.broadcast_shapes(*shapes.values())
            fits = not isinstance(variable, np.ndarray) or (
                np.broadcast(np.empty(whole), variable).size == variable.size
            )
        except ValueError:
            fits = False
        if not fits:
            raise FunctionError(
                f"each parameter of {self!r} must be one number, or one for each unit of its "
                f"default_variable, but their shapes are {shapes}"
            )

    def _zero_variable(self) -> Array:
        shapes = [value.shape for value in self.declared.values() if value.size > 1]
        return np.zeros(np.broadcast_shapes((1,), *shapes))

    def integrate(self, x: Node, scope: Scope) -> None:
        """Take one step on the variable ``x``, and set the state in ``scope``."""
        raise NotImplementedError(f"{type(self).__name__} must define integrate(self, x, scope)")

    def outcome(self, scope: Scope) -> list[Node]:
        """The items of its result, from its state in ``scope``."""
        return [scope.state(self, name) for name in self.state_variables]

    def step(self, x: Node, scope: Scope) -> Node:
        """The result after one step."""
        try:
            self.integrate(x, scope)
        except ProgramError as error:
            raise FunctionError(
                f"each parameter of {self!r} must be one number, or one for each unit of its "
                f"variable, whose shape is {x.shape}: {error}"
            ) from None
        return self._result(scope)

    def at_rest(self, x: Node, scope: Scope) -> Node:
        """The result of its state as it is."""
        return self._result(scope)

    def _result(self, scope: Scope) -> Node:
        items = self.outcome(scope)
        return items[0] if len(items) == 1 else ir.stack(items)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The items of the result for each port in turn."""
        results = [self.apply(x, scope.at_port(port)) for port, x in enumerate(ports)]
        return [item for result in results for item in result.reshape(-1, result.shape[-1])]

    def start_slots(self) -> list[Slot]:
        """A reset in a composition is given each state variable."""
        return [slot for name in self.state_variables for slot in self.slots(name)]

    @property
    def value(self) -> Any:
        """The result of its present state, in the context most recently used."""
        items = self._outcome_in(self.state_in())
        return items[0] if len(items) == 1 and self.parent is None else np.array(items)

    def _outcome_in(self, state: State) -> list[Array]:
        self.variable_shapes = self.variable_shapes or (np.shape(self._read_variable(None)),)

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            ports = range(len(self.variable_shapes))
            if len(ports) > 1:
                return [item for port in ports for item in self.outcome(scope.at_port(port))]
            return self.outcome(scope)

        return [np.array(item) for item in evaluate(formula, state, seed=0)[0]]

    def reset(self, *starts: object, context: ContextKey = None, **named: object) -> Any:
        """Send its state back to the start, or to given values. Returns its result's items there.

        Args:
            *starts: Values for the state variables, in their order. None is the usual start.
            context: The context to reset. None is the one most recently used.
            **named: Such values by name, as in ``previous_value=0.5``.
        """
        state, arrays = self._state_of_call(context), dict[Slot, Array]()
        if self._default_variable is not None and self.parent is None:
            self._outcome_in(state)  # This settles the shape of the state.
        for name, value in self._named_starts(starts, named).items():
            arrays |= {} if value is None else self.arrays_for(name, value)
        if not self.variable_shapes:
            return [self.observe(name, state) for name in self.state_variables]
        super().reset(context=state)
        state.values.update(arrays)
        return self._outcome_in(state)

    def _named_starts(self, starts: Sequence[object], named: Values) -> dict[str, object]:
        names = list(self.state_variables)
        if len(starts) > len(names) or not named.keys() <= set(names[len(starts) :]):
            raise FunctionError(f"reset of {self!r} takes at most one value for each of {names}")
        return dict(zip(names, starts, strict=False)) | dict(named)


class Recurrence(IntegratorFunction, HasSource):
    """An integrator whose whole state is its ``previous_value``.

    As the ``integrator_function`` of a transfer mechanism, its ``rate``, ``noise``, ``initializer``
    and state are the mechanism's.

    Args:
        noise: Numbers, a distribution, a Python function of no arguments, or a list with one of
            those for each unit.
        initializer: Where ``previous_value`` starts.
        noise_source: The function that draws the noise. Giving one as ``noise`` sets this.
    """

    rate = Parameter(1.0)
    noise = Parameter(0.0)
    initializer = Parameter(0.0)
    previous_value = StateVariable("initializer")
    noise_source = source_option()
    _part = "noise_source"

    handed_over: dict[str, object] | None = None
    """What it was given for the parameters that a transfer mechanism now keeps for it."""

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """The factors of the previous value and of the variable, for the parameters ``values``."""
        raise NotImplementedError

    def advance(self, previous: Node, x: Node, values: Values) -> Node:
        """The value after one step.

        Args:
            previous: The value before it.
            x: The variable.
            values: The function's parameters by name, with the noise already drawn.
        """
        kept, gain = self.weights(values)
        result: Node = previous * kept + x * gain + values["noise"] + values["offset"]
        return result

    def integrate(self, x: Node, scope: Scope) -> None:
        """Take one step, and keep the result."""
        values = scope.parameters(self)
        if self.noise_source is not None and not scope.is_resting:
            draws = self.noise_source.apply(ir.full(x.type), scope.at(NOISE_STREAM))
            values["noise"] = scope.modulated(Slot(self, kw.NOISE), draws)
        previous = scope.state(self, kw.PREVIOUS_VALUE)
        scope.set_state(self, kw.PREVIOUS_VALUE, self.advance(previous, x, values))

    def at_rest(self, x: Node, scope: Scope) -> Node:
        """The state that a reset has just written, or else a step that is not kept."""
        is_reset = Slot(self, kw.PREVIOUS_VALUE, scope.port) in scope.written
        return self._result(scope) if is_reset else self.step(x, scope)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item for each port."""
        return StatefulFunction.apply_to_ports(self, ports, scope)

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter. The noise may be something that draws."""
        if self._is_hosts(name):
            self.handle(name).set(value, context)
        elif name != kw.NOISE:
            super().assign(name, value, context)
        elif (source := as_source(f"noise of {self!r}", value)) is None:
            if context is not None and self.noise_source is not None:
                raise FunctionError(f"the noise of {self!r} is drawn in every context")
            super().assign(name, value, context)
            if self.noise_source is not None:
                self.noise_source = None
        elif context is None:
            self.declared.pop(kw.NOISE, None)
            self.noise_source = source.owned_by(self)
        else:
            raise FunctionError(f"the noise of {self!r} has one distribution in all contexts")

    def observe(self, name: str, state: State) -> Any:
        """In a mechanism the state has the shape of the value, (ports, width)."""
        if self._is_hosts(name):
            return self.handle(name).get(state)
        found = super().observe(name, state)
        is_rows = name == kw.PREVIOUS_VALUE and isinstance(found, np.ndarray)
        return np.atleast_2d(found) if is_rows and self.parent is not None else found

    # As the integrator_function of a transfer mechanism

    def hand_over(self) -> dict[str, object]:
        """Leave some parameters to its mechanism. Gives their values, by the mechanism's names."""
        if self.handed_over is None:
            given = [name for name in HOSTED if name in self.given or name in self.declared]
            self.handed_over = {HOSTED[name]: self.initial(Slot(self, name)) for name in given}
            if self.noise_source is not None:
                self.handed_over[kw.NOISE], self.noise_source = self.noise_source, None
            self.specs = {name: spec for name, spec in self.specs.items() if name not in HOSTED}
            self.declared = {name: x for name, x in self.declared.items() if name not in HOSTED}
        self.variable_shapes = ()
        return self.handed_over

    def _is_hosts(self, name: str) -> bool:
        return self.handed_over is not None and name in (*HOSTED, kw.PREVIOUS_VALUE)

    def offers(self, name: str) -> bool:
        """Whether it has the parameter ``name``, or its mechanism has that for it."""
        return name in type(self).specs

    def handle(self, name: str) -> Handle:
        """The handle of a parameter or of the state, wherever that is kept."""
        if self._is_hosts(name):
            return self.root.handle(HOSTED.get(name, INTEGRAL))
        return super().handle(name)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One step, unless a transfer mechanism takes the steps."""
        if self.handed_over is not None:
            raise FunctionError(
                f"{self!r} is an integrator_function, so only its mechanism can execute it; make "
                f"another {self.name} for any other use"
            )
        return super().apply(x, scope)

    def _outcome_in(self, state: State) -> list[Array]:
        if self.handed_over is None:
            return super()._outcome_in(state)
        return list(self.observe(kw.PREVIOUS_VALUE, state))

    def reset(self, *starts: object, context: ContextKey = None, **named: object) -> Any:
        """Send its state back to the start, or to a value. It gives the new state in a list."""
        if self.handed_over is None:
            return super().reset(*starts, context=context, **named)
        start, state = self._named_starts(starts, named), self.state_in(context)
        self.handle(kw.PREVIOUS_VALUE).set(start.get(kw.PREVIOUS_VALUE), state)
        return [self.observe(kw.PREVIOUS_VALUE, state)]
