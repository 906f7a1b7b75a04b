"""Conditions on the calls of nodes, and on the numbers of time steps, passes, trials and runs.

Each counts within the present span of its ``time_scale``: by default the trial, but the run for
trials, and the life of the context for runs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from ranvier import checks, ir
from ranvier.errors import SettingError
from ranvier.graph.clock import (
    LIFE,
    PASS,
    RUN,
    TIME_STEP,
    TRIAL,
    Clock,
    Count,
    Flag,
    Key,
    Mark,
    TimeScale,
    every,
)
from ranvier.graph.conditions.base import Condition

__all__ = [
    "AfterCall",
    "AfterNCalls",
    "AfterNCallsCombined",
    "AfterNPasses",
    "AfterNRuns",
    "AfterNTimeSteps",
    "AfterNTrials",
    "AfterPass",
    "AfterRun",
    "AfterTimeStep",
    "AfterTrial",
    "AllHaveRun",
    "AtNCalls",
    "AtPass",
    "AtRun",
    "AtRunNStart",
    "AtRunStart",
    "AtTimeStep",
    "AtTrial",
    "AtTrialNStart",
    "AtTrialStart",
    "BeforeNCalls",
    "BeforePass",
    "BeforeTimeStep",
    "BeforeTrial",
    "EveryNCalls",
    "EveryNPasses",
    "EveryNTrials",
    "JustRan",
]

JUST_RAN = "just ran"


def used(node: Hashable, watcher: Hashable) -> Key:
    """The calls that a node had when a watcher last ran."""
    return Mark("used", (node, watcher)), TRIAL


def _check(condition: Any, nodes: Iterable[object], shortest: TimeScale = TIME_STEP) -> None:
    name = type(condition).__name__
    for node in nodes:
        if node is None or isinstance(node, Condition) or not isinstance(node, Hashable):
            raise checks.refuse(f"the dependency of {name}", "a mechanism or a composition", node)
    scale = getattr(condition, "time_scale", None)
    if scale is not None and not (isinstance(scale, TimeScale) and scale >= shortest):
        raise checks.refuse(f"time_scale of {name}", f"{shortest} or a longer one", scale)


def _is_multiple(count: Count, n: int) -> Flag:
    # Below 2**24 the quotient is exact enough in either precision, and the test is in integers.
    if isinstance(count, ir.Node):
        return ir.cast(count / n + 0.5, ir.Kind.INT) * n == count
    return bool(count % n == 0)


class _Comparing(Condition):
    """Compares the sum of the counts that it reads with ``n``."""

    n: int
    _compare: ClassVar[Callable[[Count, int], Flag]]
    _unit: ClassVar[TimeScale]

    def __init_subclass__(
        cls, compare: Callable[[Count, int], Flag] | None = None, unit: TimeScale | None = None
    ) -> None:
        if compare is not None:
            cls._compare = compare
        if unit is not None:
            cls._unit = unit

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Compare the count."""
        first, *others = (clock[key] for key in self.reads(clock.nodes))
        return type(self)._compare(sum(others, first), self.n)


