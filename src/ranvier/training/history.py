"""What one composition has on record in one context."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier.component import Later, Rows, pickles
from ranvier.component.rows import split_ports
from ranvier.ir import Array
from ranvier.training.curves import CurveLog
from ranvier.training.data import Dataset

Spans = tuple[tuple[int, int], ...]

MOST_UNFINISHED = 64
"""For so many data sets, a context remembers where training stopped within an epoch."""


def extended(spans: Spans, start: int, stop: int) -> Spans:
    """Some spans of results, and one more."""
    if spans and spans[-1][1] == start:
        return (*spans[:-1], (spans[-1][0], stop))
    return (*spans, (start, stop))


class Kept(NamedTuple):
    """Some steps' samples or targets: (steps, minibatch, all ports), and each step's true size."""

    values: Array | Later
    sizes: Array
    widths: tuple[int, ...]


class Retained:
    """The samples or the targets that learning has kept."""

    def __init__(self, *blocks: Kept) -> None:
        self.blocks = [*blocks]
        self._steps: list[Any] = []
        self._split = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Retained, tuple(self.blocks)

    def by_step(self) -> list[Any]:
        """A (minibatch, 1, 1, width) array for each step, or a list of them for several ports."""
        for values, sizes, widths in self.blocks[self._split :]:
            ports = np.split(np.asarray(values)[:, :, None, None], np.cumsum(widths)[:-1], axis=-1)
            steps = [[port[step, :size] for port in ports] for step, size in enumerate(sizes)]
            self._steps += steps if len(ports) > 1 else [arrays[0] for arrays in steps]
            self._split += 1
        return self._steps.copy()


class Fingerprint:
    """Tells whether a later call has the same data, in the same minibatches."""

    def __init__(self, signature: tuple[int, ...], data: Dataset | int) -> None:
        self.signature, self._data = signature, data

    def __getstate__(self) -> dict[str, Any]:
        self.digest()
        return vars(self)

    def digest(self) -> int:
        """A checksum of the data, which is let go of. Few calls need one, so it is made late."""
        if not isinstance(self._data, int):
            self._data = self._data.digest()
        return self._data

    def matches(self, other: Fingerprint) -> bool:
        """Whether both are of the same."""
        return self.signature == other.signature and self.digest() == other.digest()


class Epoch(NamedTuple):
    """The steps that training has taken of one epoch."""

    number: int
    steps: int
    losses: Rows
    """Their table of losses, after which more may have been added."""
    results: Spans = ()
    data: Fingerprint | None = None
    """What a call must train on to go on from here. It is None once the epoch is complete."""

    def table(self) -> Array:
        """The table of losses."""
        return self.losses.array()[: self.steps]


class Waiting(NamedTuple):
    """Patience that has not run out, and what must be the same for a later call to take it over."""

    task: tuple[int, ...]
    best: float
    waited: int
    weights: int | None = None
    """Their checksum when the call ended. There is none while it lasts."""


class History:
    """Results, losses and retained values, and how far training has come."""

    batches: Spans = ()
    """The results that users see as one entry each, under ``batched_results``."""

    def __init__(self) -> None:
        self.calls = 0
        self.epochs = 0
        """The number of the next new epoch, which selects its shuffle."""
        self.latest: Epoch | None = None
        self.unfinished: tuple[Epoch, ...] = ()
        self.waiting: Waiting | None = None
        self.schedule = 0, 0
        """How many steps of the latest schedule have been taken, and how many it has."""
        self.curves: CurveLog | None = None
        self.losses = Rows()
        self.samples, self.targets = Retained(), Retained()
        self.visible_results: int | None = None
        """How many results callbacks see, until the next synchronisation."""
        self.is_read = False
        """Whether steps were run again for their outputs. Later ones are then kept outright."""
        self.clear_results()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "visible_results": None}

    def resumed(self, data: Fingerprint) -> Epoch | None:
        """The epoch of some data within which training stopped, if there is one."""
        return next((e for e in self.unfinished if e.data and e.data.matches(data)), None)

    def after(self, epoch: Epoch, data: Fingerprint) -> dict[str, object]:
        """The attributes that change when training on some data has come so far in an epoch."""
        unfinished = self.unfinished and self.without(data)
        if epoch.data is not None:
            unfinished = (*unfinished, epoch)[-MOST_UNFINISHED:]
        epochs = max(self.epochs, epoch.number + (epoch.data is None))
        return {"epochs": epochs, "latest": epoch, "unfinished": unfinished}

    def without(self, data: Fingerprint) -> tuple[Epoch, ...]:
        """The unfinished epochs of all other data."""
        return tuple(epoch for epoch in self.unfinished if epoch.data is not data)

    def clear_results(self) -> None:
        """Forget the results."""
        self.segments: list[tuple[tuple[int, ...], Rows]] = []
        """The results, in one run for each set of widths that the output ports have had."""
        self.result_count, self.batches = 0, ()
        self.last_epoch: Spans = ()
        """Where the latest epoch's results are. Those of other calls may lie between."""
        self.unfinished = tuple(epoch._replace(results=()) for epoch in self.unfinished)

    def results_for(self, widths: tuple[int, ...]) -> Rows:
        """Where the next results go."""
        if not self.segments or self.segments[-1][0] != widths:
            self.segments.append((widths, Rows()))
        return self.segments[-1][1]

    def results(self) -> Any:
        """(trials, ports, width), or a list of trials if the ports have changed."""
        parts = [split_ports(rows.array(), widths) for widths, rows in self.segments if len(rows)]
        every = parts[0] if len(parts) == 1 else [trial for part in parts for trial in part]
        return every[: self.visible_results]

    def learning_results(self) -> Any:
        """The results of the latest epoch."""
        parts = [self._results_between(*span) for span in self.last_epoch or [(0, 0)]]
        if len(parts) == 1:
            return parts[0]
        is_uniform = all(isinstance(part, np.ndarray) for part in parts)
        if is_uniform and len({part.shape[1:] for part in parts}) == 1:
            return np.concatenate(parts)
        return [trial for part in parts for trial in part]

    def _results_between(self, start: int, stop: int) -> Any:
        if self.visible_results is not None:
            return self.results()[start:stop]
        end = self.result_count
        for widths, rows in reversed(self.segments):
            first = 0 if rows is self.segments[0][1] else end - len(rows)
            if first <= start < stop <= end:
                return split_ports(rows.last(end - start)[: stop - start], widths)
            end = first
        return self.results()[start:stop]


if not TYPE_CHECKING:
    __getattr__ = pickles.former_names(__name__)
