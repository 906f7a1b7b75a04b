"""Train a block of members side by side. Each ends where it would have ended alone."""

import bisect
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ranvier.component import Slot
from ranvier.graph.learning import SEED
from ranvier.ir import Array, Shape
from ranvier.keywords import MATRIX
from ranvier.lowering.request import LOSS, ORDER, OVERRUN
from ranvier.parallel.kernel import Lanes
from ranvier.parallel.ledger import Ledger, Status
from ranvier.parallel.recipe import Recipe
from ranvier.training.courses import Course
from ranvier.training.plan import Plan
from ranvier.training.regime import Patience

Values = dict[Slot, Array]
Replay = Callable[[int], Values]
"""The state after so many steps of a slice, with a last axis over the lanes."""
Ends = dict[int, tuple[int, Status]]
"""For some lanes, how many steps of a slice they take, and why no more."""

# NumPy transposes several times faster when what it reads stays in the nearest cache.
_BAND_BYTES = 32 << 10


class Kernel(NamedTuple):
    """A compiled loop, the inputs that members share, and the shapes of the others."""

    plan: Plan
    lanes: Lanes
    shared: Values
    own: dict[Slot, Shape]


class Block:
    """Members that fill some rows of a ledger. Lanes without a member repeat one that has."""

    def __init__(
        self,
        recipe: Recipe,
        course: Course,
        kernel: Kernel,
        starts: list[Values],
        ledger: Ledger,
        rows: range,
    ) -> None:
        self.recipe, self.ledger, self.plan, self.lanes = recipe, ledger, kernel.plan, kernel.lanes
        self.rows, self.live = rows, np.arange(len(rows))
        width, net = self.lanes.width, recipe.net
        starts = starts + starts[-1:] * (width - len(starts))
        self.values = dict(kernel.shared)
        for slot in self.lanes.reads.intersection(kernel.shared):
            self.values[slot] = self.lanes.joined(slot, [kernel.shared[slot]] * width)
        for slot, shape in kernel.own.items():
            arrays = [start[slot] for start in starts]
            arrays = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
            self.values[slot] = self.lanes.joined(slot, arrays)
        shuffling = starts if Slot(net, ORDER) in self.lanes.reads else starts[:1]
        self.paces = [recipe.regime.pace(course, int(s[Slot(net, SEED)])) for s in shuffling]
        self.patience = [Patience()] * width
        self.done = 0
        self.latest: Values = {}
        """The state after the steps that are done."""
        self.recent = np.repeat(recipe.earlier_losses[:, None], width, 1).astype(net.dtype)
        """The losses from the start of the latest epoch on, even if that is complete."""

    def train(self) -> Iterator[float]:
        """Take all steps, and give the fraction that is done after each slice of them."""
        span = self.recipe.span
        while len(self.live):
            count = min(len(span) - self.done, self.plan.slice_steps)
            orders = [pace.order(span.start + self.done, count) for pace in self.paces]
            with np.errstate(all="ignore"):
                self._advance(self.lanes.joined(Slot(self.recipe.net, ORDER), orders))
            yield self.done / len(span)
        for row in self.rows:
            if self.ledger.status[row] != Status.FINISHED:
                self._blank(row)

    def _execute(self, order: Array) -> tuple[Values, Values]:
        outcome = self.plan.execute(self.recipe.state, self.values, order)
        writes, records = ({s: self.lanes.spread(s, x) for s, x in of.items()} for of in outcome)
        return writes, records

    def _advance(self, order: Array) -> None:
        """Run a slice of steps. A member that ends within it is run again up to its end."""
        recipe, count = self.recipe, len(order)
        writes, records = self._execute(order)

        @functools.lru_cache(4)
        def replay(steps: int) -> Values:
            if steps == count:
                return writes
            return self._execute(order[:steps])[0] if steps else self.latest

        before, means = self._tally(records[Slot(recipe.net, LOSS)])
        ends = self._failures(count, records, replay)
        if recipe.regime.patience is not None:
            ends |= self._stops(count, means, ends)
        for lane, (steps, status) in ends.items():
            self._finish(np.array([lane]), self.done + steps, status, replay(steps), before + steps)
        self.done, self.latest = self.done + count, writes
        self.live = self.live[~np.isin(self.live, list(ends))] if ends else self.live
        if self.done == len(recipe.span):
            self._finish(self.live, self.done, Status.FINISHED, writes, before + count)
            self.live = self.live[:0]
        elif len(self.live):
            self._carry(writes, has_idle=bool(ends))
            older = (len(self.recent) - 1) // recipe.epoch_steps
            self.recent = self.recent[older * recipe.epoch_steps :]

    def _tally(self, losses: Array) -> tuple[int, Array]:
        """Keep losses. Gives where they start in ``recent``, and the means of epochs they end."""
        recipe, before, length = self.recipe, len(self.recent), self.recipe.epoch_steps
        rows, members = slice(self.rows.start, self.rows.stop), len(self.rows)
        if recipe.keeps_steps:
            kept = self.ledger.losses[rows, self.done : self.done + len(losses)]
            band = _BAND_BYTES // losses[0].nbytes
            for start in range(0, len(losses), band):
                kept[:, start : start + band] = losses[start : start + band, :members].T
        self.recent = np.concatenate([self.recent, losses]) if before else losses
        ended = self.recent[before // length * length : len(self.recent) // length * length]
        means = ended.reshape(-1, length, self.lanes.width).mean(1, dtype=float)
        first = (recipe.within + self.done) // length
        self.ledger.means[rows, first : first + len(means)] = means.T[:members]
        return before, means

    def _failures(self, count: int, records: Values, replay: Replay) -> Ends:
        """For each lane where something goes wrong in a slice, the sound steps before it does."""
        net, found = self.recipe.net, {}
        losses = records[Slot(net, LOSS)]
        # A sum is the quickest way to see that all is well, as it nearly always is.
        suspects = ~np.isfinite(losses.sum(0)) | _spoiled(replay(count))
        for lane in self.live[suspects[self.live]].tolist():
            is_finite = np.isfinite(losses[:, lane])
            steps = count if is_finite.all() else int(is_finite.argmin())

            def is_spoiled(steps: int, lane: int = lane) -> bool:
                return bool(np.broadcast_to(_spoiled(replay(steps)), self.lanes.width)[lane])

            # Weights that are not finite stay so, and mostly show in the very next loss.
            if steps and is_spoiled(steps):
                steps -= 1
                if steps and is_spoiled(steps):
                    steps = bisect.bisect(range(1, steps), False, key=is_spoiled)
            if steps < count:
                found[lane] = steps, Status.DIVERGED
        if (overrun := records.get(Slot(net, OVERRUN))) is not None:
            is_endless = np.asarray(overrun.any(1))
            for lane in np.intersect1d(self.live, np.nonzero(is_endless)[1]).tolist():
                steps = int(is_endless[:, lane].argmax())
                if lane not in found or steps <= found[lane][0]:
                    found[lane] = steps, Status.ENDLESS
        return found

    def _stops(self, count: int, means: Array, failures: Ends) -> Ends:
        """The lanes whose patience runs out in a slice, before anything goes wrong."""
        regime, length, found = self.recipe.regime, self.recipe.epoch_steps, {}
        within = (self.recipe.within + self.done) % length
        for lane in self.live.tolist():
            sound = (within + (failures[lane][0] if lane in failures else count)) // length
            self.patience[lane], epochs = self.patience[lane].after(means[:sound, lane], regime)
            if epochs is not None:
                found[lane] = epochs * length - within, Status.STOPPED
        return found

    def _carry(self, writes: Values, *, has_idle: bool) -> None:
        for slot in self.values.keys() & writes.keys():
            self.values[slot] = writes[slot] if slot in self.lanes.reads else writes[slot][..., 0]
        if has_idle:
            # Left to itself, a lane that has failed could hold every loop open up to its limit.
            sources = np.full(self.lanes.width, self.live[0])
            sources[self.live] = self.live
            for slot in self.lanes.reads.intersection(self.values):
                self.values[slot] = self.values[slot][..., sources]
            if len(self.paces) > 1:
                self.paces = [self.paces[source] for source in sources]

    def _finish(self, lanes: Array, steps: int, status: Status, state: Values, end: int) -> None:
        """Write the rows of some lanes, whose last loss comes before ``end`` in ``recent``."""
        ledger, rows, length = self.ledger, self.rows.start + lanes, self.recipe.epoch_steps
        ledger.status[rows], ledger.steps[rows] = status, steps
        for slot, kept in zip(self.recipe.writes, ledger.writes, strict=True):
            kept[rows] = np.moveaxis(state[slot], -1, 0)[lanes] if steps else 0
        latest = np.ascontiguousarray(
            self.recent[max(end - 1, 0) // length * length : end].T[lanes]
        )
        ledger.finals[rows] = np.nan if status >= Status.DIVERGED else latest.mean(1, dtype=float)
        if not self.recipe.keeps_steps:
            ledger.losses[rows] = np.nan
            ledger.losses[rows, : latest.shape[1]] = latest

    def _blank(self, row: int) -> None:
        """Wipe what a member's lane went on to compute after its end."""
        recipe, steps = self.recipe, self.ledger.steps[row]
        self.ledger.means[row, (recipe.within + steps) // recipe.epoch_steps :] = np.nan
        if recipe.keeps_steps:
            self.ledger.losses[row, steps:] = np.nan


def _spoiled(state: Values) -> Array:
    """For each lane, whether some of its weights are not finite."""
    found = np.asarray(False)
    for slot, array in state.items():
        if slot.name == MATRIX:
            found = found | ~np.isfinite(array).all((0, 1))
    return found
