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
    """``previous_value + rate * x + noise + offset``."""

    offset = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """Nothing decays."""
        return 1.0, values["rate"]


class AdaptiveIntegrator(Recurrence):
    """A moving average: ``(1 - rate) * previous_value + rate * x + noise + offset``."""

    rate = Parameter(1.0, low=0, high=1)
    offset = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """They add up to 1."""
        return 1 - values["rate"], values["rate"]


class AccumulatorIntegrator(Recurrence):
    """``rate * previous_value + noise + increment``, whatever its variable is."""

    increment = Parameter(0.0)

    def weights(self, values: Values) -> tuple[Operand, Operand]:
        """The variable has none."""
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
        """The next value, as (rows, width)."""
        if variable is not None and self.parent is None:
            warn(f"{self!r} takes only the shape of its variable; a SimpleIntegrator adds it up")
        result = super().__call__(variable, *args, **given)
        return result if self.enable_output_type_conversion else np.atleast_2d(result)

    function = execute = __call__


class LeakyCompetingIntegrator(Recurrence):
    """A step of Usher and McClelland's (2001) accumulator, with ``dt = time_step_size``.

    It gives ``previous_value + (x - leak * previous_value) * dt + noise * sqrt(dt) + offset``.
    ``leak`` is another name for ``rate``.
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
    negative, and otherwise 0. ``initializer`` is ``rest`` unless it is given.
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
