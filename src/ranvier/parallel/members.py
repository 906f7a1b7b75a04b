"""All that a sweep's members are made from, apart from the data."""

import copy
from typing import Any

import numpy as np

from ranvier.backends import ExecutionMode
from ranvier.caching import cached_property
from ranvier.component import Rows, Slot, State
from ranvier.graph.learning import SEED, Learner
from ranvier.graph.projections import is_weights
from ranvier.ir import Array, Shape
from ranvier.keywords import RUN
from ranvier.parallel.grid import Grid
from ranvier.parallel.table import (
    CURVE,
    LATEST,
    LOSSES,
    MEAN,
    MEANS,
    PATIENCE,
    STATUS,
    STEPS,
    Table,
)
from ranvier.training import curves
from ranvier.training.curves import CurveLog
from ranvier.training.faults import Status
from ranvier.training.history import Epoch, Fingerprint, History, Waiting
from ranvier.training.rates import rate_of
from ranvier.training.recorder import EVERY_STEP
from ranvier.training.resuming import require_check, span_of, waiting_at_start, weights_digest
from ranvier.training.runtime import runtime_of
from ranvier.training.schedule import factors_for
from ranvier.training.scorer import scorings
from ranvier.training.settings import Interval, Settings
from ranvier.training.sources import Source
from ranvier.training.tracker import Patience, Tracker


