"""Inputs and targets, from any of their formats to one table for each port."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Component, Slot
from ranvier.errors import DataError
from ranvier.graph.graph import Graph
from ranvier.graph.learning import TargetNode
from ranvier.graph.ports import Port
from ranvier.graph.shapes import trials_by_port
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, MASK, REWARD, STARTS, TARGET
from ranvier.training import columns

_KEYS = ("inputs", "targets", "epochs", *columns.NAMES)

Entry = tuple[Component, Sequence[Port], Any]
"""A key of the user's dict, the ports that it stands for, and its data."""


class Dataset(NamedTuple):
    """A table for each port, of ``size`` rows, or of one that serves for every trial."""

    tables: dict[Slot, Array]
    size: int
    columns: tuple[Slot, ...] = ()
    """The tables that hold one number a trial, and that a data set need not have."""

    @property
    def starts(self) -> Array | None:
        """Whether each trial starts a sequence, if the data comes in sequences."""
        return next((self.tables[slot] for slot in self.columns if slot.name == STARTS), None)

    def digest(self) -> int:
        """A checksum, which tells whether a later call has the same data."""
        checksum = 0
        for table in self.tables.values():
            checksum = zlib.crc32(table.data, checksum)
        return checksum

    def copy(self) -> Dataset:
        """The same trials, in tables that share no memory with the user's arrays."""
        return self._replace(tables={slot: table.copy() for slot, table in self.tables.items()})

    def head(self, size: int) -> Dataset:
        """The first trials."""
        tables = {slot: table[:size] for slot, table in self.tables.items()}
        return Dataset(tables, min(size, self.size), self.columns)


def joined(parts: Sequence[Dataset]) -> Dataset:
    """Data sets, one after another."""
    first = parts[0]
    if any(part.tables.keys() != first.tables.keys() for part in parts):
        raise DataError(
            "every trial must give the same targets, masks and rewards, but some differ"
        )
    if len(parts) == 1:
        return first

    def whole(part: Dataset, slot: Slot) -> Array:
        return np.broadcast_to(part.tables[slot], (part.size, part.tables[slot].shape[1]))

    tables = {slot: np.concatenate([whole(part, slot) for part in parts]) for slot in first.tables}
    return Dataset(tables, sum(part.size for part in parts), first.columns)


def as_stream(inputs: Any) -> Iterator[Any] | None:
    """The items of a generator or a generator function."""
    if callable(inputs):
        return inputs() if inspect.isgeneratorfunction(inputs) else None
    return inputs if hasattr(inputs, "__next__") else None


def require_fixed(inputs: object, why: str) -> None:
    """Refuse data that could not be read again."""
    if callable(inputs) or as_stream(inputs):
        raise DataError(f"{why}, so it cannot be a function or a generator")


def is_packed(inputs: object) -> bool:
    """Whether inputs are a dict that holds them under "inputs", perhaps with more beside."""
    return isinstance(inputs, dict) and "inputs" in inputs


def packed(inputs: Any, arguments: Mapping[str, object]) -> Any:
    """Inputs in one dict with the arguments of a call that hold a number for each trial."""
    beside = {name: arguments[name] for name in columns.NAMES if arguments.get(name) is not None}
    if isinstance(beside.get(columns.REWARDS), Component):
        del beside[columns.REWARDS]  # The network computes them.
    if not beside:
        return inputs
    name = next(iter(beside))
    if callable(inputs) or as_stream(inputs):
        raise DataError(f"with inputs from a function or generator, give {name!r} in its dicts")
    whole = inputs if is_packed(inputs) else {"inputs": inputs}
    if not whole.keys().isdisjoint(beside):
        raise DataError(f"{name} is given both in the dict of inputs and beside it; give it once")
    return {**whole, **beside}


def unpacked(inputs: Any, targets: Any) -> tuple[Any, Any, Any]:
    """Inputs, targets and epochs, from a dict that may hold all three."""
    if not is_packed(inputs):
        return inputs, targets, None
    for key in inputs:
        if key not in _KEYS:
            hint = checks.suggestion(key, _KEYS)
            raise DataError(f"a dict of training data may have {_KEYS}, but not {key!r}.{hint}")
    if targets is not None and "targets" in inputs:
        raise DataError(
            "targets are given both in the dict of inputs and beside it; give them once"
        )
    return inputs["inputs"], inputs.get("targets", targets), inputs.get("epochs")


