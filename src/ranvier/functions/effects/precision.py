"""Rounding to a number of levels for each unit of signal. Nothing is clipped."""

from ranvier import checks, ir
from ranvier.component import Parameter
from ranvier.component.parameter import Owner
from ranvier.functions.base import is_constant
from ranvier.functions.effects.base import Draw, Effect, RandomEffect
from ranvier.ir import Array, Node, Op, Operand
from ranvier.ir.build import sign


class Levels(Parameter):
    """A whole number of levels."""

    def __init__(self, default: int) -> None:
        super().__init__(float(default), low=1)

    def check(self, component: Owner, value: object) -> Array:
        """A value as an array, if it is whole and at least 1."""
        array = super().check(component, value)
        if (array % 1).any():
            raise checks.refuse(f"{self.name} of {component!r}", "a whole number", value)
        return array


def rounded(x: Node, precision: Operand, divide: Operand = 0.5) -> Node:
    """``sign(x) * ceil(abs(x * precision) - divide) / precision``, with levels left in place."""
    scaled = x * precision
    size = abs(scaled)
    minus_steps = ir.apply(Op.FLOOR, divide - size)
    if is_constant(divide, 0.5):
        # Wherever there is a step, this clip is half the sign, and costs no comparison.
        return minus_steps * ir.clip(scaled, -0.5, 0.5) / (precision * -0.5)
    # With the divide at 0 or 1, a level lies on it, and its product may be off by a bit.
    nearest = ir.apply(Op.ROUND, size)
    return ir.where(nearest / precision == abs(x), nearest, -minus_steps) * sign(x) / precision


class ReducePrecision(Effect):
    """Rounds to multiples of ``1 / precision``: away from zero beyond ``divide`` of a step."""

    precision = Levels(8)
    divide = Parameter(0.5, low=0, high=1)

    def formula(self, x: Node, precision: Operand, divide: Operand) -> Node:
        """The level."""
        return rounded(x, precision, divide)


class StochasticReducePrecision(RandomEffect):
    """Picks one of the two nearest multiples of ``1 / precision``, so that the mean is ``x``."""

    precision = Levels(8)
    draws = (Draw("uniform"),)

    def formula(self, x: Node, chance: Node, precision: Operand) -> Node:
        """The level below, or by chance the one above."""
        scaled = x * precision
        below = ir.apply(Op.FLOOR, scaled)
        return (below + (chance < scaled - below)) / precision

    def when_off(self, x: Node, **parameters: Operand) -> Node:
        """The nearest level."""
        return rounded(x, parameters["precision"])
