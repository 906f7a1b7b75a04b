"""The state that every attempt at a task starts from."""

import numpy as np

from ranvier.component import Slot, State
from ranvier.component.state import Origin
from ranvier.graph.learning import SEED
from ranvier.graph.weights import forget_updates
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.training.runtime import runtime_of

Start = dict[Slot, Array]


class StartingState(State):
    """The state of all attempts at a task. None writes to it, so it keeps what it works out."""

    def __init__(self, origin: Origin, start: Start) -> None:
        super().__init__(None, origin)
        self.values |= start
        self._known: Start = {}

    def read(self, slot: Slot) -> Array:
        """The array that every attempt starts from."""
        if slot not in self._known:
            self._known[slot] = super().read(slot)
        return self._known[slot]


def start_of(network: Network, state: State) -> Start:
    """All that a context holds of a network, but for what its optimizer kept."""
    own = [slot for slot in state.values if slot.owner.root in network.lineage]
    own += [slot for projection in network.projections for slot in projection.weight_slots]
    own += _random_slots(network)
    start = State(None, network.root)
    start.values = {slot: state.read(slot) for slot in own}
    forget_updates(start, network.lineage)
    return start.values


def reseeded(network: Network, start: Start, seed: int) -> Start:
    """A start with another seed, in which all that was still as drawn is drawn anew."""
    state = StartingState(network.root, start)
    fresh = start | {Slot(network.root, SEED): np.asarray(seed)}
    for slot in _random_slots(network):
        if np.array_equal(state.read(slot), runtime_of(network.root).drawn(slot, state)):
            drawn = slot.owner.initial_by(slot, network.entropy(slot.owner, seed))
            fresh[slot] = fresh[slot.drawn] = drawn.astype(network.root.dtype)
    return fresh


def _random_slots(network: Network) -> list[Slot]:
    return [slot for projection in network.projections for slot in projection._random_slots()]
