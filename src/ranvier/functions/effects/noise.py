"""Noise on a signal."""

import math
from statistics import NormalDist
from typing import NamedTuple

from ranvier import checks, ir
from ranvier.component import Parameter, Setting
from ranvier.functions.effects.base import Draw, RandomEffect
from ranvier.ir import Node, Op, Operand
from ranvier.ir.approximations import polynomial
from ranvier.ir.build import sign

# Below this mean a count is found by adding up probabilities, of which so many reach the cap.
# The cap keeps a sum that rounding has left short of 1 from running on to the last of them.
_FEW_EVENTS, _SUMMED_TERMS, _QUANTILE_CAP = 10.0, 29, 1 - 1e-6


def _precision(what: str, value: object) -> float | None:
    if value is not None and checks.number(what, value) <= 0:
        raise checks.refuse(what, "above 0", value)
    return None if value is None else checks.number(what, value)


class AdditiveNoise(RandomEffect):
    """Noise whose width a sweep can set by its leakage: the chance that a value leaves its level.

    ``precision`` is the number of levels for each unit of signal, which only leakage refers to.
    """

    precision = Setting(_precision, is_code=False)
    settings = {**RandomEffect.settings, "precision": None}  # noqa: RUF012

    @property
    def leakage(self) -> "Leakage":
        """The key by which a sweep varies its leakage."""
        return Leakage(self)

    def width(self, leakage: float, precision: float) -> dict[str, float]:
        """The parameters that give a leakage."""
        raise NotImplementedError


class Leakage(NamedTuple):
    """The leakage of one noise, as a key of a sweep's ``parameters``."""

    noise: AdditiveNoise


class GaussianNoise(AdditiveNoise):
    """Adds normal noise."""

    std = Parameter(1.0, low=0)
    draws = (Draw("normal"),)

    def formula(self, x: Node, normal: Node, std: Operand) -> Node:
        """The noisy signal."""
        return normal * std + x

    def width(self, leakage: float, precision: float) -> dict[str, float]:
        """The standard deviation that gives a leakage."""
        return {"std": leakage and -1 / (2 * precision * NormalDist().inv_cdf(leakage / 2))}


class LaplacianNoise(AdditiveNoise):
    """Adds noise whose density falls as ``exp(-abs(noise) / scale)``."""

    scale = Parameter(1.0, low=0)
    draws = (Draw("uniform"),)

    def formula(self, x: Node, uniform: Node, scale: Operand) -> Node:
        """The noisy signal, by the inverse of the distribution function."""
        tail = ir.apply(Op.MIN, uniform, 1 - uniform)
        return ir.log(tail * 2) * sign(0.5 - uniform) * scale + x

    def width(self, leakage: float, precision: float) -> dict[str, float]:
        """The scale that gives a leakage."""
        return {"scale": leakage and -1 / (2 * precision * math.log(leakage))}


class UniformNoise(AdditiveNoise):
    """Adds noise that is uniform between ``low`` and ``high``."""

    low = Parameter(-1.0)
    high = Parameter(1.0)
    draws = (Draw("uniform"),)

    def formula(self, x: Node, uniform: Node, low: Operand, high: Operand) -> Node:
        """The noisy signal."""
        return uniform * (high - low) + low + x

    def width(self, leakage: float, precision: float) -> dict[str, float]:
        """The bounds around zero that give a leakage."""
        high = 1 / (2 * precision * (1 - leakage))
        return {"low": -high, "high": high}


class PoissonNoise(RandomEffect):
    """Shot noise: the signal is a count of events, ``rate_factor`` of them for each unit."""

    rate_factor = Parameter(1.0, low=1)
    draws = (Draw("normal"),)

    def formula(self, x: Node, normal: Node, rate_factor: Operand) -> Node:
        """The count, with the signal's sign and scale."""
        return poisson_quantile(abs(x) * rate_factor, normal) * sign(x) / rate_factor


def poisson_quantile(mean: Node, normal: Node) -> Node:
    """The Poisson count at the quantile where a standard normal draw lies."""
    quantile = ir.apply(Op.ERF, normal * math.sqrt(0.5)) * 0.5 + 0.5
    few = _by_summing(
        ir.apply(Op.MIN, mean, _FEW_EVENTS), ir.apply(Op.MIN, quantile, _QUANTILE_CAP)
    )
    many = _by_expansion(ir.maximum(mean, _FEW_EVENTS), normal)
    return ir.where(mean < _FEW_EVENTS, few, many)


def _by_summing(mean: Node, quantile: Node) -> Node:
    probability, count = ir.exp(-mean), ir.constant(0.0)
    for events in range(1, _SUMMED_TERMS + 1):
        quantile = quantile - probability
        count = count + (quantile > 0)
        probability = probability * mean * (1 / events)
    return count


def _by_expansion(mean: Node, normal: Node) -> Node:
    """The Cornish-Fisher series. From a mean of 10 up, it moves under 1e-4 of any probability."""
    root, square = ir.sqrt(mean), normal * normal
    corrections = (
        polynomial(square, (1 / 3, 1 / 6))
        - normal * polynomial(square, (1 / 36, 1 / 72)) / root
        + polynomial(square, (-8 / 405, 7 / 810, 1 / 270)) / mean
    )
    return ir.maximum(ir.apply(Op.FLOOR, mean + root * normal + corrections), 0.0)
