"""Pooling of images that are (channels, rows, columns), in the other ops. Ties go as in torch."""

import functools
import itertools

import numpy as np

from ranvier.ir import build, control
from ranvier.ir.node import Node
from ranvier.ir.ops import Array, Op, Span

# The axes of windows are (channels, rows of the result, rows in a window, and the same of columns).
_WITHIN = (2, 4)

# Up to so many cells, a window's maximum is one formula and needs no tensor of all windows.
_MOST_UNROLLED = 25


def max_pool(images: Node, rows: Span, columns: Span) -> Node:
    """The largest value in each window. The first of equal ones gets the whole gradient."""
    windows = _windows(images, rows, columns)
    numbers = np.arange(1.0 * rows.kernel * columns.kernel).reshape(rows.kernel, 1, -1)

    def backward(gradient: Node, largest: Node, cells: Node) -> list[Node]:
        if numbers.size > _MOST_UNROLLED:
            places = build.where((cells == largest) | (cells != cells), numbers, numbers.size)
            first = build.reduce(Op.MIN, places, _WITHIN, keepdims=True)
        else:
            first = build.constant(numbers.size - 1.0)
            for number, tap in reversed([*enumerate(_taps(cells))][:-1]):
                first = build.where((tap == largest) | (tap != tap), 1.0 * number, first)
        return [build.where(first == numbers, gradient, 0.0)]

    if numbers.size > _MOST_UNROLLED:
        largest = build.reduce(Op.MAX, windows, _WITHIN, keepdims=True)
    else:
        largest = functools.reduce(build.maximum, _taps(windows))
    return control.custom_gradient(largest, [windows], backward)


def average_pool(images: Node, rows: Span, columns: Span, divisors: Array) -> Node:
    """The sum of each window over its divisor, of which there are (rows, columns) or one."""
    windows = _windows(images, rows, columns)
    down, along = (_is_inside(span) for span in (rows, columns))
    if not (down.all() and along.all()):
        windows = build.where(down[:, :, None, None] & along, windows, 0.0)
    total = build.reduce(Op.ADD, windows, _WITHIN, keepdims=True)
    return total / (divisors[:, None, :, None] if np.ptp(divisors) else divisors.flat[0])


def cells_of(span: Span) -> Array:
    """The place in the image of each cell of each window. Those in the padding lie outside it."""
    starts = np.arange(span.positions) * span.stride - span.before
    return np.asarray(starts[:, None] + np.arange(span.kernel))


def _is_inside(span: Span) -> Array:
    return (cells_of(span) >= 0) & (cells_of(span) < span.size)


def _taps(windows: Node) -> list[Node]:
    places = itertools.product(*(range(windows.shape[axis]) for axis in _WITHIN))
    return [windows[:, :, i : i + 1, :, j : j + 1] for i, j in places]


def _windows(images: Node, rows: Span, columns: Span) -> Node:
    """Each window's cells. One in the padding repeats the nearest cell of the image."""
    shape = (len(images), rows.positions, rows.kernel, columns.positions, columns.kernel)
    if all(span.stride == span.kernel and _is_inside(span).all() for span in (rows, columns)):
        return images[:, : shape[1] * shape[2], : shape[3] * shape[4]].reshape(shape)
    down, along = (cells_of(span).clip(0, span.size - 1) for span in (rows, columns))
    places = (down[:, :, None, None] * columns.size + along).ravel()
    found = build.gather(images.reshape(len(images), -1).T, places)
    return found.T.reshape(shape)
