"""The operators that particles, products and populations share."""

import numbers
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch

from ranvier import checks
from ranvier.errors import ArgumentError

Operator = Callable[[Any, Any], Any]


def as_scalar(value: object) -> complex | None:
    """A Python number if the value is one, or an array with no dimensions; otherwise None."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, int | float | complex):
        return value
    return float(value) if isinstance(value, numbers.Real) else None


def wrong_operand(owner: object, operand: object, hint: str = "") -> ArgumentError:
    """The error for an operand that is neither a scalar nor of the owner's own kind."""
    if isinstance(operand, torch.Tensor | np.ndarray):
        found = f"an array of shape {tuple(operand.shape)}"
    elif isinstance(operand, Arithmetic | torch.nn.Module):
        found = f"a {type(operand).__name__}"
    else:
        found = checks.shown(operand)
    return ArgumentError(
        f"a {type(owner).__name__} combines with a scalar or with a relative of its own kind, "
        f"but not with {found}{hint}"
    )


def _swapped(function: Operator) -> Operator:
    return lambda own, other: function(other, own)


class Arithmetic:
    """``+ - * / **`` on either side and in place, given ``_combine`` and ``clone``."""

    # NumPy then leaves `np.float64(2) * particle` to the reflected operator.
    __array_ufunc__ = None

    _holds_many: ClassVar[bool] = False
    """Whether this is a population, which decides the result on either side of an operator."""

    def clone(self) -> Self:
        """A copy."""
        raise NotImplementedError

    def _combine(self, function: Operator, other: object) -> Self:
        raise NotImplementedError

    def _combine_in_place(self, function: Operator, other: object) -> Self:
        return self._combine(function, other)

    def _forward(self, function: Operator, other: object) -> Self:
        if isinstance(other, Arithmetic) and other._holds_many and not self._holds_many:
            return NotImplemented  # type: ignore[no-any-return]
        return self._combine(function, other)

    def __pos__(self) -> Self:
        return self.clone()

    def __neg__(self) -> Self:
        return self._combine(operator.mul, -1)

    def __add__(self, other: object) -> Self:
        return self._forward(operator.add, other)

    def __sub__(self, other: object) -> Self:
        return self._forward(operator.sub, other)

    def __mul__(self, other: object) -> Self:
        return self._forward(operator.mul, other)

    def __truediv__(self, other: object) -> Self:
        return self._forward(operator.truediv, other)

    def __pow__(self, other: object) -> Self:
        return self._forward(operator.pow, other)

    def __radd__(self, other: object) -> Self:
        return self._combine(operator.add, other)

    def __rsub__(self, other: object) -> Self:
        return self._combine(_swapped(operator.sub), other)

    def __rmul__(self, other: object) -> Self:
        return self._combine(operator.mul, other)

    def __rtruediv__(self, other: object) -> Self:
        return self._combine(_swapped(operator.truediv), other)

    def __rpow__(self, other: object) -> Self:
        return self._combine(_swapped(operator.pow), other)

    def __iadd__(self, other: object) -> Self:
        return self._combine_in_place(operator.add, other)

    def __isub__(self, other: object) -> Self:
        return self._combine_in_place(operator.sub, other)

    def __imul__(self, other: object) -> Self:
        return self._combine_in_place(operator.mul, other)

    def __itruediv__(self, other: object) -> Self:
        return self._combine_in_place(operator.truediv, other)

    def __ipow__(self, other: object) -> Self:
        return self._combine_in_place(operator.pow, other)
