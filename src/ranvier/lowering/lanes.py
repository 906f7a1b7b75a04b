"""One program for several networks that differ in some of its inputs. Each has a lane."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ranvier.component import Slot
from ranvier.ir import Array
from ranvier.ir.lanes import across_lanes
from ranvier.lowering.lowered import Lowered


class Lanes:
    """A program for ``width`` lanes. With one lane, it is the program itself.

    With ``at_once``, the lanes take turns at a loop of open length, so many at a time.
    """

    def __init__(
        self, single: Lowered, differing: Collection[Slot] = (), width: int = 1, at_once: int = 0
    ) -> None:
        self.width, self.lowered = width, single
        self.varying: set[Slot] = set()
        """The slots whose arrays have a last axis over the lanes."""
        self._gives: set[Slot] = set()
        if width == 1:
            return
        reads, outputs = single.reads, (*single.writes, *single.records)
        feeds = [(at, reads.index(slot)) for at, slot in enumerate(single.writes) if slot in reads]
        wide = across_lanes(
            single.program, [slot in differing for slot in reads], width, feeds, at_once
        )
        self.lowered = single._replace(program=wide.program)
        self._gives = {slot for slot, flag in zip(outputs, wide.outputs, strict=True) if flag}
        self.varying = {slot for slot, flag in zip(reads, wide.inputs, strict=True) if flag}
        self.varying.update(differing, self._gives.intersection(single.writes))

    def joined(self, slot: Slot, arrays: Sequence[Array]) -> Array:
        """The lanes' arrays for a slot, as the program takes them."""
        if slot not in self.varying:
            return arrays[0]
        stack = np.array(arrays)
        return stack.transpose(*range(1, stack.ndim), 0)

    def spread(self, slot: Slot, output: Array) -> Array:
        """What the program gave for a slot, with a last axis over lanes even if they share it."""
        if self.width == 1:
            return output[..., None]
        if slot in self._gives:
            return output
        return np.broadcast_to(output[..., None], (*output.shape, self.width))

    def carried(self, writes: Mapping[Slot, Array]) -> Mapping[Slot, Array]:
        """What the program wrote, as its next call takes it."""
        if self.width == 1:
            return writes
        return {s: self.spread(s, x) if s in self.varying else x for s, x in writes.items()}

    def pick(self, slot: Slot, value: Array, lanes: Sequence[int]) -> Array:
        """What a slot holds in some lanes, with those as the first axis."""
        if slot not in self.varying:
            return value[None]
        picked: Array = np.moveaxis(value, -1, 0)[lanes]
        return picked
