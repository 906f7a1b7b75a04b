"""What a rule is made of: the signals that it may read, and a closed set of operations."""

from collections.abc import Callable
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np

from ranvier.updates import linalg


class Extent(IntFlag):
    """The shape of a value, in the parameter's rows and columns. ``FULL`` is its own, at any rank.

    Each bit gives one axis a length. An axis with no bit has length 1, so ``|`` broadcasts.
    """

    SCALAR = 0
    DOWN = 1
    """(rows, 1)"""
    ACROSS = 2
    """(1, columns)"""
    COLUMNS_DOWN = 4
    """(columns, 1)"""
    ROWS_ACROSS = 8
    """(1, rows)"""
    FULL = DOWN | ACROSS
    TRANSPOSED = COLUMNS_DOWN | ROWS_ACROSS
    ROWS_BY_ROWS = DOWN | ROWS_ACROSS
    COLUMNS_BY_COLUMNS = COLUMNS_DOWN | ACROSS


RADEMACHER, HESSIAN_PRODUCT = CURVATURE_SIGNALS = ("rademacher", "hessian_product")
"""Random signs, and their product with the parameter's own block of the loss's Hessian."""
GRADIENT_SIGNALS = ("grad", "loss", "prev_loss", *CURVATURE_SIGNALS)
LOCAL_SIGNALS = ("pre", "post", "reward")
POSITIONS = ("row", "column")
NDIM = "param_ndim"
SHAPE_SIGNALS = (*POSITIONS, NDIM)
"""The signals that follow from the parameter's shape, so that nobody has to give them."""
PROGRESS, SCHEDULE_STEPS = SCHEDULE_SIGNALS = ("progress", "schedule_steps")
"""The share of the schedule that has passed before this step, and all the steps that it has."""
NOISE, NOISE_KEY = "noise", "key of the noise"
"""Standard normal draws. A caller gives either them, or the key to draw them by."""
UNRESERVED = (NOISE, *SCHEDULE_SIGNALS)
"""Older rules may use these names for state or for settings, which then hide the signals."""

SIGNALS = {
    "param": Extent.FULL,
    "grad": Extent.FULL,
    "step": Extent.SCALAR,
    "loss": Extent.SCALAR,
    "prev_loss": Extent.SCALAR,
    "learning_rate": Extent.SCALAR,
    "pre": Extent.DOWN,
    "post": Extent.ACROSS,
    "reward": Extent.SCALAR,
    "row": Extent.DOWN,
    "column": Extent.ACROSS,
    NDIM: Extent.SCALAR,
    RADEMACHER: Extent.FULL,
    HESSIAN_PRODUCT: Extent.FULL,
    NOISE: Extent.FULL,
    PROGRESS: Extent.SCALAR,
    SCHEDULE_STEPS: Extent.SCALAR,
}
"""What a rule may ask for, beside its state. ``step`` counts the parameter's updates, from 1."""

READ, CONSTANT, SIZE = LEAVES = ("read", "constant", "size")


class Operation(NamedTuple):
    """A NumPy function of real numbers. A comparison gives 0 or 1, and ``where`` tests for 0."""

    function: Callable[..., Any]
    arity: int
    commutes: bool = False


_UNARY = (
    np.negative, np.absolute, np.sign, np.square, np.sqrt, np.exp, np.expm1, np.log, np.log1p,
    np.tanh, np.sin, np.cos, np.arctan, np.floor, np.rint,
)  # fmt: skip
_COMMUTING = (np.add, np.multiply, np.maximum, np.minimum, np.equal, np.not_equal)
_ORDERED = (np.subtract, np.divide, np.power, np.less, np.less_equal)

ELEMENTWISE: dict[str, Operation] = {
    **{ufunc.__name__: Operation(ufunc, 1) for ufunc in _UNARY},
    **{ufunc.__name__: Operation(ufunc, 2, commutes=True) for ufunc in _COMMUTING},
    **{ufunc.__name__: Operation(ufunc, 2) for ufunc in _ORDERED},
    "where": Operation(np.where, 3),
}

REDUCTIONS: dict[str, Operation] = {
    "sum": Operation(np.sum, 1),
    "mean": Operation(np.mean, 1),
    "max": Operation(np.max, 1),
    "min": Operation(np.min, 1),
}
"""Each spreads its operand over an extent of the parameter, and then reduces that extent."""


class Settings(NamedTuple):
    """The value of a term that is a function of a matrix."""

    extent: int
    """The shape of the matrix, and of the result."""
    numbers: tuple[float, ...] = ()
    """The function's last arguments, which are fixed."""


TRANSPOSE, MATMUL = "transpose", "matmul"
"""The value of a product is the length that it sums over: ``DOWN`` for rows, or ``ACROSS``."""

MATRIX_FUNCTIONS: dict[str, Operation] = {
    "orthogonalize": Operation(linalg.orthogonalize, 1),
    "eigenbasis": Operation(linalg.eigenbasis, 3),
    "inverse_root": Operation(linalg.inverse_root, 3),
}
"""Those of three operands take a square statistic, their last result, and whether to refresh it."""

MATRIX_OPERATIONS = {
    TRANSPOSE: Operation(np.transpose, 1),
    MATMUL: Operation(np.matmul, 2),
    **MATRIX_FUNCTIONS,
}

OPERATIONS = ELEMENTWISE | REDUCTIONS | MATRIX_OPERATIONS
