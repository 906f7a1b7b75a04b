"""A formula as plain data, which JSON can hold. Reading it checks every part, and runs nothing."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ranvier import checks
from ranvier.updates.formula import Builder, Formula, Term
from ranvier.updates.matrix import DEFAULTS, settings_of
from ranvier.updates.operations import (
    CONSTANT,
    LEAVES,
    MATMUL,
    MATRIX_FUNCTIONS,
    OPERATIONS,
    READ,
    REDUCTIONS,
    SIGNALS,
    SIZE,
    UNRESERVED,
    Extent,
)
from ranvier.updates.shapes import COLUMNS, FULL, ROWS, described, lengths

MOST_TERMS = 4096
MOST_STATE = 64

_LENGTHS = {"down": int(Extent.DOWN), "across": int(Extent.ACROSS)}
_SIZES = _LENGTHS | {"full": FULL}
_TURNED = (Extent.COLUMNS_DOWN, Extent.ROWS_ACROSS, Extent.TRANSPOSED, ROWS, COLUMNS)
_EXTENTS = _SIZES | {described(extent): int(extent) for extent in _TURNED}
_EXTENT_NAMES = {extent: name for name, extent in _EXTENTS.items()}
_STATE_SHAPES = {lengths(extent): extent for extent in (FULL, ROWS, COLUMNS)}


def state_shapes(what: str, state: object) -> dict[str, int]:
    """The extent of each state of a rule, from a list of names or a dict of their shapes."""
    if isinstance(state, str) or not isinstance(state, Iterable):
        raise checks.refuse(what, 'a list of names, such as ["m"]', state)
    found: dict[str, int] = {}
    for name in state:
        is_name = isinstance(name, str) and name.isidentifier()
        if not is_name or name in found or (name in SIGNALS and name not in UNRESERVED):
            raise checks.refuse(
                f"each name in {what}", "an identifier that no signal or other state has", name
            )
        if len(found) == MOST_STATE:
            raise checks.refuse(what, f"at most {MOST_STATE} names", state)
        found[name] = _state_extent(what, name, state[name] if isinstance(state, Mapping) else None)
    return found


def _state_extent(what: str, name: str, shape: object) -> int:
    if not isinstance(shape, tuple | list | str):
        return FULL
    for known, extent in _STATE_SHAPES.items():
        if tuple(shape) == known:
            return extent
    wanted = f"one of {', '.join(map(str, _STATE_SHAPES))}"
    raise checks.refuse(f"the shape of {name!r} in {what}", wanted, shape)


def encode(formula: Formula) -> dict[str, Any]:
    """Each term is a list: its operation, the positions of its operands, and any value."""
    data: dict[str, Any] = {
        "terms": [[term.op, *term.args, *_encoded_value(term)] for term in formula.terms],
        "outputs": dict(zip(formula.names, formula.outputs, strict=True)),
        "state": list(formula.state),
    }
    if formula.squares:
        data["shapes"] = {name: list(lengths(extent)) for name, extent in formula.squares}
    if formula.offset is not None:
        data["offset"] = formula.offset
    return data


def _encoded_value(term: Term) -> list[Any]:
    if term.op == CONSTANT and math.isinf(term.value):
        return [str(term.value)]
    if term.op in (SIZE, MATMUL, *REDUCTIONS):
        return [_EXTENT_NAMES[term.value]]
    if term.op in MATRIX_FUNCTIONS:
        return [_EXTENT_NAMES[term.value.extent], *term.value.numbers]
    return [] if term.value is None else [term.value]


def decode(data: Mapping[str, Any]) -> Formula:
    """The formula that ``encode`` gave some data for."""
    terms, outputs, squares = data["terms"], data["outputs"], data.get("shapes", {})
    shapes = state_shapes("state", data["state"])
    if not isinstance(squares, dict) or not squares.keys() <= shapes.keys():
        raise checks.refuse("shapes", "a dict by the names of state", squares)
    shapes |= state_shapes("shapes", squares)
    names = ("param", *shapes)
    if not isinstance(terms, list) or len(terms) > MOST_TERMS:
        raise checks.refuse("terms", f"a list of at most {MOST_TERMS}", terms)
    if not isinstance(outputs, dict) or outputs.keys() != set(names):
        raise checks.refuse("outputs", f"a dict of {names}", outputs)
    builder, positions = Builder(shapes), list[int]()

    def earlier(what: str, position: object) -> int:
        if checks.whole(what, position, 0) >= len(positions):
            raise checks.refuse(what, "the position of an earlier term", position)
        return positions[checks.whole(what, position, 0)]

    for number, entry in enumerate(terms):
        what = f"term {number}"
        if not isinstance(entry, list) or not entry:
            raise checks.refuse(what, "a list that starts with an operation", entry)
        op = checks.one_of(f"the operation of {what}", entry[0], (*LEAVES, *OPERATIONS))
        arity = OPERATIONS[op].arity if op in OPERATIONS else 0
        has_value = op in (*LEAVES, MATMUL, *REDUCTIONS, *MATRIX_FUNCTIONS)
        length = 1 + arity + has_value + len(DEFAULTS.get(op, ()))
        if len(entry) != length:
            raise checks.refuse(what, f"a list of {length} items", entry)
        args = [earlier(f"each operand of {what}", arg) for arg in entry[1 : 1 + arity]]
        if op == CONSTANT:
            positions.append(builder.constant(_constant(what, entry[-1])))
        elif op == READ:
            positions.append(builder.read(checks.one_of(what, entry[-1], (*SIGNALS, *shapes))))
        else:
            value = _decoded_value(what, op, *entry[1 + arity :]) if has_value else None
            positions.append(builder.add(op, args, value))
    found = {name: earlier(f"the output {name!r}", outputs[name]) for name in names}
    return builder.finish(found, offset_among("offset", data.get("offset"), shapes))


def offset_among(what: str, offset: object, shapes: Mapping[str, int]) -> str | None:
    """The name of a state of the parameter's shape, or None."""
    fitting = [name for name, extent in shapes.items() if extent == FULL]
    return None if offset is None else checks.one_of(what, offset, fitting)


def _decoded_value(what: str, op: str, name: object, *numbers: object) -> object:
    known = {SIZE: _SIZES, MATMUL: _LENGTHS}.get(op, _EXTENTS)
    extent = known[checks.one_of(f"the extent of {what}", name, known)]
    return settings_of(op, extent, numbers) if op in MATRIX_FUNCTIONS else extent


def _constant(what: str, value: object) -> float:
    if isinstance(value, str) and value in ("inf", "-inf"):
        return float(value)
    return checks.number(what, value)
