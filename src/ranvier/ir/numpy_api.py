"""The part of NumPy that can be traced, each function in terms of the IR's ops."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ranvier.errors import TraceError
from ranvier.ir import build, indexing
from ranvier.ir.build import Axes, Operand, apply, as_node, where
from ranvier.ir.node import NUMPY, Node
from ranvier.ir.ops import UFUNCS, Kind, Op

F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_UNROLLED_POWER = 8


def _traces(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        NUMPY.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _float(x: Operand) -> Node:
    return build.cast(x, Kind.FLOAT)


def _flag(x: Operand) -> Node:
    return build.cast(x, Kind.BOOL)


def _ufunc(op: Op) -> Callable[..., Node]:
    return lambda *operands: apply(op, *operands)


def _like(value: float | None) -> Callable[..., Node]:
    def filled(x: Node, fill_value: Any = value, dtype: Any = None) -> Node:
        kind = x.kind if dtype is None else build.kind_of(dtype)
        return build.broadcast(build.cast(fill_value, kind), x.shape)

    return filled if value is None else lambda x, dtype=None: filled(x, value, dtype)


def _reduction(combine: Op) -> Callable[..., Node]:
    return lambda x, axis=None, *, keepdims=False: build.reduce(combine, x, axis, keepdims)


def _position_of(combine: Op) -> Callable[..., Node]:
    def first(x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
        found = (x == build.reduce(combine, x, axis, True)) | (x != x)
        positions = np.indices(x.shape, sparse=True)[axis] if axis is not None else _flat_range(x)
        return build.reduce(Op.MIN, where(found, positions, x.size), axis, keepdims)

    return first


def _flat_range(x: Node) -> Operand:
    return np.arange(x.size).reshape(x.shape)


def _shape_rule(function: Callable[..., Any]) -> Callable[..., Node]:
    """For functions that only reshape: NumPy itself works out the shape, on an empty stand-in."""

    def reshaped(x: Node, *args: Any, **options: Any) -> Node:
        if "order" in options or (function is np.ravel and args) or len(args) > 1:
            raise TypeError("only row-major order is supported")
        return build.reshape(x, function(np.empty(x.shape, "V0"), *args, **options).shape)

    return reshaped


NUMPY.update({ufunc: _ufunc(op) for op, ufunc in UFUNCS.items()})
NUMPY.update(
    {
        function: _shape_rule(function)
        for function in (
            np.reshape,
            np.ravel,
            np.squeeze,
            np.expand_dims,
            np.atleast_1d,
            np.atleast_2d,
        )
    }
)
_SHORT_FORMS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: x,
    np.copy: lambda x: x,
    np.fabs: lambda x: abs(_float(x)),
    np.sign: build.sign,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: apply(Op.POW, 2.0, x),
    np.log2: lambda x: build.log(x) / math.log(2),
    np.log10: lambda x: build.log(x) / math.log(10),
    np.tan: lambda x: apply(Op.SIN, x) / apply(Op.COS, x),
    np.sinh: lambda x: (apply(Op.EXPM1, x) - apply(Op.EXPM1, -x)) / 2,
    np.cosh: lambda x: (build.exp(x) + build.exp(-x)) / 2,
    np.arctanh: lambda x: (apply(Op.LOG1P, x) - apply(Op.LOG1P, -x)) / 2,
    np.ceil: lambda x: -apply(Op.FLOOR, -x),
    np.trunc: lambda x: build.sign(x) * apply(Op.FLOOR, abs(x)),
    np.round: lambda x, decimals=0: apply(Op.ROUND, x * 10.0**decimals) / 10.0**decimals,
    np.floor_divide: lambda x, y: apply(Op.FLOOR, apply(Op.DIV, x, y)),
    np.remainder: lambda x, y: x - y * np.floor_divide(x, y),
    np.heaviside: lambda x, at_zero: where(x == 0, at_zero, build.maximum(np.sign(x), 0.0)),
    np.greater: lambda x, y: apply(Op.LT, y, x),
    np.greater_equal: lambda x, y: apply(Op.LE, y, x),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.invert: lambda x: x ^ (True if x.kind is Kind.BOOL else -1),
    np.logical_not: lambda x: ~_flag(x),
    np.logical_and: lambda x, y: _flag(x) & _flag(y),
    np.logical_or: lambda x, y: _flag(x) | _flag(y),
    np.logical_xor: lambda x, y: _flag(x) ^ _flag(y),
    np.where: where,
    np.astype: lambda x, dtype: build.cast(x, build.kind_of(dtype)),
    np.zeros_like: _like(0),
    np.ones_like: _like(1),
    np.full_like: _like(None),
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    np.broadcast_to: lambda x, shape: build.broadcast(x, np.broadcast_shapes(shape)),
    np.concatenate: build.concatenate,
    np.stack: build.stack,
    np.vstack: lambda parts: build.concatenate(map(np.atleast_2d, parts)),
    np.outer: lambda x, y: as_node(x).reshape(-1, 1) * as_node(y).reshape(1, -1),
    operator.getitem: indexing.getitem,
    **dict.fromkeys((np.max, np.amax), _reduction(Op.MAX)),
    **dict.fromkeys((np.min, np.amin), _reduction(Op.MIN)),
    np.sum: _reduction(Op.ADD),
    np.any: lambda x, axis=None, *, keepdims=False: _flag(x).max(axis, keepdims=keepdims) > 0,
    np.all: lambda x, axis=None, *, keepdims=False: _flag(x).min(axis, keepdims=keepdims) > 0,
    np.argmax: _position_of(Op.MAX),
    np.argmin: _position_of(Op.MIN),
}
NUMPY.update({**_SHORT_FORMS, np.around: _SHORT_FORMS[np.round]})


@_traces(np.add)
def _add(x: Operand, y: Operand) -> Node:
    x, y = build.promote((x, y))
    return apply(Op.OR if x.kind is Kind.BOOL else Op.ADD, x, y)


@_traces(np.power, np.float_power)
def _power(base: Operand, exponent: Operand) -> Node:
    base, exponent = _float(base), _float(exponent)
    if exponent.op is Op.CONST and not exponent.shape:
        power = float(exponent.literal)
        if power == 0.5:
            return build.sqrt(base)
        if power.is_integer() and 0 < abs(power) <= _LARGEST_UNROLLED_POWER:
            product: Node = functools.reduce(operator.mul, [base] * int(abs(power)))
            return product if power > 0 else 1 / product
    return apply(Op.POW, base, exponent)


@_traces(np.logaddexp)
def _logaddexp(x: Operand, y: Operand) -> Node:
    # Equal infinities would otherwise be subtracted.
    gap = where(apply(Op.EQ, x, y), 0.0, abs(apply(Op.SUB, x, y)))
    return build.maximum(x, y) + apply(Op.LOG1P, build.exp(-gap))


@_traces(np.clip)
def _clip(
    x: Operand, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    return build.clip(x, min if a_min is None else a_min, max if a_max is None else a_max)


@_traces(np.mean)
def _mean(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    total = build.reduce(Op.ADD, x, axis, keepdims)
    return total / (x.size // total.size)


@_traces(np.var)
def _var(x: Node, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    total = build.reduce(Op.ADD, (x - _mean(x, axis, keepdims=True)) ** 2, axis, keepdims)
    return total / (x.size // total.size - ddof)


@_traces(np.std)
def _std(x: Node, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    return build.sqrt(_var(x, axis, ddof=ddof, keepdims=keepdims))


@_traces(np.prod)
def _prod(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    # By halves: few nodes, and a gradient that is right where a factor is zero.
    axes = build.axes_of(x, axis)
    for along in axes:
        while (extent := x.shape[along]) > 1:
            half = extent // 2
            pairs = build.narrow(x, along, 0, half) * build.narrow(x, along, half, 2 * half)
            odd = [build.narrow(x, along, extent - 1, extent)] if extent % 2 else []
            x = build.concatenate([pairs, *odd], along)
    return x if keepdims else x.squeeze(axes)


@_traces(np.cumsum)
def _cumsum(x: Node, axis: int | None = None) -> Node:
    (x,) = build.promote([x.ravel() if axis is None else x], Kind.INT)
    along = normalize_axis_index(axis or 0, x.ndim)
    extent = x.shape[along]
    for shift in (1 << bit for bit in range((extent - 1).bit_length())):
        x = x + build.pad(build.narrow(x, along, 0, extent - shift), along, shift, 0)
    return x


@_traces(np.linalg.norm)
def _norm(x: Node, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    if ord is not None and len(build.axes_of(x, axis)) > 1:
        raise TraceError("numpy.linalg.norm of a matrix cannot be traced with ord=; give an axis")
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims)
    order = 2 if ord is None else ord
    if not order > 0:
        raise TraceError(f"numpy.linalg.norm cannot be traced with ord={ord}")
    total = (abs(x) ** order).sum(axis, keepdims=keepdims)
    # The root's slope is infinite at zero, where torch takes the gradient to be zero.
    return where(total == 0, 0.0, where(total == 0, 1.0, total) ** (1 / order))


@_traces(np.matmul)
def _matmul(left: Operand, right: Operand) -> Node:
    left, right = _float(left), _float(right)
    if not (left.ndim and right.ndim):
        raise TraceError("a scalar has no matrix product; use *")
    if right.ndim > 2:
        rows = left[None] if left.ndim == 1 else left
        product = (rows[..., None] * right[..., None, :, :]).sum(-2)
        return product.squeeze(-2) if left.ndim == 1 else product
    matrices = left.reshape(-1, left.shape[-1]), right.reshape(right.shape[0], -1)
    return build.reshape(Node(Op.MATMUL, matrices), (*left.shape[:-1], *right.shape[1:]))


@_traces(np.dot)
def _dot(left: Operand, right: Operand) -> Node:
    left, right = as_node(left), as_node(right)
    if right.ndim > 2:
        raise TraceError("numpy.dot of more than two axes cannot be traced; use @")
    return _matmul(left, right) if left.ndim and right.ndim else left * right


@_traces(np.transpose)
def _transpose(x: Node, axes: Axes = None) -> Node:
    return build.transpose(x, range(x.ndim)[::-1] if axes is None else build.axes_of(x, axes))


@_traces(np.swapaxes)
def _swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return build.transpose(x, order)


@_traces(np.hstack)
def _hstack(parts: Any) -> Node:
    nodes = [as_node(np.atleast_1d(part)) for part in parts]
    return build.concatenate(nodes, min(1, nodes[0].ndim - 1))


@_traces(np.take)
def _take(x: Operand, indices: Any, axis: int | None = None) -> Node:
    x = as_node(x).ravel() if axis is None else as_node(x)
    return indexing.take(x, indices, normalize_axis_index(axis or 0, x.ndim))


@_traces(np.flip)
def _flip(x: Node, axis: Axes = None) -> Node:
    axes = build.axes_of(x, axis)
    return x[tuple(slice(None, None, -1 if along in axes else 1) for along in range(x.ndim))]


@_traces(np.roll)
def _roll(x: Node, shift: int, axis: int | None = None) -> Node:
    extent = x.size if axis is None else x.shape[axis]
    return _take(x, np.roll(np.arange(extent), shift), axis).reshape(x.shape)


@_traces(np.split)
def _split(x: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    axis = normalize_axis_index(axis, x.ndim)
    widths = map(len, np.split(np.arange(x.shape[axis]), indices_or_sections))
    bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [build.narrow(x, axis, start, stop) for start, stop in bounds]
