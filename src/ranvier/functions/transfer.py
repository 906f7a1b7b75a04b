"""Functions that keep their variable's shape. Where libraries differ, they follow PsyNeuLink."""

import math

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions import options
from ranvier.functions.base import Function, is_constant
from ranvier.functions.calling import Items
from ranvier.functions.normalizing import Normalize, SoftMax
from ranvier.functions.normalizing import below_peak as below_peak
from ranvier.functions.normalizing import first_peak as first_peak
from ranvier.functions.traced import formula_of
from ranvier.ir import Node, Op, Operand

__all__ = [
    "ELU",
    "GELU",
    "BinomialDistort",
    "Dropout",
    "Exponential",
    "Gaussian",
    "GaussianDistort",
    "Identity",
    "Linear",
    "Logistic",
    "Normalize",
    "ReLU",
    "SiLU",
    "SoftMax",
    "Tanh",
]


class Elementwise(Function):
    """A function that treats each unit on its own."""

    is_elementwise = True


class Scaled(Elementwise):
    """A function whose result is multiplied by ``scale`` and then has ``offset`` added."""

    scale = Parameter(1.0)
    offset = Parameter(0.0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The formula's result, scaled and offset."""
        parameters = scope.parameters(self)
        scale, offset = parameters.pop("scale"), parameters.pop("offset")
        return ir.as_node(formula_of(self.formula, x, **parameters)) * scale + offset

    def _derivative_at_result(self, y: Items, scope: Scope) -> Items:
        parameters = scope.parameters(self)
        scale, offset = parameters.pop("scale"), parameters.pop("offset")
        slope = self._slope_at((y - offset) / scale, parameters) if isinstance(y, Node) else None
        return super()._derivative_at_result(y, scope) if slope is None else slope * scale

    def _slope_at(self, y: Node, parameters: dict[str, Operand]) -> Node | None:
        """The slope of the formula where it gives ``y``, if that alone tells it."""
        return None


class Identity(Elementwise):
    """The identity function: ``x`` itself."""

    def formula(self, x: Node) -> Node:
        """The variable itself."""
        return x


class Linear(Scaled):
    """A straight line: ``scale * (slope * x + intercept) + offset``.

    Examples:
        >>> Linear(slope=2, intercept=1)([0.0, 1.0])
        array([1., 3.])

    Args:
        slope: Multiplies the variable.
        intercept: Is added after that.
        scale: Multiplies the result.
        offset: Is added last.
    """

    slope = Parameter(1.0)
    intercept = Parameter(0.0)

    def formula(self, x: Node, slope: Operand, intercept: Operand) -> Node:
        """The line."""
        return x * slope + intercept

    def _slope_at(self, y: Node, parameters: dict[str, Operand]) -> Node:
        return ir.full(y.type, 1) * parameters["slope"]


class Logistic(Scaled):
    """The logistic sigmoid: ``scale / (1 + exp(-gain * (x + bias - x_0))) + offset``.

    Examples:
        >>> Logistic(gain=2)([0.0])
        array([0.5])

    Args:
        gain: The steepness of the curve.
        bias: Is added to the variable, which moves the curve to the left.
        x_0: Is subtracted from the variable, which moves the curve to the right.
        scale: Multiplies the result.
        offset: Is added last.
    """

    gain = Parameter(1.0)
    bias = Parameter(0.0)
    x_0 = Parameter(0.0)

    def formula(self, x: Node, gain: Operand, bias: Operand, x_0: Operand) -> Node:
        """The curve from 0 to 1."""
        return ir.apply(Op.LOGISTIC, (x + bias - x_0) * gain)

    def _slope_at(self, y: Node, parameters: dict[str, Operand]) -> Node:
        return y * (1 - y) * parameters["gain"]


class Tanh(Elementwise):
    """The hyperbolic tangent: ``scale * tanh(gain * (x + bias - x_0) + offset)``.

    Args:
        gain: The steepness of the curve.
        bias: Is added to the variable, which moves the curve to the left.
        x_0: Is subtracted from the variable, which moves the curve to the right.
        scale: Multiplies the result.
        offset: Is added inside the tangent, as in PsyNeuLink. Other functions add theirs last.
    """

    gain = Parameter(1.0)
    bias = Parameter(0.0)
    x_0 = Parameter(0.0)
    scale = Parameter(1.0)
    offset = Parameter(0.0)

    def formula(
        self, x: Node, gain: Operand, bias: Operand, x_0: Operand, scale: Operand, offset: Operand
    ) -> Node:
        """The curve from ``-scale`` to ``scale``."""
        return ir.apply(Op.TANH, (x + bias - x_0) * gain + offset) * scale

    def _derivative_at_result(self, y: Items, scope: Scope) -> Items:
        if not isinstance(y, Node):
            return super()._derivative_at_result(y, scope)
        gain, scale = scope.parameter(self, "gain"), scope.parameter(self, "scale")
        return (scale - y * y / scale) * gain


class ReLU(Scaled):
    """The rectified linear unit: ``scale * max(z, leak * z) + offset``.

    Here ``z = gain * (x - bias)``.

    Args:
        gain: The slope above the bend.
        bias: Where the bend is. It is subtracted from the variable, as in PsyNeuLink.
        leak: The slope below the bend, as a share of ``gain``.
        scale: Multiplies the result.
        offset: Is added last.
    """

    gain = Parameter(1.0)
    bias = Parameter(0.0)
    leak = Parameter(0.0)

    def formula(self, x: Node, gain: Operand, bias: Operand, leak: Operand) -> Node:
        """The ramp. At zero it has the slope of the leak, as in torch."""
        z = (x - bias) * gain
        # Zero times an infinite z would be NaN.
        leaked = 0.0 if is_constant(leak, 0) else z * leak
        return ir.where(z <= leaked, leaked, z)

    def _slope_at(self, y: Node, parameters: dict[str, Operand]) -> Node:
        return ir.where(y > 0, 1.0, parameters["leak"]) * parameters["gain"]


class Exponential(Scaled):
    """The exponential function: ``scale * exp(rate * x + bias) + offset``.

    Args:
        rate: Multiplies the variable.
        bias: Is added to the exponent.
        scale: Multiplies the result.
        offset: Is added last.
    """

    rate = Parameter(1.0)
    bias = Parameter(0.0)

    def formula(self, x: Node, rate: Operand, bias: Operand) -> Node:
        """The exponential."""
        return ir.exp(x * rate + bias)

    def _slope_at(self, y: Node, parameters: dict[str, Operand]) -> Node:
        return y * parameters["rate"]


class Gaussian(Scaled):
    """A bell curve: ``scale * exp(-(x - bias)**2 / (2 * s**2)) / sqrt(2 * pi * s) + offset``.

    Args:
        standard_deviation: The width ``s``. It is under the root as in PsyNeuLink, so the curve is
            a density only where it is 1.
        bias: Where the peak is.
        scale: Multiplies the result.
        offset: Is added last.
    """

    standard_deviation = Parameter(1.0, low=1e-300)
    bias = Parameter(0.0)

    def formula(self, x: Node, standard_deviation: Operand, bias: Operand) -> Node:
        """The bell."""
        z = (x - bias) / standard_deviation
        return ir.exp(z * z * -0.5) / ir.sqrt(standard_deviation * (2 * math.pi))


class GELU(Elementwise):
    """The Gaussian error linear unit, in its exact form: ``x * (1 + erf(x / sqrt(2))) / 2``."""

    def formula(self, x: Node) -> Node:
        """The gated variable."""
        return x * (ir.apply(Op.ERF, x * math.sqrt(0.5)) * 0.5 + 0.5)


class SiLU(Elementwise):
    """The sigmoid linear unit, also called swish: ``x * logistic(x)``."""

    def formula(self, x: Node) -> Node:
        """The gated variable."""
        return x * ir.apply(Op.LOGISTIC, x)


class ELU(Elementwise):
    """The exponential linear unit: ``x`` above zero, and ``alpha * (exp(x) - 1)`` elsewhere."""

    alpha = Parameter(1.0)

    def formula(self, x: Node, alpha: Operand) -> Node:
        """The ramp with a floor."""
        # The side that is not chosen must not overflow, or its NaN would reach the gradient.
        return ir.where(x > 0, x, ir.apply(Op.EXPM1, ir.clip(x, None, 0.0)) * alpha)


class Dropout(Function):
    """While learning, zeroes each unit with probability ``p``, and divides the rest by ``1 - p``.

    At any other time it gives ``x``.
    """

    p = Parameter(0.5, low=0, high=1)
    _has_slopes = True

    def apply(self, x: Node, scope: Scope) -> Node:
        """The variable, with a fresh mask at each execution."""
        if not scope.is_learning:
            return x
        p = ir.as_node(scope.parameter(self, "p"))
        return x * ir.where(ir.random.uniform(scope.key(), x.shape) > p, 1 / (1 - p), 0.0)


class BinomialDistort(Function):
    """Zeroes each unit at random, whether learning or not, and leaves the rest as they are.

    Args:
        p: The probability that a unit becomes zero.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    p = Parameter(0.5, low=0, high=1)
    seed = options.own_seed()
    _has_slopes = True

    def apply(self, x: Node, scope: Scope) -> Node:
        """The variable, with a fresh mask at each execution."""
        draws = ir.random.uniform(scope.key(self.seed), x.shape)
        return ir.where(draws > scope.parameter(self, "p"), x, 0.0)


class GaussianDistort(Function):
    """Adds normal noise: ``scale * (x + bias + variance * n) + offset``, for a standard draw ``n``.

    Args:
        variance: The standard deviation of the noise, in spite of the name, as in PsyNeuLink.
        bias: The mean of the noise.
        scale: Multiplies the result.
        offset: Is added last.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    variance = Parameter(1.0, low=0)
    bias = Parameter(0.0)
    scale = Parameter(1.0)
    offset = Parameter(0.0)
    seed = options.own_seed()
    _has_slopes = True

    def apply(self, x: Node, scope: Scope) -> Node:
        """The variable, with fresh noise at each execution."""
        given = scope.parameters(self)
        noise = ir.random.normal(scope.key(self.seed), x.shape) * given["variance"]
        return (x + given["bias"] + noise) * given["scale"] + given["offset"]