@dataclass(frozen=True)
class _OnCalls(_Comparing):
    dependency: Hashable
    n: int
    time_scale: TimeScale | None = None

    def __post_init__(self) -> None:
        _check(self, [self.dependency])
        checks.whole(f"n of {type(self).__name__}", self.n, 0)

    def counted(self) -> tuple[Hashable, ...]:
        """The dependency."""
        return (self.dependency,)

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The calls of the dependency."""
        return [(self.dependency, self.time_scale or TRIAL)]


class EveryNCalls(_OnCalls):
    """Holds when another node has run ``n`` times in this trial since the owner last did.

    Args:
        dependency: The node whose calls are counted.
        n: The number of calls.
        time_scale: ``TimeScale.TRIAL`` or None, which mean the same.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_scale not in (None, TRIAL):
            raise SettingError(
                f"EveryNCalls counts within TimeScale.TRIAL only, not {self.time_scale}; use "
                "AtNCalls or AfterNCalls with that time_scale"
            )

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Compare the calls that the owner has not used."""
        unused = clock[self.dependency, TRIAL] - clock[used(self.dependency, owner)]
        holds: Flag = unused >= self.n
        return holds


class AfterNCalls(_OnCalls, compare=operator.ge):
    """Holds once a node has run ``n`` times.

    Args:
        dependency: The node whose calls are counted.
        n: The number of calls.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """


class AtNCalls(_OnCalls, compare=operator.eq):
    """Holds while a node has run exactly ``n`` times.

    Args:
        dependency: The node whose calls are counted.
        n: The number of calls.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """


class BeforeNCalls(_OnCalls, compare=operator.lt):
    """Holds until a node has run ``n`` times.

    Args:
        dependency: The node whose calls are counted.
        n: The number of calls.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """


class AfterCall(_OnCalls, compare=operator.gt):
    """Holds once a node has run more than ``n`` times.

    Args:
        dependency: The node whose calls are counted.
        n: The number of calls.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """


@dataclass(frozen=True, init=False)
class AllHaveRun(Condition):
    """Holds once each of some nodes has run. By default, this is what ends a trial.

    Args:
        *dependencies: The nodes. With none, all those of the composition.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """

    dependencies: tuple[Hashable, ...]
    time_scale: TimeScale | None = None

    def __init__(self, *dependencies: Hashable, time_scale: TimeScale | None = None) -> None:
        vars(self).update(dependencies=dependencies, time_scale=time_scale)
        _check(self, dependencies)

    def counted(self) -> tuple[Hashable, ...]:
        """The dependencies."""
        return self.dependencies

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The calls of each."""
        return [(node, self.time_scale or TRIAL) for node in self.dependencies or nodes]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Look at the last nodes first, which are the last to have run."""
        nodes, scale = reversed(self.dependencies or clock.nodes), self.time_scale or TRIAL
        return every(clock[node, scale] > 0 for node in nodes)


@dataclass(frozen=True, init=False)
class AfterNCallsCombined(_Comparing, compare=operator.ge):
    """Holds once some nodes have run ``n`` times between them.

    Args:
        *dependencies: The nodes whose calls are added up.
        n: The number of calls.
        time_scale: The ``TimeScale`` within which calls are counted. None means the trial.
    """

    dependencies: tuple[Hashable, ...]
    n: int = 0
    time_scale: TimeScale | None = None

    def __init__(
        self, *dependencies: Hashable, n: int | None = None, time_scale: TimeScale | None = None
    ) -> None:
        n = checks.whole("n= of AfterNCallsCombined", n, 0)
        vars(self).update(dependencies=dependencies, n=n, time_scale=time_scale)
        _check(self, dependencies or [None])

    def counted(self) -> tuple[Hashable, ...]:
        """The dependencies."""
        return self.dependencies

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The calls of each."""
        return [(node, self.time_scale or TRIAL) for node in self.dependencies]


@dataclass(frozen=True)
class JustRan(Condition):
    """Holds if the node ``dependency`` ran in the latest time step, even in the trial before."""

    dependency: Hashable

    def __post_init__(self) -> None:
        _check(self, [self.dependency])

    def counted(self) -> tuple[Hashable, ...]:
        """The dependency."""
        return (self.dependency,)

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """A mark that the schedule renews at each time step."""
        return [(Mark(JUST_RAN, self.dependency), LIFE)]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Read the mark."""
        holds: Flag = clock[self.reads(())[0]] > 0
        return holds


@dataclass(frozen=True)
class _OnTime(_Comparing):
    n: int
    time_scale: TimeScale | None = None

    def __post_init__(self) -> None:
        _check(self, (), TimeScale(self._unit.value + 1))
        checks.whole(f"n of {type(self).__name__}", self.n, type(self)._compare is _is_multiple)

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The complete spans of its unit."""
        return [(self._unit, self.time_scale or max(TRIAL, TimeScale(self._unit.value + 1)))]


class AtTimeStep(_OnTime, compare=operator.eq, unit=TIME_STEP):
    """Holds during time step ``n`` of the trial or of another ``time_scale``, counting from 0."""


