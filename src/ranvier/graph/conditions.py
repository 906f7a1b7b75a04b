"""Conditions: when a node runs, and when a trial ends. Counts start again at each trial."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any as Anything

import numpy as np

from ranvier import checks, ir
from ranvier.compatibility import GUIDE
from ranvier.component import Component
from ranvier.errors import SettingError
from ranvier.graph.clock import Clock, Count, Flag, every, negation, some
from ranvier.graph.member import Member

MOST_NESTED, MOST_PARTS = 100, 100_000
"""The limits of a condition that is made of others."""


class TimeScale(Enum):
    """The spans of running, shortest first."""

    TIME_STEP = CONSIDERATION_SET_EXECUTION = 0
    PASS = 1
    TRIAL = ENVIRONMENT_STATE_UPDATE = 2
    RUN = ENVIRONMENT_SEQUENCE = 3


class Condition(ABC):
    """Holds or not at each moment of a trial. Equal conditions compare equal."""

    _depth, _size = 0, 1

    @abstractmethod
    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Whether it holds now, for the node that it belongs to."""

    def parts(self) -> Iterator[Condition]:
        """This condition, and any that it is made of."""
        yield self

    def counted(self) -> tuple[Component, ...]:
        """The nodes whose calls it counts itself."""
        return ()


def as_condition(what: str, value: object) -> Condition:
    """A condition that a user gave."""
    if not isinstance(value, Condition):
        raise checks.refuse(what, "a condition, such as EveryNCalls(node, 2)", value)
    return value


def _node(condition: Condition, value: object) -> None:
    if not isinstance(value, Member):
        what = f"the dependency of {type(condition).__name__}"
        raise checks.refuse(what, "a mechanism or a composition", value)


def _counting(condition: Anything, least: int, scale: TimeScale) -> None:
    name = type(condition).__name__
    checks.whole(f"n of {name}", condition.n, least)
    if condition.time_scale is not None and condition.time_scale is not scale:
        raise SettingError(
            f"{name} counts within {scale} only, not {condition.time_scale}; {GUIDE}"
        )


def _is_multiple(count: Count, n: int) -> Flag:
    # Below 2**24 the quotient is exact enough in either precision, and the test is in integers.
    if isinstance(count, ir.Node):
        return ir.cast(count / n + 0.5, ir.Kind.INT) * n == count
    return bool(count % n == 0)


@dataclass(frozen=True)
class Always(Condition):
    """Holds on every pass."""

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """True."""
        return True


@dataclass(frozen=True)
class Never(Condition):
    """Never holds. A trial then needs some other end than the default, that all nodes have run."""

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """False."""
        return False


@dataclass(frozen=True)
class _OnCalls(Condition):
    dependency: Component
    n: int
    time_scale: TimeScale | None = None

    def __post_init__(self) -> None:
        _node(self, self.dependency)
        _counting(self, 0, TimeScale.TRIAL)

    def counted(self) -> tuple[Component, ...]:
        """The dependency."""
        return (self.dependency,)

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Compare the calls in this trial."""
        return _compare(self, clock.counts[self.dependency], self.n)


class EveryNCalls(_OnCalls):
    """Holds when the dependency has run ``n`` times since the owner last did."""

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Compare the calls that the owner has not used."""
        holds: Flag = clock.calls_since(self.dependency, owner) >= self.n
        return holds


class AfterNCalls(_OnCalls):
    """Holds once the dependency has run ``n`` times in this trial."""


class AtNCalls(_OnCalls):
    """Holds while the dependency has run just ``n`` times in this trial."""


class BeforeNCalls(_OnCalls):
    """Holds until the dependency has run ``n`` times in this trial."""


class AfterCall(_OnCalls):
    """Holds once the dependency has run more than ``n`` times in this trial."""


@dataclass(frozen=True)
class _OnPasses(Condition):
    n: int
    time_scale: TimeScale | None = None

    def __post_init__(self) -> None:
        _counting(self, int(isinstance(self, EveryNPasses)), TimeScale.TRIAL)

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Compare the number of the pass."""
        return _compare(self, clock.passes, self.n)


class AtPass(_OnPasses):
    """Holds during pass ``n``, counting from 0."""


class BeforePass(_OnPasses):
    """Holds before pass ``n``."""


class AfterPass(_OnPasses):
    """Holds after pass ``n``."""


class AfterNPasses(_OnPasses):
    """Holds once ``n`` passes are complete."""


class EveryNPasses(_OnPasses):
    """Holds during passes 0, ``n``, ``2 * n`` and so on."""


@dataclass(frozen=True)
class OnTrials(Condition):
    """A condition on the number of the trial: within a run, or of the pattern when learning."""

    n: int
    time_scale: TimeScale | None = None

    def __post_init__(self) -> None:
        _counting(self, int(isinstance(self, EveryNTrials)), TimeScale.RUN)

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Compare the number of the trial."""
        return _compare(self, clock.trial, self.n)


