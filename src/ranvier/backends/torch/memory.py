"""Which tensors share memory, and so which of them a call may overwrite."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ranvier.backends.torch.calls import Call
from ranvier.ir import Kind, Node, Op, Program
from ranvier.ir.ops import ELEMENTWISE, VIEWS


def _buffers(program: Program) -> dict[Node, set[Node]]:
    """For each node, those whose memory it may be a view of. Fresh memory is a node's own."""
    buffers: dict[Node, set[Node]] = {}
    shared: dict[Node, dict[int, Sequence[Node]]] = {}
    for node in program.nodes:
        buffers[node] = {node}
        if node.kind is Kind.TUPLE:
            shared[node] = _shared_results(node)
        elif node.op in VIEWS:
            buffers[node] = buffers[node.args[0]]
        elif node.op is Op.RESULT and node.attr in shared[whole := node.args[0]]:
            buffers[node] = {whole}.union(*(buffers[arg] for arg in shared[whole][node.attr]))
    return buffers


def _shared_results(node: Node) -> dict[int, Sequence[Node]]:
    """The results of a tuple node that are not fresh, with the arguments that they may be."""
    if node.op in (Op.FOREIGN, Op.WHILE):  # A loop may make no trip at all.
        return dict.fromkeys(range(len(node.item_types)), node.args)
    if node.op is Op.SCAN:
        return dict.fromkeys({*range(node.attr.carries)} - fresh_outputs(node.bodies[0]), node.args)
    shared: dict[int, Sequence[Node]] = {}
    for body in node.bodies:
        buffers, operands = _buffers(body), dict(zip(body.inputs, node.args[1:], strict=True))
        for position in {*range(len(body.outputs))} - fresh_outputs(body):
            passed = [operands[x] for x in buffers[body.outputs[position]] if x in operands]
            shared[position] = [*shared.get(position, ()), *passed]
    return shared


def fresh_outputs(program: Program) -> set[int]:
    """The positions of the outputs whose memory nothing else has once the program has run."""
    buffers = _buffers(program)
    holders = Counter(buffer for output in program.outputs for buffer in buffers[output])
    return {
        position
        for position, output in enumerate(program.outputs)
        if output.op not in (Op.INPUT, Op.CONST) and holders[output] == 1
    }


class Lifetimes:
    """Says when the memory of an operand is needed no more. Only ``owned`` inputs ever are free."""

    def __init__(self, program: Program, calls: Mapping[Node, Call], owned: Collection[Node]):
        self._buffers, self._owned = _buffers(program), owned
        self._last_reader: dict[Node, Node | None] = {}
        for node, call in calls.items():
            for operand in call.operands:
                self._last_reader.update(dict.fromkeys(self._buffers[operand], node))
        for output in program.outputs:
            self._last_reader.update(dict.fromkeys(self._buffers[output]))

    def is_spent(self, operand: Node, reader: Node, others: Sequence[Node]) -> bool:
        """Whether a reader may overwrite an operand, while it reads some others too."""
        source = operand
        while source.op in (Op.RESHAPE, Op.TRANSPOSE):
            source = source.args[0]
        if source.op is Op.CONST or (source.op is Op.INPUT and source not in self._owned):
            return False
        return (
            source in self._buffers[source]
            and self._last_reader[source] is reader
            and not any(source in self._buffers[other] for other in others)
        )


class Detached:
    """Under autograd, says which temporaries may be overwritten: those that no gradient passes."""

    def __init__(self, program: Program, calls: Mapping[Node, Call]) -> None:
        self._readers = Counter(x for call in calls.values() for x in {*call.operands})
        self._readers.update(program.outputs)
        # For each node that is elementwise in detached values, those values: they fix its shape.
        self._sources: dict[Node, frozenset[Node]] = {}
        for node in program.nodes:
            if node.op is Op.STOP_GRADIENT:
                self._sources[node] = frozenset({node})
            elif node.op is Op.CONST and not node.shape:
                self._sources[node] = frozenset()
            elif node.op in ELEMENTWISE and all(arg in self._sources for arg in node.args):
                self._sources[node] = frozenset().union(*map(self._sources.__getitem__, node.args))

    def is_spent(self, operand: Node, reader: Node) -> bool:
        """Whether a reader may write its result into an operand."""
        return (
            operand.op in ELEMENTWISE
            and operand.type == reader.type
            and self._readers[operand] == 1
            and bool(self._sources.get(reader))
            and self._sources[reader] == self._sources[operand]
        )
