"""The crossbar: a matrix of devices, cut into tiles."""

import functools
import itertools
import operator
from collections.abc import Sequence

from ranvier import checks, ir
from ranvier.component import Scope
from ranvier.errors import SettingError
from ranvier.functions.crossbars.compounds import MixedPrecisionCompound
from ranvier.functions.crossbars.devices import ConstantStepDevice, Device
from ranvier.functions.crossbars.parts import Holds, Part, Tile
from ranvier.functions.crossbars.pulses import UpdateParameters
from ranvier.functions.crossbars.reading import IOParameters
from ranvier.functions.options import Option
from ranvier.ir import Node, Shape
from ranvier.ir.random import fold


def _as_size(what: str, value: object) -> int | tuple[int, ...]:
    if isinstance(value, list | tuple) and len(value) == 2:
        return tuple(checks.whole(what, extent, 0) for extent in value)
    return checks.whole(what, value, 0)


def _cut(extent: int, most: int) -> list[tuple[int, int]]:
    """The fewest runs of at most some length, as nearly equal as can be, the longer ones first."""
    count = -(-extent // (most or extent))
    least, longer = divmod(extent, count)
    return [*itertools.pairwise(at * least + min(at, longer) for at in range(count + 1))]


class Crossbar(Part):
    """Analog hardware for a matrix, which is read through converters and trained by pulses.

    Give it as ``crossbar=`` to a projection or to ``convert``. Each use gets a copy of its own.

    Args:
        device: What holds each weight: a ``PulsedDevice`` or a compound. By default it is a
            ``ConstantStepDevice``.
        update: The ``UpdateParameters`` of the pulse trains.
        forward: The ``IOParameters`` of the forward pass.
        backward: The ``IOParameters`` by which the gradient goes back.
        size: The most inputs and outputs of a tile, as one number or as two. 0 is no limit. A
            larger matrix is cut into tiles, each with its own converters, noise and trains.
    """

    device = Holds(Device, ConstantStepDevice)
    update = Holds(UpdateParameters, UpdateParameters)
    forward = Holds(IOParameters, IOParameters)
    backward = Holds(IOParameters, IOParameters)
    size = Option[int | tuple[int, ...]](512, _as_size)

    def __init__(self, device: Device | None = None, **given: object) -> None:
        super().__init__(device=device, **given)

    def _check_arguments(self) -> None:
        pulses = self.update
        is_set = pulses.declared or not pulses.update_bl_management
        if isinstance(self.device, MixedPrecisionCompound) and is_set:
            raise SettingError(
                f"update of {self!r} has no effect on a MixedPrecisionCompound, whose trains are "
                "always as long as their steps need; leave it out"
            )

    def tiles(self, shape: Shape, groups: int = 1) -> list[Tile]:
        """The tiles of a matrix of the ``shape`` (inputs, outputs).

        Its outputs fall into ``groups`` equal parts, each of which has inputs of its own.
        """
        most = self.size if isinstance(self.size, tuple) else (self.size, self.size)
        height, width = shape[0], shape[1] // groups
        return [
            Tile(
                slice(group * height + top, group * height + bottom),
                slice(top, bottom),
                slice(group * width + left, group * width + right),
            )
            for group in range(groups)
            for left, right in _cut(width, most[1])
            for top, bottom in _cut(height, most[0])
        ]

    def send(self, x: Node, weights: Node, tiles: Sequence[Tile], key: Node, scope: Scope) -> Node:
        """Trace the forward pass: ``x @ weights`` as the hardware computes it.

        Args:
            x: A row of inputs for each sample.
            weights: The matrix, as (inputs, outputs).
            tiles: How it is cut up.
            key: The random key of this pass.
            scope: Gives the parameters.
        """
        reads = []
        for at, tile in enumerate(tiles):
            block, own = weights[tile.rows, tile.columns], fold(fold(key, 0), at)
            y = self.forward.read(x[:, tile.inputs], block, own, scope, is_forward=True)
            reads.append((tile.columns.start, y))
        return _joined(reads)

    def send_back(
        self, errors: Node, weights: Node, tiles: Sequence[Tile], key: Node, scope: Scope
    ) -> Node:
        """Trace the backward pass: ``errors @ weights.T`` as the hardware computes it.

        Args:
            errors: A row of output gradients for each sample.
            weights: The matrix, as (inputs, outputs).
            tiles: How it is cut up.
            key: The random key of this pass.
            scope: Gives the parameters.
        """
        reads = []
        for at, tile in enumerate(tiles):
            block, own = weights[tile.rows, tile.columns].T, fold(fold(key, 1), at)
            y = self.backward.read(errors[:, tile.columns], block, own, scope)
            reads.append((tile.inputs.start, y))
        return _joined(reads)


def _joined(reads: Sequence[tuple[int, Node]]) -> Node:
    """The tiles' results side by side. Those that start at one place are added, digitally."""
    starts = sorted({start for start, _ in reads})
    terms = ([y for start, y in reads if start == place] for place in starts)
    return ir.concatenate([functools.reduce(operator.add, each) for each in terms], 1)
