"""Devices: what one pulse does to one weight, and how each device differs from the others."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from ranvier import checks, ir
from ranvier.component import Scope
from ranvier.errors import SettingError
from ranvier.functions.crossbars.parts import Number, Part, Tile, positive, repeat
from ranvier.functions.crossbars.pulses import Pulse, UpdateParameters
from ranvier.functions.options import flag
from ranvier.functions.traced import formula_of
from ranvier.ir import Node, Operand, Program, Shape
from ranvier.ir.random import fold, normal

Tables = Mapping[str, Node]
"""The arrays of one crossbar by name: its weights, its variations and its other state."""

WEIGHTS = "weights"


class Update(NamedTuple):
    """One minibatch to learn from. The first ``size`` rows of inputs and errors are samples."""

    inputs: Node
    errors: Node
    size: Operand
    rate: Operand
    tiles: Sequence[Tile]
    pulses: UpdateParameters
    key: Node
    scope: Scope

    def sample(self, number: Node) -> Iterator[tuple[Tile, Node, Node, Node]]:
        """Each tile, with its part of a sample's input and error, and a key of its own."""
        x, error = ir.gather(self.inputs, number), ir.gather(self.errors, number)
        for at, tile in enumerate(self.tiles):
            yield tile, x[tile.inputs], error[tile.columns], fold(fold(self.key, number), at)


class Device(Part):
    """What holds each weight of a crossbar: one device, or a compound of several."""

    def drawn(self) -> list[str]:
        """The names of the tables that hold a standard normal number for each weight."""
        raise NotImplementedError

    def kept(self, shape: Shape) -> dict[str, Shape]:
        """The shapes of its further state, for weights of some ``shape``. It starts at zero."""
        return {}

    def limited(self, tables: Tables, scope: Scope) -> Node:
        """The weights in ``tables``, clipped to their devices' bounds by ``scope``'s parameters."""
        raise NotImplementedError

    def updated(self, tables: Tables, update: Update) -> dict[str, Node]:
        """The weights and the state in ``tables`` after the minibatch in ``update``."""
        raise NotImplementedError


