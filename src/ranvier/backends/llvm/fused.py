"""The formula of a step that works element by element, after a product or before a sum."""

import math

from ranvier.backends.llvm.code import Values
from ranvier.backends.llvm.fusion import Step
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Node, Op, Shape
from ranvier.ir.approximations import EXPANDED

_EXPANSION_COST = 30


def is_literal(node: Node) -> bool:
    """Whether a node is one number, which goes into the instructions that use it."""
    return node.op is Op.CONST and node.size == 1


class FusedLoop:
    """The elementwise nodes of a step, as a function of the operands that come from memory."""

    def __init__(self, step: Step) -> None:
        self._step = step
        inside = {*step.nodes, step.product}
        # One node can be two operands: as a row for one reader, and as a column for another.
        loops = {node: node.shape for node in step.nodes}
        if step.reduction is not None:
            loops[step.reduction] = step.reduction.args[0].shape
        self._reads = {
            (arg, node): (arg, _repeats(arg.shape, shape))
            for node, shape in loops.items()
            for arg in node.args
            if arg not in inside and (node is step.reduction or not is_literal(arg))
        }
        self.operands = {operand: loops[reader] for (_, reader), operand in self._reads.items()}
        """From each node read, with the axes that it repeats along, to the shape it is read as."""
        work = sum(_EXPANSION_COST if node.op in EXPANDED else 1 for node in step.nodes)
        ends = (step.product is not None) + (step.reduction is not None)
        self.cost = work + len(self.operands) + len(step.stored) + ends
        """About how many instructions a vector takes."""

    def compute(self, vectors: Vectors, loaded: Values) -> Values:
        """From the operands and then any product, what is stored and then any term of a sum."""
        operands = dict(zip(self.operands, loaded, strict=False))
        values = {} if self._step.product is None else {self._step.product: loaded[-1]}
        for node in self._step.nodes:
            for arg in node.args:
                if (arg, node) in self._reads:
                    values[arg] = operands[self._reads[arg, node]]
            vectors.evaluate([*filter(is_literal, node.args), node], values)
        results = [values[node] for node in self._step.stored]
        if (reduction := self._step.reduction) is not None:
            (terms,) = reduction.args
            results.append(
                values[terms] if self._step.nodes else operands[self._reads[terms, reduction]]
            )
        return results


def _repeats(own: Shape, shape: Shape) -> tuple[bool, ...]:
    """Along which of the loop's axes an operand is repeated, if along any."""
    if math.prod(own) == math.prod(shape):
        return ()
    padded = (1,) * (len(shape) - len(own)) + own
    return tuple(n == 1 for n, extent in zip(padded, shape, strict=True) if extent > 1)
