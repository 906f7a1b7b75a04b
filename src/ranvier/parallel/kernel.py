"""The one program of a sweep, for a block of members that each have a lane."""

from collections.abc import Collection, Sequence

import numpy as np

from ranvier.backends import optimize
from ranvier.component import Slot
from ranvier.ir import Array, Op, Program
from ranvier.ir.lanes import across_lanes
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.network import Network
from ranvier.lowering.request import LOSS, OVERRUN, Request

# Four 32-byte vectors give a core enough independent work to hide the latency of a step. With more
# weights, fewer keep a block in the first cache; with many, one member fills the vectors itself.
_BLOCK_BYTES = {64: 256, 256: 128, 1024: 64}
# Over larger minibatches one member's products run from registers, and catch up sooner.
_LARGE_BATCH = 8
# A tensor with more numbers than this would leave the caches if each lane had one.
_LARGEST_TENSOR = 4096


def lower_losses(network: Network, request: Request) -> Lowered:
    """The training loop, which records only what tells how a member fares."""
    whole = lower(network, request)
    outputs = dict(zip(whole.records, whole.program.outputs[len(whole.writes) :], strict=True))
    records = [
        slot
        for slot in whole.records
        if slot.owner is network.root and slot.name in (LOSS, OVERRUN)
    ]
    kept = [*whole.program.outputs[: len(whole.writes)], *(outputs[slot] for slot in records)]
    program = optimize(Program(whole.program.inputs, kept))
    return Lowered(program, whole.reads, whole.writes, tuple(records))


def block_width(network: Network, request: Request, program: Program, members: int) -> int:
    """How many members train at once. It depends on neither the threads nor the processor."""
    if any(node.op is Op.FOREIGN or node.size > _LARGEST_TENSOR for node in program.all_nodes()):
        return 1
    weights = sum(p.shape[0] * p.shape[1] for p in network.projections)
    weights *= 4 if request.batch >= _LARGE_BATCH else 1
    size = next((size for most, size in _BLOCK_BYTES.items() if weights <= most), 0)
    return max(
        1, min(size // np.dtype(network.root.dtype).itemsize, 1 << (members - 1).bit_length())
    )


class Lanes:
    """A loop for ``width`` members, and the slots that have a last axis over them."""

    def __init__(self, single: Lowered, differing: Collection[Slot], width: int) -> None:
        self.width, self.lowered = width, single
        self.reads: set[Slot] = set()
        self.gives: set[Slot] = set()
        if width == 1:
            return
        reads, given = single.reads, (*single.writes, *single.records)
        feeds = [(at, reads.index(slot)) for at, slot in enumerate(single.writes) if slot in reads]
        wide = across_lanes(single.program, [slot in differing for slot in reads], width, feeds)
        self.lowered = single._replace(program=wide.program)
        self.reads = {slot for slot, flag in zip(reads, wide.inputs, strict=True) if flag}
        self.gives = {slot for slot, flag in zip(given, wide.outputs, strict=True) if flag}

    def joined(self, slot: Slot, arrays: Sequence[Array]) -> Array:
        """The members' arrays for a slot, as the loop takes them."""
        if slot not in self.reads:
            return arrays[0]
        stack = np.array(arrays)
        return stack.transpose(*range(1, stack.ndim), 0)

    def spread(self, slot: Slot, array: Array) -> Array:
        """What the loop gave for a slot, with a last axis over members even if they share it."""
        if slot in self.gives:
            return array
        return np.broadcast_to(array[..., None], (*array.shape, self.width))
