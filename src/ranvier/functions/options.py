"""What a function takes besides plain numbers: options that choose its formula, and matrices."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import ContextKey, Parameter, Scope, Setting
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.errors import FunctionError
from ranvier.ir import Array, Node

T = TypeVar("T")


class Option(Setting[T]):
    """A function's setting, with a default. The constructor takes it and checkpoints hold it."""

    def __init__(self, default: T, check: Callable[[str, Any], T]) -> None:
        super().__init__(check)
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        assert issubclass(owner, Function)
        tables = [vars(base).get("settings", {}) for base in reversed(owner.__mro__)]
        known = {other: default for table in tables for other, default in table.items()}
        owner.settings = known | {name: self.default}

    def __get__(self, function: object, owner: type) -> Any:
        # A function that was pickled before the option existed has the default.
        return self if function is None else vars(function).get(self._name, self.default)

    def __set__(self, function: object, value: object) -> None:
        try:
            super().__set__(function, self.default if value is None else value)
        except SettingError as error:
            raise FunctionError(str(error)) from None


def one_of(default: T, *others: T) -> Option[T]:
    """An option that takes one of a few values."""
    return Option(default, lambda what, value: checks.one_of(what, value, (default, *others)))


def flag(default: bool) -> Option[bool]:
    """An option that is True or False."""
    return Option(default, checks.flag)


def own_seed() -> Option[int | None]:
    """The seed of a function that draws. Without one, it follows the composition's."""
    return Option(None, checks.seed)


_PATTERNS: dict[str, Callable[[int], Array]] = {
    kw.IDENTITY_MATRIX: np.eye,
    kw.HOLLOW_MATRIX: lambda width: 1 - np.eye(width),
    kw.INVERSE_HOLLOW_MATRIX: lambda width: np.eye(width) - 1,
    kw.FULL_CONNECTIVITY_MATRIX: lambda width: np.ones((width, width)),
    kw.ZEROS_MATRIX: lambda width: np.zeros((width, width)),
}


def pattern_of(default: str) -> Option[str]:
    """The keyword of a square matrix."""
    return one_of(default, *(keyword for keyword in _PATTERNS if keyword != default))


class WithMatrix(Function):
    """A function whose ``matrix`` is an array, or else one number times a square ``pattern``.

    A keyword that is given as ``matrix`` becomes the pattern, as the width is not yet known.
    """

    matrix = Parameter(1.0)
    pattern = pattern_of(kw.IDENTITY_MATRIX)

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter. The matrix may be a keyword."""
        if name == "matrix" and isinstance(value, str) and context is None:
            self.pattern, value = value, 1.0
        super().assign(name, value, context)

    def _matrix_for(self, width: int, scope: Scope) -> Node:
        matrix = ir.as_node(scope.parameter(self, "matrix"))
        if matrix.ndim < 2 and matrix.size == 1:
            return matrix.reshape(()) * _PATTERNS[self.pattern](width)
        if matrix.ndim != 2 or len(matrix) != width:
            raise FunctionError(
                f"matrix of {self!r} must have two axes, and a row for each of the {width} units "
                f"of its variable, but its shape is {matrix.shape}"
            )
        return matrix
