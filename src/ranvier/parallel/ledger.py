"""What a sweep keeps of its members: arrays with a row for each."""

import copy
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ranvier.ir import Array, Type


class Status(IntEnum):
    """How a member's training ended."""

    FINISHED = 0
    STOPPED = 1
    """Its patience ran out."""
    DIVERGED = 2
    """Its loss or a weight stopped being finite."""
    ENDLESS = 3
    """A trial did not end within the scheduler's limit."""


class Layout(NamedTuple):
    """The size of one member's row."""

    losses: int
    epochs: int
    writes: tuple[Type, ...]
    precision: str

    @property
    def bytes(self) -> int:
        """The memory that a row takes."""
        types = (Type((self.losses,)), *self.writes)
        own = sum(math.prod(shape) * kind.dtype(self.precision).itemsize for shape, kind in types)
        return own + 8 * (self.epochs + 3)


class Ledger:
    """Rows hold nothing until they are written, so that memory is touched only once."""

    def __init__(self, members: int, layout: Layout) -> None:
        self.status = np.empty(members, np.int8)
        self.steps = np.empty(members, np.int64)
        self.losses = np.empty((members, layout.losses), layout.precision)
        """Each step's loss, for all steps or else for the member's latest epoch."""
        self.means = np.empty((members, layout.epochs))
        self.finals = np.empty(members)
        self.writes = [
            np.empty((members, *shape), kind.dtype(layout.precision))
            for shape, kind in layout.writes
        ]
        """The state after each member's last sound step."""

    def _arrays(self) -> list[Array]:
        return [self.status, self.steps, self.losses, self.means, self.finals, *self.writes]

    def part(self, members: slice) -> "Ledger":
        """A view of the rows of some members."""
        part = copy.copy(self)
        views = (array[members] for array in self._arrays())
        part.status, part.steps, part.losses, part.means, part.finals, *part.writes = views
        return part

    def put(self, members: slice, part: "Ledger") -> None:
        """Take over the rows of some members."""
        for whole, rows in zip(self._arrays(), part._arrays(), strict=True):
            whole[members] = rows

    def seal(self) -> None:
        """Refuse changes from now on, as members are made from these arrays."""
        for array in self._arrays():
            array.flags.writeable = False
