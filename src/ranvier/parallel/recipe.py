"""All that a sweep's members are made from, apart from the data."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from ranvier.backends import ExecutionMode
from ranvier.component import Rows, Slot, State
from ranvier.graph.learning import SEED
from ranvier.ir import Array
from ranvier.keywords import EPOCH, MATRIX, RUN
from ranvier.parallel.grid import Grid
from ranvier.parallel.ledger import Ledger, Status
from ranvier.training.history import Cursor, History
from ranvier.training.options import Options
from ranvier.training.pace import Pace
from ranvier.training.rates import rate_of
from ranvier.training.regime import Regime
from ranvier.training.runner import Runner


class Recipe:
    """A private copy of a composition, with the context, grid and steps of a sweep."""

    def __init__(
        self,
        net: Runner,
        state: State,
        grid: Grid,
        options: Options,
        regime: Regime,
        pace: Pace,
        span: range,
    ) -> None:
        self.net, self.state, self.grid = net, state, grid
        self.options, self.regime, self.span = options, regime, span
        self.signature, self.epoch_steps = pace.signature, pace.epoch_steps
        self.within = span.start % pace.epoch_steps
        """The steps of the first epoch that an earlier call has taken."""
        self.epochs = (self.within + span.stop - span.start) // pace.epoch_steps
        self.keeps_steps = regime.scales.retain_torch_losses not in (EPOCH, RUN, None)
        self.digest = 0
        """The checksum of the data, if a member may stop within an epoch."""
        self.writes: tuple[Slot, ...] = ()
        self.mode: ExecutionMode | None = None

    @cached_property
    def earlier_losses(self) -> Array:
        """The losses of the steps that ``within`` counts."""
        return self.net.history(self.state).epoch_losses.array()[: self.within]

    @cached_property
    def _fillings(self) -> list[list[dict[Slot, Array]]]:
        return [list(map(axis.filling, range(axis.length))) for axis in self.grid.axes]

    def state_of(self, member: int) -> State:
        """The state that a member starts from. It holds the member's rates too."""
        state = State(self.state.execution_id, self.net)
        state.values = dict(self.state.values)
        for filling, position in zip(self._fillings, self.grid.positions(member), strict=True):
            state.values.update(filling[position])
        for mechanism, start in self.options.starts.items():
            mechanism.reset(start, state)
        return state

    def member(self, number: int, ledger: Ledger) -> Any:
        """A new composition, as a member's training has left it."""
        own = (self.net, self.state, self.grid, self.regime.rates, self.options.starts, self.writes)
        # The axes' values are many, and never change.
        memo = {id(axis.values): axis.values for axis in self.grid.axes}
        net, state, grid, rates, starts, writes = copy.deepcopy(own, memo)
        net.network.mark_used(state)
        for axis, position in zip(grid.axes, grid.positions(number), strict=True):
            value = axis.values[position]
            if axis.rate_key is not None:
                rates[axis.rate_key] = value
            elif axis.name == SEED:
                net.seed = value
            else:
                for slot, array in axis.filling(position).items():
                    # Weights belong to a context, and other parameters to their component.
                    if slot.name != MATRIX:
                        slot.owner.assign(slot.name, array)
                    state.write(slot, array.astype(net.dtype) if slot.name == MATRIX else None)
        _keep_rates(net, rates)
        for mechanism, start in starts.items():
            mechanism.reset(start, state)
        for slot, rows in zip(writes, ledger.writes, strict=True) if ledger.steps[number] else ():
            state.write(slot, np.array(rows[number]))
        self._record(net.history(state), number, ledger)
        net.last_execution_mode = self.mode
        net.adopt(state)
        return net

    def _record(self, history: History, number: int, ledger: Ledger) -> None:
        """Put on record what ``learn`` would have, apart from each trial's values."""
        steps, length = int(ledger.steps[number]), self.epoch_steps
        history.calls += 1
        if ledger.status[number] >= Status.DIVERGED:
            history.cursor = None
        if not steps:
            return
        history.epochs, step = divmod(self.span.start + steps, length)
        if ledger.status[number] < Status.DIVERGED:
            history.cursor = Cursor(self.signature, self.digest, step) if step else None
        latest = step or length
        if self.keeps_steps:
            kept = ledger.losses[number, :steps]
            recent = np.concatenate([self.earlier_losses, kept], dtype=kept.dtype)[-latest:]
        else:
            kept = ledger.means[number, : (self.within + steps) // length]
            recent = ledger.losses[number, :latest]
        history.epoch_losses = Rows()
        history.epoch_losses.pending.append(recent.copy())
        history.last_epoch = ()
        scale = self.regime.scales.retain_torch_losses
        if scale is RUN:
            total = kept.sum() * length + recent[:step].sum() - self.earlier_losses.sum()
            kept = np.array([total / steps])
        if self.regime.refreshes:
            history.losses = Rows()
        if scale is not None:
            history.losses.pending.append(kept.copy())


def _keep_rates(net: Runner, rates: dict[object, Any]) -> None:
    """Make the rates of the sweep the composition's own, so that it goes on learning at them."""
    network = net.network
    wanted = {projection: rate_of(network, projection, rates) for projection in network.trainers}
    net.rates = net.rates | rates
    for projection, rate in wanted.items():
        if repr(rate_of(network, projection, {})) != repr(rate):  # False equals 0, but freezes.
            projection.learning_rate = rate
