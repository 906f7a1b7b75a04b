"""The settings of the rules that come with ranvier: numbers, or functions of the schedule."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ranvier import checks, schedules
from ranvier.errors import SettingError
from ranvier.updates.formula import Builder
from ranvier.updates.operations import SCHEDULE_SIGNALS, Extent
from ranvier.updates.tracing import Symbol, Varying

Setting = float | Callable[..., Any]
"""A number, NumPy code of ``progress``, or a schedule of ``(step, steps)`` that gives the value."""
Pair = tuple[Setting, Setting]

# A function's values are checked at each step of a schedule of this length.
_CHECKED_STEPS = 1000


def scheduled(value: float, schedule: str | schedules.Schedule) -> schedules.Schedule:
    """A setting of a rule that is a number times the factor of a schedule.

    Args:
        value: The setting where the factor is 1.
        schedule: As for ``learn``: a name such as "cosine", or NumPy code of ``(step, steps)``.
    """
    factor = schedules.as_schedule("the schedule of scheduled()", schedule)
    return partial(_times, checks.number("the value of scheduled()", value), factor)


def _times(value: float, factor: Callable[..., Any], step: Any, steps: Any) -> Any:
    return value * factor(step, steps)


def setting(
    what: str, value: object, low: float = 0, high: float = math.inf, *, below: float = math.inf
) -> Any:
    """A checked number, or for a function something that formulas can use as a number."""
    if not callable(value):
        return _in_range(what, value, low, high, below)
    function = _of_schedule(what, value)
    steps = np.arange(_CHECKED_STEPS)
    try:
        samples = np.broadcast_to(function(steps / len(steps), steps, len(steps)), steps.shape)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"{what} must be NumPy code that gives a number for each step, but raised {error!r}; "
            "use np.where in place of `if`, and NumPy's functions in place of math's"
        ) from error
    for sample in (samples.min(), samples.max()):
        _in_range(f"each value of {what}", sample.item(), low, high, below)

    def build(builder: Builder) -> Any:
        if hidden := builder.shapes.keys() & SCHEDULE_SIGNALS:
            raise SettingError(f"{what} cannot follow a schedule beside state named {hidden.pop()}")
        progress, length = (
            Symbol(builder, builder.read(n), Extent.SCALAR) for n in SCHEDULE_SIGNALS
        )
        return function(progress, np.rint(progress * length), length)

    return Varying(build)


def _in_range(what: str, value: object, low: float, high: float, below: float) -> float:
    number = checks.number(what, value, low, high)
    if number >= below:
        raise checks.refuse(what, f"at least {low:g} and below {below:g}", value)
    return number


def _of_schedule(what: str, given: Callable[..., Any]) -> Callable[..., Any]:
    """Either kind of function, as one of (progress, step, steps)."""
    function: Callable[..., Any] = schedules.as_schedule(what, given)
    arguments = inspect.signature(function).parameters.values()
    needed = [argument.name for argument in arguments if argument.default is argument.empty]
    if len(needed) == 2:
        return lambda _, step, steps: function(step, steps)
    if len(needed) != 1 or needed == ["step"]:
        raise checks.refuse(what, "a number, or a function of progress or of (step, steps)", given)
    return lambda progress, *_: function(progress)


def amounts(rule: str, **settings: object) -> list[Any]:
    """Some settings that must not be negative."""
    return [setting(f"{name} of {rule}", value) for name, value in settings.items()]


def pair(what: str, value: Any, *, below: float = math.inf) -> tuple[Any, Any]:
    """Two settings that must not be negative."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise checks.refuse(what, "a pair of numbers", value)
    return setting(what, value[0], below=below), setting(what, value[1], below=below)


def as_betas(rule: str, value: object) -> tuple[Any, Any]:
    """The decays of two moving averages."""
    return pair(f"betas of {rule}", value, below=1)
