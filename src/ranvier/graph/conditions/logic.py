"""Conditions that are made of others."""

from __future__ import annotations

import secrets
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.graph.clock import LIFE, Clock, Flag, Key, Mark, every, negation, some
from ranvier.graph.conditions.base import Condition, as_condition

__all__ = ["All", "And", "Any", "NWhen", "Not", "Or"]

MOST_NESTED, MOST_PARTS = 100, 100_000
"""The limits of a condition that is made of others."""


@dataclass(frozen=True, init=False)
class _Compound(Condition):
    conditions: tuple[Condition, ...]

    def __init__(self, *conditions: Condition) -> None:
        what = f"each argument of {type(self).__name__}"
        object.__setattr__(self, "conditions", tuple(as_condition(what, c) for c in conditions))
        depth = 1 + max((condition._depth for condition in conditions), default=0)
        size = 1 + sum(condition._size for condition in conditions)
        if depth > MOST_NESTED or size > MOST_PARTS:
            raise SettingError(
                f"{type(self).__name__} would have {size} parts nested {depth} deep, and the "
                f"limits are {MOST_PARTS} and {MOST_NESTED}; give one All or Any many arguments"
            )
        vars(self).update(_depth=depth, _size=size)

    def parts(self) -> Iterator[Condition]:
        """Itself, and the conditions inside it."""
        yield self
        for condition in self.conditions:
            yield from condition.parts()


class All(_Compound):
    """Holds when all of its ``conditions`` do. It is also called ``And``."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Ask each in turn, until one fails."""
        result: Flag = True
        for condition in self.conditions:
            result = condition.ask(clock, owner, result)
        return result


class Any(_Compound):
    """Holds when at least one of its ``conditions`` does. It is also called ``Or``."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Ask each in turn, until one holds."""
        result: Flag = False
        for condition in self.conditions:
            result = some((result, condition.ask(clock, owner, negation(result))))
        return result


And, Or = All, Any


class _Wrapping(_Compound):
    def __init__(self, condition: Condition) -> None:
        super().__init__(condition)

    @property
    def condition(self) -> Condition:
        """The condition inside it."""
        return self.conditions[0]


class Not(_Wrapping):
    """Holds when its ``condition`` does not."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Logical not."""
        return negation(self.condition.holds(clock, owner))


@dataclass(frozen=True, init=False)
class NWhen(_Wrapping):
    """Holds the first ``n`` times in a context that another condition does, and never again.

    Args:
        condition: The other condition.
        n: How many times it may hold.
        identity: A whole number that names its count in copies and checkpoints. None means a new
            one, so that each has a count of its own.
    """

    n: int = 1
    identity: int = field(default=0, repr=False)

    def __init__(self, condition: Condition, n: int = 1, *, identity: int | None = None) -> None:
        super().__init__(condition)
        identity = secrets.randbits(31) if identity is None else identity
        vars(self)["n"] = checks.whole("n of NWhen", n, 0)
        vars(self)["identity"] = checks.whole("identity of NWhen", identity, 0)

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """How often it has held."""
        return [(Mark("satisfactions", self.identity), LIFE)]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Ask the condition, and count an answer that is used."""
        (key,) = self.reads(())
        flag = self.condition.ask(clock, owner, clock[key] < self.n)
        clock[key] = clock[key] + every((flag, clock.is_asked))
        return flag
