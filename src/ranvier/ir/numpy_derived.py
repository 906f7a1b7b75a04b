"""NumPy functions that are traced by writing them with those of ``numpy_api``."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ranvier.errors import TraceError
from ranvier.ir import build
from ranvier.ir.build import Axes, Operand, apply, as_node, where
from ranvier.ir.node import NUMPY, SCIPY, Node
from ranvier.ir.ops import Array, Kind, Op

# Sorting compares every pair, so its work grows with the square of this.
_LONGEST_SORTED = 1024


def _on_floats(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: formula(*(build.cast(x, Kind.FLOAT) for x in operands))


def _ignoring_nan(op: Op) -> Callable[[Operand, Operand], Node]:
    def extreme(left: Operand, right: Operand) -> Node:
        x, y = build.promote((left, right))
        return where(x != x, y, where(y != y, x, apply(op, x, y)))

    return extreme


def _is_negative(x: Node) -> Node:
    """The sign bit, which a negative zero has too."""
    return (x < 0) | (1 / x < 0)


def _arctan2(y: Node, x: Node) -> Node:
    # Dividing by the larger keeps the ratio, and so the gradient, finite on both axes.
    is_steep, side = abs(y) > abs(x), where(_is_negative(y), -1.0, 1.0)
    top, bottom = where(is_steep, x, y), where(is_steep, y, x)
    angle = apply(Op.ATAN, top / where(bottom == 0, 1.0, bottom))
    turned = where(_is_negative(x), angle + side * math.pi, angle)
    return where(is_steep, side * (math.pi / 2) - angle, turned)


def _hypot(x: Node, y: Node) -> Node:
    largest = build.stop_gradient(build.maximum(abs(x), abs(y)))
    scale = where((largest > 0) & (largest < math.inf), largest, 1.0)
    return scale * build.sqrt((x / scale) ** 2 + (y / scale) ** 2)


def _arcsinh(x: Node) -> Node:
    side = where(x < 0, -1.0, 1.0)
    size = side * x
    return side * apply(Op.LOG1P, size + size * (size / (1 + _hypot(x, build.constant(1.0)))))


def _sinc(x: Node) -> Node:
    angle = math.pi * where(x == 0, 1.0, x)
    return where(x == 0, 1.0, apply(Op.SIN, angle) / angle)


def _nan_to_num(x: Node, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Node:
    largest = np.finfo(float).max
    x = where(x == math.inf, largest if posinf is None else posinf, x)
    x = where(x == -math.inf, -largest if neginf is None else neginf, x)
    return where(x != x, nan, x)


def _isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Node:
    x, y = build.promote((a, b), Kind.FLOAT)
    return (x == y) | ((abs(x - y) <= atol + rtol * abs(y)) & (abs(y) < math.inf))


def _nansum(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return where(x != x, 0, x).sum(axis, keepdims=keepdims)


def _nanmean(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return _nansum(x, axis, keepdims=keepdims) / (x == x).sum(axis, keepdims=keepdims)


def _nan_extreme(op: Op, neutral: float) -> Callable[..., Node]:
    def extreme(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
        found = build.reduce(op, where(x != x, neutral, x), axis, keepdims)
        return where((x == x).any(axis, keepdims=keepdims), found, math.nan)

    return extreme


def _average(x: Operand, axis: int | None = None, weights: Any = None) -> Node:
    x = as_node(x)
    if weights is None:
        return x.mean(axis)
    weights = build.cast(weights, Kind.FLOAT)
    if weights.shape != x.shape and axis is not None:
        weights = weights.reshape(-1, *(1,) * (x.ndim - 1 - normalize_axis_index(axis, x.ndim)))
    return apply(Op.DIV, (x * weights).sum(axis), build.broadcast(weights, x.shape).sum(axis))


def _along_last(formula: Callable[[Node], Node], x: Any, axis: int | None) -> Any:
    if axis is None:
        return formula(x.ravel())
    return np.swapaxes(formula(np.swapaxes(x, axis, -1)), axis, -1)  # type: ignore[arg-type]


def _diff(x: Node, n: int = 1, axis: int = -1) -> Node:
    change: Callable[[Any, Any], Node] = operator.ne if x.kind is Kind.BOOL else operator.sub
    for _ in range(n):
        x = _along_last(lambda v: change(v[..., 1:], v[..., :-1]), x, axis)
    return x


def _running_product(x: Node) -> Node:
    for shift in (1 << bit for bit in range((x.shape[-1] - 1).bit_length())):
        x = build.concatenate([x[..., :shift], x[..., shift:] * x[..., :-shift]], -1)
    return x


def _sorting_order(x: Node) -> Node:
    """A stable order along the last axis, with NaN last."""
    if (count := x.shape[-1]) > _LONGEST_SORTED:
        raise TraceError(f"sorting more than {_LONGEST_SORTED} numbers cannot be traced")
    own, other, places = x[..., :, None], x[..., None, :], np.arange(count)
    is_tied = (other == own) | ((other != other) & (own != own))
    is_less = (other < own) | ((own != own) & (other == other))
    ranks = (is_less | (is_tied & (places < places[:, None]))).sum(-1)
    return where(ranks[..., None, :] == places[:, None], places, 0).sum(-1)


def _sorted(x: Node) -> Node:
    starts = np.arange(0, x.size, x.shape[-1]).reshape(*x.shape[:-1], 1)
    return build.gather(x.ravel(), _sorting_order(x) + starts)


def _median(x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    def middle(v: Node) -> Node:
        v, count = _sorted(v), v.shape[-1]
        found = v[..., (count - 1) // 2 : count // 2 + 1].mean(-1, keepdims=True)
        return where(v[..., -1:] != v[..., -1:], math.nan, found)

    shape = np.empty(x.shape, bool).any(axis, keepdims=keepdims).shape
    return build.reshape(_along_last(middle, x, axis), shape)


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that only move elements or add zeros: NumPy does it to their numbers."""

    def rearranged(x: Operand, *args: Any, **options: Any) -> Any:
        x = as_node(x)
        found = function(np.arange(1, x.size + 1).reshape(x.shape), *args, **options)
        table = build.pad(x.ravel(), 0, 1, 0)
        if isinstance(found, list):
            return [build.gather(table, part) for part in found]
        return build.gather(table, found)

    return rearranged


