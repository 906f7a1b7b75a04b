"""Random draws, for the ``noise`` of a mechanism or as its function."""

import numpy as np

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions import options
from ranvier.functions.base import Function
from ranvier.ir import Array, Node

__all__ = [
    "ExponentialDist",
    "GammaDist",
    "NormalDist",
    "UniformDist",
    "UniformToNormalDist",
    "WaldDist",
]

_POSITIVE = 1e-300
# Each try is accepted 19 times in 20 at least, so all of these fail less than once in 1e15.
_GAMMA_TRIES = 12


class Distribution(Function):
    """Gives a fresh draw for each element of its variable, whose values it does not use."""

    _has_slopes = True

    def _zero_variable(self) -> Array:
        return np.zeros(())


class _Seeded(Distribution):
    seed = options.own_seed()


class NormalDist(_Seeded):
    """Draws from a normal distribution, one for each unit.

    Args:
        mean: The mean of the draws.
        standard_deviation: Their standard deviation.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    mean = Parameter(0.0)
    standard_deviation = Parameter(1.0, low=0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element."""
        draws = ir.random.normal(scope.key(self.seed), x.shape)
        return draws * scope.parameter(self, "standard_deviation") + scope.parameter(self, "mean")


class UniformToNormalDist(NormalDist):
    """Normal draws. PsyNeuLink makes them another way under this name, to follow MATLAB's."""


class UniformDist(_Seeded):
    """Draws from a uniform distribution, one for each unit.

    Args:
        low: The lower end of the range.
        high: The upper end.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    low = Parameter(0.0)
    high = Parameter(1.0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element."""
        low, high = scope.parameter(self, "low"), scope.parameter(self, "high")
        return ir.random.uniform(scope.key(self.seed), x.shape) * (high - low) + low


class ExponentialDist(_Seeded):
    """Draws from an exponential distribution, one for each unit.

    Args:
        beta: The mean of the draws.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    beta = Parameter(1.0, low=0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element."""
        draws = ir.random.uniform(scope.key(self.seed), x.shape)
        return -ir.log(draws) * scope.parameter(self, "beta")


class GammaDist(_Seeded):
    """Draws from a gamma distribution, one for each unit. Their mean is ``scale * dist_shape``.

    Args:
        scale: Multiplies each draw.
        dist_shape: The shape of the distribution, above zero. At 1 it is exponential.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    scale = Parameter(1.0, low=0)
    dist_shape = Parameter(1.0, low=_POSITIVE)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element, by the rejection method of Marsaglia and Tsang (2000)."""
        key, shape = scope.key(self.seed), ir.as_node(scope.parameter(self, "dist_shape"))
        # The method needs a shape of 1 or more. A smaller one is raised, and the draw shrunk.
        shrinking = ir.exp(ir.log(ir.random.uniform(ir.random.fold(key, 0), x.shape)) / shape)
        d = ir.where(shape < 1, shape + 1, shape) - 1 / 3
        tries = (_GAMMA_TRIES, *x.shape)
        n = ir.random.normal(ir.random.fold(key, 1), tries)
        u = ir.random.uniform(ir.random.fold(key, 2), tries)
        v = (1 + n / ir.sqrt(9 * d)) ** 3
        is_accepted = (v > 0) & (ir.log(u) < n * n / 2 + d * (1 - v + ir.log(abs(v))))
        numbers = np.arange(_GAMMA_TRIES).reshape(-1, *(1,) * x.ndim)
        first = ir.where(is_accepted, numbers, _GAMMA_TRIES - 1).min(0, keepdims=True)
        draws = ir.where(first == numbers, abs(v), 0.0).sum(0) * d
        return draws * ir.where(shape < 1, shrinking, 1.0) * scope.parameter(self, "scale")


class WaldDist(_Seeded):
    """Draws from a Wald, or inverse Gaussian, distribution, one for each unit.

    Args:
        scale: The shape parameter, often called lambda. The variance is ``mean ** 3 / scale``.
        mean: The mean of the draws.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    scale = Parameter(1.0, low=_POSITIVE)
    mean = Parameter(1.0, low=0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element, by the method of Michael, Schucany and Haas (1976)."""
        key, mean = scope.key(self.seed), scope.parameter(self, "mean")
        n = ir.random.normal(ir.random.fold(key, 0), x.shape)
        u = ir.random.uniform(ir.random.fold(key, 1), x.shape)
        w = n * n * mean / (2 * scope.parameter(self, "scale"))
        # The two roots are mean * ratio and mean / ratio. Written so, nothing cancels.
        ratio = 1 + w + ir.sqrt(w * (w + 2))
        return ir.where(u * (1 + ratio) <= ratio, 1 / ratio, ratio) * mean
