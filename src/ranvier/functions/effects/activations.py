"""Activations of analog networks. At a kink, each has the slope of its right-hand branch."""

from ranvier import ir
from ranvier.component import Parameter
from ranvier.functions.base import Function, is_constant
from ranvier.ir import Node, Op, Operand


class BinaryStep(Function):
    """The step function: 1 from zero up, and 0 below. Its gradient is zero."""

    def formula(self, x: Node) -> Node:
        """The step."""
        # A gradient of zero, where a bare comparison would cut torch's graph.
        step = ir.cast(x >= 0, ir.Kind.FLOAT)
        return ir.custom_gradient(step, [x], lambda gradient, *_: [gradient * 0.0])


class Bell(Function):
    """A bell curve: ``exp(-x**2)``."""

    def formula(self, x: Node) -> Node:
        """The bell."""
        return ir.exp(-(x * x))


class PReLU(Function):
    """A leaky rectifier: ``x`` from zero up, and ``alpha * x`` below."""

    alpha = Parameter(0.0)

    def formula(self, x: Node, alpha: Operand) -> Node:
        """The ramp."""
        # Zero times an infinite x would be NaN.
        return ir.where(x < 0, 0.0 if is_constant(alpha, 0) else x * alpha, x)


class SELU(Function):
    """The scaled exponential linear unit.

    It is ``scale_factor`` times ``x`` from zero up, and times ``alpha * (exp(x) - 1)`` below. The
    defaults are the constants that make a network self-normalising (Klambauer et al., 2017).
    """

    alpha = Parameter(1.6732632423543772)
    scale_factor = Parameter(1.0507009873554805)

    def formula(self, x: Node, alpha: Operand, scale_factor: Operand) -> Node:
        """The ramp with a floor."""
        # The side that is not chosen must not overflow, or its NaN would reach the gradient.
        below = ir.apply(Op.EXPM1, ir.clip(x, None, 0.0)) * alpha
        return ir.where(x < 0, below, x) * scale_factor
