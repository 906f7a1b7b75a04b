"""A network's training loop, compiled once with the machine in place of its rule."""

from collections.abc import Mapping

import numpy as np

from ranvier import ir
from ranvier.caching import cached_property
from ranvier.component import Scope, Slot
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection
from ranvier.graph.weights import ROW
from ranvier.ir import Array, Node
from ranvier.keywords import BIAS
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.network import Network
from ranvier.lowering.request import Request
from ranvier.lowering.updating import OpenRule, Signals
from ranvier.search import machine
from ranvier.search.bytecode import FIRST_STATE, Bytecode, Capacity
from ranvier.updates import Rule
from ranvier.updates.formula import Builder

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
        slot = _tensors_slot(weights)
        tensors = scope.read(slot, ir.Type((self.capacity.tensors, *known["param"].shape)))
        updated, scope.written[slot] = machine.update(instructions, scalars, tensors, known)
        return updated


def _tensors_slot(weights: Slot) -> Slot:
    return Slot(weights.owner, TENSORS, ROW if weights.name == BIAS else 0)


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
            if slot.name != TENSORS:
                return scope.read(slot, of)
            state = scope.read(slot, ir.Type((count, *of.shape[1:])))
            return ir.pad(state, 0, FIRST_STATE, of.shape[0] - FIRST_STATE - count)

        outputs = whole(read)
        for slot, value in zip(whole.writes, outputs, strict=False):
            scope.write(slot, value[FIRST_STATE:][:count] if slot.name == TENSORS else value)
        return close(scope, dict(zip(whole.records, outputs[len(whole.writes) :], strict=True)))

    @cached_property
    def _zeros(self) -> dict[Slot, Array]:
        count, dtype = self._any_rule.capacity.state, self.root.dtype
        slots = [_tensors_slot(weights) for p in self.replaced for weights in p.weight_slots]
        return {slot: np.zeros((count, *slot.owner.type_of(slot).shape), dtype) for slot in slots}

    def loaded(self, bytecode: Bytecode) -> Mapping[Slot, Array]:
        """What the slots of the machine hold before the first step."""
        return self._zeros | {
            Slot(self.root, INSTRUCTIONS): bytecode.instructions,
            Slot(self.root, SCALARS): bytecode.scalars,
        }
