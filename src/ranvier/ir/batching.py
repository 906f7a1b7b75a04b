"""Turn a program for one trial into one for many at once, along a new leading axis.

A convolution wants that axis last, where it fills vectors whatever the size of an image. What
follows one keeps it there for as long as it can, and so does the gradient.
"""

from collections.abc import Callable, Collection, Sequence

from ranvier.ir import build, control, lanes
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import CONVOLUTIONS, ELEMENTWISE, VIEWS, Kind, Op

Nodes = Sequence[Node]


def batched(program: Program, args: Nodes, mapped: Collection[int], size: int) -> list[Node]:
    """The outputs for each of ``size`` rows of the mapped arguments; the others are shared."""
    new = dict(zip(program.inputs, args, strict=True))
    varying = {program.inputs[position] for position in mapped}
    looped: dict[Node, list[Node]] = {}
    trailing: dict[Node, Node] = {}
    for node in program.nodes:
        if node.op is Op.INPUT:
            continue
        if varying.isdisjoint(node.args):
            new[node] = node.on([new[arg] for arg in node.args])
            continue
        varying.add(node)
        if node.op is Op.RESULT:
            new[node] = looped[node.args[0]][node.attr]
            continue
        call = _Call(node, [new[arg] for arg in node.args], [a in varying for a in node.args], size)
        if node.kind is Kind.TUPLE:
            looped[node] = call.row_by_row()
        elif node.op in CONVOLUTIONS or (
            _can_trail(call) and any(a in trailing for a in node.args)
        ):
            args = [
                trailing[old] if old in trailing else build.first_axis_last(x) if varies else x
                for old, x, varies in zip(node.args, call.args, call.varies, strict=True)
            ]
            trailing[node] = _with_axis_last(node, args, (*call.varies,), size)
            new[node] = build.last_axis_first(trailing[node])
        else:
            new[node] = _elementwise(call) if node.op in ELEMENTWISE else _RULES[node.op](call)
    return [
        new[output] if output in varying else build.broadcast(new[output], (size, *output.shape))
        for output in program.outputs
    ]


class _Call:
    """A node, with its arguments as they are in the batched graph."""

    def __init__(self, node: Node, args: list[Node], varies: list[bool], size: int) -> None:
        self.node, self.args, self.varies, self.size = node, args, varies, size
        self.shape = (size, *node.shape)
        self.mapped = [position for position, flag in enumerate(varies) if flag]

    def spread(self, position: int) -> Node:
        """An argument with the leading axis, whether it varies or not."""
        return build.broadcast(self.args[position], (self.size, *self.node.args[position].shape))

    def aligned(self, position: int) -> Node:
        """An argument, ready to broadcast against the batched result."""
        if not self.varies[position]:
            return self.args[position]
        shape = self.node.args[position].shape
        units = (1,) * (self.node.ndim - len(shape))
        return build.reshape(self.args[position], (self.size, *units, *shape))

    def row_by_row(self) -> list[Node]:
        """The results from a scan over the rows, for ops with no better rule."""

        def step(_: list[Node], rows: list[Node]) -> tuple[Nodes, Nodes]:
            given = dict(zip(self.mapped, rows, strict=True))
            result = self.node.on([given.get(at, arg) for at, arg in enumerate(self.args)])
            return [], result.results() if result.kind is Kind.TUPLE else [result]

        return control.scan(step, [], [self.args[position] for position in self.mapped])[1]


def _can_trail(call: _Call) -> bool:
    op = call.node.op
    if op is Op.GATHER:
        return not call.varies[1]
    if op is Op.CUSTOM_GRADIENT:
        return all(call.varies[: 1 + len(call.node.bodies[0].outputs)])
    return op in ELEMENTWISE or op in VIEWS or op in (Op.CONCAT, Op.REDUCE, Op.STOP_GRADIENT)


def _with_axis_last(node: Node, args: list[Node], varies: tuple[bool, ...], size: int) -> Node:
    if node.op is Op.STOP_GRADIENT:
        return node.on(args)
    if node.op is not Op.CUSTOM_GRADIENT:
        return lanes.in_lanes(node, args, varies, size)
    wide = lanes.across_lanes(node.bodies[0], (True, *varies), size)
    count = len(wide.outputs)

    def backward(*values: Node) -> Nodes:
        found = zip(wide.program(*values, *args[1 + count :]), wide.outputs, strict=True)
        return [x if has else build.broadcast(x[..., None], (*x.shape, size)) for x, has in found]

    return control.custom_gradient(args[0], args[1 : 1 + count], backward)


def _elementwise(call: _Call) -> Node:
    return call.node.on([call.aligned(position) for position in range(len(call.args))])


def _matmul(call: _Call) -> Node:
    left, right = call.args
    if call.varies == [False, True]:
        return (right.transpose(0, 2, 1) @ left.T).transpose(0, 2, 1)
    return left @ right


def _gather(call: _Call) -> Node:
    table, indices = call.args
    return call.row_by_row()[0] if call.varies[0] else build.gather(table, indices)


def _custom_gradient(call: _Call) -> Node:
    (body,) = call.node.bodies
    count = len(body.outputs)

    def backward(gradient: Node, value: Node, *inputs: Node) -> Nodes:
        args = [gradient, value, *inputs, *call.args[1 + count :]]
        found = batched(body, args, {0, 1, *(position + 1 for position in call.mapped)}, call.size)
        return [
            part if varies else part.sum(0)
            for part, varies in zip(found, call.varies[1:], strict=False)
        ]

    return control.custom_gradient(call.spread(0), call.args[1 : 1 + count], backward)


_RULES: dict[Op, Callable[[_Call], Node]] = {
    Op.RESHAPE: lambda c: build.reshape(c.args[0], c.shape),
    Op.TRANSPOSE: lambda c: build.transpose(c.args[0], (0, *(axis + 1 for axis in c.node.attr))),
    Op.BROADCAST: lambda c: build.broadcast(c.aligned(0), c.shape),
    Op.SLICE: lambda c: build.narrow(c.args[0], c.node.attr[0] + 1, *c.node.attr[1:]),
    Op.CONCAT: lambda c: build.concatenate(map(c.spread, range(len(c.args))), c.node.attr + 1),
    Op.REDUCE: lambda c: build.reduce(c.node.attr[0], c.args[0], c.node.attr[1] + 1, True),
    Op.MATMUL: _matmul,
    Op.GATHER: _gather,
    Op.SCATTER: lambda c: c.row_by_row()[0],
    Op.SCATTER_ADD: lambda c: c.row_by_row()[0],
    Op.STOP_GRADIENT: lambda c: build.stop_gradient(c.args[0]),
    Op.CUSTOM_GRADIENT: _custom_gradient,
}
