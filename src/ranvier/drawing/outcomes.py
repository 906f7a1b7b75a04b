"""Plots of how simulated outcomes are distributed, alone and beside observed ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ranvier.ir import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CATEGORIES, _BINS, _COLUMNS = 8, 60, 4


def new_panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    """A figure with so many axes, in rows."""
    from matplotlib import pyplot

    columns = min(count, _COLUMNS)
    rows = -(-count // columns)
    size = (1.5 + 3.4 * columns, 0.8 + 2.8 * rows)
    figure, grid = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    figure.suptitle(title, parse_math=False)
    for number, axes in enumerate(grid.flat):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_visible(number < count)
    return figure, [*grid.flat][:count]


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """One legend for all panels, below them."""
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, labels)))))
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(labels) // columns))
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def bin_edges(values: Array, bins: int = _BINS) -> Array:
    """Equal bins over nearly all values. Each holds equally many of the points of a lattice."""
    low, high = np.quantile(values, (0.001, 0.995))
    gaps = np.diff(np.unique(values.round(9)))
    step = np.median(gaps) if len(gaps) else 1.0
    width = step * max(1, round((high - low) / bins / step))
    edges: Array = low - step / 2 + width * np.arange(int((high - low) / width) + 2)
    return edges


def draw_shares(axes: Axes, values: Array, edges: Array, total: int, **style: object) -> object:
    """A histogram as a density, of which the values are a part of ``total`` trials."""
    return axes.stairs(np.histogram(values, edges)[0] / total / np.diff(edges), edges, **style)  # type: ignore[arg-type]


def plot_outcomes(
    panels: Mapping[str, Sequence[Array]], labels: Sequence[str], title: str
) -> Figure:
    """A panel for each outcome, with its values in each setting. NaN counts only in the total."""
    from matplotlib import colormaps, patches

    figure, every = new_panels(len(panels), title)
    colours = colormaps["tab10" if len(labels) <= 10 else "tab20"](range(len(labels)))
    for axes, (name, settings) in zip(every, panels.items(), strict=True):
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
        add_legend(figure, [patches.Patch(color=colour) for colour in colours], labels)
    return figure