class AtTrial(OnTrials):
    """Holds during trial ``n``, counting from 0."""


class BeforeTrial(OnTrials):
    """Holds before trial ``n``."""


class AfterTrial(OnTrials):
    """Holds after trial ``n``."""


class AfterNTrials(OnTrials):
    """Holds once ``n`` trials are complete."""


class EveryNTrials(OnTrials):
    """Holds during trials 0, ``n``, ``2 * n`` and so on."""


_COMPARISONS: dict[type, Callable[[Count, int], Flag]] = {
    **dict.fromkeys((AtNCalls, AtPass, AtTrial), operator.eq),
    **dict.fromkeys((BeforeNCalls, BeforePass, BeforeTrial), operator.lt),
    **dict.fromkeys((AfterCall, AfterPass, AfterTrial), operator.gt),
    **dict.fromkeys((AfterNCalls, AfterNPasses, AfterNTrials), operator.ge),
    **dict.fromkeys((EveryNPasses, EveryNTrials), _is_multiple),
}


def _compare(condition: Condition, count: Count, n: int) -> Flag:
    kind = next(base for base in type(condition).__mro__ if base in _COMPARISONS)
    return _COMPARISONS[kind](count, n)


class AtTrialStart(AtPass):
    """Holds during the first pass of each trial."""

    def __init__(self) -> None:
        super().__init__(0)


@dataclass(frozen=True, init=False)
class AllHaveRun(Condition):
    """Holds once each of the nodes, by default all of them, has run in this trial."""

    dependencies: tuple[Component, ...]

    def __init__(self, *dependencies: Component) -> None:
        for dependency in dependencies:
            _node(self, dependency)
        object.__setattr__(self, "dependencies", dependencies)

    def counted(self) -> tuple[Component, ...]:
        """The dependencies."""
        return self.dependencies

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Look at the last nodes first, which are the last to have run."""
        return every(clock.counts[node] > 0 for node in reversed(self.dependencies or clock.nodes))


_COMPARATORS: dict[str, Callable[[Anything, float], Flag]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Threshold(Condition):
    """Compares one element of a component's value, variable or parameter with a number.

    ``indices`` picks the element, as (port, unit). ``==`` and ``!=`` allow ``atol`` and ``rtol``.
    """

    dependency: Component
    parameter: str
    threshold: float
    comparator: str
    indices: tuple[int, ...] | None = None
    atol: float = 0
    rtol: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.dependency, Component):
            raise checks.refuse(
                "the dependency of Threshold", "a mechanism or a port", self.dependency
            )
        known = (*self.dependency.observables, *self.dependency.specs)
        checks.one_of("parameter of Threshold", self.parameter, known)
        checks.one_of("comparator of Threshold", self.comparator, (*_COMPARATORS, "==", "!="))
        for name, least in (("threshold", -np.inf), ("atol", 0), ("rtol", 0)):
            number = checks.number(f"{name} of Threshold", getattr(self, name), least)
            object.__setattr__(self, name, number)
        if (self.atol or self.rtol) and self.comparator in _COMPARATORS:
            raise SettingError(
                f"atol and rtol of Threshold apply to == and !=, not to {self.comparator}"
            )
        if self.indices is not None:
            given = np.array(self.indices, object).ravel()
            indices = [checks.whole("indices of Threshold", i, -(2**31)) for i in given]
            object.__setattr__(self, "indices", tuple(indices))

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Compare the element."""
        x = self._element(clock.look(self.dependency, self.parameter))
        if self.comparator in _COMPARATORS:
            return _COMPARATORS[self.comparator](x, self.threshold)
        is_close = abs(x - self.threshold) <= self.atol + self.rtol * abs(self.threshold)
        return is_close if self.comparator == "==" else negation(is_close)

    def _element(self, value: Anything) -> Anything:
        what = f"{self.parameter} of {self.dependency!r}"
        try:
            for index in self.indices or ():
                value = value[index]
        except (IndexError, TypeError):
            raise SettingError(f"{what} has no element {self.indices} for Threshold") from None
        while isinstance(value, list) and len(value) == 1:
            (value,) = value
        if isinstance(value, list) or np.size(value) != 1:
            raise SettingError(f"{what} has several elements; give Threshold indices=(port, unit)")
        return np.reshape(value, ())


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
        """The conditions inside it."""
        for condition in self.conditions:
            yield from condition.parts()


class All(_Compound):
    """Holds when all of its conditions do."""

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Logical and."""
        return every(condition.holds(clock, owner) for condition in self.conditions)


class Any(_Compound):
    """Holds when at least one of its conditions does."""

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Logical or."""
        return some(condition.holds(clock, owner) for condition in self.conditions)


class Not(_Compound):
    """Holds when its condition does not."""

    def __init__(self, condition: Condition) -> None:
        super().__init__(condition)

    def holds(self, clock: Clock, owner: Component | None) -> Flag:
        """Logical not."""
        return negation(self.conditions[0].holds(clock, owner))
