"""Mechanisms, their ports, and projections in a checkpoint."""

from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Scope
from ranvier.errors import FileError
from ranvier.functions.custom import UserDefinedFunction
from ranvier.graph import matrices
from ranvier.graph.control import ControlMechanism, ControlSignal
from ranvier.graph.convolution import GEOMETRY, ConvolutionProjection
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.named import checked_name
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.recurrent import RecurrentTransferMechanism
from ranvier.graph.transfer import TransferMechanism
from ranvier.storage import control, kinds
from ranvier.storage.crossbars import read_crossbar, write_part
from ranvier.storage.formulas import read_function, write_function
from ranvier.storage.recorded import APPLY, APPLY_TO_PORTS
from ranvier.storage.records import Reader, Record, Writer, attributes_of, natural

# A subclass that changes one of these no longer computes what its base does.
_BEHAVIOUR = (
    *("respond", "fire", "perform", "has_settled", "resting", "restart"),
    *("in_use", "deliver", "transmit"),
    *("initial", "initial_in", "type_of", "specs", "trains_everything", "default_rate"),
)

_LABELS = [kw.INPUT_LABELS_DICT, kw.OUTPUT_LABELS_DICT]

_INITIALIZERS: dict[str, tuple[type[matrices.Initializer], tuple[str, ...]]] = {
    "RandomMatrix": (matrices.RandomMatrix, ("center", "range")),
    "XavierMatrix": (matrices.XavierMatrix, ("distribution", "gain")),
    "OrthogonalMatrix": (matrices.OrthogonalMatrix, ("gain",)),
    "KaimingMatrix": (matrices.KaimingMatrix, ("distribution", "fan", "gain")),
}


def write_member(writer: Writer, member: Member) -> Record:
    """What mechanisms, projections and compositions all have."""
    own, cls = type(member), kinds.nearest_named(type(member))
    for name in _BEHAVIOUR:
        if getattr(own, name, None) != getattr(cls, name, None):
            raise FileError(
                f"{member!r} does not compute what a {cls.__name__} does; register its class with "
                "ranvier.storable"
            )
    return {
        "kind": kinds.name_of(cls),
        **writer.record(member),
        "name": member.name,
        "default_name": member.default_name,
        "has_own_name": member.has_own_name,
        "logged": list(member.logged),
        "log_spans": {item: span.name for item, span in member._log_spans.items()},
        "attributes": writer.values(member, _attributes(cls)),
    }


def finish_member(reader: Reader, record: Record) -> None:
    """Give a member its name, and whatever may refer to other members, once all are there."""
    member = reader.configure(reader.component(record["id"], Member), record)
    member.name, member.default_name = (
        checked_name("member", record[key]) for key in ("name", "default_name")
    )
    member.has_own_name = checks.flag("has_own_name", record["has_own_name"])
    reader.set_values(member, record["attributes"], _attributes(type(member)))
    if record["logged"]:
        member.set_log_conditions([*record["logged"], *record.get("log_spans", {}).items()])


def _attributes(cls: type) -> list[str]:
    is_recurrent = issubclass(cls, RecurrentTransferMechanism)
    return [*(["recurrent_projection"] if is_recurrent else []), *attributes_of(cls)]


def write_mechanism(writer: Writer, mechanism: Mechanism) -> Record:
    """A mechanism with its ports and functions."""
    shapes = [(port.width,) for port in mechanism.input_ports]
    record = write_member(writer, mechanism) | {
        "function": write_function(writer, mechanism.function, APPLY_TO_PORTS, shapes),
        "input_ports": [_write_input_port(writer, port) for port in mechanism.input_ports],
        "output_ports": [_write_output_port(writer, port) for port in mechanism.output_ports],
        "own_projections": writer.ids(mechanism.own_projections),
    }
    record["labels"] = writer.values(mechanism, _LABELS)
    if isinstance(mechanism, TransferMechanism):
        record["noise"] = write_function(writer, mechanism.noise_source, APPLY_TO_PORTS, shapes)
        record["functions"] = {
            name: write_function(writer, *entry)
            for name, entry in mechanism.stored_functions().items()
        }
    if isinstance(mechanism, ControlMechanism):
        record |= control.write_control(writer, mechanism)
    return record


def read_mechanism(reader: Reader, record: Record) -> Mechanism:
    """A mechanism without projections."""
    cls = reader.kind(Mechanism, record)
    mechanism: Mechanism = cls.__new__(cls)
    outputs = [_read_output_port(reader, port) for port in record["output_ports"]]
    shared = {
        "default_variable": [reader.array(port["default"]) for port in record["input_ports"]],
        "function": read_function(reader, record["function"]),
        "name": record["name"],
    }
    functions = [read_function(reader, port.get("function")) for port in record["input_ports"]]
    inputs = [InputPort(function=function) for function in functions]
    if isinstance(mechanism, ControlMechanism):
        control.set_up_control(reader, mechanism, record, control_signals=outputs, **shared)
    elif isinstance(mechanism, TransferMechanism):
        others = {name: read_function(reader, f) for name, f in record.get("functions", {}).items()}
        shared |= mechanism.restored_arguments(others)
        TransferMechanism.__init__(mechanism, input_ports=inputs, output_ports=outputs, **shared)
    else:
        Mechanism.__init__(mechanism, input_ports=inputs, output_ports=outputs, **shared)
    for port, entry in zip(mechanism.input_ports, record["input_ports"], strict=True):
        port.name = checked_name("port", entry["name"])
        reader.configure(reader.define(port, entry), entry)
    reader.define(mechanism, record)
    reader.set_values(mechanism, record.get("labels", {}), _LABELS)
    if isinstance(mechanism, TransferMechanism) and record["noise"] is not None:
        source = read_function(reader, record["noise"])
        mechanism.noise_source = source.owned_by(mechanism)
    return mechanism


