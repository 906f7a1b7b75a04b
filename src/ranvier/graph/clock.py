"""Time, and the counts that conditions read. Each is a number, or a node if it depends on data."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from enum import Enum
from functools import total_ordering
from typing import Any, NamedTuple, Protocol, TypeAlias

from ranvier import ir
from ranvier.errors import SettingError
from ranvier.ir import Node

__all__ = ["Clock", "Time"]

Count: TypeAlias = Any
Flag: TypeAlias = bool | Node


def every(flags: Iterable[Flag]) -> Flag:
    """Logical and, which stays a plain bool wherever it can."""
    result: Flag = True
    for flag in flags:
        if isinstance(flag, Node):
            result = flag if result is True else flag & result
        elif not flag:
            return False
    return result


def negation(flag: Flag) -> Flag:
    """Logical not."""
    return ~flag if isinstance(flag, Node) else not flag


def some(flags: Iterable[Flag]) -> Flag:
    """Logical or."""
    return negation(every(map(negation, flags)))


def either(flag: Flag, chosen: Count, other: Count) -> Count:
    """One count where a flag holds, and another where it does not."""
    if isinstance(flag, Node):
        return ir.where(flag, chosen, other)
    return chosen if flag else other


@total_ordering
class TimeScale(Enum):
    """The spans of running, shortest first. ``LIFE`` is all the runs of one context."""

    TIME_STEP = CONSIDERATION_SET_EXECUTION = 0
    PASS = 1
    TRIAL = ENVIRONMENT_STATE_UPDATE = 2
    RUN = ENVIRONMENT_SEQUENCE = 3
    LIFE = 4

    def __lt__(self, other: TimeScale) -> bool:
        return self.value < other.value if isinstance(other, TimeScale) else NotImplemented


TIME_STEP, PASS, TRIAL, RUN, LIFE = SCALES = tuple(TimeScale)


@dataclass
class Time:
    """A count for each time scale, read by attribute or as ``time[TimeScale.PASS]``.

    In a clock's ``time``, each counts from 0 within the next longer span.

    Args:
        time_step: The count of time steps, in each of which one set of nodes executes.
        pass_: The count of passes through the nodes.
        trial: The count of trials.
        run: The count of runs.
        life: The count over all the runs of a context. A clock leaves it at 0.
    """

    time_step: int = 0
    pass_: int = 0
    trial: int = 0
    run: int = 0
    life: int = 0

    def __getitem__(self, scale: TimeScale | int) -> int:
        return int(astuple(self)[TimeScale(scale).value])


class Mark(NamedTuple):
    """Something to count about a node, other than its calls."""

    kind: str
    subject: Hashable


Key: TypeAlias = tuple[Hashable, TimeScale]
"""What is counted (the spans of a scale, the calls of a node, or a mark), and within which span."""

PASSES: Key = (PASS, TRIAL)
TIME_STEPS: Key = (TIME_STEP, PASS)
TRIALS: Key = (TRIAL, RUN)
_ALL_TIMES = [(unit, span) for span in SCALES for unit in SCALES if unit < span]


class View(Protocol):
    """How conditions see a network: as it is in a context, or as it is traced."""

    def look(self, component: Any, name: str) -> Any:
        """The present value, variable or parameter of a component."""

    def has_finished(self, mechanism: Any) -> Flag:
        """Whether a mechanism meets its criterion."""

    def call(self, question: Callable[[Any, Any], object], asker: object, clock: Clock) -> Flag:
        """The answer of Python code, which takes the scheduler and the context."""


class Clock:
    """How far a scheduler has come in one context.

    ``clock[what, scale]`` counts a node's calls, or the complete spans of a shorter scale, within
    the present span of ``scale``. A clock that is given ``keys`` keeps only those counts.
    """

    view: View

    def __init__(self, keys: Iterable[Key] | None = None) -> None:
        self.nodes: Sequence[Hashable] = ()
        self.is_asked: Flag = True
        """Whether the answer of the condition that is being asked will be used."""
        self._is_complete = keys is None
        self._times: dict[Key, Count] = {}
        self._calls: dict[TimeScale, dict[Hashable, Count]] = {scale: {} for scale in SCALES}
        for key in _ALL_TIMES if keys is None else keys:
            self[key] = 0

    def __repr__(self) -> str:
        return f"Clock({self.time})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "view"}

    def __getitem__(self, key: Key) -> Count:
        what, scale = key
        return self._times[key] if isinstance(what, TimeScale) else self._calls[scale].get(what, 0)

    def __setitem__(self, key: Key, count: Count) -> None:
        what, scale = key
        if isinstance(what, TimeScale):
            self._times[key] = count
        else:
            self._calls[scale][what] = count

    def copy(self) -> Clock:
        """A copy whose counts change independently."""
        twin = copy.copy(self)
        twin._times = dict(self._times)
        twin._calls = {scale: dict(calls) for scale, calls in self._calls.items()}
        return twin

    @property
    def counts(self) -> Mapping[Hashable, Count]:
        """The calls in this trial, of each node that is counted."""
        return self._calls[TRIAL]

    @property
    def passes(self) -> Count:
        """The passes of this trial that are complete."""
        return self[PASSES]

    @property
    def trial(self) -> Count:
        """The number of this trial within its run."""
        return self[TRIALS]

    @property
    def time(self) -> Time:
        """The present time step of the pass, pass of the trial, trial of the run, and run."""
        return Time(*(self[unit, SCALES[unit.value + 1]] for unit in SCALES[:-1]))

    def get_time_by_time_scale(self, time_scale: TimeScale) -> int:
        """The number in ``time`` for one ``time_scale``."""
        return self.time[time_scale]

    def get_total_times_relative(
        self, query_time_scale: TimeScale, base_time_scale: TimeScale
    ) -> int:
        """Count the complete spans of one time scale within the present span of a longer one.

        ``query_time_scale`` is the one that is counted, and ``base_time_scale`` the longer one.
        """
        if (key := (query_time_scale, base_time_scale)) not in _ALL_TIMES:
            raise SettingError(
                f"a clock cannot count {query_time_scale} within {base_time_scale}; give two "
                "members of TimeScale, the shorter first"
            )
        return int(self[key])

    def add(self, what: Hashable, count: Count) -> None:
        """Add a ``count`` to ``what`` is counted, a node's calls or a mark, within every span."""
        for calls in self._calls.values():
            if self._is_complete or what in calls:
                calls[what] = calls.get(what, 0) + count

    def begin(self, scale: TimeScale, flag: Flag = True) -> None:
        """Start the counts within a span of some ``scale`` from zero, if ``flag`` holds."""
        self._restart_times(scale, flag)
        for span in SCALES[: scale.value + 1]:
            calls = self._calls[span]
            if self._is_complete and flag:
                calls.clear()
            for what, count in calls.items():
                calls[what] = either(flag, 0, count)

    def tick(self, scale: TimeScale, count: Count = 1) -> None:
        """End ``count`` spans of a ``scale``. The last one's calls stay until another begins."""
        for key, before in self._times.items():
            if key[0] is scale:
                self._times[key] = before + count
        self._restart_times(scale, True)

    def _restart_times(self, scale: TimeScale, flag: Flag) -> None:
        for key, count in self._times.items():
            if key[1].value <= scale.value:
                self._times[key] = either(flag, 0, count)
