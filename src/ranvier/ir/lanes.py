"""Turn a program for one member into one for several, along a new trailing axis.

The last axis is the one that vectors run along. With a member in each lane, every instruction does
a full vector's work however narrow the tensors are, and no sum ever crosses lanes.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.errors import ProgramError
from ranvier.ir import build, control
from ranvier.ir.callback import callbacks
from ranvier.ir.node import Node, Program, placeholder
from ranvier.ir.ops import ANY, CONVOLUTIONS, ELEMENTWISE, KERNELS, MARKS, ROLES, Kind, Op, Type
from ranvier.ir.queueing import queued_while

Nodes = Sequence[Node]
Flags = tuple[bool, ...]

# A sum of up to this many terms is written out, and so fuses with the work around it.
_LONGEST_UNROLLED = 16


class Widened(NamedTuple):
    """A program, and which of its inputs and outputs have the members' axis."""

    program: Program
    inputs: Flags
    outputs: Flags


def across_lanes(
    program: Program,
    varies: Sequence[bool],
    width: int,
    feeds: Sequence[tuple[int, int]] = (),
    at_once: int = 0,
) -> Widened:
    """The program for ``width`` members, which differ in the flagged inputs and share the others.

    ``feeds`` pairs outputs with the inputs that they become in the next call: such an input gets
    the axis if its output does. Marks for the gradient are dropped, so differentiate first.
    With ``at_once``, a while loop that members leave at different trips takes so many at a time.
    """
    for callback in callbacks(program):
        raise ProgramError(f"{callback} runs as Python, which takes one member at a time")
    return _widened(program, _settled(program, tuple(varies), feeds), width, (), at_once)


def _settled(program: Program, varies: Flags, feeds: Sequence[tuple[int, int]]) -> Flags:
    while True:
        outputs = _output_flags(program, varies)
        fed = {target for source, target in feeds if outputs[source] and not varies[target]}
        if not fed:
            return varies
        varies = tuple(flag or position in fed for position, flag in enumerate(varies))


def _varying(program: Program, varies: Flags) -> set[Node]:
    found = {node for node, flag in zip(program.inputs, varies, strict=True) if flag}
    items: dict[Node, Flags] = {}
    for node in program.nodes:
        flags = tuple(arg in found for arg in node.args)
        if node.kind is Kind.TUPLE and any(flags):
            items[node] = _item_flags(node, flags)
        if node.op is Op.RESULT:
            is_varying = flags[0] and items[node.args[0]][node.attr]
        else:
            is_varying = flags[0] if node.op in MARKS else any(flags)
        if is_varying:
            found.add(node)
    return found


@functools.lru_cache(256)
def _output_flags(program: Program, varies: Flags) -> Flags:
    found = _varying(program, varies)
    return tuple(output in found for output in program.outputs)


def _loop_flags(node: Node, varies: Flags) -> Flags:
    """Which arguments of a loop's body vary. A carry does if any trip makes it."""
    carries = node.attr.carries if node.op is Op.SCAN else len(node.item_types)
    flags = _settled(node.bodies[0], varies, [(at, at) for at in range(carries)])
    # Members that stop at different trips differ in every carry.
    return (True,) * carries + flags[carries:] if node.op is Op.WHILE and flags[0] else flags


def _item_flags(node: Node, varies: Flags) -> Flags:
    count = len(node.item_types)
    if node.op is Op.FOREIGN or (node.op is Op.COND and varies[0]):
        return (True,) * count
    if node.op is Op.COND:
        return tuple(map(operator.or_, *(_output_flags(body, varies[1:]) for body in node.bodies)))
    flags = _loop_flags(node, varies)
    carries = node.attr.carries if node.op is Op.SCAN else count
    return flags[:carries] + _output_flags(node.bodies[0], flags)[carries:]


