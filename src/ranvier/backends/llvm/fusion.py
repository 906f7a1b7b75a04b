"""Order a program's nodes into steps, with elementwise work of one shape fused into one loop."""

from collections import defaultdict
from dataclasses import dataclass, field

from ranvier.backends.base import Passes
from ranvier.backends.llvm.memory import squeeze
from ranvier.ir import Node, Op, Program, Shape
from ranvier.ir.ops import ELEMENTWISE, VIEWS

# Fewer draws than these fill no loop, and more would leave the nearest cache between stages.
_STAGED_SIZES = range(64, 1025)

LARGE = 1 << 14
"""From so many elements on, a pass over a tensor is bound by the caches."""


@dataclass(eq=False)
class Step:
    """One op, or elementwise ops that share a loop and may follow a product or end in a sum."""

    position: int
    is_fused: bool
    shape: Shape
    """The extents of the shared loop."""
    nodes: list[Node] = field(default_factory=list)
    stored: list[Node] = field(default_factory=list)
    """The nodes that later steps read, or that the program returns."""
    product: Node | None = None
    reduction: Node | None = None


@dataclass
class Schedule:
    """The steps in order, and for each node the number of the last step that needs its memory."""

    steps: list[Step]
    last_use: dict[Node, int]


def adds_only_units(node: Node) -> bool:
    """Whether a node is a reshape that moves nothing."""
    return node.op is Op.RESHAPE and squeeze(node.shape) == squeeze(node.args[0].shape)


def aliases(node: Node) -> bool:
    """Whether a node may be a view of its first argument's memory."""
    return node.op in VIEWS or (node.op is Op.GATHER and node.args[1].size == 1)


def schedule(program: Program, passes: Passes) -> Schedule:
    """Give each node to a step. Going backwards, a node joins its first reader where it can."""
    readers: dict[Node, list[tuple[Step, Node]]] = defaultdict(list)
    returned = set(program.outputs)
    steps: list[Step] = []
    end = len(program.nodes)
    for position, node in reversed(list(enumerate(program.nodes))):
        if node.op in (Op.INPUT, Op.CONST):
            continue
        reading = {step for step, _ in readers[node]}
        first = min(reading, key=lambda step: step.position, default=None)
        if first and passes.fuse and _joins(node, first, readers[node], end, passes):
            step = first
        elif _reduces_columns(node):
            steps.append(step := Step(position, True, squeeze(node.args[0].shape), reduction=node))
        else:
            is_fused = node.op in ELEMENTWISE
            # What is only returned goes last, when it can overwrite the input that it replaces.
            # So does a view that is only returned, which would keep its source out of a loop.
            is_last = is_fused and not reading
            is_last |= _is_large_view(node) and all(each.position >= end for each in reading)
            steps.append(step := Step(position + end * is_last, is_fused, squeeze(node.shape)))
        if node.op is Op.MATMUL and step.is_fused:
            step.product = node
        elif node is not step.reduction:
            step.nodes.append(node)
        if node is not step.reduction and (node in returned or reading - {step}):
            step.stored.append(node)
        for arg in node.args:
            readers[arg].append((step, node))

    steps.sort(key=lambda step: step.position)
    numbers = {step: number for number, step in enumerate(steps)}
    last_use: dict[Node, int] = {}
    for node in reversed([*program.inputs, *program.nodes]):
        uses = [numbers[step] for step, _ in readers[node]]
        uses += [last_use[reader] for _, reader in readers[node] if aliases(reader)]
        last_use[node] = len(steps) if node in returned else max(uses, default=-1)
    for step in steps:
        step.nodes.reverse()
    return Schedule(steps, last_use)


def _is_large_view(node: Node) -> bool:
    return node.op in VIEWS and _source(node).size >= LARGE


def _source(node: Node) -> Node:
    return _source(node.args[0]) if node.op in VIEWS else node


def _reduces_columns(node: Node) -> bool:
    if node.op is not Op.REDUCE:
        return False
    extent, *later = node.args[0].shape[node.attr[1] :]
    return extent > 1 and any(n > 1 for n in later)


def _ends_stage(node: Node, readers: list[tuple[Step, Node]]) -> bool:
    """Whether a normal draw is cut here. A core overlaps short loops better than one long chain."""
    if node.size not in _STAGED_SIZES:
        return False
    if node.op is Op.RANDOM:
        return any(reader.op is Op.MUL for _, reader in readers)
    return node.op is Op.LOG and node.args[0].op is Op.UNIFORM


def _joins(
    node: Node, step: Step, readers: list[tuple[Step, Node]], end: int, passes: Passes
) -> bool:
    if not step.is_fused or squeeze(node.shape) != step.shape or _ends_stage(node, readers):
        return False
    if any(reader is step.product for _, reader in readers):
        return False
    if step.position >= end and any(other is not step for other, _ in readers):
        return False  # Shared work would drag its own reads to the end with it.
    if node.op is Op.MATMUL:
        is_free = step.product is None and step.reduction is None
        return passes.epilogues and is_free and min(node.shape) > 1
    if adds_only_units(node):
        # Fused, a view that others read would become a copy.
        return all(other is step for other, _ in readers)
    return node.op in ELEMENTWISE
