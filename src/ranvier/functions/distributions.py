"""Random draws, for the ``noise`` of a mechanism."""

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions.base import Function
from ranvier.ir import Node

__all__ = ["NormalDist", "UniformDist"]


class Distribution(Function):
    """Gives a fresh draw for each element of its variable, whose values it does not use."""


class NormalDist(Distribution):
    """Normal draws."""

    mean = Parameter(0.0)
    standard_deviation = Parameter(1.0, low=0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element."""
        draws = ir.random.normal(scope.key(), x.shape)
        return draws * scope.parameter(self, "standard_deviation") + scope.parameter(self, "mean")


class UniformDist(Distribution):
    """Uniform draws between ``low`` and ``high``."""

    low = Parameter(0.0)
    high = Parameter(1.0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """One draw for each element."""
        low, high = scope.parameter(self, "low"), scope.parameter(self, "high")
        return ir.random.uniform(scope.key(), x.shape) * (high - low) + low
