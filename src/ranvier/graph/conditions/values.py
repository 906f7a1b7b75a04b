"""Conditions on what mechanisms compute: thresholds, and whether they have finished."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.compatibility import is_own
from ranvier.component import Component, ContextKey
from ranvier.errors import SettingError
from ranvier.graph.clock import LIFE, SCALES, Clock, Flag, Key, every, negation, some
from ranvier.graph.conditions.base import Condition, Reach
from ranvier.graph.member import Member

__all__ = ["Threshold", "WhenFinished", "WhenFinishedAll", "WhenFinishedAny"]

_CALLS, _CALLS_BY_SCALE = "execution_count", "num_executions"

_COMPARATORS: dict[str, Callable[[Any, float], Flag]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Threshold(Condition):
    """Holds while one element of a value, a variable or a parameter compares with a number.

    Args:
        dependency: The mechanism or port to look at.
        parameter: What to look at: "value", "variable", the name of one of its parameters, or for
            the calls of a node "execution_count" or "num_executions".
        threshold: The number to compare with.
        comparator: "<", "<=", ">", ">=", "==" or "!=", with the element on the left.
        indices: Which element, as (port, unit). None will do if there is only one. For
            "num_executions" it is the ``TimeScale`` to count within.
        atol: The absolute tolerance of "==" and "!=".
        rtol: Their tolerance relative to the threshold, which is added to ``atol``.
    """

    dependency: Component
    parameter: str
    threshold: float
    comparator: str
    indices: Any = None
    atol: float = 0
    rtol: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.dependency, Component):
            raise checks.refuse(
                "the dependency of Threshold", "a mechanism or a port", self.dependency
            )
        known = (*self.dependency.observables, *self.dependency.specs, _CALLS, _CALLS_BY_SCALE)
        checks.one_of("parameter of Threshold", self.parameter, known)
        checks.one_of("comparator of Threshold", self.comparator, (*_COMPARATORS, "==", "!="))
        for name, least in (("threshold", -np.inf), ("atol", 0), ("rtol", 0)):
            number = checks.number(f"{name} of Threshold", getattr(self, name), least)
            object.__setattr__(self, name, number)
        if (self.atol or self.rtol) and self.comparator in _COMPARATORS:
            raise SettingError(
                f"atol and rtol of Threshold apply to == and !=, not to {self.comparator}"
            )
        if self.parameter == _CALLS_BY_SCALE:
            checks.one_of("indices of a Threshold on num_executions", self.indices, SCALES)
        elif self.indices is not None:
            given = np.array(self.indices, object).ravel()
            indices = [checks.whole("indices of Threshold", i, -(2**31)) for i in given]
            object.__setattr__(self, "indices", tuple(indices))

    @property
    def reach(self) -> Reach:
        """Values, unless it counts."""
        return Reach.TRIAL if self.counted() else Reach.VALUES

    def counted(self) -> tuple[Hashable, ...]:
        """The dependency, if its calls are compared."""
        return (self.dependency,) if self.parameter in (_CALLS, _CALLS_BY_SCALE) else ()

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """Those calls."""
        scale = self.indices if self.parameter == _CALLS_BY_SCALE else LIFE
        return [(node, scale) for node in self.counted()]

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Compare the element."""
        if keys := self.reads(()):
            x = clock[keys[0]]
        else:
            x = self._element(clock.view.look(self.dependency, self.parameter))
        if self.comparator in _COMPARATORS:
            return _COMPARATORS[self.comparator](x, self.threshold)
        is_close = abs(x - self.threshold) <= self.atol + self.rtol * abs(self.threshold)
        return is_close if self.comparator == "==" else negation(is_close)

    def _element(self, value: Any) -> Any:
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
class _OnFinishing(Condition):
    dependencies: tuple[Any, ...]

    def __init__(self, *dependencies: Any) -> None:
        for node in dependencies:
            if not (isinstance(node, Member) or hasattr(node, "is_finished")):
                what = f"the dependency of {type(self).__name__}"
                raise checks.refuse(what, "a mechanism or a composition", node)
        vars(self)["dependencies"] = dependencies

    @property
    def reach(self) -> Reach:
        """Values, unless a class of the user's says in Python when it has finished."""
        return Reach.PYTHON if any(map(_answers_itself, self.dependencies)) else Reach.VALUES

    def _flags(self, clock: Clock) -> Iterator[Flag]:
        for node in self.dependencies or clock.nodes:
            if _answers_itself(node):
                yield clock.view.call(partial(_is_finished, node), node, clock)
            else:  # A composition has finished whenever another node can ask.
                yield not hasattr(node, "is_finished") or clock.view.has_finished(node)


class WhenFinishedAll(_OnFinishing):
    """Holds while each mechanism in ``dependencies``, by default each node, has finished."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Ask each."""
        return every(self._flags(clock))


class WhenFinishedAny(_OnFinishing):
    """Holds while some mechanism in ``dependencies``, by default some node, has finished."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """Ask each."""
        return some(self._flags(clock))


class WhenFinished(WhenFinishedAll):
    """Holds while the mechanism ``dependency`` has reached its threshold, or if it has none."""

    def __init__(self, dependency: Any) -> None:
        super().__init__(dependency)

    @property
    def dependency(self) -> Any:
        """The mechanism."""
        return self.dependencies[0]


def _answers_itself(node: object) -> bool:
    method = getattr(node, "is_finished", None)
    return method is not None and not is_own(getattr(method, "__module__", None))


def _is_finished(node: Any, scheduler: object, context: ContextKey) -> object:
    return node.is_finished(context)
