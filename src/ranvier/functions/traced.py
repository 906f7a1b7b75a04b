"""Trace a user's NumPy function once for each set of types, and remember the programs."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from ranvier import ir
from ranvier.errors import TraceError
from ranvier.ir import Node, Program, Type


class Traced:
    """A Python function of arrays, as IR.

    Whatever else the function reads, such as a global, keeps the value that it had when traced.
    """

    def __init__(self, function: Callable[..., Any] | None, name: str | None = None) -> None:
        self.function = function
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        self.programs: dict[tuple[Type, ...], Program] = {}

    def __deepcopy__(self, memo: object) -> "Traced":
        return self

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return {**vars(self), "function": None}  # A lambda travels as its programs alone.
        return vars(self)

    def __call__(
        self, owner: object, args: Sequence[Node], adapt: Callable[..., Any] | None = None
    ) -> list[Node]:
        """The function's results. ``adapt(function, *args)`` calls it, if that needs more care."""
        types = tuple(arg.type for arg in args)
        if types not in self.programs:
            self.programs[types] = self._trace(owner, types, adapt or (lambda f, *xs: f(*xs)))
        return self.programs[types](*args)

    def _trace(self, owner: object, types: Sequence[Type], adapt: Callable[..., Any]) -> Program:
        shapes = ", ".join(str(of.shape) for of in types)
        if self.function is None:
            raise TraceError(
                f"{self.name!r} in {owner} was restored without its Python code, and was never "
                f"traced for the shapes {shapes}; assign the function again"
            )
        try:
            return ir.trace(lambda *args: adapt(self.function, *args), *types)
        except TraceError as error:
            raise TraceError(f"{self.name!r} in {owner}: {error}") from error
        except Exception as error:
            raise TraceError(
                f"{self.name!r} in {owner} cannot be traced on arrays of shape {shapes}: "
                f"{type(error).__name__}: {error}"
            ) from error
