"""Tell a scheduler's journal of trials that ran as one program, at no cost for each trial."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from ranvier import keywords as kw
from ranvier.caching import cached_property
from ranvier.component import Slot, State
from ranvier.errors import CompositionError
from ranvier.graph.clock import LIFE, PASS, RUN, TIME_STEP, TRIAL, TRIALS, Clock, Key, Mark
from ranvier.graph.conditions import AfterNTimeSteps, Never
from ranvier.graph.conditions.base import Reach
from ranvier.graph.journal import Journal, Tally, executions
from ranvier.graph.learning import Learner
from ranvier.graph.timing import Schedule
from ranvier.ir import Array
from ranvier.lowering.clocks import Schedules
from ranvier.lowering.request import TALLY


class Timekeeper:
    """Keeps the journals of one plan's trials."""

    def __init__(self, schedules: Schedules) -> None:
        self.schedules, network = schedules, schedules.network
        self.needs_python = schedules.needs_python
        self.lasting = schedules.lasting[network.root]
        self.slot = Slot(network.root, TALLY)
        self.executions = [*map(executions, network.mechanisms)]
        self._monotonic = {
            key: slot
            for key, slot in self.lasting.items()
            if key[1] is LIFE and not isinstance(key[0], Mark)
        }
        control = schedules.root.controller
        self.controls_afterwards = control is not None and control[1:3] == (kw.AFTER, RUN)

    def journal(self, state: State) -> Journal:
        """That of the scheduler in use."""
        return self.schedules.scheduler.journal(state)

    def begin_run(self, state: State) -> None:
        """Record the start of a call, which makes this journal the latest of a state."""
        scheduler = self.schedules.scheduler
        state.histories[scheduler] = state.histories.pop(scheduler, None) or Journal()
        self._agree(state)

    def _agree(self, state: State) -> None:
        """Bring the counts over a context's life together, each of which may have missed some.

        A program keeps only those that it reads, and a checkpoint keeps only a program's.
        """
        for key, slot in self._monotonic.items():
            clock = self.journal(state).clock
            clock[key] = max(clock[key], int(state.read(slot)))
            state.write(slot, np.asarray(clock[key]))

    def end_run(self, state: State) -> None:
        """Record the end of a call."""
        self.journal(state).end_run()
        self._agree(state)

    def record(
        self, state: State, records: Mapping[Slot, Array], order: Array, is_padded: bool
    ) -> None:
        """Record some steps, before they are committed. A pattern below 0 is no trial."""
        if (table := records.get(self.slot)) is None:
            self.journal(state).add(
                self._fixed, int((order >= 0).sum()) if is_padded else order.size
            )
            return
        rows, schedule = table[order >= 0], self.schedules.root
        names = [*(what for what, _ in self.schedules.tallied), *self.executions]
        totals, last = (dict(zip(names, x.tolist(), strict=True)) for x in (rows.sum(0), rows[-1]))
        totals[TRIAL] = len(rows)
        before = {key: int(state.read(slot)) for key, slot in self.lasting.items()}
        trials = rows[:, [names.index(TRIAL), names.index(TIME_STEP)]]
        steps = (
            _Replay(self._counting, before, trials) if self._counting else _Unknown(schedule.name)
        )
        self.journal(state).add(Tally(totals, last, steps))

    @cached_property
    def _counting(self) -> Schedule | None:
        """The root's schedule with no ending, if counts alone say which nodes run."""
        schedule = self.schedules.root
        reach = max(map(schedule.reach_of, schedule.conditions.values()))
        return schedule.ended_by(Never()) if reach <= Reach.COUNTS else None

    @cached_property
    def _fixed(self) -> Tally:
        """Any one trial, where all are alike."""
        root = self.schedules.network.root
        counts: Counter[Hashable] = Counter({TRIAL: 1})
        clock, steps = self._rehearse(root, counts, 1)
        counts.update({what: clock[what, TRIAL] for what in (PASS, TIME_STEP, *clock.nodes)})
        return Tally(counts, counts, [step for step in steps if root.controller not in step])

    def _rehearse(
        self, graph: Learner, counts: Counter[Hashable], trials: int
    ) -> tuple[Clock, list[tuple[Hashable, ...]]]:
        """Go through a trial of a composition, and count the executions in so many."""
        schedule = self.schedules[graph]
        clock = schedule.start(0)
        steps = schedule.opening(clock)
        steps += [step for one_pass in schedule.passes(clock) for step in one_pass]
        steps += schedule.control(clock, kw.AFTER, TRIAL)
        for node, calls in Counter(node for step in steps for node in step).items():
            if isinstance(node, Learner):
                self._rehearse(node, counts, trials * calls)
            else:
                counts[executions(node)] += trials * calls
        return clock, [*map(tuple, steps)]


class _Replay:
    """The time steps of some trials, worked out again from each one's number and length."""

    def __init__(self, schedule: Schedule, counts: Mapping[Key, int], trials: Array) -> None:
        self._schedule, self._counts, self._trials = schedule, counts, trials

    def __iter__(self) -> Iterator[Iterable[Hashable]]:
        clock = self._schedule.start(0)
        for key, count in self._counts.items():
            clock[key] = count
        for number, length in self._trials.tolist():
            clock.begin(TRIAL if number else RUN)
            clock[TRIALS] = number
            for one_pass in self._schedule.ended_by(AfterNTimeSteps(length)).passes(clock):
                yield from one_pass
            clock.tick(TRIAL)


class _Unknown:
    """Time steps that depended on values. To record them would slow every such program down."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> Iterator[Iterable[Hashable]]:
        raise CompositionError(
            f"{self._name} has no execution_list for trials in which values chose the nodes that "
            "ran; give run() a call_after_time_step, which makes it record them, or keep a log"
        )