class BeforeTimeStep(_OnTime, compare=operator.lt, unit=TIME_STEP):
    """Holds before time step ``n`` of the trial or of another ``time_scale``, counting from 0."""


class AfterTimeStep(_OnTime, compare=operator.gt, unit=TIME_STEP):
    """Holds after time step ``n`` of the trial or of another ``time_scale``, counting from 0."""


class AfterNTimeSteps(_OnTime, compare=operator.ge, unit=TIME_STEP):
    """Holds once ``n`` time steps of the trial, or of another ``time_scale``, are complete."""


class AtPass(_OnTime, compare=operator.eq, unit=PASS):
    """Holds during pass ``n`` of the trial or of a longer ``time_scale``, counting from 0."""


class BeforePass(_OnTime, compare=operator.lt, unit=PASS):
    """Holds before pass ``n`` of the trial or of a longer ``time_scale``, counting from 0."""


class AfterPass(_OnTime, compare=operator.gt, unit=PASS):
    """Holds after pass ``n`` of the trial or of a longer ``time_scale``, counting from 0."""


class AfterNPasses(_OnTime, compare=operator.ge, unit=PASS):
    """Holds once ``n`` passes of the trial, or of a longer ``time_scale``, are complete."""


class EveryNPasses(_OnTime, compare=_is_multiple, unit=PASS):
    """Holds during passes 0, ``n``, ``2 * n``... of the trial, or of a longer ``time_scale``."""


class AtTrial(_OnTime, compare=operator.eq, unit=TRIAL):
    """Holds during trial ``n`` of the run or of a longer ``time_scale``, counting from 0."""


class BeforeTrial(_OnTime, compare=operator.lt, unit=TRIAL):
    """Holds before trial ``n`` of the run or of a longer ``time_scale``, counting from 0."""


class AfterTrial(_OnTime, compare=operator.gt, unit=TRIAL):
    """Holds after trial ``n`` of the run or of a longer ``time_scale``, counting from 0."""


class AfterNTrials(_OnTime, compare=operator.ge, unit=TRIAL):
    """Holds once ``n`` trials of the run, or of a longer ``time_scale``, are complete."""


class EveryNTrials(_OnTime, compare=_is_multiple, unit=TRIAL):
    """Holds during trials 0, ``n``, ``2 * n``... of the run, or of a longer ``time_scale``."""


class AtRun(_OnTime, compare=operator.eq, unit=RUN):
    """Holds during run ``n``, counting from 0. ``time_scale`` can only be ``TimeScale.LIFE``."""


class AfterRun(_OnTime, compare=operator.gt, unit=RUN):
    """Holds after run ``n``, counting from 0. ``time_scale`` can only be ``TimeScale.LIFE``."""


class AfterNRuns(_OnTime, compare=operator.ge, unit=RUN):
    """Holds once ``n`` runs are complete. ``time_scale`` can only be ``TimeScale.LIFE``."""


class AtTrialStart(AtPass):
    """Holds during the first pass of each trial."""

    def __init__(self) -> None:
        super().__init__(0)


class AtRunStart(AtTrial):
    """Holds during the first trial of each run."""

    def __init__(self) -> None:
        super().__init__(0)


class AtTrialNStart(AtTrial):
    """Holds during the first pass of trial ``n`` of the run, or of a longer ``time_scale``."""

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The trials, and the passes within the present one."""
        return [*super().reads(nodes), (PASS, TRIAL)]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Compare both."""
        return _is_start(self, clock)


class AtRunNStart(AtRun):
    """Holds during the first trial of run ``n``. ``time_scale`` can only be ``TimeScale.LIFE``."""

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The runs, and the trials within the present one."""
        return [*super().reads(nodes), (TRIAL, RUN)]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Compare both."""
        return _is_start(self, clock)


def _is_start(condition: _OnTime, clock: Clock) -> Flag:
    spans, parts = condition.reads(())
    return every((clock[spans] == condition.n, clock[parts] == 0))
