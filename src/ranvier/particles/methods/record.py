"""What a search has found, and how it went."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier.drawing.curves import new_axes, save_figure
from ranvier.errors import SettingError
from ranvier.ir import Array
from ranvier.particles.bounds import Bounds
from ranvier.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Generation(NamedTuple):
    """One row of a search's history. A fitness is infinite if there was no finite one to report.

    Attributes:
        number: The number of the generation, from 1.
        best_so_far: The lowest fitness up to and including it.
        best: Its own lowest fitness.
        median: The median fitness of its members that did not fail.
        failed: How many members had a fitness, or a weight, that was not finite.
    """

    number: int
    best_so_far: float
    best: float
    median: float
    failed: int


class Choice(NamedTuple):
    """A member's weights, and its fitness."""

    weights: Array
    fitness: float


class Standing(NamedTuple):
    """All that a search goes on from. It is replaced whole, so an interruption cannot tear it."""

    seed: int
    generation: int
    best_fitness: float
    best_weights: Array
    arrays: dict[str, Array]
    bounds: Bounds | None = None
    chosen: Choice | None = None
    """The best member by evaluating again, until the next generation."""


@dataclass(frozen=True)
class Result:
    """The outcome of ``minimize``, over all generations so far, restored ones included.

    Attributes:
        best: The best member ever told, or the one that evaluating again chose. None if all failed.
        fitness: The fitness of that member.
        generations: How many generations have run.
        evaluations: How many members were scored, those scored again in this call included.
        message: Why the search stopped, or that it found nothing.
        history: A ``Generation`` for each generation.
    """

    best: Any = field(repr=False)
    fitness: float
    generations: int
    evaluations: int
    message: str
    history: tuple[Generation, ...] = field(repr=False)

    @property
    def has_failed(self) -> bool:
        """Whether no member had a finite fitness."""
        return self.best is None

    def plot(self, path: PathLike | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the best and the median fitness by generation, and return the axes.

        Args:
            path: A file to save the figure to, or None.
            ax: Matplotlib's axes to draw on. None makes a new figure.
        """
        if self.has_failed:
            raise SettingError(f"there is nothing to plot: {self.message}")
        numbers, best_so_far, _, median, _ = np.array(self.history).T
        axes = ax or new_axes(path)
        marker = "o" if len(numbers) == 1 else ""
        axes.plot(numbers, median, label="median of the generation", color="0.6", marker=marker)
        axes.plot(numbers, best_so_far, label="best so far", marker=marker)
        if self.fitness > 0 and median[np.isfinite(median)].max() > 30 * self.fitness:
            axes.set_yscale("log")
        axes.set(xlabel="generation", ylabel="fitness (lower is better)")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        if path is not None:
            save_figure(axes.figure, path)
        return axes
