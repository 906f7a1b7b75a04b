"""The machine: an interpreter of bytecode, written in the IR so that it runs in the native loop."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from ranvier import ir
from ranvier.ir import ANY, Kind, Node, Program, Shape, Type
from ranvier.lowering.updating import Signals
from ranvier.search.opcodes import (
    COPY,
    COUNTED,
    OPCODES,
    OVER_ROOT,
    PARAM,
    SCALAR_SIGNALS,
    SCALARS,
    SPREAD,
    TENSOR_SIGNALS,
    WIDTH,
    Capacity,
    Opcode,
)
from ranvier.updates.formula import filled, read_signal, trace_elementwise, trace_reduction
from ranvier.updates.matrix import DEFAULTS
from ranvier.updates.operations import (
    ELEMENTWISE,
    MATMUL,
    MATRIX_OPERATIONS,
    NDIM,
    NOISE_KEY,
    REDUCTIONS,
    SIGNALS,
)
from ranvier.updates.shapes import FULL, ROWS, SQUARES, spread

INSTRUCTIONS = Type((ANY, WIDTH), Kind.INT)

_TABLES = (SCALARS, FULL, *SQUARES)


def table_types(capacity: Capacity, shape: Shape) -> dict[int, Type]:
    """The tables of tensors that a machine has for a matrix of some shape."""
    return {table: Type((size, *spread(table, shape))) for table, size in capacity.tables.items()}


def update(
    capacity: Capacity, instructions: Node, scalars: Node, tensors: Sequence[Node], known: Signals
) -> tuple[Node, list[Node]]:
    """Apply a rule once to a matrix: the new matrix, and the tables of tensors for the next update.

    The tables hold the rule's state, and start as zeros.
    """
    shape, (weights, *squares) = known["param"].shape, tensors
    known = {NDIM: ir.constant(2.0), NOISE_KEY: ir.constant(0), **known}
    given = [known.get(name, ir.constant(0.0)) for name in SCALAR_SIGNALS]
    given += [ir.constant(float(math.prod(spread(extent, shape)))) for extent in COUNTED]
    scalars = ir.concatenate([ir.stack(given), scalars[len(given) :]])
    for name, register in TENSOR_SIGNALS.items():
        if name in known:
            weights = ir.scatter(weights, register, filled(known[name], shape))
    tables = (scalars, weights, *squares)
    interpreter = _interpreter(capacity.opcodes, *(x.type for x in tables))
    tensors = interpreter(instructions, known[NOISE_KEY], *tables)
    return tensors[0][PARAM], [*tensors]


@functools.lru_cache(64)
def _interpreter(opcodes: int, *types: Type) -> Program:
    def run(instructions: Node, key: Node, *start: Node) -> list[Node]:
        def execute(tables: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            return _dispatch(range(opcodes), *rows, key, *tables), []

        return ir.scan(execute, start, [instructions])[0][1:]

    return ir.trace(run, INSTRUCTIONS, Type((), Kind.INT), *types)


def _dispatch(numbers: range, instruction: Node, key: Node, *tables: Node) -> Sequence[Node]:
    """The tables after an instruction whose opcode is among some, which are split by halves."""
    if len(numbers) > 1:
        half = len(numbers) // 2
        low, high = (
            functools.partial(_dispatch, part) for part in (numbers[:half], numbers[half:])
        )
        return ir.cond(instruction[0] < numbers[half], low, high, [instruction, key, *tables])
    opcode, named = OPCODES[numbers[0]], dict(zip(_TABLES, tables, strict=False))
    target = named[opcode.table]
    if opcode.sources:
        result = _of_stored(opcode, instruction, named)
    else:
        result = _of_scaled(opcode, instruction, named, key)
    named[opcode.table] = ir.scatter(target, instruction[1], filled(result, target.shape[1:]))
    return [*named.values()]


def _field(instruction: Node, table: Node, operand: int, field: int = 0) -> Node:
    return ir.gather(table, instruction[2 + 3 * operand + field])


def _of_scaled(opcode: Opcode, instruction: Node, tables: Mapping[int, Node], key: Node) -> Node:
    """The result of an instruction whose tensors each come with a scale and a shift."""
    tensors = tables[opcode.table or FULL]
    shape, scalar = tensors.shape[1:], functools.partial(_field, instruction, tables[SCALARS])

    def tensor(operand: int) -> Node:
        return _field(instruction, tensors, operand) * scalar(operand, 1) + scalar(operand, 2)

    if opcode.op in SIGNALS:
        return read_signal(opcode.op, {NOISE_KEY: key}, shape)
    if opcode.op == COPY:
        return tensor(0)
    if opcode.op in REDUCTIONS:
        return trace_reduction(opcode.op, tensor(0), opcode.value, shape)
    read: Callable[[int], Node] = scalar if opcode.table == SCALARS else tensor
    if opcode.op == OVER_ROOT:
        arity, result = 3, read(0) / (ir.sqrt(read(1)) * scalar(2, 1) + scalar(2, 2))
    else:
        arity = ELEMENTWISE[opcode.op].arity
        result = trace_elementwise(opcode.op, [read(operand) for operand in range(arity)])
    if opcode.adds:
        return result * scalar(arity, 1) + scalar(arity, 2) + tensor(arity + 1)
    return result


def _of_stored(opcode: Opcode, instruction: Node, tables: Mapping[int, Node]) -> Node:
    """The result of an instruction that reads its operands as they are stored."""
    x, *others = (_field(instruction, tables[table], at) for at, table in enumerate(opcode.sources))
    if opcode.op == SPREAD:
        return x[:, :1] if opcode.table == ROWS else x[:1]
    if opcode.op in REDUCTIONS:
        return trace_reduction(opcode.op, x, opcode.value, tables[FULL].shape[1:])
    if opcode.op == MATMUL and opcode.sources == (FULL, FULL):
        return x @ others[0].T if opcode.table == ROWS else x.T @ others[0]
    numbers: list[object] = [opcode.value] if opcode.value else []
    if opcode.op == "orthogonalize":
        places = (instruction[5] + at for at in range(len(DEFAULTS[opcode.op])))
        numbers = [ir.gather(tables[SCALARS], place) for place in places]
    result: Node = MATRIX_OPERATIONS[opcode.op].function(x, *others, *numbers)
    return result
