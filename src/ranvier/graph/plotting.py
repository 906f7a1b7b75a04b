"""A picture of a mechanism's function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.component import Scope, evaluate
from ranvier.functions.transfer import Exponential, Logistic
from ranvier.ir import Node

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RANGES = {Logistic: (-5.0, 5.0), Exponential: (0.1, 5.0)}
_POINTS = 101


def plot(self: Any, x_range: object = None, *, ax: Axes | None = None) -> Axes:
    """Draw what its function gives for each unit, as all units go through ``x_range`` together.

    The range is (-10, 10) unless the function suggests another. The figure is shown, unless it is
    drawn on the axes ``ax``.
    """
    if x_range is None:
        x_range = _RANGES.get(type(self.function), (-10.0, 10.0))
    ends = checks.finite_array("x_range", x_range)
    if ends.shape != (2,):
        raise checks.refuse("x_range", "a pair of numbers", x_range)

    def formula(scope: Scope, variable: list[Node]) -> list[Node]:
        return list(self.function.apply_to_ports(variable, scope.at_rest()))

    state, xs = self.state_in(), np.linspace(ends[0], ends[1], _POINTS)
    variables = ([np.full(width, x) for width in self.input_shapes] for x in xs)
    ys = np.array([np.concatenate(evaluate(formula, state, v, seed=0)[0]) for v in variables])
    pyplot = checks.optional_module("matplotlib.pyplot", "plot()")
    axes: Axes = pyplot.gca() if ax is None else ax
    axes.plot(xs, np.unique(ys, axis=1))
    axes.set(xlabel="variable", ylabel="value")
    axes.set_title(self.name, parse_math=False)
    if ax is None and pyplot.get_backend().lower() != "agg":  # That one has no window.
        pyplot.show()
    return axes
