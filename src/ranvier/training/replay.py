"""Steps that give far more than they start from are kept as their start, and run again if read.

Native training can give a gigabyte of outputs a second, which few programs ever look at. A program
is pure, so running it again gives the very same bits.
"""

import copy
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from ranvier.backends import ExecutionMode
from ranvier.component import Later, Slot, State
from ranvier.ir import Array
from ranvier.training.data import Dataset
from ranvier.training.executor import Executor, Slice
from ranvier.training.history import History
from ranvier.training.sampler import Sampler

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
    """Chooses the slices of an executor that are kept as replays."""

    def __init__(self, history: History, dataset: Dataset, executor: Executor) -> None:
        self._history, self._dataset, self._executor = history, dataset, executor
        self._tables: dict[Slot, Array] | None = None
        plan, tracker = executor.plan, executor.tracker
        # The latest epoch is the one that people do read.
        self._stop = (tracker.stop - 1) // tracker.epoch_steps * tracker.epoch_steps
        self._least = max(_FEWEST_BYTES, _LEAST_SAVING * plan.state_bytes)
        size = (self._stop - tracker.position) * plan.output_bytes
        data = sum(table.nbytes for table in dataset.tables.values())
        self._pays = plan.mode is ExecutionMode.LLVMRun and size >= max(
            self._least, _LEAST_SAVING * data
        )
        if self._pays and executor.checker is None:
            executor.cuts.append(self._stop)

    def of(self, taken: Slice, state: State) -> Replay | None:
        """The replay of steps that are not yet committed, if it is worth having."""
        (plan, given, _, is_exact, _), history = taken, self._history
        tracker, shape = self._executor.tracker, given[plan.order].shape
        is_early = tracker.is_running and tracker.position <= self._stop
        is_large = shape[0] * plan.output_bytes >= self._least
        if not (self._pays and is_early and is_large) or history.is_read:
            return None
        tables = self._tables = self._tables or self._dataset.copy().tables
        own = (slot for slot in plan.lowered.reads if slot not in tables and slot != plan.order)
        inputs = tables | {s: (given[s] if s in given else state.read(s)).copy() for s in own}
        sampler, start = copy.copy(self._executor.samplers[0]), tracker.position - shape[0]
        order = Later(shape, partial(_order, sampler, start, shape[0]))

        def run() -> Mapping[Slot, Array]:
            history.is_read = True
            given = inputs | plan.sparse_tables(tables) | {plan.order: order.array()}
            return plan.execute(state, given, shape[0], exact=is_exact).records

        return Replay(tables, order, run)


def _order(sampler: Sampler, start: int, count: int) -> Array:
    return copy.copy(sampler).order(start, count)  # The copy takes the rows that a sampler keeps.
