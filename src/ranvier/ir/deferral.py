"""Put off a loop's rank-one updates until the next step reads the matrix, to cross memory once.

Online learning ends each step with ``W -= column * row`` and begins the next with ``x @ W``. Here
the two factors are carried in place of the sum, so that a back end can update each weight and use
it while it is in a register. The last update is applied after the loop.
"""

from typing import NamedTuple

from ranvier.ir import build
from ranvier.ir.node import Node, Program, placeholder
from ranvier.ir.ops import ANY, Op

# Below this size a step waits for its arithmetic, and not for memory.
_FEWEST_WEIGHTS = 256


class _Update(NamedTuple):
    """The carry at ``position`` becomes ``op(carry, first * second)``."""

    position: int
    op: Op
    factors: tuple[Node, ...]

    def applied(self, matrix: Node, factors: list[Node]) -> Node:
        return Node(self.op, (matrix, Node(Op.MUL, factors)))


def defer_updates(program: Program) -> Program:
    """An equal program whose scans over steps defer what they can."""
    new: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}
    for node in program.nodes:
        if node.op is Op.RESULT and node.args[0] in results:
            new[node] = results[node.args[0]][node.attr]
            continue
        new[node] = node.on([new[arg] for arg in node.args])
        if node.op is Op.SCAN and (updates := _deferrable(node)):
            results[node] = _deferred(new[node], updates)
        elif node.op is Op.SCAN and node.attr.length == ANY:
            # The steps may be nested in a loop over intervals, which must not change their sums.
            bodies = [*map(defer_updates, node.bodies)]
            new[node] = Node(Op.SCAN, new[node].args, node.attr, bodies)
    return Program(program.inputs, [new[output] for output in program.outputs])


def _is_row_times(node: Node) -> bool:
    return node.op is Op.MATMUL and node.shape[0] == 1


def _deferrable(scan: Node) -> list[_Update]:
    (body,), updates = scan.bodies, []
    multiplied = {node.args[1] for node in body.nodes if _is_row_times(node)}
    for position in range(scan.attr.carries):
        matrix, following = body.inputs[position], body.outputs[position]
        if matrix not in multiplied or matrix.size < _FEWEST_WEIGHTS or 1 in matrix.shape:
            continue
        if following.op in (Op.ADD, Op.SUB) and following.args[0] is matrix:
            change = following.args[1]
            if change.op is Op.MUL and all(factor.size < matrix.size for factor in change.args):
                updates.append(_Update(position, following.op, change.args))
    return updates


def _deferred(scan: Node, updates: list[_Update]) -> list[Node]:
    """The results of a scan, from one that carries the factors of each update as well."""
    (body,), carries = scan.bodies, scan.attr.carries
    inputs = [placeholder(node.type) for node in body.inputs]
    new = dict(zip(body.inputs, inputs, strict=True))
    pending = [[placeholder(factor.type) for factor in update.factors] for update in updates]
    matrices = set()
    for update, factors in zip(updates, pending, strict=True):
        matrices.add(matrix := body.inputs[update.position])
        new[matrix] = update.applied(new[matrix], factors)
    for node in body.nodes:
        if _is_row_times(node) and node.args[1] in matrices:
            # As a sum over rows, the product can share the update's loop.
            row, matrix = (new[arg] for arg in node.args)
            new[node] = (row.T * matrix).sum(0, keepdims=True)
        elif node.op is not Op.INPUT:
            new[node] = node.on([new[arg] for arg in node.args])

    outputs = [new[output] for output in body.outputs]
    for update in updates:
        outputs[update.position] = new[body.inputs[update.position]]
    following = [new[factor] for update in updates for factor in update.factors]
    carried = [factor for factors in pending for factor in factors]
    step = Program([*carried, *inputs], [*following, *outputs])
    zeros = [build.full(factor.type) for factor in carried]
    layout = scan.attr._replace(carries=len(carried) + carries)
    found = Node(Op.SCAN, (*zeros, *scan.args), layout, (step,)).results()

    last, results = iter(found), found[len(carried) :]
    for update in updates:
        factors = [next(last) for _ in update.factors]
        results[update.position] = update.applied(results[update.position], factors)
    return results
