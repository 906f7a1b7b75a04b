"""NumPy's square brackets, as slices and gathers."""

from typing import Any

import numpy as np

from ranvier.errors import TraceError
from ranvier.ir import build
from ranvier.ir.node import Node
from ranvier.ir.ops import Kind, Op


def getitem(x: Node, key: Any) -> Node:
    """``x[key]``, for ints, slices, ``None``, ``...`` and at most one array of indices."""
    items = list(key) if isinstance(key, tuple) else [key]
    _refuse_mixed_arrays(items)
    named = sum(item is not None and item is not Ellipsis for item in items)
    if named > x.ndim:
        raise IndexError(f"{named} indices are too many for a value of shape {x.shape}")
    axis = 0
    for item in items:
        if item is Ellipsis:
            axis += x.ndim - axis - named
        elif item is None:
            x = build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
            axis += 1
        else:
            rank, named = x.ndim, named - 1
            x = _slice(x, axis, item) if isinstance(item, slice) else take(x, item, axis)
            axis += 1 + x.ndim - rank
    return x


def take(x: Node, indices: Any, axis: int) -> Node:
    """``np.take``. Indices that are only known at run time are clamped to the axis."""
    extent, chosen = x.shape[axis], build.as_node(indices)
    if chosen.op is Op.CONST:
        fixed = np.arange(extent)[chosen.literal]
        if fixed.ndim == 0:
            row = build.narrow(x, axis, int(fixed), int(fixed) + 1)
            return build.reshape(row, (*x.shape[:axis], *x.shape[axis + 1 :]))
        chosen = build.constant(fixed)
    elif chosen.kind is Kind.INT:
        chosen = build.where(chosen < 0, chosen + extent, chosen)
    elif chosen.kind is Kind.FLOAT:
        raise TraceError("an index must be a whole number, not a float; use index.astype(int)")
    else:
        raise TraceError("indexing by a mask has no fixed shape and cannot be traced; use np.where")
    others = [other for other in range(x.ndim) if other != axis]
    rows = build.gather(build.transpose(x, (axis, *others)), chosen)
    new, rest = range(chosen.ndim), range(chosen.ndim, rows.ndim)
    return build.transpose(rows, (*rest[:axis], *new, *rest[axis:]))


def _slice(x: Node, axis: int, item: slice) -> Node:
    start, stop, step = item.indices(x.shape[axis])
    if step == 1:
        return build.narrow(x, axis, start, stop)
    return take(x, np.arange(start, stop, step), axis)


def _refuse_mixed_arrays(items: list[Any]) -> None:
    """NumPy pairs up arrays, and moves their axes when a slice parts them from an int."""
    picks = [
        (position, build.as_node(item).ndim)
        for position, item in enumerate(items)
        if not (item is None or item is Ellipsis or isinstance(item, slice))
    ]
    arrays = sum(rank > 0 for _, rank in picks)
    if arrays > 1 or (arrays and picks[-1][0] - picks[0][0] >= len(picks)):
        raise TraceError("indexing by several arrays cannot be traced; index one axis at a time")
