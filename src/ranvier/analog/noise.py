"""Noise layers. Gradients pass straight through them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ranvier import checks
from ranvier.analog.calibration import CalibratedNoise, Quantity, Values, on_numbers
from ranvier.analog.effect import Switch
from ranvier.functions import effects


class GaussianNoise(CalibratedNoise):
    """A layer that adds normal noise. Give ``std`` alone, or any two of the first three.

    Args:
        std: The standard deviation of the noise.
        leakage: The chance that the noise moves a value off its level, from 0 to below 1.
        precision: The number of levels for each unit of signal, so a level is ``1 / precision``
            wide.
        seed: Gives the layer a random stream of its own. None draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.

    Examples:
        >>> round(analog.GaussianNoise(leakage=0.2, precision=4).std, 4)
        0.0975
    """

    width_names = ("std",)
    std, leakage = Quantity(), Quantity()

    def __init__(
        self,
        std: float | None = None,
        leakage: float | None = None,
        precision: float | None = None,
        *,
        seed: int | None = None,
        enabled: Switch = True,
    ) -> None:
        effect = effects.GaussianNoise()
        super().__init__(effect, seed, enabled, std=std, leakage=leakage, precision=precision)

    @staticmethod
    @on_numbers
    def calc_std(leakage: Any, precision: Any) -> Any:
        """The standard deviation that gives ``leakage`` at ``precision``."""
        return -1 / (2 * precision * torch.special.ndtri(leakage / 2))

    @staticmethod
    def calc_precision(std: Any, leakage: Any) -> Any:
        """The precision at which the standard deviation ``std`` gives ``leakage``."""
        return GaussianNoise.calc_std(leakage, std)

    @staticmethod
    @on_numbers
    def calc_leakage(std: Any, precision: Any) -> Any:
        """The leakage that the standard deviation ``std`` gives at ``precision``."""
        return torch.erfc(1 / (2 * math.sqrt(2) * std * precision))

    @staticmethod
    @on_numbers
    def static_cdf(x: Any, std: Any, mean: Any = 0.0) -> Any:
        """The cumulative distribution function of any normal distribution.

        Args:
            x: A number or a tensor.
            std: The standard deviation.
            mean: The mean.
        """
        return torch.erfc((mean - x) / (std * math.sqrt(2))) / 2

    @property
    def stddev(self) -> float:
        """The standard deviation of the noise."""
        return self.std

    @on_numbers
    def log_prob(self, x: Any, mean: Any = 0.0) -> Any:
        """The logarithm of the density at ``x``, for a signal of ``mean``."""
        return -(((x - mean) / self.std) ** 2) / 2 - math.log(self.std * math.sqrt(2 * math.pi))

    @on_numbers
    def pdf(self, x: Any, mean: Any = 0.0) -> Any:
        """The probability density at ``x``, for a signal of ``mean``."""
        return self.log_prob(x, mean).exp()

    def cdf(self, x: Any, mean: Any = 0.0) -> Any:
        """The chance that a signal of ``mean`` is received as ``x`` or less."""
        return self.static_cdf(x, self.std, mean)

    def _width(self, leakage: float, precision: float) -> tuple[float, ...]:
        return (self.calc_std(leakage, precision),)


class LaplacianNoise(CalibratedNoise):
    """A layer that adds Laplace noise. Give ``scale`` alone, or any two of the first three.

    Args:
        scale: The width of the noise, whose density falls as ``exp(-abs(noise) / scale)``.
        leakage: The chance that the noise moves a value off its level, from 0 to below 1.
        precision: The number of levels for each unit of signal, so a level is ``1 / precision``
            wide.
        seed: Gives the layer a random stream of its own. None draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """

    width_names = ("scale",)
    scale, leakage = Quantity(), Quantity()

    def __init__(
        self,
        scale: float | None = None,
        leakage: float | None = None,
        precision: float | None = None,
        *,
        seed: int | None = None,
        enabled: Switch = True,
    ) -> None:
        effect = effects.LaplacianNoise()
        super().__init__(effect, seed, enabled, scale=scale, leakage=leakage, precision=precision)

    @staticmethod
    @on_numbers
    def calc_scale(leakage: Any, precision: Any) -> Any:
        """The scale that gives ``leakage`` at ``precision``."""
        return -1 / (2 * precision * leakage.log())

    @staticmethod
    def calc_precision(scale: Any, leakage: Any) -> Any:
        """The precision at which ``scale`` gives ``leakage``."""
        return LaplacianNoise.calc_scale(leakage, scale)

    @staticmethod
    @on_numbers
    def calc_leakage(scale: Any, precision: Any) -> Any:
        """The leakage that ``scale`` gives at ``precision``."""
        return torch.exp(-1 / (2 * scale * precision))

    @staticmethod
    @on_numbers
    def static_cdf(x: Any, scale: Any, loc: Any = 0.0) -> Any:
        """The cumulative distribution function of any Laplace distribution.

        Args:
            x: A number or a tensor.
            scale: The width.
            loc: The mean.
        """
        tail = torch.exp(-abs(x - loc) / scale) / 2
        return torch.where(x < loc, tail, 1 - tail)

    @property
    def stddev(self) -> float:
        """The standard deviation of the noise."""
        return self.scale * math.sqrt(2)

    @on_numbers
    def log_prob(self, x: Any, loc: Any = 0.0) -> Any:
        """The logarithm of the density at ``x``, for a signal of ``loc``."""
        return -abs(x - loc) / self.scale - math.log(2 * self.scale)

    @on_numbers
    def pdf(self, x: Any, loc: Any = 0.0) -> Any:
        """The probability density at ``x``, for a signal of ``loc``."""
        return self.log_prob(x, loc).exp()

    def cdf(self, x: Any, loc: Any = 0.0) -> Any:
        """The chance that a signal of ``loc`` is received as ``x`` or less."""
        return self.static_cdf(x, self.scale, loc)

    def _width(self, leakage: float, precision: float) -> tuple[float, ...]:
        return (self.calc_scale(leakage, precision),)


class UniformNoise(CalibratedNoise):
    """A layer that adds uniform noise.

    Give the range alone, or any two of the range, ``leakage`` and ``precision``.

    Args:
        low: The lower end of the range. Without the range, it is centred on zero.
        high: The upper end of the range.
        leakage: The chance that the noise moves a value off its level, from 0 to below 1.
        precision: The number of levels for each unit of signal, so a level is ``1 / precision``
            wide.
        seed: Gives the layer a random stream of its own. None draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """

    width_names = ("low", "high")
    low, high, leakage = Quantity(), Quantity(), Quantity()

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        leakage: float | None = None,
        precision: float | None = None,
        *,
        seed: int | None = None,
        enabled: Switch = True,
    ) -> None:
        given = {"low": low, "high": high, "leakage": leakage, "precision": precision}
        super().__init__(effects.UniformNoise(), seed, enabled, **given)

    @staticmethod
    @on_numbers
    def calc_high_low(leakage: Any, precision: Any) -> Any:
        """The range around zero that gives ``leakage`` at ``precision``, as (low, high)."""
        high = 1 / (2 * precision * (1 - leakage))
        return -high, high

    @staticmethod
    @on_numbers
    def calc_precision(low: Any, high: Any, leakage: Any) -> Any:
        """The precision at which a range of noise gives a leakage.

        Args:
            low: The lower end of the range.
            high: The upper end of the range.
            leakage: The chance that the noise moves a value off its level.
        """
        inside = (1 - leakage) * (high - low)
        # A level grows into the noise on both sides, and then on the longer side alone.
        return 1 / (2 * torch.maximum(inside / 2, inside - torch.minimum(-low, high)))

    @staticmethod
    @on_numbers
    def calc_leakage(low: Any, high: Any, precision: Any) -> Any:
        """The leakage of a range of noise: the share of it that is over half a level from zero.

        Args:
            low: The lower end of the range.
            high: The upper end of the range.
            precision: The number of levels for each unit of signal.
        """
        half = 1 / (2 * precision)
        inside = torch.minimum(high, half) - torch.maximum(low, -half)
        return 1 - inside.clamp_min(0) / (high - low)

    @property
    def mean(self) -> float:
        """The mean of the noise."""
        return (self.low + self.high) / 2

    @property
    def stddev(self) -> float:
        """The standard deviation of the noise."""
        return (self.high - self.low) / math.sqrt(12)

    @on_numbers
    def log_prob(self, x: Any) -> Any:
        """The logarithm of the noise's density at ``x``."""
        return self.pdf(x).log()

    @on_numbers
    def pdf(self, x: Any) -> Any:
        """The probability density of the noise at ``x``."""
        return ((x >= self.low) & (x < self.high)).to(x.dtype) / (self.high - self.low)

    @on_numbers
    def cdf(self, x: Any) -> Any:
        """The chance that the noise is ``x`` or less."""
        return ((x - self.low) / (self.high - self.low)).clamp(0, 1)

    def _width(self, leakage: float, precision: float) -> tuple[float, ...]:
        return tuple(self.calc_high_low(leakage, precision))

    def _check_width(self, *width: float) -> None:
        if not width[0] < width[1]:
            raise checks.refuse(f"high of {self.label}", f"above low, {width[0]:g}", width[1])


