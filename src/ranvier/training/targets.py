"""Targets as a loss takes them: class labels as rows, and nothing at masked trials."""

from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.functions.losses import Criterion
from ranvier.ir import Array


def filled(data: Any, mask: Array) -> Any:
    """Targets with a copy of another trial at each masked one, which may have held anything."""
    array = np.asarray(data) if hasattr(data, "iloc") else data
    if type(array) is np.ndarray and array.dtype == "O":
        data = array.tolist()
    is_taught = mask.ravel() != 0
    if not isinstance(data, list | tuple) or len(data) != len(mask) or not is_taught.any():
        return data
    other = data[int(is_taught.argmax())]
    return [row if is_kept else other for row, is_kept in zip(data, is_taught, strict=True)]


def without_masked(what: object, data: Any, mask: Array) -> Array:
    """Targets with zeros at the masked trials, where they may have been NaN or no class at all."""
    array = checks.real_array(what, filled(data, mask), mask.dtype.name, DataError)
    if len(mask) == 1:
        return array if mask.item() else np.zeros_like(array)
    if array.shape[:1] != (len(mask),):
        return array
    return np.where(mask.reshape(-1, *(1,) * (array.ndim - 1)) != 0, array, 0)


def is_vector(data: Any, width: int) -> bool:
    """Whether some data is one flat row of a port that has several units."""
    if isinstance(data, list | tuple):
        return 1 < width == len(data) and all(map(np.isscalar, data))
    return width > 1 and getattr(data, "shape", None) == (width,) and data.dtype != "O"


def are_labels(array: Array, width: int, trials: int) -> bool:
    """Whether the targets of a loss over classes are labels, and not rows."""
    is_column = array.shape[1:] in ((), (1,), (1, 1))
    if width == 1 or not is_column or not array.size:
        return False
    if array.shape != (width,):
        return True
    return trials > 1 and not (np.isfinite(array) & (array != np.floor(array))).any()


def one_hot(what: object, labels: Array, width: int, criterion: Criterion) -> Array:
    """Class labels as rows. A label that the loss ignores need be no class, and is then zeros."""
    labels = labels.ravel()
    rows = labels[:, None] == np.arange(width)
    if np.count_nonzero(rows) < len(labels):
        is_known = rows.any(1) | np.isin(labels, criterion.ignored_labels())
        if not is_known.all():
            trial = int(is_known.argmin())
            raise DataError(
                f"{what} are labels, so must be whole numbers from 0 to {width - 1}, but trial "
                f"{trial} has {labels[trial]:g}"
            )
    return np.asarray(rows, labels.dtype)


def counted(table: Array, criterion: Criterion) -> Array:
    """Whether each one-hot row has a class that the loss does not ignore, as (trials, 1)."""
    ignored = [label for label in criterion.ignored_labels() if 0 <= label < table.shape[1]]
    return np.asarray((np.delete(table, ignored, 1) if ignored else table).any(1, keepdims=True))
