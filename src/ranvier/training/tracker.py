"""How far each lane of a call has come: its steps, losses, checks and patience, and its end."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.component import Rows, Slot
from ranvier.ir import Array
from ranvier.keywords import EPOCH, RUN
from ranvier.training.best import Best
from ranvier.training.curves import VALIDATION_LOSS, CurveLog, Marks
from ranvier.training.faults import Fault, Status
from ranvier.training.losses import RunningMean, mean_loss
from ranvier.training.schedule import Factors
from ranvier.training.settings import Settings

Values = Mapping[Slot, Array]

NO_SCORES: Mapping[str, Array] = {}


class Patience(NamedTuple):
    """The best loss so far, and how many since have not beaten it."""

    best: float = math.inf
    waited: int = 0

    def after(self, losses: Sequence[float], settings: Settings) -> tuple["Patience", int | None]:
        """The state after some losses, and how many of them it takes to run out, if it does."""
        (best, waited), limit = self, settings.patience or 1
        for count, loss in enumerate(losses, 1):
            best, waited = (loss, 0) if loss < best - settings.min_delta else (best, waited + 1)
            if waited >= limit:
                return Patience(best, waited), count
        return Patience(best, waited), None


FRESH = Patience()


class Review(NamedTuple):
    """What some steps would mean for the lanes, if they were kept."""

    means: Array | None
    """The mean loss of each epoch that ends within them, as (epochs, lanes), if any is needed."""
    watched: Array
    """The losses that patience follows: those, or the validation loss of each check."""
    patience: list[Patience]
    stops: dict[int, int]
    """For each lane whose patience runs out, after how many of the steps it does."""


class Ending(NamedTuple):
    """Some lanes that ended together, with all lanes as they were then."""

    lanes: list[int]
    status: Status
    fault: Fault | None
    steps: int
    values: Values
    epoch: Array
    """The table of losses of the latest epoch."""
    mean: Array | None
    """The mean loss of the call, if that is retained."""


class Tracker:
    """Follows the steps of one call, in ``width`` lanes of which the first ``count`` matter.

    Epochs' mean losses are worked out if the settings need them, or with ``needs_means``.
    """

    def __init__(
        self, settings: Settings, count: int = 1, width: int = 1, *, needs_means: bool = False
    ) -> None:
        self.settings, self.width = settings, width
        self.live = [*range(count)]
        self.steps = self.epochs = 0
        """Those that the call has completed."""
        self.factors: Factors | None = None
        self.curves: CurveLog | None = None
        restores = settings.checks and settings.checks.restores_best
        self.best = Best(width) if restores else None
        self.patience = [FRESH] * width
        self.endings: list[Ending] = []
        retention = settings.scales.retain_torch_losses
        self.mean = RunningMean() if retention is RUN else None
        self._validates = bool(settings.checks and settings.checks.validation)
        is_patient = settings.patience is not None and not self._validates
        self._needs_means = needs_means or retention is EPOCH or is_patient

    def begin(self, span: range, epoch_steps: int, earlier: Array | None = None) -> None:
        """Start on some steps. ``earlier`` is the table of those before them in their epoch."""
        self.position, self.stop, self.epoch_steps = span.start, span.stop, epoch_steps
        self.epoch = Rows()
        """The table of losses of the latest epoch, also once that is complete."""
        if earlier is not None:
            self.epoch.pending.append(table := earlier.repeat(self.width, -1))
            interval = self.settings.interval
            if self.curves and interval and not (interval.counts_steps or self.steps):
                self.curves.begin_with(table)
        self._columns = 0 if earlier is None else earlier.shape[1]

    def resize(self, epoch_steps: int) -> None:
        """Give the present epoch, which is the last to follow, another length."""
        number, within = divmod(self.position, self.epoch_steps)
        left = epoch_steps - within
        if self.settings.steps is not None:
            left = min(left, self.settings.steps - self.steps)
        self.position, self.epoch_steps = number * epoch_steps + within, epoch_steps
        self.stop = self.position + left

    @property
    def is_running(self) -> bool:
        """Whether any lane has steps left to take."""
        return bool(self.live) and self.position < self.stop

    def recent_loss(self) -> float:
        """The mean loss of the latest epoch so far, in the first lane."""
        return float(mean_loss(self.epoch.array())[0])

    def next_check(self) -> tuple[int, int]:
        """In how many steps the next check comes, and how many lie between checks."""
        assert self.settings.interval is not None
        length, counts_steps = self.settings.interval
        if counts_steps:
            return length - self.steps % length, length
        done = self.epochs % length * self.epoch_steps + self.position % self.epoch_steps
        return length * self.epoch_steps - done, length * self.epoch_steps

    def marks(self, steps: int) -> Marks:
        """The checks within so many more steps."""
        (due, interval), origin = self.next_check(), self.steps - self.position % self.epoch_steps
        numbers = range(self.steps + due, self.steps + steps + 1, interval)
        return Marks(numbers, self.epochs, origin, self.epoch_steps)

    def review(self, table: Array | None, scores: Mapping[str, Array]) -> Review | None:
        """Look at the losses and the checks of the next steps, and change nothing.

        Gives None if nothing follows from them.
        """
        means = watched = self._means(table) if table is not None and self._needs_means else None
        length = self.epoch_steps
        first = length - self.position % length
        if self._validates:
            watched, (first, length) = scores.get(VALIDATION_LOSS), self.next_check()
        if watched is None:
            return None if means is None else Review(means, means[:0], self.patience, {})
        patience, stops = list(self.patience), {}
        for lane in self.live if self.settings.patience is not None else ():
            patience[lane], count = patience[lane].after(watched[:, lane].tolist(), self.settings)
            if count is not None:
                stops[lane] = first + (count - 1) * length
        return Review(means, watched, patience, stops)

    def _means(self, table: Array) -> Array | None:
        """The mean loss of each epoch that ends within some more steps."""
        length, within = self.epoch_steps, self.position % self.epoch_steps
        if not (whole := (within + len(table)) // length * length):
            return None
        since = np.concatenate(self._alike(table)) if within else table
        return mean_loss(since[:whole].reshape(-1, length, *since.shape[1:]))

    def advance(
        self, steps: int, table: Array | None = None, scores: Mapping[str, Array] = NO_SCORES
    ) -> None:
        """Count some steps that are kept, with their losses and checks if they trained."""
        if self.curves is not None and table is not None:
            self.curves.add(table, self.marks(steps), scores)
        self.epochs += (self.position % self.epoch_steps + steps) // self.epoch_steps
        self.position, self.steps = self.position + steps, self.steps + steps
        if table is None:
            return
        if self.mean is not None:
            self.mean.add(table)
        latest = self.position % self.epoch_steps or self.epoch_steps
        if latest <= steps or not self._columns:
            self.epoch, self._columns = Rows(table[-latest:].copy()), table.shape[1]
        elif self._columns in (1, table.shape[1]):
            self.epoch.pending.append(table[:, : self._columns].copy())
        else:
            self.epoch, self._columns = Rows(np.concatenate(self._alike(table))), 1

    def end(
        self, lanes: Sequence[int], status: Status, values: Values, fault: Fault | None = None
    ) -> None:
        """Take no more steps in some lanes."""
        mean = self.mean.value() if self.mean else None
        ending = Ending([*lanes], status, fault, self.steps, values, self.epoch.array(), mean)
        self.endings.append(ending)
        self.live = [lane for lane in self.live if lane not in lanes]

    def _alike(self, table: Array) -> tuple[Array, Array]:
        """The epoch so far, and more of it. A callback may have changed which terms steps have."""
        earlier = self.epoch.array()
        return (
            (earlier, table) if self._columns == table.shape[1] else (earlier[:, :1], table[:, :1])
        )
