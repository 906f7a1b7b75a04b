"""Sine and cosine as polynomials, which run in vectors where the C library takes one number.

The absolute error is a few times the precision's epsilon for angles of up to 10,000. Beyond that it
may grow with the spacing of the angles themselves, so no back end makes this choice by itself.
"""

import math

from ranvier.ir import build
from ranvier.ir.approximations import polynomial
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import Op
from ranvier.ir.simplify import rewrite

# Pi in three parts. The first two are short, so their products with a whole number are exact.
_PI = (3.140625, 0.0009675025939941406, 1.5099579909783765e-07)

# Of Taylor's series, so that the remainder on a quarter turn is below the rounding.
_TERMS = {"float32": 7, "float64": 11}


def with_polynomial_sines(program: Program, precision: str) -> Program:
    """The program with each sine and cosine written out. Those of one angle share their work."""

    def expanded(node: Node) -> Node:
        if node.op not in (Op.SIN, Op.COS):
            return node
        (angle,) = node.args
        half_turns = build.apply(Op.ROUND, angle * (1 / math.pi))
        for part in _PI:
            angle = angle - half_turns * part
        angle = build.clip(angle, -2.0, 2.0)  # Only rounding of a huge angle leaves more.
        turns = half_turns * 0.5
        sign = build.where(build.apply(Op.FLOOR, turns) == turns, 1.0, -1.0)
        first = int(node.op is Op.SIN)
        terms = [(-1) ** n / math.factorial(2 * n + first) for n in range(_TERMS[precision])]
        return (sign * angle if first else sign) * polynomial(angle * angle, terms)

    return rewrite(program, expanded)
