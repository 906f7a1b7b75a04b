"""How far each lane of a call has come: its steps, its epoch's losses, its patience, its end."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.component import Rows, Slot
from ranvier.ir import Array
from ranvier.keywords import EPOCH, RUN
from ranvier.training.faults import Fault, Status
from ranvier.training.losses import RunningMean, mean_loss
from ranvier.training.settings import Settings

Values = Mapping[Slot, Array]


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

    means: Array
    """The mean loss of each epoch that ends within them, as (epochs, lanes), if any is needed."""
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
        self.steps = 0
        self.patience = [FRESH] * width
        self.endings: list[Ending] = []
        retention = settings.scales.retain_torch_losses
        self.mean = RunningMean() if retention is RUN else None
        self._needs_means = needs_means or retention is EPOCH or settings.patience is not None

    def begin(self, span: range, epoch_steps: int, earlier: Array | None = None) -> None:
        """Start on some steps. ``earlier`` is the table of those before them in their epoch."""
        self.position, self.stop, self.epoch_steps = span.start, span.stop, epoch_steps
        self.epoch = Rows()
        """The table of losses of the latest epoch, also once that is complete."""
        if earlier is not None:
            self.epoch.pending.append(earlier.repeat(self.width, -1))
        self._columns = 0 if earlier is None else earlier.shape[1]

    @property
    def is_running(self) -> bool:
        """Whether any lane has steps left to take."""
        return bool(self.live) and self.position < self.stop

    def recent_loss(self) -> float:
        """The mean loss of the latest epoch so far, in the first lane."""
        return float(mean_loss(self.epoch.array())[0])

    def review(self, table: Array | None) -> Review | None:
        """Look at the losses of the next steps, and change nothing. None if nothing needs that."""
        if table is None or not self._needs_means:
            return None
        length, within = self.epoch_steps, self.position % self.epoch_steps
        if not (whole := (within + len(table)) // length * length):
            return None
        since = np.concatenate(self._alike(table)) if within else table
        means = mean_loss(since[:whole].reshape(-1, length, *since.shape[1:]))
        patience, stops = list(self.patience), {}
        for lane in self.live if self.settings.patience is not None else ():
            patience[lane], epochs = patience[lane].after(means[:, lane].tolist(), self.settings)
            if epochs is not None:
                stops[lane] = epochs * length - within
        return Review(means, patience, stops)

    def advance(self, steps: int, table: Array | None = None) -> None:
        """Count some steps that are kept, with the table of their losses if they trained."""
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
