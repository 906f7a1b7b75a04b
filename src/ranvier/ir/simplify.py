"""Local rewrites: fold constants, drop identities, and do work at the smallest shape.

Only two rules can change a number. ``x + 0`` becomes ``x``, which keeps a negative zero. A scalar
times an outer product scales one of its factors, which rounds differently in the last place.
"""

import math
from collections.abc import Callable

import numpy as np

from ranvier.ir import build
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import ELEMENTWISE, MARKS, UFUNCS, VIEWS, Kind, Op


def rewrite(program: Program, rule: Callable[[Node], Node]) -> Program:
    """Apply a rule to every node, arguments first, inside loops and branches too."""
    new: dict[Node, Node] = {}
    for node in program.nodes:
        args = [new[arg] for arg in node.args]
        if node.bodies and node.op not in MARKS:
            bodies = [rewrite(body, rule) for body in node.bodies]
            new[node] = rule(Node(node.op, args, node.attr, bodies))
        else:
            new[node] = rule(node.on(args))
    return Program(program.inputs, [new[output] for output in program.outputs])


def erase_marks(program: Program) -> Program:
    """The program without the ops that matter only to a gradient."""
    return rewrite(program, lambda node: node.args[0] if node.op in MARKS else node)


def simplify(program: Program) -> Program:
    """An equal program that does less."""
    return rewrite(program, _simplified)


def _simplified(node: Node) -> Node:
    if node.op in ELEMENTWISE:
        return build.broadcast(
            _elementwise(node.on([_compact(arg) for arg in node.args])), node.shape
        )
    if node.op in VIEWS:
        return _view(node)
    if node.op is Op.MATMUL and node.args[0].shape[1] == 1:
        # An outer product is elementwise, and so fuses with whatever uses it.
        return _simplified(Node(Op.MUL, node.args))
    return node


def _compact(node: Node) -> Node:
    """The smallest node that broadcasts to the same values."""
    if node.op is Op.BROADCAST:
        return _compact(node.args[0])
    if node.op is Op.CONST and node.size == 1 and node.shape:
        return build.constant(node.literal.reshape(()))
    return node


def _scalar(node: Node) -> float | None:
    return node.literal.item() if node.op is Op.CONST and not node.shape else None


def _elementwise(node: Node) -> Node:
    op, args = node.op, node.args
    if all(arg.op is Op.CONST for arg in args) and node.size == max(arg.size for arg in args):
        with np.errstate(all="ignore"):
            if op in UFUNCS:
                return build.constant(UFUNCS[op](*(arg.literal for arg in args)))
            if op is Op.CAST:
                return build.constant(args[0].literal, node.kind)
    first, last = args[0], args[-1]
    left, right = _scalar(first), _scalar(last)
    match op:
        case Op.WHERE if left is not None:
            return args[1] if left else args[2]
        case Op.WHERE if args[1] is args[2]:
            return last
        case Op.NEG if first.op is Op.NEG:
            return first.args[0]
        case Op.ADD | Op.SUB if right == 0:
            return first
        case Op.ADD if left == 0:
            return last
        case Op.ADD | Op.SUB if last.op is Op.NEG:
            return Node(Op.SUB if op is Op.ADD else Op.ADD, (first, last.args[0]))
        case Op.MUL | Op.DIV | Op.POW if right == 1:
            return first
        case Op.MUL if left == 1:
            return last
        case Op.MUL if not first.shape and _is_outer_product(last):
            column, row = last.args
            return Node(Op.MUL, (column, first * row))
        case Op.DIV if right is not None and _has_exact_reciprocal(right):
            return first * (1 / right)
        case Op.AND | Op.OR if node.kind is Kind.BOOL and (left, right) != (None, None):
            known, other = (first, last) if right is None else (last, first)
            return other if _scalar(known) == (op is Op.AND) else known
    return node


def _is_outer_product(node: Node) -> bool:
    return node.op is Op.MUL and all(1 < factor.size < node.size for factor in node.args)


def _has_exact_reciprocal(number: float) -> bool:
    mantissa, exponent = math.frexp(number)
    return abs(mantissa) == 0.5 and abs(exponent) < 64


def _view(node: Node) -> Node:
    (source,) = node.args
    if (smallest := _compact(source)).size == 1:
        if smallest.op is Op.CONST or node.size > 1:
            return build.broadcast(build.reshape(smallest, ()), node.shape)
        return build.reshape(smallest, node.shape)
    match node.op:
        case Op.RESHAPE if source.op is Op.CONST:
            return build.constant(source.literal.reshape(node.shape))
        case Op.RESHAPE:
            return build.reshape(source, node.shape)
        case Op.BROADCAST if smallest.size == node.size:
            return build.reshape(smallest, node.shape)
        case Op.BROADCAST:
            return build.broadcast(smallest, node.shape)
        case Op.TRANSPOSE if source.op is Op.TRANSPOSE:
            return build.transpose(source.args[0], [source.attr[axis] for axis in node.attr])
        case Op.SLICE if source.op is Op.CONCAT and source.attr == node.attr[0]:
            axis, start, stop = node.attr
            for part in source.args:
                if start >= 0 and stop <= part.shape[axis]:
                    return build.narrow(part, axis, start, stop)
                start, stop = start - part.shape[axis], stop - part.shape[axis]
    return node
