"""Read the entries of a memory from what users write. An entry is a vector for each field."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ranvier import checks, ir
from ranvier.functions.errors import FunctionError
from ranvier.ir import Array, Node, Operand

Entry: TypeAlias = list[Array]

_DEEPEST = 4


def _depth(value: Any) -> int:
    """How many levels of lists or arrays lie above the first number."""
    depth = 0
    while isinstance(value, list | tuple) or np.ndim(value):
        depth += 1
        if not len(value) or depth == _DEEPEST:
            break
        value = next(iter(value))
    return depth


def vector(what: str, value: object) -> Array:
    """Some finite numbers, end to end."""
    array = checks.real_array(what, value, error=FunctionError)
    if not array.size or not checks.is_finite(array):
        raise FunctionError(f"{what} must be finite numbers, not {checks.shown(value)}")
    return array.flatten()


def read_entry(what: str, value: Any) -> Entry:
    """One entry. A number or a vector is an entry of one field."""
    fields = value if _depth(value) > 1 else [value]
    if any(_depth(field) > 1 for field in fields):
        raise FunctionError(f"each field in {what} must be a vector; flatten those with more axes")
    return [vector(what, field) for field in fields]


def read_entries(what: str, value: Any) -> list[Entry]:
    """A list of entries, or one alone. They must agree in their fields."""
    if value is None or (_depth(value) and not len(value)):
        return []
    entries = [read_entry(what, entry) for entry in (value if _depth(value) > 2 else [value])]
    for entry in entries[1:]:
        require_widths(what, widths_of(entry), widths_of(entries[0]))
    return entries


def widths_of(fields: Sequence[Array] | Sequence[Node]) -> list[int]:
    """The width of each field."""
    return [field.size for field in fields]


def require_widths(what: str, found: Sequence[int], wanted: Sequence[int]) -> None:
    """Refuse an entry whose fields are not those of its memory."""
    if list(found) != list(wanted):
        raise FunctionError(
            f"{what} has fields of the widths {list(found)}, but every entry of that memory must "
            f"have {list(wanted)}"
        )


def for_each_unit(what: str, value: Operand, widths: Sequence[int]) -> Node:
    """A parameter for the fields end to end, from one for all, each unit or each field."""
    x = ir.as_node(value).ravel()
    if x.size in (1, sum(widths)):
        return x
    if set(widths) == {x.size}:
        return ir.concatenate([x] * len(widths))
    if x.size == len(widths):
        return ir.gather(x, np.repeat(np.arange(x.size), widths))
    raise FunctionError(
        f"{what} must be one number, or one for each unit or each field, but it has {x.size} for "
        f"fields of the widths {list(widths)}"
    )
