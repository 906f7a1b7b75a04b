"""The part of a learning-rate schedule that one call follows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier import schedules
from ranvier.errors import SettingError
from ranvier.ir import Array
from ranvier.lowering.request import RATE_FACTOR
from ranvier.memory import require_memory
from ranvier.training.settings import Settings
from ranvier.updates.operations import PROGRESS

Position = tuple[int, int]
"""How many steps of a schedule have been taken, and how many it has."""


class Factors(NamedTuple):
    """What multiplies the rates at each step of a call, which starts at a schedule's ``first``."""

    over: Callable[[range], Array]
    """Gives the factors of some consecutive steps, counted from the start of the schedule."""
    first: int
    steps: int
    total: int

    @property
    def values(self) -> Array:
        """The factors of all steps of the call."""
        return self.at(0, self.steps)

    def at(self, step: int, count: int) -> Array:
        """The factors of some steps of the call."""
        self._require(step + count)
        start = self.first + step
        return self.over(range(start, start + count))

    def column(self, name: str, step: int, count: int) -> Array:
        """What one of the slots ``OF_SCHEDULE`` holds at some steps of the call."""
        if name == RATE_FACTOR:
            return self.at(step, count)
        self._require(step + count)
        if name == PROGRESS:
            return np.arange(self.first + step, self.first + step + count) / self.total
        return np.full(count, float(self.total))

    def _require(self, steps: int) -> None:
        if steps > self.steps:
            raise SettingError(
                f"the data goes on after the {self.total} steps of the schedule; raise "
                "schedule_steps, or end the call with steps="
            )

    def after(self, steps: int) -> Position:
        """How far the schedule has come after some steps of the call."""
        return self.first + steps, self.total


def factors_for(settings: Settings, steps: int | None, left: Position = (0, 0)) -> Factors | None:
    """The factors of a call's steps, whose number may be unknown.

    A call that names the length of an unfinished schedule goes on from where that was ``left``.
    """
    if settings.schedule is None:
        return None
    if (total := settings.schedule_steps or steps) is None:
        raise SettingError(
            "a schedule needs to know how many steps it has, but the length of this data is not "
            "known beforehand; give steps= or schedule_steps="
        )
    first = left[0] % total if settings.schedule_steps == left[1] else 0
    steps = total - first if steps is None else steps
    if first + steps > total:
        raise SettingError(
            f"this call takes {steps} steps, but {total - first} of the schedule's {total} are "
            "left; take fewer, or raise schedule_steps"
        )
    if isinstance(settings.schedule, schedules.Cosine):
        # Its factors need no check, and a slice at a time they stay in the cache.
        return Factors(partial(settings.schedule.over, steps=total), first, steps, total)
    require_memory(f"a schedule of {steps} steps", 32 * steps, "train for fewer in one call")
    values = schedules.factors(settings.schedule, range(first, first + steps), total)
    if not (values.min() >= 0 and values.max() < np.inf):
        step = int(((values >= 0) & (values < np.inf)).argmin())
        raise SettingError(
            f"the schedule gives {values[step]:g} at step {first + step} of {total}, but each "
            "factor must be finite and not negative"
        )
    return Factors(partial(_look_up, values, first), first, steps, total)


def _look_up(table: Array, first: int, steps: range) -> Array:
    return table[steps.start - first : steps.stop - first]
