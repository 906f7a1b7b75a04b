"""A convolution and its transposes in NumPy, as one matrix product for each tap of the kernel."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ranvier.ir import Array, Op
from ranvier.ir.ops import Window


def _taps(window: Window) -> Iterator[tuple[Any, Any]]:
    """For each tap, its place in the kernels, and the cells that it meets in padded images."""
    rows, columns, _ = window
    for i, j in itertools.product(range(rows.kernel), range(columns.kernel)):
        yield np.s_[:, i, j], np.s_[:, rows.cells(i), columns.cells(j)]


def _padded(window: Window, images: Array) -> Array:
    return np.pad(images, [(0, 0), *((span.before, span.after) for span in window[:2]), (0, 0)])


def _by_group(window: Window, x: Array) -> Array:
    """Images or results as (groups, channels, cells)."""
    return x.reshape(window.groups, len(x) // window.groups, -1)


def _matrices(window: Window, tap: Array) -> Array:
    """One tap of the kernels as (groups, channels, filters)."""
    return tap.reshape(len(tap), window.groups, -1).swapaxes(0, 1)


def _convolve(window: Window, images: Array, kernels: Array) -> Array:
    padded = _padded(window, images)
    total: Any = sum(
        _matrices(window, kernels[tap]).mT @ _by_group(window, padded[cells])
        for tap, cells in _taps(window)
    )
    shape = (-1, window.rows.positions, window.columns.positions, images.shape[3])
    return np.reshape(total, shape)


def _convolve_back(window: Window, results: Array, kernels: Array) -> Array:
    rows, columns, groups = window
    shape = (groups * len(kernels), rows.padded, columns.padded, results.shape[3])
    padded, grouped = np.zeros(shape, results.dtype), _by_group(window, results)
    for tap, cells in _taps(window):
        padded[cells] += (_matrices(window, kernels[tap]) @ grouped).reshape(-1, *results.shape[1:])
    return padded[:, rows.before :, columns.before :][:, : rows.size, : columns.size]


def _correlate(window: Window, images: Array, results: Array) -> Array:
    rows, columns, groups = window
    shape = (len(images) // groups, rows.kernel, columns.kernel, len(results))
    kernels, padded = np.empty(shape, images.dtype), _padded(window, images)
    for tap, cells in _taps(window):
        matrices = _by_group(window, padded[cells]) @ _by_group(window, results).mT
        kernels[tap] = matrices.swapaxes(0, 1).reshape(len(kernels), -1)
    return kernels


FUNCTIONS: dict[Op, Callable[[Window, Array, Array], Array]] = {
    Op.CONVOLVE: _convolve,
    Op.CONVOLVE_BACK: _convolve_back,
    Op.CORRELATE: _correlate,
}
