"""Compounds: weights that gather their updates somewhere else before their devices are pulsed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Scope
from ranvier.functions.crossbars.devices import (
    WEIGHTS,
    ConstantStepDevice,
    Device,
    PulsedDevice,
    Tables,
    Update,
)
from ranvier.functions.crossbars.parts import Holds, Number, Tile, each_flagged, positive, repeat
from ranvier.functions.crossbars.pulses import Trains, UpdateParameters
from ranvier.functions.crossbars.reading import IOParameters
from ranvier.functions.options import flag
from ranvier.ir import Kind, Node, Op, Operand, Shape
from ranvier.ir.build import sign
from ranvier.ir.random import fold, uniform

FAST, WAITED, TURN = "fast_weights", "waited", "turn"
BUFFER, FLIPPED, REMAINDER = "buffer", "flipped", "remainder"


class _TwoArrays(Device):
    """Gradients pulse a fast array, whose rows are read in turn and passed on to a slow one.

    Args:
        unit_cell_devices: The fast device and the slow one, in place of ``fast`` and ``slow``.
    """

    gamma, transfer_lr = Number(0.0, 0), Number(1.0, 0)
    fast_lr = positive(1.0)
    transfer_every = Number(1.0, 1, is_whole=True)
    n_reads_per_transfer = Number(1.0, 1, is_whole=True)

    fast = Holds(PulsedDevice, ConstantStepDevice)
    slow = Holds(PulsedDevice, ConstantStepDevice)
    transfer_forward = Holds(IOParameters, IOParameters)
    units_in_mbatch = flag(True)

    def __init__(
        self, unit_cell_devices: Sequence[PulsedDevice] | None = None, **given: Any
    ) -> None:
        if (pair := unit_cell_devices) is not None:
            if not isinstance(pair, list | tuple) or len(pair) != 2 or {"fast", "slow"} & {*given}:
                what = f"unit_cell_devices of {type(self).__name__}"
                raise checks.refuse(what, "two devices, in place of fast= and slow=", pair)
            given |= {"fast": pair[0], "slow": pair[1]}
        super().__init__(**given)

    def drawn(self) -> list[str]:
        """The variations of both arrays."""
        return [*self.fast.drawn(), *self.slow.drawn()]

    def kept(self, shape: Shape) -> dict[str, Shape]:
        """The fast array, the time since the last transfer, and whose turn is next."""
        return {FAST: shape, WAITED: (), TURN: ()}

    def _plus_fast(self, weights: Node, fast: Node, times: int, scope: Scope) -> Node:
        gamma = scope.parameter(self, "gamma")
        return weights + times * gamma * fast if isinstance(gamma, Node) else weights

    def limited(self, tables: Tables, scope: Scope) -> Node:
        """The weights, with the slow array's share within its bounds."""
        slow = self._plus_fast(tables[WEIGHTS], tables[FAST], -1, scope)
        held = self.slow.limited({**tables, WEIGHTS: slow}, scope)
        if slow is tables[WEIGHTS]:
            return ir.as_node(held)
        return ir.where(
            held == slow, tables[WEIGHTS], self._plus_fast(held, tables[FAST], 1, scope)
        )

    def updated(self, tables: Tables, update: Update) -> dict[str, Node]:
        """Each sample pulses the fast array, and transfers follow when they are due."""
        scope, given = update.scope, self.numbers(update.scope)
        names = [WEIGHTS, *self.kept(tables[WEIGHTS].shape)]

        def learn(number: Node, values: list[Node]) -> list[Node]:
            state = dict(zip(names, values, strict=True))
            state[FAST] = self._learned({**tables, **state}, update, number)
            counts = number + 1 >= update.size if self.units_in_mbatch else ir.constant(True)
            waited = state[WAITED] + ir.cast(counts, Kind.FLOAT)
            is_due = waited >= given.transfer_every
            state[WAITED] = ir.where(is_due, 0.0, waited)

            def transfer(read: Node, values: list[Node]) -> list[Node]:
                key = fold(fold(fold(update.key, -1), number), read)
                now = {**tables, **dict(zip(names, values, strict=True))}
                self._transfer(now, update._replace(key=key))
                return [now[name] for name in names]

            reads = ir.where(is_due, given.n_reads_per_transfer, 0.0)
            return repeat(reads, transfer, [*state.values()])

        slow = self._plus_fast(tables[WEIGHTS], tables[FAST], -1, scope)
        last = repeat(update.size, learn, [slow, *(tables[name] for name in names[1:])])
        found = dict(zip(names, last, strict=True))
        return found | {WEIGHTS: self._plus_fast(found[WEIGHTS], found[FAST], 1, scope)}

    def _transfer(self, tables: dict[str, Node], update: Update) -> None:
        """Read the next row of each tile, and pass it on."""
        for at, tile in enumerate(update.tiles):
            key, row = fold(update.key, at), ir.cast(tables[TURN] % tile.height, Kind.INT)
            probe = ir.cast(row == np.arange(tile.height), Kind.FLOAT)
            fast = tables[FAST][tile.rows, tile.columns]
            read = self.transfer_forward.read(probe[None], fast, fold(key, -1), update.scope)
            self._pass_on(tables, tile, row, read[0], update._replace(key=fold(key, -2)))
        tables[TURN] = (tables[TURN] + 1) % math.lcm(*(tile.height for tile in update.tiles))

    def _learned(self, tables: Tables, update: Update, number: Node) -> Node:
        """The fast array after one sample."""
        raise NotImplementedError

    def _pass_on(
        self, tables: dict[str, Node], tile: Tile, row: Node, read: Node, update: Update
    ) -> None:
        """Change the tables by what was read from one row of the fast array."""
        raise NotImplementedError


