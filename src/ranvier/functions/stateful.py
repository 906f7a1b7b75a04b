"""Functions that remember: their state lives in the context, as a mechanism's own does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, overload

import numpy as np

from ranvier import checks, ir
from ranvier.component import ContextKey, Handle, Scope, Slot, State, evaluate
from ranvier.component.scope import UNFINISHED
from ranvier.errors import ProgramError, SettingError
from ranvier.functions.base import Function
from ranvier.ir import Array, Kind, Node, Operand, Shape


class StateVariable:
    """An array that a ``StatefulFunction`` keeps from one execution to the next.

    ``start`` is a number or the name of a parameter, either of which fills the shape of the
    function's variable. It may also be a method of ``(self, shape, **parameters)`` that gives an
    array of any shape, so this class serves as a decorator.
    """

    def __init__(self, start: float | str | Callable[..., Operand] = 0.0) -> None:
        self.start, self.name = start, ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, function: None, owner: type) -> Self: ...
    @overload
    def __get__(self, function: StatefulFunction, owner: type) -> Any: ...
    def __get__(self, function: StatefulFunction | None, owner: type) -> Any:
        if function is None:
            return self
        if not isinstance(function, StatefulFunction):
            raise SettingError(f"{function!r} declares state, so it must be a StatefulFunction")
        return function.handle(self.name).get()

    def __set__(self, function: StatefulFunction, value: object) -> None:
        function.handle(self.name).set(value)

    def starting(self, function: StatefulFunction, shape: Shape, scope: Scope) -> Node:
        """The starting value.

        Args:
            function: The function that keeps this state.
            shape: The shape of that function's variable.
            scope: Gives its parameters.
        """
        if callable(self.start):
            return ir.cast(self.start(function, shape, **scope.parameters(function)), Kind.FLOAT)
        start = scope.parameter(function, self.start) if isinstance(self.start, str) else self.start
        try:
            return (ir.full(ir.Type(shape)) + start).reshape(shape)
        except ProgramError:
            wanted = f"one number, or of the shape {shape} of its variable"
            raise SettingError(f"{self.start} of {function!r} must be {wanted}") from None


class _StateHandle(Handle):
    component: StatefulFunction

    def _assign(self, value: object, context: ContextKey, override: bool) -> None:
        """Replace the state in one context: by default, the one most recently used."""
        state = self.component.state_in(context, create=True)
        state.values.update(self.component.arrays_for(self.name, value))


class StatefulFunction(Function):
    """A function with state. A subclass declares each ``StateVariable``, and writes ``step``.

    Examples:
        >>> class Total(StatefulFunction):
        ...     total = StateVariable(0.0)
        ...     def step(self, x, scope):
        ...         return scope.set_state(self, "total", scope.state(self, "total") + x)
    """

    state_variables: ClassVar[dict[str, StateVariable]] = {}
    """In the order of declaration. A reset that is given a value puts it in the first."""

    variable_shapes: tuple[Shape, ...] = ()
    """The shape of the variable: one for each port if their widths differ, and otherwise one."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        cls.state_variables = {n: v for n, v in members.items() if isinstance(v, StateVariable)}
        cls.observables = tuple(cls.state_variables)
        for name, variable in cls.state_variables.items():
            what = f"the start of {name} of {cls.__name__}"
            if isinstance(variable.start, str):
                checks.one_of(what, variable.start, cls.specs)
            elif not callable(variable.start):
                checks.number(what, variable.start)

    def step(self, x: Node, scope: Scope) -> Operand:
        """Take one step, and give the result. A subclass writes this.

        Args:
            x: The variable.
            scope: Reads and writes the state, through ``scope.state`` and ``scope.set_state``, and
                gives the parameters.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(self, x, scope)")

    def at_rest(self, x: Node, scope: Scope) -> Operand:
        """The result before any execution and after a reset. By default, a step that is not kept.

        ``x`` and ``scope`` are as in ``step``.
        """
        return self.step(x, scope)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One step. The first variable that the function meets fixes the shape of its state."""
        if scope.port == len(self.variable_shapes):
            self.variable_shapes += (x.shape,)
        shape = self.variable_shapes[scope.port]
        if x.size != math.prod(shape):
            raise SettingError(
                f"{self!r} keeps state for a variable of shape {shape}, so it cannot take one of "
                f"shape {x.shape}; make another function for that"
            )
        formula = self.at_rest if scope.is_resting else self.step
        result = ir.cast(formula(x.reshape(shape), scope), Kind.FLOAT)
        return result.reshape(x.shape) if result.shape == shape else result

    def slots(self, name: str) -> list[Slot]:
        """Where a context keeps the state variable ``name``."""
        return [Slot(self, name, port) for port in range(len(self.variable_shapes))]

    @property
    def stateful_attributes(self) -> list[str]:
        """The names of its state variables."""
        return list(self.state_variables)

    def start_slots(self) -> list[Slot]:
        """Where the value of a reset goes."""
        return self.slots(next(iter(self.state_variables))) if self.state_variables else []

    def restart(self, scope: Scope) -> None:
        """Send all state in ``scope`` back to its start."""
        for name in self.state_variables:
            for slot in self.slots(name):
                scope.write(slot, self._starting(slot, scope))

    def reset(self, start: object = None, context: ContextKey = None) -> None:
        """Send all state back to its start.

        Args:
            start: A value for the first state variable. None is its usual start.
            context: The context to reset. None is the one most recently used.
        """
        state, names = self.state_in(context), list(self.state_variables)
        given = {} if start is None else self.arrays_for(names[0], start)

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            self.restart(scope)
            return []

        state.values.update(evaluate(formula, state)[1] | given)

    def arrays_for(self, name: str, value: object) -> dict[Slot, Array]:
        """A ``value`` for the state variable ``name``, checked, and split by slot."""
        what = f"{name} of {self!r}"
        if len(self.variable_shapes) > 1 and isinstance(value, list | tuple):
            value = np.concatenate([checks.finite_array(what, part).ravel() for part in value])
        array = checks.finite_array(what, value)
        self.variable_shapes = self.variable_shapes or (array.shape,)
        shapes = {slot: self.type_of(slot).shape for slot in self.slots(name)}
        sizes = [math.prod(shape) for shape in shapes.values()]
        if array.size not in (1, sum(sizes)):
            raise checks.refuse(what, f"one number, or of the shapes {[*shapes.values()]}", array)
        parts = np.split(np.resize(array, sum(sizes)), np.cumsum(sizes)[:-1])
        return {slot: part.reshape(shapes[slot]) for slot, part in zip(shapes, parts, strict=True)}

    def _starting(self, slot: Slot, scope: Scope) -> Node:
        shape = self.variable_shapes[slot.item]
        return self.state_variables[slot.name].starting(self, shape, scope)

    def initial_in(self, slot: Slot, state: State) -> Array:
        """What a ``slot`` starts with in ``state``, by that context's own parameters."""
        if slot.name not in self.state_variables:
            return super().initial_in(slot, state)
        return evaluate(lambda scope, _: [self._starting(slot, scope)], state, seed=0)[0][0]

    def type_of(self, slot: Slot) -> ir.Type:
        """The type of a ``slot``. A state variable has that of its start."""
        if slot.name not in self.state_variables:
            return super().type_of(slot)
        return self._starting(slot, Scope()).type

    def handle(self, name: str) -> Handle:
        """The handle that reads and sets the parameter or state variable ``name``."""
        return _StateHandle(self, name) if name in self.state_variables else super().handle(name)

    def observe(self, name: str, state: State) -> Any:
        """A parameter, or a copy of some state: a list of arrays if the ports differ in width."""
        if name not in self.state_variables:
            return super().observe(name, state)
        if not self.variable_shapes:  # It has met no variable yet.
            start = self.state_variables[name].start
            return super().observe(start, state) if isinstance(start, str) else None
        arrays = [np.array(state.unsynched.get(s, state.read(s))) for s in self.slots(name)]
        return arrays[0] if len(arrays) == 1 else arrays


def stateful(functions: Iterable[Function]) -> list[StatefulFunction]:
    """Those of some functions that keep state."""
    return [function for function in functions if isinstance(function, StatefulFunction)]


def row_widths(slots: Sequence[Slot]) -> list[int]:
    """The width of each row of the arrays in some slots."""
    shapes = [slot.owner.type_of(slot).shape or (1,) for slot in slots]
    return [shape[-1] for shape in shapes for _ in range(math.prod(shape[:-1]))]


def write_rows(slots: Sequence[Slot], rows: Sequence[Node], scope: Scope) -> None:
    """Fill some slots from vectors of their ``row_widths``."""
    remaining = iter(rows)
    for slot in slots:
        own = [next(remaining) for _ in row_widths([slot])]
        scope.write(slot, ir.concatenate(own).reshape(slot.owner.type_of(slot).shape))


def require_plain(function: Function | None, scope: Scope) -> None:
    """Refuse a function that kept state or looped in a scope, where no mechanism executes it."""
    if function is not None and (stateful(function.parts()) or UNFINISHED in scope.written):
        raise SettingError(
            f"{function!r} keeps state or loops, which only the function of a mechanism can; "
            "give it to a mechanism of its own"
        )
