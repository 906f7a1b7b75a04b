"""What a scheduler has run in one context. The counts are only worked out when they are read."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ranvier.graph.clock import LIFE, RUN, TRIAL, Clock, Mark, TimeScale

Steps = Iterable[Iterable[Hashable]]
"""The nodes that ran in each of some time steps."""


def executions(mechanism: Hashable) -> Mark:
    """What counts a mechanism's executions, at any depth. One call may take several."""
    return Mark("executions", mechanism)


class Tally(NamedTuple):
    """What some trials did: their counts, the counts of the last, and their time steps."""

    totals: Mapping[Hashable, int]
    last: Mapping[Hashable, int]
    steps: Steps


class Journal:
    """A complete clock, and the time steps so far."""

    def __init__(self) -> None:
        self._clock = Clock()
        self._steps: list[list[Any]] = []
        """Time steps, each lot with how often it was repeated."""
        self._is_between_runs = self._has_just_begun = False
        # What the clock has yet to hear of.
        self._tally: Tally | None = None
        self._repeats = self._repeats_in_run = self._runs = 0

    def add(self, tally: Tally, repeats: int = 1) -> None:
        """Record trials that ran as one program."""
        if tally is not self._tally:
            self._catch_up()
            self._tally = tally
            self._steps.append([tally.steps, 0])
        if self._is_between_runs:
            self._begin_run()
        self._steps[-1][1] += repeats
        self._repeats += repeats
        self._repeats_in_run += repeats

    def end_run(self) -> None:
        """Record the end of a run."""
        self._runs += 1
        self._is_between_runs = True

    def _begin_run(self) -> None:
        self._is_between_runs, self._repeats_in_run = False, 0
        # Short calls in a loop leave the clock alone, and it need not begin again for each.
        if not self._has_just_begun:
            self._clock.begin(RUN)
            self._has_just_begun = True

    @property
    def clock(self) -> Clock:
        """The clock as it now is."""
        self._catch_up()
        return self._clock

    def _catch_up(self) -> None:
        clock, tally, self._has_just_begun = self._clock, self._tally, False
        if tally is not None and self._repeats:
            clock.begin(TRIAL)
            for what, count in tally.totals.items():
                clock[what, LIFE] += count * self._repeats
                clock[what, RUN] += count * self._repeats_in_run
                if not isinstance(what, TimeScale):
                    clock[what, TRIAL] = tally.last[what]
        clock[RUN, LIFE] += self._runs
        if self._is_between_runs:
            clock.tick(RUN, 0)
        self._repeats = self._repeats_in_run = self._runs = 0

    def begin_trial(self) -> tuple[Clock, list[Iterable[Hashable]]]:
        """The clock and an empty list of time steps, for a trial that is taken step by step."""
        self._catch_up()
        if self._is_between_runs:
            self._begin_run()
        self._tally, steps = None, list[Iterable[Hashable]]()
        self._steps.append([steps, 1])
        self._clock.begin(TRIAL)
        return self._clock, steps

    @contextmanager
    def undone(self, *, always: bool = False) -> Iterator[None]:
        """After a failure, or always, forget what was recorded meanwhile."""
        before = {**vars(self), "_clock": self.clock.copy(), "_tally": None}
        before |= dict.fromkeys(("_repeats", "_repeats_in_run", "_runs"), 0)
        self._tally, length, undoes = None, len(self._steps), True
        try:
            yield
            undoes = always
        finally:
            if undoes:
                vars(self).update(before)
                del self._steps[length:]

    def execution_list(self) -> list[set[Hashable]]:
        """The nodes that ran in each time step."""
        lots = (([*steps], repeats) for steps, repeats in self._steps)
        return [set(step) for steps, repeats in lots for step in steps * repeats]
