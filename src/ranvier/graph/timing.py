"""The rules of one trial, written once for plain numbers and for traced ones."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ranvier import keywords as kw
from ranvier.errors import CompositionError
from ranvier.graph import conditions
from ranvier.graph.clock import (
    LIFE,
    PASS,
    PASSES,
    RUN,
    TIME_STEP,
    TIME_STEPS,
    TRIAL,
    TRIALS,
    Clock,
    Count,
    Flag,
    Mark,
    TimeScale,
    either,
    every,
    negation,
    some,
)
from ranvier.graph.conditions import Condition, EveryNCalls, Never
from ranvier.graph.conditions.base import Reach
from ranvier.graph.conditions.counts import JUST_RAN, used

Step = dict[Any, Flag]
"""The nodes of one time step, each with whether it runs."""


class Timing(NamedTuple):
    """What one call changes about scheduling. Where it has None, the composition's own holds."""

    trial: Condition | None = None
    run: Condition | None = None
    scheduler: Any = None
    edits: int = 0
    """Those of the scheduler, so that no program outlives one."""


class Order(NamedTuple):
    """The nodes that each waits for, and the sets that a pass goes through."""

    parents: Mapping[Any, Sequence[Any]]
    levels: Sequence[Sequence[Any]]


class Control(NamedTuple):
    """When a controller runs: before or after each span of a scale, if a condition holds."""

    node: Any
    mode: str
    scale: TimeScale
    condition: Condition


