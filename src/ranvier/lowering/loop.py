"""Wrap a step in the loop over minibatches, so that no Python runs between steps."""

from collections.abc import Sequence
from functools import partial

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.graph.learning import REPEAT, TRIAL_NUMBER
from ranvier.ir import ANY, Kind, Node
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.network import Network
from ranvier.lowering.pulsing import within_bounds
from ranvier.lowering.request import OF_SCHEDULE, ORDER, Request
from ranvier.lowering.step import Steps

PER_STEP = {TRIAL_NUMBER: Kind.INT, REPEAT: Kind.INT, **dict.fromkeys(OF_SCHEDULE, Kind.FLOAT)}


def lower(network: Network, request: Request) -> Lowered:
    """The program for any number of steps.

    The slot ``ORDER`` holds a row of pattern numbers for each step. A short minibatch is filled up
    with -1, and its records with zeros. The slots in ``PER_STEP`` hold one number for each step.
    """
    network.check()
    steps = Steps(network, request)
    whole = steps.lower(request.batch)
    short = steps.lower(request.short_batch) if request.short_batch else None
    scope, order_slot = Scope(), Slot(network.root, ORDER)
    scope.written.update(within_bounds(network, scope))
    # The two may write different slots: a loss reaches fewer weights in fewer trials.
    types = _output_types(whole) if short is None else _output_types(short) | _output_types(whole)
    carried = [slot for slot in types if slot not in whole.records]

    reads = {*whole.reads, *(short.reads if short else ())}
    numbers = [slot for name in PER_STEP if (slot := Slot(network.root, name)) in reads]

    def run(step: Lowered, order: Node, *values: Node) -> list[Node]:
        known = dict(zip((*numbers, *carried), values, strict=True))

        def read(slot: Slot, of: ir.Type) -> Node:
            if slot == order_slot:
                return order[: of.shape[0]]
            return known[slot] if slot in known else scope.read(slot, of)

        found = known | dict(zip((*step.writes, *step.records), step(read), strict=True))
        return [_filled(found[slot], types[slot]) for slot in (*carried, *whole.records)]

    def body(carries: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        if short is None:
            outputs = run(whole, *rows, *carries)
        else:
            branches = partial(run, short), partial(run, whole)
            outputs = ir.cond(rows[0][-1] < 0, *branches, [*rows, *carries])
        return outputs[: len(carried)], outputs[len(carried) :]

    # A slot that each step writes without reading needs no starting value.
    unread = set(carried)
    for step in filter(None, (whole, short)):
        unread &= set(step.writes) - set(step.reads)
    start = [ir.full(types[s]) if s in unread else scope.read(s, types[s]) for s in carried]
    order = scope.read(order_slot, ir.Type((ANY, request.batch), Kind.INT))
    sequences = [scope.read(slot, ir.Type((ANY,), PER_STEP[slot.name])) for slot in numbers]
    last, records = ir.scan(body, start, [order, *sequences])
    scope.written = dict(zip(carried, last, strict=True))
    return close(scope, dict(zip(whole.records, records, strict=True)))


def _output_types(step: Lowered) -> dict[Slot, ir.Type]:
    slots = (*step.writes, *step.records)
    return {slot: x.type for slot, x in zip(slots, step.program.outputs, strict=True)}


def _filled(x: Node, of: ir.Type) -> Node:
    return x if x.shape == of.shape else ir.pad(x, 0, 0, of.shape[0] - len(x))
