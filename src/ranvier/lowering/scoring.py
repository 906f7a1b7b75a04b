"""Trace a pass over some data, as running it would go, and the loss over all of it at once."""

from collections.abc import Sequence

import numpy as np

from ranvier import ir
from ranvier.component import Component, Scope, Slot
from ranvier.graph.learning import TRIAL_NUMBER
from ranvier.ir import ANY, Kind, Node, Op
from ranvier.lowering.losses import LABELLED, Comparison, total_loss
from ranvier.lowering.lowered import Lowered, Values, close
from ranvier.lowering.metrics import accuracy
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    LOSS,
    MASK,
    ORDER,
    OVERRUN,
    RESULTS,
    SAMPLES,
    TARGETS,
    Request,
    metric_slot,
)
from ranvier.lowering.step import AIMED_AT, JUDGED, SENT, Steps

# So many trials go through a matrix product side by side. More would leave the caches.
_MOST_TRIALS = 256

CHECK = "number of the check"


def lower_score(network: Network, request: Request) -> Lowered:
    """The program that scores the ``request.scored`` patterns that the slot ``ORDER`` names.

    It writes no state. It records ``LOSS``, the metrics, and whichever of ``RESULTS``, ``SAMPLES``
    and ``TARGETS`` the request asks for. If some trial does not end, these are NaN and ``OVERRUN``
    tells in which composition.
    """
    network.check()
    root, scope, steps = network.root, Scope(), Steps(network, request)
    order = scope.read(Slot(root, ORDER), ir.Type((request.scored,), Kind.INT))
    found = _trials(steps, scope, order)

    def mask(slot: Slot) -> Node | None:
        if slot not in request.columns:
            return None
        return ir.gather(scope.read(slot, ir.Type((ANY, 1))), order)[:, 0]

    comparisons = [
        Comparison(
            objective,
            found[Slot(objective.port, JUDGED)],
            found[Slot(objective.port, AIMED_AT)],
            mask(Slot(objective.port, MASK)),
            Slot(objective.port, LABELLED) in request.columns,
        )
        for objective in steps.objectives
    ]
    records = {Slot(root, LOSS): total_loss(comparisons)}
    # A loss may take a SoftMax's logits, but a metric takes what the port sends.
    sent = [each._replace(output=found[Slot(each.objective.port, SENT)]) for each in comparisons]
    records |= _measured(root, request, sent) if sent else {}
    if (results := Slot(root, RESULTS)) in found:
        records[results] = found[results]
    if (overrun := Slot(root, OVERRUN)) in found:
        records = {slot: ir.where(found[overrun].any(), np.nan, x) for slot, x in records.items()}
        records[overrun] = found[overrun].max()
    score = close(scope, records)
    return _over_stacks(root, score, request.stacked) if request.stacked else score


def _measured(root: Component, request: Request, comparisons: Sequence[Comparison]) -> Values:
    """The metrics, and what those that run in Python need."""
    output = ir.concatenate([each.output for each in comparisons], 1)
    target = ir.concatenate([each.target for each in comparisons], 1)
    both = {SAMPLES: output, TARGETS: target}
    records = {Slot(root, name): x for name, x in both.items() if name in request.records}
    for name, program in request.metrics:
        value = accuracy(comparisons) if program is None else program(output, target)[0]
        records[metric_slot(root, name)] = value
    return records


def _over_stacks(root: Component, score: Lowered, stacked: Sequence[Slot]) -> Lowered:
    """A score for each row of some slots' stacks. The slot ``CHECK`` has as many rows."""
    scope, types = Scope(), {Slot(root, CHECK): ir.Type((), Kind.INT)}
    types |= {s: x.type for s, x in zip(score.reads, score.program.inputs, strict=True)}
    slots = [Slot(root, CHECK), *(slot for slot in stacked if slot in types)]

    def body(_: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        return [], [*score.inlined(scope, dict(zip(slots, rows, strict=True))).values()]

    stacks = [scope.read(s, ir.Type((ANY, *types[s].shape), types[s].kind)) for s in slots]
    return close(scope, dict(zip(score.records, ir.scan(body, [], stacks)[1], strict=True)))


def _trials(steps: Steps, scope: Scope, order: Node) -> Values:
    """What the trials record, with a row for each."""
    size, root = len(order), steps.root
    count = size if _has_noisy_weights(steps.network) else -(-size // _MOST_TRIALS)
    batch = -(-size // count)
    step = steps.lower(batch)
    carried = [slot for slot in step.writes if slot in step.reads]
    inputs = (*carried, Slot(root, ORDER), Slot(root, TRIAL_NUMBER))

    def body(carries: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        found = step.inlined(scope, dict(zip(inputs, [*carries, *rows], strict=True)))
        return [found[slot] for slot in carried], [found[slot] for slot in step.records]

    # The trials that fill up the last batch come after all others, so they change none.
    patterns = ir.pad(order, 0, 0, count * batch - size).reshape(count, batch)
    sequences = [patterns, ir.constant(batch * np.arange(count))]
    _, records = ir.scan(body, [*map(scope.read, carried)], sequences)
    return {
        slot: record.reshape(count * batch, *record.shape[2:])[:size]
        for slot, record in zip(step.records, records, strict=True)
    }


def _has_noisy_weights(network: Network) -> bool:
    """Noise on weights is drawn once a batch, and a run draws it anew for each trial."""
    in_use = [projection.in_use(Scope()) for projection in network.projections]
    return any(node.op is Op.RANDOM for node in ir.walk(in_use))
