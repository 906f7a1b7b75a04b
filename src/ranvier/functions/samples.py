"""The values that a search tries for one of its variables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.ir import Array

__all__ = ["SampleIterator", "SampleIteratorError", "SampleSpec"]

MOST_SAMPLES = 1 << 24
# In floats, (1.8 - 1) / 0.2 falls just short of 4.
_SLACK = 1e-9


class SampleIteratorError(SettingError):
    """The samples are described wrongly."""


class SampleSpec:
    """The values that a search tries: evenly spaced numbers, or draws from a function.

    Examples:
        >>> SampleIterator(SampleSpec(start=0, stop=1, num=3))()
        [0.0, 0.5, 1.0]

    Args:
        start: The first sample.
        stop: The last, if the steps land on it.
        step: The distance between samples. Give this or ``num``.
        num: The number of samples. With a ``function``, None is no end of them.
        function: Gives a sample when it is called with no argument. It takes the place of
            ``start``, ``stop`` and ``step``.
        precision: The significant digits to which evenly spaced samples are rounded. None is 15.
    """

    def __init__(
        self,
        start: float | None = None,
        stop: float | None = None,
        step: float | None = None,
        num: int | None = None,
        function: Callable[[], Any] | None = None,
        precision: int | None = None,
    ) -> None:
        self.start, self.stop, self.step = (
            None if value is None else checks.number(f"{name} of a SampleSpec", value)
            for name, value in (("start", start), ("stop", stop), ("step", step))
        )
        self.num = None if num is None else checks.whole("num of a SampleSpec", num)
        self.precision = 15 if precision is None else checks.whole("precision", precision)
        self.function = function
        if function is None:
            self._complete()
        elif not (callable(function) and checks.are_none((start, stop, step))):
            raise SampleIteratorError(
                "a SampleSpec that draws takes a callable function and num, and no start, stop or "
                "step"
            )

    def __repr__(self) -> str:
        given = {n: x for n, x in vars(self).items() if x is not None and n != "precision"}
        return f"SampleSpec({', '.join(f'{name}={x!r}' for name, x in given.items())})"

    def _complete(self) -> None:
        """Derive ``step`` from ``num``, or the reverse."""
        if self.start is None or self.stop is None or checks.are_none((self.step, self.num)):
            raise SampleIteratorError(
                f"{self!r} needs start and stop with step or num, or else a function"
            )
        span = self.stop - self.start
        if self.step is None:
            self.step = span / max((self.num or 1) - 1, 1)
            return
        if self.step == 0 or not 0 <= span / self.step < MOST_SAMPLES:
            raise SampleIteratorError(
                f"{self!r} does not get from start to stop within {MOST_SAMPLES} steps; change step"
            )
        count = math.floor(span / self.step + _SLACK) + 1
        if self.num not in (None, count):
            raise SampleIteratorError(f"{self!r} has {count} samples by its step; give step or num")
        self.num = count

    def sample(self, position: int) -> Any:
        """The sample at a ``position``, counted from 0, or a new draw."""
        if self.function is not None:
            return self.function()
        assert self.start is not None
        assert self.step is not None
        return float(f"{self.start + self.step * position:.{self.precision}g}")


class SampleIterator(Iterator[Any]):
    """Iterates over the samples of a search.

    ``specification`` is a ``SampleSpec``, a sequence, or a function of no argument. Calling the
    iterator gives all samples as a list, and ``reset()`` goes back to the first.
    """

    def __init__(self, specification: Any) -> None:
        if isinstance(specification, SampleIterator):
            specification = specification.specification
        if callable(specification):
            is_class = isinstance(specification, type)
            specification = SampleSpec(function=specification() if is_class else specification)
        self.specification: Any = specification
        self.current_step = 0
        if isinstance(specification, SampleSpec):
            self.start, self.stop = specification.start, specification.stop
            self.step, self.num = specification.step, specification.num
            return
        is_sequence = isinstance(specification, list | tuple | range | np.ndarray)
        if not (is_sequence and getattr(specification, "ndim", 1) > 0 and len(specification)):
            raise SampleIteratorError(
                "samples must be a SampleSpec, a function, or a sequence that is not empty, not "
                f"{checks.shown(specification)}"
            )
        self.start, self.stop, self.step = specification[0], None, None
        self.num = len(specification)

    def __repr__(self) -> str:
        return f"SampleIterator({checks.shown(self.specification)})"

    def __iter__(self) -> SampleIterator:
        self.reset()
        return self

    def __next__(self) -> Any:
        position, source = self.current_step, self.specification
        if position == self.num:
            raise StopIteration
        self.current_step += 1
        return source.sample(position) if isinstance(source, SampleSpec) else source[position]

    def __call__(self) -> list[Any]:
        """All the samples."""
        if self.num is None or self.num > MOST_SAMPLES:
            raise SampleIteratorError(f"{self!r} must have a num of at most {MOST_SAMPLES}")
        return list(itertools.islice(self, self.num))

    def reset(self) -> None:
        """Go back to the first sample."""
        self.current_step = 0


def sample_table(what: str, specification: object) -> Array:
    """Samples as a matrix with a row for each."""
    try:
        samples = SampleIterator(specification)()
    except SampleIteratorError as error:
        raise SampleIteratorError(f"{what}: {error}") from None
    return checks.finite_array(what, samples).reshape(len(samples), -1)


def search_tables(what: str, space: Any) -> list[Array] | None:
    """The samples for each variable of a search. A flat list of numbers is for one variable."""
    if space is None:
        return None
    is_list = isinstance(space, list | tuple | np.ndarray) and np.iterable(space)
    is_flat = not is_list or all(np.isscalar(item) for item in space)
    return [sample_table(what, samples) for samples in ([space] if is_flat else space)]
