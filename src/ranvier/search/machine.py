"""The machine: an interpreter of bytecode, written in the IR so that it runs in the native loop."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ranvier import ir
from ranvier.ir import ANY, Kind, Node, Program, Shape, Type
from ranvier.lowering.updating import Signals
from ranvier.search.bytecode import (
    COPY,
    COUNTED,
    OPCODES,
    PARAM,
    SCALAR_SIGNALS,
    TENSOR_SIGNALS,
    WIDTH,
    Opcode,
)
from ranvier.updates.formula import read_signal, spread, trace_elementwise, trace_reduction
from ranvier.updates.operations import ELEMENTWISE, POSITIONS

INSTRUCTIONS = Type((ANY, WIDTH), Kind.INT)


def update(instructions: Node, scalars: Node, tensors: Node, known: Signals) -> tuple[Node, Node]:
    """Apply a rule once to a matrix: the new matrix, and the tensors for the next update.

    The tensors hold the rule's state, and start as zeros.
    """
    shape = known["param"].shape
    given = [known.get(name, ir.constant(0.0)) for name in SCALAR_SIGNALS]
    given += [ir.constant(float(math.prod(spread(extent, shape)))) for extent in COUNTED]
    scalars = ir.concatenate([ir.stack(given), scalars[len(given) :]])
    for name, register in TENSOR_SIGNALS.items():
        if name in known:
            tensors = ir.scatter(tensors, register, _filled(known[name], shape))

    (tensors,) = _interpreter(scalars.type, tensors.type)(instructions, scalars, tensors)
    return tensors[PARAM], tensors


@functools.lru_cache(64)
def _interpreter(scalars: Type, tensors: Type) -> Program:
    def execute(tables: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        return _dispatch(range(len(OPCODES)), *rows, *tables), []

    def run(instructions: Node, *tables: Node) -> Node:
        return ir.scan(execute, tables, [instructions])[0][1]

    return ir.trace(run, INSTRUCTIONS, scalars, tensors)


def _dispatch(numbers: range, instruction: Node, scalars: Node, tensors: Node) -> Sequence[Node]:
    """The tables after an instruction whose opcode is among some, which are split by halves."""
    if len(numbers) > 1:
        half = len(numbers) // 2
        low, high = (
            functools.partial(_dispatch, part) for part in (numbers[:half], numbers[half:])
        )
        return ir.cond(instruction[0] < numbers[half], low, high, [instruction, scalars, tensors])
    opcode = OPCODES[numbers[0]]
    result = _result(opcode, instruction, scalars, tensors)
    if opcode.gives_tensor:
        return [scalars, ir.scatter(tensors, instruction[1], result)]
    return [ir.scatter(scalars, instruction[1], result), tensors]


def _result(opcode: Opcode, instruction: Node, scalars: Node, tensors: Node) -> Node:
    shape = tensors.shape[1:]

    def scalar(operand: int, field: int = 0) -> Node:
        return ir.gather(scalars, instruction[2 + 3 * operand + field])

    def tensor(operand: int) -> Node:
        register = ir.gather(tensors, instruction[2 + 3 * operand])
        return register * scalar(operand, 1) + scalar(operand, 2)

    if opcode.op in ELEMENTWISE:
        read: Callable[[int], Node] = tensor if opcode.gives_tensor else scalar
        arity = ELEMENTWISE[opcode.op].arity
        result = trace_elementwise(opcode.op, [read(operand) for operand in range(arity)])
        if opcode.adds:
            result = result * scalar(arity, 1) + scalar(arity, 2) + tensor(arity + 1)
    elif opcode.op in POSITIONS:
        result = read_signal(opcode.op, {}, shape)
    elif opcode.op == COPY:
        result = tensor(0)
    else:
        result = trace_reduction(opcode.op, tensor(0), opcode.extent, shape)
    return _filled(result, shape if opcode.gives_tensor else ())


def _filled(value: Node, shape: Shape) -> Node:
    filled: Node = np.broadcast_to(ir.cast(value, Kind.FLOAT), shape)  # type: ignore[assignment]
    return filled
