"""Layers that bring a signal into range. Clamps block the gradient outside it; norms pass it."""

from ranvier.analog.effect import EffectLayer, Shared
from ranvier.analog.layer import Layer
from ranvier.functions import effects
from ranvier.functions.effects.normalization import ROWS, WHOLE


class Normalize(Layer):
    """The base of layers that bring a signal into range."""


class Clamp(Normalize, EffectLayer):
    """Limits to the range from -1 to 1."""

    def __init__(self) -> None:
        super().__init__(effects.Clamp())


class Clamp01(Normalize, EffectLayer):
    """Limits to the range from 0 to 1."""

    def __init__(self) -> None:
        super().__init__(effects.Clamp(low=0))


class LPNorm(Normalize, EffectLayer):
    """Divides each sample by its ``p``-norm; ``make_max_1`` then divides all by the peak."""

    p = Shared[float]()
    make_max_1 = Shared[bool]()
    shown = ("p", "make_max_1")
    _over = ROWS

    def __init__(self, p: float, make_max_1: bool = False) -> None:
        super().__init__(effects.LPNorm(over=self._over), p=p, make_max_1=make_max_1)

    @property
    def mixes_samples(self) -> bool:
        """Whether the result for one sample depends on the others of its batch."""
        return self.make_max_1 or self._over == WHOLE


class LPNormW(LPNorm):
    """Divides the whole tensor by its ``p``-norm."""

    _over = WHOLE


class L1Norm(LPNorm):
    """Each sample over its 1-norm."""

    def __init__(self) -> None:
        super().__init__(1)


class L2Norm(LPNorm):
    """Each sample over its 2-norm."""

    def __init__(self) -> None:
        super().__init__(2)


class L1NormW(LPNormW):
    """The whole over its 1-norm."""

    def __init__(self) -> None:
        super().__init__(1)


class L2NormW(LPNormW):
    """The whole over its 2-norm."""

    def __init__(self) -> None:
        super().__init__(2)


class L1NormM(LPNorm):
    """Each sample over its 1-norm, with the peak brought to 1."""

    def __init__(self) -> None:
        super().__init__(1, make_max_1=True)


class L2NormM(LPNorm):
    """Each sample over its 2-norm, with the peak brought to 1."""

    def __init__(self) -> None:
        super().__init__(2, make_max_1=True)


class L1NormWM(LPNormW):
    """The whole over its 1-norm, with the peak brought to 1."""

    def __init__(self) -> None:
        super().__init__(1, make_max_1=True)


class L2NormWM(LPNormW):
    """The whole over its 2-norm, with the peak brought to 1."""

    def __init__(self) -> None:
        super().__init__(2, make_max_1=True)
