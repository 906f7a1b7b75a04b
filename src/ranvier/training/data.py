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
from ranvier.graph.convolution import flattened
from ranvier.graph.graph import Graph
from ranvier.graph.labels import spelt_out
from ranvier.graph.ports import Port
from ranvier.graph.shapes import trials_by_port
from ranvier.graph.targets import Outlet, TargetNode
from ranvier.ir import Array
from ranvier.lowering.losses import LABELLED
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, MASK, REWARD, STARTS, TARGET
from ranvier.training import columns, frames
from ranvier.training.targets import are_labels, counted, filled, is_vector, one_hot, without_masked

_KEYS = ("inputs", "targets", "epochs", *columns.NAMES)

Entry = tuple[Component, Sequence[Port], Any]
"""A key of the user's dict, the ports that it stands for, and its data."""


class Dataset(NamedTuple):
    """A table for each port, of ``size`` rows, or of one that serves for every trial."""

    tables: dict[Slot, Array]
    size: int
    columns: tuple[Slot, ...] = ()
    """The tables that hold one number a trial, and that a data set need not have."""
    names: frames.ColumnNames = frames.NO_NAMES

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
        return self._replace(tables=tables, size=min(size, self.size))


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
    names: frames.ColumnNames = {}
    for part in (part for part in parts if part.names):
        frames.compare_columns(names, part.names)
        names = {**part.names, **names}
    return Dataset(tables, sum(part.size for part in parts), first.columns, names)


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
    if callable(inputs) or as_stream(inputs):
        name = next(iter(beside))
        raise DataError(f"with inputs from a function or generator, give {name!r} in its dicts")
    whole = inputs if is_packed(inputs) else {"inputs": inputs}
    for name in (name for name in beside if name in whole):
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
        reader.store(key, ports, data, INPUT, spelt_out(data, ports))
    trials = max(map(len, reader.tables.values()), default=1)
    if beside.get(columns.TARGET_MASK) is not None:
        reader.read_masks(beside[columns.TARGET_MASK])
    for key, ports, data in entries[TARGET]:
        rows = reader.as_rows(key, ports, spelt_out(data, ports), trials)
        reader.store(key, ports, data, TARGET, rows)
        for port in ports:
            reader.check_targets(port, is_part=numbers is not None)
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
    if not named:
        hint = checks.suggestion(key, (member.name for member in network.mechanisms))
        raise DataError(f"{network.root!r} has no node named {key!r}, a key of the {kind}s.{hint}")
    if len(named) > 1:
        raise DataError(
            f"the {kind}s name {key!r}, but {len(named)} nodes of {network.root!r} have that name; "
            "use the node itself as the key"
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
        self.names: dict[Slot, frames.Names] = {}
        self.indexes = frames.Indexes()
        self.labelled: set[Port] = set()

    def collect(
        self, data: Any, kind: str, entries: dict[str, list[Entry]], holder: Component | None = None
    ) -> None:
        """Find the ports for each key of a dict, and of the dicts of nested compositions in it."""
        if isinstance(data, (dict, Mapping)):
            for key, value in data.items():
                if isinstance(
                    stand_in := key.owner if isinstance(key, Outlet) else key, TargetNode
                ):
                    port = self.network.own(stand_in.port)
                    # Data made for learning may also be run, and its targets change nothing then.
                    if self.taught or port not in self.network.taught:
                        entries[TARGET].append((key, self._ports(port, TARGET), value))
                    continue
                is_own = key in self.network.lineage
                member = key if is_own else member_for(self.network, key, kind)
                if isinstance(member, Graph):
                    self.collect(value, kind, entries, member)
                elif kind == TARGET and INPUT in entries and (node := self._rewarded(member)):
                    entries[INPUT].append((node, self._ports(node, INPUT), value))
                else:
                    entries[kind].append((member, self._ports(member, kind), value))
        elif data is not None:
            key = holder or self.root
            entries[kind].append((key, self._ports(key, kind), data))

    def _rewarded(self, key: Component) -> Any:
        """The node that takes the target of a reinforcement or TD pathway, if a key names it."""
        for node in self.network.rewarded:
            if key.root is node or key in (node.port, node.port.owner):
                return node
        return None

    def _ports(self, key: Component, kind: str) -> Sequence[Port]:
        network = self.network
        by_key = network.inputs_by_key if kind == INPUT else network.targets_by_key
        ports = by_key.get(key) if kind == INPUT or self.taught else None
        # Inputs need no dict if they all go to one node, which may be a nested composition.
        depth = 1 if kind == INPUT else -1
        nodes = {(*network.lineage[port.owner], port.owner)[depth] for port in ports or ()}
        if ports and (key is not self.root or len(nodes) == 1):
            return ports
        takers = checks.shown(list({port.owner: None for port in by_key.get(self.root, ())}))
        if ports:
            raise DataError(f"{self.root!r} takes {kind}s for {takers}; give a dict by node")
        if kind == TARGET and not self.taught:
            raise DataError(f"{key!r} takes no targets here: they are for the ports learn() trains")
        where = "" if key.root in network.lineage else f" is not in {self.root!r}, so"
        raise DataError(f"{key!r}{where} takes no {kind}s; the nodes that do are {takers}")

    def store(self, key: Component, ports: Sequence[Port], data: Any, kind: str, rows: Any) -> None:
        """Keep the tables of some rows, and the labels of the data that they were made from."""
        what, widths = _Described(kind, key), [port.width for port in ports]
        tables = trials_by_port(what, flattened(what, ports, rows), widths, self.root.dtype)
        for port, table in zip(ports, tables, strict=True):
            if self.tables.setdefault(Slot(port, kind), table) is not table:
                raise DataError(f"{port!r} is given {kind}s twice; give them once")
        self.indexes.compare(what, data, len(tables[0]))
        if names := frames.column_names(what, data, len(tables[0])):
            self.names[Slot(ports[0], kind)] = names

    def as_rows(self, key: Component, ports: Sequence[Port], data: Any, trials: int) -> Any:
        """Targets with labels spelt out, and with nothing but zeros where they are masked."""
        what, port, mask = _Described(TARGET, key), ports[0], self._shared_mask(ports)
        if len(ports) > 1:
            if mask is None or len(mask) == len(ports):  # Then the data may be one trial.
                return data
            is_ragged = len({port.width for port in ports}) > 1
            return filled(data, mask) if is_ragged else without_masked(what, data, mask)
        criterion = self.taught[port].criterion
        if mask is not None:
            # One row that serves for all trials may be as long as the mask.
            is_one_row = len(mask) > 1 and is_vector(data, port.width)
            if is_one_row and criterion.takes_labels:
                array = checks.real_array(what, data, self.root.dtype, DataError)
                is_one_row = not are_labels(array, port.width, trials)
            data = data if is_one_row else without_masked(what, data, mask)
        if not criterion.takes_labels:
            return data
        array = checks.real_array(what, data, self.root.dtype, DataError)
        if not are_labels(array, port.width, trials):
            return array
        self.labelled.add(port)
        return one_hot(what, array, port.width, criterion)

    def _shared_mask(self, ports: Sequence[Port]) -> Array | None:
        """The mask of some ports, if they all have the same."""
        first, *others = (self.columns.get(Slot(port, MASK)) for port in ports)
        return first if all(other is first for other in others) else None

    def check_targets(self, port: Port, *, is_part: bool) -> None:
        """Warn of targets that the loss cannot have, and mask the labels that it ignores.

        The parts of a stream must all have the same tables, so each gets a mask if any might.
        """
        criterion, table = self.taught[port].criterion, self.tables[Slot(port, TARGET)]
        mask = self.columns.get(Slot(port, MASK))
        if doubt := criterion.doubt(table, mask):
            checks.warn(f"the targets for {port.owner!r} do not suit {criterion!r}: {doubt}")
        is_labelled = port in self.labelled
        if is_labelled and criterion.weighs_classes:
            self.columns[Slot(port, LABELLED)] = np.ones((1, 1), table.dtype)
        if (is_labelled or criterion.needs_labels) and criterion.ignored_labels():
            is_counted = counted(table, criterion)
            mask = np.ones((1, 1), table.dtype) if mask is None else mask
            can_join = len(mask) == len(table) or 1 in (len(mask), len(table))
            if can_join and (is_part or not is_counted.all()):
                self.columns[Slot(port, MASK)] = mask * is_counted

    def require_targets(self, has_some: bool) -> None:
        """Only a port that no gradient could train may go without."""
        for node in self.network.rewarded:
            if Slot(node.input_port, INPUT) not in self.tables:
                raise DataError(
                    f"{self.root!r} needs targets for {node.port!r}; give them as "
                    "targets={node: ...}"
                )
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
            what = f"the target_mask for {key!r}"
            table = columns.flags(what, data, self.root.dtype)
            self.indexes.compare(what, data, len(table))
            self.columns |= {Slot(port, MASK): table for port in ports}

    def read_columns(self, beside: Mapping[str, Any], numbers: range | None) -> None:
        root, trials = self.root, max(map(len, self.tables.values()), default=1)
        if beside.get(columns.REWARDS) is not None:
            rewards = columns.numbers(columns.REWARDS, beside[columns.REWARDS], root.dtype)
            self.columns[Slot(root, REWARD)] = rewards
            self.indexes.compare(columns.REWARDS, beside[columns.REWARDS], len(rewards))
        if (starts := columns.sequence_starts(beside, trials, numbers, root.dtype)) is not None:
            self.columns[Slot(root, STARTS)] = starts
            given = beside.get(columns.SEQUENCE_STARTS)
            self.indexes.compare(columns.SEQUENCE_STARTS, given, len(starts))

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
        if self.names:
            # A nested composition may have been trained alone. The outermost has the last word.
            graphs = reversed(self.network.graphs)
            known = {slot: names for g in graphs for slot, names in g.column_names.items()}
            frames.compare_columns(known, self.names)
        return Dataset(tables | self.columns, size, tuple(self.columns), self.names)
