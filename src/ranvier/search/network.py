"""A network's training loop, compiled once with the machine in place of its rule."""

from collections.abc import Mapping

import numpy as np

from ranvier import ir
from ranvier.caching import cached_property
from ranvier.component import Scope, Slot
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection
from ranvier.graph.weights import state_item
from ranvier.ir import Array, Node
from ranvier.ir.fading import rounding_offset
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.network import Network
from ranvier.lowering.request import Request
from ranvier.lowering.updating import OpenRule, Signals
from ranvier.search import machine
from ranvier.search.bytecode import Bytecode
from ranvier.search.opcodes import FIRST_STATE, ROUNDING, Capacity
from ranvier.updates import Rule
from ranvier.updates.formula import Builder
from ranvier.updates.shapes import FULL

INSTRUCTIONS, SCALARS, TENSORS = "rule instructions", "rule scalars", "rule tensors"


class _AnyRule(OpenRule):
    """Asks for every signal that a network offers, and runs the bytecode that a call gives."""

    def __init__(self, root: Learner, offered: tuple[str, ...], capacity: Capacity) -> None:
        builder = Builder()
        self._adopt(builder.finish({"param": builder.read("param")}), "candidate", None)
        self.asks, self.root, self.capacity = offered, root, capacity

    def interpret(self, scope: Scope, weights: Slot, known: Signals) -> Node:
        """The new weights. The machine's tensors stay in the scope."""
        instructions = scope.read(Slot(self.root, INSTRUCTIONS), machine.INSTRUCTIONS)
        scalars = scope.read(Slot(self.root, SCALARS), ir.Type((self.capacity.scalars,)))
        tables = self._tables(scope, weights)
        known = {**known, ROUNDING: ir.constant(rounding_offset(self.root.dtype))}
        updated, tensors = machine.update(
            self.capacity, instructions, scalars, [*tables.values()], known
        )
        scope.written.update(zip(tables, tensors, strict=True))
        return updated

    def offset(self, scope: Scope, weights: Slot) -> Node | None:
        """What is added to the weights where the gradient is taken."""
        if not self.capacity.has_offset:
            return None
        return self._tables(scope, weights)[_table_slot(weights, FULL)][FIRST_STATE[FULL]]

    def _tables(self, scope: Scope, weights: Slot) -> dict[Slot, Node]:
        shape = weights.owner.type_of(_table_slot(weights, FULL)).shape
        types = machine.table_types(self.capacity, shape)
        slots = {_table_slot(weights, table): of for table, of in types.items()}
        return {slot: scope.read(slot, of) for slot, of in slots.items()}


def _table_slot(weights: Slot, table: int) -> Slot:
    return Slot(weights.owner, f"{TENSORS} for the {weights.name}", state_item(weights, table))


class OpenNetwork(Network):
    """A network in which bytecode replaces the optimizer, or else every local rule."""

    def __init__(self, root: Learner, offered: tuple[str, ...], capacity: Capacity) -> None:
        super().__init__(root)
        self._any_rule = _AnyRule(root, offered, capacity)

    @cached_property
    def replaced(self) -> list[MappingProjection]:
        """The projections that the bytecode changes."""
        if self._any_rule.is_local:
            return [p for p in self.trainers if Network.rule_of(self, p).is_local]
        return [p for p in self.trainers if p.learning_rule is None]

    def rule_of(self, projection: MappingProjection) -> Rule:
        """The rule that changes a projection that learns."""
        return self._any_rule if projection in self.replaced else super().rule_of(projection)

    def lowered(self, request: Request) -> Lowered:
        """The training loop. Of the machine's tensors, only the state goes in and comes out."""
        whole, scope, count = lower(self, request), Scope(), self._any_rule.capacity.state

        def read(slot: Slot, of: ir.Type) -> Node:
            if (first := self._first_state.get(slot)) is None:
                return scope.read(slot, of)
            state = scope.read(slot, ir.Type((count, *of.shape[1:])))
            return ir.pad(state, 0, first, of.shape[0] - first - count)

        outputs = whole(read)
        for slot, value in zip(whole.writes, outputs, strict=False):
            first = self._first_state.get(slot)
            scope.write(slot, value if first is None else value[first : first + count])
        return close(scope, dict(zip(whole.records, outputs[len(whole.writes) :], strict=True)))

    @cached_property
    def _first_state(self) -> dict[Slot, int]:
        """The slots of the machine's tables of tensors, and where state begins in each."""
        return {
            _table_slot(weights, table): FIRST_STATE[table]
            for projection in self.replaced
            for weights in projection.weight_slots
            for table in self._any_rule.capacity.tables
        }

    @cached_property
    def _zeros(self) -> dict[Slot, Array]:
        count, dtype = self._any_rule.capacity.state, self.root.dtype
        shapes = {slot: slot.owner.type_of(slot).shape for slot in self._first_state}
        return {slot: np.zeros((count, *shape), dtype) for slot, shape in shapes.items()}

    def loaded(self, bytecode: Bytecode) -> Mapping[Slot, Array]:
        """What the slots of the machine hold before the first step."""
        return self._zeros | {
            Slot(self.root, INSTRUCTIONS): bytecode.instructions,
            Slot(self.root, SCALARS): bytecode.scalars,
        }