def _append(x: Operand, values: Operand, axis: int | None = None) -> Node:
    parts = [as_node(part).ravel() if axis is None else part for part in (x, values)]
    return build.concatenate(parts, axis or 0)


def _column_stack(parts: Sequence[Operand]) -> Node:
    return build.concatenate(
        [x.reshape(-1, 1) if x.ndim < 2 else x for x in map(as_node, parts)], 1
    )


def _inner(left: Operand, right: Operand) -> Node:
    x, y = as_node(left), as_node(right)
    if not (x.ndim and y.ndim):
        return x * y
    return (x @ y.reshape(-1, y.shape[-1]).T).reshape((*x.shape[:-1], *y.shape[:-1]))


def _select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Any = 0) -> Node:
    result = as_node(default)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = where(condition, choice, result)
    return result


def _interp(x: Operand, xp: Array, fp: Operand) -> Node:
    knots, heights = build.promote((xp, fp), Kind.FLOAT)
    x = build.clip(x, knots[0], knots[-1])
    left = (x[..., None] >= knots[:-1]).sum(-1) - 1
    share = (x - knots[left]) / (knots[left + 1] - knots[left])
    return heights[left] + share * (heights[left + 1] - heights[left])


def _convolve(a: Operand, v: Operand, mode: Literal["full", "same", "valid"] = "full") -> Node:
    longer, shorter = sorted((as_node(a), as_node(v)), key=len, reverse=True)
    reach = len(shorter)
    count = len(np.convolve(np.ones(len(longer)), np.ones(reach), mode))
    first = (len(longer) + reach - 1 - count) // 2
    windows = np.arange(first, first + count)[:, None] + np.arange(reach)[::-1]
    return build.gather(build.pad(longer, 0, reach - 1, reach - 1), windows) @ shorter


def _einsum(subscripts: str, *operands: Operand) -> Node:
    terms, arrow, kept = subscripts.replace(" ", "").partition("->")
    labels = terms.split(",")
    if "." in subscripts or any(len(set(term)) < len(term) for term in labels):
        raise TraceError("numpy.einsum cannot be traced with ... or with a label twice in a term")
    letters = sorted(set(terms) - {","})
    kept = kept if arrow else "".join(x for x in letters if terms.count(x) == 1)
    order = [*kept, *(letter for letter in letters if letter not in kept)]
    factors = []
    for term, x in zip(labels, map(as_node, operands), strict=True):
        x = build.transpose(x, [term.index(letter) for letter in order if letter in term])
        factors.append(x[tuple(slice(None) if letter in term else None for letter in order)])
    product: Node = functools.reduce(operator.mul, factors)
    return product.sum(tuple(range(len(kept), len(order))))