@functools.lru_cache(256)
def _widened(
    program: Program, varies: Flags, width: int, forced: Flags, at_once: int = 0
) -> Widened:
    """The pass itself. An output that is ``forced`` gets the axis even if members share it."""
    varying = _varying(program, varies)
    new = {
        node: placeholder(Type((*node.shape, width), node.kind) if flag else node.type)
        for node, flag in zip(program.inputs, varies, strict=True)
    }
    items: dict[Node, Nodes] = {}
    for node in program.nodes:
        if node.op is Op.INPUT:
            continue
        if node.op is Op.RESULT:
            new[node] = items[node.args[0]][node.attr]
            continue
        args, flags = [new[arg] for arg in node.args], tuple(arg in varying for arg in node.args)
        if node.op in MARKS:
            new[node] = args[0]
        elif node.kind is Kind.TUPLE:
            call = _Call(node, args, flags, width, at_once)
            items[node] = _TUPLE_RULES[node.op](call) if any(flags) else node.on(args).results()
        elif not any(flags):
            new[node] = node.on(args)
        else:
            new[node] = in_lanes(node, args, flags, width)
    forced += (False,) * (len(program.outputs) - len(forced))
    pairs = list(zip(program.outputs, forced, strict=True))
    outputs = [
        _repeated(new[x], width) if must and x not in varying else new[x] for x, must in pairs
    ]
    result = Program([new[node] for node in program.inputs], outputs)
    return Widened(result, varies, tuple(must or x in varying for x, must in pairs))


def in_lanes(node: Node, args: list[Node], varies: Flags, width: int) -> Node:
    """A tensor for all members, from arguments of which the flagged ones have their axis."""
    call = _Call(node, args, varies, width, 0)
    return _elementwise(call) if node.op in ELEMENTWISE else _RULES[node.op](call)


def _repeated(x: Node, width: int) -> Node:
    return build.broadcast(build.reshape(x, (*x.shape, 1)), (*x.shape, width))


class _Call(NamedTuple):
    """A node, with its arguments as they are in the widened graph."""

    node: Node
    args: list[Node]
    varies: Flags
    width: int
    at_once: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.node.shape, self.width)

    def aligned(self, position: int) -> Node:
        """An argument with a last axis that broadcasts against the members'."""
        x = self.args[position]
        return x if self.varies[position] else build.reshape(x, (*x.shape, 1))

    def spread(self, position: int) -> Node:
        """An argument with the members' axis, whether it varies or not."""
        x = self.args[position]
        return x if self.varies[position] else _repeated(x, self.width)

    def fitting(self, flags: Flags) -> list[Node]:
        """The arguments, with the axis on those that are flagged."""
        return [self.spread(at) if flag else self.args[at] for at, flag in enumerate(flags)]


def _elementwise(call: _Call) -> Node:
    return call.node.on([call.aligned(at) if x.shape else x for at, x in enumerate(call.args)])


def _total(terms: Nodes) -> Node:
    return functools.reduce(operator.add, terms)


def _matmul(call: _Call) -> Node:
    left, right = call.aligned(0), call.aligned(1)
    depth = len(right)
    if depth <= _LONGEST_UNROLLED:
        return _total([left[:, at : at + 1] * right[at : at + 1] for at in range(depth)])
    return build.reduce(Op.ADD, left[:, :, None] * right, 1)


def _convolution(call: _Call) -> Node:
    """Members that share their kernels are more of the batch. Otherwise they are more groups."""
    op, window, roles = call.node.op, call.node.attr, ROLES[call.node.op]
    if call.varies == (True, False) and roles[1] == KERNELS:
        x, kernels = call.args
        return Node(op, (x.reshape(*x.shape[:3], -1), kernels), window).reshape(call.shape)
    grouped = []
    for at, role in enumerate(roles[:2]):
        x = call.spread(at)
        if role == KERNELS:
            grouped.append(x.transpose(0, 1, 2, 4, 3).reshape(*x.shape[:3], -1))
        else:
            grouped.append(build.last_axis_first(x).reshape(-1, *x.shape[1:4]))
    found = Node(op, grouped, window._replace(groups=window.groups * call.width))
    if roles[2] == KERNELS:
        return found.reshape(*found.shape[:3], call.width, -1).transpose(0, 1, 2, 4, 3)
    return build.first_axis_last(found.reshape(call.width, *call.node.shape))


def _end_to_end(call: _Call) -> tuple[Node, Node]:
    """The members' tables as one, and where each member's indices point in it, members first."""
    rows = call.node.args[0].shape[0]
    if rows == ANY:
        raise ProgramError("members cannot differ in both a table of open length and its indices")
    table = build.last_axis_first(call.spread(0))
    indices = build.clip(call.args[1], 0, rows - 1) + rows * np.arange(call.width)
    return table.reshape(-1, *table.shape[2:]), build.last_axis_first(indices)


