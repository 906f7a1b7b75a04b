"""A formula as plain data, which JSON can hold. Reading it checks every part, and runs nothing."""

import math
from collections.abc import Iterable
from typing import Any

from ranvier import checks
from ranvier.updates.formula import Builder, Formula, Term
from ranvier.updates.operations import (
    CONSTANT,
    LEAVES,
    OPERATIONS,
    READ,
    REDUCTIONS,
    SIGNALS,
    SIZE,
    Extent,
)

MOST_TERMS = 4096
MOST_STATE = 64

_EXTENTS = {"down": int(Extent.DOWN), "across": int(Extent.ACROSS), "full": int(Extent.FULL)}
_EXTENT_NAMES = {extent: name for name, extent in _EXTENTS.items()}


def state_names(what: str, names: object) -> tuple[str, ...]:
    """The names of a rule's state."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise checks.refuse(what, 'a list of names, such as ["m"]', names)
    found: list[str] = []
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or name in (*SIGNALS, *found):
            raise checks.refuse(
                f"each name in {what}", "an identifier that no signal or other state has", name
            )
        if len(found) == MOST_STATE:
            raise checks.refuse(what, f"at most {MOST_STATE} names", names)
        found.append(name)
    return tuple(found)


def encode(formula: Formula) -> dict[str, Any]:
    """Each term is a list: its operation, the positions of its operands, and any value."""
    return {
        "terms": [[term.op, *term.args, *_encoded_value(term)] for term in formula.terms],
        "outputs": dict(zip(formula.names, formula.outputs, strict=True)),
        "state": list(formula.state),
    }


def _encoded_value(term: Term) -> list[Any]:
    if term.op == CONSTANT and math.isinf(term.value):
        return [str(term.value)]
    if term.op == SIZE or term.op in REDUCTIONS:
        return [_EXTENT_NAMES[term.value]]
    return [] if term.value is None else [term.value]


def decode(terms: object, outputs: object, state: object) -> Formula:
    """The formula that ``encode`` gave these parts for."""
    names = ("param", *state_names("state", state))
    if not isinstance(terms, list) or len(terms) > MOST_TERMS:
        raise checks.refuse("terms", f"a list of at most {MOST_TERMS}", terms)
    if not isinstance(outputs, dict) or outputs.keys() != set(names):
        raise checks.refuse("outputs", f"a dict of {names}", outputs)
    builder, positions = Builder(), list[int]()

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
        length = 1 + arity + (op in LEAVES or op in REDUCTIONS)
        if len(entry) != length:
            raise checks.refuse(what, f"a list of {length} items", entry)
        args = [earlier(f"each operand of {what}", arg) for arg in entry[1 : 1 + arity]]
        if op == CONSTANT:
            positions.append(builder.constant(_constant(what, entry[-1])))
        elif op == READ:
            positions.append(builder.read(checks.one_of(what, entry[-1], (*SIGNALS, *names[1:]))))
        elif op == SIZE or op in REDUCTIONS:
            extent = _EXTENTS[checks.one_of(f"the extent of {what}", entry[-1], _EXTENTS)]
            positions.append(builder.add(op, args, extent))
        else:
            positions.append(builder.add(op, args))
    return builder.finish({name: earlier(f"the output {name!r}", outputs[name]) for name in names})


def _constant(what: str, value: object) -> float:
    if isinstance(value, str) and value in ("inf", "-inf"):
        return float(value)
    return checks.number(what, value)
