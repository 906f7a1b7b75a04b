"""Short calls in a loop. What does not depend on the numbers in the data is worked out once."""

from enum import Enum
from numbers import Number
from types import NoneType, NotImplementedType
from typing import Any, NamedTuple

import numpy as np

from ranvier.component import Component
from ranvier.graph.conditions import Condition
from ranvier.keywords import DEFAULT_LEARNING_RATE
from ranvier.training.callbacks import NO_CALLBACKS
from ranvier.training.calls import Call
from ranvier.training.data import Dataset
from ranvier.training.forms import Form
from ranvier.training.runtime import Runtime
from ranvier.training.settings import Arguments
from ranvier.training.sources import Source

# Arguments that mean what they meant before for as long as they compare equal.
_UNCHANGING = (NoneType, NotImplementedType, Number, str, Enum, Component, Condition)
_DICT = "a dict of"

# Stands for a table that the next call brings.
_ABSENT = np.empty(0)


class Key(NamedTuple):
    """All that a call depends on, apart from its data and its context."""

    edits: int
    device: str
    types: list[type]
    """These are compared first: False equals 0 but is another rate, and arrays give no flag."""
    values: list[Any]


class _Entry(NamedTuple):
    key: Key
    form: Form
    call: Call


def key_of(runtime: Runtime, arguments: Arguments) -> Key:
    """The key of a call that is given all of its arguments, always in the same order."""
    values = [*arguments.values()]
    if dict in (types := [*map(type, values)]):
        # A dict is written out, since it may be edited between calls.
        values = [x for v in values for x in ([_DICT, *v, *v.values()] if type(v) is dict else [v])]
        types = [*map(type, values)]
    return Key(runtime.graph._version.edits, runtime.device, types, values)


def recall(runtime: Runtime, key: Key, inputs: Any, targets: Any, *, learns: bool) -> Call | None:
    """The call before, on new data, if that is all that differs and nothing is wrong with it."""
    entry: _Entry | None = runtime.calls.get(learns)
    if entry is None or entry.key != key or (tables := entry.form.read(inputs, targets)) is None:
        return None
    _, settings, source, _, loop, sampler = entry.call
    defaults, size, columns, _ = source.dataset
    first = Source(Dataset(defaults | tables, size, columns), *source[1:])
    return Call(runtime, settings, first, (), loop, sampler)


def remember(call: Call, key: Key, inputs: Any, targets: Any) -> None:
    """Keep a call without its data, if more data of the same form could take its place."""
    runtime, settings, source, _, loop, _ = call
    runtime.calls.pop(settings.learns, None)
    if loop is None or source.is_streamed or settings.callbacks is not NO_CALLBACKS:
        return
    is_plain = all(issubclass(kind, _UNCHANGING) for kind in set(key.types))
    if not is_plain or settings.starts or settings.cycle_values or _has_named_rates(call):
        return
    dataset, network = source.dataset, loop.plan.network
    if form := Form.of(network, inputs, targets, dataset.tables, is_learning=settings.learns):
        tables = dataset.tables | {route.slot: _ABSENT for route in form.routes}
        # A sampler holds on to the order that it has written out, so long data gets a new one.
        is_one_step = source.trials == loop.plan.request.batch and not settings.shuffles
        sampler = source.sampler(settings, 0) if is_one_step else None
        source = source._replace(data=dataset._replace(tables=tables))
        call = call._replace(first=source, rest=(), sampler=sampler)
        runtime.calls[settings.learns] = _Entry(key, form, call)


def _has_named_rates(call: Call) -> bool:
    """A name may come to stand for another projection with no edit that counts."""
    graphs = call.runtime.network.graphs if call.settings.learns else ()
    keys = [*call.settings.rates, *(key for graph in graphs for key in graph.rates)]
    return any(isinstance(key, str) and key != DEFAULT_LEARNING_RATE for key in keys)
