"""What a sweep keeps of its members: arrays with a row for each."""

import math
from collections.abc import Hashable, Mapping

import numpy as np

from ranvier.ir import Array, Shape

Layout = Mapping[Hashable, tuple[Shape, np.dtype]]
"""The shape and the type of one member's row in each array."""

Table = dict[Hashable, Array]
"""Under each slot that training writes, what a member's last sound step left there; and these:"""

STATUS, STEPS, PATIENCE = "status", "steps", "patience"
LOSSES = "the loss of each step, if that is retained"
MEANS = "the mean loss of each epoch"
LATEST = "the table of losses of the latest epoch"
CURVE = "curve"
"""With a name, the key of what the checks found."""
FINAL, MEAN = "the mean loss of the latest epoch", "the mean loss of all steps"


def row_bytes(layout: Layout) -> int:
    """The memory that one member takes."""
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def empty_table(members: int, layout: Layout) -> Table:
    """Rows hold nothing until they are written, so that memory is touched only once."""
    return {key: np.empty((members, *shape), dtype) for key, (shape, dtype) in layout.items()}
