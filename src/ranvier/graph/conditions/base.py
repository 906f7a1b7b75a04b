"""What every condition offers, and conditions that are a user's Python."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ranvier import checks
from ranvier.component import ContextKey
from ranvier.errors import SettingError
from ranvier.graph.clock import Clock, Flag, Key, every, negation

__all__ = ["Always", "Condition", "Never", "While", "WhileNot"]


class Reach(IntEnum):
    """What a condition depends on, from the least to the most."""

    TRIAL = 0
    """Counts within the trial, so it does the same in each."""
    COUNTS = 1
    VALUES = 2
    PYTHON = 3


class Condition:
    """A rule for when a node runs, or when a trial ends. It is the base class of all conditions.

    ``Condition(func, *args, **kwargs)``, also called ``While``, holds while a Python function
    returns true. That runs as Python, and may be called any number of times.

    Args:
        func: The function. It is also given the ``context``, its ``execution_id`` and the
            ``scheduler`` if it has arguments of those names.
        *args: Passed to the function by position.
        **kwargs: Passed to the function by name, if it takes them.
    """

    _depth, _size = 0, 1
    func: Callable[..., object] | None = None

    def __init__(
        self, func: Callable[..., object] | None = None, *args: object, **kwargs: object
    ) -> None:
        if not callable(func) and type(self).holds is Condition.holds:
            raise checks.refuse(f"func of {type(self).__name__}", "a function", func)
        vars(self).update(kwargs, func=func, _args=args, kwargs=kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.func, '__name__', '')})"

    @property
    def args(self) -> tuple[Any, ...]:
        """The arguments that it was given by position, after any function."""
        if not dataclasses.is_dataclass(self):
            return tuple(vars(self).get("_args", ()))
        given = [getattr(self, f.name) for f in dataclasses.fields(self) if f.default is _REQUIRED]
        return tuple(x for value in given for x in (value if type(value) is tuple else [value]))

    @property
    def reach(self) -> Reach:
        """What it depends on, apart from the counts that ``reads`` lists."""
        return Reach.TRIAL if self.func is None else Reach.PYTHON

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """The formula of whether it holds by a ``clock``, for the node ``owner`` that has it."""
        return clock.view.call(self._answer, self, clock)

    def ask(self, clock: Clock, owner: Hashable = None, when: Flag = True) -> Flag:
        """Whether it holds, if it is asked at all. Otherwise no Python runs, and nothing counts.

        Args:
            clock: The counts to decide by.
            owner: The node that has the condition, or None.
            when: Whether it is asked, as a bool or as a traced one. If not, the answer is false.
        """
        if when is False:
            return False
        outside = clock.is_asked
        clock.is_asked = every((outside, when))
        try:
            return every((when, self.holds(clock, owner)))
        finally:
            clock.is_asked = outside

    def is_satisfied(
        self, *args: object, scheduler: Any = None, context: ContextKey = None, **kwargs: object
    ) -> bool:
        """Whether the condition holds now.

        Args:
            *args: Further arguments for the function of a condition that has one.
            scheduler: The scheduler whose clock it reads. A condition that counts needs one.
            context: The composition or context to look in. None means the scheduler's default, or
                without a scheduler the one most recently used.
            **kwargs: Further arguments for the function, by name.
        """
        if self.func is not None:
            return self._answer(scheduler, context, *args, **kwargs)
        context = kwargs.pop("execution_id", context)
        if args or kwargs:
            raise SettingError(f"{self!r} has no function, so it takes no further arguments")
        if scheduler is not None:
            return bool(self.holds(scheduler.get_clock(context), None))
        if any(part.reads(()) for part in self.parts()):
            raise SettingError(f"{self!r} reads a clock; give is_satisfied a scheduler=")
        clock = Clock()
        clock.view = Present(None, context)
        return bool(self.holds(clock, None))

    def _answer(self, scheduler: Any, context: Any, /, *args: object, **kwargs: object) -> bool:
        execution_id = getattr(context, "execution_id", context)
        offered = {"scheduler": scheduler, "context": context, "execution_id": execution_id}
        named = offered | vars(self)["kwargs"] | kwargs
        return bool(call_with(vars(self)["func"], (*self.args, *args), named))

    def parts(self) -> Iterator[Condition]:
        """This condition, and any that it is made of."""
        yield self

    def counted(self) -> tuple[Hashable, ...]:
        """The nodes whose calls it counts itself."""
        return ()

    def reads(self, nodes: Iterable[Hashable]) -> list[Key]:
        """The counts that it reads from the clock of a scheduler that has these ``nodes``."""
        return []


While = Condition

_REQUIRED = dataclasses.MISSING


class WhileNot(Condition):
    """A condition that holds while ``func(*args, **kwargs)`` is false. See ``Condition``."""

    def _answer(self, scheduler: Any, context: Any, /, *args: object, **kwargs: object) -> bool:
        return bool(negation(super()._answer(scheduler, context, *args, **kwargs)))


@dataclass(frozen=True)
class Always(Condition):
    """Holds on every pass."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """True."""
        return True


@dataclass(frozen=True)
class Never(Condition):
    """Never holds. A trial then needs some other end than the default, that all nodes have run."""

    def holds(self, clock: Clock, owner: Hashable) -> Flag:
        """False."""
        return False


class Present:
    """Shows conditions a network as it now is in a context."""

    def __init__(self, scheduler: object, context: ContextKey) -> None:
        self._scheduler, self._context = scheduler, context

    def look(self, component: Any, name: str) -> Any:
        """A component's present value, even if callbacks still see an older one."""
        state = component.state_in(self._context)
        held_back, state.unsynched = state.unsynched, {}
        try:
            return component.observe(name, state)
        finally:
            state.unsynched = held_back

    def has_finished(self, mechanism: Any) -> Flag:
        """Ask the mechanism."""
        return bool(mechanism.is_finished(self._context))

    def call(self, question: Callable[[Any, Any], object], asker: object, clock: Clock) -> Flag:
        """Call at once."""
        return bool(question(self._scheduler, self._context))


def as_condition(what: str, value: object) -> Condition:
    """A condition that a user gave."""
    if not isinstance(value, Condition):
        raise checks.refuse(what, "a condition, such as EveryNCalls(node, 2)", value)
    return value


def call_with(function: Any, args: tuple[object, ...], offered: Mapping[str, object]) -> Any:
    """Call a function with some arguments, and with those on offer that it has a place for."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins have none.
        return function(*args)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = offered.keys() if takes_all else offered.keys() & signature.parameters.keys()
    wanted -= signature.bind_partial(*args).arguments.keys()
    return function(*args, **{name: offered[name] for name in wanted})
