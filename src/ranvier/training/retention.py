"""What learning keeps of each step, and when callbacks get to see its state."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Later, Slot
from ranvier.ir import Array
from ranvier.keywords import EPOCH, MINIBATCH, RUN, TRIAL, LearningScale
from ranvier.lowering.request import RESULTS, SAMPLES, TARGETS
from ranvier.training.call import Call, Effect, Slice
from ranvier.training.history import History, Kept
from ranvier.training.plan import Outcome, Plan
from ranvier.training.replay import Replay

Scale = LearningScale | None

_EVERY_STEP = frozenset(LearningScale) - {EPOCH, RUN}
_RANKS: dict[Scale, int] = {scale: rank for rank, scale in enumerate([*LearningScale, None])}


def as_scale(what: str, value: object) -> Scale:
    """A scale of learning, or None."""
    return checks.one_of(what, value, _RANKS)


class Scales(NamedTuple):
    """The ``synch_*`` and ``retain_*`` options."""

    synch_projection_matrices_with_torch: Scale = TRIAL
    synch_node_variables_with_torch: Scale = TRIAL
    synch_node_values_with_torch: Scale = TRIAL
    synch_results_with_torch: Scale = TRIAL
    retain_torch_sample_values: Scale = None
    retain_torch_targets: Scale = None
    retain_torch_losses: Scale = MINIBATCH

    @property
    def retained(self) -> tuple[Scale, ...]:
        """The scales of the ``retain_*`` options."""
        return self.retain_torch_sample_values, self.retain_torch_targets, self.retain_torch_losses

    @property
    def records(self) -> frozenset[str]:
        """What the program must record."""
        scales = (
            self.synch_results_with_torch,
            self.retain_torch_sample_values,
            self.retain_torch_targets,
        )
        return frozenset(itertools.compress((RESULTS, SAMPLES, TARGETS), scales))


def synchronise(call: Call, scales: Scales, ended: LearningScale | None) -> None:
    """Publish what is due at the end of a span, and hold it there. With no span, hold all."""

    def is_due(scale: Scale) -> bool:
        return _RANKS[TRIAL] < _RANKS[scale] <= _RANKS[ended]

    network, state = call.runner.network, call.state
    slots = (
        [p.slot for p in network.trainers]
        if is_due(scales.synch_projection_matrices_with_torch)
        else []
    )
    for name, scale in (
        (kw.VARIABLE, scales.synch_node_variables_with_torch),
        (kw.VALUE, scales.synch_node_values_with_torch),
    ):
        for mechanism in network.mechanisms if is_due(scale) else ():
            slots += mechanism.slots(name)
    state.unsynched.update({slot: state.read(slot) for slot in slots})
    if is_due(scales.synch_results_with_torch):
        call.history.visible_results = call.history.result_count


def keep_steps(
    history: History,
    scales: Scales,
    steps: Slice,
    outcome: Outcome,
    replay: Replay | None = None,
) -> list[Effect]:
    """What retains the losses, samples and targets that are wanted of every step."""
    (plan, given, order), records = steps, outcome.records
    effects: list[Effect] = []
    if not plan.trained_widths:
        return effects  # Only local rules learn, and they have no loss.
    if scales.retain_torch_losses in _EVERY_STEP:
        effects.append(partial(history.losses.pending.append, records[plan.loss]))
    sizes = plan.sizes(order)
    values: Array | Later | None
    if scales.retain_torch_sample_values in _EVERY_STEP:
        values = records[plan.samples]
        values = values if replay is None else replay.later(plan.samples, values)
        effects.append(partial(history.samples.append, Kept(values, sizes, plan.trained_widths)))
    if scales.retain_torch_targets in _EVERY_STEP:
        if (values := records.get(plan.targets)) is None:
            values = _targets(plan, given, order, replay)
        elif replay is not None:
            values = replay.later(plan.targets, values)
        effects.append(partial(history.targets.append, Kept(values, sizes, plan.trained_widths)))
    return effects


class Keeper:
    """Retains the mean loss of an epoch or a call, and its last samples and targets."""

    def __init__(self, history: History, scales: Scales) -> None:
        self._history, self._scales = history, scales
        self._total, self._steps = 0.0, 0
        self._last: dict[Slot, Effect] = {}

    def effects(
        self, steps: Slice, outcome: Outcome, epoch_ends: slice, means: Array
    ) -> list[Effect]:
        """What to keep of some steps, given those that end an epoch and its mean loss."""
        (plan, given, order), history, scales = steps, self._history, self._scales
        effects: list[Effect] = []
        if not plan.trained_widths:
            return effects
        if scales.retain_torch_losses is RUN:
            # One by one, since the lengths of slices follow the clock.
            self._total = float(np.append(self._total, outcome.records[plan.loss]).cumsum()[-1])
            self._steps += len(order)
        elif scales.retain_torch_losses is EPOCH:
            effects.append(partial(history.losses.pending.append, means))
        for slot, scale, blocks in (
            (plan.samples, scales.retain_torch_sample_values, history.samples),
            (plan.targets, scales.retain_torch_targets, history.targets),
        ):
            last = slice(-1, None) if scale is RUN else epoch_ends if scale is EPOCH else slice(0)
            if not len(rows := order[last]):
                continue
            record = outcome.records.get(slot)
            values = _targets(plan, given, rows, None) if record is None else record[last].copy()
            keep = partial(blocks.append, Kept(values, plan.sizes(rows), plan.trained_widths))
            if scale is RUN:
                self._last[slot] = keep
            else:
                effects.append(keep)
        return effects

    def finish(self) -> None:
        """Keep what is retained once for the call."""
        if self._steps:
            self._history.losses.pending.append(np.array([self._total / self._steps]))
        for effect in self._last.values():
            effect()


def _targets(
    plan: Plan, given: Mapping[Slot, Array], order: Array, replay: Replay | None
) -> Array | Later:
    """The targets of some steps. Over many epochs, one copy of their tables is far smaller."""
    source = given if replay is None else replay.given
    tables = [source[slot] for slot in plan.target_tables if slot in source]
    if replay is None and order.size <= 2 * max(map(len, tables)):
        return _picked(tables, order)
    shape = (*order.shape, sum(table.shape[1] for table in tables))
    if replay is None:
        return Later(shape, partial(_picked, [table.copy() for table in tables], order))
    return Later(shape, partial(_picked, tables, replay.order))


def _picked(tables: list[Array], order: Array | Later) -> Array:
    rows = [table.take(np.asarray(order), 0, mode="clip") for table in tables]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, -1)
