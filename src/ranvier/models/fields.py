"""Read the description of an episodic memory's fields, and of what it starts with."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.graph.matrices import MOST_WEIGHTS
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import Rate, as_rate
from ranvier.ir import Array

__all__ = ["FieldType"]

DEFAULT_CAPACITY = 1000

FIELD_WEIGHT, LEARN_FIELD_WEIGHT, TARGET_FIELD = (
    "field_weight",
    "learn_field_weight",
    "target_field",
)


class Field(NamedTuple):
    """One field. A key has a weight, which learns at ``rate`` unless that is False."""

    name: str
    weight: float | None
    rate: Rate
    is_target: bool


class FieldType(Enum):
    """Whether a field is matched against a query, or is only retrieved."""

    KEY = 0
    VALUE = 1


class FieldView(NamedTuple):
    """One field of a memory as it now is, with its nodes. ``memories`` is (capacity, width)."""

    name: str
    index: int  # type: ignore[assignment]
    type: FieldType
    weight: float | None
    learn_weight: Rate
    target: bool
    input_node: Mechanism
    weight_node: Mechanism | None
    retrieved_node: Mechanism
    memories: Array


class Contents(NamedTuple):
    """A matrix of (capacity, width) for each field. Entries after the given ones are filling."""

    fields: list[Array]
    given: int
    fill: list[float]
    """The lowest and the highest number of the filling."""


def starting_contents(template: Any, capacity: int | None, fill: Any) -> Contents:
    """What a memory starts with where no seed applies."""
    entries, widths, count = _read_template(template)
    if capacity is None:
        capacity = count or DEFAULT_CAPACITY
    elif count and (
        checks.whole("memory_capacity", capacity) < count
        or (isinstance(template, tuple) and capacity != count)
    ):
        raise SettingError(
            f"memory_template has {count} entries, but memory_capacity is {capacity}"
        )
    if checks.whole("memory_capacity", capacity) * sum(widths) > MOST_WEIGHTS:
        raise SettingError(f"the memory would hold over {MOST_WEIGHTS} numbers; lower its capacity")
    bounds = checks.finite_array("memory_fill", fill).ravel()
    if len(bounds) > 2 or bounds[0] > bounds[-1]:
        raise checks.refuse("memory_fill", "a number, or a pair of (lowest, highest)", fill)
    generator, given = np.random.default_rng(), 0
    fields = [generator.uniform(bounds[0], bounds[-1], (capacity, width)) for width in widths]
    if any(vector.any() for entry in entries for vector in entry):
        given = count or capacity
        for field, vectors in zip(fields, zip(*entries, strict=True), strict=True):
            field[:given] = vectors
    return Contents(fields, given, bounds[[0, -1]].tolist())


def _read_template(template: Any) -> tuple[list[list[Array]], list[int], int | None]:
    """The entries that are spelt out, each field's width, and how many entries, if that is said."""
    what = "memory_template"
    if isinstance(template, tuple) and len(template) in (2, 3) and np.isscalar(template[0]):
        *count, fields, width = (checks.whole(f"each number in {what}", n) for n in template)
        if fields * width > MOST_WEIGHTS >> 10:
            raise checks.refuse(what, f"an entry of at most {MOST_WEIGHTS >> 10} numbers", template)
        return [], [width] * fields, count[0] if count else None
    try:
        has_entries = np.iterable(template[0][0])
        listed = template if has_entries else [template]
        entries = [[checks.finite_array(what, vector) for vector in entry] for entry in listed]
    except (TypeError, IndexError, KeyError):
        entries = []
    shapes = {tuple(vector.shape for vector in entry) for entry in entries}
    if len(shapes) != 1 or any(len(shape) != 1 for shape in shapes.pop()):
        wanted = "a shape, a list with a vector for each field, or a list of such entries"
        raise checks.refuse(what, wanted, template)
    return entries, [len(vector) for vector in entries[0]], len(entries) if has_entries else None


def read_fields(count: int, names: Any, weights: Any, learning: Any, targets: Any) -> list[Field]:
    """The fields. By default all but the last are keys of equal weight."""
    if weights is None:
        weights = [1] * (count - 1) + [None] if count > 1 else [1]
    if isinstance(weights, list | tuple | np.ndarray) and len(weights) == 1:
        weights = weights[0]
    weights = [
        None if weight is None or weight is False else checks.number("a field weight", weight, 0)
        for weight in _each("field_weights", weights, count)
    ]
    if checks.are_none(weights):
        raise checks.refuse("field_weights", "a number for at least one key", weights)
    values = [field for field, weight in enumerate(weights) if weight is None]
    if names is None:
        names = ["VALUE" if [field] == values else str(field) for field in range(count)]
    names = _each("field_names", names, count)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < count:
        raise checks.refuse("field_names", "a different name for each field", names)
    rates = [
        as_rate("learn_field_weights", r) for r in _each("learn_field_weights", learning, count)
    ]
    targets = _each("target_fields", True if targets is None else targets, count)
    are_targets = [checks.flag("each of target_fields", target) for target in targets]
    return list(map(Field, names, weights, rates, are_targets))


def from_dict(fields: Any) -> tuple[Any, ...]:
    """Names, weights, learning and targets, from ``{name: (weight, learning, is a target)}``."""
    keys = (FIELD_WEIGHT, LEARN_FIELD_WEIGHT, TARGET_FIELD)
    try:
        specs = [[s[key] for key in keys] if isinstance(s, dict) else s for s in fields.values()]
        weights, learning, targets = zip(*specs, strict=True)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise checks.refuse("fields", f"a dict from names to the three of {keys}", fields) from None
    return list(fields), weights, learning, targets


def _each(what: str, value: Any, count: int) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray):
        return [value] * count
    if len(value) != count:
        raise checks.refuse(what, f"one item for each of the {count} fields", value)
    return value.tolist() if isinstance(value, np.ndarray) else list(value)
