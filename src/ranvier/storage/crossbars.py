"""Crossbars in a checkpoint: ranvier's parts by name, and a user's own device as IR."""

from collections.abc import Mapping, Sequence
from typing import Any

from ranvier import ir
from ranvier.component import Parameter
from ranvier.functions.crossbars import PulsedDevice
from ranvier.functions.crossbars.parts import Number, Part
from ranvier.ir import Program, serialize
from ranvier.storage import kinds
from ranvier.storage.records import Reader, Record, Writer


class RecordedDevice(PulsedDevice):
    """What a device of the user's own class becomes in a checkpoint. It keeps its parameters."""

    def __init__(
        self, specs: Mapping[str, Parameter], variations: Sequence[str], step: Program, **given: Any
    ) -> None:
        vars(self).update(specs=dict(specs), variations=tuple(variations), _step=step)
        for name, spec in specs.items():
            spec.name = name
        types = [ir.Type()] * (2 + len(self._signals()))
        if [x.type for x in (*step.inputs, *step.outputs)] != [*types, ir.Type()]:
            raise ValueError("the formula of a device does not fit its parameters")
        super().__init__(**given)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("specs", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.handle(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.specs:
            self.assign(name, value)
        else:
            super().__setattr__(name, value)

    def program(self) -> Program:
        """The formula as it was traced."""
        step: Program = vars(self)["_step"]
        return step


def write_part(writer: Writer, part: Part | None) -> Record | None:
    """A crossbar, or a part of one."""
    if part is None:
        return None
    kind, inner = kinds.name_of(type(part)), part.own_parts()
    options = [name for name in part.settings if name not in inner]
    record = writer.record(part, has_settings=False) | {
        "kind": kind or kinds.nearest_named(type(part)).__name__,
        "parts": {name: write_part(writer, each) for name, each in inner.items()},
    }
    if isinstance(part, PulsedDevice) and kind in (None, RecordedDevice.__name__):
        options = [*PulsedDevice.settings]  # Any others are part of the formula by now.
        specs = {n: [float(x) for x in (s.default, s.low, s.high)] for n, s in part.specs.items()}
        record |= {
            "kind": RecordedDevice.__name__,
            "specs": writer.value(f"the parameters of {part!r}", specs),
            "variations": list(part.variations),
            "program": serialize.to_data(part.program()),
        }
    return record | {"settings": writer.values(part, options)}


def read_crossbar(reader: Reader, record: Record | None, projection: Any) -> None:
    """Give a projection the crossbar of a record."""
    if record is not None:
        projection.crossbar = _made(reader, record)
        _define(reader, projection.crossbar, record)


def _made(reader: Reader, record: Record) -> Any:
    cls, given = reader.kind(Part, record), reader.values(record["settings"])
    given |= {name: _made(reader, part) for name, part in record["parts"].items()}
    if cls is RecordedDevice:
        specs: dict[str, Parameter] = {}
        for name, numbers in reader.value(record["specs"]).items():
            default, low, high = map(float, numbers)
            known = PulsedDevice.specs.get(name)
            is_same = known and (known.default, known.low, known.high) == (default, low, high)
            specs[str(name)] = known if known and is_same else Number(default, low, high)
        step = serialize.from_data(record["program"])
        return cls(specs, [*map(str, record["variations"])], step, **given)
    return cls(**given)


def _define(reader: Reader, part: Part, record: Record) -> None:
    """Owners keep copies of their parts, so only the last copies are what the record stands for."""
    reader.define(part, record)
    for name, inner in record["parts"].items():
        _define(reader, part.own_parts()[name], inner)
