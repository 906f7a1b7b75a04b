"""Training data as a list of dicts, each of which is one sequence with a target at its end."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.graph.learning import as_batch_size
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, TARGET
from ranvier.training import data
from ranvier.training.columns import SEQUENCE_STARTS, TARGET_MASK
from ranvier.training.settings import Arguments

Items = Sequence[Mapping[Any, Any]]

BY_SEQUENCE = "results by sequence"
"""Among a call's arguments: only the last trial of each sequence gives a result."""


def is_listed(inputs: object) -> bool:
    """Whether inputs are a list of dicts."""
    items = inputs if isinstance(inputs, list | tuple) else ()
    return len(items) > 0 and all(isinstance(item, Mapping) for item in items)


def for_learning(
    network: Network, items: Items, targets: Any, arguments: Arguments
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One training set, and the arguments under which it trains a sequence at a time.

    Dicts of one trial each are ordinary trials, except in ``full_sequence_mode``.
    """
    if targets is not None and not (is_listed(targets) and len(targets) == len(items)):
        raise DataError(
            f"the inputs are a list of {len(items)} dicts, so targets must be such a list too; "
            "or put each target in its dict, under a target node"
        )
    pairs = zip(items, targets or [None] * len(items), strict=True)
    parts = [data.parse(network, item, target, is_learning=True) for item, target in pairs]
    if arguments["num_trials"] is not None:
        count = checks.count("num_trials", arguments["num_trials"])
        parts = [parts[number % len(parts)] for number in range(count)]
    whole, lengths = data.joined(parts), [part.size for part in parts]
    for column in whole.columns:
        raise DataError(
            f"a list of dicts cannot have a column of {column.name!r}, as this loss asks for; give "
            f"arrays, with {SEQUENCE_STARTS} and {TARGET_MASK}"
        )
    training_set: dict[str, Any] = {
        key: {slot.owner: table for slot, table in whole.tables.items() if slot.name == kind}
        for key, kind in (("inputs", INPUT), ("targets", TARGET))
    }
    arguments = {**arguments, "num_trials": None}
    if max(lengths) == 1 and not getattr(network.root, "full_sequence_mode", False):
        return training_set, arguments
    ends = np.isin(np.arange(1, whole.size + 1), np.cumsum(lengths))
    training_set[SEQUENCE_STARTS] = np.roll(ends, 1)
    if network.objectives:
        training_set[TARGET_MASK] = ends
    if arguments["sequences_per_minibatch"] is None:
        given = arguments.pop("minibatch_size")
        size = as_batch_size(
            "minibatch_size", network.root.minibatch_size if given is None else given
        )
        arguments["sequences_per_minibatch"] = len(parts) if isinstance(size, str) else size
    return training_set, {**arguments, BY_SEQUENCE: True}


def last_trials(order: Array, sequences: int) -> Array:
    """Of (steps, minibatch) patterns, those that end a sequence, with -1 in all other places."""
    rows = order.reshape(len(order), sequences, -1)
    is_last = np.arange(rows.shape[-1]) == (rows >= 0).sum(-1, keepdims=True) - 1
    return np.where(is_last, rows, -1).reshape(order.shape)
