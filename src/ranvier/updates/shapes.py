"""The shapes of a formula's terms. They are ``Extent``s, as plain ints, which combine faster."""

import math
from collections.abc import Sequence
from typing import Any

from ranvier.errors import TraceError
from ranvier.ir import Shape
from ranvier.memory import require_memory
from ranvier.updates.operations import MATMUL, MATRIX_FUNCTIONS, REDUCTIONS, TRANSPOSE, Extent

FIRST_AXIS, SECOND_AXIS = AXES = (
    int(Extent.DOWN | Extent.COLUMNS_DOWN),
    int(Extent.ACROSS | Extent.ROWS_ACROSS),
)
"""The bits of an extent that belong to each axis."""
ROWS, COLUMNS = SQUARES = int(Extent.ROWS_BY_ROWS), int(Extent.COLUMNS_BY_COLUMNS)
"""The two square extents, which are also the bits that stand for each length."""
FULL = int(Extent.FULL)


def transposed(extent: int) -> int:
    """The extent with its axes exchanged."""
    return (extent & 1) << 3 | (extent & 8) >> 3 | (extent & 2) << 1 | (extent & 4) >> 1


def is_matrix(extent: int) -> bool:
    """Whether both axes have a length."""
    return bool(extent & FIRST_AXIS and extent & SECOND_AXIS)


def lengths(extent: int) -> tuple[str, str]:
    """What the length of each axis is called."""
    bits = (extent & axis for axis in AXES)
    first, second = ("rows" if bit & ROWS else "columns" if bit else "1" for bit in bits)
    return first, second


def described(extent: int) -> str:
    """An extent as a shape, such as "(rows, 1)"."""
    return f"({', '.join(lengths(extent))})"


def axes_of(extent: int, shape: Shape) -> tuple[int, ...]:
    """The axes in an extent. Rows lie along the first, and all the others count as columns."""
    return tuple(axis for axis in range(len(shape)) if extent & AXES[axis > 0])


def spread(extent: int, shape: Shape) -> Shape:
    """The shape of a value of some extent, for a parameter of some shape."""
    if extent & Extent.TRANSPOSED:
        sizes = {"rows": shape[0], "columns": math.prod(shape[1:]), "1": 1}
        return tuple(sizes[name] for name in lengths(extent))
    axes = axes_of(extent, shape)
    return tuple(length if axis in axes else 1 for axis, length in enumerate(shape))


def require_room(owner: object, shape: Shape, itemsize: int) -> None:
    """Refuse state that cannot fit, as a square may not even where the weights are few."""
    advice = "train a layer this wide by a rule that keeps no squares, such as muon or adamw"
    require_memory(f"the state of {shape} for {owner!r}", itemsize * math.prod(shape), advice)


def broadcast(extents: Sequence[int]) -> int:
    """The extent of values that are combined element by element."""
    whole = 0
    for extent in extents:
        whole |= extent
    if whole & FIRST_AXIS == FIRST_AXIS or whole & SECOND_AXIS == SECOND_AXIS:
        shapes = " and ".join(described(extent) for extent in dict.fromkeys(extents) if extent)
        raise TraceError(
            f"values of {shapes} cannot be combined element by element, since a rule holds for "
            "any numbers of rows and columns; transpose one with .T, or multiply them with @"
        )
    return whole


def require_within(what: str, extent: int, wanted: int) -> None:
    """Refuse a value that cannot be broadcast to an extent."""
    if extent & ~int(wanted):
        shape = f"of {described(wanted)}" if wanted else "one number"
        raise TraceError(f"{what} must be {shape}, but has the shape {described(extent)}")


def inner_axes(length: int) -> tuple[int, int]:
    """The extents that a product sums over: that of its left operand, and that of its right."""
    square = ROWS if length == Extent.DOWN else COLUMNS
    return square & SECOND_AXIS, square & FIRST_AXIS


def product_error(left: int, right: int) -> TraceError:
    """The error for operands of ``@`` that do not fit."""
    return TraceError(
        f"{described(left)} @ {described(right)} is no matrix product, since the inner lengths "
        "differ; transpose one side with .T, as in grad @ grad.T, or use * for each element"
    )


def extent_of(op: str, operands: Sequence[int], value: Any) -> int:
    """The extent of an operation's result. Operands that do not fit raise a ``TraceError``."""
    if op in REDUCTIONS:
        return broadcast([*operands, value]) & ~int(value)
    if op == TRANSPOSE:
        return transposed(operands[0])
    if op == MATMUL:
        (left, right), inner = operands, inner_axes(value)
        if left & SECOND_AXIS & ~inner[0] or right & FIRST_AXIS & ~inner[1]:
            raise product_error(left, right)
        return left & FIRST_AXIS | right & SECOND_AXIS
    if op in MATRIX_FUNCTIONS:
        roles = ("the matrix", value.extent), ("previous", value.extent), ("refresh", 0)
        for (role, wanted), extent in zip(roles, operands, strict=False):
            require_within(f"{role} of {op}", extent, wanted)
        return int(value.extent)
    return broadcast(operands)
