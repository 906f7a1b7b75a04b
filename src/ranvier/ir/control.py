"""Ops that hold programs: loops, branches and custom gradients, traced from Python functions."""

from collections.abc import Callable, Sequence
from typing import Any

from ranvier.ir import build
from ranvier.ir.node import Node, Program, dependents, numbered_inputs, placeholder, walk
from ranvier.ir.ops import VIEWS, Op, Scan, Type

Nodes = Sequence[Node]
Step = Callable[[list[Node], list[Node]], tuple[Nodes, Nodes]]


def trace(function: Callable[..., Any], *types: Type) -> Program:
    """The program of a function that takes nodes of these types and gives one or several."""
    inputs = [placeholder(of) for of in types]
    result = function(*inputs)
    outputs = result if isinstance(result, list | tuple) else [result]
    return Program(inputs, [build.as_node(output) for output in outputs])


def close(inputs: Nodes, *branches: Nodes) -> tuple[list[Program], list[Node]]:
    """A program for each list of outputs, and the outside values that they take after the inputs.

    Whatever does not depend on the inputs is left outside, so a loop never repeats invariant work.
    Constants and views cost nothing, and stay inside where the simplifier can see them.
    """
    outputs = [output for branch in branches for output in branch]
    inside = {*inputs, *dependents(outputs, inputs)}

    def is_captured(node: Node) -> bool:
        return node not in inside and node.op is not Op.CONST and node.op not in VIEWS

    nodes = walk(outputs, is_captured)
    captured = [node for node in nodes if is_captured(node)]
    arguments = [*inputs, *captured]
    numbered = numbered_inputs(node.type for node in arguments)
    new = dict(zip(arguments, numbered, strict=True))
    for node in nodes:
        if node not in new:
            new[node] = node.on([new[arg] for arg in node.args])
    return [Program(numbered, [new[node] for node in branch]) for branch in branches], captured


def _stand_ins(nodes: Nodes) -> list[Node]:
    return [placeholder(node.type) for node in nodes]


def scan(
    step: Step,
    carries: Nodes,
    sequences: Nodes = (),
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[list[Node], list[Node]]:
    """Call ``step(carries, rows) -> (carries, rows)`` on each row of the sequences in turn.

    Gives the last carries, and the rows that the steps gave, stacked.
    """
    length = sequences[0].shape[0] if length is None else length
    if length == 1:
        last, rows = step(list(carries), [sequence[0] for sequence in sequences])
        return list(last), [row[None] for row in rows]
    state = _stand_ins(carries)
    current = [placeholder(Type(sequence.shape[1:], sequence.kind)) for sequence in sequences]
    following, rows = step(state, current)
    # The gradient needs the carries that each step began with. Unused, they are pruned.
    bodies, captured = close([*state, *current], [*following, *rows, *state])
    layout = Scan(len(state), len(current), length, reverse)
    results = Node(Op.SCAN, (*carries, *sequences, *captured), layout, bodies).results()
    return results[: len(state)], results[len(state) : len(state) + len(rows)]


def while_loop(
    step: Callable[[list[Node]], tuple[Node, Nodes]], go_on: Node, carries: Nodes, *, limit: int
) -> tuple[Node, list[Node]]:
    """Call ``step(carries) -> (go_on, carries)`` while ``go_on`` holds, at most ``limit`` times.

    The flag that comes back is still set if the limit ended the loop.
    """
    flag, *state = _stand_ins([go_on, *carries])
    again, following = step(state)
    bodies, captured = close([flag, *state], [again, *following])
    unfinished, *last = Node(Op.WHILE, (go_on, *carries, *captured), limit, bodies).results()
    return unfinished, last


def cond(
    flag: Node, then: Callable[..., Nodes], otherwise: Callable[..., Nodes], operands: Nodes
) -> list[Node]:
    """Call one of two functions on the operands. Work that needs no operand is done either way."""
    inputs = _stand_ins(operands)
    bodies, captured = close(inputs, then(*inputs), otherwise(*inputs))
    return Node(Op.COND, (flag, *operands, *captured), None, bodies).results()


def custom_gradient(value: Node, inputs: Nodes, backward: Callable[..., Nodes]) -> Node:
    """The value, with ``backward(gradient, value, *inputs)`` as the gradient of the inputs."""
    stand_ins = _stand_ins([value, value, *inputs])
    bodies, captured = close(stand_ins, backward(*stand_ins))
    return Node(Op.CUSTOM_GRADIENT, (value, *inputs, *captured), None, bodies)


def foreign(function: Callable[..., Any], args: Nodes, types: Sequence[Type]) -> list[Node]:
    """Call a function of torch tensors that gives a tuple. Only the torch back end can run it."""
    return Node(Op.FOREIGN, args, (function, tuple(types))).results()
