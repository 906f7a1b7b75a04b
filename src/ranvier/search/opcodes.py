"""The machine's instructions and tables.

There is a table of scalars and one of tensors in the weights' shape. A machine for rules that have
squares also has a table of (rows, rows) and one of (columns, columns). Each goes by its extent.
"""

import itertools
from typing import NamedTuple

from ranvier.updates.operations import (
    ELEMENTWISE,
    MATMUL,
    NDIM,
    NOISE,
    POSITIONS,
    SCHEDULE_SIGNALS,
    TRANSPOSE,
    Extent,
)
from ranvier.updates.shapes import COLUMNS, FULL, ROWS, SQUARES

SCALARS = int(Extent.SCALAR)


class Opcode(NamedTuple):
    """An operation, and the table that its result goes to."""

    op: str
    table: int = FULL
    value: int = 0
    """The extent that it reduces, or the degree of its root."""
    sources: tuple[int, ...] = ()
    """The table of each operand, which is read as it is stored. Without them, operands come from
    the result's own table, each with a scale and a shift."""
    adds: bool = False
    """Whether the result, with the scale and shift of one more operand, is added to the last."""


COPY, SPREAD = "copy", "spread"
"""``SPREAD`` repeats a value for each row or column of the weights, to fill a square."""
OVER_ROOT = "divide by a root"
"""``x / (scale * sqrt(y) + shift)``, which most adaptive rules have, in one pass."""
OFTEN_ADDED = ("multiply", "divide", "square", "sign", "tanh")
FOLDS = ("sum", "max")

OWN_AXIS = {ROWS: int(Extent.DOWN), COLUMNS: int(Extent.ACROSS)}
"""The axis that each square shares with the weights."""

PRODUCTS = {
    ROWS: ((ROWS, ROWS), (FULL, FULL)),
    COLUMNS: ((COLUMNS, COLUMNS), (FULL, FULL)),
    FULL: ((ROWS, FULL), (FULL, COLUMNS)),
}
"""The operands of products, by their result. Of two in the weights' shape, one is transposed."""


def _within(table: int) -> list[Opcode]:
    ops = [op for op in (*ELEMENTWISE, COPY) if op not in ("negative", "subtract")]
    return [*(Opcode(op, table) for op in ops), Opcode("orthogonalize", table, sources=(table,))]


def _without_squares() -> list[Opcode]:
    return [
        *(Opcode(op, SCALARS) for op in ELEMENTWISE),
        *(Opcode(op, SCALARS, FULL) for op in FOLDS),
        *_within(FULL),
        *(Opcode(op) for op in (*POSITIONS, NOISE)),
        *(Opcode(op, adds=True) for op in OFTEN_ADDED),
        *(Opcode(OVER_ROOT, adds=adds) for adds in (False, True)),
        *(Opcode(op, FULL, axis) for op in FOLDS for axis in OWN_AXIS.values()),
    ]


def _usual_on_squares() -> list[Opcode]:
    found = [Opcode(MATMUL, to, sources=pair) for to in PRODUCTS for pair in PRODUCTS[to]]
    for square in SQUARES:
        refreshed = (square, square, SCALARS)
        found += [
            *(Opcode(op, square) for op in ("add", "multiply", "divide", COPY)),
            Opcode("multiply", square, adds=True),
            Opcode(TRANSPOSE, square, sources=(square,)),
            Opcode("eigenbasis", square, sources=refreshed),
            *(Opcode("inverse_root", square, degree, refreshed) for degree in (2, 4)),
        ]
    return found


def _rare_on_squares() -> list[Opcode]:
    found, usual = [], _usual_on_squares()
    for square in SQUARES:
        found += [
            *(opcode for opcode in _within(square) if opcode not in usual),
            Opcode(SPREAD, square, sources=(FULL,)),
            *(Opcode(op, FULL, square ^ OWN_AXIS[square], (square,)) for op in FOLDS),
            *(Opcode(op, SCALARS, square, (square,)) for op in FOLDS),
        ]
    return found


_GROUPS = _without_squares(), _usual_on_squares(), _rare_on_squares()
OPCODES = tuple(itertools.chain(*_GROUPS))
SIZES = tuple(itertools.accumulate(map(len, _GROUPS)))
"""A machine knows only the first so many opcodes, since each one takes time to compile."""


WIDTH = 17
"""An instruction is an opcode, a target, and five operands of (register, scale, shift)."""

ROUNDING = "rounding offset"
"""The scalar by which ``ir.fading`` rounds decaying state, which depends on the precision."""

SCALAR_SIGNALS = (
    *("step", "learning_rate", "loss", "prev_loss", "reward"),
    *(NDIM, *SCHEDULE_SIGNALS, ROUNDING),
)
COUNTED = (Extent.DOWN, Extent.ACROSS, Extent.FULL)
"""The table of scalars starts with these signals, and then the sizes of these extents."""
GIVEN_SCALARS = len(SCALAR_SIGNALS) + len(COUNTED)

ZEROS, PARAM = 0, 1
TENSOR_SIGNALS = {"param": PARAM, "grad": 2, "pre": 2, "post": 3}
"""The registers that each update fills. In every table of tensors, ``ZEROS`` never changes."""
FIRST_STATE = {FULL: 4, ROWS: 1, COLUMNS: 1}
"""Where state begins in each table."""


class Capacity(NamedTuple):
    """The sizes of a machine's tables. A larger rule gets a machine with all of them doubled."""

    tensors: int = 20
    state: int = 4
    """How many registers of each table of tensors are kept from one update to the next."""
    scalars: int = 128
    squares: int = 0
    """The registers in each of the two tables of squares."""
    has_offset: bool = False
    """Whether the first state is added to the weights where the gradient is taken."""
    opcodes: int = SIZES[0]

    @property
    def tables(self) -> dict[int, int]:
        """The number of registers in each table of tensors."""
        return {FULL: self.tensors} | dict.fromkeys(SQUARES if self.squares else (), self.squares)

    def doubled(self) -> "Capacity":
        """The next larger machine."""
        tensors, state, scalars, squares = (2 * size for size in self[:4])
        return Capacity(tensors, state, scalars, squares, self.has_offset, self.opcodes)

    def knowing(self, opcodes: int) -> "Capacity":
        """The smallest machine that is at least this one, and knows so many opcodes."""
        if opcodes <= self.opcodes:
            return self
        squares = SQUARE_REGISTERS * self.state // Capacity().state
        return self._replace(squares=squares, opcodes=min(n for n in SIZES if n >= opcodes))


SQUARE_REGISTERS = 12
"""The ``squares`` of the smallest machine that has any."""
