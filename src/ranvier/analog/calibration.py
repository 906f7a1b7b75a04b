"""What noise layers share: each is set by its width, or two of width, leakage and precision.

Leakage is the chance that noise moves a value off its level, which is ``1 / precision`` wide.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ranvier import checks
from ranvier.analog.effect import RandomLayer, Switch
from ranvier.analog.layer import Layer
from ranvier.errors import SettingError
from ranvier.functions.base import Function

Values = dict[str, float]


def on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of tensors take numbers too, in float64. Numbers alone give floats."""

    def lifted(value: Any) -> Any:
        is_kept = isinstance(value, Tensor | Layer)
        return value if is_kept else torch.as_tensor(value, dtype=torch.float64)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*map(lifted, args), **{name: lifted(v) for name, v in kwargs.items()})
        if any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
            return result
        parts = result if isinstance(result, tuple) else (result,)
        plain = tuple(part if part.ndim else part.item() for part in parts)
        return plain if isinstance(result, tuple) else plain[0]

    return wrapper


class Noise(Layer):
    """The base of noise layers."""


class Quantity:
    """One of the numbers that describe a noise."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: "CalibratedNoise", owner: type) -> float:
        return self if layer is None else layer._values.get(self._name)  # type: ignore[return-value]

    def __set__(self, layer: "CalibratedNoise", value: float) -> None:
        layer._change(self._name, value)


class CalibratedNoise(Noise, RandomLayer):
    """Keeps width, leakage and precision in step.

    Assigning one of the two that were given keeps the other. Assigning the third keeps the
    precision, or, if that is the third, the width. With the width alone, the others are None.
    """

    width_names: ClassVar[tuple[str, ...]]
    leakage_name: ClassVar[str] = "leakage"
    has_absolute_width: ClassVar[bool] = True
    """Whether the width means something without the precision."""
    precision = Quantity()

    # Each kind of noise has its own, with its own arguments.
    calc_leakage: Any
    calc_precision: Any

    def __init__(self, effect: Function, seed: int | None, enabled: Switch, **given: Any) -> None:
        present = {name: value for name, value in given.items() if value is not None}
        values = self._solved(present)
        super().__init__(effect, seed, enabled, **self._parameters_for(values))
        self._given, self._values = tuple(present), values

    def extra_repr(self) -> str:
        """Its width, leakage and precision."""
        return ", ".join(f"{name}={value:g}" for name, value in self._values.items())

    def _width(self, leakage: float, precision: float) -> tuple[float, ...]:
        raise NotImplementedError

    def _leakage(self, *width_and_precision: float) -> float:
        return float(self.calc_leakage(*width_and_precision))

    def _parameters_for(self, values: Values) -> dict[str, Any]:
        width = {name: values[name] for name in self.width_names}
        return {**width, "precision": values.get("precision")}

    def _check_width(self, *width: float) -> None:
        checks.number(f"{self.width_names[0]} of {self.label}", width[0], 0)

    def _change(self, name: str, value: float) -> None:
        kept = self._given
        if name not in kept and "precision" in self._values:
            others = self.width_names if name != self.leakage_name else ()
            kept = (*others, "precision")
        values = self._solved({**{other: self._values[other] for other in kept}, name: value})
        self.configure(**self._parameters_for(values))
        self._given, self._values = tuple({*kept, name}), values

    def _solved(self, given: dict[str, Any]) -> Values:
        """All of the numbers, from two of the three."""
        names = (*self.width_names, self.leakage_name, "precision")
        missing = tuple(name for name in names if name not in given)
        is_width_alone = missing == names[-2:] and self.has_absolute_width
        if not is_width_alone and missing not in (self.width_names, names[-2:-1], names[-1:]):
            width_words = " with ".join(self.width_names)
            raise SettingError(
                f"{self.label} takes exactly two of {width_words}, {self.leakage_name} and "
                "precision, since they fix the third"
                + (f", or {width_words} alone" if self.has_absolute_width else "")
                + f"; it got {', '.join(given) or 'none'}"
            )
        values = {name: checks.number(f"{name} of {self.label}", v) for name, v in given.items()}
        if is_width_alone:
            self._check_width(*(values[name] for name in self.width_names))
            return values
        leakage, precision = values.get(self.leakage_name, 0.0), values.get("precision", 1.0)
        if not 0 <= leakage < 1:
            what = f"{self.leakage_name} of {self.label}"
            raise checks.refuse(what, "a probability: at least 0 and below 1", leakage)
        if precision <= 0:
            raise checks.refuse(f"precision of {self.label}", "above 0", precision)
        if missing == self.width_names:
            found = self._width(leakage, precision)
        else:
            width = [values[name] for name in self.width_names]
            self._check_width(*width)
            is_precision = missing == ("precision",)
            found = (
                self.calc_precision(*width, leakage)
                if is_precision
                else self._leakage(*width, precision),
            )
        values.update(zip(missing, found, strict=True))
        if not (all(map(math.isfinite, found)) and values["precision"] > 0):
            stated = " and ".join(f"{name}={values[name]:g}" for name in given)
            raise SettingError(f"no {missing[0]} gives {self.label} {stated}; change one of them")
        return {name: values[name] for name in names}

    @property
    def stddev(self) -> float:
        """The standard deviation of the noise."""
        raise NotImplementedError

    @property
    def variance(self) -> float:
        """The variance of the noise."""
        return self.stddev**2
