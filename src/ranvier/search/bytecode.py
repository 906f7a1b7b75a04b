"""A formula as instructions for the machine, which is what lets a search compile nothing.

Each pass over the weights costs far more than any work on scalars, so an elementwise instruction
reads every tensor as ``scale * tensor + shift``. Most arithmetic with scalars then needs no pass of
its own.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.ir import Array
from ranvier.search.layout import MACHINE, laid_out
from ranvier.search.opcodes import (
    COPY,
    COUNTED,
    FIRST_STATE,
    GIVEN_SCALARS,
    OPCODES,
    OVER_ROOT,
    ROUNDING,
    SCALAR_SIGNALS,
    SCALARS,
    TENSOR_SIGNALS,
    WIDTH,
    ZEROS,
    Capacity,
    Opcode,
)
from ranvier.updates.formula import Formula
from ranvier.updates.operations import CONSTANT, READ, REDUCTIONS, SIZE
from ranvier.updates.shapes import FULL
from ranvier.updates.underflow import fading_outputs, ignores_underflow

__all__ = ["Bytecode", "Capacity", "assemble"]

_NUMBERS = {opcode: number for number, opcode in enumerate(OPCODES)}
_JOINABLE = {opcode._replace(adds=False): opcode for opcode in _NUMBERS if opcode.adds}
_DIVIDE, _ROOT = Opcode("divide"), Opcode("sqrt")

# Multiplying by 1 and adding -0.0 changes no number, not even the sign of a zero.
_ONE, _NOTHING = GIVEN_SCALARS, GIVEN_SCALARS + 1

_Register = tuple[int, int]
"""A table, and a place in it. The place of a result is negative until it is allocated."""


class Bytecode(NamedTuple):
    """Instructions, the table of scalars that they start from, and the machine that they need."""

    instructions: Array
    scalars: Array
    capacity: Capacity
    is_exact: bool
    """Whether the rule can tell a subnormal number from zero, so that none may be flushed."""


class _Tensor(NamedTuple):
    """A register, with the scalars that it is still to be multiplied by and added to."""

    register: _Register
    scale: int = _ONE
    shift: int = _NOTHING


_Value = _Tensor | int
"""An int is a position in the table of scalars."""


class _Instruction(NamedTuple):
    opcode: Opcode
    target: _Register
    operands: Sequence[_Value]


def assemble(formula: Formula, least: Capacity | None = None) -> Bytecode:
    """The instructions for one update, on a machine of at ``least`` some capacity."""
    homes, first_free = {"param": (FULL, TENSOR_SIGNALS["param"])}, dict(FIRST_STATE)
    shapes = formula.shapes
    for name in sorted(shapes, key=lambda name: name != formula.offset):
        homes[name] = shapes[name], first_free[shapes[name]]
        first_free[shapes[name]] += 1
    assembler = _Assembler({name: (FULL, at) for name, at in TENSOR_SIGNALS.items()} | homes)
    terms, outputs = laid_out(formula) if formula.has_matrices else (formula.terms, formula.outputs)
    values: list[_Value] = []
    for op, args, value in terms:
        values.append(assembler.term(op, [values[arg] for arg in args], value))
    results: dict[_Register, _Register] = {}
    is_exact = not ignores_underflow(formula)
    fading = fading_outputs(formula) if is_exact else ()
    for output, name in zip(outputs, formula.names, strict=True):
        value = assembler.quantized(values[output]) if name in fading else values[output]
        results[assembler.stored(value, homes[name][0], results)] = homes[name]
    rows, counts = _allocated(_joined(assembler.instructions, results), results, first_free)
    capacity = (least or Capacity())._replace(has_offset=formula.offset is not None)
    capacity = capacity.knowing(1 + max(row[0] for row in rows))
    state = max(first_free[table] - first for table, first in FIRST_STATE.items())
    while (
        any(counts[table] > size for table, size in capacity.tables.items())
        or state > capacity.state
        or len(assembler.scalars) > capacity.scalars
    ):
        capacity = capacity.doubled()
    scalars = np.zeros(capacity.scalars)
    scalars[: len(assembler.scalars)] = assembler.scalars
    return Bytecode(np.array(rows, np.int64), scalars, capacity, is_exact)


class _Assembler:
    """Writes instructions in which every result has a new register."""

    def __init__(self, registers: dict[str, _Register]) -> None:
        self.registers = registers
        self.scalars = [*[0.0] * GIVEN_SCALARS, 1.0, -0.0]
        self.instructions: list[_Instruction] = []

    def term(self, op: str, operands: list[_Value], value: Any) -> _Value:
        if op == READ:
            return self._read(value)
        if op == CONSTANT:
            return self._constant(value)
        if op == SIZE:
            return self._size(value)
        if op == MACHINE:
            return self._on_stored(operands, *value)
        if op in REDUCTIONS:
            return self._reduction(op, operands[0], value)
        table = next((x.register[0] for x in operands if isinstance(x, _Tensor)), SCALARS)
        if table == SCALARS:
            return self._scalar(Opcode(op, SCALARS), *operands)
        if op == "subtract":
            op, operands = "add", [operands[0], self._negated(operands[1])]
        return self._deferred(op, *operands) or self._elementwise(Opcode(op, table), operands)

    def quantized(self, value: _Value) -> _Value:
        """A value that is rounded as by ``ir.fading.quantized``."""
        offset = self._read(ROUNDING)
        return self.term("subtract", [self.term("add", [value, offset], None), offset], None)

    def stored(self, value: _Value, table: int, taken: dict[_Register, _Register]) -> _Register:
        """A register of its own that an instruction puts a value in."""
        register, scale, shift = _as_tensor(value, table)
        is_result = register[1] < 0 and (scale, shift) == (_ONE, _NOTHING)
        if is_result and register not in taken:
            return register
        return self._elementwise(Opcode(COPY, table), [value]).register

    def _read(self, name: str) -> _Value:
        if name in self.registers:
            return _Tensor(self.registers[name])
        return SCALAR_SIGNALS.index(name) if name in SCALAR_SIGNALS else self._tensor(Opcode(name))

    def _on_stored(
        self, operands: list[_Value], opcode: Opcode, numbers: Sequence[float]
    ) -> _Value:
        """An instruction that takes no scales or shifts. A last operand points to any numbers."""
        stored: list[_Value] = []
        for x, table in zip(operands, opcode.sources, strict=True):
            is_stored = table == SCALARS or (isinstance(x, _Tensor) and x == _Tensor(x.register))
            stored.append(x if is_stored else self._elementwise(Opcode(COPY, table), [x]))
        stored += [*map(self._constant, numbers)][:1]
        return (self._scalar if opcode.table == SCALARS else self._tensor)(opcode, *stored)

    def _constant(self, number: float) -> int:
        self.scalars.append(number)
        return len(self.scalars) - 1

    @staticmethod
    def _size(extent: int) -> int:
        return len(SCALAR_SIGNALS) + COUNTED.index(extent)

    def _scalar(self, opcode: Opcode, *operands: _Value) -> int:
        target = self._constant(0.0)
        self.instructions.append(_Instruction(opcode, (SCALARS, target), operands))
        return target

    def _tensor(self, opcode: Opcode, *operands: _Value) -> _Tensor:
        target = opcode.table, -1 - len(self.instructions)
        self.instructions.append(_Instruction(opcode, target, operands))
        return _Tensor(target)

    def _elementwise(self, opcode: Opcode, operands: Sequence[_Value]) -> _Tensor:
        return self._tensor(opcode, *(_as_tensor(x, opcode.table) for x in operands))

    def _negated(self, value: _Value) -> _Value:
        if isinstance(value, int):
            return self._opposite(value)
        shift = value.shift if value.shift == _NOTHING else self._opposite(value.shift)
        return _Tensor(value.register, self._opposite(value.scale), shift)

    def _opposite(self, scalar: int) -> int:
        # Signals and results stand in the table as zeros, so any other number is a constant.
        known = self.scalars[scalar]
        return (
            self._constant(-known) if known else self._scalar(Opcode("negative", SCALARS), scalar)
        )

    def _deferred(self, op: str, *operands: _Value) -> _Value | None:
        """The result as a scale or a shift, if that does the arithmetic in the same order."""
        if op == "negative":
            return self._negated(operands[0])
        if op not in ("add", "multiply"):
            return None
        left, right = operands
        tensor, scalar = (left, right) if isinstance(right, int) else (right, left)
        if isinstance(tensor, int) or not isinstance(scalar, int) or tensor.shift != _NOTHING:
            return None
        if op == "add":
            return tensor._replace(shift=scalar)
        return tensor._replace(scale=scalar) if tensor.scale == _ONE else None

    def _reduction(self, op: str, operand: _Value, extent: int) -> _Value:
        if op == "min":
            return self._negated(self._reduction("max", self._negated(operand), extent))
        if op == "mean":
            total = self._reduction("sum", operand, extent)
            return self.term("divide", [total, self._size(extent)], None)
        if extent == FULL:
            return self._scalar(Opcode(op, SCALARS, FULL), _as_tensor(operand, FULL))
        return self._elementwise(Opcode(op, FULL, extent), [operand])


def _as_tensor(value: _Value, table: int) -> _Tensor:
    return _Tensor((table, ZEROS), shift=value) if isinstance(value, int) else value


def _joined(instructions: list[_Instruction], results: Iterable[_Register]) -> list[_Instruction]:
    """The instructions, where some also do the work for an operand that nothing else reads."""
    reads = [x.register for _, _, xs in instructions for x in xs if isinstance(x, _Tensor)]
    uses = Counter([*reads, *results])
    kept: dict[_Register, _Instruction] = {}

    def taken(part: _Value, among: Container[Opcode]) -> _Instruction | None:
        """Remove the instruction behind a value. It gets the value's scale and shift as well."""
        assert isinstance(part, _Tensor)
        inner = kept.get(part.register)
        if not inner or uses[part.register] > 1 or inner.opcode not in among:
            return None
        del kept[part.register]
        scaling = part._replace(register=(inner.opcode.table, ZEROS))
        return _Instruction(inner.opcode, inner.target, [*inner.operands, scaling])

    for opcode, target, operands in instructions:
        if opcode == _DIVIDE and (root := taken(operands[1], [_ROOT])):
            opcode, operands = Opcode(OVER_ROOT), [operands[0], *root.operands]
        is_sum = opcode.op == "add" and opcode.table != SCALARS
        for part, other in (operands[::-1], operands) if is_sum else ():
            if inner := taken(part, _JOINABLE):
                opcode, operands = _JOINABLE[inner.opcode], [*inner.operands, other]
                break
        kept[target] = _Instruction(opcode, target, operands)
    return list(kept.values())


