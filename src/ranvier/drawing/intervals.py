"""Plots of many runs' curves: for each group of runs, the mean and an interval around it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Final

import numpy as np

from ranvier.ir import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MOST_CURVES = 30

_MOST_POINTS = 300
_STYLES: Final = ("-", "--", ":", "-.")
_MOST_LABELS_INSIDE, _LABELS_IN_COLUMN = 4, 18


def plot_intervals(
    positions: Array,
    groups: Mapping[str, Mapping[str, Array]],
    interval: float,
    *,
    title: str,
    unit: str,
    axes: Axes,
) -> Axes:
    """Draw each group's curves, which are (runs, positions). A run counts wherever it is not NaN.

    Groups differ in colour, and their curves in style. The curves of a lone group differ in both.
    """
    from matplotlib import colormaps, lines

    names = [*next(iter(groups.values()))]
    many = colormaps["turbo"](np.linspace(0.05, 0.95, len(groups)))
    handles: dict[str, Artist] = {}
    drawn = []
    for number, (label, curves) in enumerate(groups.items()):
        colour = many[number] if len(groups) > 10 else None
        for kind, (name, runs) in enumerate(curves.items()):
            x, (low, mean, high) = _summary(positions, runs, interval)
            style, marker = _STYLES[kind % len(_STYLES)], "o" if len(x) == 1 else ""
            (line,) = axes.plot(x, mean, linestyle=style, marker=marker, color=colour)
            if len(runs) > 1:
                axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            drawn += [low, high]
            if len(groups) > 1:
                colour = line.get_color()
                handles.setdefault(label, line)
            elif label or len(names) > 1:
                handles[f"{name} {label}".strip() if len(names) > 1 else label] = line
    for kind, name in enumerate(names) if len(groups) > 1 < len(names) else ():
        handles[name] = lines.Line2D([], [], color="gray", linestyle=_STYLES[kind % len(_STYLES)])
    values = np.concatenate(drawn)
    if len(values) and 0 < 30 * values.min() < values.max():
        axes.set_yscale("log")
    _add_legend(axes, handles)
    what = names[0] if len(names) == 1 else "loss" if all("loss" in n for n in names) else "value"
    has_bands = any(len(runs) > 1 for curves in groups.values() for runs in curves.values())
    axes.set_xlabel(unit)
    axes.set_ylabel(
        f"{what}: mean and middle {interval:.0%}" if has_bands else what, parse_math=False
    )
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _summary(positions: Array, runs: Array, interval: float) -> tuple[Array, Array]:
    """At a few hundred positions that some run reached: the low end, the mean and the high end."""
    starts = np.arange(0, len(positions), -(-len(positions) // _MOST_POINTS))
    ends = np.append(starts[1:], len(positions))
    means = np.add.reduceat(runs, starts, axis=1, dtype=float) / (ends - starts)
    is_reached = ~np.isnan(means).all(0)
    if not is_reached.any():
        return np.empty(0), np.empty((3, 0))
    means = means[:, is_reached]
    low, high = np.nanquantile(means, (0.5 - interval / 2, 0.5 + interval / 2), axis=0)
    return positions[ends - 1][is_reached], np.array([low, np.nanmean(means, 0), high])


def _add_legend(axes: Axes, handles: Mapping[str, Artist]) -> None:
    """A long legend stands beside the axes, in a figure that is widened for it."""
    if not handles:
        return
    is_outside = len(handles) > _MOST_LABELS_INSIDE
    legend = axes.legend(
        handles.values(),
        handles.keys(),
        frameon=False,
        fontsize="small",
        loc="upper left" if is_outside else "best",
        bbox_to_anchor=(1, 1) if is_outside else None,
        ncols=-(-len(handles) // _LABELS_IN_COLUMN),
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure = axes.figure.figure
    if is_outside and figure.get_layout_engine() is not None and len(figure.axes) == 1:
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
