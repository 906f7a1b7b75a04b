"""Keep in a scan only the work that one step passes to the next, and batch the rest."""

from collections.abc import Sequence

from ranvier.ir import control
from ranvier.ir.batching import batched
from ranvier.ir.node import Node, Program, dependents, placeholder, substitute, walk
from ranvier.ir.ops import Kind, Op

Nodes = Sequence[Node]


def split_scan(
    step: control.Step, carries: Nodes, sequences: Nodes, length: int
) -> tuple[list[Node], list[Node]]:
    """What ``scan`` gives, with batched work before and after a shorter loop."""
    if length == 1:
        return control.scan(step, carries, sequences, length=1)
    state = [placeholder(carry.type) for carry in carries]
    rows = [placeholder(sequence[0].type) for sequence in sequences]
    following, given = step(state, rows)
    outputs = [*following, *given]
    by_row = {*rows, *dependents(outputs, rows)}
    by_state = {*state, *dependents(outputs, state)}
    needed = set(walk(following, lambda node: node not in by_state))
    inside = {n for n in by_state if n in needed or (n.op is Op.RESULT and n.args[0] in needed)}
    inside.update(state)

    def read_by(nodes: Nodes, within: set[Node]) -> list[Node]:
        return [node for node in walk(nodes, within.__contains__) if node in within]

    passed = read_by(given, inside)
    drives = [
        n for n in read_by([*following, *passed], by_row - by_state) if n.kind is not Kind.TUPLE
    ]
    # A stack of matrices would cost more memory than batching saves time.
    if any(sum(extent > 1 for extent in n.shape) > 1 for n in (*drives, *passed)):
        return control.scan(step, carries, sequences, length=length)

    def inner(now: list[Node], current: list[Node]) -> tuple[Nodes, Nodes]:
        known = dict(zip([*state, *drives], [*now, *current], strict=True))
        found = substitute([*following, *passed], known)
        return found[: len(state)], found[len(state) :]

    stacks = dict(zip(rows, sequences, strict=True))
    last, kept = control.scan(inner, carries, _mapped(drives, stacks, length), length=length)
    return last, _mapped(given, stacks | dict(zip(passed, kept, strict=True)), length)


def _mapped(outputs: Nodes, stacks: dict[Node, Node], length: int) -> list[Node]:
    """The outputs for every row of some stacks, each of which stands for a node."""
    stand_ins = {node: placeholder(node.type) for node in stacks}
    bodies, captured = control.close([*stand_ins.values()], substitute(outputs, stand_ins))
    body: Program = bodies[0]
    return batched(body, [*stacks.values(), *captured], range(len(stacks)), length)