def _reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=0, **options: function(x, axis, **options)


def _outer(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, y: ufunc(as_node(x)[(..., *(None,) * as_node(y).ndim)], y)


_ELEMENTWISE: dict[Any, Callable[..., Any]] = {
    np.arcsin: lambda x: _arctan2(x, build.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: _arctan2(build.sqrt((1 - x) * (1 + x)), x),
    np.arctan2: _arctan2,
    np.arcsinh: _arcsinh,
    np.arccosh: lambda x: apply(Op.LOG1P, x - 1 + build.sqrt(x - 1) * build.sqrt(x + 1)),
    np.hypot: _hypot,
    np.cbrt: lambda x: build.sign(x) * abs(x) ** (1 / 3),
    np.signbit: _is_negative,
    np.copysign: lambda x, y: where(_is_negative(y), -abs(x), abs(x)),
    np.fmod: lambda x, y: x - y * np.trunc(x / y),
    np.logaddexp2: lambda x, y: np.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    np.sinc: _sinc,
    np.fix: np.trunc,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}
_REARRANGING: tuple[Callable[..., Any], ...] = (
    np.tile, np.repeat, np.resize, np.delete, np.diag, np.diagonal, np.triu, np.tril, np.moveaxis,
    np.fliplr, np.flipud, np.rot90, np.array_split, np.hsplit, np.vsplit,
)  # fmt: skip
_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min,
    np.fmax: np.nanmax, np.fmin: np.nanmin, np.logical_and: np.all, np.logical_or: np.any,
}  # fmt: skip
_OTHERS: dict[Any, Callable[..., Any]] = {
    np.fmax: _ignoring_nan(Op.MAX),
    np.fmin: _ignoring_nan(Op.MIN),
    np.divmod: lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)),
    np.real: lambda x: x,
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.allclose: lambda *args, **options: _isclose(*args, **options).all(),
    np.nansum: _nansum,
    np.nanmean: _nanmean,
    np.nanmax: _nan_extreme(Op.MAX, -math.inf),
    np.nanmin: _nan_extreme(Op.MIN, math.inf),
    np.ptp: lambda x, *args, **options: x.max(*args, **options) - x.min(*args, **options),
    np.count_nonzero: lambda x, *args, **options: (x != 0).sum(*args, **options),
    np.average: _average,
    np.diff: _diff,
    np.cumprod: lambda x, axis=None: _along_last(_running_product, x, axis),
    np.sort: lambda x, axis=-1: _along_last(_sorted, x, axis),
    np.argsort: lambda x, axis=-1: _along_last(_sorting_order, x, axis),
    np.median: _median,
    np.trace: lambda x, offset=0: np.diagonal(x, offset).sum(-1),
    np.pad: _rearranging(lambda x, pad_width: np.pad(x, pad_width)),
    np.append: _append,
    np.column_stack: _column_stack,
    np.empty_like: np.zeros_like,
    np.inner: _inner,
    np.vdot: lambda x, y: as_node(x).ravel() @ as_node(y).ravel(),
    np.select: _select,
    np.interp: _interp,
    np.convolve: _convolve,
    np.einsum: _einsum,
    np.add.accumulate: _reducing(np.cumsum),
    np.multiply.accumulate: _reducing(np.cumprod),
}

NUMPY.update({function: _on_floats(formula) for function, formula in _ELEMENTWISE.items()})
NUMPY.update({function: _rearranging(function) for function in _REARRANGING})
NUMPY.update({ufunc.reduce: _reducing(function) for ufunc, function in _REDUCTIONS.items()})
NUMPY.update({ufunc.outer: _outer(ufunc) for ufunc in (*_REDUCTIONS, np.subtract, np.divide)})
NUMPY.update(_OTHERS)
SCIPY.update(
    expit=functools.partial(apply, Op.LOGISTIC),
    erf=functools.partial(apply, Op.ERF),
    logit=lambda x: build.log(x / (1 - x)),
)
