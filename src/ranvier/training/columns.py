"""Training data with one number a trial: masks for targets, rewards, and starts of sequences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.graph.shapes import trials_by_port
from ranvier.ir import Array

TARGET_MASK, REWARDS = "target_mask", "rewards"
SEQUENCE_STARTS, SEQUENCE_LENGTH = "sequence_starts", "sequence_length"

NAMES = (TARGET_MASK, REWARDS, SEQUENCE_STARTS, SEQUENCE_LENGTH)
"""Each is an argument of ``learn``, and may also be a key beside "inputs" in a dict."""


def numbers(what: str, data: object, dtype: str) -> Array:
    """A table of (trials, 1)."""
    return trials_by_port(what, data, [1], dtype)[0]


def flags(what: str, data: object, dtype: str) -> Array:
    """A table of (trials, 1) that holds zeros and ones."""
    table = numbers(what, data, dtype)
    if ((table != 0) & (table != 1)).any():
        raise DataError(f"{what} must be True or False for each trial, not {checks.shown(data)}")
    return table


def sequence_starts(
    given: Mapping[str, Any], trials: int, stands_for: range | None, dtype: str
) -> Array | None:
    """The trials before which all state is reset, if the data comes in sequences."""
    starts, length = given.get(SEQUENCE_STARTS), given.get(SEQUENCE_LENGTH)
    if length is None:
        return None if starts is None else flags(SEQUENCE_STARTS, starts, dtype)
    if starts is not None:
        raise DataError(f"{SEQUENCE_STARTS} and {SEQUENCE_LENGTH} say the same; give one of them")
    length = checks.count(SEQUENCE_LENGTH, length)
    if trials == 1 and stands_for is not None:
        return np.asarray(np.array(stands_for[:length])[:, None] % length == 0, dtype)
    if trials % length:
        raise DataError(
            f"{trials} trials are no whole number of sequences of {length}; for sequences of "
            f"unequal length, give {SEQUENCE_STARTS}"
        )
    return np.asarray(np.arange(trials)[:, None] % length == 0, dtype)
