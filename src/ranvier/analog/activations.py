"""Activation layers, each with the way to start the weights that feed it."""

import math

from torch import Tensor, nn

from ranvier.analog.backward import BackwardModule
from ranvier.analog.effect import EffectLayer, Shared
from ranvier.analog.layer import Layer
from ranvier.functions import effects, transfer


class InitImplement:
    """The base that gives an activation a way to initialise the weights before it."""

    @classmethod
    def initialise_(cls, tensor: Tensor) -> Tensor:
        """Fill ``tensor``, the weights before it, in place. The default is Xavier-uniform."""
        return nn.init.xavier_uniform_(tensor)

    @classmethod
    def initialise(cls, tensor: Tensor) -> Tensor:
        """Fill ``tensor`` in place, as ``initialise_`` does."""
        return cls.initialise_(tensor)


class Activation(Layer, BackwardModule, InitImplement):
    """The base of activation layers. One that defines no ``backward`` leaves that to autograd."""

    @property
    def backward_function(self) -> BackwardModule | None:
        """Its backward pass, or None if that is left to autograd."""
        has_none = type(self).backward is BackwardModule.backward
        return self._backward if has_none else super().backward_function


class Identity(Activation, EffectLayer):
    """The layer that returns its input. Its ``name`` marks a place in a graph."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(transfer.Identity())
        self.name = name

    def extra_repr(self) -> str:
        """Its name."""
        return "" if self.name is None else f"name={self.name!r}"


class Tanh(Activation, EffectLayer):
    """The hyperbolic tangent, ``tanh(x)``."""

    def __init__(self) -> None:
        super().__init__(transfer.Tanh())

    @classmethod
    def initialise_(cls, tensor: Tensor) -> Tensor:
        """Xavier-uniform, with a gain of 5/3."""
        return nn.init.xavier_uniform_(tensor, 5 / 3)


class Logistic(Activation, EffectLayer):
    """The logistic sigmoid, ``1 / (1 + exp(-x))``."""

    def __init__(self) -> None:
        super().__init__(transfer.Logistic())


class Sigmoid(Logistic):
    """Another name for ``Logistic``."""


class SiLU(Activation, EffectLayer):
    """The sigmoid linear unit, or swish: ``x * logistic(x)``."""

    def __init__(self) -> None:
        super().__init__(transfer.SiLU())


class GeLU(Activation, EffectLayer):
    """The Gaussian error linear unit: ``x`` times the normal distribution function at ``x``."""

    def __init__(self) -> None:
        super().__init__(transfer.GELU())


class Gaussian(Activation, EffectLayer):
    """The bell-shaped activation ``exp(-x**2)``."""

    def __init__(self) -> None:
        super().__init__(effects.Bell())


class BinaryStep(Activation, EffectLayer):
    """The step function: 1 from zero up, and 0 below. Its gradient is zero."""

    def __init__(self) -> None:
        super().__init__(effects.BinaryStep())


class PReLU(Activation, EffectLayer):
    """A rectifier with a fixed slope below zero, where it gives ``alpha * x``.

    Unlike torch's, its ``alpha`` does not learn.
    """

    alpha = Shared[float]()
    shown = ("alpha",)

    def __init__(self, alpha: float) -> None:
        super().__init__(effects.PReLU(), alpha=alpha)

    @classmethod
    def initialise_(cls, tensor: Tensor) -> Tensor:
        """Uniform, within one over the root of the fan-in."""
        return nn.init.kaiming_uniform_(tensor, math.sqrt(5))


class ReLU(PReLU):
    """The rectified linear unit, ``max(x, 0)``."""

    def __init__(self) -> None:
        super().__init__(0.0)

    @classmethod
    def initialise_(cls, tensor: Tensor) -> Tensor:
        """Kaiming-uniform."""
        return nn.init.kaiming_uniform_(tensor, nonlinearity="relu")


class LeakyReLU(PReLU):
    """The leaky rectifier, ``max(x, 0.01 * x)``."""

    def __init__(self) -> None:
        super().__init__(0.01)


class SELU(Activation, EffectLayer):
    """The scaled exponential linear unit.

    It is ``scale_factor`` times: ``x`` from zero up, and ``alpha * (exp(x) - 1)`` below.
    """

    alpha = Shared[float]()
    scale_factor = Shared[float]()
    shown = ("alpha", "scale_factor")

    def __init__(
        self,
        alpha: float = effects.SELU.alpha.default,
        scale_factor: float = effects.SELU.scale_factor.default,
    ) -> None:
        super().__init__(effects.SELU(), alpha=alpha, scale_factor=scale_factor)

    @classmethod
    def initialise_(cls, tensor: Tensor) -> Tensor:
        """Xavier-uniform, with a gain of 3/4."""
        return nn.init.xavier_uniform_(tensor, 3 / 4)


class ELU(SELU):
    """The exponential linear unit: ``x`` from zero up, and ``alpha * (exp(x) - 1)`` below."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(alpha, 1.0)
