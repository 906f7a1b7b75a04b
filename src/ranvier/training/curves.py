"""The curves of one call as they grow: where each check was made, and what it found."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ranvier.ir import Array
from ranvier.training.losses import mean_loss

STEPS, EPOCHS, LOSS = "step", "epoch", "loss"
VALIDATION = "validation_"
"""What the names of the figures on validation data start with."""
VALIDATION_LOSS = VALIDATION + LOSS


class Marks(NamedTuple):
    """The steps of a call after which some checks come, and what turns them into epochs."""

    steps: range
    epochs: int
    origin: int
    """The step at which the call had completed those ``epochs``."""
    epoch_steps: int

    def arrays(self) -> dict[str, Array]:
        """The step and the epoch of each check."""
        steps = np.arange(self.steps.start, self.steps.stop, self.steps.step)
        return {STEPS: steps, EPOCHS: self.epochs + (steps - self.origin) / self.epoch_steps}


class CurveLog:
    """Collects the checks of a call, in any number of lanes.

    Few calls have their curves read. If their losses are kept anyway, ``is_lazy`` leaves the
    intervals' means until then.
    """

    def __init__(self, *, is_lazy: bool = False) -> None:
        self._is_lazy = is_lazy
        self._parts: dict[str, list[Array]] = {STEPS: [], EPOCHS: [], LOSS: []}
        self._marks: list[Marks] = []
        self._tables: list[Array] = []
        self._first = 0
        """The step with which the tables start. Their first interval is not complete before."""

    @classmethod
    def of(cls, curves: Mapping[str, Array]) -> "CurveLog":
        """The log of one lane that has these curves."""
        log = cls()
        log._parts = {n: [x if n in (STEPS, EPOCHS) else x[..., None]] for n, x in curves.items()}
        return log

    def begin_with(self, table: Array) -> None:
        """Count some steps before the call's first into its first interval."""
        self._tables, self._first = [table], -len(table)

    def add(self, table: Array, marks: Marks, scores: Mapping[str, Array]) -> None:
        """Take the losses of some more steps, and the checks that come within them."""
        self._tables.append(table)
        if marks.steps:
            self._marks.append(marks)
            for name, values in scores.items():
                self._parts.setdefault(name, []).append(values)
            if not self._is_lazy:
                self._settle()

    def _settle(self) -> None:
        """Work out the mean loss of each interval that is complete."""
        if not self._marks:
            return
        # A callback may have changed which terms steps have.
        is_alike = len({table.shape[1] for table in self._tables}) == 1
        tables = self._tables if is_alike else [table[:, :1] for table in self._tables]
        table, losses = tables[0] if len(tables) == 1 else np.concatenate(tables), []
        for marks in self._marks:
            first, last = marks.steps[0] - self._first, marks.steps[-1] - self._first
            losses.append(mean_loss(table[None, :first]))
            if last > first:
                losses.append(
                    mean_loss(table[first:last].reshape(-1, marks.steps.step, *table.shape[1:]))
                )
            table, self._first = table[last:], marks.steps[-1]
            for name, values in marks.arrays().items():
                self._parts[name].append(values)
        self._parts[LOSS] += losses
        self._marks, self._tables = [], [table.copy()] if len(table) else []

    def arrays(self) -> dict[str, Array]:
        """Each curve by name, as (checks, ..., lanes). Steps and epochs have no axis of lanes."""
        self._settle()
        return {name: np.concatenate(parts) for name, parts in self._parts.items() if parts}

    def of_lane(self, lane: int = 0) -> dict[str, Array]:
        """Each curve by name, with an axis over the checks first."""
        return {n: x if n in (STEPS, EPOCHS) else x[..., lane] for n, x in self.arrays().items()}
