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
from ranvier.training.call import Call, Effect
from ranvier.training.history import History, Kept
from ranvier.training.plan import Outcome, Plan
from ranvier.training.replay import Replay

Scale = LearningScale | None

_ALL, _NO_MEANS = slice(None), np.empty(0)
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


class Keeper:
    """Retains every step, or else a span's mean loss and its last samples and targets."""

    def __init__(self, history: History, scales: Scales) -> None:
        self._history, self._scales = history, scales
        self._total, self._steps = 0.0, 0
        self._last: dict[Slot, Effect] = {}

    def effects(
        self,
        plan: Plan,
        outcome: Outcome,
        given: Mapping[Slot, Array],
        order: Array,
        losses: Array,
        epoch_ends: slice = slice(0),
        means: Array = _NO_MEANS,
        replay: Replay | None = None,
    ) -> list[Effect]:
        """What to keep of some steps, given those that end an epoch and its mean loss."""
        history, scales = self._history, self._scales
        effects: list[Effect] = []
        if len(plan.request.untrained) == len(plan.network.objectives):
            return effects  # Only local rules learn, and they have no loss.
        if scales.retain_torch_losses is RUN:
            self._total += float(losses.sum(dtype=float))
            self._steps += len(losses)
        elif scales.retain_torch_losses is not None:
            kept = means if scales.retain_torch_losses is EPOCH else losses
            effects.append(partial(history.losses.pending.append, kept))
        if not (scales.retain_torch_sample_values or scales.retain_torch_targets):
            return effects
        widths = plan.trained_widths
        sizes = (order >= 0).sum(1) if plan.request.short_batch else plan.batch_sizes[: len(order)]
        for slot, scale, blocks in (
            (plan.samples, scales.retain_torch_sample_values, history.samples),
            (plan.targets, scales.retain_torch_targets, history.targets),
        ):
            if scale is None:
                continue
            steps = slice(-1, None) if scale is RUN else epoch_ends if scale is EPOCH else _ALL
            if steps is not _ALL and not len(sizes[steps]):
                continue
            values: Array | Later
            if slot is plan.targets and slot not in outcome.records:
                values = _targets(plan, given, order[steps], replay if steps is _ALL else None)
            else:
                # Samples are recorded apart only where they are not the results.
                source = slot if slot in outcome.records else plan.results
                values = every = outcome.records[source]
                if steps is not _ALL:
                    values = every[steps].copy()
                elif replay is not None:
                    values = replay.later(source, every)
            kept_steps = Kept(values, sizes if steps is _ALL else sizes[steps].copy(), widths)
            if scale is RUN:
                self._last[slot] = partial(blocks.append, kept_steps)
            else:
                effects.append(partial(blocks.append, kept_steps))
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
