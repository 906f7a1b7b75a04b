"""The NumPy back end: the reference that the others must agree with. No op works in place."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranvier.backends import numpy_convolution
from ranvier.backends.base import Executable, common_length
from ranvier.errors import ProgramError
from ranvier.ir import ANY, Array, Node, Op, Program
from ranvier.ir.approximations import expansion
from ranvier.ir.callback import callbacks, one_run
from ranvier.ir.ops import UFUNCS

Function = Callable[..., Any]


def _nearest_rows(table: Array, indices: Array) -> Any:
    return np.minimum(np.maximum(indices, 0), len(table) - 1)


def _scatter(table: Array, index: Array, row: Array) -> Array:
    table = table.copy()
    table[_nearest_rows(table, index)] = row
    return table


def _scatter_add(table: Array, indices: Array, rows: Array) -> Array:
    table = table.copy()
    np.add.at(table, _nearest_rows(table, indices), rows)
    return table


_WITHOUT_ATTRIBUTE: dict[Op, Function] = {
    **UFUNCS,
    Op.LOGISTIC: lambda x: 1 / (1 + np.exp(-x)),
    Op.TWO_TO: np.exp2,
    Op.EXPONENT: lambda x: np.frexp(x)[1].astype(x.dtype) - 1,
    Op.SHIFT: lambda bits, count: bits >> (count & 63),
    Op.WHERE: np.where,
    Op.MATMUL: np.matmul,
    Op.GATHER: lambda table, indices: table.take(indices, 0, mode="clip"),
    Op.SCATTER: _scatter,
    Op.SCATTER_ADD: _scatter_add,
}


def _function(program: Program, precision: str) -> Function:
    """A function from the program's inputs to a list of its outputs."""
    constants = [node for node in program.nodes if node.op is Op.CONST]
    computed = [node for node in program.nodes if node.op not in (Op.INPUT, Op.CONST)]
    slots = {node: at for at, node in enumerate([*program.inputs, *constants, *computed])}
    with np.errstate(over="ignore"):
        literals = [node.literal.astype(node.kind.dtype(precision)) for node in constants]
    steps = [(_translate(node, precision), [slots[arg] for arg in node.args]) for node in computed]
    outputs = [slots[node] for node in program.outputs]

    def run(*args: Any) -> list[Any]:
        values = [*args, *literals]
        for function, reads in steps:
            # The common cases are spelt out, to spare a list for each op.
            if len(reads) == 2:
                values.append(function(values[reads[0]], values[reads[1]]))
            elif len(reads) == 1:
                values.append(function(values[reads[0]]))
            else:
                values.append(function(*[values[at] for at in reads]))
        return [values[at] for at in outputs]

    return run


def _translate(node: Node, precision: str) -> Function:
    if node.op in _WITHOUT_ATTRIBUTE:
        return _WITHOUT_ATTRIBUTE[node.op]
    if node.op in numpy_convolution.FUNCTIONS:
        return functools.partial(numpy_convolution.FUNCTIONS[node.op], node.attr)
    attr, bodies = node.attr, [_function(body, precision) for body in node.bodies]
    match node.op:
        case Op.ERF | Op.RANDOM | Op.UNIFORM:
            expanded = _function(expansion(node.op, precision), precision)
            return lambda *args: expanded(*args)[0]
        case Op.CAST:
            return operator.methodcaller("astype", node.kind.dtype(precision))
        case Op.RESHAPE:
            return operator.methodcaller("reshape", attr)
        case Op.TRANSPOSE:
            return operator.methodcaller("transpose", attr)
        case Op.BROADCAST:
            return lambda x: np.broadcast_to(x, attr)
        case Op.SLICE:
            return operator.itemgetter((*[slice(None)] * attr[0], slice(*attr[1:])))
        case Op.CONCAT:
            return lambda *parts: np.concatenate(parts, attr)
        case Op.REDUCE:
            reduce, axis = UFUNCS[attr[0]].reduce, attr[1]
            return lambda x: reduce(x, axis, keepdims=True)
        case Op.RESULT:
            return operator.itemgetter(attr)
        case Op.CALLBACK:
            return functools.partial(attr[0].answer, precision)
        case Op.COND:
            then, otherwise = bodies
            return lambda flag, *args: then(*args) if flag else otherwise(*args)
        case Op.SCAN:
            return _scan(node, bodies[0])
        case Op.WHILE:
            return _while(node, bodies[0])
    raise ProgramError(f"the NumPy back end cannot run {node.op}")


def _scan(node: Node, body: Function) -> Function:
    carries, sequences, length, reverse = node.attr
    direction = -1 if reverse else 1

    def scan(*args: Any) -> list[Any]:
        state, captured = args[:carries], args[carries + sequences :]
        tables = args[carries : carries + sequences]
        count = common_length([len(table) for table in tables]) if length == ANY else length
        rows = []
        for step in range(count)[::direction]:
            outputs = body(*state, *[table[step] for table in tables], *captured)
            state = outputs[:carries]
            rows.append(outputs[carries:])
        return [*state, *map(np.array, zip(*rows[::direction], strict=True))]

    return scan


def _while(node: Node, body: Function) -> Function:
    carries, limit = len(node.item_types), node.attr

    def loop(*args: Any) -> Sequence[Any]:
        state, captured = args[:carries], args[carries:]
        for _ in range(limit):
            if not state[0]:
                break
            state = body(*state, *captured)
        return state

    return loop


class NumPyExecutable(Executable):
    """A program interpreted on NumPy arrays."""

    def __init__(self, program: Program, precision: str) -> None:
        super().__init__(program, precision)
        self._function = _function(program, precision)
        if callbacks(program):
            self._function = one_run()(self._function)

    def _run(self, args: Sequence[Array]) -> list[Array]:
        # Overflow and NaN are results here, as they are in the other back ends.
        with np.errstate(all="ignore"):
            return [np.array(output, order="C") for output in self._function(*args)]
