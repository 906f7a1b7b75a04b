"""Constructors for single ops. They convert plain values, promote kinds and skip idle ops."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ranvier.errors import TraceError
from ranvier.ir.node import Node, NodeHolder
from ranvier.ir.ops import SIGNATURES, Array, Kind, Op, Shape, Type

Operand: TypeAlias = Node | Array | float
Axes: TypeAlias = int | Sequence[int] | None

_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "u": Kind.INT, "f": Kind.FLOAT}
_WIDENING = (Kind.BOOL, Kind.INT, Kind.FLOAT)


def kind_of(dtype: Any) -> Kind:
    """The kind that stands for a NumPy type."""
    if np.dtype(dtype).kind not in _KINDS:
        raise TraceError(f"values of type {np.dtype(dtype)} cannot be traced; use real numbers")
    return _KINDS[np.dtype(dtype).kind]


def constant(value: Any, kind: Kind | None = None) -> Node:
    """A number or an array as a node."""
    array = np.asarray(value)
    kind = kind or kind_of(array.dtype)
    return Node(Op.CONST, attr=(array.astype(kind.dtype()).tobytes(), Type(array.shape, kind)))


def as_node(value: Any) -> Node:
    """A node for a number, an array, a node, or nested lists of them."""
    if isinstance(value, Node):
        return value
    if isinstance(value, NodeHolder):
        return value.node
    if isinstance(value, list | tuple) and holds_nodes(value):
        return stack(value)
    return constant(value)


def holds_nodes(value: object) -> bool:
    """Whether a value is traced, or is nested lists with anything traced in them."""
    if isinstance(value, list | tuple):
        return any(map(holds_nodes, value))
    return isinstance(value, Node | NodeHolder)


def full(of: Type, value: float = 0) -> Node:
    """A tensor with one value everywhere."""
    return broadcast(constant(value, of.kind), of.shape)


def cast(x: Operand, kind: Kind) -> Node:
    """Convert to another kind. Floats become ints by truncating and saturating, with NaN as 0."""
    x = as_node(x)
    if x.kind is kind:
        return x
    if x.kind is Kind.FLOAT and kind is Kind.INT:
        x = where(apply(Op.EQ, x, x), clip(x, -(2.0**62), 2.0**62), 0.0)
    return constant(x.literal, kind) if x.op is Op.CONST else Node(Op.CAST, (x,), kind)


def promote(operands: Iterable[Any], least: Kind = Kind.BOOL) -> list[Node]:
    """The operands as nodes of the widest kind among them."""
    nodes = [as_node(operand) for operand in operands]
    kind = max(least, *(node.kind for node in nodes), key=_WIDENING.index)
    return [cast(node, kind) for node in nodes]


def apply(op: Op, *operands: Operand) -> Node:
    """An elementwise op."""
    return Node(op, promote(operands, SIGNATURES[op].accepts[0]))


def where(condition: Operand, then: Operand, otherwise: Operand) -> Node:
    """Choose element by element."""
    return Node(Op.WHERE, (cast(condition, Kind.BOOL), *promote((then, otherwise))))


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Node:
    """Limit to a closed range, inside which the gradient passes. NaN stays NaN."""
    x = as_node(x)
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def sign(x: Node) -> Node:
    """-1, 0 or 1, with no gradient. NaN stays NaN."""
    return where(x > 0, 1, where(x < 0, -1, stop_gradient(x)))


def exp(x: Operand) -> Node:
    """The exponential."""
    return apply(Op.EXP, x)


def log(x: Operand) -> Node:
    """The natural logarithm."""
    return apply(Op.LOG, x)


def sqrt(x: Operand) -> Node:
    """The square root."""
    return apply(Op.SQRT, x)


def maximum(left: Operand, right: Operand) -> Node:
    """The larger of two. A tie shares the gradient, as in torch."""
    return apply(Op.MAX, left, right)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """The same elements, in row-major order, in another shape."""
    while x.op is Op.RESHAPE:
        x = x.args[0]
    return x if x.shape == tuple(shape) else Node(Op.RESHAPE, (x,), tuple(map(int, shape)))


def transpose(x: Node, order: Sequence[int]) -> Node:
    """The axes in another order."""
    moved = [axis for axis in order if x.shape[axis] > 1]
    if moved == sorted(moved) and sorted(order) == list(range(x.ndim)):
        return reshape(x, [x.shape[axis] for axis in order])
    return Node(Op.TRANSPOSE, (x,), tuple(order))


def last_axis_first(x: Node) -> Node:
    """The same numbers, with the last axis moved to the front."""
    return transpose(x, (x.ndim - 1, *range(x.ndim - 1)))


def first_axis_last(x: Node) -> Node:
    """The inverse of ``last_axis_first``."""
    return transpose(x, (*range(1, x.ndim), 0))


def broadcast(x: Node, shape: Shape) -> Node:
    """Repeat along new and unit axes."""
    return x if x.shape == shape else Node(Op.BROADCAST, (x,), tuple(map(int, shape)))


def narrow(x: Node, axis: int, start: int, stop: int) -> Node:
    """A run of positions along one axis."""
    return x if (start, stop) == (0, x.shape[axis]) else Node(Op.SLICE, (x,), (axis, start, stop))


def concatenate(parts: Iterable[Any], axis: int = 0) -> Node:
    """Join along an axis that exists."""
    nodes = promote(parts)
    axis = normalize_axis_index(axis, nodes[0].ndim)
    return nodes[0] if len(nodes) == 1 else Node(Op.CONCAT, nodes, axis)


def stack(parts: Iterable[Any], axis: int = 0) -> Node:
    """Join along a new axis."""
    nodes = promote(parts)
    axis = normalize_axis_index(axis, nodes[0].ndim + 1)
    return concatenate((reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in nodes), axis)


def pad(x: Node, axis: int, before: int, after: int) -> Node:
    """Add zeros at either end of an axis."""

    def zeros(count: int) -> list[Node]:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [full(Type(shape, x.kind))] if count else []

    return concatenate([*zeros(before), x, *zeros(after)], axis)


def axes_of(x: Node, axes: Axes) -> tuple[int, ...]:
    """NumPy's ways to name axes, as a tuple of positions."""
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)


def reduce(combine: Op, x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Sum, or take the largest or smallest, over some axes."""
    (x,) = promote([x], Kind.INT)
    chosen = axes_of(x, axes)
    # Leading axes go first: they reduce whole vectors at a time.
    for axis in sorted(chosen):
        if x.shape[axis] > 1:
            x = Node(Op.REDUCE, (x,), (combine, axis))
    return x if keepdims else reshape(x, [n for a, n in enumerate(x.shape) if a not in chosen])


def gather(table: Node, indices: Operand) -> Node:
    """Rows of a table. An index outside it takes the nearest row."""
    indices = as_node(indices)
    if indices.ndim <= 1:
        return Node(Op.GATHER, (table, indices))
    rows = gather(table, reshape(indices, (indices.size,)))
    return reshape(rows, (*indices.shape, *table.shape[1:]))


def scatter(table: Node, index: Operand, row: Node) -> Node:
    """The table with one row replaced."""
    return Node(Op.SCATTER, (table, as_node(index), row))


def scatter_add(table: Node, indices: Operand, rows: Node) -> Node:
    """The table with rows added to it. Rows with one index add up."""
    return Node(Op.SCATTER_ADD, (table, as_node(indices), rows))


def stop_gradient(x: Node) -> Node:
    """The same value, through which no gradient passes."""
    x = as_node(x)
    return Node(Op.STOP_GRADIENT, (x,)) if x.kind is Kind.FLOAT and x.op is not Op.CONST else x