def parse(
    network: Network,
    inputs: Any,
    targets: Any = None,
    *,
    is_learning: bool = False,
    numbers: range | None = None,
) -> Dataset:
    """The tables for a call. An input that is left out is its port's default variable.

    ``numbers`` are the trials that the data stands for, should it hold just one.
    """
    beside: Mapping[str, Any] = {}
    if is_packed(inputs):
        if not is_learning and (extra := {"targets", "epochs", *columns.NAMES[:2]} & {*inputs}):
            raise DataError(f"{extra.pop()!r} in the inputs is for learn(), not for run()")
        beside, (inputs, targets, _) = inputs, unpacked(inputs, targets)
    reader = _Reader(network, is_learning)
    entries: dict[str, list[Entry]] = {INPUT: [], TARGET: []}
    reader.collect(inputs, INPUT, entries)
    reader.collect(targets, TARGET, entries)
    for key, ports, data in entries[INPUT]:
        reader.store(key, ports, data, INPUT)
    trials = max(map(len, reader.tables.values()), default=1)
    if beside.get(columns.TARGET_MASK) is not None:
        reader.read_masks(beside[columns.TARGET_MASK])
    for key, ports, data in entries[TARGET]:
        reader.store(key, ports, reader.as_rows(key, ports, data, trials), TARGET)
    if is_learning:
        reader.require_targets(has_some=bool(entries[TARGET]))
    if beside:
        reader.read_columns(beside, numbers)
    return reader.dataset()


def slots_for(network: Network, data: Any, kind: str, *, is_learning: bool) -> list[Slot]:
    """The tables that some inputs or targets would fill."""
    entries: dict[str, list[Entry]] = {INPUT: [], TARGET: []}
    _Reader(network, is_learning).collect(data, kind, entries)
    return [Slot(port, name) for name in entries for _, ports, _ in entries[name] for port in ports]


def member_for(network: Network, key: object, kind: str = INPUT) -> Component:
    """What a key of the data stands for: itself, its copy, or the node that has it as its name."""
    if isinstance(key, Component):
        return network.own(key)
    if not isinstance(key, str):
        raise DataError(
            f"each key of the {kind}s must be a node or a port, but one is {checks.shown(key)}"
        )
    named = [member for member in network.lineage if member.name == key]
    named = [member for member in named if member is not network.root] or named
    if not named:
        ports = network.input_ports if kind == INPUT else network.taught
        named = [port for port in ports if port.is_called(key)]
    if len(named) != 1:
        hint = checks.suggestion(key, (member.name for member in network.mechanisms))
        raise DataError(
            f"the {kind}s name {key!r}, as {len(named)} nodes of {network.root!r} are called.{hint}"
        )
    return named[0]


class _Described:
    """The subject of an error, put into words only if there is one."""

    def __init__(self, kind: str, key: Component) -> None:
        self._kind, self._key = kind, key

    def __str__(self) -> str:
        return f"the {self._kind}s for {self._key!r}"


