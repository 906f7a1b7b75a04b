"""Commit slices to a context: its new state, its logs, and what the call retains."""

import operator
import sys
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import accumulate, pairwise

import numpy as np

from ranvier.component import Later, Rows, Slot, State
from ranvier.component.rows import split_ports
from ranvier.graph.log import TIMES
from ranvier.ir import Array
from ranvier.keywords import EPOCH, RUN, LearningScale
from ranvier.lowering.request import Edge
from ranvier.training.executor import Slice
from ranvier.training.history import Epoch, Fingerprint, History, Kept, Spans, extended
from ranvier.training.listed import last_trials
from ranvier.training.plan import Plan
from ranvier.training.replay import Replay
from ranvier.training.tracker import Tracker

Change = Callable[[], object]
"""A built-in function with its arguments bound."""

EVERY_STEP = frozenset(LearningScale) - {EPOCH, RUN}


class Recorder:
    """Keeps the slices of one call, each whole or not at all."""

    def __init__(self, state: State, history: History, tracker: Tracker) -> None:
        self.state, self.history, self._tracker = state, history, tracker
        self._number, self._trials = history.calls, 0
        self._results: tuple[Array, tuple[int, ...]] | None = None
        self._once: dict[Slot, Change] = {}
        self._refreshes = tracker.settings.refreshes

    def begin(self, data: Fingerprint, resumed: Epoch | None) -> None:
        """Start training on some data, perhaps within an epoch."""
        self._data = data
        # A callback may train on other data, which replaces what the history has of an epoch.
        self._spans: Spans = () if resumed is None else resumed.results

    def output(self) -> Array | None:
        """The last result that was kept, by port."""
        if self._results is None:
            return None
        block, widths = self._results
        last: Array = split_ports(block[-1:].copy(), widths)[0]
        return last

    def commit(self, taken: Slice, replay: Replay | None = None) -> None:
        """Keep a slice that the tracker has counted. A replay stands in for its outputs."""
        plan, (writes, records, _) = taken.plan, taken.outcome
        order, history = taken.given[plan.order], self.history
        is_short = plan.request.is_padded
        trials = int((order >= 0).sum()) if is_short else order.size
        shown, count, settings = order, trials, self._tracker.settings
        if settings.is_by_sequence:
            shown, is_short, replay = last_trials(order, plan.request.sequences), True, None
            count = int((shown >= 0).sum())
        changes: list[Change] = [partial(self.state.values.update, writes)]
        changed: dict[str, object] = {}
        for slot, record in records.items():
            if slot.owner is not plan.network.root:
                rows = self.state.histories.setdefault(slot, Rows())
                changes.append(partial(rows.pending.append, self._entries(record, order)))
        if (results := records.get(plan.results)) is not None:
            block, widths = _by_trial(results, shown, is_short), plan.network.output_widths
            kept: Array | Later = block
            if replay is not None:
                later = replay.later(plan.results, results)
                kept = Later(block.shape, partial(_by_trial, later, replay.order, is_short))
            changes.append(partial(history.results_for(widths).pending.append, kept))
            changed["result_count"], self._results = history.result_count + count, (block, widths)
            if settings.batches_results:
                edges = accumulate((shown >= 0).sum(1).tolist(), initial=history.result_count)
                changed["batches"] = (*history.batches, *pairwise(edges))
        if plan.request.trains:
            changed |= self._progress(plan, shown, count)
            changes.append(partial(self.state.values.update, _latest_targets(taken)))
            changes += self._retained(taken, replay) if plan.trained_widths else ()
        changes.append(partial(vars(history).update, changed))
        # No Python code runs between these, so Ctrl-C cannot come between them either.
        deque(map(operator.call, changes), maxlen=0)
        if plan.request.part in (None, Edge.CLOSING):
            self._trials += trials

    def finish(self) -> None:
        """Keep what is retained once for the call, also after an error."""
        for change in self._once.values():
            change()

    def _entries(self, record: Array, order: Array) -> Array:
        """A log's rows, from (steps, trials, executions, numbers) whose first number is a flag."""
        happened = record[..., 0] != 0
        trials = self._trials + np.cumsum(order >= 0).reshape(*order.shape, 1) - 1
        rows = np.empty((int(happened.sum()), record.shape[-1] - 3 + len(TIMES)))
        rows[:, 0], rows[:, 1] = self._number, np.broadcast_to(trials, happened.shape)[happened]
        rows[:, 2:] = record[happened][:, 1:]
        return rows

    def _progress(self, plan: Plan, order: Array, trials: int) -> dict[str, object]:
        """The attributes of the history that tell how far training has come."""
        tracker, history = self._tracker, self.history
        changed: dict[str, object] = {}
        number, before = divmod(tracker.position - 1, tracker.epoch_steps)
        steps = before + 1
        if self._refreshes:
            history.losses, self._refreshes = Rows(), False
        # A callback may have cleared the results.
        if steps <= len(order) or not history.last_epoch:
            self._spans = ()
        if plan.results in plan.lowered.records:
            recent = trials if steps >= len(order) else int((order[-steps:] >= 0).sum())
            end = history.result_count + trials
            changed["last_epoch"] = self._spans = extended(self._spans, end - recent, end)
        if tracker.settings.patience is not None:
            waiting, (best, waited) = history.waiting if tracker.live else None, tracker.patience[0]
            changed["waiting"] = waiting and waiting._replace(best=best, waited=waited)
        changed["curves"] = tracker.curves
        if tracker.factors is not None:
            changed["schedule"] = tracker.factors.after(tracker.steps)
        data = self._data if steps < tracker.epoch_steps else None
        epoch = Epoch(number, steps, tracker.epoch, self._spans, data)
        return changed | history.after(epoch, self._data)

    def _retained(self, taken: Slice, replay: Replay | None) -> list[Change]:
        """What keeps the losses, samples and targets that the ``retain_*`` options ask for."""
        plan, history, tracker = taken.plan, self.history, self._tracker
        scales, losses = tracker.settings.scales, history.losses.pending
        changes: list[Change] = []
        if scales.retain_torch_losses in EVERY_STEP:
            changes.append(partial(losses.append, taken.outcome.records[plan.loss]))
        elif tracker.mean:
            self._once[plan.loss] = partial(losses.append, tracker.mean.value())
        elif scales.retain_torch_losses is EPOCH and taken.means is not None:
            changes.append(partial(losses.append, taken.means[:, 0]))
        for slot, scale, retained in (
            (plan.samples, scales.retain_torch_sample_values, history.samples),
            (plan.targets, scales.retain_torch_targets, history.targets),
        ):
            if scale in EVERY_STEP:
                changes.append(partial(retained.blocks.append, _kept(taken, slot, None, replay)))
            elif scale is RUN:
                last = _kept(taken, slot, slice(-1, None))
                self._once[slot] = partial(retained.blocks.append, last)
            elif scale is EPOCH:
                count, length = len(taken.given[plan.order]), tracker.epoch_steps
                if (first := length - 1 - (tracker.position - count) % length) < count:
                    ends = _kept(taken, slot, slice(first, None, length))
                    changes.append(partial(retained.blocks.append, ends))
        return changes


