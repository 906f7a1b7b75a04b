"""Learning-rate schedules, for ``learn(schedule=...)``.

A schedule is a function of ``(step, steps)``: an array of step numbers, from 0, and the number of
steps in the whole schedule. It gives the factor by which every rate is multiplied at each step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, NDArray

from ranvier import checks
from ranvier.errors import SettingError

__all__ = ["Schedule", "constant", "cosine", "linear", "step_decay", "warmup"]

Steps = NDArray[np.int64]
Schedule = Callable[[Steps, int], ArrayLike]

_BLOCK = 256


def constant() -> Schedule:
    """A schedule that leaves the learning rate as it is."""
    return linear(final=1)


def cosine(final: float = 0.0) -> Schedule:
    """Cosine annealing: the rate falls along half a cosine wave.

    Args:
        final: The factor that it approaches at the end, from 1 at the first step.
    """
    return Cosine(checks.number("final of cosine()", final, 0))


def linear(final: float = 0.0) -> Schedule:
    """Linear decay: the rate falls along a straight line.

    Args:
        final: The factor that it approaches at the end, from 1 at the first step.
    """
    return partial(_linear, checks.number("final of linear()", final, 0))


def step_decay(every: int | None = None, factor: float = 0.1) -> Schedule:
    """Step decay: the rate drops at regular intervals.

    Args:
        every: The number of steps between drops. None is a third of the schedule.
        factor: What each drop multiplies the rate by.
    """
    every = None if every is None else checks.count("every of step_decay()", every)
    return partial(_step_decay, every, checks.number("factor of step_decay()", factor, 0))


def warmup(steps: int | None = None, then: str | Schedule = "constant") -> Schedule:
    """Linear warm-up: the rate rises in equal increments, and then follows another schedule.

    Args:
        steps: The number of steps over which it rises. None is a tenth of the schedule.
        then: A schedule or its name, which runs from its start to its end over the other steps.
    """
    steps = None if steps is None else checks.count("steps of warmup()", steps)
    return partial(_warmup, steps, as_schedule("then of warmup()", then))


_NAMED: dict[str, Callable[[], Schedule]] = {
    "constant": constant,
    "cosine": cosine,
    "linear": linear,
    "step": step_decay,
    "warmup": warmup,
}


def as_schedule(what: str, given: str | Schedule) -> Schedule:
    """A schedule, from itself or its name. A ready-made one may be given without calling it."""
    for ready_made in _NAMED.values():
        if given is cast(object, ready_made):
            return ready_made()
    return given if callable(given) else _NAMED[checks.one_of(what, given, _NAMED)]()


def factors(schedule: Schedule, span: range, steps: int) -> NDArray[np.float64]:
    """What a schedule gives for some steps. Code that takes no arrays gets one step at a time."""
    numbers = np.arange(span.start, span.stop)
    with np.errstate(all="ignore"):
        try:
            found = schedule(numbers, steps)
        except (TypeError, ValueError, ArithmeticError):
            found = [_factor(schedule, number, steps) for number in span]
    array = checks.real_array("the factors of the schedule", found)
    if array.shape not in ((), numbers.shape):
        raise checks.refuse("what the schedule gives", "one factor for each step", array)
    return np.broadcast_to(array, numbers.shape)


def _factor(schedule: Callable[..., Any], step: int, steps: int) -> Any:
    try:
        return schedule(step, steps)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise SettingError(
            f"the schedule raised {error!r} at step {step} of {steps}; it must be a function of "
            "(step, steps) that gives the factor of the learning rate"
        ) from error


@dataclass(frozen=True)
class Cosine:
    """The schedule that ``cosine`` gives."""

    final: float

    def __call__(self, step: Steps, steps: int) -> ArrayLike:
        """The factors of any steps."""
        if _is_traced(step):
            wave: NDArray[np.float64] = np.square(np.cos(np.pi / 2 * step / steps))
            return self.final + (1 - self.final) * wave
        first = np.min(step)
        return self.over(range(first, np.max(step) + 1), steps).take(step - first)

    def over(self, numbers: range, steps: int) -> NDArray[np.float64]:
        """The factors of consecutive steps."""
        # NumPy's cosine would add a fifth to a small network's step. So each angle is the sum of a
        # coarse and a fine one, which have few values. Squaring cos(x / 2) keeps the sign safe.
        skipped, unit = numbers.start % _BLOCK, np.pi / 2 / steps
        coarse = unit * np.arange(numbers.start - skipped, numbers.stop, _BLOCK)
        fine = unit * np.arange(_BLOCK)
        terms = [np.cos(coarse), -np.sin(coarse)], [np.cos(fine), np.sin(fine)]
        table: NDArray[np.float64] = np.einsum("ki,kj->ij", *terms)
        found = table.ravel()[skipped:][: len(numbers)]
        found *= found
        return self.final + (1 - self.final) * found if self.final else found


def _is_traced(step: object) -> bool:
    """Whether the step is traced, as it is for a rule's setting that follows the schedule."""
    return isinstance(step, NDArrayOperatorsMixin)


def _linear(final: float, step: Steps, steps: int) -> ArrayLike:
    return 1 + (final - 1) / steps * step


def _step_decay(every: int | None, factor: float, step: Steps, steps: int) -> ArrayLike:
    return factor ** (step // (every or -(-steps // 3)))


def _warmup(length: int | None, then: Schedule, step: Steps, steps: int) -> ArrayLike:
    length = length or -(-steps // 10)
    found, is_later = (step + 1) / length, step >= length
    if _is_traced(step):
        return np.where(is_later, then(step - length, steps - length), found)
    if (later := step[is_later] - length).size:
        span = range(later.min(), later.max() + 1)
        found[is_later] = factors(then, span, steps - length)[later - span.start]
    return found
