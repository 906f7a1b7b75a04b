"""The integrators whose whole state is their previous value."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import ir
from ranvier import keywords as kw
from ranvier.compatibility import warn
from ranvier.component import Parameter
from ranvier.functions.errors import FunctionError
from ranvier.functions.integrating import Recurrence, Synonym, Values
from ranvier.ir import Array, Node, Operand

__all__ = [
    "AccumulatorIntegrator",
    "AdaptiveIntegrator",
    "InteractiveActivationIntegrator",
    "LeakyCompetingIntegrator",
    "SimpleIntegrator",
]


class SimpleIntegrator(Recurrence):
    """Adds up its variable: ``previous_value + rate * x + noise + offset``.

    Examples:
        >>> total = SimpleIntegrator(rate=0.5)
        >>> total([2.0]), total([2.0])
        (array([1.]), array([2.]))

    Args:
        rate: Multiplies the variable.
        noise: Is added in each step: numbers, or a distribution such as ``NormalDist()``.
        offset: Is added in each step.
        initializer: Where the value starts.
    """

    offset = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """The previous value is kept whole."""
        return 1.0, values["rate"]


class AdaptiveIntegrator(Recurrence):
    """A moving average: ``(1 - rate) * previous_value + rate * x + noise + offset``.

    Args:
        rate: The share of the way to the variable that a step goes, from 0 to 1.
        noise: Is added in each step: numbers, or a distribution such as ``NormalDist()``.
        offset: Is added in each step.
        initializer: Where the value starts.
    """

    rate = Parameter(1.0, low=0, high=1)
    offset = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """The two factors, which add up to 1."""
        return 1 - values["rate"], values["rate"]


class AccumulatorIntegrator(Recurrence):
    """Counts up, whatever its variable is: ``rate * previous_value + noise + increment``.

    Args:
        rate: Multiplies the previous value.
        increment: Is added in each step.
        noise: Is added in each step: numbers, or a distribution such as ``NormalDist()``.
        initializer: Where the value starts.
    """

    increment = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """The variable has the factor zero."""
        return values["rate"], 0.0

    def advance(self, previous: Node, x: Node, values: Values) -> Node:
        """The next value."""
        result: Node = previous * values["rate"] + values["noise"] + values["increment"]
        return result

    def _zero_variable(self) -> Array:
        units = getattr(self.noise_source, "functions", [None])[0]
        widths = np.zeros(len(units.numbers) if units else 1)
        return super()._zero_variable() + widths

    def __call__(self, variable: ArrayLike | None = None, *args: Any, **given: Any) -> Array:
        """Take one step, and give the next value as (rows, width).

        Args:
            variable: Only its shape is used, so giving one draws a warning.
            *args: ``context`` and ``params``, as in any function's call.
            **given: Parameters for this call alone.
        """
        if variable is not None and self.parent is None:
            warn(f"{self!r} takes only the shape of its variable; a SimpleIntegrator adds it up")
        result = super().__call__(variable, *args, **given)
        return result if self.enable_output_type_conversion else np.atleast_2d(result)

    function = execute = __call__


class LeakyCompetingIntegrator(Recurrence):
    """A step of Usher and McClelland's (2001) leaky accumulator, with ``dt = time_step_size``.

    It gives ``previous_value + (x - leak * previous_value) * dt + noise * sqrt(dt) + offset``.

    Args:
        rate: The leak: how much of the value is lost in unit time. ``leak`` is another name for it.
        noise: Numbers, or a distribution such as ``NormalDist()``.
        offset: Is added in each step.
        time_step_size: How much time a step takes.
        initializer: Where the value starts.
    """

    offset = Parameter(0.0)
    time_step_size = Parameter(0.1, low=0)
    leak = Synonym("rate")

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """Both depend on the length of a step."""
        return 1 - values["rate"] * values["time_step_size"], values["time_step_size"]

    def advance(self, previous: Node, x: Node, values: Values) -> Node:
        """The next value."""
        scaled = values["noise"] * ir.sqrt(ir.as_node(values["time_step_size"]))
        return super().advance(previous, x, {**values, "noise": scaled})


class InteractiveActivationIntegrator(Recurrence):
    """The activation rule of McClelland and Rumelhart (1981).

    It gives ``previous_value + rate * (x + noise) * room - decay * (previous_value - rest)``. The
    room is the distance to ``max_val`` where ``x`` is positive, to ``min_val`` where it is
    negative, and otherwise 0.

    Args:
        rate: Multiplies the variable, from 0 to 1.
        decay: The share of the way to ``rest`` that a step goes, from 0 to 1.
        rest: The value that it decays to.
        max_val: The value that a positive variable drives it towards.
        min_val: The value that a negative variable drives it towards.
        noise: Is added to the variable: numbers, or a distribution such as ``NormalDist()``.
        initializer: Where the value starts. It is ``rest`` unless it is given.
    """

    rate = Parameter(1.0, low=0, high=1)
    decay = Parameter(0.0, low=0, high=1)
    rest = Parameter(0.0)
    max_val = Parameter(1.0)
    min_val = Parameter(-1.0)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if np.any(self.max_val.base <= self.min_val.base):
            raise FunctionError(f"max_val of {self!r} must be above its min_val")
        if kw.INITIALIZER not in self.given and kw.REST in self.given:
            self.initializer = self.rest.base
            self.given |= {kw.INITIALIZER}

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """A step is not linear, so it has no weights that could carry a trace."""
        return 0.0, 0.0

    def advance(self, previous: Node, x: Node, values: Values) -> Node:
        """The next value."""
        downwards = ir.where(x < 0, previous - values["min_val"], 0.0)
        room = ir.where(x > 0, values["max_val"] - previous, downwards)
        driven = previous + values["rate"] * (x + values["noise"]) * room
        result: Node = driven - values["decay"] * (previous - values["rest"])
        return result