def _gather(call: _Call) -> Node:
    table, indices = call.args
    if not call.varies[1]:
        return build.gather(table, indices)
    table, indices = (
        _end_to_end(call) if call.varies[0] else (table, build.last_axis_first(indices))
    )
    rows = build.gather(table, indices).reshape(call.width, -1).T
    # Gathering every row copies them side by side, once. As a view, each use would load by lanes.
    return build.gather(rows, np.arange(len(rows))).reshape(call.shape)


def _scatter(call: _Call) -> Node:
    if not call.varies[1]:
        return call.node.on(call.fitting((True, False, True)))
    rows, *rest = call.node.shape
    numbers = np.arange(rows).reshape(rows, *(1,) * len(rest), 1)
    is_chosen = build.clip(call.args[1], 0, rows - 1) == numbers
    return build.where(is_chosen, call.aligned(2), call.aligned(0))


def _scatter_add(call: _Call) -> Node:
    if not call.varies[1]:
        return call.node.on(call.fitting((True, False, True)))
    table, indices = _end_to_end(call)
    rows = build.last_axis_first(call.spread(2)).reshape(indices.size, *table.shape[1:])
    table = build.scatter_add(table, indices.ravel(), rows)
    return build.first_axis_last(table.reshape(call.width, *call.node.shape))


def _scan(call: _Call) -> Nodes:
    node, flags = call.node, _loop_flags(call.node, call.varies)
    body = _widened(node.bodies[0], flags, call.width, flags[: node.attr.carries], call.at_once)
    return Node(Op.SCAN, call.fitting(flags), node.attr, [body.program]).results()


def _while(call: _Call) -> Nodes:
    """The loop goes on while any member's does. Those that have stopped keep their carries."""
    node, flags = call.node, _loop_flags(call.node, call.varies)
    count, args = len(node.item_types), call.fitting(flags)
    if flags[0] and 0 < call.at_once < call.width:
        body = _widened(node.bodies[0], flags, call.at_once, flags[:count]).program
        return queued_while(body, call.args, call.varies, call.width, node.attr)
    body = _widened(node.bodies[0], flags, call.width, flags[:count], call.at_once).program
    if not flags[0]:
        return Node(Op.WHILE, args, node.attr, [body]).results()

    def trip(carries: list[Node]) -> tuple[Node, Nodes]:
        pairs = zip(body(*carries, *args[count:]), carries, strict=True)
        following = [build.where(carries[0], new, old) for new, old in pairs]
        return following[0].any(), following

    return control.while_loop(trip, args[0].any(), args[:count], limit=node.attr)[1]


def _cond(call: _Call) -> Nodes:
    """Where members may disagree, a branch runs if any of them takes it."""
    forced = _item_flags(call.node, call.varies)
    bodies = [
        _widened(b, call.varies[1:], call.width, forced, call.at_once).program
        for b in call.node.bodies
    ]
    if not call.varies[0]:
        return Node(Op.COND, call.args, None, bodies).results()
    flag, *operands = call.args
    skipped = Program(bodies[0].inputs, [build.full(x.type) for x in bodies[0].outputs])
    then, otherwise = (
        Node(Op.COND, (taken.any(), *operands), None, (body, skipped)).results()
        for taken, body in zip((flag, ~flag), bodies, strict=True)
    )
    return [build.where(flag, *pair) for pair in zip(then, otherwise, strict=True)]


def _foreign(call: _Call) -> Nodes:
    raise ProgramError(f"{call.node.attr[0]} is torch code, which takes one member at a time")


_RULES: dict[Op, Callable[[_Call], Node]] = {
    Op.RESHAPE: lambda c: build.reshape(c.args[0], c.shape),
    Op.TRANSPOSE: lambda c: build.transpose(c.args[0], (*c.node.attr, c.node.ndim)),
    Op.BROADCAST: lambda c: build.broadcast(c.args[0], c.shape),
    Op.SLICE: lambda c: c.node.on(c.args),
    Op.CONCAT: lambda c: c.node.on(c.fitting((True,) * len(c.args))),
    Op.REDUCE: lambda c: c.node.on(c.args),
    Op.MATMUL: _matmul,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.SCATTER_ADD: _scatter_add,
}

_TUPLE_RULES = {Op.SCAN: _scan, Op.WHILE: _while, Op.COND: _cond, Op.FOREIGN: _foreign}
