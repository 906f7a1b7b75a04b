"""What a rule is made of: the signals that it may read, and a closed set of operations."""

from collections.abc import Callable
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np


class Extent(IntFlag):
    """The axes of the parameter along which a value varies. ``FULL`` is all, at any rank."""

    SCALAR = 0
    DOWN = 1
    ACROSS = 2
    FULL = 3


RADEMACHER, HESSIAN_PRODUCT = CURVATURE_SIGNALS = ("rademacher", "hessian_product")
"""Random signs, and their product with the parameter's own block of the loss's Hessian."""
GRADIENT_SIGNALS = ("grad", "loss", "prev_loss", *CURVATURE_SIGNALS)
LOCAL_SIGNALS = ("pre", "post", "reward")
POSITIONS = ("row", "column")
NDIM = "param_ndim"
SHAPE_SIGNALS = (*POSITIONS, NDIM)
"""The signals that follow from the parameter's shape, so that nobody has to give them."""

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

OPERATIONS = ELEMENTWISE | REDUCTIONS
