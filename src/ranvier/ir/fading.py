"""What becomes of state that decays towards zero: it is kept as a multiple of a quantum.

Floats do the same by themselves, with the smallest subnormal number as the quantum. A moment whose
gradient has stopped never reaches zero, since 0.9 times a few quanta rounds back to itself, and
many processors take over a hundred cycles for each operation on it. With a quantum that is a
normal number, such state ends as it always did, with its sign, but at full speed.
"""

from collections.abc import Collection, Sequence

import numpy as np

from ranvier.ir.node import Node, Program, dependents
from ranvier.ir.ops import CONTROL, Kind, Op
from ranvier.ir.simplify import rewrite

# A quantum times a rate as low as the inverse of this is still a normal number.
_HEADROOM = 2.0**20

_SCALING = CONTROL | {Op.MUL, Op.DIV, Op.POW, Op.MATMUL, Op.CONVOLVE}


def quantum(precision: str) -> float:
    """The smallest size of state that is not zero: 1.2e-32 in float32, and 2.3e-302 in float64."""
    return float(np.finfo(precision).smallest_normal) * _HEADROOM


def rounding_offset(precision: str) -> float:
    """The number whose last place is a quantum, so that adding and subtracting it rounds."""
    return 1.5 * quantum(precision) / float(np.finfo(precision).eps)


def quantized(x: Node, precision: str) -> Node:
    """The nearest multiple of the quantum. Above 1e-17, or 1e-269 in float64, no bit changes."""
    offset = rounding_offset(precision)
    return x + offset - offset


def can_fade(new: Sequence[Node], old: Collection[Node]) -> set[Node]:
    """Those new values of some state that follow from a multiple of its old ones."""
    scaled = [node for node in dependents(new, old) if node.op in _SCALING]
    reached = {*scaled, *dependents(new, scaled)}
    # A table that gets one row at a time keeps its other rows as they are.
    return {x for x in new if x in reached and x.kind is Kind.FLOAT and x.op is not Op.SCATTER}


def unquantized(program: Program, precision: str) -> Program:
    """The program without that rounding, for a processor that rounds subnormal results to zero."""
    offset = rounding_offset(precision)

    def is_rounding(node: Node) -> bool:
        if node.op is not Op.SUB or node.args[0].op is not Op.ADD:
            return False
        total, last = node.args
        is_number = last.op is Op.CONST and not last.shape
        return is_number and total.args[1] is last and last.literal.item() == offset

    if not any(map(is_rounding, program.all_nodes())):
        return program
    return rewrite(program, lambda node: node.args[0].args[0] if is_rounding(node) else node)
