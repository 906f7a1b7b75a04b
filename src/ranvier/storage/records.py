"""What all parts of a checkpoint share: numbered components, named arrays and tagged values."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from ranvier import checks
from ranvier.component import Component, Setting, Slot
from ranvier.errors import FileError
from ranvier.graph.conditions import AtRunStart, AtTrialStart, Condition, TimeScale
from ranvier.graph.conditions.order import CustomGraphStructureCondition, GraphStructureCondition
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.storage.kinds import Kinds, name_of, nearest_named
from ranvier.updates import Rule

C = TypeVar("C", bound=Component)

Record = dict[str, Any]


@functools.cache
def settings_of(cls: type) -> list[str]:
    """The names of a class's ``Setting`` attributes."""
    return [name for name in dir(cls) if isinstance(getattr(cls, name, None), Setting)]


def attributes_of(cls: type) -> list[str]:
    """The names that a class and its bases list in ``checkpointed``."""
    return [name for base in cls.__mro__[::-1] for name in vars(base).get("checkpointed", ())]


def natural(value: object) -> int:
    """A count or a seed from a file."""
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"it has {checks.shown(value)} in the place of a whole number")
    return value


class Writer:
    """Turns the values of one network into JSON and arrays."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.arrays: dict[str, Array] = {}
        self.described: dict[Component, None] = {}
        """The components that have a record, in order."""
        self._ids: dict[Component, int] = {}

    def id(self, component: Component) -> int:
        """The number by which records refer to a component."""
        return self._ids.setdefault(component, len(self._ids))

    def ids(self, components: Any) -> list[int]:
        """The numbers of those of some components that are still in the network."""
        return [self.id(part) for part in components if self.holds(part)]

    def holds(self, component: Component) -> bool:
        """Whether a component is part of the network."""
        return component.root in self.network.lineage

    def record(self, component: Component, *, has_settings: bool = True) -> Record:
        """What every component has: a number, parameters and settings."""
        self.described[component] = None
        names = settings_of(nearest_named(type(component))) if has_settings else []
        for name, array in component.declared.items():
            component.specs[name].check(component, array)  # It may have been edited in place.
        # A setting may show one context's own value, which that context stores.
        shared = {name: vars(component)[name] for name in names}
        return {
            "id": self.id(component),
            "identity": component.identity,
            "parameters": {name: self.array(array) for name, array in component.declared.items()},
            "settings": {n: self.value(f"{n} of {component!r}", x) for n, x in shared.items()},
        }

    def check_closed(self) -> None:
        """Refuse a record that refers to something which has none."""
        for component in self._ids.keys() - self.described.keys():
            raise FileError(
                f"a condition, control signal or attribute refers to {component!r}, which is not "
                f"part of {self.network.root!r}; remove that reference, or add what it refers to"
            )

    def array(self, array: Any) -> str:
        """The name under which an array goes into the file."""
        name, array = str(len(self.arrays)), np.asarray(array, order="C")
        wide = {"i": np.int64, "u": np.int64, "b": np.bool_}.get(array.dtype.kind, np.float64)
        self.arrays[name] = array if array.dtype == np.float32 else array.astype(wide, copy=False)
        return name

    def slot(self, slot: Slot) -> list[Any]:
        """A slot, as its owner, name and item."""
        return [self.id(slot.owner), slot.name, slot.item]

    def values(self, owner: object, names: Any) -> Record:
        """Some attributes by name."""
        return {name: self.value(f"{name} of {owner!r}", getattr(owner, name)) for name in names}

    def value(self, what: str, value: Any) -> Any:
        """A value as JSON. One that JSON lacks becomes a dict of one tag."""
        match value:
            case None | bool():
                return value
            case np.generic():
                return self.value(what, value.item())
            case str():
                return str(value)
            case int():
                return int(value)
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case list():
                return [self.value(what, item) for item in value]
            case tuple():
                return {"tuple": self.value(what, list(value))}
            case Mapping():
                return {"dict": self.value(what, [list(pair) for pair in value.items()])}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self.array(value)}
            case Component():
                return {"component": self.id(value)}
            case Rule():
                return {"rule": value.to_dict()}
            case TimeScale():
                return {"time_scale": value.name}
            case Condition() | GraphStructureCondition():
                return {"condition": self._condition(value)}
        raise FileError(
            f"{what} is {checks.shown(value)}, but only numbers, text, arrays, rules, conditions, "
            "parts of the composition, and lists or dicts of them can be stored"
        )

    def _condition(self, condition: Any) -> Record:
        """A condition is made again as ``kind(*arguments, **settings)``."""
        kind = name_of(type(condition))
        is_structural = isinstance(condition, GraphStructureCondition)
        is_data = dataclasses.is_dataclass(condition) or is_structural
        if kind is None or not is_data or isinstance(condition, CustomGraphStructureCondition):
            raise FileError(f"the condition {condition!r} is code; build it from those of ranvier")
        if is_structural:
            nodes, options = [*condition.nodes], condition.options
            settings = {name: self.value(kind, value) for name, value in options.items()}
            record = {"arguments": self.value(kind, nodes), "settings": settings}
            return {"kind": kind, "is_structural": True, **record}
        if isinstance(condition, AtTrialStart | AtRunStart):
            return {"kind": kind, "settings": {}}
        names = [field.name for field in dataclasses.fields(condition)]
        if getattr(condition, "time_scale", ...) is None:
            names.remove("time_scale")
        if names[:1] not in (["conditions"], ["dependencies"]):
            return {"kind": kind, "settings": self.values(condition, names)}
        record = {"kind": kind, "arguments": self.value(kind, [*getattr(condition, names[0])])}
        return record | ({"settings": self.values(condition, names[1:])} if names[1:] else {})


class Reader:
    """The inverse of ``Writer``. Every value goes through the checks that a user's would."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays, self._components = dict(arrays), dict[int, Component]()
        self._kinds: dict[type, Kinds] = {}

    def kind(self, base: type, record: Record) -> Any:
        """The subclass that a record names."""
        if base not in self._kinds:
            self._kinds[base] = Kinds(base)
        return self._kinds[base][record["kind"]]

    def define(self, component: C, record: Record) -> C:
        """Make a component the one that a record stands for, with its parameters."""
        if self._components.setdefault(record["id"], component) is not component:
            raise ValueError(f"two of its parts have the number {record['id']}")
        component.identity = natural(record["identity"])
        for name, array in record["parameters"].items():
            known = checks.one_of(f"a parameter of {component!r}", name, component.specs)
            # One that was an input of the program stays so at its default, as the same program.
            component.specs[known].vary(component)
            component.assign(known, self.array(array))
        return component

    def configure(self, component: C, record: Record) -> C:
        """Give a component the settings of its record."""
        self.set_values(component, record["settings"], settings_of(cast(type, type(component))))
        return component

    def parameters(self, record: Record) -> dict[str, Any]:
        """The parameters of a record, for a constructor. ``define`` uses them up."""
        return {name: self._arrays[array] for name, array in record["parameters"].items()}

    def component(self, number: int, kind: type[C]) -> C:
        """The component with some number, which must have been defined."""
        found = self._components.get(number)
        if not isinstance(found, kind):
            raise ValueError(f"its part {checks.shown(number)} is not a {kind.__name__}")
        return found

    def components(self, numbers: list[int], kind: type[C]) -> list[C]:
        """Several components."""
        return [self.component(number, kind) for number in numbers]

    def array(self, name: str) -> Array:
        """An array. Each has one use, so a small file cannot stand for much memory."""
        if name not in self._arrays:
            raise ValueError(f"its array {checks.shown(name)} is missing")
        return self._arrays.pop(name)

    def slot(self, data: list[Any]) -> Slot:
        """A slot."""
        owner, name, item = data
        if not isinstance(name, str) or type(item) is not int:
            raise ValueError(f"{checks.shown(data)} is not the address of an array")
        return Slot(self.component(owner, Component), name, item)

    def set_values(self, owner: object, values: Record, allowed: list[str]) -> None:
        """Set some attributes. One that the record lacks keeps its default."""
        for name, value in values.items():
            if name not in allowed:
                raise ValueError(
                    f"{owner!r} has the unknown setting {checks.shown(name)}; upgrade ranvier"
                )
            setattr(owner, name, self.value(value))

    def values(self, values: Record) -> Record:
        """Some values by name."""
        return {name: self.value(value) for name, value in values.items()}

    def value(self, data: Any) -> Any:
        """A value from JSON."""
        match data:
            case list():
                return [self.value(item) for item in data]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.value(items))
            case {"dict": pairs}:
                return dict(self.value(pairs))
            case {"array": name}:
                return self.array(name)
            case {"component": number}:
                return self.component(number, Component)
            case {"rule": rule}:
                return Rule.from_dict(rule)
            case {"condition": record}:
                arguments = self.value(record.get("arguments", []))
                settings = self.values(record.get("settings", {}))
                base = GraphStructureCondition if "is_structural" in record else Condition
                return self.kind(base, record)(*arguments, **settings)
            case {"time_scale": name}:
                return TimeScale[name]
            case dict():
                raise ValueError(f"it has a value of an unknown kind, {checks.shown(data)}")
        return data