class _Reader:
    def __init__(self, network: Network, is_learning: bool) -> None:
        self.network, self.root = network, network.root
        self.taught = network.taught if is_learning else {}
        self.tables: dict[Slot, Array] = {}
        self.columns: dict[Slot, Array] = {}

    def collect(
        self, data: Any, kind: str, entries: dict[str, list[Entry]], holder: Component | None = None
    ) -> None:
        """Find the ports for each key of a dict, and of the dicts of nested compositions in it."""
        if isinstance(data, (dict, Mapping)):
            for key, value in data.items():
                if isinstance(key, TargetNode):
                    port = self.network.own(key.port)
                    # Data made for learning may also be run, and its targets change nothing then.
                    if self.taught or port not in self.network.taught:
                        entries[TARGET].append((key, self._ports(port, TARGET), value))
                    continue
                is_own = key in self.network.lineage
                member = key if is_own else member_for(self.network, key, kind)
                if isinstance(member, Graph):
                    self.collect(value, kind, entries, member)
                else:
                    entries[kind].append((member, self._ports(member, kind), value))
        elif data is not None:
            key = holder or self.root
            entries[kind].append((key, self._ports(key, kind), data))

    def _ports(self, key: Component, kind: str) -> Sequence[Port]:
        network = self.network
        by_key = network.inputs_by_key if kind == INPUT else network.targets_by_key
        ports = by_key.get(key) if kind == INPUT or self.taught else None
        if ports and (key is not self.root or len({port.owner for port in ports}) == 1):
            return ports
        takers = checks.shown(list({port.owner: None for port in by_key.get(self.root, ())}))
        if ports:
            raise DataError(f"{self.root!r} takes {kind}s for {takers}; give a dict by node")
        if kind == TARGET and not self.taught:
            raise DataError(f"{key!r} takes no targets here: they are for the ports learn() trains")
        where = "" if key.root in network.lineage else f" is not in {self.root!r}, so"
        raise DataError(f"{key!r}{where} takes no {kind}s; the nodes that do are {takers}")

    def store(self, key: Component, ports: Sequence[Port], data: Any, kind: str) -> None:
        widths = [port.width for port in ports]
        tables = trials_by_port(_Described(kind, key), data, widths, self.root.dtype)
        for port, table in zip(ports, tables, strict=True):
            if self.tables.setdefault(Slot(port, kind), table) is not table:
                raise DataError(f"{port!r} is given {kind}s twice; give them once")

    def as_rows(self, key: Component, ports: Sequence[Port], data: Any, trials: int) -> Any:
        """Targets with labels spelt out, and with nothing but zeros where they are masked."""
        if len(ports) == 1:
            if self.columns and (mask := self.columns.get(Slot(ports[0], MASK))) is not None:
                data = columns.without_masked(f"the targets for {key!r}", data, mask)
            if self.taught[ports[0]].criterion.takes_labels:
                return one_hot(key, data, ports[0].width, trials, self.root.dtype)
        return data

    def require_targets(self, has_some: bool) -> None:
        """Only a port that no gradient could train may go without."""
        is_optional = has_some or self.network.learns_locally
        for port in self.taught:
            is_needed = port.owner in self.network.downstream or not is_optional
            if is_needed and Slot(port, TARGET) not in self.tables:
                raise DataError(
                    f"{self.root!r} needs targets for {port!r}; give them as targets={{node: ...}}"
                )

    def read_masks(self, masks: Any) -> None:
        entries: dict[str, list[Entry]] = {TARGET: []}
        if isinstance(masks, Mapping):
            self.collect(masks, TARGET, entries)
        else:
            entries[TARGET].append((self.root, [o.port for o in self.network.objectives], masks))
        for key, ports, data in entries[TARGET]:
            table = columns.flags(f"the target_mask for {key!r}", data, self.root.dtype)
            self.columns |= {Slot(port, MASK): table for port in ports}

    def read_columns(self, beside: Mapping[str, Any], numbers: range | None) -> None:
        root, trials = self.root, max(map(len, self.tables.values()), default=1)
        if beside.get(columns.REWARDS) is not None:
            rewards = columns.numbers(columns.REWARDS, beside[columns.REWARDS], root.dtype)
            self.columns[Slot(root, REWARD)] = rewards
        if (starts := columns.sequence_starts(beside, trials, numbers, root.dtype)) is not None:
            self.columns[Slot(root, STARTS)] = starts

    def dataset(self) -> Dataset:
        given = self.tables | self.columns
        counts = set(map(len, given.values()))
        size = max(counts, default=1)
        if len(counts - {1}) > 1:
            short = next(slot for slot, table in given.items() if len(table) not in (1, size))
            long = next(slot for slot, table in given.items() if len(table) == size)
            raise DataError(
                f"the {short.name}s for {short.owner.root!r} have {len(given[short])} trials, but "
                f"the {long.name}s for {long.owner.root!r} have {size}; give as many for each"
            )
        # In one order, however they were given.
        tables = {}
        for port in self.network.input_ports:
            slot = Slot(port, INPUT)
            tables[slot] = given[slot] if slot in given else port.default[None]
        for taught in self.taught:
            if (slot := Slot(taught, TARGET)) in given:
                tables[slot] = given[slot]
        return Dataset(tables | self.columns, size, tuple(self.columns))


def one_hot(key: Component, data: Any, width: int, trials: int, dtype: str) -> Array:
    """Class labels as rows. Anything that is rows already comes back as it is."""
    what = f"the targets for {key!r}"
    array = checks.real_array(what, data, dtype, DataError)
    is_column = array.ndim <= 1 or (array.ndim == 2 and array.shape[1] == 1)
    with np.errstate(invalid="ignore"):
        is_one_row = array.shape == (width,) and (trials == 1 or (array % 1).any())
        if width == 1 or not is_column or is_one_row or not array.size:
            return array
        labels = array.ravel()
        is_class = (labels % 1 == 0) & (labels >= 0) & (labels < width)
    if not is_class.all():
        trial = int(is_class.argmin())
        raise DataError(
            f"{what} are labels, so must be whole numbers from 0 to {width - 1}, but trial "
            f"{trial} has {labels[trial]:g}"
        )
    rows = np.zeros((len(labels), width), dtype)
    rows[np.arange(len(labels)), labels.astype(np.intp)] = 1
    return rows
