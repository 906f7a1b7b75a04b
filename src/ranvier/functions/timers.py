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
    """The base of timers, whose variable is the time. A subclass writes ``progress``.

    Args:
        initial_value: The value at time 0. ``initial`` is another name for it.
        final: The value at ``duration``.
        duration: The time that it takes, above zero.
    """

    initial_value = Parameter(1.0)
    final = Parameter(0.0)
    duration = Parameter(1.0, low=_POSITIVE)

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        # Every component has a method called ``initial``.
        return super()._aliases() | {"initial": "initial_value"}

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """The share of the way from ``initial_value`` to ``final`` that is done.

        Args:
            time: The time, as a share of the duration.
            span: ``final - initial_value``.
            **shape: The subclass's own parameters, by name.
        """
        raise NotImplementedError

    def formula(
        self, x: Node, initial_value: Operand, final: Operand, duration: Operand, **shape: Operand
    ) -> Node:
        """The value at a time.

        Args:
            **shape: The subclass's own parameters, which go to ``progress``.
        """
        span = ir.as_node(final) - initial_value
        return span * self.progress(x / duration, span, **shape) + initial_value


class LinearTimer(TimerFunction):
    """A timer that goes from ``initial_value`` to ``final`` at a steady pace, in ``duration``."""

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """The share of the time that has passed."""
        return time


class AcceleratingTimer(TimerFunction):
    """A timer that starts slowly and speeds up.

    It has gone ``u * exp(u - 1)`` of the way from ``initial_value`` to ``final``, where ``u = (x /
    duration) ** rate``.

    Args:
        rate: The power of the time. A larger one delays the change.
    """

    rate = Parameter(1.0)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """``u * exp(u - 1)``, where ``u = time ** rate``."""
        warped = time ** shape["rate"]
        return warped * ir.exp(warped - 1)


class DeceleratingTimer(TimerFunction):
    """A timer that starts quickly and slows down.

    It decays exponentially from ``initial_value`` towards a level that lies 1 beyond ``final``, in
    the time ``u = (x / duration) ** rate``, and passes ``final`` at ``u = 1``.

    Args:
        rate: The power of the time. A larger one delays the change.
    """

    rate = Parameter(1.0)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """``(s + 1) * (1 - (s + 1) ** -u) / s``, where ``s = abs(span)``."""
        size = ir.clip(abs(span), _POSITIVE, None)
        share: Node = -(size + 1) * np.expm1(-np.log1p(size) * time ** shape["rate"]) / size
        return share


class AsymptoticTimer(TimerFunction):
    """A timer that decays exponentially towards ``final``, and never reaches it.

    It gives ``final + (initial_value - final) * tolerance ** (x / duration)``.

    Args:
        tolerance: The share of the way that is left at ``duration``.
    """

    tolerance = Parameter(0.01, low=_POSITIVE, high=1)

    def progress(self, time: Node, span: Node, **shape: Operand) -> Node:
        """``1 - tolerance ** time``."""
        return 1 - ir.exp(time * ir.log(ir.as_node(shape["tolerance"])))
