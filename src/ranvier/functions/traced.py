"""Trace a user's NumPy function once for each set of types, and remember the programs."""

import copy
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from ranvier import ir
from ranvier.compatibility import is_own, warn
from ranvier.errors import TraceError
from ranvier.functions.surroundings import Surroundings
from ranvier.ir import Node, Program, Type

Types = tuple[Type, ...]

Adapter = Callable[..., Any]
"""``adapt(function, *args)`` calls a function whose arguments or result need more care."""


def _plain(function: Callable[..., Any], *args: object) -> Any:
    return function(*args)


class Traced:
    """A Python function of arrays, as IR.

    Whatever else the function reads, such as a global, keeps the value that it had when traced.
    """

    def __init__(self, function: Callable[..., Any] | None, name: str | None = None) -> None:
        self.function = function
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        self.programs: dict[Types, Program] = {}
        self._latest: tuple[Types, Adapter] | None = None
        """How the latest program was traced, which can be repeated to see if it still holds."""

    def __copy__(self) -> Self:
        twin = type(self)(self.function, self.name)
        twin.programs, twin._latest = dict(self.programs), self._latest
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_latest": None}
        try:
            pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            state["function"] = None  # A lambda travels as its programs alone.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_latest": None, **state})

    @property
    def is_ranviers(self) -> bool:
        """Whether the function is one of ranvier's own, which is written for nodes."""
        return inspect.isroutine(self.function) and is_own(getattr(self.function, "__module__", ""))

    def __call__(self, owner: object, args: Sequence[Node], adapt: Adapter = _plain) -> list[Node]:
        """The function's results, for code that has no other way to run than as a formula."""
        types = tuple(arg.type for arg in args)
        if types not in self.programs:
            program = self._trace(owner, types, adapt)
            if not self.is_ranviers and self._trace(owner, types, adapt) is not program:
                warn_of_draws(f"{self.name!r} in {owner}")
            else:
                self._check_latest(owner)
                self._latest = types, adapt
            self.programs[types] = program
        return self.programs[types](*args)

    def attempt(
        self, owner: object, types: Types, adapt: Adapter, given: Mapping[str, object]
    ) -> str | None:
        """Trace the function without leaving a mark, and say why no formula can take its place.

        A formula that comes out the same each time is kept, even if there are side effects too.
        ``given`` holds the objects that ``adapt`` passes to the function.
        """
        if self.function is None or self.is_ranviers:
            self(owner, [*map(ir.placeholder, types)], adapt)
            return None
        surroundings = Surroundings(self.function, given)
        for name in surroundings.streams:
            return f"it uses {name!r}"
        for component in surroundings.observed:
            return f"it reads {component!r}"
        with surroundings.kept():
            try:
                program, effect = self._run(types, adapt), surroundings.effect()
                is_steady = self._run(types, adapt) is program
            except Exception as error:
                return _cause(error)
        if not is_steady:
            return effect or "it gives another result each time"
        if effect is None:
            self._check_latest(owner)
            self._latest = types, adapt
        self.programs[types] = program
        return effect

    def missing(self, owner: object, detail: str) -> TraceError:
        """The error for a function that is needed, but was not stored."""
        return TraceError(
            f"{self.name!r} in {owner} was restored without its Python code, and {detail}; "
            "assign the function again"
        )

    def _check_latest(self, owner: object) -> None:
        """Warn if the function has come to mean something else since it was last traced."""
        if self._latest is not None:
            with suppress(TraceError):
                if self._trace(owner, *self._latest) is self.programs[self._latest[0]]:
                    return
            warn(
                f"{self.name!r} in {owner} reads a global, a closure or an attribute that has "
                "changed since it was first traced, so its results now depend on the shapes that "
                "it gets. Assign the function again after such a change, or make that a parameter"
            )

    def _run(self, types: Types, adapt: Adapter) -> Program:
        if self.is_ranviers:
            return ir.trace(lambda *args: adapt(self.function, *args), *types)
        return ir.trace(lambda *args: ir.on_arrays(adapt, self.function, *args), *types)

    def _trace(self, owner: object, types: Types, adapt: Adapter) -> Program:
        shapes = ", ".join(str(of.shape) for of in types)
        if self.function is None:
            raise self.missing(owner, f"was never traced for the shapes {shapes}")
        try:
            return self._run(types, adapt)
        except TraceError as error:
            raise TraceError(f"{self.name!r} in {owner}: {error}") from error
        except Exception as error:
            raise TraceError(
                f"{self.name!r} in {owner} cannot be traced on arrays of shape {shapes}: "
                f"{_cause(error)}"
            ) from error


def warn_of_draws(what: str) -> None:
    """Warn of code that is only ever traced, but gave two formulas in two traces."""
    warn(
        f"{what} gives another formula each time that it is traced, as when it draws from "
        "np.random, but only one of them is kept; leave noise to an effect or a distribution"
    )


def _cause(error: BaseException) -> str:
    if isinstance(error.__cause__, TraceError):  # NumPy hides ours, when an element is assigned.
        error = error.__cause__
    return str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"


def formula_of(formula: Callable[..., Any], /, *args: object, **parameters: object) -> Any:
    """The result of a ``formula`` method. That of a user's class gets arrays, not bare nodes."""
    if is_own(formula.__module__):
        return formula(*args, **parameters)
    first, second = (ir.as_node(ir.on_arrays(formula, *args, **parameters)) for _ in range(2))
    if first is not second:
        warn_of_draws(formula.__qualname__)
    return first
