"""Layers that round to ``precision`` levels for each unit. Gradients pass straight through."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ranvier.analog.effect import EffectLayer, RandomLayer, Shared, Switch
from ranvier.analog.layer import Layer
from ranvier.functions import effects


class Precision(Layer):
    """The base of layers that round."""


class _Levels(Precision):
    precision = Shared[float]()

    @property
    def precision_width(self) -> float:
        """The distance between levels."""
        return 1 / self.precision  # type: ignore[arg-type]

    @property
    def bit_precision(self) -> float:
        """The bits that tell the levels from 0 to 1 apart."""
        return math.log2(self.precision + 1)  # type: ignore[arg-type]

    @staticmethod
    def convert_to_precision(bit_precision: Any) -> Any:
        """The precision that a number of bits gives."""
        return 2**bit_precision - 1


class ReducePrecision(_Levels, EffectLayer):
    """Rounds away from zero beyond ``divide`` of a step, so by default a tie goes toward zero."""

    divide = Shared[float]()
    shown = ("precision", "divide")

    def __init__(self, precision: int = 8, divide: float = 0.5) -> None:
        super().__init__(effects.ReducePrecision(), precision=precision, divide=divide)


class StochasticReducePrecision(_Levels, RandomLayer):
    """Picks one of the two nearest levels, without bias. Switched off, it picks the nearest."""

    shown = ("precision",)

    def __init__(
        self, precision: int = 8, *, seed: int | None = None, enabled: Switch = True
    ) -> None:
        super().__init__(effects.StochasticReducePrecision(), seed, enabled, precision=precision)


@functools.lru_cache(64)
def _rounding(kind: type[EffectLayer], *settings: Any) -> EffectLayer:
    return kind(*settings)


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else torch.as_tensor(x, dtype=torch.float64)


def reduce_precision(x: Any, precision: int, divide: float = 0.5) -> Tensor:
    """What ``ReducePrecision`` does, as a function."""
    return _rounding(ReducePrecision, precision, divide).forward(_as_tensor(x))


def stochastic_reduce_precision(x: Any, precision: int) -> Tensor:
    """What ``StochasticReducePrecision`` does, as a function."""
    return _rounding(StochasticReducePrecision, precision).forward(_as_tensor(x))
