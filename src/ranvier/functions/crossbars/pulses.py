"""Stochastic pulse trains, which add an outer product to a tile without ever computing it.

Few lines fire in any one slot of a train, so only the rows that do are visited.
"""

from collections.abc import Callable
from typing import NamedTuple

from ranvier import ir
from ranvier.component import Scope
from ranvier.errors import SettingError
from ranvier.functions.crossbars.parts import Number, Part, ceiling, each_flagged, repeat
from ranvier.functions.options import flag
from ranvier.ir import Node, Op, Operand
from ranvier.ir.build import sign
from ranvier.ir.random import fold, uniform

Pulse = Callable[[Node, Node, Node, Node], Node]
"""``pulse(weights, row, directions, key)`` steps the devices of a row by -1, 0 or 1 each."""


class Trains(NamedTuple):
    """A length in slots, and each line's chance to fire in one, with the sign of its step."""

    length: Operand
    rows: Node
    columns: Node

    def sent(self, weights: Node, pulse: Pulse, key: Node) -> Node:
        """The weights after a step wherever a row and a column have fired together."""

        def slot(number: Node, state: list[Node]) -> list[Node]:
            now = fold(key, number)
            columns = _fired(self.columns, fold(now, -1))
            rows = _fired(self.rows, fold(now, -2))

            def step(row: Node, state: list[Node]) -> list[Node]:
                return [pulse(state[0], row, ir.gather(rows, row) * columns, fold(now, row))]

            return each_flagged(rows * abs(columns).max() != 0, step, state)

        return repeat(self.length, slot, [weights])[0]


def _fired(chances: Node, key: Node) -> Node:
    return ir.where(uniform(key, chances.shape) < abs(chances), sign(chances), 0.0)


class UpdateParameters(Part):
    """How a sample's input and error become trains of pulses.

    Args:
        desired_bl: The most slots in a train, and so the most steps that one sample can cause.
        update_bl_management: Whether a train has only as many slots as its largest change needs.
        update_management: Whether the chances are balanced between inputs and errors, so that
            neither side reaches certainty early. ``update_bl_management`` needs it.
        fixed_bl: With False, a train grows to ``learning rate / dw_min`` slots, if that is more
            than ``desired_bl``. That needs ``update_bl_management=False``.
    """

    desired_bl = Number(31.0, 1, is_whole=True)
    update_bl_management = flag(True)
    update_management = flag(True)
    fixed_bl = flag(True)

    def _check_arguments(self) -> None:
        for name in ("update_management", "fixed_bl"):
            if self.update_bl_management and not getattr(self, name):
                raise SettingError(f"{name}=False of {self!r} needs update_bl_management=False")

    def trains(self, x: Node, error: Node, steps: Operand, scope: Scope) -> Trains:
        """The trains that take each weight ``steps * x * error`` steps down, on average.

        Args:
            x: One sample's input to a tile.
            error: Its error at the tile's outputs.
            steps: The learning rate, divided by the mean size of a step.
            scope: Gives the parameters.
        """
        length = scope.parameter(self, "desired_bl")
        if not self.fixed_bl:
            length = ir.maximum(length, ceiling(steps))
        if not self.update_management:
            gain = ir.sqrt(steps / length)
            return Trains(length, gain * x, -gain * error)
        largest_x, largest_error = abs(x).max(), abs(error).max()
        most = steps * largest_x * largest_error
        if self.update_bl_management:
            length = ir.apply(Op.MIN, ceiling(most), length)
        # A train that is too short clips the largest errors, and keeps the inputs in proportion.
        gain = ir.apply(Op.MIN, ir.sqrt(most / length), 1.0)
        rows, columns = gain / largest_x, most / length / gain / largest_error
        return Trains(ir.where(most > 0, length, 0.0), rows * x, -columns * error)
