"""Where tensors lie. One arena holds all that have a fixed shape, in rows of whole vectors.

Padding may hold any value, NaN included. Only reductions see across lanes, and they mask it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ranvier.backends.llvm.code import Code, Index, Module
from ranvier.ir import ANY, Kind, Shape, Type

LINE = 64
"""The bytes in a cache line."""

SLACK = 256
"""Bytes at the end of the arena, for a last vector to read: at most 16 lanes of 8 bytes."""

# Rows this far apart fall into so few cache sets that walking down a column evicts them.
_CLASHING_STRIDE = 512


def squeeze(shape: Shape) -> Shape:
    """A shape without its unit axes, which have no bearing on layout."""
    return tuple(extent for extent in shape if extent != 1)


def lanes_for(module: Module, width: int) -> int:
    """The lanes in the vectors that cover a row: the processor's own, or fewer if they do."""
    most = module.target.vector_bytes // Kind.FLOAT.dtype(module.precision).itemsize
    return min(most, 1 << (width - 1).bit_length())


def round_up(number: int, multiple: int) -> int:
    """The first multiple that is not below a number."""
    return -(-number // multiple) * multiple


@dataclass(frozen=True, eq=False)
class Buffer:
    """A block of memory. Views of different buffers never overlap."""

    in_arena: bool = True


@dataclass(frozen=True)
class View:
    """A tensor in memory. Offset and strides count bytes."""

    buffer: Buffer
    pointer: str
    offset: int
    shape: Shape
    strides: Shape
    kind: Kind
    itemsize: int
    room: int = field(default=0, compare=False)
    """How many elements may be written along the contiguous axis, padding included."""
    rows: Index = field(default=0, compare=False)
    """The leading extent, where the shape has ``ANY``."""

    def address(self, code: Code, further: int = 0) -> str:
        """A pointer to the first element, or to some bytes further on."""
        return code.pure(f"getelementptr i8, ptr {self.pointer}, i64 {self.offset + further}")

    def narrow(self, code: Code, axis: int, start: Index, count: int = 1) -> View:
        """A run of positions along an axis."""
        stride, pointer, offset = self.strides[axis], self.pointer, self.offset
        if isinstance(start, int):
            offset += start * stride
        elif stride:
            distance = code.pure(f"mul nsw i64 {start}, {stride}")
            pointer = code.pure(f"getelementptr i8, ptr {pointer}, i64 {distance}")
        room = self.room
        if stride == self.itemsize and count < self.shape[axis]:
            ends_row = isinstance(start, int) and start + count == self.shape[axis]
            room = room - (self.shape[axis] - count) if ends_row else 0
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return replace(self, pointer=pointer, offset=offset, shape=shape, room=room)

    def row(self, code: Code, index: Index, axis: int = 0) -> View:
        """One position along an axis, without that axis."""
        others = [other for other in range(len(self.shape)) if other != axis]
        return self.narrow(code, axis, index).axes(others)

    def axes(self, order: Sequence[int]) -> View:
        """Some of the axes, in this order."""
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def squeezed(self) -> View:
        """The view without its unit axes."""
        return self.axes([axis for axis, extent in enumerate(self.shape) if extent != 1])

    def broadcast(self, shape: Shape) -> View:
        """The view repeated along new and unit axes."""
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*(0,) * (len(shape) - len(self.shape)), *own))

    def reshaped(self, shape: Shape) -> View | None:
        """The view in another shape, if no element has to move for that."""
        old = self.squeezed()
        runs = list(zip(old.shape, old.strides, strict=True))
        strides, left, stride = [], 1, 0
        for extent in reversed(shape):
            if extent > 1 and left == 1:
                left, stride = runs.pop()
            while left % extent:
                if runs[-1][1] != left * stride:
                    return None
                left *= runs.pop()[0]
            strides.append(stride if extent > 1 else 0)
            left, stride = left // extent, stride * extent
        room = self.room if squeeze(shape) == old.shape else 0
        return replace(self, shape=shape, strides=tuple(reversed(strides)), room=room)

    def unsqueezed(self, shape: Shape) -> View:
        """The view in a shape that differs from its own only by unit axes."""
        own = iter(self.squeezed().strides)
        return replace(self, shape=shape, strides=tuple(0 if n == 1 else next(own) for n in shape))

    def coincides(self, other: View) -> bool:
        """Whether each element of one is the same memory as that of the other."""
        return self.squeezed() == other.squeezed()


def _strides(shape: Shape, itemsize: int, row_bytes: int) -> Shape:
    strides, stride = [], itemsize
    for extent in reversed(shape):
        strides.append(0 if extent == 1 else stride)
        if extent != 1:
            stride = row_bytes if stride == itemsize else stride * extent
    return tuple(reversed(strides))


def outside(module: Module, of: Type, pointer: str, rows: Index) -> View:
    """A view of a caller's C-ordered array, whose leading extent is ``ANY``."""
    itemsize = of.kind.dtype(module.precision).itemsize
    strides = _strides(of.shape, itemsize, squeeze(of.shape)[-1] * itemsize)
    return View(Buffer(False), pointer, 0, of.shape, strides, of.kind, itemsize, rows=rows)


class Arena:
    """Hands out the memory behind one pointer."""

    def __init__(self, module: Module, pointer: str) -> None:
        self._module, self._pointer = module, pointer
        self._end = 0

    @property
    def size(self) -> int:
        """The bytes that the arena needs."""
        return self._end + SLACK

    def allocate(self, of: Type) -> View:
        """New memory for a tensor."""
        size = self.bytes_for(of)
        offset = round_up(self._end, min(LINE, 1 << (size - 1).bit_length()))
        self._end = offset + size
        return self.lay_out(of, Buffer(), offset)

    def bytes_for(self, of: Type) -> int:
        """The memory that a tensor takes, padding included."""
        return self._row(of)[1] * math.prod(squeeze(of.shape)[:-1])

    def lay_out(self, of: Type, buffer: Buffer, offset: int) -> View:
        """A tensor in a buffer that starts at some offset, and is large enough."""
        itemsize, (room, row_bytes) = of.kind.dtype(self._module.precision).itemsize, self._row(of)
        strides = _strides(of.shape, itemsize, row_bytes)
        return View(buffer, self._pointer, offset, of.shape, strides, of.kind, itemsize, room)

    def _row(self, of: Type) -> tuple[int, int]:
        """The elements that a row has room for, and the bytes from one row to the next."""
        if ANY in of.shape:
            raise ValueError("the arena holds only tensors of a fixed shape")
        *outer, width = squeeze(of.shape) or (1,)
        room = round_up(width, lanes_for(self._module, width))
        row_bytes = room * of.kind.dtype(self._module.precision).itemsize
        return room, row_bytes + LINE * bool(outer and row_bytes % _CLASHING_STRIDE == 0)
