"""Reverse-mode differentiation, from IR to IR. Slopes at kinks and ties are torch's."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from ranvier.errors import GradientError
from ranvier.ir import build, control
from ranvier.ir.build import apply, where
from ranvier.ir.node import Node, Program, dependents, placeholder, substitute
from ranvier.ir.ops import CONVOLUTIONS, ROLES, Kind, Op

Nodes = Sequence[Node]
Gradients = Sequence[Node | None]


def gradients(outputs: Nodes, seeds: Nodes, inputs: Nodes) -> list[Node]:
    """The gradient of ``sum(output * seed)`` over all outputs, with respect to each input."""
    active = {node for node in inputs if node.kind is Kind.FLOAT}
    order = []
    for node in dependents(outputs, active):
        is_smooth = node.kind in (Kind.FLOAT, Kind.TUPLE) and node.op not in _FLAT
        if is_smooth and not active.isdisjoint(_sources(node)):
            active.add(node)
            order.append(node)

    totals: dict[Node, Node] = {}
    items: dict[Node, dict[int, Node]] = {}

    def add(nodes: Nodes, parts: Gradients) -> None:
        for node, part in zip(nodes, parts, strict=False):
            if part is not None and node in active:
                part = _sum_to(part, node)
                totals[node] = totals[node] + part if node in totals else part

    add(outputs, seeds)
    for node in reversed(order):
        if node in items:
            if node.op not in _TUPLE_RULES:
                raise GradientError(_refusal(node))
            wanted = [position for position, arg in enumerate(node.args) if arg in active]
            parts = _TUPLE_RULES[node.op](node, items[node], wanted)
            add([node.args[position] for position in wanted], parts)
        elif node in totals and node.op is Op.RESULT:
            items.setdefault(node.args[0], {})[node.attr] = totals[node]
        elif node in totals:
            add(node.args, _RULES[node.op](node, totals[node], *node.args))
    return [totals[node] if node in totals else build.full(node.type) for node in inputs]


def _sources(node: Node) -> Nodes:
    """The arguments that a gradient can reach."""
    if node.op is Op.CUSTOM_GRADIENT:
        return node.args[1 : 1 + len(node.bodies[0].outputs)]
    return node.args


def _sum_to(gradient: Node, operand: Node) -> Node:
    """Undo the broadcasting of an operand."""
    padded = (1,) * (gradient.ndim - operand.ndim) + operand.shape
    axes = [axis for axis, extent in enumerate(gradient.shape) if extent > padded[axis]]
    return build.reshape(build.reduce(Op.ADD, gradient, axes, keepdims=True), operand.shape)


def _share(g: Node, tied: Node, beaten: Node) -> Node:
    return where(beaten, 0.0, where(tied, g * 0.5, g))


def _power(y: Node, g: Node, base: Node, exponent: Node) -> Gradients:
    by_base = where(exponent == 0, 0.0, g * (exponent * apply(Op.POW, base, exponent - 1)))
    return by_base, g * where((base == 0) & (exponent >= 0), 0.0, y * build.log(base))


def _reduce(y: Node, g: Node, x: Node) -> Gradients:
    combine, axis = y.attr
    if combine is Op.ADD:
        return (build.broadcast(g, x.shape),)
    winners = build.cast(x == y, Kind.FLOAT)
    return (winners * (g / winners.sum(axis, keepdims=True)),)


def _concat(y: Node, g: Node, *parts: Node) -> Iterator[Node]:
    start = 0
    for part in parts:
        yield build.narrow(g, y.attr, start, start + part.shape[y.attr])
        start += part.shape[y.attr]


def _slice(y: Node, g: Node, x: Node) -> Gradients:
    axis, start, stop = y.attr
    return (build.pad(g, axis, start, x.shape[axis] - stop),)


def _scatter(y: Node, g: Node, table: Node, index: Node, row: Node) -> Gradients:
    return build.scatter(g, index, build.full(row.type)), None, build.gather(g, index)


def _convolution(y: Node, g: Node, *args: Node) -> Gradients:
    """The gradient of each operand is the op that gives its role, with ``g`` in the result's."""
    known = dict(zip(ROLES[y.op], (*args, g), strict=True))
    giving = {roles[-1]: op for op, roles in ROLES.items()}
    ops = [giving[role] for role in ROLES[y.op][:2]]
    return [Node(op, [known[role] for role in ROLES[op][:2]], y.attr) for op in ops]