class Schedule:
    """The conditions of some nodes, and the counts that those need.

    ``others`` are further conditions that will be asked on its clock. ``name`` is for messages.
    """

    def __init__(
        self,
        name: str,
        order: Order,
        given: Mapping[Any, Condition],
        endings: Mapping[TimeScale, Condition],
        max_passes: int,
        controller: Control | None = None,
        others: Iterable[Condition] = (),
    ) -> None:
        self.name, self.max_passes, self.controller = name, max_passes, controller
        self.levels = order.levels
        self.nodes = [node for level in self.levels for node in level]
        self.conditions = {
            node: given.get(node)
            or conditions.All(*(EveryNCalls(parent, 1) for parent in order.parents[node]))
            for node in self.nodes
        }
        self.run_ending = None if isinstance(endings[RUN], Never) else endings[RUN]
        self.ending = endings[TRIAL]
        if self.run_ending is not None:
            self.ending = conditions.Any(self.ending, self.run_ending)
        self._watched = {node: self._counted(rule) for node, rule in self.conditions.items()}
        self.reach = max(map(self.reach_of, (self.ending, *self.conditions.values())))
        """What its time steps depend on."""
        others = [self.ending, *others, *([controller.condition] if controller else ())]
        for condition in others:
            self._counted(condition)
        keys = [PASSES, TIME_STEPS, (TIME_STEP, TRIAL), *((node, TRIAL) for node in self.nodes)]
        keys += [used(node, watcher) for watcher, of in self._watched.items() for node in of]
        for condition in (*self.conditions.values(), *others):
            keys += [key for part in condition.parts() for key in part.reads(self.nodes)]
        self.keys = [key for key in dict.fromkeys(keys) if key != TRIALS]
        """The counts that its clock keeps, beside the number of the trial."""
        self.lasting = [key for key in self.keys if key[1] > TRIAL]
        """Those that one trial hands to the next."""
        marks = (what for what, _ in self.lasting if isinstance(what, Mark))
        self._marks = [mark for mark in marks if mark.kind == JUST_RAN]

    def _counted(self, condition: Condition) -> list[Hashable]:
        counted = [node for part in condition.parts() for node in part.counted()]
        for node in counted:
            if node not in self.conditions:
                raise CompositionError(
                    f"a condition in {self.name} counts the calls of {node!r}, which is not one "
                    "of its own nodes; add the node, or count the composition that holds it"
                )
        return list(dict.fromkeys(counted))

    def reach_of(self, condition: Condition) -> Reach:
        """What a condition on this schedule's clock depends on."""
        parts = [*condition.parts()]
        is_lasting = any(scale > TRIAL for part in parts for _, scale in part.reads(self.nodes))
        return max(Reach.COUNTS if is_lasting else Reach.TRIAL, *(part.reach for part in parts))

    @property
    def is_fixed(self) -> bool:
        """Whether every trial has the same time steps."""
        return self.reach is Reach.TRIAL

    def ended_by(self, ending: Condition) -> Schedule:
        """The same conditions of nodes, with another end of each trial, and no controller."""
        other = copy.copy(self)
        other.ending, other.run_ending, other.controller = ending, None, None
        return other

    def start(self, trial: Count) -> Clock:
        """A clock of its ``keys`` alone, at the start of a trial."""
        clock = Clock(self.keys)
        clock.nodes, clock[TRIALS] = self.nodes, trial
        return clock

    def goes_on(self, clock: Clock, when: Flag = True) -> Flag:
        """Whether the trial needs more, if ``when`` holds."""
        return every((when, negation(self.ending.ask(clock, None, when))))

    def control(self, clock: Clock, mode: str, scale: TimeScale, when: Flag = True) -> list[Step]:
        """The controller as a step of its own, if it may run before or after a span now."""
        if self.controller is None or self.controller[1:3] != (mode, scale):
            return []
        flag = self.controller.condition.ask(clock, None, when)
        return [] if flag is False else [{self.controller.node: flag}]

    def opening(self, clock: Clock) -> list[Step]:
        """What comes before the first pass."""
        first = self.control(clock, kw.BEFORE, RUN, every([clock.trial == 0]))
        return first or self.control(clock, kw.BEFORE, TRIAL)

    def passes(self, clock: Clock) -> Iterator[Iterator[Step]]:
        """The passes of a trial on plain numbers. Go through each before the next."""
        while self.goes_on(clock):
            if clock.passes >= self.max_passes:
                idle = [node for node in self.nodes if not clock[node, TRIAL]]
                raise endless(self.name, self.max_passes, idle)
            yield self.one_pass(clock)

    def one_pass(self, clock: Clock) -> Iterator[Step]:
        """Its time steps. Run each before the next. A pass in which nothing runs still has one."""
        clock.begin(PASS)
        yield from self.control(clock, kw.BEFORE, PASS)
        going: Flag = True
        has_run: Flag = False
        for position, level in enumerate(self.levels):
            if position and (going := self.goes_on(clock, going)) is False:
                break
            clock.begin(TIME_STEP)
            if step := self._choose(level, clock, going):
                is_taken = some(step.values())
                has_run = some((has_run, is_taken))
                yield from self._take(step, is_taken, clock)
        if has_run is not True:
            yield from self._take({}, negation(has_run), clock)
        yield from self.control(clock, kw.AFTER, PASS)
        clock.tick(PASS)

    def _take(self, step: Step, is_taken: Flag, clock: Clock) -> Iterator[Step]:
        yield from self.control(clock, kw.BEFORE, TIME_STEP, is_taken)
        yield step
        yield from self.control(clock, kw.AFTER, TIME_STEP, is_taken)
        for mark in self._marks:
            clock[mark, LIFE] = either(is_taken, step.get(mark.subject, 0) + 0, clock[mark, LIFE])
        clock.tick(TIME_STEP, is_taken)

    def _choose(self, level: Sequence[Hashable], clock: Clock, going: Flag) -> Step:
        # A call counts at once, so it can let an earlier node of the same level run too.
        members = set(level)
        waiting = sum(not members.isdisjoint(self._watched[node]) for node in level)
        flags: Step = dict.fromkeys(level, False)
        for _ in range(1 + waiting):
            for node in level:
                flag = self.conditions[node].ask(clock, node, every((going, negation(flags[node]))))
                if flag is not False:
                    self._count_call(node, flag, clock)
                    flags[node] = some((flags[node], flag))
        return {node: flag for node, flag in flags.items() if flag is not False}

    def _count_call(self, node: Hashable, flag: Flag, clock: Clock) -> None:
        for other in self._watched[node]:
            key = used(other, node)
            clock[key] = either(flag, clock[other, TRIAL], clock[key])
        clock.add(node, flag)

    def count_passes(self) -> int:
        """The passes in each trial of a fixed schedule."""
        clock = self.start(0)
        for steps in self.ended_by(self.ending).passes(clock):
            list(steps)
        return int(clock.passes)


def endless(name: str, limit: int, idle: Sequence[object] = ()) -> CompositionError:
    """The error for a trial that reached the limit."""
    clue = f" ({', '.join(map(repr, idle))} never ran)" if idle else ""
    return CompositionError(
        f"a trial of {name} did not end within the limit of {limit} passes{clue}; check its "
        "conditions and termination_processing, or raise scheduler.max_passes"
    )
