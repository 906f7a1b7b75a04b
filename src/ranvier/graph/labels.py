"""Labels: words that stand for the vectors of a port."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.ir import Array

Labels: TypeAlias = Mapping[str, Any]
"""The vectors of one port by label."""
Table: TypeAlias = Mapping[Any, Any]
"""The labels of a mechanism's first port, or those of several by their names or positions."""


def checked(what: str, table: object, ports: Sequence[Any]) -> dict[Any, Any]:
    """A copy of a table, if its labels fit the ports that they are for."""
    if not isinstance(table, Mapping):
        raise checks.refuse(what, "a dict of vectors by label, or of such dicts by port", table)
    if not _is_by_port(table):
        return _checked_labels(what, table, ports[0]) if table else {}
    by_key = {key: port for index, port in enumerate(ports) for key in (index, port.name)}
    for key in table.keys() - by_key.keys():
        raise checks.refuse(f"each key in {what}", f"one of {[*by_key]}", key)
    return {key: _checked_labels(what, labels, by_key[key]) for key, labels in table.items()}


def _checked_labels(what: str, labels: Labels, port: Any) -> dict[str, Any]:
    copied = {}
    for label, vector in labels.items():
        if not isinstance(label, str):
            raise checks.refuse(f"each label in {what}", "some text", label)
        array = checks.finite_array(f"{label!r} in {what}", vector)
        if array.size != port.width:
            raise checks.refuse(f"{label!r} in {what}", f"{port.width} numbers", vector)
        copied[label] = array.tolist()
    return copied


def _is_by_port(table: Table) -> bool:
    return bool(table) and all(isinstance(entry, Mapping) for entry in table.values())


def of_port(table: Table, name: str, index: int) -> Labels:
    """The labels in a table that are for one port."""
    if not _is_by_port(table):
        return {} if index else table
    labels: Labels = table.get(name, table.get(index, {}))
    return labels


def label_for(labels: Labels, vector: Array) -> Array | str:
    """The first label that stands for a vector, or else the vector."""
    fitting = (label for label, known in labels.items() if np.allclose(np.ravel(known), vector))
    return next(fitting, vector)


def spelt_out(data: Any, ports: Sequence[Any]) -> Any:
    """One trial or many for some ports, with vectors in the place of labels."""
    if not any(port._labels() for port in ports) or not _has_labels(data):
        return data
    trials = [data] if isinstance(data, str) or _is_one_trial(data, ports) else data
    return [_trial(trial, ports) for trial in trials]


def _is_row(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.ndim > 0 and data.dtype.kind in "OU"
    return isinstance(data, list | tuple)


def _has_labels(data: Any) -> bool:
    return isinstance(data, str) or (_is_row(data) and any(map(_has_labels, data)))


def _is_one_trial(data: Any, ports: Sequence[Any]) -> bool:
    """With several ports, a trial has several items, and an item at most one label."""
    is_labelled = (item for item in data if _has_labels(item))
    return len(ports) > 1 and all(isinstance(item, str) or len(item) == 1 for item in is_labelled)


def _trial(trial: Any, ports: Sequence[Any]) -> list[Array]:
    items = [trial] if len(ports) == 1 else trial
    if not isinstance(items, list | tuple | np.ndarray) or len(items) != len(ports):
        raise DataError(
            f"a trial for {[*ports]} must have a vector or a label for each, but it is "
            f"{checks.shown(trial)}"
        )
    return [_vector(item, port) for item, port in zip(items, ports, strict=True)]


def _vector(item: Any, port: Any) -> Array:
    while _is_row(item) and len(item) == 1:
        (item,) = item
    if isinstance(item, str):
        if item not in (labels := port._labels()):
            hint = checks.suggestion(item, labels)
            raise DataError(f"{port!r} has the labels {[*labels]}, and not {item!r}.{hint}")
        item = labels[item]
    return checks.real_array(f"the data for {port!r}", item, error=DataError).ravel()
