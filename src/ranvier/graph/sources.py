"""What an output port can send: a summary of its owner's value, or what its ``variable`` names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Scope, Slot
from ranvier.errors import SettingError
from ranvier.functions.combination import Concatenate, LinearCombination
from ranvier.functions.transfer import first_peak
from ranvier.graph.finishing import EXECUTIONS
from ranvier.ir import Node

MOST_UNITS_FOR_MEDIAN = 1 << 15
"""Ranking compares each unit with every other."""

_OF_OWNER = {kw.OWNER_VALUE: kw.VALUE, kw.OWNER_VARIABLE: kw.VARIABLE}


def _median(x: Node) -> Node:
    if x.size > MOST_UNITS_FOR_MEDIAN:
        raise SettingError(
            f"a MEDIAN port takes at most {MOST_UNITS_FOR_MEDIAN} units, not {x.size}; use MEAN"
        )
    # Ranks come from counting, with a tie going to the earlier unit.
    is_earlier = np.tri(x.size, k=-1, dtype=bool)
    ranks = ((x < x[:, None]) | ((x == x[:, None]) & is_earlier)).sum(1)
    lower, upper = (ir.where(ranks == n // 2, x, 0.0).sum() for n in (x.size - 1, x.size))
    return (lower + upper) / 2


SUMMARIES: dict[str, Callable[[Node], Node]] = {
    kw.MEAN: Node.mean,
    kw.MEDIAN: _median,
    kw.VARIANCE: Node.var,
    kw.STANDARD_DEVIATION: Node.std,
    kw.MAX_VAL: Node.max,
    kw.MAX_ABS_VAL: lambda x: abs(x).max(),
    kw.MAX_ONE_HOT: lambda x: ir.where(first_peak(x), x, 0.0),
    kw.MAX_ABS_ONE_HOT: lambda x: ir.where(first_peak(abs(x)), abs(x), 0.0),
    kw.MAX_INDICATOR: lambda x: ir.where(first_peak(x), 1.0, 0.0),
    kw.MAX_ABS_INDICATOR: lambda x: ir.where(first_peak(abs(x)), 1.0, 0.0),
}

MERGERS = {kw.COMBINE: LinearCombination, kw.OWNER_VALUE: Concatenate}
"""The standard ports that read every item of the value."""


class Source(NamedTuple):
    """Something of a mechanism by name, and the indices that pick a part of it."""

    name: str
    indices: tuple[int, ...]

    def read(self, owner: Any, scope: Scope) -> list[Node]:
        """Its vectors: one, or one for each item of a whole value or variable."""
        part: Any = self._whole(owner, scope)
        for index in self.indices:
            if not index < (len(part) if isinstance(part, list) else [*part.shape, 0][0]):
                raise SettingError(f"{self.name} of {owner!r} has nothing at {list(self.indices)}")
            part = part[index]
        return [x.ravel() for x in (part if isinstance(part, list) else [part])]

    def _whole(self, owner: Any, scope: Scope) -> Node | list[Node]:
        name = _OF_OWNER.get(self.name, self.name)
        if name in _OF_OWNER.values():
            return [scope.read(slot) for slot in owner.slots(name)]
        if name == EXECUTIONS:
            is_counted = owner.may_be_unfinished
            return scope.read(Slot(owner, name)) if is_counted else ir.constant(np.ones(()))
        slot = owner.find_parameter(name)
        return ir.cast(scope.parameter(slot.owner, slot.name), ir.Kind.FLOAT)


def as_sources(what: str, variable: Any) -> tuple[Source, ...]:
    """A name, a tuple of a name and indices, or a list of those."""
    if _is_source(variable) or not isinstance(variable, list | tuple) or not variable:
        variable = [variable]
    sources = []
    for spec in variable:
        if not _is_source(spec):
            raise checks.refuse(what, "(OWNER_VALUE, i), a parameter's name, or a list", spec)
        name, *indices = [spec] if isinstance(spec, str) else spec
        checked = (checks.whole(f"an index in the {what}", index, 0) for index in indices)
        sources.append(Source(name, tuple(checked)))
    return tuple(sources)


def _is_source(spec: object) -> bool:
    match spec:
        case str():
            return True
        case (str(), *indices):
            return not any(isinstance(index, str | tuple) for index in indices)
    return False