def _allocated(
    instructions: list[_Instruction], homes: dict[_Register, _Register], first_free: dict[int, int]
) -> tuple[list[list[int]], dict[int, int]]:
    """Rows of numbers, and how many registers of each table they use once those are reused.

    A result goes straight to its home, the register of the parameter or a state, if the old value
    there is dead. Otherwise it is copied there at the end.
    """
    last_read = {
        operand.register: now
        for now, instruction in enumerate(instructions)
        for operand in instruction.operands
        if isinstance(operand, _Tensor)
    }
    places: dict[_Register, int] = {}
    reserved = {*((table, ZEROS) for table in first_free), *homes, *homes.values()}
    free, counts, rows = {table: list[int]() for table in first_free}, dict(first_free), []

    def place(register: _Register) -> int:
        return places.get(register, register[1])

    def write(opcode: Opcode, target: _Register, operands: Sequence[_Value]) -> None:
        row = [_NUMBERS[opcode], place(target)]
        for x in operands:
            row += (x, 0, 0) if isinstance(x, int) else (place(x.register), x.scale, x.shift)
        rows.append(row + [0] * (WIDTH - len(row)))

    for now, (opcode, target, operands) in enumerate(instructions):
        for read in dict.fromkeys(x.register for x in operands if isinstance(x, _Tensor)):
            if last_read[read] == now and read not in reserved:
                free[read[0]].append(place(read))
        if target in homes and last_read.get(homes[target], now) <= now:
            places[target] = homes[target][1]
        elif free.get(opcode.table):
            places[target] = free[opcode.table].pop()
        elif opcode.table != SCALARS:
            places[target] = counts[opcode.table]
            counts[opcode.table] += 1
        write(opcode, target, operands)
    for result, home in homes.items():
        if place(result) != place(home):
            write(Opcode(COPY, home[0]), home, [_Tensor(result)])
    return rows, counts
