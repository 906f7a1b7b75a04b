"""Programs as data that JSON can hold. Reading verifies every node, and runs nothing.

The data is ``{"version": 1, "programs": [...]}``, with each body before the program that uses it
and the whole one last. A program has ``inputs`` (types), ``nodes`` and ``outputs``. A node is
``[op, arguments, attribute, bodies]``, and values are numbered from the first input on.
"""

import base64
import copyreg
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import ProgramError
from ranvier.ir.node import Node, Program, numbered_inputs
from ranvier.ir.ops import CALLS, CONVOLUTIONS, Kind, Op, Scan, Span, Type, Window

VERSION = 1

MOST_NODES = 100_000
"""In one program, with each body counted wherever it is used."""
MOST_DEPTH = 16
"""Of bodies within bodies."""
MOST_AXES = 16
MOST_ELEMENTS = 1 << 30
"""In one tensor."""


def to_data(program: Program) -> dict[str, Any]:
    """A program as lists, dicts, strings and integers. Equal programs give equal data."""
    numbers: dict[Program, int] = {}
    costs: dict[Program, _Cost] = {}
    written: list[dict[str, Any]] = []

    def write(program: Program) -> int:
        if program in numbers:
            return numbers[program]
        places = {node: place for place, node in enumerate(program.inputs)}
        nodes = []
        for node in program.nodes:
            if node.op in CALLS:
                language = "torch" if node.op is Op.FOREIGN else "Python"
                raise ProgramError(
                    f"{node.attr[0]} is {language} code, which cannot be stored as data"
                )
            if node.op is not Op.INPUT:
                args, bodies = [places[arg] for arg in node.args], [*map(write, node.bodies)]
                nodes.append([str(node.op), args, _attribute_data(node), bodies])
                places[_limited(node)] = len(places)
        costs[program], numbers[program] = _cost(program, costs), len(written)
        inputs = [_plain(node.type) for node in program.inputs]
        outputs = [places[node] for node in program.outputs]
        written.append({"inputs": inputs, "nodes": nodes, "outputs": outputs})
        return numbers[program]

    write(program)
    return {"version": VERSION, "programs": written}


def from_data(data: Any) -> Program:
    """The program that ``to_data`` described, or a ``ProgramError`` that says what is wrong."""
    try:
        if data["version"] != VERSION:
            raise ProgramError(
                f"the program has format version {checks.shown(data['version'])}, but this "
                f"ranvier reads version {VERSION}; upgrade ranvier"
            )
        entries = data["programs"]
        _limit("nodes", sum(len(e["inputs"]) + len(e["nodes"]) for e in entries), MOST_NODES)
        programs: list[Program] = []
        costs: dict[Program, _Cost] = {}
        for entry in entries:
            programs.append(_read_program(entry, programs))
            costs[programs[-1]] = _cost(programs[-1], costs)
        return programs[-1]
    except ProgramError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ProgramError(f"the data is not a program: {cause}") from None


# The flat form also lets a program of any length be pickled and copied without recursion.
copyreg.pickle(Program, lambda program: (from_data, (to_data(program),)))


class _Cost(NamedTuple):
    nodes: int
    depth: int


def _cost(program: Program, known: dict[Program, _Cost]) -> _Cost:
    """Passes expand each use of a body, so a small file could stand for a vast program."""
    bodies = [known[body] for node in program.nodes for body in node.bodies]
    nodes = len({*program.inputs, *program.nodes}) + sum(body.nodes for body in bodies)
    depth = max((body.depth + 1 for body in bodies), default=0)
    _limit("nodes", nodes, MOST_NODES)
    _limit("levels of loops and branches", depth, MOST_DEPTH)
    return _Cost(nodes, depth)


def _limit(what: str, count: int, most: int) -> None:
    if count > most:
        raise ProgramError(f"the program has {count} {what}; the limit for a stored one is {most}")


def _limited(node: Node) -> Node:
    _limit("axes in one tensor", node.ndim, MOST_AXES)
    _limit("elements in one tensor", abs(math.prod(node.shape)), MOST_ELEMENTS)
    return node


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return str(value)
    return value if value is None or isinstance(value, bool) else int(value)


def _attribute_data(node: Node) -> Any:
    if node.op is not Op.CONST:
        return _plain(node.attr)
    stored = node.literal.astype(node.dtype.newbyteorder("<"))
    return [base64.b64encode(stored.tobytes()).decode(), _plain(node.type)]


def read_type(data: Any) -> Type:
    """A type from ``[shape, kind]``, within the limits for a stored tensor."""
    return _limited(numbered_inputs([_type(data)])[0]).type


def _read_program(entry: Any, earlier: list[Program]) -> Program:
    inputs = [*map(_limited, numbered_inputs(map(_type, entry["inputs"])))]
    values = list(inputs)
    for name, args, attribute, bodies in entry["nodes"]:
        op = Op(name)
        if op in (Op.INPUT, *CALLS):
            raise ValueError(f"a stored node cannot be {op}")
        attr = _ATTRIBUTES[op](attribute)
        values.append(_limited(Node(op, _pick(values, args), attr, _pick(earlier, bodies))))
    return Program(inputs, _pick(values, entry["outputs"]))


def _pick(items: list[Any], places: Any) -> list[Any]:
    if not all(0 <= _integer(place) < len(items) for place in places):
        raise ValueError(f"{checks.shown(places)} refers to something that does not come before")
    return [items[place] for place in places]


def _integer(value: Any) -> int:
    if type(value) is not int or abs(value) >= 2**63:
        raise ValueError(f"{checks.shown(value)} is not a 64-bit integer")
    return value


def _integers(values: Any) -> tuple[int, ...]:
    _limit("axes in one tensor", len(values), MOST_AXES)
    return tuple(map(_integer, values))


def _nothing(value: Any) -> None:
    if value is not None:
        raise ValueError(f"an op that takes no attribute has {checks.shown(value)}")


def _type(value: Any) -> Type:
    shape, kind = value
    return Type(_integers(shape), Kind(kind))


def _constant(value: Any) -> tuple[bytes, Type]:
    text, of = value[0], _type(value[1])
    dtype = of.kind.dtype()
    stored = np.uint8 if of.kind is Kind.BOOL else dtype.newbyteorder("<")
    return np.frombuffer(base64.b64decode(text, validate=True), stored).astype(dtype).tobytes(), of


def _reduction(value: Any) -> tuple[Op, int]:
    combine, axis = value
    return Op(combine), _integer(axis)


def _scan(value: Any) -> Scan:
    carries, sequences, length, reverse = value
    return Scan(_integer(carries), _integer(sequences), _integer(length), bool(reverse))


def _window(value: Any) -> Window:
    rows, columns, groups = value
    window = Window(Span(*_integers(rows)), Span(*_integers(columns)), _integer(groups))
    _limit("cells in one padded image", window.rows.padded * window.columns.padded, MOST_ELEMENTS)
    return window


_ATTRIBUTES: dict[Op, Callable[[Any], Any]] = {
    **dict.fromkeys(Op, _nothing),
    **dict.fromkeys((Op.RESHAPE, Op.TRANSPOSE, Op.BROADCAST, Op.SLICE), _integers),
    **dict.fromkeys((Op.CONCAT, Op.WHILE, Op.RESULT), _integer),
    **dict.fromkeys(CONVOLUTIONS, _window),
    Op.CONST: _constant,
    Op.CAST: Kind,
    Op.REDUCE: _reduction,
    Op.SCAN: _scan,
}
