"""A projection's matrix on a crossbar: where its devices' state lives, and how it is read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Scope, Slot, State
from ranvier.component.scope import evaluate
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.crossbars import Crossbar
from ranvier.functions.crossbars.devices import WEIGHTS
from ranvier.functions.crossbars.parts import Tile
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.ir import Array, Node
from ranvier.keywords import MATRIX

VARIATION, DEVICE_STATE = "device variation", "device state"
"""The slots of what was drawn for each device, and of what a compound keeps beside the weights."""

TAP = "input and error"
"""Zeros, one slot for each read in a trial, whose gradient is that read's inputs and errors."""

_STREAM = -3


class Mountable(Member):
    """What a projection needs for its matrix to be on a crossbar."""

    _crossbar: Crossbar | None = None

    if TYPE_CHECKING:
        transformation: Any
        backward_matrix: Any

        @property
        def shape(self) -> tuple[int, int]:
            """The shape of the matrix."""

        @property
        def sender(self) -> OutputPort:
            """The port that it reads."""

        @property
        def receiver(self) -> InputPort:
            """The port that it feeds."""

    @property
    def crossbar(self) -> Crossbar | None:
        """Its own copy of the crossbar that holds its matrix. A new one has new devices."""
        return self._crossbar

    @crossbar.setter
    def crossbar(self, spec: object) -> None:
        if not isinstance(spec, Crossbar | None):
            raise checks.refuse(f"crossbar of {self!r}", "an analog.Crossbar, or None", spec)
        self._require_alone(spec, self.transformation, self.backward_matrix)
        for state in (state for host in self.all_hosts() for state in host.all_states()):
            for slot in [slot for slot in state.values if slot.owner is self]:
                if slot.name.endswith((VARIATION, DEVICE_STATE)):
                    state.write(slot, None)
        self._crossbar = None if spec is None else spec.copy_for(self)
        self._edited()

    def _require_alone(self, crossbar: object, transformation: object, backward: object) -> None:
        if crossbar is not None and not checks.are_none((transformation, backward)):
            other = "backward_matrix" if transformation is None else "transformation"
            raise SettingError(
                f"{self!r} cannot have both a crossbar and a {other}, since the crossbar decides "
                "how the weights are read; drop one of the two"
            )

    @property
    def _mounted(self) -> Crossbar:
        assert self._crossbar is not None
        return self._crossbar

    def functions(self) -> Iterator[Function]:
        """The parts of any crossbar."""
        yield from () if self.crossbar is None else self.crossbar.parts()

    def _table_slots(self) -> dict[str, Slot]:
        """Where a context keeps each of the crossbar's tables."""
        device = self._mounted.device
        return {
            WEIGHTS: Slot(self, MATRIX),
            **{name: Slot(self, VARIATION, at) for at, name in enumerate(device.drawn())},
            **{name: Slot(self, DEVICE_STATE, at) for at, name in enumerate(device.kept(()))},
        }

    def _tables(self, scope: Scope) -> dict[str, Node]:
        return {name: scope.read(slot) for name, slot in self._table_slots().items()}

    def _random_slots(self) -> list[Slot]:
        slots = () if self.crossbar is None else self._table_slots().values()
        return [slot for slot in slots if slot.name == VARIATION]

    def _device_type(self, slot: Slot) -> ir.Type:
        if slot.name == TAP:
            x = self._samples(ir.full(ir.Type((self.sender.width,))))
            return ir.Type((len(x), x.shape[1] + self.shape[1]))
        return ir.Type([*self._mounted.device.kept(self.shape).values()][slot.item])

    def _device_start(self, slot: Slot, entropy: tuple[int, ...]) -> Array:
        if slot.name != VARIATION:
            return np.zeros(self.type_of(slot).shape)
        seed = np.random.SeedSequence(entropy, spawn_key=(-_STREAM, slot.item))
        return np.random.default_rng(seed).standard_normal(self.shape)

    def _within_bounds(self, scope: Scope) -> Node:
        """The weights as the devices hold them, whatever was assigned."""
        return ir.as_node(self._mounted.device.limited(self._tables(scope), scope))

    def _clipped_in(self, state: State) -> Array | None:
        """The weights as the devices hold them, read-only, if some were assigned beyond that."""
        if self.crossbar is None:
            return None
        (held,), _ = evaluate(lambda scope, _: [self._within_bounds(scope)], state, seed=0)
        stored = state.read(Slot(self, MATRIX))
        # In float32, training leaves a weight at its bound only to within rounding.
        slack = 8 * np.finfo(stored.dtype).eps
        if np.allclose(held, stored, rtol=slack, atol=0, equal_nan=True):
            return None
        return np.broadcast_to(held.astype(stored.dtype), held.shape)

    def _samples(self, x: Node) -> Node:
        """The sender's value as inputs of the crossbar, a row for each read."""
        return x[None]

    def _tiles(self) -> list[Tile]:
        return self._mounted.tiles(self.shape)

    def _through_crossbar(self, x: Node, weights: Node, scope: Scope) -> Node:
        """What the sender's value gives, with a gradient that is a read of its own."""
        crossbar, tiles, port = self._mounted, self._tiles(), self.receiver
        # The scope is the receiver's, which other projections share.
        key = scope.at(_STREAM, port.index, port.links.index(self)).key()
        samples = self._samples(x)
        y = crossbar.send(ir.stop_gradient(samples), ir.stop_gradient(weights), tiles, key, scope)
        if not scope.is_learning:
            return y.T.ravel()

        def backward(errors: Node, _: Node, samples: Node, tap: Node, key: Node) -> list[Node]:
            returned = crossbar.send_back(errors, weights, tiles, key, scope)
            return [returned, ir.concatenate([samples, errors], 1)]

        uses = sum(slot.owner is self and slot.name == TAP for slot in scope.inputs)
        tap = scope.read(Slot(self, TAP, uses))
        # The key is an input even of a perfect read, which a loop would otherwise take only once.
        return ir.custom_gradient(y, [samples, tap, key], backward).T.ravel()
