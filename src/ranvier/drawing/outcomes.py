"""Plots of how simulated outcomes are distributed, alone and beside observed ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.drawing.curves import new_figure
from ranvier.ir import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CATEGORIES, _BINS, _COLUMNS = 8, 60, 4


class Panels:
    """The axes of a plot of several panels: those that the user gave, or a new figure's in rows."""

    def __init__(self, count: int, title: str, given: object, path: object) -> None:
        self._is_own = given is None
        self.axes = _new_grid(count, title, path) if given is None else _checked(given, count)
        self.figure: Figure = self.axes[0].figure.figure

    def add_legend(self, handles: Sequence[Artist], labels: Sequence[str]) -> None:
        """One legend for all: below a new figure's panels, or inside the last that was given."""
        if self._is_own:
            figure, width = self.figure, 0.6 + 0.075 * max(map(len, labels))
            columns = max(1, int(figure.get_figwidth() / width))
            figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(labels) // columns))
            legend = figure.legend(
                handles, labels, loc="outside lower center", ncols=columns, frameon=False
            )
        else:
            legend = self.axes[-1].legend(handles, labels, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _new_grid(count: int, title: str, path: object) -> list[Axes]:
    columns = min(count, _COLUMNS)
    rows = -(-count // columns)
    figure = new_figure((1.5 + 3.4 * columns, 0.8 + 2.8 * rows), path)
    figure.suptitle(title, parse_math=False)
    grid = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return grid


def _checked(given: object, count: int) -> list[Axes]:
    from matplotlib.axes import Axes

    every = [*np.array(given, object).flat]
    if len(every) != count or not all(isinstance(axes, Axes) for axes in every):
        raise checks.refuse("ax", f"{count} matplotlib axes, one for each panel", given)
    return every


def bin_edges(values: Array, bins: int = _BINS) -> Array:
    """Equal bins over nearly all values. Each holds equally many of the points of a lattice."""
    low, high = np.quantile(values, (0.001, 0.995))
    gaps = np.diff(np.unique(values.round(9)))
    step = np.median(gaps) if len(gaps) else 1.0
    width = step * max(1, round((high - low) / bins / step))
    edges: Array = low - step / 2 + width * np.arange(int((high - low) / width) + 2)
    return edges


def draw_shares(axes: Axes, values: Array, edges: Array, total: int, **style: Any) -> None:
    """A histogram as a density, of which the values are a part of ``total`` trials."""
    axes.stairs(np.histogram(values, edges)[0] / total / np.diff(edges), edges, **style)


def plot_outcomes(
    panels: Mapping[str, Sequence[Array]], labels: Sequence[str], grid: Panels
) -> None:
    """A panel for each outcome, with its values in each setting. NaN counts only in the total."""
    from matplotlib import colormaps, patches

    colours = colormaps["tab10" if len(labels) <= 10 else "tab20"](range(len(labels)))
    for axes, (name, settings) in zip(grid.axes, panels.items(), strict=True):
        axes.set_xlabel(name, parse_math=False)
        pooled = np.concatenate([values[np.isfinite(values)] for values in settings])
        levels = np.unique(pooled)
        edges = bin_edges(pooled) if len(levels) > _MOST_CATEGORIES else None
        for number, (values, colour) in enumerate(zip(settings, colours, strict=True)):
            if edges is not None:
                draw_shares(axes, values[np.isfinite(values)], edges, len(values), color=colour)
                continue
            width, shares = 0.8 / len(settings), [np.mean(values == level) for level in levels]
            places = np.arange(len(levels)) + width * (number + 0.5) - 0.4
            axes.bar(places, shares, width, color=colour)
            axes.set_xticks(range(len(levels)), [f"{level:.4g}" for level in levels])
        axes.set_ylabel("share of trials" if edges is None else "density")
    if any(labels):
        grid.add_legend([patches.Patch(color=colour) for colour in colours], labels)


class Comparison(NamedTuple):
    """One panel of observed against simulated trials. Each pair has the observed ones first."""

    title: str
    outcome: str
    choices: Mapping[str, tuple[Array, Array]]
    """For each choice, which trials made it."""
    values: tuple[Array, Array] | None
    """A continuous outcome of each trial. Without one, the shares of the choices are drawn."""


def plot_comparisons(panels: Sequence[Comparison], grid: Panels) -> None:
    """The data as filled bars, and the model as lines."""
    from matplotlib import lines, patches

    for axes, (name, outcome, choices, values) in zip(grid.axes, panels, strict=True):
        axes.set_title(name, parse_math=False, fontsize="medium")
        axes.set_xlabel(outcome, parse_math=False)
        axes.set_ylabel("share of trials" if values is None else "density")
        for number, (in_data, in_model) in enumerate(choices.values()):
            bars: dict[str, Any] = {"color": f"C{number}", "alpha": 0.3}
            line: dict[str, Any] = {"color": f"C{number}", "linewidth": 1.6, "zorder": 2}
            if values is None:
                axes.bar(number, in_data.mean(), 0.8, **bars)
                axes.hlines(in_model.mean(), number - 0.4, number + 0.4, **line)
                axes.set_xticks([])
            elif np.isfinite(values[0]).any():
                data, model = values
                coarse = bin_edges(data[np.isfinite(data)], min(40, 5 + int(len(data) ** 0.5)))
                draw_shares(axes, data[in_data], coarse, len(data), fill=True, **bars)
                if in_model.any():
                    fine = bin_edges(model[np.isfinite(model)])
                    draw_shares(axes, model[in_model], fine, len(model), **line)
    labels = [*panels[0].choices]
    handles: list[Artist] = [patches.Patch(color=f"C{n}") for n in range(len(labels))]
    handles += [patches.Patch(color="gray", alpha=0.3), lines.Line2D([], [], color="gray")]
    grid.add_legend(handles, [*labels, "data", "model"])
