"""Plots of how a number changes over training."""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING

import numpy as np

from ranvier.errors import FileError
from ranvier.ir import Array
from ranvier.storage.atomic import as_path, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_MOST_POINTS = 500


def new_figure(size: tuple[float, float], path: object = None) -> Figure:
    """A figure that pyplot shows, unless a script only wants it saved to ``path``.

    That one needs no display, and is freed with its last reference.
    """
    import matplotlib.figure

    if path is not None and not matplotlib.is_interactive() and "ipykernel" not in sys.modules:
        return matplotlib.figure.Figure(size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def new_axes(path: object = None) -> Axes:
    """Pyplot's current axes if they are empty and nothing is to be saved, or a new figure's."""
    if path is None:
        from matplotlib import pyplot

        if pyplot.get_fignums():
            axes = pyplot.gca()
            is_plain = axes.name == "rectilinear" and axes.axison and axes.get_visible()
            if is_plain and not axes.has_data():
                return axes
    return new_figure((6.4, 4), path).add_subplot()


def save_figure(figure: Figure | SubFigure, path: object) -> None:
    """Write a figure whole or not at all, in the format of the path's suffix."""
    file, image = as_path("the path of a plot", path), io.BytesIO()
    try:
        figure.figure.savefig(image, format=file.suffix[1:] or "png", dpi=150)
    except ValueError as error:
        raise FileError(f"the plot cannot be saved as {str(file)!r}: {error}") from None
    write_atomically(file, image.getvalue())


def plot_losses(losses: Array, title: str, axes: Axes) -> Axes:
    """Draw losses in order. Many are drawn as the mean and the middle 80% of each run of steps."""
    run = -(-len(losses) // _MOST_POINTS)
    runs = [losses[start : start + run] for start in range(0, len(losses), run)]
    steps = np.cumsum([len(part) for part in runs])
    (line,) = axes.plot(steps, [part.mean() for part in runs], marker="o" if len(runs) == 1 else "")
    if run >= 10:
        low, high = np.transpose([np.percentile(part, (10, 90)) for part in runs])
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if losses.min() > 0 and losses.max() > 30 * losses.min():
        axes.set_yscale("log")
    axes.set(xlabel="step", ylabel="loss" if run == 1 else f"loss, mean of {run} steps")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes
