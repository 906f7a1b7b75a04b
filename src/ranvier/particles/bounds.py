"""The least and the greatest value that a search may give each weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.ir import Array, Shape
from ranvier.particles.templates import Template

Pair = Sequence[ArrayLike | None]
BoundsLike = Pair | Sequence[Pair] | Mapping[str, Pair]
"""A tuple (low, high) for all weights, a list of one for each, or a dict of them by name."""


class Bounds(NamedTuple):
    """Two rows of weights, which are infinite where there is no bound."""

    low: Array
    high: Array

    def clip(self, rows: Array) -> Array:
        """The nearest weights within the bounds."""
        clipped: Array = np.clip(rows, self.low, self.high)
        return clipped

    def excludes(self, rows: Array) -> Array:
        """Which weights are out of bounds."""
        return (rows < self.low) | (rows > self.high)


def read_bounds(given: BoundsLike, template: Template) -> Bounds:
    """Checked bounds in the members' dtype, rounded inwards."""
    width, columns = len(template.start), template.columns()
    limits = np.repeat([[-np.inf], [np.inf]], width, axis=1)
    if isinstance(given, Mapping):
        for name, pair in given.items():
            checks.one_of("a name in bounds", name, columns)
            limits[:, columns[name]] = _limits(f"bounds of {name!r}", pair, template.shapes[name])
    elif _is_pair_for_each(given, width):
        limits = np.hstack([_limits("each item of bounds", pair, ()) for pair in given])
    else:
        shapes = [*template.shapes.values()]
        is_shaped = len(shapes) == 1 and not isinstance(given, Bounds)
        limits = _limits("bounds", given, shapes[0] if is_shaped else (width,))
    with np.errstate(over="ignore"):
        low, high = limits.astype(template.start.dtype)
    inner_low = np.where(low < limits[0], np.nextafter(low, np.inf), low)
    inner_high = np.where(high > limits[1], np.nextafter(high, -np.inf), high)
    has_room = inner_low <= inner_high
    return Bounds(np.where(has_room, inner_low, low), np.where(has_room, inner_high, high))


def _is_pair_for_each(given: Any, width: int) -> bool:
    """Whether bounds have a pair for each weight, as SciPy takes them."""
    if _length(given) != width or any(_length(pair) != 2 for pair in given):
        return False
    if width == 2 and isinstance(given, tuple):
        if all(isinstance(pair, tuple) for pair in given):
            raise SettingError(
                f"for two weights, bounds of {given} could be a pair for each, or (low, high); "
                f"write {list(given)} for the first, or {tuple(map(list, given))} for the second"
            )
        return False
    return True


def _length(value: Any) -> int:
    is_sized = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sized else 0


def _limits(what: str, pair: Any, shape: Shape) -> Array:
    """A pair of limits for the weights of some shape, as (2, weights)."""
    if _length(pair) != 2:
        raise checks.refuse(what, "a pair (low, high), in which None is no bound", pair)
    sides = []
    for side, unbounded in zip(pair, (-np.inf, np.inf), strict=True):
        array = checks.real_array(what, unbounded if side is None else side)
        try:
            sides.append(np.broadcast_to(array, shape).ravel())
        except ValueError:
            raise checks.refuse(what, f"numbers, or arrays of shape {shape}", array) from None
    low, high = sides
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise SettingError(f"{what} leave no value: give (low, high), not {checks.shown(pair)}")
    return np.stack(sides)
