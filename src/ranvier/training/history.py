"""What one composition has on record in one context."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ranvier.component import Later, Rows
from ranvier.component.rows import split_ports
from ranvier.ir import Array

Spans = tuple[tuple[int, int], ...]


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


class Cursor(NamedTuple):
    """Where training stopped within an epoch, and what must be the same for it to go on there."""

    pace: tuple[int, ...]
    data: Any
    """The data set, or its digest once that has been needed."""
    step: int

    def settled(self) -> Cursor:
        """The cursor with only a digest of the data."""
        return self if isinstance(self.data, int) else self._replace(data=self.data.digest())


class History:
    """Results, losses and retained values, and how far training has come."""

    def __init__(self) -> None:
        self.calls = 0
        self.epochs = 0
        self.cursor: Cursor | None = None
        self.losses = Rows()
        self.epoch_losses = Rows()
        """The loss of each step of the latest epoch."""
        self.samples: list[Kept] = []
        self.targets: list[Kept] = []
        self.visible_results: int | None = None
        """How many results callbacks see, until the next synchronisation."""
        self.is_read = False
        """Whether steps were run again for their outputs. Later ones are then kept outright."""
        self.clear_results()

    def __getstate__(self) -> dict[str, Any]:
        cursor = self.cursor and self.cursor.settled()
        return {**vars(self), "cursor": cursor, "visible_results": None}

    def clear_results(self) -> None:
        """Forget the results."""
        self.segments: list[tuple[tuple[int, ...], Rows]] = []
        """The results, in one run for each set of widths that the output ports have had."""
        self.result_count = 0
        self.last_epoch: Spans = ()
        """Where the latest epoch's results are. Those of other calls may lie between."""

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


def by_step(blocks: list[Kept]) -> list[Any]:
    """One (minibatch, 1, 1, width) array for each step, or a list of them for several ports."""
    steps: list[Any] = []
    for values, sizes, widths in blocks:
        ports = np.split(np.asarray(values)[:, :, None, None, :], np.cumsum(widths)[:-1], axis=-1)
        for step, size in enumerate(sizes.tolist()):
            arrays = [port[step, :size] for port in ports]
            steps.append(arrays if len(arrays) > 1 else arrays[0])
    return steps
