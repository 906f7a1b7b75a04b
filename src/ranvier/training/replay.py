"""Steps that give far more than they start from are kept as their start, and run again if read.

Native training can give a gigabyte of outputs a second, which few programs ever look at. A program
is pure, so running it again gives the very same bits.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ranvier.backends import ExecutionMode
from ranvier.component import Later, Slot, State
from ranvier.ir import Array
from ranvier.training.data import Dataset
from ranvier.training.history import History
from ranvier.training.pace import Pace
from ranvier.training.plan import Plan

# Fewer outputs than this in a slice are cheaper to keep than to risk computing twice.
_FEWEST_BYTES = 512 << 10
_LEAST_SAVING = 4


class _Replayed(Later):
    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.array(),)  # Machine code cannot go into a pickle.


class Replay:
    """One slice of steps, from private copies of all that it read."""

    def __init__(
        self,
        given: Mapping[Slot, Array],
        order: Later,
        run: Callable[[], Mapping[Slot, Array]],
    ) -> None:
        self.given, self.order, self._run = given, order, cache(run)

    def later(self, slot: Slot, record: Array) -> Later:
        """What stands in for one of the slice's records."""
        return _Replayed(record.shape, lambda: self._run()[slot])


class Replays:
    """Chooses the slices of a course that are kept as replays."""

    def __init__(self, history: History, dataset: Dataset, pace: Pace, span: range) -> None:
        self._history, self._dataset, self._pace = history, dataset, pace
        # The latest epoch is the one that people do read.
        self._stop = (span.stop - 1) // pace.epoch_steps * pace.epoch_steps
        self._steps = self._stop - span.start
        self._tables: dict[Slot, Array] | None = None

    def cut(self, plan: Plan, position: int, count: int) -> int:
        """How many of some steps to take, so that those of the last epoch are kept outright."""
        earlier = min(count, self._stop - position)
        return earlier if self._pays(plan, earlier) else count

    def of(
        self, plan: Plan, state: State, given: Mapping[Slot, Array], position: int, order: Array
    ) -> Replay | None:
        """The replay of steps that are not yet committed, if it is worth having."""
        if position + len(order) > self._stop or not self._pays(plan, len(order)):
            return None
        if self._tables is None:
            self._tables = {slot: table.copy() for slot, table in self._dataset.tables.items()}
        history, pace, count = self._history, replace(self._pace, _built=None), len(order)
        later = Later(order.shape, partial(_order, pace, position, count))
        again = plan.frozen(state, given, self._tables)

        def run() -> Mapping[Slot, Array]:
            history.is_read = True
            return again(later.array())

        return Replay(self._tables, later, run)

    def _pays(self, plan: Plan, count: int) -> bool:
        size = count * plan.output_bytes
        if size < max(_FEWEST_BYTES, _LEAST_SAVING * plan.state_bytes) or self._history.is_read:
            return False
        data = sum(table.nbytes for table in self._dataset.tables.values())
        is_native = plan.mode is ExecutionMode.LLVMRun
        return is_native and self._steps * plan.output_bytes >= _LEAST_SAVING * data


def _order(pace: Pace, position: int, count: int) -> Array:
    return replace(pace).order(position, count)  # The copy takes the rows that a pace remembers.