def attach_projections(reader: Reader, record: Record) -> None:
    """Put a mechanism's lists of projections in the order that they had."""
    mechanism = reader.component(record["id"], Mechanism)
    mechanism.own_projections = reader.components(record["own_projections"], MappingProjection)
    ports = (*mechanism.input_ports, *mechanism.output_ports)
    for port, entry in zip(ports, record["input_ports"] + record["output_ports"], strict=True):
        links = reader.components(entry["projections"], MappingProjection)
        if len(links) != len(port.links) or set(links) != set(port.links):
            raise ValueError(f"{port!r} does not list the projections that end in it")
        port.links = links
        if isinstance(port, InputPort) and "shadows" in entry:
            port.shadow(reader.component(entry["shadows"], InputPort))
    if isinstance(mechanism, ControlMechanism):
        control.finish_control(reader, mechanism, record)


def rehearse(mechanism: Mechanism) -> None:
    """Trace a subclass once, since no constructor has checked the attributes that it was given."""
    if attributes_of(type(mechanism)):
        mechanism._check_shapes()


def _write_port(writer: Writer, port: InputPort | OutputPort) -> Record:
    return {**writer.record(port), "name": port.name, "projections": writer.ids(port.links)}


def _write_input_port(writer: Writer, port: InputPort) -> Record:
    record = _write_port(writer, port) | {"default": writer.array(port.default)}
    if port.function is not None:
        method = APPLY if isinstance(port.function, UserDefinedFunction) else APPLY_TO_PORTS
        record["function"] = write_function(writer, port.function, method, [(port.width,)])
    if port.shadow_inputs is not None:
        record["shadows"] = writer.id(port.shadow_inputs)
    return record


def _write_output_port(writer: Writer, port: OutputPort) -> Record:
    shapes = [vector.shape for vector in port.read(Scope())]
    is_bare = isinstance(port.function, UserDefinedFunction) and len(shapes) == 1
    method = APPLY if is_bare else APPLY_TO_PORTS
    record = _write_port(writer, port) | {
        "item": port.slot.item,
        "sources": [[source.name, *source.indices] for source in port.sources],
        "function": write_function(writer, port.function, method, shapes),
    }
    if isinstance(port, ControlSignal):
        record |= control.write_signal(writer, port)
    return record


def _read_output_port(reader: Reader, record: Record) -> OutputPort:
    shared = {"name": record["name"], "function": read_function(reader, record["function"])}
    item = natural(record["item"])
    if "modulates" not in record:
        variable = record.get("sources") or (kw.OWNER_VALUE, item)
        return reader.define(OutputPort(variable=variable, **shared), record)
    signal = control.read_signal(reader, record, **shared)
    signal.item = item
    return reader.define(signal, record)


def write_projection(writer: Writer, projection: MappingProjection) -> Record:
    """A projection with its starting weights. The present ones are in the contexts."""
    what, shapes = f"backward_matrix of {projection!r}", [projection.shape]
    bias = projection.starts.get(kw.BIAS)
    for name, start in projection.starts.items():
        projection._checked(name, start.spec)  # It may have been edited in place.
    record = write_member(writer, projection)
    if isinstance(projection, ConvolutionProjection):
        record["geometry"] = {name: getattr(projection, name) for name in GEOMETRY}
    return record | {
        "sender": writer.id(projection.sender),
        "receiver": writer.id(projection.receiver),
        "matrix": _write_start(writer, projection),
        "bias": bias and writer.value(f"bias of {projection!r}", bias.spec),
        "entropy": projection.entropy,
        "transformation": write_function(writer, projection.transformation, APPLY, shapes),
        "backward_matrix": writer.value(what, projection.backward_matrix),
        "crossbar": write_part(writer, projection.crossbar),
    }


def read_projection(reader: Reader, record: Record) -> MappingProjection:
    """A projection between ports that have been read."""
    cls = reader.kind(MappingProjection, record)
    projection: MappingProjection = cls.__new__(cls)
    if isinstance(projection, ConvolutionProjection):
        projection._take_geometry(record["geometry"], record["name"])
    MappingProjection.__init__(
        projection,
        reader.component(record["sender"], OutputPort),
        reader.component(record["receiver"], InputPort),
        _read_start(reader, record["matrix"]),
        name=record["name"],
        bias=reader.value(record["bias"]),
        transformation=read_function(reader, record["transformation"]),
        backward_matrix=reader.value(record["backward_matrix"]),
    )
    projection.entropy = natural(record["entropy"])
    read_crossbar(reader, record.get("crossbar"), projection)
    return reader.define(projection, record)


def _write_start(writer: Writer, projection: MappingProjection) -> Any:
    spec, network = projection.spec, writer.network
    for kind, (cls, names) in _INITIALIZERS.items():
        if type(spec) is cls:
            return {"kind": kind, "settings": writer.values(spec, names)}
    if isinstance(spec, matrices.Initializer):
        # A user's own initializer is code, so what it draws is stored in its place.
        spec = projection.starting_weights(network.entropy(projection, network.root.seed))
    return writer.value(f"matrix of {projection!r}", spec)


def _read_start(reader: Reader, data: Any) -> Any:
    if not isinstance(data, dict) or "kind" not in data:
        return reader.value(data)
    cls, _ = _INITIALIZERS[checks.one_of("an initializer", data["kind"], _INITIALIZERS)]
    return cls(**data["settings"])
