"""Whole sequences side by side: one scan over time, whose trials are those of all sequences."""

from collections.abc import Mapping

import numpy as np

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.ir import Kind, Node
from ranvier.ir.build import broadcast
from ranvier.lowering.lowered import Lowered, Values, close

IS_TRIAL = "is a trial"
"""False where a minibatch is only filled up."""


def skipping_gaps(trial: Lowered, flag: Slot) -> Lowered:
    """The same trial. Where a flag is False, it keeps its state and records only zeros."""
    scope = Scope()
    found, is_trial = trial.inlined(scope, {}), scope.read(flag, ir.Type((), Kind.BOOL))
    kept = {
        s: ir.where(is_trial, found[s], scope.read(s)) for s in trial.writes if s in trial.reads
    }
    scope.written.update({slot: kept.get(slot, found[slot]) for slot in trial.writes})
    zeros = {slot: ir.full(found[slot].type) for slot in trial.records}
    return close(scope, {slot: ir.where(is_trial, found[slot], x) for slot, x in zeros.items()})


def trials_before(is_trial: Node, sequences: int) -> tuple[Node, Node]:
    """For each place in a minibatch with gaps, how many trials come before it; and all of them."""
    lengths = ir.cast(is_trial, Kind.INT).reshape(sequences, -1).sum(1)
    firsts = (lengths * np.tri(sequences, k=-1, dtype=int)).sum(1)
    return (firsts[:, None] + np.arange(len(is_trial) // sequences)).ravel(), lengths.sum()


def last_trial(is_trial: Node | None, size: int) -> Node:
    """The place of a minibatch's last trial, which gaps may follow."""
    if is_trial is None:
        return ir.constant(size - 1)
    return ir.where(is_trial, np.arange(size), 0).max()


def over_sequences(
    trial: Lowered, scope: Scope, rows: Mapping[Slot, Node], count: int, last: Node
) -> Values:
    """All outputs of a trial on each row. The rows are ``count`` sequences, one after another.

    Each sequence starts from the state in the scope, which ends as the row ``last`` leaves it.
    """
    varying = [slot for slot in trial.reads if slot in rows]
    carried = [slot for slot in trial.writes if slot in trial.reads and slot not in rows]
    outputs, size = (*trial.writes, *trial.records), len(rows[varying[0]])
    types = {slot: x.type for slot, x in zip(trial.reads, trial.program.inputs, strict=True)}
    mapped = {at for at, slot in enumerate(trial.reads) if slot in (*carried, *varying)}

    def step(carries: list[Node], current: list[Node]) -> tuple[list[Node], list[Node]]:
        known = dict(zip([*carried, *varying], [*carries, *current], strict=True))
        args = [
            known[slot] if slot in known else scope.read(slot, of) for slot, of in types.items()
        ]
        found = dict(zip(outputs, ir.batched(trial.program, args, mapped, count), strict=True))
        return [found[slot] for slot in carried], [*found.values()]

    start = [broadcast(scope.read(s, types[s]), (count, *types[s].shape)) for s in carried]
    by_time = [_swapped(rows[slot].reshape(count, -1, *rows[slot].shape[1:])) for slot in varying]
    _, stacks = ir.scan(step, start, by_time)
    # Most stacks are read only here, and so need not be put in the order of the rows.
    length = size // count
    sequence = (last >= np.arange(length, size + 1, length)).sum()
    for slot, stack in zip(trial.writes, stacks, strict=False):
        scope.write(slot, ir.gather(ir.gather(stack, last - sequence * length), sequence))
    return {
        s: _swapped(x).reshape(size, *x.shape[2:]) for s, x in zip(outputs, stacks, strict=True)
    }


def _swapped(x: Node) -> Node:
    return x.transpose(1, 0, *range(2, x.ndim))
