"""Layers that bring a signal into range. Clamps block the gradient outside it; norms pass it."""

from typing import Any

from ranvier.analog.effect import EffectLayer, Shared
from ranvier.analog.layer import Layer
from ranvier.functions import effects
from ranvier.functions.effects.normalization import ROWS, WHOLE, bound


class Normalize(Layer):
    """The base of layers that bring a signal into range."""


class _Range(Normalize, EffectLayer):
    low = Shared[float]()
    high = Shared[float]()

    def configure(self, **values: Any) -> None:
        """Set ``low`` or ``high`` to ``values``: both, or neither if one is wrong."""
        sides = {"low": -1, "high": 1}
        super().configure(**{k: bound(v, sides[k]) if k in sides else v for k, v in values.items()})

    def _check(self, effect: Any) -> None:
        effect.require_order()


class Clamp(_Range):
    """A layer that clips its input to a range. Outside it, the gradient is zero.

    Args:
        low: The lower bound. None or infinity leaves that side open.
        high: The upper bound, likewise.
        min: torch's name for the lower bound. As there, one bound alone leaves the other side open.
        max: torch's name for the upper bound.
    """

    shown = ("low", "high")

    def __init__(
        self,
        low: float | None = -1.0,
        high: float | None = 1.0,
        *,
        min: float | None = None,
        max: float | None = None,
    ) -> None:
        super().__init__(effects.Clamp(low, high, min=min, max=max))


class Clamp01(_Range):
    """A layer that clips its input to the range from 0 to 1."""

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
    """Divides each sample by its 1-norm."""

    def __init__(self) -> None:
        super().__init__(1)


class L2Norm(LPNorm):
    """Divides each sample by its 2-norm."""

    def __init__(self) -> None:
        super().__init__(2)


class L1NormW(LPNormW):
    """Divides the whole tensor by its 1-norm."""

    def __init__(self) -> None:
        super().__init__(1)


class L2NormW(LPNormW):
    """Divides the whole tensor by its 2-norm."""

    def __init__(self) -> None:
        super().__init__(2)


class L1NormM(LPNorm):
    """Divides each sample by its 1-norm, and then all by the largest magnitude."""

    def __init__(self) -> None:
        super().__init__(1, make_max_1=True)


class L2NormM(LPNorm):
    """Divides each sample by its 2-norm, and then all by the largest magnitude."""

    def __init__(self) -> None:
        super().__init__(2, make_max_1=True)


class L1NormWM(LPNormW):
    """Divides the whole tensor by its 1-norm, and then by the largest magnitude."""

    def __init__(self) -> None:
        super().__init__(1, make_max_1=True)


class L2NormWM(LPNormW):
    """Divides the whole tensor by its 2-norm, and then by the largest magnitude."""

    def __init__(self) -> None:
        super().__init__(2, make_max_1=True)