class PulsedDevice(Device):
    """A device that each pulse moves by a step. A subclass gives that step as its ``formula``.

    Examples:
        >>> class Stiffening(PulsedDevice):
        ...     stiffness = Parameter(2.0, low=0)
        ...     def formula(self, w, pulse, stiffness):
        ...         return pulse / (1 + stiffness * w * w)

    The formula takes one weight and one pulse, which is this device's own step, upwards or
    downwards. By name it may also take any parameter, the device's own bounds ``low`` and ``high``,
    and each of its ``variations``. The result gets its noise, and the weight is clipped.

    Args:
        dw_min: The mean size of a step.
        dw_min_dtod: How much that differs from device to device, as a share of it.
        dw_min_std: How much it differs from pulse to pulse, as a share of it.
        up_down: Above 0, the share by which steps down are weaker; below 0, steps up.
        up_down_dtod: How much the two directions differ from device to device.
        w_max: The mean upper bound.
        w_min: The mean lower bound.
        w_max_dtod: How much the upper bound differs from device to device, as a share of it.
        w_min_dtod: The same for the lower bound.
        mult_noise: Whether the noise of a step follows the formula's result, or else the pulse.
    """

    dw_min, dw_min_dtod, dw_min_std = positive(0.001), Number(0.3, 0), Number(0.3, 0)
    up_down, up_down_dtod = Number(0.0, -1, 1), Number(0.01, 0)
    w_max, w_max_dtod = positive(0.6), Number(0.3, 0)
    w_min, w_min_dtod = Number(-0.6, high=0), Number(0.3, 0)
    mult_noise = flag(True)

    variations: ClassVar[tuple[str, ...]] = ()
    """Names for further standard normal numbers, which are drawn once for each device."""

    def _check_arguments(self) -> None:
        self.program()

    def _signals(self) -> list[str]:
        return ["low", "high", *self.specs, *self.variations]

    def program(self) -> Program:
        """The formula for one device: of its weight, a pulse, and all that it may ask for."""
        if type(self).formula is Part.formula:
            raise SettingError(f"{self!r} must define formula(self, w, pulse, ...)")
        offered, what = self._signals(), f"each argument of the formula of {self!r}"
        asked = [*inspect.signature(self.formula).parameters][2:]
        for name in asked:
            checks.one_of(what, name, offered)

        def change(w: Node, pulse: Node, *signals: Node) -> Node:
            known = dict(zip(offered, signals, strict=True))
            result = formula_of(self.formula, w, pulse, **{name: known[name] for name in asked})
            if result is None or ir.as_node(result).shape:
                raise SettingError(f"the formula of {self!r} must return one weight's change")
            return ir.cast(result, ir.Kind.FLOAT)

        return ir.trace(change, *[ir.Type()] * (2 + len(offered)))

    def drawn(self) -> list[str]:
        """A table for each way in which the devices differ."""
        kinds = ("dw_min", "up_down", "w_min", "w_max", *self.variations)
        return [f"{self.name}_{kind}" for kind in kinds]

    def _bounds(self, draws: Sequence[Node], given: Any) -> tuple[Node, Node]:
        return (
            given.w_min * abs(1 + given.w_min_dtod * draws[2]),
            given.w_max * abs(1 + given.w_max_dtod * draws[3]),
        )

    def limited(self, tables: Tables, scope: Scope) -> Node:
        """The weights, each within its device's bounds."""
        draws = [tables[name] for name in self.drawn()]
        return ir.clip(tables[WEIGHTS], *self._bounds(draws, self.numbers(scope)))

    def pulse_in(self, tile: Tile, tables: Tables, scope: Scope) -> Pulse:
        """The function that pulses a row of these devices.

        Args:
            tile: The tile that the row is in.
            tables: The crossbar's arrays, which hold each device's variations.
            scope: Gives the parameters.
        """
        return partial(self._pulse, tile, tables, self.numbers(scope))

    def _pulse(
        self,
        tile: Tile,
        tables: Tables,
        given: Any,
        weights: Node,
        row: Node,
        directions: Node,
        key: Node,
    ) -> Node:
        w, draws = tile.row_of(weights, row), [tile.row_of(tables[n], row) for n in self.drawn()]
        low, high = self._bounds(draws, given)
        gain, tilt = 1 + given.dw_min_dtod * draws[0], given.up_down_dtod * draws[1]
        weakening = ir.maximum(-directions * given.up_down, 0.0)
        pulse = directions * given.dw_min * abs(gain + directions * tilt - weakening)
        signals = (w, pulse, low, high, *vars(given).values(), *draws[4:])
        args = [ir.cast(x, ir.Kind.FLOAT) for x in signals]
        mapped = [at for at, x in enumerate(args) if x.shape]
        (change,) = ir.batched(self.program(), args, mapped, len(w))
        noise = given.dw_min_std * normal(key, w.shape) * (change if self.mult_noise else pulse)
        moved = ir.where(directions != 0, ir.clip(w + change + noise, low, high), w)
        return tile.with_row(weights, row, moved)

    def after_sample(
        self,
        weights: Node,
        tables: Tables,
        update: Update,
        number: Node,
        flipped: Node | None = None,
    ) -> Node:
        """The weights after the pulse trains of one sample.

        Args:
            weights: The weights before them.
            tables: The crossbar's arrays, which hold each device's variations.
            update: The minibatch.
            number: The position of the sample in it.
            flipped: A table with 1 in the rows whose input is inverted, or None if none is.
        """
        steps = update.rate / update.scope.parameter(self, "dw_min")
        for tile, x, error, key in update.sample(number):
            signed = x if flipped is None else x * (1 - 2 * flipped[tile.rows, tile.columns.start])
            trains = update.pulses.trains(signed, error, steps, update.scope)
            weights = trains.sent(weights, self.pulse_in(tile, tables, update.scope), key)
        return weights

    def updated(self, tables: Tables, update: Update) -> dict[str, Node]:
        """Each sample in turn pulses the weights that the last one left."""

        def learn(number: Node, state: list[Node]) -> list[Node]:
            return [self.after_sample(state[0], tables, update, number)]

        return {WEIGHTS: repeat(update.size, learn, [tables[WEIGHTS]])[0]}


def _share(w: Node, bound: Node) -> Node:
    """How far a weight has come towards a bound. One at zero only clips."""
    return ir.where(bound != 0, w / bound, 0.0)


