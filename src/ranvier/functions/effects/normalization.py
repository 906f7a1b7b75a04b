"""Ways to bring a signal into the range that hardware can carry."""

from ranvier import checks, ir
from ranvier.component import Parameter, Setting
from ranvier.functions.base import Function, choice
from ranvier.functions.effects.base import Effect
from ranvier.ir import Node, Operand

ROWS, COLUMNS, WHOLE = "rows", "columns", "whole"
_SMALLEST_NORM = 1e-4


def peak(x: Node) -> Node:
    """The largest magnitude, or 1 where all is zero, so that it can always be divided by."""
    largest = abs(x).max(keepdims=True)
    return ir.where(largest == 0, 1.0, largest)


class Clamp(Function):
    """Limits to the closed range from ``low`` to ``high``, inside which the gradient passes."""

    low = Parameter(-1.0)
    high = Parameter(1.0)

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
