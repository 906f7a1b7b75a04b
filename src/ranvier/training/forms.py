"""Data with the keys and sizes of some that was parsed before, which is quicker to read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ranvier import checks
from ranvier.component import Component, Slot
from ranvier.containers import plain_array
from ranvier.errors import DataError
from ranvier.functions.losses import Criterion
from ranvier.ir import Array, Shape
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, MASK, TARGET
from ranvier.training import data
from ranvier.training.targets import are_labels, counted, one_hot


class _Route(NamedTuple):
    """The table that one item of the data becomes."""

    slot: Slot
    shape: Shape
    spelling: Shape
    """The shape in which its numbers came, which may lack axes of length one."""
    criterion: Criterion | None
    """The loss, if these are targets."""
    has_labels: bool

    def table(self, item: Any, trials: int, dtype: str) -> Array | None:
        """The table for an item, or None if parsing it in full would give more or say something."""
        _, shape, spelling, criterion, has_labels = self
        array = plain_array(item, dtype)
        if array is None or array.shape != spelling or not checks.is_finite(array):
            return None
        if criterion is None:
            return array.reshape(shape)
        if criterion.takes_labels and are_labels(array, shape[1], trials) != has_labels:
            return None
        if has_labels:
            table = one_hot("labels", array, shape[1], criterion)
        elif criterion.doubt(table := array.reshape(shape)):
            return None
        can_ignore = (has_labels or criterion.needs_labels) and criterion.ignored_labels()
        return None if can_ignore and not counted(table, criterion).all() else table


class Form(NamedTuple):
    """The keys of some data, and the table that each stands for."""

    keys: list[object]
    routes: list[_Route]
    trials: int
    dtype: str

    @classmethod
    def of(
        cls,
        network: Network,
        inputs: Any,
        targets: Any,
        tables: Mapping[Slot, Array],
        *,
        is_learning: bool,
    ) -> Form | None:
        """The form of data that gave these tables, if each item is plain numbers for one port."""
        keys, items = _opened(inputs, targets)
        dtype = network.root.dtype
        arrays = [array for x in items if (array := plain_array(x, dtype)) is not None]
        masks = (table for slot, table in tables.items() if slot.name == MASK)
        if len(arrays) != len(items) or not all(mask.all() for mask in masks):
            return None
        inputs, targets, _ = data.unpacked(inputs, targets)
        slots = []
        for kind, part in (*_parts(INPUT, inputs), *_parts(TARGET, targets)):
            # A name may come to stand for another node.
            if type(part) is dict and not all(isinstance(key, Component) for key in part):
                return None
            found = data.slots_for(network, part, kind, is_learning=is_learning)
            if len(found) != 1:
                return None
            slots += found
        if len(set(slots)) != len(items):
            return None
        trials = max((len(tables[slot]) for slot in slots if slot.name == INPUT), default=1)
        routes = []
        for slot, array in zip(slots, arrays, strict=True):
            shape = tables[slot].shape
            criterion = network.taught[slot.owner].criterion if slot.name == TARGET else None
            takes_labels = criterion is not None and criterion.takes_labels
            has_labels = takes_labels and are_labels(array, shape[1], trials)
            routes.append(_Route(slot, shape, array.shape, criterion, has_labels))
        return cls(keys, routes, trials, dtype)

    def read(self, inputs: Any, targets: Any) -> dict[Slot, Array] | None:
        """The tables of more data, or None if it has another form or anything wrong with it."""
        keys, items = _opened(inputs, targets)
        if len(items) != len(self.routes) or keys != self.keys:
            return None
        tables = {}
        try:
            for route, item in zip(self.routes, items, strict=True):
                if (table := route.table(item, self.trials, self.dtype)) is None:
                    return None
                tables[route.slot] = table
        except DataError:
            return None  # Parsing it in full gives the better message.
        return tables


def _parts(kind: str, given: Any) -> list[tuple[str, Any]]:
    """Inputs or targets, one item at a time."""
    if type(given) is dict:
        return [(kind, {key: item}) for key, item in given.items()]
    return [] if given is None else [(kind, given)]


def _opened(inputs: Any, targets: Any) -> tuple[list[object], list[Any]]:
    """All that shapes some data, and its items. What no form may have becomes an item of None."""
    keys: list[object] = []
    items: list[Any] = []
    if type(inputs) is dict and "inputs" in inputs:
        epochs = inputs.get("epochs", 1)
        if type(epochs) is not int or not inputs.keys() <= {"inputs", "targets", "epochs"}:
            return keys, [None]
        keys += [[*inputs], targets is None, epochs]
        inputs, targets = inputs["inputs"], inputs.get("targets", targets)
    for given in (inputs, targets):
        if type(given) is dict:
            keys.append([*given])
            items += given.values()
        elif given is None:
            keys.append(None)
        else:
            keys.append(())
            items.append(given)
    return keys, items
