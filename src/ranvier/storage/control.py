"""What control mechanisms and their signals add to a checkpoint."""

from typing import Any

from ranvier import keywords as kw
from ranvier.component import Scope
from ranvier.component.modulation import slot_of
from ranvier.graph.control import ControlMechanism
from ranvier.graph.ports import InputPort, Port
from ranvier.graph.signals import ControlSignal
from ranvier.mechanisms.optimization import SIMULATION_RESULTS, OptimizationControlMechanism
from ranvier.mechanisms.state_features import StateFeature, StateFeatures
from ranvier.storage import kinds
from ranvier.storage.formulas import read_function, write_function
from ranvier.storage.recorded import APPLY, APPLY_TO_PORTS
from ranvier.storage.records import Reader, Record, Writer


def write_signal(writer: Writer, signal: ControlSignal) -> Record:
    """What a signal has besides the record of an output port."""
    shapes, links = [(signal.width,)], signal.control_projections
    signal.owner.charge(Scope(), Scope())  # NumPy code is stored as it has been traced.
    return {
        "kind": kinds.name_of(kinds.nearest_named(type(signal))),
        "modulation": signal.modulation,
        "modulates": [writer.slot(slot_of(link.receiver)) for link in links],
        "on_the_way": [write_function(writer, link.function, APPLY, shapes) for link in links],
        "feedback": [link.feedback for link in links],
        "costs": write_function(writer, signal.costs, APPLY, shapes),
        "allocations": writer.values(signal, ["samples", "start"]),
    }


def read_signal(reader: Reader, record: Record, **shared: Any) -> ControlSignal:
    """A signal that acts on nothing, until ``finish_control``."""
    cls = reader.kind(ControlSignal, record) if "kind" in record else ControlSignal
    signal: ControlSignal = cls.__new__(cls)
    given = reader.values(record.get("allocations", {}))
    ControlSignal.__init__(
        signal,
        modulation=record["modulation"],
        allocation_samples=given.get("samples"),
        default_allocation=given.get("start"),
        **shared,
    )
    if "costs" in record:
        signal.costs = read_function(reader, record["costs"]).owned_by(signal)
    return signal


def write_control(writer: Writer, mechanism: ControlMechanism) -> Record:
    """What a control mechanism has besides the record of any mechanism."""
    count = len(mechanism.control_signals) + (mechanism.compute_reconfiguration_cost is not None)
    allocation = sum(mechanism.widths[signal.slot.item] for signal in mechanism.control_signals)
    uses = {
        "combine_costs": (APPLY, [(max(count, 1),)]),
        "compute_reconfiguration_cost": (APPLY_TO_PORTS, [(allocation,)] * 2),
        "compute_net_outcome": (APPLY_TO_PORTS, [(sum(mechanism.input_shapes),)] * 2),
    }
    record: Record = {
        "allocation": [*map(writer.array, mechanism.allocation)],
        "accounts": {
            name: write_function(writer, getattr(mechanism, name), *use)
            for name, use in uses.items()
        },
    }
    if isinstance(mechanism, OptimizationControlMechanism):
        record["logged"] = [item for item in mechanism.logged if item != SIMULATION_RESULTS]
        record["features"] = [
            _write_feature(writer, port, feature)
            for port, feature in mechanism.features_by_port().items()
        ]
    return record


def _write_feature(writer: Writer, target: InputPort, feature: StateFeature | None) -> Record:
    if feature is None:
        return {"target": writer.id(target)}
    shapes = [(feature.source_width,)]
    return {
        **writer.record(feature),
        "target": writer.id(target),
        "source": writer.value(f"the source of {feature!r}", feature.source),
        "function": write_function(writer, feature.function, APPLY_TO_PORTS, shapes),
    }


def set_up_control(
    reader: Reader, mechanism: ControlMechanism, record: Record, **shared: Any
) -> None:
    """Call the constructor of a control mechanism's base."""
    if isinstance(mechanism, OptimizationControlMechanism):
        mechanism.features = StateFeatures(kw.SHADOW_INPUTS, kw.SHADOW_INPUTS, None)
    accounts = {name: read_function(reader, x) for name, x in record.get("accounts", {}).items()}
    allocation = [*map(reader.array, record["allocation"])]
    ControlMechanism.__init__(mechanism, default_allocation=allocation, **accounts, **shared)


def finish_control(reader: Reader, mechanism: ControlMechanism, record: Record) -> None:
    """Connect the signals and the state features, once all mechanisms have been read."""
    for signal, entry in zip(mechanism.control_signals, record["output_ports"], strict=True):
        functions = entry.get("on_the_way") or [None] * len(entry["modulates"])
        flags = entry.get("feedback") or [False] * len(functions)
        for data, function, feedback in zip(entry["modulates"], functions, flags, strict=True):
            owner, name, _ = reader.slot(data)
            receiver = owner if isinstance(owner, Port) else owner.handle(name)
            link = signal.projection_type(signal, receiver, read_function(reader, function))
            link.feedback = bool(feedback)
    if isinstance(mechanism, OptimizationControlMechanism):
        made = dict(_read_feature(reader, mechanism, entry) for entry in record["features"])
        sources = {port: feature and feature.source for port, feature in made.items()}
        mechanism.features = StateFeatures(sources, kw.SHADOW_INPUTS, None)
        mechanism.features.made = {port: feature for port, feature in made.items() if feature}


def _read_feature(
    reader: Reader, owner: ControlMechanism, record: Record
) -> tuple[InputPort, StateFeature | None]:
    target = reader.component(record["target"], InputPort)
    if "source" not in record:
        return target, None
    source, function = reader.value(record["source"]), read_function(reader, record["function"])
    return target, reader.define(StateFeature(owner, target, source, function), record)
