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
        """The precision that ``bit_precision`` bits give, which is ``2**bit_precision - 1``."""
        return 2**bit_precision - 1


class ReducePrecision(_Levels, EffectLayer):
    """A layer that quantizes: it rounds to multiples of ``1 / precision``.

    Args:
        precision: The number of levels for each unit of signal.
        divide: The share of a step beyond which a value is rounded away from zero. By default it
            goes to the nearest level, and a tie goes toward zero.

    Examples:
        >>> analog.ReducePrecision(4)(torch.tensor([0.3, 0.4, -0.9]))
        tensor([ 0.2500,  0.5000, -1.0000])
    """

    divide = Shared[float]()
    shown = ("precision", "divide")

    def __init__(self, precision: int = 8, divide: float = 0.5) -> None:
        super().__init__(effects.ReducePrecision(), precision=precision, divide=divide)


class StochasticReducePrecision(_Levels, RandomLayer):
    """A layer of stochastic rounding: it picks one of the two nearest levels, without bias.

    While it is switched off, it picks the nearest.

    Args:
        precision: The number of levels for each unit of signal.
        seed: Gives the layer a random stream of its own. None draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """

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
    """Round to multiples of ``1 / precision``, as ``ReducePrecision`` does.

    Args:
        x: A tensor, or numbers, which become a float64 tensor.
        precision: The number of levels for each unit of signal.
        divide: The share of a step beyond which a value is rounded away from zero.
    """
    return _rounding(ReducePrecision, precision, divide).forward(_as_tensor(x))


def stochastic_reduce_precision(x: Any, precision: int) -> Tensor:
    """Round ``x`` up or down to a multiple of ``1 / precision``, at random and without bias.

    Args:
        x: A tensor, or numbers, which become a float64 tensor.
        precision: The number of levels for each unit of signal.
    """
    return _rounding(StochasticReducePrecision, precision).forward(_as_tensor(x))
