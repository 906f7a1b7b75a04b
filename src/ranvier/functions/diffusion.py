"""The drift diffusion process between two thresholds, solved in closed form."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyder

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions import options
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.functions.reshaping import Reshaping
from ranvier.functions.transform import ratio
from ranvier.ir import Array, Node, Op
from ranvier.ir.approximations import polynomial

__all__ = ["DriftDiffusionAnalytical"]

_POSITIVE = 1e-30
_TERMS = 24  # Each is a tenth of the one before.


class DriftDiffusionAnalytical(Reshaping):
    """The error rate and reaction times of a drift diffusion process, in closed form.

    Each unit of ``x`` is a process of its own. The result has eight items: the mean reaction time,
    the probability of the lower threshold, and the mean, variance and skew of the time at the upper
    threshold and then at the lower.

    Args:
        drift_rate: The process drifts by ``drift_rate * x`` in unit time.
        starting_value: Where it starts.
        threshold: It ends here, or at the negative of this.
        noise: The standard deviation of its movement in unit time.
        non_decision_time: Is added to each mean time.
        shenhav_et_al_compat_mode: Whether the first two items read the starting value as a prior
            ``p``, the probability of the upper threshold without drift, and start from ``noise**2 /
            2 * logit(p)``.
    """

    drift_rate = Parameter(1.0)
    starting_value = Parameter(0.0)  # type: ignore[assignment]
    threshold = Parameter(1.0, low=0)
    noise = Parameter(0.5, low=_POSITIVE)
    non_decision_time = Parameter(0.2, low=0)
    shenhav_et_al_compat_mode = options.flag(False)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The eight items, each as wide as the one port."""
        if len(ports) > 1:
            raise FunctionError(f"{self!r} takes one item, but its variable has {len(ports)}")
        given = {name: ir.as_node(value) for name, value in scope.parameters(self).items()}
        # In units of the noise, the process has a variance of 1 in unit time.
        noise, delay = given["noise"], given["non_decision_time"]
        drift = ports[0] * given["drift_rate"] / noise
        bound = ir.clip(abs(given["threshold"]), _POSITIVE, None) / noise
        start = ir.clip(given["starting_value"] / noise, -bound, bound)
        moments = []
        for mean, variance, third in _cumulants(drift, bound, start):
            moments += [mean + delay, variance, ratio(third, ir.clip(variance, 0.0, None) ** 1.5)]
        if self.shenhav_et_al_compat_mode:
            prior = ir.clip((bound + start) / (2 * bound), 1e-8, 1 - 1e-8)
            shifted = ir.clip(noise / 2 * ir.log(prior / (1 - prior)), -bound, bound)
            start = ir.where(abs(drift * noise) < 1e-8, start, shifted)
        lower = _lower_probability(drift, bound, start)
        (upper_time, *_), (lower_time, *_) = _cumulants(drift, bound, start)
        time = upper_time * (1 - lower) + lower_time * lower + delay
        return [item.ravel() for item in (time, lower, *moments)]

    def _arranged(self, items: list[Node]) -> Items:
        return ir.concatenate(items) if items[0].size == 1 else ir.stack(items)


def _lower_probability(drift: Node, bound: Node, start: Node) -> Node:
    """``expm1(2 * drift * (bound - start)) / expm1(4 * drift * bound)``, which cannot overflow."""

    def mean_decay(v: Node) -> Node:
        is_small = v < 1e-8
        return ir.where(is_small, 1 - v / 2, -ir.apply(Op.EXPM1, -v) / ir.where(is_small, 1.0, v))

    rate = 2 * ir.where(drift < 0, -drift, drift)
    gap, span = bound - start, 2 * bound
    against = ir.where(drift < 0, 1.0, ir.exp(-rate * (bound + start)))
    return against * gap / span * mean_decay(rate * gap) / mean_decay(rate * span)


def _cumulants(drift: Node, bound: Node, start: Node) -> list[list[Node]]:
    """The first three cumulants of the time to the upper threshold, and of that to the lower.

    With ``u = drift**2 + 2 * s``, the Laplace transform of either time is proportional to
    ``sinh(d * sqrt(u)) / sinh(2 * bound * sqrt(u))``, where the other threshold is ``d`` from the
    start. The cumulants are the derivatives of its logarithm at ``s = 0``, with alternating signs.
    """

    def derivatives(d: Node) -> list[Node]:
        slopes = _log_sinh_derivatives((d * drift) ** 2)
        return [slope * (-2 * d * d) ** order for order, slope in enumerate(slopes, 1)]

    whole = derivatives(2 * bound)
    return [
        [part - total for part, total in zip(derivatives(d), whole, strict=True)]
        for d in (bound + start, bound - start)
    ]


def _log_sinh_derivatives(u: Node) -> list[Node]:
    """The first three derivatives of ``log(sinh(k) / k)`` with respect to ``u = k**2``."""
    # The closed forms cancel near zero, where the series takes over. Each side is kept finite.
    small, large = ir.clip(u, None, 1.0), ir.clip(u, 1.0, None)
    k = ir.sqrt(large)
    decay = ir.exp(-2 * k)
    # These are k * coth(k) and (k * csch(k))**2.
    coth, csch = k * (1 + decay) / (1 - decay), 4 * large * decay / (1 - decay) ** 2
    closed = [
        (coth - 1) / (2 * large),
        (2 - coth - csch) / (2 * large) ** 2,
        (3 * coth + 3 * csch + 2 * coth * csch - 8) / (2 * large) ** 3,
    ]
    return [
        ir.where(u < 1, polynomial(small, polyder(_log_sinh_series(), order).tolist()), form)
        for order, form in enumerate(closed, 1)
    ]


@functools.cache
def _log_sinh_series() -> Array:
    """Taylor's series of ``log(sinh(k) / k)`` in ``k**2``, from ``f' = f * log(f)'``."""
    inner, series = [1 / math.factorial(2 * n + 1) for n in range(_TERMS)], np.zeros(_TERMS)
    for n in range(1, _TERMS):
        series[n] = inner[n] - sum(m * series[m] * inner[n - m] for m in range(1, n)) / n
    return series
