"""A program whose inputs and outputs are slots, and the ways to run one inside another."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.ir import Node, Program
from ranvier.ir.fission import split_scan
from ranvier.ir.ops import CONTROL
from ranvier.ir.prune import prune
from ranvier.ir.simplify import simplify

Values = dict[Slot, Node]


class Lowered(NamedTuple):
    """A program of the slots in ``reads``, which gives new ``writes``, then ``records``."""

    program: Program
    reads: tuple[Slot, ...]
    writes: tuple[Slot, ...]
    records: tuple[Slot, ...]

    def __call__(self, read: Callable[[Slot, ir.Type], Node]) -> list[Node]:
        """The outputs, inlined on the values that ``read`` gives."""
        types = (node.type for node in self.program.inputs)
        return self.program(*map(read, self.reads, types))

    def inlined(self, scope: Scope, known: Mapping[Slot, Node]) -> Values:
        """The outputs by slot, on some known values and otherwise on those of a scope."""
        outputs = self(lambda slot, of: known[slot] if slot in known else scope.read(slot, of))
        return dict(zip((*self.writes, *self.records), outputs, strict=True))


def close(scope: Scope, records: Mapping[Slot, Node], *, tidy: bool = False) -> Lowered:
    """What was traced in a scope. ``tidy`` simplifies it, which spares work in what follows."""
    program = Program(list(scope.inputs.values()), [*scope.written.values(), *records.values()])
    if tidy:
        program = simplify(program)
        program = prune(program) if any(node.op in CONTROL for node in program.nodes) else program
    needed = set(program.nodes)
    used = {slot: x for slot, x in zip(scope.inputs, program.inputs, strict=True) if x in needed}
    if len(used) < len(program.inputs):
        program = Program(list(used.values()), program.outputs)
    return Lowered(program, tuple(used), tuple(scope.written), tuple(records))


def merge(scope: Scope, branch: Scope, flag: bool | Node) -> None:
    """Take over what a branch of a scope has written, if a flag holds."""
    if branch is not scope and flag is not False:
        for slot, value in scope.changes(branch).items():
            scope.write(slot, value if flag is True else ir.where(flag, value, scope.read(slot)))


def over_trials(trial: Lowered, scope: Scope, rows: Mapping[Slot, Node], size: int) -> Values:
    """Run a trial on each row, and leave the last state in the scope. Gives all outputs, stacked.

    Trials run side by side, unless one leaves state that the next reads.
    """
    outputs = (*trial.writes, *trial.records)
    varying = [slot for slot in trial.reads if slot in rows]
    carried = [slot for slot in trial.writes if slot in trial.reads and slot not in rows]

    def step(carries: list[Node], current: list[Node]) -> tuple[list[Node], list[Node]]:
        known = dict(zip([*carried, *varying], [*carries, *current], strict=True))
        found = trial.inlined(scope, known)
        return [found[slot] for slot in carried], [*found.values()]

    last: list[Node] = []
    if carried or size == 1:
        start = [scope.read(slot) for slot in carried]
        last, stacks = split_scan(step, start, [rows[slot] for slot in varying], size)
    else:
        inputs = zip(trial.reads, trial.program.inputs, strict=True)
        args = [rows[slot] if slot in rows else scope.read(slot, x.type) for slot, x in inputs]
        mapped = {position for position, slot in enumerate(trial.reads) if slot in rows}
        stacks = ir.batched(trial.program, args, mapped, size)
    for slot, stack in zip(trial.writes, stacks, strict=False):
        scope.write(slot, stack[-1])
    scope.written.update(zip(carried, last, strict=True))
    return dict(zip(outputs, stacks, strict=True))
