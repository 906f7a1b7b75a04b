"""Take the numbers out of lists, masked arrays, tensors, pandas objects and sparse matrices.

Containers are told apart by their methods, so none of their libraries is imported.
"""

import numbers
import re
from collections.abc import Collection, Iterable, ValuesView
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LISTS = frozenset((list, tuple))
_BARE = _LISTS | {np.ndarray, float, int}


def plain_array(value: Any, dtype: str) -> NDArray[Any] | None:
    """An array or lists of bare numbers as floats, or None if they may carry a mask or labels."""
    kind = type(value)
    if kind is np.ndarray and value.dtype == dtype:
        return np.asarray(value, order="C")
    if kind not in _BARE:
        return None
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    if kind in _LISTS and array.ndim > 1 and not _are_bare(value, array.ndim - 1):
        return None
    return as_floats(array, dtype)


def _are_bare(rows: Collection[Any], depth: int) -> bool:
    """Whether NumPy loses nothing of some rows, which are nested so deep."""
    kinds = set(map(type, rows))
    if not kinds <= _BARE and any(hasattr(k, "filled") or hasattr(k, "isna") for k in kinds):
        return False
    if depth == 1 or kinds.isdisjoint(_LISTS):
        return True
    return _are_bare([item for row in rows if type(row) in _LISTS for item in row], depth - 1)


def as_floats(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Real numbers in C order and in some precision. Those too large for it become infinite."""
    if dtype == "float64" and array.itemsize <= 8:
        return np.asarray(array, dtype, order="C")
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype, order="C")


class NoNumberError(ValueError):
    """An entry that is no real number. Each container around it adds to its position."""

    def __init__(self, entry: object) -> None:
        self.entry = entry.item() if isinstance(entry, np.str_ | np.bytes_) else entry
        self.position: list[int] = []


def unwrapped(value: Any, hidden: list[float], *, is_row: bool = False) -> NDArray[Any]:
    """The real numbers in any container. ``hidden`` collects those that masked rows hide."""
    if isinstance(value, list | tuple | ValuesView):
        return _stacked(value, hidden)
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and not value.dtype.names:
        gaps = np.broadcast_to(value.mask, value.shape)
        if not is_row or not value.ndim:
            return np.where(gaps, np.nan, unwrapped(np.ma.filled(value, 0), hidden))
        # Rows with gaps were accepted by the first release, so they get only a warning.
        row = unwrapped(np.asarray(value), hidden)
        hidden += row[gaps][:1].tolist()
        return row
    array = _dense(value)
    if array.dtype.kind in "biuf" or np.can_cast(array.dtype, float):
        return array
    if array.ndim:
        return _stacked(array, hidden)
    if _is_real(type(entry := array[()])):
        return np.asarray(float(entry))
    raise NoNumberError(entry)


def _is_real(kind: type) -> bool:
    # NumPy counts its durations as integers.
    return kind is not np.timedelta64 and issubclass(kind, numbers.Real | Decimal | np.bool_)


def _stacked(rows: Iterable[Any], hidden: list[float]) -> NDArray[Any]:
    rows = list(rows)
    if all(map(_is_real, set(map(type, rows)))):
        return np.array(rows, float)
    arrays, first = [], None
    for position, row in enumerate(rows):
        try:
            arrays.append(unwrapped(row, hidden, is_row=True))
        except NoNumberError as error:
            error.position.insert(0, position)
            # One word in a file makes its whole column text, and that word is the cause.
            if not _spells_number(error.entry):
                raise
            first = first or error
    if first:
        raise first
    return np.array(arrays)


def _spells_number(entry: object) -> bool:
    return isinstance(entry, str) and re.fullmatch(r"[-+.\deE ]*\d[. ]*", entry) is not None


def _dense(value: Any) -> NDArray[Any]:
    """A tensor, a pandas object, a sparse matrix or anything else as an array of any type."""
    kind = type(value)  # A frame has its columns as attributes too.
    if hasattr(kind, "detach"):
        tensor = value.detach().cpu().to_dense()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        value = (tensor.float() if is_narrow else tensor).numpy(force=True)
    elif hasattr(kind, "to_numpy") and hasattr(kind, "isna"):
        array = np.asarray(value)
        value = np.where(np.asarray(value.isna()), np.nan, array) if array.dtype == "O" else array
    elif hasattr(kind, "toarray"):
        value = value.toarray()
    return np.asarray(value)