def _latest_targets(taken: Slice) -> dict[Slot, Array]:
    """The targets of a slice's last trial, which target nodes show."""
    plan, given = taken.plan, taken.given
    order = given[plan.order][-1]
    last = order[order >= 0][-1] if plan.request.is_padded else order[-1]
    return {
        shown: given[table].take(last, 0, mode="clip")
        for table, shown in plan.target_slots.items()
        if table in given
    }


def _kept(taken: Slice, slot: Slot, steps: slice | None, replay: Replay | None = None) -> Kept:
    """The samples or the targets of some steps of a slice, or of all."""
    plan, order = taken.plan, taken.given[taken.plan.order]
    order = order if steps is None else order[steps]
    values: Array | Later | None = taken.outcome.records.get(slot)
    if values is None:
        values = _targets(plan, taken.given, order, replay)
    elif steps is not None:
        values = np.asarray(values)[steps].copy()
    elif replay is not None:
        values = replay.later(slot, np.asarray(values))
    if plan.request.has_gaps:
        whole = order if replay is None else replay.order
        values = Later(values.shape, partial(_without_gaps, values, whole))
    sizes = (order >= 0).sum(1) if plan.request.is_padded else _full(order.shape[1])[: len(order)]
    return Kept(values, sizes, plan.trained_widths)


def _without_gaps(values: Array | Later, order: Array | Later) -> Array:
    """Each step's trials, moved to the start of its minibatch."""
    places = np.argsort(np.asarray(order) < 0, axis=1, kind="stable")
    return np.take_along_axis(np.asarray(values), places[..., None], 1)


@lru_cache
def _full(batch: int) -> Array:
    """The sizes of any number of whole minibatches, in no memory."""
    return np.broadcast_to(batch, sys.maxsize // 8)


def _targets(
    plan: Plan, given: Mapping[Slot, Array], order: Array, replay: Replay | None
) -> Array | Later:
    """The targets of some steps. Over many epochs, one copy of their tables is far smaller."""
    source = given if replay is None else replay.given
    tables = [source[slot] for slot in plan.target_slots if slot in source]
    if replay is None and order.size <= 2 * max(map(len, tables)):
        return _picked(tables, order)
    shape = (*order.shape, sum(table.shape[1] for table in tables))
    if replay is None:
        return Later(shape, partial(_picked, [table.copy() for table in tables], order))
    return Later(shape, partial(_picked, tables, replay.order))


def _picked(tables: list[Array], order: Array | Later) -> Array:
    rows = [table.take(np.asarray(order), 0, mode="clip") for table in tables]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, -1)


def _by_trial(record: Array | Later, order: Array | Later, is_short: bool) -> Array:
    """A row for each trial, from (steps, minibatch, width), without a short minibatch's filling."""
    steps = np.asarray(record)
    return steps[np.asarray(order) >= 0] if is_short else steps.reshape(-1, steps.shape[-1])
