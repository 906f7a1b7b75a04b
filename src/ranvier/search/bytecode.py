"""A formula as instructions for the machine, which is what lets a search compile nothing.

The machine has a table of scalars and a table of tensors. Each pass over the weights costs far more
than any work on scalars, so an instruction reads every tensor as ``scale * tensor + shift``. Most
arithmetic with scalars then needs no pass of its own.
"""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.ir import Array
from ranvier.updates.formula import Formula
from ranvier.updates.operations import (
    CONSTANT,
    ELEMENTWISE,
    NDIM,
    POSITIONS,
    READ,
    REDUCTIONS,
    SIZE,
    Extent,
)


class Opcode(NamedTuple):
    """An operation, the extent that it reduces, and whether it gives a tensor or a scalar."""

    op: str
    extent: int = Extent.SCALAR
    gives_tensor: bool = True
    adds: bool = False
    """Whether the result, with the scale and shift of one more operand, is added to the last."""


COPY = "copy"
_OFTEN_ADDED = ("multiply", "divide", "square", "sign", "tanh")
_FOLDS, _AXES = ("sum", "max"), (Extent.DOWN, Extent.ACROSS)

OPCODES = (
    *(Opcode(op, gives_tensor=False) for op in ELEMENTWISE),
    *(Opcode(op, Extent.FULL, gives_tensor=False) for op in _FOLDS),
    *(Opcode(op) for op in (*ELEMENTWISE, COPY, *POSITIONS) if op not in ("negative", "subtract")),
    *(Opcode(op, adds=True) for op in _OFTEN_ADDED),
    *(Opcode(op, axis) for op in _FOLDS for axis in _AXES),
)
_NUMBERS = {opcode: number for number, opcode in enumerate(OPCODES)}
_ADD, _JOINABLE = Opcode("add"), {Opcode(op): Opcode(op, adds=True) for op in _OFTEN_ADDED}

WIDTH = 14
"""An instruction is an opcode, a target, and four operands of (register, scale, shift)."""

SCALAR_SIGNALS = ("step", "learning_rate", "loss", "prev_loss", "reward")
COUNTED = (Extent.DOWN, Extent.ACROSS, Extent.FULL)
"""The table of scalars starts with these signals, and then the sizes of these extents."""
GIVEN_SCALARS = len(SCALAR_SIGNALS) + len(COUNTED)

ZEROS, PARAM = 0, 1
TENSOR_SIGNALS = {"param": PARAM, "grad": 2, "pre": 2, "post": 3}
"""The registers that each update fills. State comes after them, and ``ZEROS`` never changes."""
FIRST_STATE = 4

# Multiplying by 1 and adding -0.0 changes no number, not even the sign of a zero.
_ONE, _NOTHING = GIVEN_SCALARS, GIVEN_SCALARS + 1


class Capacity(NamedTuple):
    """The sizes of a machine's tables. A larger rule gets a machine with all of them doubled."""

    tensors: int = 20
    state: int = 4
    """How many of the tensors are kept from one update to the next."""
    scalars: int = 128


class Bytecode(NamedTuple):
    """Instructions, the table of scalars that they start from, and the machine that they need."""

    instructions: Array
    scalars: Array
    capacity: Capacity


class _Tensor(NamedTuple):
    """A register, with the scalars that it is still to be multiplied by and added to."""

    register: int
    scale: int = _ONE
    shift: int = _NOTHING


_Value = _Tensor | int
"""An int is a position in the table of scalars."""


class _Instruction(NamedTuple):
    opcode: Opcode
    target: int
    operands: Sequence[_Value]


def assemble(formula: Formula) -> Bytecode:
    """The instructions for one update."""
    homes = [PARAM, *range(FIRST_STATE, FIRST_STATE + len(formula.state))]
    assembler = _Assembler(TENSOR_SIGNALS | dict(zip(formula.names, homes, strict=True)))
    values: list[_Value] = []
    for op, args, value in formula.terms:
        values.append(assembler.term(op, [values[arg] for arg in args], value))
    results: dict[int, int] = {}
    for output, home in zip(formula.outputs, homes, strict=True):
        results[assembler.stored(values[output], results)] = home
    rows, tensors = _allocated(
        _joined(assembler.instructions, results), results, assembler.first_free
    )
    capacity = Capacity()
    needed = (tensors, len(formula.state), len(assembler.scalars))
    while any(map(operator.lt, capacity, needed)):
        capacity = Capacity(*(2 * size for size in capacity))
    scalars = np.zeros(capacity.scalars)
    scalars[: len(assembler.scalars)] = assembler.scalars
    return Bytecode(np.array(rows, np.int64), scalars, capacity)


