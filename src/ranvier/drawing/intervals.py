"""Plots of many runs' curves: for each group of runs, the median and an interval around it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ranvier.drawing.curves import new_axes
from ranvier.ir import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 30

_MOST_POINTS = 300
_STYLES = ("-", "--", ":")


def binned(curves: Array) -> tuple[Array, Array]:
    """The last position, from 1, of each of a few hundred runs of columns, and their means."""
    run = -(-curves.shape[1] // _MOST_POINTS)
    starts = np.arange(0, curves.shape[1], run)
    ends = np.minimum(starts + run, curves.shape[1])
    return ends, np.add.reduceat(curves, starts, axis=1, dtype=float) / (ends - starts)


def plot_intervals(
    positions: Array,
    groups: Mapping[str, Array],
    interval: float,
    *,
    title: str,
    unit: str,
    axes: Axes | None = None,
) -> Axes:
    """Draw each group of (runs, positions). A run counts wherever it is not NaN."""
    axes = axes or new_axes()
    shares = (0.5 - interval / 2, 0.5, 0.5 + interval / 2)
    lines, lowest, highest = [], np.inf, -np.inf
    for number, curves in enumerate(groups.values()):
        is_reached = ~np.isnan(curves).all(0)
        x, bands = positions[is_reached], np.empty((3, 0))
        if len(x):
            bands = np.nanquantile(curves[:, is_reached], shares, axis=0)
            lowest, highest = min(lowest, bands.min()), max(highest, bands.max())
        style = _STYLES[number // 10 % len(_STYLES)]
        lines += axes.plot(x, bands[1], linestyle=style, marker="o" if len(x) == 1 else "")
        axes.fill_between(x, *bands[::2], color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    if lowest > 0 and highest > 30 * lowest:
        axes.set_yscale("log")
    if any(groups):
        legend = axes.legend(lines, list(groups), frameon=False, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set(xlabel=unit, ylabel=f"loss: median and middle {interval:.0%}")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes
