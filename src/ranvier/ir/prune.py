"""Remove the carries, rows and operands of loops and branches that nothing uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ranvier.ir.node import Node, Program
from ranvier.ir.ops import ANY, CONTROL, Op


class _Slimmed(NamedTuple):
    """A control op cut down: the arguments and results that stay, by their old positions."""

    args: list[int]
    results: list[int]
    attr: object
    bodies: list[Program]


def prune(program: Program) -> Program:
    """An equal program with no dead work inside its loops and branches."""
    return _keeping(program, range(len(program.outputs)))


def _keeping(program: Program, positions: Iterable[int]) -> Program:
    outputs = [program.outputs[position] for position in positions]
    live = set(outputs)
    used: dict[Node, set[int]] = {}
    slimmed: dict[Node, _Slimmed] = {}
    for node in reversed(program.nodes):
        if node not in live:
            continue
        if node.op is Op.RESULT:
            used.setdefault(node.args[0], set()).add(node.attr)
        if node.op in CONTROL:
            slimmed[node] = (_branches if node.op is Op.COND else _loop)(node, used[node])
            live.update(node.args[position] for position in slimmed[node].args)
        else:
            live.update(node.args)

    new: dict[Node, Node] = {}
    for node in program.nodes:
        if node in slimmed:
            kept = slimmed[node]
            new[node] = Node(
                node.op, [new[node.args[at]] for at in kept.args], kept.attr, kept.bodies
            )
        elif node in live and node.op is Op.RESULT and node.args[0] in slimmed:
            (source,) = node.args
            new[node] = Node(Op.RESULT, (new[source],), slimmed[source].results.index(node.attr))
        elif node in live:
            new[node] = node.on([new[arg] for arg in node.args])
    return Program(program.inputs, [new[output] for output in outputs])


def _read(body: Program) -> set[int]:
    return {node.attr[0] for node in body.nodes if node.op is Op.INPUT}


def _taking(body: Program, positions: Sequence[int]) -> Program:
    return Program([body.inputs[position] for position in positions], body.outputs)


def _branches(node: Node, used: set[int]) -> _Slimmed:
    results = sorted(used)
    bodies = [_keeping(body, results) for body in node.bodies]
    read = sorted(_read(bodies[0]) | _read(bodies[1]))
    return _Slimmed(
        [0, *(at + 1 for at in read)], results, None, [_taking(b, read) for b in bodies]
    )


def _loop(node: Node, used: set[int]) -> _Slimmed:
    is_scan = node.op is Op.SCAN
    carries = node.attr.carries if is_scan else len(node.item_types)
    results = used if is_scan else used | {0}
    while True:
        body = _keeping(node.bodies[0], sorted(results))
        read = _read(body)
        needed = {position for position in read if position < carries}
        if needed <= results:
            break
        results = results | needed
    args = read | {position for position in results if position < carries}
    attr = node.attr
    if is_scan:
        sequences = set(range(carries, carries + attr.sequences))
        if attr.length == ANY and args.isdisjoint(sequences):
            args.add(carries)  # the first sequence still gives the length
        attr = attr._replace(
            carries=sum(at < carries for at in args), sequences=len(args & sequences)
        )
    return _Slimmed(sorted(args), sorted(results), attr, [_taking(body, sorted(args))])