class ConstantStepDevice(PulsedDevice):
    """A device whose steps do not depend on its weight. It takes what ``PulsedDevice`` does."""

    def formula(self, w: Node, pulse: Node) -> Node:
        """The change in the weight ``w``, which is the ``pulse`` itself."""
        return pulse


class SoftBoundsDevice(PulsedDevice):
    """A device whose steps shrink to nothing at its bounds. It takes what ``PulsedDevice`` does."""

    def formula(self, w: Node, pulse: Node, low: Node, high: Node) -> Node:
        """The pulse, times the share of the way that is left.

        Args:
            w: The weight.
            pulse: This device's own step, upwards or downwards.
            low: Its own lower bound.
            high: Its own upper bound.
        """
        return pulse * (1 - _share(w, ir.where(pulse > 0, high, low)))


class LinearStepDevice(PulsedDevice):
    """A device whose steps shrink linearly towards its bounds. See also ``PulsedDevice``.

    Args:
        gamma_up: The share of a step up that is lost at ``w_max``.
        gamma_down: The share of a step down that is lost at ``w_min``.
        gamma_up_dtod: How much the first differs from device to device.
        gamma_down_dtod: The same for the second.
        mean_bound_reference: With False, the shares hold at each device's own bounds.
    """

    gamma_up, gamma_up_dtod = Number(0.0, 0), Number(0.05, 0)
    gamma_down, gamma_down_dtod = Number(0.0, 0), Number(0.05, 0)
    mean_bound_reference = flag(True)

    variations = ("up", "down")

    def formula(
        self,
        w: Node,
        pulse: Node,
        *,
        low: Node,
        high: Node,
        up: Node,
        down: Node,
        w_min: Node,
        w_max: Node,
        gamma_up: Node,
        gamma_down: Node,
        gamma_up_dtod: Node,
        gamma_down_dtod: Node,
    ) -> Node:
        """The pulse, less a share that grows with the weight.

        Args:
            w: The weight.
            pulse: This device's own step, upwards or downwards.
            low: Its own lower bound.
            high: Its own upper bound.
            up: Its standard normal number for ``gamma_up_dtod``.
            down: That for ``gamma_down_dtod``.
        """
        bounds = (w_max, w_min) if self.mean_bound_reference else (high, low)
        slopes = gamma_up + gamma_up_dtod * up, gamma_down + gamma_down_dtod * down
        slope, bound = (ir.where(pulse > 0, *pair) for pair in (slopes, bounds))
        return pulse * (1 - abs(slope) * _share(w, bound))


class ExpStepDevice(PulsedDevice):
    """A device whose steps fall off exponentially, as ReRAM's do. See also ``PulsedDevice``.

    With ``z = 2 * a * w / (high - low) + b``, a step up loses the share ``A_up * exp(gamma_up *
    z)``, and a step down ``A_down * exp(-gamma_down * z)``.

    Args:
        A_up: The share of a step up that is lost where ``z`` is zero.
        A_down: The same for a step down.
        gamma_up: How quickly the loss of a step up grows with ``z``.
        gamma_down: How quickly the loss of a step down grows as ``z`` falls.
        a: Scales the weight in ``z``.
        b: The value of ``z`` at a weight of zero.
    """

    A_up, gamma_up = Number(0.00081, 0), Number(12.44625)
    A_down, gamma_down = Number(0.36833, 0), Number(12.78785)
    a, b = Number(0.244), Number(0.2425)

    def formula(
        self,
        w: Node,
        pulse: Node,
        *,
        low: Node,
        high: Node,
        A_up: Node,  # noqa: N803
        A_down: Node,  # noqa: N803
        gamma_up: Node,
        gamma_down: Node,
        a: Node,
        b: Node,
    ) -> Node:
        """The pulse, less the share that is lost at this weight.

        Args:
            w: The weight.
            pulse: This device's own step, upwards or downwards.
            low: Its own lower bound.
            high: Its own upper bound.
        """
        z, is_up = 2 * a * w / (high - low) + b, pulse > 0
        lost = ir.where(is_up, A_up, A_down) * ir.exp(ir.where(is_up, gamma_up, -gamma_down) * z)
        return pulse * ir.maximum(1 - lost, 0.0)
