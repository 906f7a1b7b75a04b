"""The loop over steps, nested in one over the intervals between checks."""

from collections.abc import Collection, Sequence

from ranvier import ir
from ranvier.component import Slot
from ranvier.ir import ANY, Node, Op, Program
from ranvier.lowering.lowered import Lowered


def in_intervals(
    loop: Lowered, steps: int, per_step: Collection[Slot], snapshots: Sequence[Slot]
) -> Program:
    """A loop that also gives what some slots hold after each interval of so many steps.

    The slots in ``per_step``, and the records, have the axes (intervals, steps, ...). The outputs
    are the loop's own, followed by a stack for each of the ``snapshots``.
    """
    types = {slot: x.type for slot, x in zip(loop.reads, loop.program.inputs, strict=True)}
    for slot in per_step:
        types[slot] = ir.Type((ANY, steps, *types[slot].shape[1:]), types[slot].kind)
    inputs = {slot: ir.placeholder(of) for slot, of in types.items()}
    written = dict(zip(loop.writes, loop.program.outputs, strict=False))

    def interval(carries: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        known = inputs | dict(zip((*written, *per_step), (*carries, *rows), strict=True))
        outputs = _with_length(loop.program, [known[slot] for slot in loop.reads], steps)
        state = dict(zip(written, outputs, strict=False))
        return [*state.values()], [*outputs[len(state) :], *(state[slot] for slot in snapshots)]

    start = [inputs[slot] if slot in inputs else ir.full(x.type) for slot, x in written.items()]
    last, stacks = ir.scan(interval, start, [inputs[slot] for slot in per_step])
    return Program([*inputs.values()], [*last, *stacks])


def _with_length(program: Program, args: Sequence[Node], length: int) -> list[Node]:
    """The outputs of a program whose scans of open length get sequences of a fixed one."""
    new = dict(zip(program.inputs, args, strict=True))
    for node in program.nodes:
        if node.op is Op.SCAN and node.attr.length == ANY:
            layout = node.attr._replace(length=length)
            new[node] = Node(Op.SCAN, [new[arg] for arg in node.args], layout, node.bodies)
        elif node.op is not Op.INPUT:
            new[node] = node.on([new[arg] for arg in node.args])
    return [new[output] for output in program.outputs]
