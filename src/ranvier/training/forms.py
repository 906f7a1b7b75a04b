"""Data with the keys and sizes of some that was parsed before, which is quicker to read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Component, Slot
from ranvier.errors import DataError
from ranvier.ir import Array, Shape
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, TARGET
from ranvier.training import data

_PLAIN = frozenset((np.ndarray, list, tuple, float, int))


class _Route(NamedTuple):
    """The table that one item of the data becomes."""

    slot: Slot
    shape: Shape
    takes_labels: bool
    spelling: Shape = ()
    """The shape in which its numbers came, which may lack axes of length one."""

    def numbers(self, item: Any, trials: int, dtype: str) -> Array:
        if self.takes_labels:
            return data.one_hot(self.slot.owner, item, self.shape[1], trials, dtype)
        return checks.real_array("data", item, dtype, DataError)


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
        if not _PLAIN.issuperset(map(type, items)):
            return None
        inputs, targets, _ = data.unpacked(inputs, targets)
        routes = []
        for kind, part in (*_parts(INPUT, inputs), *_parts(TARGET, targets)):
            # A name may come to stand for another node.
            if type(part) is dict and not all(isinstance(key, Component) for key in part):
                return None
            slots = data.slots_for(network, part, kind, is_learning=is_learning)
            if len(slots) != 1:
                return None
            (slot,) = slots
            takes_labels = slot.name == TARGET and network.taught[slot.owner].criterion.takes_labels
            routes.append(_Route(slot, tables[slot].shape, takes_labels))
        if len({route.slot for route in routes}) != len(items):
            return None
        trials = max((r.shape[0] for r in routes if r.slot.name == INPUT), default=1)
        dtype, spelled = network.root.dtype, []
        for route, item in zip(routes, items, strict=True):
            numbers = route.numbers(item, trials, dtype)
            if numbers.size != tables[route.slot].size:
                return None
            spelled.append(route._replace(spelling=numbers.shape))
        return cls(keys, spelled, trials, dtype)

    def read(self, inputs: Any, targets: Any) -> dict[Slot, Array] | None:
        """The tables of more data, or None if it has another form or anything wrong with it."""
        keys, items = _opened(inputs, targets)
        if not _PLAIN.issuperset(map(type, items)) or keys != self.keys:
            return None
        tables = {}
        try:
            for route, item in zip(self.routes, items, strict=True):
                numbers = route.numbers(item, self.trials, self.dtype)
                if numbers.shape != route.spelling or not checks.is_finite(numbers):
                    return None
                tables[route.slot] = numbers.reshape(route.shape)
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
