"""The program: a closed graph from inputs to outputs, and the walks that every pass uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ranvier.errors import ProgramError
from ranvier.ir.node import POOL, Node
from ranvier.ir.ops import Kind, Op, Type


def placeholder(of: Type) -> Node:
    """An input that equals no other, to trace a function with."""
    return Node(Op.INPUT, attr=(object(), of))


def numbered_inputs(types: Iterable[Type]) -> list[Node]:
    """The inputs of any program that takes these types."""
    return [Node(Op.INPUT, attr=(position, of)) for position, of in enumerate(types)]


def walk(outputs: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node behind the outputs, after its arguments, in an order that the graph fixes."""
    order: list[Node] = []
    seen: set[Node] = set()
    # An explicit stack, because graphs are deeper than Python's own.
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if is_leaf is None or not is_leaf(node):
                stack.extend((arg, False) for arg in reversed(node.args) if arg not in seen)
    return order


def dependents(outputs: Iterable[Node], sources: Iterable[Node]) -> list[Node]:
    """The nodes behind the outputs that are computed from the sources, in ``walk``'s order."""
    reached = set(sources)
    # A node that was made before every source cannot depend on one.
    oldest = min((source.serial for source in reached), default=None)
    if oldest is None:
        return []
    found = []
    for node in walk(outputs, lambda node: node.serial < oldest or node in reached):
        if node not in reached and not reached.isdisjoint(node.args):
            reached.add(node)
            found.append(node)
    return found


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The outputs, recomputed with some nodes replaced."""
    new = dict(replacements)
    for node in dependents(outputs, replacements):
        new[node] = node.on([new.get(arg, arg) for arg in node.args])
    return [new.get(output, output) for output in outputs]


class Program:
    """A pure function of tensors. Equal programs are one object, which keys compiled code."""

    __slots__ = ("__weakref__", "inputs", "nodes", "outputs")

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    nodes: tuple[Node, ...]

    def __new__(cls, inputs: Sequence[Node], outputs: Sequence[Node]) -> Program:
        """The program that computes the outputs from the inputs, which it renumbers."""
        numbered = numbered_inputs(node.type for node in inputs)
        renamed = {old: new for old, new in zip(inputs, numbered, strict=True) if old is not new}
        if renamed:
            outputs = substitute(outputs, dict(zip(inputs, numbered, strict=True)))
        key = (cls, len(numbered), *map(id, numbered), *map(id, outputs))
        program: Program | None = POOL.find(key)
        if program is None:
            program = object.__new__(cls)
            program.inputs, program.outputs = tuple(numbered), tuple(outputs)
            program.nodes = tuple(walk(outputs))
            program._check_closed()
            program = POOL.keep(key, program)
        return program

    def _check_closed(self) -> None:
        declared = set(self.inputs)
        for node in self.nodes:
            if node.op is Op.INPUT and node not in declared:
                raise ProgramError(f"the program reads {node!r}, which is not among its inputs")
        if any(output.kind is Kind.TUPLE for output in self.outputs):
            raise ProgramError("a program cannot return a tuple node; return its results")

    def __call__(self, *args: Node) -> list[Node]:
        """The outputs for these arguments, inlined into the caller's graph."""
        if [arg.type for arg in args] != [node.type for node in self.inputs]:
            wanted, given = (", ".join(str(n.type) for n in nodes) for nodes in (self.inputs, args))
            raise ProgramError(f"the program takes ({wanted}), but got ({given})")
        return substitute(self.outputs, dict(zip(self.inputs, args, strict=True)))

    def all_nodes(self) -> Iterator[Node]:
        """Every node, with those inside loops and branches."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def __repr__(self) -> str:
        return f"<Program of {len(self.nodes)} nodes>"