_FLAT = {Op.STOP_GRADIENT, Op.FLOOR, Op.ROUND, Op.TWO_TO, Op.EXPONENT}

# Each rule takes the node, its gradient and its arguments.
_RULES: dict[Op, Callable[..., Gradients]] = {
    Op.NEG: lambda y, g, x: (-g,),
    Op.ABS: lambda y, g, x: (g * where(x > 0, 1.0, where(x < 0, -1.0, 0.0)),),
    Op.SQRT: lambda y, g, x: (g / (2 * y),),
    Op.EXP: lambda y, g, x: (g * y,),
    Op.EXPM1: lambda y, g, x: (g * (y + 1),),
    Op.LOG: lambda y, g, x: (g / x,),
    Op.LOG1P: lambda y, g, x: (g / (x + 1),),
    Op.TANH: lambda y, g, x: (g * (1 - y * y),),
    Op.LOGISTIC: lambda y, g, x: (g * (y * (1 - y)),),
    Op.ERF: lambda y, g, x: (g * (2 / math.sqrt(math.pi) * build.exp(-(x * x))),),
    Op.SIN: lambda y, g, x: (g * apply(Op.COS, x),),
    Op.COS: lambda y, g, x: (-(g * apply(Op.SIN, x)),),
    Op.ATAN: lambda y, g, x: (g / (x * x + 1),),
    Op.ADD: lambda y, g, a, b: (g, g),
    Op.SUB: lambda y, g, a, b: (g, -g),
    Op.MUL: lambda y, g, a, b: (g * b, g * a),
    Op.DIV: lambda y, g, a, b: (g / b, -(g * (y / b))),
    Op.POW: _power,
    Op.MAX: lambda y, g, a, b: (_share(g, a == b, a < b), _share(g, a == b, b < a)),
    Op.MIN: lambda y, g, a, b: (_share(g, a == b, b < a), _share(g, a == b, a < b)),
    Op.WHERE: lambda y, g, flag, a, b: (None, where(flag, g, 0.0), where(flag, 0.0, g)),
    Op.RESHAPE: lambda y, g, x: (build.reshape(g, x.shape),),
    Op.TRANSPOSE: lambda y, g, x: (g.transpose([y.attr.index(axis) for axis in range(x.ndim)]),),
    Op.BROADCAST: lambda y, g, x: (g,),
    Op.SLICE: _slice,
    Op.CONCAT: lambda *args: list(_concat(*args)),
    Op.REDUCE: _reduce,
    Op.MATMUL: lambda y, g, a, b: (g @ b.T, a.T @ g),
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    Op.GATHER: lambda y, g, table, rows: (build.scatter_add(build.full(table.type), rows, g),),
    Op.SCATTER: _scatter,
    Op.SCATTER_ADD: lambda y, g, table, indices, rows: (g, None, build.gather(g, indices)),
    Op.CUSTOM_GRADIENT: lambda y, g, *args: (None, *y.bodies[0](g, *args)),
}


def _pull_back(
    body: Program,
    args: Nodes,
    seeds: dict[int, Node],
    wanted: list[int],
    known: Mapping[int, Node] | None = None,
) -> list[Node]:
    """The gradients of some of a body's arguments. It is recomputed, but for ``known`` outputs."""
    # Stand-ins keep apart arguments that happen to be the same node.
    inputs = [placeholder(arg.type) for arg in args]
    outputs = body(*inputs)
    found = gradients(
        [outputs[position] for position in seeds],
        list(seeds.values()),
        [inputs[position] for position in wanted],
    )
    computed = set(dependents(outputs, inputs))
    kept = {outputs[at]: value for at, value in (known or {}).items() if outputs[at] in computed}
    return substitute(found, kept | dict(zip(inputs, args, strict=True)))


