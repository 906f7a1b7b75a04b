"""Functions that keep their variable's shape. Where libraries differ, they follow PsyNeuLink."""

import math
from collections.abc import Sequence

import numpy as np

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions.base import Function, choice, is_constant
from ranvier.functions.traced import formula_of
from ranvier.ir import Node, Op, Operand
from ranvier.keywords import ALL, ARG_MAX, ARG_MAX_INDICATOR, MAX_INDICATOR, MAX_VAL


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


class Identity(Elementwise):
    """``x``."""

    def formula(self, x: Node) -> Node:
        """The variable itself."""
        return x


class Linear(Scaled):
    """``scale * (slope * x + intercept) + offset``."""

    slope = Parameter(1.0)
    intercept = Parameter(0.0)

    def formula(self, x: Node, slope: Operand, intercept: Operand) -> Node:
        """The line."""
        return x * slope + intercept


class Logistic(Scaled):
    """``scale / (1 + exp(-gain * (x + bias - x_0))) + offset``."""

    gain = Parameter(1.0)
    bias = Parameter(0.0)
    x_0 = Parameter(0.0)

    def formula(self, x: Node, gain: Operand, bias: Operand, x_0: Operand) -> Node:
        """The curve from 0 to 1."""
        return ir.apply(Op.LOGISTIC, (x + bias - x_0) * gain)


class Tanh(Elementwise):
    """``scale * tanh(gain * (x + bias - x_0) + offset)``. Here alone, the offset is inside."""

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


class ReLU(Scaled):
    """``scale * max(z, leak * z) + offset``, with ``z = gain * (x - bias)``."""

    gain = Parameter(1.0)
    bias = Parameter(0.0)
    leak = Parameter(0.0)

    def formula(self, x: Node, gain: Operand, bias: Operand, leak: Operand) -> Node:
        """The ramp. At zero it has the slope of the leak, as in torch."""
        z = (x - bias) * gain
        # Zero times an infinite z would be NaN.
        leaked = 0.0 if is_constant(leak, 0) else z * leak
        return ir.where(z <= leaked, leaked, z)


class Exponential(Scaled):
    """``scale * exp(rate * x + bias) + offset``."""

    rate = Parameter(1.0)
    bias = Parameter(0.0)

    def formula(self, x: Node, rate: Operand, bias: Operand) -> Node:
        """The exponential."""
        return ir.exp(x * rate + bias)


class Gaussian(Scaled):
    """``scale * exp(-(x - bias)**2 / (2 * s**2)) / sqrt(2 * pi * s) + offset``.

    The standard deviation ``s`` is under the root as in PsyNeuLink, so this is a density at 1 only.
    """

    standard_deviation = Parameter(1.0, low=1e-300)
    bias = Parameter(0.0)

    def formula(self, x: Node, standard_deviation: Operand, bias: Operand) -> Node:
        """The bell."""
        z = (x - bias) / standard_deviation
        return ir.exp(z * z * -0.5) / ir.sqrt(standard_deviation * (2 * math.pi))


class GELU(Elementwise):
    """``x`` times the normal distribution function at ``x``: the exact form, by erf."""

    def formula(self, x: Node) -> Node:
        """The gated variable."""
        return x * (ir.apply(Op.ERF, x * math.sqrt(0.5)) * 0.5 + 0.5)


class SiLU(Elementwise):
    """``x * logistic(x)``."""

    def formula(self, x: Node) -> Node:
        """The gated variable."""
        return x * ir.apply(Op.LOGISTIC, x)


class ELU(Elementwise):
    """``x`` above zero, and ``alpha * (exp(x) - 1)`` elsewhere."""

    alpha = Parameter(1.0)

    def formula(self, x: Node, alpha: Operand) -> Node:
        """The ramp with a floor."""
        # The side that is not chosen must not overflow, or its NaN would reach the gradient.
        return ir.where(x > 0, x, ir.apply(Op.EXPM1, ir.clip(x, None, 0.0)) * alpha)


def below_peak(logits: Node) -> Node:
    """Logits shifted so that the largest is zero, which no softmax or its gradient can tell."""
    return logits - ir.stop_gradient(logits.max(-1, keepdims=True))


def first_peak(x: Node) -> Node:
    """True at the largest unit, and at the first of them if there is a tie."""
    return x.argmax(-1, keepdims=True) == np.arange(x.shape[-1])


class SoftMax(Function):
    """``softmax(gain * x)`` for each port.

    ``output`` may keep only the largest probability (``MAX_VAL``) or put 1 in its place
    (``MAX_INDICATOR``); ``ARG_MAX`` and ``ARG_MAX_INDICATOR`` give a tie to the first.
    """

    gain = Parameter(1.0)
    output = choice(ALL, MAX_VAL, MAX_INDICATOR, ARG_MAX, ARG_MAX_INDICATOR)
    settings = {"output": ALL}  # noqa: RUF012

    def formula(self, x: Node, gain: Operand) -> Node:
        """The probabilities, or the part of them that ``output`` keeps."""
        shifted = below_peak(x * gain)
        grown = ir.exp(shifted)
        shares = grown / grown.sum(-1, keepdims=True)
        if self.output == ALL:
            return shares
        wins = shifted == 0
        if self.output in (ARG_MAX, ARG_MAX_INDICATOR):
            wins = first_peak(shifted)
        return ir.where(wins, shares if self.output in (MAX_VAL, ARG_MAX) else 1.0, 0.0)

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The variable times the gain."""
        gain = ir.as_node(scope.parameter(self, "gain"))
        gains = list(gain) if gain.ndim == 2 and len(gain) > 1 else [gain] * len(ports)
        return [(port * by).reshape(port.shape) for port, by in zip(ports, gains, strict=True)]


class Dropout(Function):
    """While learning, zero each unit with probability ``p`` and scale the rest up; else ``x``."""

    p = Parameter(0.5, low=0, high=1)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The variable, with a fresh mask at each execution."""
        if not scope.is_learning:
            return x
        p = ir.as_node(scope.parameter(self, "p"))
        return x * ir.where(ir.random.uniform(scope.key(), x.shape) > p, 1 / (1 - p), 0.0)
