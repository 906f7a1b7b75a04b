"""The mechanism whose value follows a trajectory over its executions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Handle, Scope, Slot, evaluate
from ranvier.errors import ComponentError
from ranvier.functions.base import FunctionLike
from ranvier.functions.custom import Chain, as_function
from ranvier.functions.integrating import Recurrence
from ranvier.functions.integrators import SimpleIntegrator
from ranvier.functions.timers import LinearTimer, TimerFunction
from ranvier.ir import Node
from ranvier.mechanisms.integrator import IntegratorMechanism

__all__ = ["TimerMechanism", "TimerMechanismError"]

TimerMechanismError = ComponentError


class _OfPart:
    """A parameter of a timer's integrator or trajectory, under the timer's name for it."""

    def __init__(self, part: int, name: str) -> None:
        self._part, self._name = part, name

    def __get__(self, timer: Any, owner: type) -> Any:
        return self if timer is None else timer.function[self._part].handle(self._name)

    def __set__(self, timer: Any, value: object) -> None:
        setattr(timer.function[self._part], self._name, value)


class TimerMechanism(IntegratorMechanism):
    """A timer: its value follows a trajectory from ``start`` to ``end`` as it is executed.

    Once its time lands on ``duration``, it is ``finished`` and stays there until it is reset. What
    an instance of a function has itself overrules the defaults below.

    Args:
        input_shapes: The number of units, each with its own time. None is 1.
        start: The value at time 0, by default 0.
        increment: Each execution adds this, times the input, to the time. It is by default 0.01,
            and the input 1.
        function: The integrator that keeps the time. None is ``SimpleIntegrator``.
        trajectory: The timer function that gives the value from the time. None is ``LinearTimer``.
        end: The value at ``duration``, by default 1.
        duration: The time at which it finishes, by default 1.
        **options: Any other argument of ``IntegratorMechanism``.
    """

    increment = _OfPart(0, kw.RATE)
    start, end = _OfPart(1, kw.INITIAL_VALUE), _OfPart(1, "final")
    duration = _OfPart(1, "duration")
    _OWN_NAMES: ClassVar[tuple[str, ...]] = ("increment", "start", "end")

    def __init__(
        self,
        input_shapes: int | None = None,
        start: object = None,
        increment: object = None,
        function: FunctionLike = None,
        trajectory: FunctionLike = None,
        end: object = None,
        duration: object = None,
        **options: Any,
    ) -> None:
        integrator = as_function("function of TimerMechanism", function or SimpleIntegrator)
        path = as_function("trajectory of TimerMechanism", trajectory or LinearTimer)
        if not isinstance(integrator, Recurrence):
            raise checks.refuse("function of TimerMechanism", "an integrator", function)
        if not isinstance(path, TimerFunction):
            raise checks.refuse("trajectory of TimerMechanism", "a timer function", trajectory)
        ones = np.ones(checks.whole("input_shapes of TimerMechanism", input_shapes or 1))
        super().__init__(ones, function=Chain([integrator, path]), **options)
        is_class = not isinstance(trajectory, TimerFunction)
        defaults = {"start": 0.0, "end": 1.0} if is_class else {}
        defaults |= {} if kw.RATE in integrator.given else {"increment": 0.01}
        given = {"start": start, "end": end, "increment": increment, "duration": duration}
        for name, value in (defaults | {n: x for n, x in given.items() if x is not None}).items():
            setattr(self, name, value)

    @property
    def trajectory(self) -> TimerFunction:
        """The function that gives its value from its time."""
        path: TimerFunction = self.function[1]
        return path

    def find_parameter(self, name: str) -> Slot:
        """The slot of a parameter, also by the timer's own name for it."""
        if name in self._OWN_NAMES:
            handle: Handle = getattr(self, name)
            return Slot(handle.component, handle.name)
        return super().find_parameter(name)

    def _has_run_out(self, scope: Scope) -> Node:
        time = scope.state(self.function[0], kw.PREVIOUS_VALUE)
        duration = scope.parameter(self.trajectory, "duration")
        # Increments such as 0.1 do not add up exactly.
        return (abs(time - duration) <= 1e-8 + 1e-5 * duration).all()

    @property
    def finished(self) -> bool:
        """Whether its time is at the ``duration``, in the context most recently used."""
        return bool(evaluate(lambda scope, _: [self._has_run_out(scope)], self.state_in())[0][0])

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """Advance the time unless it has run out, and give the trajectory there."""
        integrator, goes_on = self.function[0], ~self._has_run_out(scope)
        before = scope.state(integrator, kw.PREVIOUS_VALUE)
        time = ir.where(goes_on, integrator.apply(variable[0], scope), before)
        scope.set_state(integrator, kw.PREVIOUS_VALUE, time)
        return [self.trajectory.apply(time, scope)]