def _cond(node: Node, seeds: dict[int, Node], wanted: list[int]) -> Gradients:
    flag, *operands = node.args

    def backward(body: Program) -> Callable[..., Nodes]:
        def branch(*values: Node) -> Nodes:
            inner = dict(zip(seeds, values[len(operands) :], strict=True))
            return _pull_back(body, values[: len(operands)], inner, [at - 1 for at in wanted])

        return branch

    then, otherwise = map(backward, node.bodies)
    return control.cond(flag, then, otherwise, [*operands, *seeds.values()])


def _scan(node: Node, seeds: dict[int, Node], wanted: list[int]) -> Gradients:
    """Walk the steps backwards, from the carries that each began with and the rows that it gave."""
    (body,), (carries, sequences, length, reverse) = node.bodies, node.attr
    first_captured = carries + sequences
    flowing = [at for at in range(carries) if node.args[at].kind is Kind.FLOAT]
    stacked = [at for at in wanted if carries <= at < first_captured]
    summed = [at for at in wanted if at >= first_captured]
    seeded = [at for at in seeds if at >= carries]
    given = node.results()[carries:]
    products: list[int] = []

    def step(totals: list[Node], rows: list[Node]) -> tuple[Nodes, Nodes]:
        inner = dict(zip(flowing, totals, strict=False))
        inner.update(zip(seeded, rows[first_captured:], strict=False))
        args = [*rows[:first_captured], *node.args[first_captured:]]
        known = dict(enumerate(rows[len(rows) - len(given) :], carries))
        positions = [*flowing, *summed, *stacked]
        found = dict(zip(positions, _pull_back(body, args, inner, positions, known), strict=True))
        # Outer products are not added up here. Their factors are kept, for one product afterwards.
        products.extend(at for at in summed if _is_outer_product(found[at]))
        sums = [
            total if at in products else total + found[at]
            for at, total in zip(summed, totals[len(flowing) :], strict=True)
        ]
        factors = [factor.ravel() for at in products for factor in found[at].args]
        return [*(found[at] for at in flowing), *sums], [*(found[at] for at in stacked), *factors]

    start = [seeds[at] if at in seeds else build.full(node.args[at].type) for at in flowing]
    start += [build.full(node.args[at].type) for at in summed]
    rows = [*_history(node), *node.args[carries:first_captured], *(seeds[at] for at in seeded)]
    rows += given
    totals, stacks = control.scan(step, start, rows, length=length, reverse=not reverse)
    found = dict(zip([*flowing, *summed, *stacked], [*totals, *stacks], strict=False))
    factors = iter(stacks[len(stacked) :])
    found |= {at: next(factors).T @ next(factors) for at in products}
    return [found[at] for at in wanted]


def _is_outer_product(node: Node) -> bool:
    return node.op is Op.MATMUL and node.args[0].shape[1] == 1


def _history(scan: Node) -> list[Node]:
    """The carries at the start of every step of a scan."""
    (body,), carries = scan.bodies, scan.attr.carries
    state = body.inputs[:carries]
    kept = {row: position for position, row in enumerate(body.outputs) if position >= carries}
    if all(carry in kept for carry in state):
        return [Node(Op.RESULT, (scan,), kept[carry]) for carry in state]
    keeping = Program(body.inputs, [*body.outputs[:carries], *state])
    return Node(Op.SCAN, scan.args, scan.attr, (keeping,)).results()[carries:]


# Each rule takes the node, its items' gradients, and the positions of the arguments to give.
_TUPLE_RULES = {Op.SCAN: _scan, Op.COND: _cond}


def _refusal(node: Node) -> str:
    if node.op is not Op.CALLBACK:
        return _REFUSALS[node.op]
    callback = node.attr[0]
    return (
        f"a gradient cannot pass through {callback}, which runs as Python ({callback.reason}); "
        "write it so that it can be traced, or give UserDefinedFunction a backward function"
    )


_REFUSALS = {
    Op.WHILE: (
        "a gradient cannot pass through a loop whose length depends on the data; give it a fixed "
        "length, as with conditions that count calls or passes in place of Threshold"
    ),
    Op.FOREIGN: "a gradient cannot pass through a foreign function; give it a custom gradient",
}
