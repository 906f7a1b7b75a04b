"""Arrays from nested lists whose items may differ in length, as the values of ports may."""

from typing import Any

import numpy as np

from ranvier import checks
from ranvier.ir import Array

__all__ = ["convert_all_elements_to_np_array", "convert_to_np_array"]


def convert_all_elements_to_np_array(
    arr: Any, cast_from: type | None = None, cast_to: type | None = None
) -> Array:
    """Convert nested lists to an array. Where items differ in shape, it is an array of arrays.

    Args:
        arr: A number, an array, or lists and tuples of those at any depth.
        cast_from: A type whose elements are converted, or None to convert none.
        cast_to: The type that they are converted to.
    """
    if cast_from is not None and isinstance(arr, cast_from):
        return np.asarray(arr, cast_to)
    is_nested = isinstance(arr, list | tuple) or (isinstance(arr, np.ndarray) and arr.ndim > 0)
    if not is_nested:
        return np.asarray(arr)
    items = [convert_all_elements_to_np_array(item, cast_from, cast_to) for item in arr]
    if len({item.shape for item in items}) > 1:
        return np.fromiter(items, object, len(items))
    return np.stack(items) if items else np.asarray(arr)


def convert_to_np_array(value: Any, dimension: int | None = None) -> Array:
    """Convert a ``value`` to an array, as ``convert_all_elements_to_np_array`` does.

    It gets at least ``dimension`` axes, which is 1, 2 or None. Vectors of several widths count as
    2.
    """
    checks.one_of("dimension", dimension, (None, 1, 2))
    array = convert_all_elements_to_np_array(value)
    is_ragged = array.dtype == object and array.ndim == 1
    return array if is_ragged else np.array(array, ndmin=dimension or 0)