class TransferCompound(_TwoArrays):
    """Tiki-Taka: gradients pulse a fast array, whose rows in turn are pulsed into a slow one.

    Args:
        unit_cell_devices: The fast device and the slow one, which may instead be given as ``fast``
            and ``slow``.
        gamma: The weights are the slow array plus this share of the fast one.
        fast_lr: The fast array learns at this multiple of the learning rate.
        transfer_lr: A row is added to the slow array at this multiple of the learning rate.
        transfer_every: The number of minibatches from one transfer to the next.
        units_in_mbatch: With False, ``transfer_every`` counts samples.
        n_reads_per_transfer: How many rows of each tile a transfer takes.
        transfer_forward: The ``IOParameters`` by which the fast array is read.
        transfer_update: The ``UpdateParameters`` by which the slow array is pulsed.
    """

    transfer_update = Holds(UpdateParameters, UpdateParameters)

    def _learned(self, tables: Tables, update: Update, number: Node) -> Node:
        faster = update._replace(rate=update.rate * update.scope.parameter(self, "fast_lr"))
        return ir.as_node(self.fast.after_sample(tables[FAST], tables, faster, number))

    def _pass_on(
        self, tables: dict[str, Node], tile: Tile, row: Node, read: Node, update: Update
    ) -> None:
        scope, probe = update.scope, ir.cast(row == np.arange(tile.height), Kind.FLOAT)
        rate = update.rate * scope.parameter(self, "transfer_lr")
        steps = rate / scope.parameter(self.slow, "dw_min")
        trains = self.transfer_update.trains(probe, -read, steps, scope)
        pulse = self.slow.pulse_in(tile, tables, scope)
        tables[WEIGHTS] = trains.sent(tables[WEIGHTS], pulse, update.key)


class ChoppedTransferCompound(_TwoArrays):
    """Tiki-Taka with a digital buffer between the arrays, and inputs whose signs flip at random.

    Reads add up in the buffer. Where it reaches 1, the slow device gets one pulse, and the buffer
    starts again. With ``in_chop_prob=0``, this is the second version of Tiki-Taka. It takes what
    ``TransferCompound`` does, apart from ``transfer_update``, and by default counts samples.

    Args:
        fast_lr: The rate of the fast array itself, whatever the learning rate.
        buffer_granularity: The buffer's unit, in steps of the fast device.
        in_chop_prob: The chance that a row's input changes its sign after it has been read.
    """

    buffer_granularity, in_chop_prob = positive(1.0), Number(0.1, 0, 1)
    units_in_mbatch = flag(False)

    def kept(self, shape: Shape) -> dict[str, Shape]:
        """Also the buffer, and which rows of each tile have their inputs inverted."""
        return super().kept(shape) | {BUFFER: shape, FLIPPED: shape}

    def _learned(self, tables: Tables, update: Update, number: Node) -> Node:
        own = update._replace(rate=update.scope.parameter(self, "fast_lr"))
        return ir.as_node(
            self.fast.after_sample(tables[FAST], tables, own, number, tables[FLIPPED])
        )

    def _pass_on(
        self, tables: dict[str, Node], tile: Tile, row: Node, read: Node, update: Update
    ) -> None:
        scope, given = update.scope, self.numbers(update.scope)
        unit = given.buffer_granularity * scope.parameter(self.fast, "dw_min")
        flipped = tile.row_of(tables[FLIPPED], row)
        gain = (1 - 2 * flipped) * (given.transfer_lr * update.rate / unit)
        buffer = tile.row_of(tables[BUFFER], row) + gain * read
        directions = ir.where(abs(buffer) >= 1, sign(buffer), 0.0)
        pulse = self.slow.pulse_in(tile, tables, scope)
        tables[WEIGHTS] = pulse(tables[WEIGHTS], row, directions, fold(update.key, 0))
        tables[BUFFER] = tile.with_row(tables[BUFFER], row, ir.where(directions == 0, buffer, 0.0))
        flips = uniform(fold(update.key, 1), ()) < given.in_chop_prob
        tables[FLIPPED] = tile.with_row(tables[FLIPPED], row, ir.where(flips, 1 - flipped, flipped))


