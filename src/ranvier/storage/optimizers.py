"""The state of optimizers in a checkpoint.

A context keys that by the rule's formula. A file names the composition or projection that has the
rule, so that the state still finds it if a later version words the formula of "adam" otherwise.
"""

from collections.abc import Iterator

from ranvier.component import Component, Slot, State
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection, is_weights
from ranvier.graph.weights import optimizer_slots
from ranvier.ir import Array
from ranvier.storage.records import Reader, Record, Writer


def write_optimizers(writer: Writer, state: State) -> Iterator[Record]:
    """What a context holds for the rules that are in the network."""
    written: set[Slot] = set()
    for projection in writer.network.projections:
        for holder, rule in projection.rules_under(writer.network.lineage[projection]).items():
            for weights in projection.weight_slots:
                slots = optimizer_slots(weights, rule).items()
                held = {name: s for name, s in slots if s in state.values and s not in written}
                if held:
                    written.update(held.values())
                    yield {
                        "weights": writer.slot(weights),
                        "rule_of": writer.id(holder),
                        "state": {name: writer.array(state.values[s]) for name, s in held.items()},
                    }


def read_optimizer(reader: Reader, record: Record) -> dict[Slot, Array]:
    """The arrays of one record, by their slots."""
    weights, holder = reader.slot(record["weights"]), reader.component(record["rule_of"], Component)
    if isinstance(holder, MappingProjection):
        rule = holder.learning_rule
    else:
        rule = reader.component(record["rule_of"], Learner).rule
    slots = {} if rule is None or not is_weights(weights) else optimizer_slots(weights, rule)
    for name in record["state"].keys() - slots.keys():
        raise ValueError(f"the rule of {holder!r} keeps no {name!r} for {weights.owner!r}")
    return {slots[name]: reader.array(array) for name, array in record["state"].items()}
