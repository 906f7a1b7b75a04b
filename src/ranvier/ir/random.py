"""Counter-based random draws. A draw is a function of its key, so every back end gets the same."""

import math

import numpy as np

from ranvier.ir import build
from ranvier.ir.approximations import polynomial
from ranvier.ir.build import Operand, apply
from ranvier.ir.node import Node
from ranvier.ir.ops import Op, Shape

# Taylor's series of sin(x) / x in x * x. On a quarter turn the remainder is below 1e-17.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]


def fold(key: Operand, number: Operand) -> Node:
    """A new key, independent of those for other numbers."""
    return apply(Op.RANDOM, key, number)


def _bits(key: Operand, shape: Shape) -> Node:
    counters = build.constant(0)
    for axis, extent in enumerate(shape):
        # A small constant for each axis, in place of one as large as the result.
        offsets = np.arange(extent) * math.prod(shape[axis + 1 :])
        counters = counters + build.constant(offsets.reshape(-1, *(1,) * (len(shape) - axis - 1)))
    return fold(key, counters)


def uniform(key: Operand, shape: Shape) -> Node:
    """Draws strictly between 0 and 1. In float32 they are the float64 draws, cut short."""
    return apply(Op.UNIFORM, _bits(key, shape))


def normal(key: Operand, shape: Shape) -> Node:
    """Standard normal draws, by the Box-Muller transform on the two halves of one hash."""
    bits = _bits(key, shape)
    radius = build.sqrt(-2 * build.log(apply(Op.UNIFORM, bits)))
    angle = math.pi * (apply(Op.UNIFORM, bits * 2**32) - 0.5)
    return radius * (angle * polynomial(angle * angle, _SINE))
