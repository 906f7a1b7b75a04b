"""The two mechanisms of an episodic memory: one retrieves entries, and the other stores them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Parameter, Scope, Setting, Slot
from ranvier.functions.base import choice
from ranvier.functions.normalizing import SoftMax, below_peak, drawn_unit
from ranvier.functions.transform import ratio
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import Named
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array, Node
from ranvier.keywords import ALL, ARG_MAX, DOT_PRODUCT, FIRST, L0, LAST, MAX_VAL, PROB_INDICATOR

MEMORY = "memory"


def _threshold(what: str, value: object) -> float | None:
    return None if value is None else checks.number(what, value, 0)


def _unit(vectors: Node) -> Node:
    """Vectors of length one. A vector of zeros stays, and so matches nothing."""
    length: Node = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / ir.where(length == 0, 1.0, length)


class MemoryRetrieval(Mechanism):
    """Holds a matrix of entries for each field, and gives their mean by how well the keys match.

    It has a port for each field, and then one for the weight of each key if there are several.
    """

    checkpointed = (
        "contents", "given_entries", "fill", "keys", "scores_metric", "is_adaptive",
        "compares_numbers",
    )  # fmt: skip
    inherited = (MEMORY,)

    softmax_gain = Parameter(1.0)
    softmax_threshold = Setting(_threshold)
    softmax_choice = choice(ALL, ARG_MAX, MAX_VAL, PROB_INDICATOR)
    normalize_memories = Setting(checks.flag)
    concatenate_queries = Setting(checks.flag)

    contents: list[Array]
    """What each field starts with, as (capacity, width)."""
    given_entries: int
    fill: list[float]
    """The range of the entries after the given ones, which a seed draws anew."""
    keys: list[int]
    """Which fields are keys."""
    scores_metric: str = DOT_PRODUCT
    is_adaptive = False
    """Whether the gain is multiplied by that of an ``ADAPTIVE`` softmax."""
    compares_numbers = False
    """Whether a key of one unit is matched by distance, where its cosine would be a mere sign.
    The memories in files of the first release lack this."""

    def memory_slots(self) -> list[Slot]:
        """Where a context keeps each field's entries."""
        return [Slot(self, MEMORY, field) for field in range(len(self.contents))]

    def initial(self, slot: Slot) -> Array:
        """The memory starts with its contents."""
        return self.contents[slot.item] if slot.name == MEMORY else super().initial(slot)

    def _random_slots(self) -> list[Slot]:
        return self.memory_slots() if self.fill[0] != self.fill[1] else []

    def initial_by(self, slot: Slot, entropy: tuple[int, ...] | None) -> Array:
        """A field's contents, with the filling that some entropy gives."""
        contents, (lowest, highest) = self.contents[slot.item], self.fill
        if entropy is None or lowest == highest:
            return contents
        generator = np.random.default_rng((*entropy, slot.item))
        drawn = generator.uniform(lowest, highest, contents.shape)
        drawn[: self.given_entries] = contents[: self.given_entries]
        return drawn

    def type_of(self, slot: Slot) -> ir.Type:
        """The memory of a field is a matrix."""
        is_memory = slot.name in (MEMORY, Slot(self, MEMORY).drawn.name)
        return ir.Type(self.contents[slot.item].shape) if is_memory else super().type_of(slot)

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """What is retrieved for each field. The weights pass through."""
        memory = [scope.read(slot) for slot in self.memory_slots()]
        weights = variable[len(memory) :]
        pairs = [(memory[key], variable[key]) for key in self.keys]
        if self.concatenate_queries:
            keys, queries = zip(*pairs, strict=True)
            pairs = [(ir.concatenate(keys, 1), ir.concatenate(queries))]
        matches = [self._matches(keys, query) for keys, query in pairs]
        scores = ir.as_node(sum(map(np.multiply, matches, weights)) if weights else matches[0])
        if self.is_adaptive:
            scores = scores * SoftMax()._adaptation(scores, scope)
        shares = self._shares(scores * scope.parameter(self, "softmax_gain"), scope)
        return [*(shares @ field for field in memory), *weights]

    def _matches(self, keys: Node, query: Node) -> Node:
        """How well each row of some keys matches a query."""
        is_number = query.size == 1 and self.normalize_memories and self.compares_numbers
        if self.scores_metric == L0 or is_number:
            distances = abs(keys - query).sum(1)
            return 1 - ratio(distances, distances.sum())
        return _unit(keys) @ _unit(query) if self.normalize_memories else keys @ query

    def _shares(self, logits: Node, scope: Scope) -> Node:
        """A softmax over the entries whose logits pass the threshold. It is zero if none do."""
        threshold = None if self.is_adaptive else self.softmax_threshold
        counts = ir.constant(True) if threshold is None else abs(logits) > threshold
        # The floor is finite, so that no infinity is subtracted from itself.
        shifted = below_peak(ir.where(counts, logits, -1e30))
        if self.softmax_choice == ARG_MAX:
            return ir.where(shifted.argmax() == np.arange(len(logits)), 1.0, 0.0)
        grown = ir.where(counts, ir.exp(shifted), 0.0)
        shares = grown / ir.where(grown.sum() == 0, 1.0, grown.sum())
        if self.softmax_choice == PROB_INDICATOR:
            return ir.where(drawn_unit(shares, scope.key()), 1.0, 0.0)
        return ir.where(shifted == 0, shares, 0.0) if self.softmax_choice == MAX_VAL else shares


class MemoryStorage(Mechanism):
    """Writes its input over the weakest entry of a memory, whose other entries then decay."""

    checkpointed = ("memory", "rate_is_kept")

    storage_prob = Parameter(1.0, low=0, high=1)
    memory_decay_rate = Parameter(0.0, low=0, high=1)

    store_on_optimization = choice(FIRST, LAST, ALL)

    memory: MemoryRetrieval
    rate_is_kept = False
    """Whether a decay rate above zero is the share of an entry that stays, not that which goes."""

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        return Named([], "output port")  # It sends nothing, so it is no OUTPUT node.

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Store an entry, with probability ``storage_prob``."""
        super().fire(variable, scope)
        slots = self.memory.memory_slots()
        fields: list[Any] = [scope.read(slot) for slot in slots]
        weakest = ir.stack(np.linalg.norm(field, axis=1) for field in fields).sum(0).argmin()
        stores = ir.random.uniform(scope.key(), ()) < scope.parameter(self, "storage_prob")
        if (when := self.store_on_optimization) != ALL:
            stores &= scope.repeat == (0 if when == FIRST else scope.repeats - 1)
        rate = ir.where(stores, scope.parameter(self, "memory_decay_rate"), 0.0)
        kept = ir.where(rate > 0, rate, 1.0) if self.rate_is_kept else 1 - rate
        for slot, field, entry in zip(slots, fields, variable, strict=True):
            row = ir.where(stores, entry, ir.gather(field, weakest))
            scope.write(slot, ir.scatter(field * kept, weakest, row))
