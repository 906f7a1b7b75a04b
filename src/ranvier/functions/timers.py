"""Trajectories over time, from an ``initial`` value at 0 to a ``final`` one at ``duration``."""

import numpy as np

from ranvier import ir
from ranvier.component import Parameter
from ranvier.functions.transfer import Elementwise
from ranvier.ir import Node, Operand

__all__ = [
    "AcceleratingTimer",
    "AsymptoticTimer",
    "DeceleratingTimer",
    "LinearTimer",
    "TimerFunction",
]

_POSITIVE = 1e-300


class TimerFunction(Elementwise):
    """The base of timers. The variable is the time, and a subclass writes ``progress``."""

    initial_value = Parameter(1.0)
    final = Parameter(0.0)
    duration = Parameter(1.0, low=_POSITIVE)

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        # Every component has a method called ``initial``.
        return super()._aliases() | {"initial": "initial_value"}

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """The share of the way that is done at a share of the duration. ``span`` is the whole."""
        raise NotImplementedError

    def formula(
        self, x: Node, initial_value: Operand, final: Operand, duration: Operand, **shape: Operand
    ) -> Node:
        """The value at a time."""
        span = ir.as_node(final) - initial_value
        return span * self.progress(x / duration, span, **shape) + initial_value


class LinearTimer(TimerFunction):
    """Goes from ``initial`` to ``final`` at a steady pace."""

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """As much as of the time."""
        return time


class AcceleratingTimer(TimerFunction):
    """Has gone ``u * exp(u - 1)`` of the way, where ``u = (x / duration) ** rate``."""

    rate = Parameter(1.0)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """Little at first."""
        warped = time ** shape["rate"]
        return warped * ir.exp(warped - 1)


class DeceleratingTimer(TimerFunction):
    """Decays towards a level 1 beyond ``final``, in the time ``(x / duration) ** rate``."""

    rate = Parameter(1.0)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """Much at first."""
        size = ir.clip(abs(span), _POSITIVE, None)
        share: Node = -(size + 1) * np.expm1(-np.log1p(size) * time ** shape["rate"]) / size
        return share


class AsymptoticTimer(TimerFunction):
    """Decays towards ``final``, with the share ``tolerance`` of the way left at ``duration``."""

    tolerance = Parameter(0.01, low=_POSITIVE, high=1)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """Never all."""
        return 1 - ir.exp(time * ir.log(ir.as_node(shape["tolerance"])))
