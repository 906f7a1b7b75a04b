"""Integrators with several state variables: diffusions, an oscillator, and two averages."""

from collections.abc import Callable

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Parameter, Scope, evaluate
from ranvier.functions import options
from ranvier.functions.base import is_constant
from ranvier.functions.integrating import IntegratorFunction, Synonym, Values
from ranvier.functions.stateful import StateVariable
from ranvier.ir import Array, Node, Operand

__all__ = [
    "L_MINUS_S",
    "S_MINUS_L",
    "DriftDiffusionIntegrator",
    "DualAdaptiveIntegrator",
    "FitzHughNagumoIntegrator",
    "OrnsteinUhlenbeckIntegrator",
]

S_MINUS_L, L_MINUS_S = "s-l", "l-s"

TIME = "previous_time"


class _Diffusion(IntegratorFunction):
    """A position that takes a normal step in each ``time_step_size``, and the time."""

    rate = Parameter(1.0)
    noise = Parameter(0.0, low=0)
    offset = Parameter(0.0)
    initializer = Parameter(0.0)
    starting_value = Synonym("initializer")
    non_decision_time = Parameter(0.0)
    time_step_size = Parameter(1.0, low=0)
    seed = options.own_seed()
    previous_value = StateVariable("initializer")
    previous_time = StateVariable("non_decision_time")

    def moved(self, position: Node, x: Node, draws: Operand, values: Values) -> Node:
        """The position after a step.

        Args:
            position: The position before it.
            x: The variable.
            draws: A standard normal draw for each unit, or zero if there is no noise.
            values: The function's parameters by name.
        """
        raise NotImplementedError

    def integrate(self, x: Node, scope: Scope) -> None:
        """Move, and count the time."""
        values, position = scope.parameters(self), scope.state(self, kw.PREVIOUS_VALUE)
        is_quiet = is_constant(values["noise"], 0)
        draws = 0.0 if is_quiet else ir.random.normal(scope.key(self.seed), x.shape)
        scope.set_state(self, kw.PREVIOUS_VALUE, self.moved(position, x, draws, values))
        scope.set_state(self, TIME, scope.state(self, TIME) + values["time_step_size"])


class DriftDiffusionIntegrator(_Diffusion):
    """A step of a drift diffusion process. The result is the position and the time.

    With ``dt = time_step_size``, the position moves by ``rate * x * dt + noise * sqrt(dt) * n +
    offset``, where ``n`` is a standard normal draw.

    Args:
        rate: Multiplies the variable, to give the drift.
        noise: The standard deviation of the movement in unit time.
        offset: Is added in each step.
        initializer: Where the position starts. ``starting_value`` is another name for it.
        non_decision_time: Where the time starts.
        time_step_size: How much time a step takes.
        threshold: The position stays within this distance of zero.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    threshold = Parameter(100.0, low=0)

    def moved(self, position: Node, x: Node, draws: Operand, values: Values) -> Node:
        """The position after a step."""
        dt, bound = ir.as_node(values["time_step_size"]), values["threshold"]
        # Grouped so, both factors are computed outside a loop of steps.
        drift, spread = values["rate"] * x * dt, values["noise"] * ir.sqrt(dt)
        return ir.clip(position + drift + spread * draws + values["offset"], -bound, bound)


class OrnsteinUhlenbeckIntegrator(_Diffusion):
    """A step of an Ornstein-Uhlenbeck process. The result is the position and the time.

    With ``dt = time_step_size``, the position moves by ``(decay * position - rate * x) * dt +
    sqrt(noise * dt) * n + offset``, where ``n`` is a standard normal draw. The signs are
    PsyNeuLink's.

    Args:
        rate: Multiplies the variable.
        noise: The variance of the movement in unit time.
        offset: Is added in each step.
        initializer: Where the position starts. ``starting_value`` is another name for it.
        non_decision_time: Where the time starts.
        time_step_size: How much time a step takes.
        decay: Multiplies the position. A negative one pulls it back to zero.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    decay = Parameter(1.0)

    def moved(self, position: Node, x: Node, draws: Operand, values: Values) -> Node:
        """The position after a step."""
        dt = ir.as_node(values["time_step_size"])
        drift = (values["decay"] * position - values["rate"] * x) * dt
        result: Node = position + drift + ir.sqrt(dt * values["noise"]) * draws + values["offset"]
        return result


