"""Ways to bring a signal into the range that hardware can carry."""

import math
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Parameter, Setting
from ranvier.errors import ArgumentError
from ranvier.functions.base import Function, choice, is_constant
from ranvier.functions.effects.base import Effect
from ranvier.ir import Node, Operand

ROWS, COLUMNS, WHOLE = "rows", "columns", "whole"
_SMALLEST_NORM = 1e-4
_UNBOUNDED = 3e38  # A parameter is finite, in float32 too.


def peak(x: Node) -> Node:
    """The largest magnitude, or 1 where all is zero, so that it can always be divided by."""
    largest = abs(x).max(keepdims=True)
    return ir.where(largest == 0, 1.0, largest)


def bound(value: Any, side: int) -> Any:
    """A bound on the side of -1 or of 1, with a finite number for None or for infinity."""
    is_open = value is None or (isinstance(value, float) and value == side * math.inf)
    return side * _UNBOUNDED if is_open else value


class Clamp(Function):
    """Limits to the closed range from ``low`` to ``high``, inside which the gradient passes.

    None or infinity leaves a side open. ``min`` and ``max`` are torch's names for the bounds, and
    as there, one alone leaves the other side open.
    """

    low = Parameter(-1.0)
    high = Parameter(1.0)

    def __init__(
        self,
        low: Any = -1.0,
        high: Any = 1.0,
        *,
        min: Any = None,
        max: Any = None,
        **given: Any,
    ) -> None:
        if min is not None or max is not None:
            if not (is_constant(low, -1) and is_constant(high, 1)):
                raise ArgumentError("Clamp takes low and high, or min and max, but not both")
            low, high = min, max
        super().__init__(low=bound(low, -1), high=bound(high, 1), **given)
        self.require_order()

    def require_order(self) -> None:
        """Refuse a range that ends before it starts."""
        low, high = self.declared.get("low", -1.0), self.declared.get("high", 1.0)
        if np.any(low > high):
            raise checks.refuse(f"high of {self!r}", f"at least low, {checks.shown(low)}", high)

    def formula(self, x: Node, low: Operand, high: Operand) -> Node:
        """The limited signal."""

        def backward(gradient: Node, _: Node, x: Node) -> list[Node]:
            # One comparison, where differentiating the clip would make four.
            return [gradient * (ir.clip(x, low, high) == x)]

        return ir.custom_gradient(ir.clip(ir.stop_gradient(x), low, high), [x], backward)


class LPNorm(Effect):
    """Divides each row, each column or the whole by its ``p``-norm, or by 1e-4 if that is more.

    ``make_max_1`` then divides everything by the largest magnitude.
    """

    p = Setting(lambda what, value: checks.number(what, value, 1))
    over = choice(ROWS, COLUMNS, WHOLE)
    make_max_1 = Setting(checks.flag)
    settings = {"p": 2.0, "over": ROWS, "make_max_1": False}  # noqa: RUF012

    def formula(self, x: Node) -> Node:
        """The scaled signal."""
        axis = {ROWS: -1, COLUMNS: 0, WHOLE: None}[self.over] if x.ndim else None
        total = (abs(x) ** self.p).sum(axis, keepdims=True)
        scaled = x / ir.maximum(total ** (1 / self.p), _SMALLEST_NORM)
        return scaled / peak(scaled) if self.make_max_1 else scaled
