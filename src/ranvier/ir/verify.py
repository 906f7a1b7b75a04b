"""What makes a node well formed. Every node passes through here when it is made."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ranvier.errors import ProgramError
from ranvier.ir.ops import (
    ANY,
    CALLS,
    CONTROL,
    CONVOLUTIONS,
    ELEMENTWISE,
    IMAGES,
    KERNELS,
    RESULTS,
    ROLES,
    SIGNATURES,
    Kind,
    Op,
    Shape,
    Type,
)


class _Body(Protocol):
    """A program, as far as it is checked here."""

    @property
    def inputs(self) -> Sequence[_Node]: ...
    @property
    def outputs(self) -> Sequence[_Node]: ...


class _Node(Protocol):
    """A node, as far as it is checked here."""

    op: Op
    attr: Any
    shape: Shape
    kind: Kind
    item_types: tuple[Type, ...]

    @property
    def args(self) -> Sequence[_Node]: ...
    @property
    def bodies(self) -> Sequence[_Body]: ...
    @property
    def type(self) -> Type: ...


_TUPLE = Type((), Kind.TUPLE)
_FLAG = Type((), Kind.BOOL)
_BODIES = {Op.CUSTOM_GRADIENT: 1, Op.SCAN: 1, Op.WHILE: 1, Op.COND: 2}


def infer(node: _Node) -> Type:
    """The type of a node, or a ``ProgramError`` that says why it has none."""
    op = node.op
    try:
        _require(len(node.bodies) == _BODIES.get(op, 0), "it has the wrong number of bodies")
        for body in node.bodies:
            _require(
                all(ANY not in x.shape for x in body.outputs), "a body gives a run-time length"
            )
        for position, arg in enumerate(node.args):
            _require((arg.kind is Kind.TUPLE) == (op is Op.RESULT), "only a result reads a tuple")
            if arg.shape[:1] == (ANY,):
                is_table = op is Op.GATHER and position == 0
                _require(
                    is_table or op in CONTROL, "only a gather or a loop reads a run-time length"
                )
        return _elementwise(node) if op in ELEMENTWISE else _RULES[op](node, *node.args)
    except (ValueError, TypeError, IndexError) as error:
        operands = ", ".join(str(arg.type) for arg in node.args)
        raise ProgramError(f"cannot apply {op} to ({operands}): {error}") from None


def result_types(node: _Node) -> tuple[Type, ...]:
    """The types of the items of a tuple node."""
    if node.op in CALLS:
        return tuple(node.attr[1])
    types = _types(node.bodies[0].outputs)
    if node.op is not Op.SCAN:
        return types
    rows = types[node.attr.carries :]
    stacked = (Type((node.attr.length, *shape), kind) for shape, kind in rows)
    return (*types[: node.attr.carries], *stacked)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def _types(nodes: Sequence[_Node]) -> tuple[Type, ...]:
    return tuple(node.type for node in nodes)


def _extents(shape: Shape) -> Shape:
    _require(all(type(n) is int and n > 0 for n in shape), f"{shape} has an extent below 1")
    return shape


def _axis(x: _Node, axis: int) -> int:
    _require(0 <= axis < len(x.shape), f"there is no axis {axis}")
    return axis


def _resized(x: _Node, axis: int, extent: int) -> Type:
    return Type((*x.shape[: _axis(x, axis)], extent, *x.shape[axis + 1 :]), x.kind)


def _elementwise(node: _Node) -> Type:
    arity, accepts, gives = SIGNATURES[node.op]
    operands = node.args
    _require(len(operands) == arity, f"it takes {arity} operands")
    if node.op is Op.WHERE:
        _require(operands[0].kind is Kind.BOOL, "the condition must be boolean")
        operands = operands[1:]
    if node.op is Op.CAST:
        _require(node.attr in accepts and node.attr != operands[0].kind, "the kind must change")
        gives = Kind(node.attr)
    kind = operands[0].kind
    _require(kind in accepts and operands[-1].kind is kind, "the kinds do not fit")
    shapes = {arg.shape for arg in node.args if arg.shape}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    return Type(shape, gives or kind)


def _input(node: _Node) -> Type:
    shape, kind = node.attr[1]
    _extents(shape[1:] if shape[:1] == (ANY,) else shape)
    _require(kind is not Kind.TUPLE, "an input cannot be a tuple")
    return Type(shape, kind)


def _const(node: _Node) -> Type:
    data, (shape, kind) = node.attr
    size = math.prod(_extents(shape)) * kind.dtype().itemsize
    _require(len(data) == size, "the data does not fill the shape")
    return Type(shape, kind)


def _reshape(node: _Node, x: _Node) -> Type:
    _require(
        math.prod(_extents(node.attr)) == math.prod(x.shape),
        f"it does not fill the shape {node.attr}",
    )
    return Type(node.attr, x.kind)


def _transpose(node: _Node, x: _Node) -> Type:
    axes = list(range(len(x.shape)))
    _require(sorted(node.attr) == axes, f"{node.attr} is no order of its axes")
    return Type(tuple(x.shape[axis] for axis in node.attr), x.kind)


def _broadcast(node: _Node, x: _Node) -> Type:
    shape = _extents(node.attr)
    _require(np.broadcast_shapes(x.shape, shape) == shape, f"it does not broadcast to {shape}")
    return Type(shape, x.kind)


def _slice(node: _Node, x: _Node) -> Type:
    axis, start, stop = node.attr
    _require(0 <= start < stop <= x.shape[_axis(x, axis)], f"{start}:{stop} is empty or outside it")
    return _resized(x, axis, stop - start)


def _concat(node: _Node, *parts: _Node) -> Type:
    axis = node.attr
    _require(len({_resized(part, axis, 1) for part in parts}) == 1, "the other axes must agree")
    return _resized(parts[0], axis, sum(part.shape[axis] for part in parts))


def _reduce(node: _Node, x: _Node) -> Type:
    combine, axis = node.attr
    _require(combine in (Op.ADD, Op.MAX, Op.MIN), f"{combine} is not a reduction")
    _require(x.kind is not Kind.BOOL, "it must hold numbers")
    return _resized(x, axis, 1)


def _matmul(node: _Node, left: _Node, right: _Node) -> Type:
    _require(left.kind is right.kind is Kind.FLOAT, "both must hold floats")
    _require(len(left.shape) == len(right.shape) == 2, "both must be matrices")
    _require(left.shape[1] == right.shape[0], "the inner extents differ")
    return Type((left.shape[0], right.shape[1]))


def _convolution(node: _Node, first: _Node, second: _Node) -> Type:
    rows, columns, groups = node.attr
    _require(first.kind is second.kind is Kind.FLOAT, "both must hold floats")
    _require(len(first.shape) == len(second.shape) == 4, "both must have four axes")
    for span in (rows, columns):
        _extents((*span[:4], span.before + 1, span.after + 1, groups))
    is_back, batch = node.op is Op.CONVOLVE_BACK, first.shape[3]
    channels = second.shape[0] if is_back else first.shape[0] // groups
    filters = groups * (second.shape[0 if node.op is Op.CORRELATE else 3] // groups)
    shapes = {
        IMAGES: (channels * groups, rows.size, columns.size, batch),
        KERNELS: (channels, rows.kernel, columns.kernel, filters),
        RESULTS: _extents((filters, rows.positions, columns.positions, batch)),
    }
    *operands, shape = (shapes[role] for role in ROLES[node.op])
    _require([first.shape, second.shape] == operands, f"they do not fit {node.attr}")
    return Type(shape)


def _gather(node: _Node, table: _Node, indices: _Node) -> Type:
    _require(len(table.shape) > 0, "a scalar has no rows")
    _require(
        indices.kind is Kind.INT and len(indices.shape) <= 1, "indices must be an int or a vector"
    )
    return Type((*indices.shape, *table.shape[1:]), table.kind)


def _scatter(node: _Node, table: _Node, indices: _Node, rows: _Node) -> Type:
    _require(_gather(node, table, indices) == rows.type, "the rows do not fit the table")
    if node.op is Op.SCATTER:
        _require(len(indices.shape) == 0, "it replaces one row at a time")
    else:
        _require(table.kind is not Kind.BOOL, "it must hold numbers")
    return table.type


def _custom_gradient(node: _Node, value: _Node, *others: _Node) -> Type:
    (body,) = node.bodies
    _require(_types(body.inputs) == _types((value, value, *others)), "the body takes other types")
    gradients = _types(body.outputs)
    _require(gradients == _types(others[: len(gradients)]), "each gradient must fit its input")
    return value.type


def _scan(node: _Node, *args: _Node) -> Type:
    (body,), (carries, sequences, length, _) = node.bodies, node.attr
    _require(length > 0 or (length == ANY and sequences > 0), "it needs a length")
    _require(0 <= carries <= carries + sequences <= len(args), "it has too few arguments")
    wanted = list(_types(args))
    for position in range(carries, carries + sequences):
        shape, kind = wanted[position]
        _require(shape[:1] == (length,), f"each sequence must have {length} rows")
        wanted[position] = Type(shape[1:], kind)
    _require(list(_types(body.inputs)) == wanted, "the body takes other types")
    _require(_types(body.outputs[:carries]) == _types(args[:carries]), "a carry changes type")
    return _TUPLE


def _while(node: _Node, *args: _Node) -> Type:
    (body,) = node.bodies
    _require(0 < node.attr < 2**63, "it needs a limit on its trips")
    _require(body.outputs[0].type == _FLAG, "the first carry must be a flag")
    _require(_types(body.inputs) == _types(args), "the body takes other types")
    _require(_types(body.outputs) == _types(args[: len(body.outputs)]), "a carry changes type")
    return _TUPLE


def _cond(node: _Node, flag: _Node, *operands: _Node) -> Type:
    then, otherwise = node.bodies
    _require(flag.type == _FLAG, "the condition must be one flag")
    _require(
        _types(then.inputs) == _types(otherwise.inputs) == _types(operands),
        "a branch takes other types",
    )
    _require(_types(then.outputs) == _types(otherwise.outputs), "the branches give different types")
    return _TUPLE


def _callback(node: _Node, number: _Node, flag: _Node, *args: _Node) -> Type:
    _require(number.type == Type((), Kind.INT), "it needs the number of the call")
    _require(flag.type == _FLAG, "the condition must be one flag")
    return _TUPLE


def _result(node: _Node, source: _Node) -> Type:
    _require(node.attr >= 0, "the position is negative")
    position: int = node.attr
    return source.item_types[position]


_RULES: dict[Op, Callable[..., Any]] = {
    Op.INPUT: _input,
    Op.CONST: _const,
    Op.RESHAPE: _reshape,
    Op.TRANSPOSE: _transpose,
    Op.BROADCAST: _broadcast,
    Op.SLICE: _slice,
    Op.CONCAT: _concat,
    Op.REDUCE: _reduce,
    Op.MATMUL: _matmul,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.SCATTER_ADD: _scatter,
    Op.STOP_GRADIENT: lambda node, x: x.type,
    Op.CUSTOM_GRADIENT: _custom_gradient,
    Op.SCAN: _scan,
    Op.WHILE: _while,
    Op.COND: _cond,
    Op.FOREIGN: lambda node, *args: _TUPLE,
    Op.CALLBACK: _callback,
    Op.RESULT: _result,
}
