"""Tables that grow by blocks of rows, at a cost that does not depend on how many there are."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ranvier.ir import Array, Shape


class Later:
    """An array that is computed only when it is read. It never changes, so copies share it."""

    def __init__(self, shape: Shape, make: Callable[[], Array]) -> None:
        self.shape, self.array = shape, make

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.array(), dtype)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Rows:
    """Blocks of rows of one shape. They are concatenated only when they are read."""

    # Each short call makes several, so they start from the attributes of the class.
    _buffer: Array = np.empty(0)
    _count = 0
    _counted = 0, 0
    """How many of the pending blocks have been counted, and their rows."""

    def __init__(self, *blocks: Array | Later) -> None:
        self.pending: list[Array | Later] = [*blocks]
        """Blocks are appended here."""

    def __getstate__(self) -> dict[str, Any]:
        return {"pending": [self.array()] if len(self) else []}

    def __deepcopy__(self, memo: dict[int, object]) -> "Rows":
        twin = Rows()
        twin._buffer, twin._count = self._buffer[: self._count].copy(), self._count
        twin.pending = copy.deepcopy(self.pending, memo)
        return twin

    def __len__(self) -> int:
        blocks, rows = self._counted
        self._counted = len(self.pending), rows + sum(map(len, self.pending[blocks:]))
        return self._count + self._counted[1]

    def array(self) -> Array:
        """All rows so far."""
        if len(self.pending) == 1 and not self._count and isinstance(self.pending[0], np.ndarray):
            self._buffer, self._count, self.pending[:] = self.pending[0], len(self.pending[0]), []
        elif self.pending:
            total, blocks = len(self), [*map(np.asarray, self.pending)]
            # Rows in float64 may follow rows in float32.
            dtypes = {block.dtype for block in (*blocks, self._buffer[: self._count]) if len(block)}
            dtype = np.result_type(blocks[0].dtype, *dtypes)
            if total > len(self._buffer) or dtype != self._buffer.dtype:
                grown = np.empty((max(total, 2 * self._count), *blocks[0].shape[1:]), dtype)
                if self._count:
                    grown[: self._count] = self._buffer[: self._count]
                self._buffer = grown
            np.concatenate(blocks, out=self._buffer[self._count : total])
            self._count, self.pending[:] = total, []
        self._counted = 0, 0
        return self._buffer[: self._count]

    def truncate(self, count: int) -> None:
        """Drop all rows after the first so many."""
        if count < len(self):
            self._buffer, self._count = self.array()[:count].copy(), count

    def last(self, count: int) -> Array:
        """So many rows from the end. Earlier blocks are not worked out for them."""
        blocks, found = [], 0
        for block in reversed(self.pending):
            blocks.append(block)
            if (found := found + len(block)) >= count:
                return np.concatenate(blocks[::-1])[found - count :]
        return (every := self.array())[len(every) - count :]


def by_port(vectors: Sequence[Array]) -> Array:
    """Vectors as a (ports, width) array, or as an array of arrays if their widths differ."""
    if len(vectors) == 1 or len({vector.shape for vector in vectors}) <= 1:
        return np.array(vectors)
    ragged = np.empty(len(vectors), object)
    for position, vector in enumerate(vectors):
        ragged[position] = vector.copy()
    return ragged


def split_ports(rows: Array, widths: Sequence[int]) -> Array:
    """Rows that hold ports end to end as (rows, ports, width), or as (rows, ports) of arrays."""
    if len(set(widths)) <= 1:
        return rows.reshape(len(rows), len(widths), widths[0] if widths else 0)
    ragged = np.empty((len(rows), len(widths)), object)
    for port, (start, stop) in enumerate(
        itertools.pairwise(itertools.accumulate(widths, initial=0))
    ):
        ragged[:, port] = np.fromiter(rows[:, start:stop], object, len(rows))
    return ragged