class FitzHughNagumoIntegrator(IntegratorFunction):
    """A step of the FitzHugh-Nagumo oscillator. The result is ``v``, ``w`` and the time.

    ``time_constant_v * dv/dt = a_v * v**3 + (1 + threshold) * b_v * v**2 - threshold * c_v * v +
    d_v + e_v * w + f_v * x``

    ``time_constant_w * dw/dt = mode * a_w * v + b_w * w + c_w + (1 - mode) *
    uncorrelated_activity``

    Args:
        a_v: The weight of ``v**3`` in the change of ``v``, the fast variable.
        b_v: That of ``v**2``.
        c_v: That of ``v``.
        d_v: The constant term.
        e_v: The weight of ``w``.
        f_v: The weight of the variable.
        time_constant_v: Divides the change of ``v``.
        threshold: Scales the square and the linear term, as the formula shows.
        a_w: The weight of ``v`` in the change of ``w``, the slow variable.
        b_w: That of ``w``.
        c_w: The constant term.
        time_constant_w: Divides the change of ``w``.
        mode: The share of the drive of ``w`` that comes from ``v``.
        uncorrelated_activity: What the rest of that drive comes from.
        time_step_size: How much time a step takes.
        initial_v: Where ``v`` starts.
        initial_w: Where ``w`` starts.
        t_0: Where the time starts.
        integration_method: "RK4" or "EULER". Each variable advances while the other is held.
    """

    a_v = Parameter(-1 / 3)
    b_v = Parameter(0.0)
    c_v = Parameter(1.0)
    d_v = Parameter(0.0)
    e_v = Parameter(-1.0)
    f_v = Parameter(1.0)
    time_constant_v = Parameter(1.0)
    threshold = Parameter(-1.0)
    a_w = Parameter(1.0)
    b_w = Parameter(-0.8)
    c_w = Parameter(0.7)
    time_constant_w = Parameter(12.5)
    mode = Parameter(1.0)
    uncorrelated_activity = Parameter(0.0)
    time_step_size = Parameter(0.05)
    initial_v = Parameter(0.0)
    initial_w = Parameter(0.0)
    t_0 = Parameter(0.0)
    integration_method = options.one_of("RK4", "EULER")
    previous_v = StateVariable("initial_v")
    previous_w = StateVariable("initial_w")
    previous_time = StateVariable("t_0")

    def integrate(self, x: Node, scope: Scope) -> None:
        """Advance both variables, and count the time."""
        p: Values = scope.parameters(self)
        held_v, held_w, time = self.outcome(scope)

        def slope_of_v(v: Node) -> Node:
            square, linear = (1 + p["threshold"]) * p["b_v"], -p["threshold"] * p["c_v"]
            drive = p["d_v"] + p["e_v"] * held_w + p["f_v"] * x
            change = ((v * p["a_v"] + square) * v + linear) * v + drive
            slope: Node = change / p["time_constant_v"]
            return slope

        def slope_of_w(w: Node) -> Node:
            drive = p["mode"] * p["a_w"] * held_v + (1 - p["mode"]) * p["uncorrelated_activity"]
            slope: Node = (w * p["b_w"] + p["c_w"] + drive) / p["time_constant_w"]
            return slope

        dt = p["time_step_size"]
        scope.set_state(self, "previous_v", self._advanced(held_v, slope_of_v, dt))
        scope.set_state(self, "previous_w", self._advanced(held_w, slope_of_w, dt))
        scope.set_state(self, TIME, time + dt)

    def _advanced(self, y: Node, slope: Callable[[Node], Node], dt: Operand) -> Node:
        first = slope(y)
        if self.integration_method == "EULER":
            return y + first * dt
        second = slope(y + first * dt / 2)
        third = slope(y + second * dt / 2)
        return y + (first + 2 * (second + third) + slope(y + third * dt)) * dt / 6


class DualAdaptiveIntegrator(IntegratorFunction):
    """Compares a short-term and a long-term average, as in Aston-Jones and Cohen (2005).

    Each average moves towards the variable, and its logistic is ``1 / (1 + exp(bias - gain *
    average))``. The result combines ``s``, which is 1 less the short-term logistic, with ``l``, the
    long-term logistic.

    Args:
        initial_short_term_avg: Where the short-term average starts.
        initial_long_term_avg: Where the long-term average starts.
        short_term_gain: The gain of the short-term logistic.
        long_term_gain: The gain of the long-term logistic.
        short_term_bias: The bias of the short-term logistic.
        long_term_bias: The bias of the long-term logistic.
        short_term_rate: The share of the way that the short-term average moves in a step.
        long_term_rate: The same for the long-term average.
        offset: Is added to the result.
        operation: ``PRODUCT`` or ``SUM`` of ``s`` and ``l``, ``S_MINUS_L`` or ``L_MINUS_S``.
    """

    initial_short_term_avg = Parameter(0.0)
    initial_long_term_avg = Parameter(0.0)
    short_term_gain = Parameter(1.0)
    long_term_gain = Parameter(1.0)
    short_term_bias = Parameter(0.0)
    long_term_bias = Parameter(0.0)
    short_term_rate = Parameter(0.9, low=0, high=1)
    long_term_rate = Parameter(0.1, low=0, high=1)
    offset = Parameter(0.0)
    operation = options.one_of(kw.PRODUCT, kw.SUM, S_MINUS_L, L_MINUS_S)
    previous_short_term_avg = StateVariable("initial_short_term_avg")
    previous_long_term_avg = StateVariable("initial_long_term_avg")

    def integrate(self, x: Node, scope: Scope) -> None:
        """Move both averages."""
        for term in ("short_term", "long_term"):
            name, rate = f"previous_{term}_avg", scope.parameter(self, f"{term}_rate")
            scope.set_state(self, name, scope.state(self, name) * (1 - rate) + x * rate)

    def outcome(self, scope: Scope) -> list[Node]:
        """The two logistics, combined."""
        short, long = 1 - self._logistic("short_term", scope), self._logistic("long_term", scope)
        combined = {
            kw.PRODUCT: short * long,
            kw.SUM: short + long,
            S_MINUS_L: short - long,
            L_MINUS_S: long - short,
        }
        return [combined[self.operation] + scope.parameter(self, "offset")]

    def _logistic(self, term: str, scope: Scope) -> Node:
        gain, bias = (scope.parameter(self, f"{term}_{name}") for name in ("gain", "bias"))
        return 1 / (1 + ir.exp(-(scope.state(self, f"previous_{term}_avg") * gain) + bias))

    def _present(self, term: str) -> Array:
        self._outcome_in(state := self.state_in())  # This settles the shape of the state.
        return np.array(evaluate(lambda scope, _: [self._logistic(term, scope)], state)[0][0])

    @property
    def short_term_logistic(self) -> Array:
        """The logistic of the short-term average."""
        return self._present("short_term")

    @property
    def long_term_logistic(self) -> Array:
        """The logistic of the long-term average."""
        return self._present("long_term")
