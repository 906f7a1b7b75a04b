"""A formula's work on matrices, in terms of the machine's tables.

A value that is no square lies in the table of the weights' shape: a vector is repeated to fill it,
and one that begins with columns or ends with rows is stored transposed. So only the transpose of a
square is any work.
"""

from typing import Any, NamedTuple

from ranvier.search.opcodes import OWN_AXIS, SCALARS, SPREAD, Opcode
from ranvier.updates.formula import Formula, Term
from ranvier.updates.operations import (
    LEAVES,
    MATMUL,
    MATRIX_FUNCTIONS,
    REDUCTIONS,
    SIZE,
    TRANSPOSE,
    Extent,
    Settings,
)
from ranvier.updates.shapes import (
    FIRST_AXIS,
    FULL,
    SECOND_AXIS,
    SQUARES,
    inner_axes,
    is_matrix,
    transposed,
)

MACHINE = "machine"
"""The op of a term whose value is an ``Opcode``, and any fixed numbers that it takes."""

_TURNED = int(Extent.TRANSPOSED)


class _Value(NamedTuple):
    position: int
    extent: int


def table_of(extent: int) -> int:
    """The table that holds a tensor of some extent."""
    return extent if extent in SQUARES else FULL


def laid_out(formula: Formula) -> tuple[list[Term], list[int]]:
    """Terms whose elementwise operands lie in one table, and the positions of the outputs."""
    layout, values = _Layout(), list[_Value]()
    for (op, args, value), extent in zip(formula.terms, formula.extents(), strict=True):
        values.append(_Value(layout.term(op, [values[arg] for arg in args], value, extent), extent))
    outputs = zip(formula.outputs, (FULL, *formula.shapes.values()), strict=True)
    return layout.terms, [layout.within(values[at], extent) for at, extent in outputs]


class _Layout:
    """Writes terms. Each method gives the position of its result."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._positions: dict[Term, int] = {}

    def term(self, op: str, operands: list[_Value], value: Any, extent: int) -> int:
        if op in LEAVES:
            return self._add(op, value=value)
        if op == TRANSPOSE:
            return self._transposed(operands[0]).position
        if op == MATMUL:
            return self._product(*operands, length=value, extent=extent)
        if op in REDUCTIONS:
            return self._reduction(op, operands[0], value)
        if op in MATRIX_FUNCTIONS:
            return self._function(op, operands, value)
        return self._add(op, *(self.within(operand, extent) for operand in operands))

    def within(self, x: _Value, extent: int) -> int:
        """A value that is broadcast to an extent."""
        if extent not in SQUARES or x.extent in (SCALARS, extent):
            return x.position
        filled = _Value(self._run(Opcode(SPREAD, extent, sources=(FULL,)), x.position), extent)
        return (filled if x.extent == OWN_AXIS[extent] else self._transposed(filled)).position

    def _add(self, op: str, *args: int, value: Any = None) -> int:
        term = Term(op, args, value)
        if term not in self._positions:
            self._positions[term] = len(self.terms)
            self.terms.append(term)
        return self._positions[term]

    def _run(self, opcode: Opcode, *args: int, numbers: tuple[float, ...] = ()) -> int:
        return self._add(MACHINE, *args, value=(opcode, numbers))

    def _transposed(self, x: _Value) -> _Value:
        if x.extent not in SQUARES:
            return _Value(x.position, transposed(x.extent))
        turned = self._run(Opcode(TRANSPOSE, x.extent, sources=(x.extent,)), x.position)
        return _Value(turned, x.extent)

    def _product(self, *operands: _Value, length: int, extent: int) -> int:
        (left, right), (across, down) = operands, inner_axes(length)
        if not is_matrix(extent):
            # With a vector, a product is a sum over the other operand's inner axis.
            if extent & FIRST_AXIS:
                right, inner = self._transposed(right), across
            else:
                left, inner = self._transposed(left), down
            whole = left.extent | right.extent
            products = _Value(self.term("multiply", [left, right], None, whole), whole)
            return self._reduction("sum", products, inner)
        if extent == _TURNED:
            turned = self._transposed(right), self._transposed(left)
            return self._product(*turned, length=length, extent=FULL)
        shapes = extent & FIRST_AXIS | across, extent & SECOND_AXIS | down
        opcode = Opcode(MATMUL, extent, sources=tuple(map(table_of, shapes)))
        return self._run(opcode, *map(self.within, operands, shapes))

    def _reduction(self, op: str, x: _Value, extent: int) -> int:
        whole = x.extent | extent
        if whole not in SQUARES:
            stored = transposed(extent) if whole & _TURNED else extent
            found = self._add(op, x.position, value=stored)
            is_spread_scalar = whole == extent and stored != FULL
            return self._add("max", found, value=FULL) if is_spread_scalar else found
        if op == "min":
            negated = _Value(self._add("negative", x.position), x.extent)
            return self._add("negative", self._reduction("max", negated, extent))
        if op == "mean":
            side = self._add(SIZE, value=OWN_AXIS[whole])
            count = self._add("square", side) if extent == whole else side
            return self._add("divide", self._reduction("sum", x, extent), count)
        if extent == whole:
            return self._run(Opcode(op, SCALARS, whole, (whole,)), self.within(x, whole))
        if extent == OWN_AXIS[whole]:
            x = self._transposed(x)
        opcode = Opcode(op, FULL, whole ^ OWN_AXIS[whole], (whole,))
        return self._run(opcode, self.within(x, whole))

    def _function(self, op: str, operands: list[_Value], settings: Settings) -> int:
        table = table_of(settings.extent)
        args = [self.within(operand, settings.extent) for operand in operands]
        if op == "orthogonalize":
            return self._run(Opcode(op, table, sources=(table,)), *args, numbers=settings.numbers)
        degree = int(settings.numbers[0]) if settings.numbers else 0
        return self._run(Opcode(op, table, degree, (table, table, SCALARS)), *args)