class _Assembler:
    """Writes instructions in which every result has a new register."""

    def __init__(self, registers: dict[str, int]) -> None:
        self.registers = registers
        self.first_free = max(registers.values()) + 1
        self.scalars = [*[0.0] * GIVEN_SCALARS, 1.0, -0.0]
        self.instructions: list[_Instruction] = []

    def term(self, op: str, operands: list[_Value], value: Any) -> _Value:
        if op == READ and value in SCALAR_SIGNALS:
            return SCALAR_SIGNALS.index(value)
        if op == READ and value == NDIM:
            return self._constant(2.0)  # The machine updates matrices.
        if op == READ:
            return self._tensor(value, []) if value in POSITIONS else _Tensor(self.registers[value])
        if op == CONSTANT:
            return self._constant(value)
        if op == SIZE:
            return self._size(value)
        if op in REDUCTIONS:
            return self._reduction(op, operands[0], value)
        if _Tensor not in map(type, operands):
            return self._scalar(op, *operands)
        if op == "subtract":
            op, operands = "add", [operands[0], self._negated(operands[1])]
        return self._deferred(op, *operands) or self._tensor(op, operands)

    def stored(self, value: _Value, taken: dict[int, int]) -> int:
        """A register of its own that an instruction puts a value in."""
        register, scale, shift = _as_tensor(value)
        is_result = register >= self.first_free and (scale, shift) == (_ONE, _NOTHING)
        if is_result and register not in taken:
            return register
        return self._tensor(COPY, [value]).register

    def _constant(self, number: float) -> int:
        self.scalars.append(number)
        return len(self.scalars) - 1

    @staticmethod
    def _size(extent: int) -> int:
        return len(SCALAR_SIGNALS) + COUNTED.index(extent)

    def _scalar(self, op: str, *operands: _Value, extent: int = Extent.SCALAR) -> int:
        target = self._constant(0.0)
        self.instructions.append(_Instruction(Opcode(op, extent, False), target, operands))
        return target

    def _tensor(self, op: str, operands: Sequence[_Value], extent: int = Extent.SCALAR) -> _Tensor:
        target = self.first_free + len(self.instructions)
        tensors = [*map(_as_tensor, operands)]
        self.instructions.append(_Instruction(Opcode(op, extent), target, tensors))
        return _Tensor(target)

    def _negated(self, value: _Value) -> _Value:
        if isinstance(value, int):
            return self._opposite(value)
        shift = value.shift if value.shift == _NOTHING else self._opposite(value.shift)
        return _Tensor(value.register, self._opposite(value.scale), shift)

    def _opposite(self, scalar: int) -> int:
        # Signals and results stand in the table as zeros, so any other number is a constant.
        known = self.scalars[scalar]
        return self._constant(-known) if known else self._scalar("negative", scalar)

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
        if extent == Extent.FULL:
            return self._scalar(op, _as_tensor(operand), extent=extent)
        return self._tensor(op, [operand], extent)


def _as_tensor(value: _Value) -> _Tensor:
    return _Tensor(ZEROS, shift=value) if isinstance(value, int) else value


def _joined(instructions: list[_Instruction], results: Iterable[int]) -> list[_Instruction]:
    """The instructions, where a sum also does the work for an operand that nothing else reads."""
    reads = [x.register for _, _, xs in instructions for x in xs if isinstance(x, _Tensor)]
    uses = Counter([*reads, *results])
    kept: dict[object, _Instruction] = {}
    for opcode, target, operands in instructions:
        for part, other in (operands[::-1], operands) if opcode == _ADD else ():
            assert isinstance(part, _Tensor)
            inner = kept.get(part.register)
            if inner and uses[part.register] == 1 and inner.opcode in _JOINABLE:
                del kept[part.register]
                opcode = _JOINABLE[inner.opcode]
                operands = [*inner.operands, part._replace(register=ZEROS), other]
                break
        key = target if opcode.gives_tensor else ("scalar", target)
        kept[key] = _Instruction(opcode, target, operands)
    return list(kept.values())


def _allocated(
    instructions: list[_Instruction], homes: dict[int, int], first_free: int
) -> tuple[list[list[int]], int]:
    """Rows of numbers, and how many tensors they use once registers are reused.

    A result goes straight to its home, the register of the parameter or a state, if the old value
    there is dead. Otherwise it is copied there at the end.
    """
    last_read = {
        operand.register: now
        for now, instruction in enumerate(instructions)
        for operand in instruction.operands
        if isinstance(operand, _Tensor)
    }
    places = {register: register for register in range(first_free)}
    reserved = {ZEROS, *homes, *homes.values()}
    free, count, rows = list[int](), first_free, []

    def write(opcode: Opcode, target: int, operands: Sequence[_Value]) -> None:
        row = [_NUMBERS[opcode], target]
        for x in operands:
            row += (x, 0, 0) if isinstance(x, int) else (places[x.register], x.scale, x.shift)
        rows.append(row + [0] * (WIDTH - len(row)))

    for now, (opcode, target, operands) in enumerate(instructions):
        read = dict.fromkeys(x.register for x in operands if isinstance(x, _Tensor))
        free += [places[at] for at in read if last_read[at] == now and at not in reserved]
        if not opcode.gives_tensor:
            write(opcode, target, operands)
            continue
        if target in homes and last_read.get(homes[target], now) <= now:
            places[target] = homes[target]
        elif free:
            places[target] = free.pop()
        else:
            places[target], count = count, count + 1
        write(opcode, places[target], operands)
    for result, home in homes.items():
        if places[result] != home:
            write(Opcode(COPY), home, [_Tensor(result)])
    return rows, count
