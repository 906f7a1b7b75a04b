"""Read data in any of the shapes that users give it, as one table of trials for each port."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.ir import Array


def trials_by_port(
    what: object, data: Any, widths: Sequence[int], dtype: str = "float64"
) -> list[Array]:
    """Finite arrays of (trials, width), from one trial or many."""
    if len(widths) > 1 and len(set(widths)) > 1:
        columns = _ragged_columns(what, data, widths)
        return [
            trials_by_port(f"port {port} of {what}", column, [width], dtype)[0]
            for port, (column, width) in enumerate(zip(columns, widths, strict=True))
        ]
    array = checks.real_array(what, data, dtype, DataError)
    ports, width = len(widths), widths[0]
    if not array.size:
        raise DataError(f"{what} must have at least one trial, but it is empty")
    if ports > 1 or array.shape[1:] != (width,):
        _require_shape(what, array, ports, width)
        array = array.reshape(-1, ports * width)
    if not checks.is_finite(array):
        trial, place = np.argwhere(~np.isfinite(array))[0]
        column = f" (column {data.columns[place]!r})" if _is_frame(data, array) else ""
        raise DataError(
            f"{what} must be finite in {array.dtype}, but trial {trial} has "
            f"{array[trial, place]} at unit {place % width}{column}; NaN, infinity and missing or "
            "masked values cannot be used"
        )
    return [array] if ports == 1 else [part.copy() for part in np.split(array, ports, axis=1)]


def _is_frame(data: Any, array: Array) -> bool:
    return hasattr(data, "iloc") and data.shape == array.shape


def _require_shape(what: object, array: Array, ports: int, width: int) -> None:
    # Axes of one port or one unit may be left out, and so may the axis of trials.
    usual = (width,) if ports == 1 else (ports, width)
    spellings: list[tuple[int, ...]] = [usual, (ports, width)]
    if width == 1:
        spellings.append(usual[:-1])
    if ports > 1:  # Each port's vector may come as the variable of a mechanism would.
        spellings.append((ports, 1, width))
    if array.shape not in spellings and array.shape[1:] not in spellings:
        raise DataError(
            f"{what} must have the shape (trials, {', '.join(map(str, usual))}), or be one such "
            f"trial, but its shape is {array.shape}"
        )


def _ragged_columns(what: object, data: Any, widths: Sequence[int]) -> Sequence[Any]:
    if hasattr(data, "iloc"):
        data = data.to_numpy()  # Going through a frame gives the names of its columns.
    try:
        trials = [data] if _is_one_trial(data, widths) else data
        if set(map(len, trials)) == {len(widths)}:
            return list(zip(*trials, strict=True))
    except TypeError:
        pass  # Something in it has no length.
    raise DataError(
        f"{what} must have, for each trial, vectors of the widths {list(widths)}, "
        f"but it is {checks.shown(data)}"
    )


def _is_one_trial(data: Any, widths: Sequence[int]) -> bool:
    try:
        sizes = (math.prod(np.shape(item)) for item in data)
        return len(data) == len(widths) and [*sizes] == [*widths]
    except ValueError:  # An item is ragged itself, so it is a whole trial.
        return False