class Members:
    """A private copy of a composition, with the context, grid and steps of a sweep."""

    def __init__(
        self, net: Learner, state: State, grid: Grid, settings: Settings, source: Source
    ) -> None:
        # Each epoch's loss is kept whatever is retained, so there is always a curve.
        settings = settings._replace(interval=settings.interval or Interval())
        self.net, self.state, self.grid, self.settings = net, state, grid, settings
        runtime, sampler = runtime_of(net), source.sampler(settings, 0)
        history = runtime.history(state)
        self.span = span = span_of(history, settings, source, sampler)
        self.epoch_steps, self.steps = sampler.epoch_steps, span.steps.stop - span.steps.start
        self.within = span.steps.start % self.epoch_steps
        """The steps of the first epoch that an earlier call has taken."""
        self.epochs = (self.within + self.steps) // self.epoch_steps
        self.keeps_steps = settings.scales.retain_torch_losses in EVERY_STEP
        self.waiting: Waiting | None = None
        if settings.patience is not None:
            self.waiting = waiting_at_start(runtime.network, state, history, settings, source, span)
        if span.steps.stop % self.epoch_steps:
            span.data.digest()
        elif span.resumed is None:  # No member will need to know the data again.
            self.span = span._replace(data=Fingerprint((), 0))
        self.writes: tuple[Slot, ...] = ()
        self.mode: ExecutionMode | None = None
        self.factors = factors_for(settings, self.steps, history.schedule)
        require_check(tracker := self.tracker(1, 1), self.steps)
        self.marks = tracker.marks(self.steps)

    def tracker(self, count: int, width: int) -> Tracker:
        """One that follows ``count`` members from their start, in so many lanes."""
        tracker = Tracker(self.settings, count, width, needs_means=True)
        tracker.factors, tracker.curves = self.factors, self.settings.checks and CurveLog()
        tracker.begin(self.span.steps, self.epoch_steps, self.span.earlier)
        if self.waiting is not None:
            tracker.patience = [Patience(self.waiting.best, self.waiting.waited)] * width
        return tracker

    def curve_shapes(self) -> dict[str, Shape]:
        """The shape of each curve that one member's checks give."""
        if self.settings.checks is None:
            return {}
        count = -(-(self.marks.steps.stop - self.marks.steps.start) // self.marks.steps.step)
        shapes: dict[str, Shape] = {curves.LOSS: (count,)}
        for name, (dataset, request, metrics) in scorings(self.settings.checks).items():
            if request.outputs:
                shapes[name] = count, dataset.size, sum(port.width for port in request.outputs)
            else:
                shapes |= {name + figure: (count,) for figure in (curves.LOSS, *metrics)}
        return shapes

    def curves(self, table: Table) -> dict[str, Array]:
        """The curves in a table or in one row of it. Steps and epochs have no axis of members."""
        found = {name: table[CURVE, name] for name in self.curve_shapes()}
        by_step = self.settings.interval and self.settings.interval.counts_steps
        found = found or {curves.LOSS: table[LOSSES if by_step else MEANS]}
        return self.marks.arrays() | found if self.marks.steps else {}

    @cached_property
    def _fillings(self) -> list[list[dict[Slot, Array]]]:
        return [list(map(axis.filling, range(axis.length))) for axis in self.grid.axes]

    def state_of(self, member: int) -> State:
        """The state that a member starts from. It holds the member's rates too."""
        state = State(self.state.execution_id, self.net)
        state.values = dict(self.state.values)
        for filling, position in zip(self._fillings, self.grid.positions(member), strict=True):
            state.values.update(filling[position])
        if any(axis.is_leakage for axis in self.grid.axes):  # It depends on other axes too.
            state.values.update(self.grid.filling(member))
        for mechanism, start in self.settings.starts.items():
            mechanism.reset(start, state)
        return state

    def composition(self, member: int, table: Table) -> Any:
        """A new composition, as a member's training has left it."""
        settings, data = self.settings, self.span.data
        own = (self.net, self.state, self.grid, dict(settings.rates), settings.starts, self.writes)
        # The axes' values are many, and never change. The data is known by its identity.
        memo = {id(each): each for each in (data, *(axis.values for axis in self.grid.axes))}
        net, state, grid, rates, starts, writes = copy.deepcopy(own, memo)
        runtime = runtime_of(net)
        runtime.network.mark_used(state)
        for axis, position in zip(grid.axes, grid.positions(member), strict=True):
            value = axis.values[position]
            if axis.rate_key is not None:
                rates[axis.rate_key] = value
            elif axis.name == SEED:
                net.seed = value
            else:
                for slot, array in axis.filling(position, grid.filling(member)).items():
                    # Weights belong to a context, and other parameters to their component.
                    if not is_weights(slot):
                        slot.owner.assign(slot.name, array)
                    state.write(slot, array.astype(net.dtype) if is_weights(slot) else None)
        _keep_rates(net, rates)
        for mechanism, start in starts.items():
            mechanism.reset(start, state)
        for slot, key in zip(writes, self.writes, strict=True) if table[STEPS][member] else ():
            state.write(slot, np.array(table[key][member]))
        row = {key: rows[member] for key, rows in table.items()}
        self._record(history := runtime.history(state), row)
        if self.waiting is not None and row[STATUS] == Status.FINISHED:
            (best, waited), weights = row[PATIENCE].tolist(), weights_digest(runtime.network, state)
            history.waiting = Waiting(self.waiting.task, best, int(waited), weights)
        runtime.last_mode = self.mode
        runtime.adopt(state)
        return net

    def _record(self, history: History, row: Table) -> None:
        """Put on record what ``learn`` would have, apart from each trial's values."""
        steps, length, data = int(row[STEPS]), self.epoch_steps, self.span.data
        history.calls, history.waiting = history.calls + 1, None
        if steps:
            number, before = divmod(self.span.steps.start + steps - 1, length)
            latest = row[LATEST][: before + 1, :, None]
            # An epoch that was begun with other terms has kept none.
            losses = Rows((latest[:, :1] if np.isnan(latest).any() else latest).copy())
            epoch = Epoch(number, before + 1, losses, (), data if before + 1 < length else None)
            vars(history).update(history.after(epoch, data), last_epoch=())
            count = len(range(self.marks.steps.start, steps + 1, self.marks.steps.step))
            reached = {name: x[:count].copy() for name, x in self.curves(row).items() if count}
            history.curves = CurveLog.of(reached)
            if self.factors is not None:
                history.schedule = self.factors.after(steps)
            if self.settings.refreshes:
                history.losses = Rows()
            if self.keeps_steps:
                history.losses.pending.append(row[LOSSES][:steps].copy())
            elif (scale := self.settings.scales.retain_torch_losses) is not None:
                means = row[MEANS][: (self.within + steps) // length]
                history.losses.pending.append(np.array([row[MEAN]] if scale is RUN else means))
        if row[STATUS] >= Status.DIVERGED:
            history.unfinished = history.without(data)


def _keep_rates(net: Learner, rates: dict[object, Any]) -> None:
    """Make the rates of the sweep the composition's own, so that it goes on learning at them."""
    network = runtime_of(net).network
    wanted = {projection: rate_of(network, projection, rates) for projection in network.trainers}
    net.rates = net.rates | rates
    for projection, rate in wanted.items():
        if repr(rate_of(network, projection, {})) != repr(rate):  # False equals 0, but freezes.
            projection.learning_rate = rate