class PoissonNoise(CalibratedNoise):
    """A layer of shot noise, which grows with the signal. Give any two of the first three.

    The signal is received as a count of events, ``scale * precision`` of them for each unit.

    Args:
        scale: The mean number of events for each level of the signal.
        max_leakage: The chance that the noise moves a signal of 1 off its level, from 0 to below 1.
        precision: The number of levels for each unit of signal, so a level is ``1 / precision``
            wide.
        seed: Gives the layer a random stream of its own. None draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """

    width_names, leakage_name = ("scale",), "max_leakage"
    has_absolute_width = False
    scale, max_leakage = Quantity(), Quantity()

    def __init__(
        self,
        scale: float | None = None,
        max_leakage: float | None = None,
        precision: float | None = None,
        *,
        seed: int | None = None,
        enabled: Switch = True,
    ) -> None:
        given = {"scale": scale, "max_leakage": max_leakage, "precision": precision}
        super().__init__(effects.PoissonNoise(), seed, enabled, **given)

    @staticmethod
    @on_numbers
    def static_cdf(x: Any, rate: Any, scale_factor: Any) -> Any:
        """The cumulative distribution function of any shot noise, continued between counts.

        Args:
            x: The signal as it is received, a number or a tensor.
            rate: The signal as it was sent.
            scale_factor: The mean number of events for each unit of signal.
        """
        return torch.special.gammaincc(scale_factor * abs(x) + 1, scale_factor * abs(rate))

    @staticmethod
    @on_numbers
    def calc_max_leakage(scale: Any, precision: Any) -> Any:
        """The leakage at a signal of 1, for ``scale`` and ``precision``."""
        half, cdf = 1 / (2 * precision), PoissonNoise.static_cdf
        return 1 - cdf(1 + half, 1, scale * precision) + cdf(1 - half, 1, scale * precision)

    @staticmethod
    def calc_scale(max_leakage: float, precision: float) -> float:
        """The scale that gives ``max_leakage`` at ``precision``, or NaN if none does."""
        leakage = functools.partial(PoissonNoise.calc_max_leakage, precision=float(precision))
        return _root(lambda scale: leakage(scale) - float(max_leakage), 1 / float(precision))

    @staticmethod
    def calc_precision(scale: float, max_leakage: float) -> float:
        """The precision at which ``scale`` gives ``max_leakage``, or NaN if none does."""
        leakage = functools.partial(PoissonNoise.calc_max_leakage, float(scale))
        least = max(0.5, 1 / float(scale)) if scale > 0 else math.nan
        return _root(lambda precision: leakage(precision) - float(max_leakage), least)

    @property
    def rate_factor(self) -> float:
        """The events for each unit of signal."""
        return self.scale * self.precision

    @staticmethod
    def staticmethod_leakage(scale: float, precision: int) -> float:
        """The ``leakage`` of a layer with this ``scale`` and ``precision``."""
        return PoissonNoise(scale=scale, precision=precision).leakage

    @property
    def leakage(self) -> float:
        """The leakage over all levels from -1 to 1, approximately."""
        precision, half = self.precision, 1 / (2 * self.precision)
        levels = torch.arange(1, math.floor(precision) + 1, dtype=torch.float64) / precision
        kept = self.cdf((levels + half).clamp_max(1), levels) - self.cdf(levels - half, levels)
        return 1 - (1 + 2 * float(kept.sum())) / (2 * precision)

    @property
    def stddev(self) -> float:
        """The standard deviation of the noise at a signal of 1."""
        return 1 / math.sqrt(self.rate_factor)

    @on_numbers
    def log_prob(self, x: Any, rate: Any) -> Any:
        """The logarithm of the chance that a signal of ``rate`` is received as ``x``."""
        count, mean = self.rate_factor * abs(x), self.rate_factor * abs(rate)
        return torch.xlogy(count, mean) - mean - torch.lgamma(count + 1)

    @on_numbers
    def pdf(self, x: Any, rate: Any) -> Any:
        """The chance that a signal of ``rate`` is received as ``x``."""
        return self.log_prob(x, rate).exp()

    def cdf(self, x: Any, rate: Any) -> Any:
        """The chance that a signal of ``rate`` is received as ``x`` or less."""
        return self.static_cdf(x, rate, self.rate_factor)

    def _width(self, leakage: float, precision: float) -> tuple[float, ...]:
        return (self.calc_scale(leakage, precision),)

    def _leakage(self, *width_and_precision: float) -> float:
        return float(self.calc_max_leakage(*width_and_precision))

    def _parameters_for(self, values: Values) -> Values:
        what = f"scale * precision of {self.label}, its events for each unit of signal,"
        return {"rate_factor": checks.number(what, values["scale"] * values["precision"], 1)}


def _root(function: Callable[[float], float], least: float) -> float:
    """Where a monotonic function is zero, by halving a range of ratios; NaN if it never is."""
    low, high = least, least * 1e12
    at_low = function(low)
    if not at_low * function(high) < 0:
        return math.nan
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if function(middle) * at_low > 0 else (low, middle)
    return high
