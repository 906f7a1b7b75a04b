"""Lift the operators that see a parameter as a matrix, once its number of axes is given.

As in a rule, the rows lie along the first axis, and all the other axes count as columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ranvier.rules.graphs.graph import Data
from ranvier.rules.graphs.symbolic import (
    MATRIX,
    VECTOR,
    Rank,
    Traced,
    combine,
    extent_of,
    filled,
    is_full,
    same,
)
from ranvier.updates.operations import SIZE, Extent
from ranvier.updates.tracing import Symbol

RANKS = range(7)
"""The numbers of axes that are tried. The last stands for all from there on."""

_AXES = {0: Extent.DOWN, -2: Extent.DOWN, 1: Extent.ACROSS, -1: Extent.ACROSS}
_FILLS = {"zeros": 0.0, "ones": 1.0}


def compared(values: list[Any]) -> list[int] | None:
    """Two numbers that compare as some values do, if ranks or lengths decide that."""
    if all(map(_counted, values)) and same(*values):
        return [1, 1]
    ranks = [value for value in values if isinstance(value, Rank)]
    bounds = [value for value in values if type(value) is int and value < RANKS[-1]]
    if len(ranks) == len(bounds) == 1:
        return [value.axes if isinstance(value, Rank) else value for value in values]
    return None


def evaluate(name: str, named: Data, rank: int) -> Rank | Traced | None:
    """What an operator gives for a parameter of some rank, or None if no axis is concerned."""
    x, dim = named.get("x"), named.get("dim")
    if name == "dim" and is_full(x) and x.selection is None:  # type: ignore[union-attr]
        return Rank(rank)
    if rank < 2:
        return None
    matrix = None if rank == 2 else MATRIX
    if name in _FILLS:
        return _made(named["size"], _FILLS[name], matrix)
    if not isinstance(x, Traced) or not extent_of(x):
        return None
    if name == "size" and type(dim) is int:
        return _length(x, dim, matrix)
    if name == "unsqueeze" and x.selection == VECTOR and type(dim) is int:
        is_in_place = _AXES.get(dim) == Extent.FULL ^ extent_of(x)
        return replace(x, selection=matrix) if is_in_place else None
    if _makes_a_matrix(name, named) and is_full(x) and x.selection in (None, MATRIX):
        return replace(x, selection=matrix)
    if x.selection == matrix and isinstance(dim, list) and len(dim) == 1:
        return _reduced(name, x, named)
    return None


def _counted(value: object) -> Extent | None:
    """The extent whose length a value is, if it is one."""
    if not isinstance(value, Traced) or extent_of(value):
        return None
    term = value.symbol.builder.terms[value.symbol.position]
    return Extent(term.value) if term.op == SIZE else None


def _length(x: Traced, dim: int, matrix: int | None) -> Traced | None:
    extent: Extent | None = None
    if x.selection == VECTOR and dim in (0, -1):
        extent = extent_of(x)
    elif x.selection == matrix or (x.selection is None and dim == 0):
        extent = _AXES.get(dim)
    if extent is None or extent not in extent_of(x):
        return None
    length = x.symbol.count(extent)
    assert isinstance(length, Symbol)
    return Traced(length, x.owner)


def _made(size: object, value: float, matrix: int | None) -> Traced | None:
    """A vector or a matrix of one value, whose lengths are the rows or columns of a parameter."""
    if not isinstance(size, list):
        return None
    extents = [Extent.SCALAR if type(n) is int and n == 1 else _counted(n) for n in size]
    lengths = [length for length in size if isinstance(length, Traced)]
    down, across, one = Extent.DOWN, Extent.ACROSS, Extent.SCALAR
    is_vector = extents in ([down], [across])
    is_matrix = extents in ([down, one], [one, across], [down, across])
    if not (is_vector or is_matrix) or len({length.owner for length in lengths}) > 1:
        return None
    first, extent = lengths[0], Extent(sum(extent or 0 for extent in extents))
    symbol = Symbol(first.symbol.builder, first.symbol.position, extent)
    made: Traced = filled(Traced(symbol, first.owner, VECTOR if is_vector else matrix), value)
    return made


def _makes_a_matrix(name: str, named: Data) -> bool:
    if name == "flatten":
        return same(named["start"], 1) and same(named["stop"], -1)
    shape = named.get("shape")
    if not isinstance(shape, list) or len(shape) != 2 or _counted(shape[0]) != Extent.DOWN:
        return False
    return shape[0].owner == named["x"].owner and same(shape[1], -1)


def _reduced(name: str, x: Traced, named: Data) -> Traced | None:
    (dim,), order, keeps = named["dim"], named.get("ord") or 2, named["keepdim"]
    if type(dim) is not int or dim not in _AXES or not isinstance(keeps, bool):
        return None
    options = {"axis": dim % 2, "keepdims": True}
    if name in ("sum", "mean"):
        result: Traced = combine(lambda value: getattr(np, name)(value, **options), x)
    elif name.endswith("norm") and isinstance(order, int | float) and named.get("ord") != 0:
        if order < 0:
            return None
        result = combine(lambda value: np.linalg.norm(value, order, **options), x)  # type: ignore[call-overload]
    else:
        return None
    return result if keeps or not extent_of(result) else replace(result, selection=VECTOR)
