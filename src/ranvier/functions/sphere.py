"""Drift and diffusion on the unit sphere."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Parameter, Scope, Slot
from ranvier.functions import options
from ranvier.functions.errors import FunctionError
from ranvier.functions.integrating import IntegratorFunction, Values
from ranvier.functions.stateful import StateVariable
from ranvier.ir import Array, Node, Operand

__all__ = ["DriftOnASphereIntegrator"]

_TINY = 1e-28


def _length(v: Node) -> Node:
    """A length that is never zero, so that it can divide and has a gradient."""
    return ir.sqrt(ir.clip((v * v).sum(), _TINY, None))


def _tangent(x: Node, coordinates: Node) -> Node:
    """A tangent at ``x``, in the basis of the reflection that takes the first axis to ``x``."""
    vector = ir.concatenate([ir.constant([0.0]), coordinates])
    normal = x - np.eye(x.size)[0]
    reflected: Node = vector - normal * (2 * (normal @ vector) / _length(normal) ** 2)
    return reflected


def _towards(x: Node, target: Node) -> Node:
    """The tangent at ``x`` that reaches a target's direction in one step along a great circle."""
    along = x @ target
    across = target - x * along
    angle = np.arctan2(_length(across), along)
    # From the opposite pole every way is as short, and a target of zeros has no direction.
    is_straight = (across * across).sum() <= _TINY
    anyway = _tangent(x, ir.constant(np.eye(x.size - 1)[0])) * ir.where(along < 0, np.pi, 0.0)
    return ir.where(is_straight, anyway, across / _length(across) * angle)


class DriftOnASphereIntegrator(IntegratorFunction):
    """A unit vector that drifts and diffuses along the great circles of a sphere.

    With ``dt = time_step_size``, a step is ``dt * (rate * drift + sqrt(dt) * noise * draws)``. One
    number as the variable is a speed along ``drift_dir``, a random direction that is carried along.
    ``dimension - 1`` numbers are a drift in the tangent space, and ``dimension`` numbers a target
    that a step of 1 would reach.

    Args:
        rate: Multiplies the drift.
        noise: Multiplies the standard normal draws: one number, or ``dimension - 1``.
        time_step_size: How much time a step takes.
        initializer: The direction to start from. Unless it is given, it is the first axis.
        dimension: The number of units. Unless it is given, ``initializer``, ``noise`` or
            ``default_variable`` tells it, and otherwise it is 3.
        input_space: "tangent" or "target" allows only that kind of vector, and "auto" either.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    rate = Parameter(1.0)
    noise = Parameter(0.0, low=0)
    time_step_size = Parameter(1.0, low=0)
    initializer = Parameter(1.0)
    dimension = options.Option(3, lambda what, value: checks.whole(what, value, 2))
    input_space = options.one_of("auto", "tangent", "target")
    seed = options.own_seed()
    variable_shapes = ((),)

    @StateVariable
    def previous_value(self, shape: ir.Shape, initializer: Operand, **_: Operand) -> Node:
        """The position."""
        return ir.as_node(initializer) / _length(ir.as_node(initializer))

    @StateVariable
    def drift_dir(self, shape: ir.Shape, **_: Operand) -> Array:
        """The direction of a drift that is given as a speed. It is drawn at the first step."""
        return np.zeros(self.dimension)

    @StateVariable
    def previous_time(self, shape: ir.Shape, **_: Operand) -> float:
        """The time."""
        return 0.0

    def _check_widths(self) -> None:
        sizes = {name: np.size(self.declared.get(name, 0)) for name in (kw.INITIALIZER, kw.NOISE)}
        variable: Any = self._default_variable
        extra = self.input_space != "target"
        if "dimension" not in self.given:
            implied = [
                sizes[kw.INITIALIZER] * (kw.INITIALIZER in self.given),
                (sizes[kw.NOISE] + 1) * (np.ndim(self.noise.base) > 0),
                (np.size(variable) + extra) * (variable is not None),
            ]
            self.dimension = next((int(size) for size in implied if size), 3)
        if kw.INITIALIZER not in self.given:
            self.initializer = np.eye(self.dimension)[0]
        start = np.asarray(self.initializer.base)
        if start.shape != (self.dimension,) or not start.any():
            raise FunctionError(
                f"initializer of {self!r} must be {self.dimension} numbers, not all zero"
            )
        if np.shape(self.noise.base) not in ((), (self.dimension - 1,)):
            raise FunctionError(f"noise of {self!r} must be one number, or {self.dimension - 1}")

    def _zero_variable(self) -> Array:
        return np.zeros(self.dimension - (self.input_space != "target"))

    def apply(self, x: Node, scope: Scope) -> Node:
        """One step. Its state does not depend on the shape of the variable."""
        self.variable_shapes = ((),)
        branch = scope.branch() if scope.is_resting else scope
        self.integrate(x.ravel(), branch)
        return self.outcome(scope)[0]

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The position, from the one port."""
        if len(ports) > 1:
            raise FunctionError(f"{self!r} takes one item, but its variable has {len(ports)}")
        return [self.apply(ports[0], scope)]

    def outcome(self, scope: Scope) -> list[Node]:
        """The position."""
        return [scope.state(self, kw.PREVIOUS_VALUE)]

    def start_slots(self) -> list[Slot]:
        """A reset in a composition is given the position."""
        return self.slots(kw.PREVIOUS_VALUE)

    def integrate(self, x: Node, scope: Scope) -> None:
        """Move along a great circle, and carry the direction of drift along."""
        values: Values = scope.parameters(self)
        position, heading = self.outcome(scope)[0], scope.state(self, "drift_dir")
        position = position / _length(position)
        draws = ir.random.normal(scope.key(self.seed), (2, self.dimension - 1))
        heading = ir.where((heading != 0).any(), heading, _tangent(position, draws[0]))
        heading = heading / _length(heading)

        dt = ir.as_node(values["time_step_size"])
        diffusion = _tangent(position, draws[1] * values["noise"]) * ir.sqrt(dt)
        step = (self._drift(x, position, heading) * values["rate"] + diffusion) * dt
        angle = _length(step)
        way, cosine, sine = step / angle, np.cos(angle), np.sin(angle)
        turned = heading + (way * (cosine - 1) - position * sine) * (heading @ way)
        scope.set_state(self, kw.PREVIOUS_VALUE, position * cosine + way * sine)
        scope.set_state(self, "drift_dir", turned)
        scope.set_state(self, "previous_time", scope.state(self, "previous_time") + dt)

    def _drift(self, x: Node, position: Node, heading: Node) -> Node:
        if x.size == 1:
            return heading * x
        if x.size == self.dimension - 1 and self.input_space != "target":
            return _tangent(position, x)
        if x.size == self.dimension and self.input_space != "tangent":
            return _towards(position, x)
        raise FunctionError(
            f"{self!r} with input_space={self.input_space!r} takes a speed, a tangent of "
            f"{self.dimension - 1} numbers or a target of {self.dimension}, but not {x.size}"
        )
