"""Functions and losses in a checkpoint: ranvier's by name, and those of users as IR."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ranvier import checks, ir
from ranvier.component import Parameter, Scope
from ranvier.errors import FileError, TraceError
from ranvier.functions.base import Function
from ranvier.functions.custom import Chain, ColumnScaledChain, UserDefinedFunction
from ranvier.functions.distributions import Distribution
from ranvier.functions.losses import Criterion, Loss
from ranvier.functions.memory.table import MemoryFunction
from ranvier.functions.traced import Traced, Types
from ranvier.functions.untraced import Untraced
from ranvier.ir import Node, Type, serialize
from ranvier.storage import kinds, recorded
from ranvier.storage.recorded import RecordedDistribution, RecordedFunction, Recording
from ranvier.storage.records import Reader, Record, Writer

MINIBATCH_SIZES = (*range(1, 65), 100, 128, 200, 256, 500, 512, 1000, 1024)
"""A NumPy loss is stored for these, besides the sizes that were set or used."""

_CHAINS = (Chain, ColumnScaledChain)


def write_function(
    writer: Writer, function: Function | None, method: str, shapes: Sequence[ir.Shape]
) -> Record | None:
    """A function whose owner calls a method of it on tensors of some shapes."""
    if function is None:
        return None
    variables = [ir.placeholder(Type(shape)) for shape in shapes]
    if isinstance(function, Chain) and type(function) in _CHAINS:
        parts = []
        for part in function.functions:
            parts.append(write_function(writer, part, method, [x.shape for x in variables]))
            variables = recorded.call(part, method, variables, Scope())
        return {"kind": type(function).__name__, **writer.record(function), "functions": parts}
    if type(function) is UserDefinedFunction:
        for scope in _scopes(writer):
            recorded.call(function, method, variables, scope)
        return {
            "kind": "UserDefinedFunction",
            **writer.record(function),
            "forward": _write_traced(function.forward),
            "backward": function.backward and _write_traced(function.backward),
            "untraced": [_write_untraced(*entry) for entry in function._untraced.items()],
            "stateful_parameter": function.stateful_parameter,
        }
    kind = kinds.name_of(type(function))
    if kind is None or isinstance(function, RecordedFunction):
        return _write_recorded(writer, function, method, variables)
    record = writer.record(function, has_settings=False)
    inner = {
        name: write_function(writer, part, *_use_of(function, name, shapes))
        for name in function.settings
        if isinstance(part := getattr(function, name), Function)
    }
    settings = writer.values(function, [name for name in function.settings if name not in inner])
    return {"kind": kind, **record, "settings": settings} | ({"inner": inner} if inner else {})


def _use_of(
    function: Function, name: str, shapes: Sequence[ir.Shape]
) -> tuple[str, Sequence[ir.Shape]]:
    """The method that a function calls on one of its own, and the shapes that it gives that."""
    if isinstance(function, MemoryFunction):
        return recorded.APPLY, function._inner_use(name)
    return recorded.APPLY_TO_PORTS, shapes


def read_function(reader: Reader, record: Record | None) -> Any:
    """The function of a record."""
    if record is None:
        return None
    cls = reader.kind(Function, record)
    if cls in _CHAINS:
        parts = [read_function(reader, part) for part in record["functions"]]
        return reader.define(cls(parts), record)
    if issubclass(cls, RecordedFunction):
        return reader.define(_read_recorded(reader, cls, record), record)
    if cls is UserDefinedFunction:
        # The constructor wants code, which the stored programs then replace.
        stateful = record.get("stateful_parameter")
        function = UserDefinedFunction(
            abs, stateful_parameter=stateful, **reader.parameters(record)
        )
        function._untraced = dict(map(_read_untraced, record.get("untraced", ())))
        function.forward = _read_traced(record["forward"])
        function.backward = None if record["backward"] is None else _read_traced(record["backward"])
        return reader.define(function, record)
    inner = {name: read_function(reader, part) for name, part in record.get("inner", {}).items()}
    function = cls(**reader.parameters(record), **reader.values(record["settings"]), **inner)
    reader.define(function, record)
    for name, part in inner.items():  # A number as noise has taken the place of a distribution.
        setattr(function, name, part)
    return function


def _scopes(writer: Writer) -> list[Scope]:
    """Every way in which a function is traced: running and learning, with control and without."""
    control, scopes = writer.network.modulators, []
    for is_learning in (False, True):
        for modulators in ({}, control) if control else ({},):
            scopes.append(Scope(is_learning=is_learning))
            scopes[-1].modulators = modulators
    return scopes


def _write_traced(traced: Traced) -> Record:
    return {"name": traced.name, "programs": [*map(serialize.to_data, traced.programs.values())]}


def _read_traced(record: Record) -> Traced:
    traced = Traced(None, str(record["name"]))
    for program in map(serialize.from_data, record["programs"]):
        traced.programs[tuple(node.type for node in program.inputs)] = program
    return traced


def _write_untraced(arguments: Types, untraced: Untraced) -> Record:
    """Code that runs as Python leaves only its shapes, so a user must assign it again."""
    return {
        "arguments": [list(of.shape) for of in arguments],
        "results": [list(of.shape) for of in untraced.results],
        "reason": untraced.reason,
    }


def _read_untraced(record: Record) -> tuple[Types, Untraced]:
    arguments, results = (
        tuple(serialize.read_type([shape, ir.Kind.FLOAT]) for shape in record[key])
        for key in ("arguments", "results")
    )
    return arguments, Untraced(str(record["reason"]), results)


def _write_recorded(
    writer: Writer, function: Function, method: str, variables: Sequence[Node]
) -> Record:
    if isinstance(function, RecordedFunction):
        recordings = function.recordings
    else:
        calls = [[x] for x in variables] if method == recorded.APPLY else [variables]
        recordings = [
            recording
            for call in calls
            for recording in recorded.recordings(function, method, call, _scopes(writer))
        ]
    specs = {
        name: [float(spec.default), float(spec.low), float(spec.high)]
        for name, spec in function.specs.items()
    }
    cls = RecordedDistribution if isinstance(function, Distribution) else RecordedFunction
    return {
        "kind": cls.__name__,
        **writer.record(function, has_settings=False),
        "name": function.name,
        "specs": writer.value(f"the parameters of {function!r}", specs),
        "recordings": [
            {
                "method": recording.method,
                "is_learning": recording.is_learning,
                "parameters": list(recording.parameters),
                "program": serialize.to_data(recording.program),
            }
            for recording in recordings
        ],
    }


def _read_recorded(reader: Reader, cls: type[RecordedFunction], record: Record) -> Function:
    specs = {
        str(name): Parameter(*map(float, numbers))
        for name, numbers in reader.value(record["specs"]).items()
    }
    recordings = [
        Recording(
            checks.one_of("a recorded method", entry["method"], recorded.METHODS),
            checks.flag("is_learning", entry["is_learning"]),
            tuple(checks.one_of("a parameter", name, specs) for name in entry["parameters"]),
            serialize.from_data(entry["program"]),
        )
        for entry in record["recordings"]
    ]
    return cls(str(record["name"]), specs, recordings)


def write_loss(writer: Writer, criterion: Criterion, *, can_be_set: bool) -> Record:
    """A loss. Torch code leaves only its name, so a user must be able to set it again."""
    if criterion.traced is None:
        return {"kind": criterion.spec.name}
    # A copy, or writing a file would fix the values of the globals that the loss reads.
    network, traced = writer.network, copy.copy(criterion.traced)
    widths = {o.port.width for o in network.objectives if o.criterion is criterion}
    for graph in network.graphs:
        # A nested composition may also be trained by itself.
        widths |= {o.port.width for o in graph.objectives if o.criterion is criterion}
        if graph.criterion is criterion:
            widths |= {port.width for port in graph.output_ports}
    chosen = {getattr(graph, "minibatch_size", 1) for graph in network.graphs}
    for size in sorted({*MINIBATCH_SIZES, *(size for size in chosen if isinstance(size, int))}):
        for width in sorted(widths):
            with suppress(TraceError):
                traced(criterion.what, [ir.placeholder(Type((size, width))) for _ in range(2)])
    if not traced.programs and not can_be_set:
        raise FileError(
            f"{criterion.what} is {criterion!r}, which cannot be traced into data; write it in "
            "NumPy, or give it as loss_spec of an AutodiffComposition"
        )
    return {"kind": "traced", **_write_traced(traced)}


def read_loss(what: str, record: Record) -> Criterion:
    """The loss of a record."""
    kind = checks.one_of(what, record["kind"], (*Loss.__members__, "traced"))
    criterion = Criterion(what, Loss.__members__.get(kind, Loss.MSE))
    if kind == "traced":
        criterion.spec, criterion.traced = None, _read_traced(record)
    return criterion