_MOST_SWEEPS = 4
"""One update gives a device no more pulses than would cross its range so many times."""


class MixedPrecisionCompound(Device):
    """Updates add up exactly in a digital matrix. Once a minibatch, its whole steps become pulses.

    The gradient is digital too, so in a composition the updates may be those of any optimizer.

    Args:
        device: The device that holds each weight.
        n_x_bins: The number of levels to which each sample's input is rounded. 0 leaves it exact.
        n_d_bins: The same for its error.
    """

    n_x_bins, n_d_bins = Number(0.0, 0, is_whole=True), Number(0.0, 0, is_whole=True)
    device = Holds(PulsedDevice, ConstantStepDevice)

    def __init__(self, device: PulsedDevice | None = None, **given: Any) -> None:
        super().__init__(device=device, **given)

    def drawn(self) -> list[str]:
        """The variations of its device."""
        return [*self.device.drawn()]

    def kept(self, shape: Shape) -> dict[str, Shape]:
        """What has not yet amounted to a step."""
        return {REMAINDER: shape}

    def limited(self, tables: Tables, scope: Scope) -> Node:
        """The weights, each within its device's bounds."""
        return ir.as_node(self.device.limited(tables, scope))

    def updated(self, tables: Tables, update: Update) -> dict[str, Node]:
        """The tables after a step of gradient descent."""
        return self.changed(tables, self.gradient(tables, update) * -update.rate, update)

    def gradient(self, tables: Tables, update: Update) -> Node:
        """The sum over samples of input times error, as the digital unit sees them.

        Args:
            tables: The crossbar's arrays.
            update: The minibatch.
        """
        given = self.numbers(update.scope)
        x, errors = _binned(update.inputs, given.n_x_bins), _binned(update.errors, given.n_d_bins)
        groups = x.shape[1] // len(tables[WEIGHTS])
        x, errors = (table.reshape(len(table), groups, -1) for table in (x, errors))
        return ir.concatenate([x[:, group].T @ errors[:, group] for group in range(groups)], 1)

    def changed(self, tables: Tables, change: Node, update: Update) -> dict[str, Node]:
        """The tables after a wanted change. Each row's train is as long as its most steps need.

        Args:
            tables: The crossbar's arrays.
            change: What is to be added to each weight.
            update: The minibatch, which gives the tiles, the random key and the parameters.
        """
        scope, weights, total = update.scope, tables[WEIGHTS], tables[REMAINDER] + change
        step, low, high = (scope.parameter(self.device, n) for n in ("dw_min", "w_min", "w_max"))
        due = sign(total) * ir.apply(Op.FLOOR, abs(total) / step)
        # A rate that is far too high would ask for billions, to devices that are long saturated.
        most = ir.apply(Op.FLOOR, _MOST_SWEEPS * (high - low) / step) + 1
        pulses = ir.clip(due, -most, most)
        for at, tile in enumerate(update.tiles):
            weights = self._sent(
                weights, pulses, tile, tables, update._replace(key=fold(update.key, at))
            )
        return {WEIGHTS: weights, REMAINDER: total - due * step}

    def _sent(self, weights: Node, due: Node, tile: Tile, tables: Tables, update: Update) -> Node:
        pulse = self.device.pulse_in(tile, tables, update.scope)
        lengths = abs(due[tile.rows, tile.columns]).max(1)

        def send(row: Node, state: list[Node]) -> list[Node]:
            length = ir.gather(lengths, row)
            trains = Trains(length, ir.constant([1.0]), tile.row_of(due, row) / length)
            key = fold(update.key, row)
            return [trains.sent(state[0], lambda w, _, *rest: pulse(w, row, *rest), key)]

        return each_flagged((lengths > 0) & (lengths < np.inf), send, [weights])[0]


def _binned(x: Node, bins: Operand) -> Node:
    """Each row, rounded to levels that are evenly spaced up to its largest magnitude."""
    if not isinstance(bins, Node):
        return x
    spacing = abs(x).max(1, keepdims=True) / ir.maximum(ir.apply(Op.FLOOR, bins / 2), 1.0)
    return ir.where((bins > 0) & (spacing > 0), spacing * ir.apply(Op.ROUND, x / spacing), x)
