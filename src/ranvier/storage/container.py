"""The checkpoint as a file: safetensors, with one JSON document among its metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ranvier.errors import FileError
from ranvier.ir import Array
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import (
    CHECKPOINT,
    MOST_HEADER_BYTES,
    check_header,
    check_size,
    read_tensors,
)

_DTYPES = ("float64", "float32", "int64", "bool")


def write(path: Path, content: Mapping[str, Any], arrays: dict[str, Array]) -> None:
    """Write a description, and the arrays that it names."""
    checksum = _checksum(content, arrays)
    document = {"version": CHECKPOINT.version, "checksum": checksum, "content": content}
    try:
        size = sum(array.nbytes for array in arrays.values())
        check_size("its data", size, CHECKPOINT.most_bytes - MOST_HEADER_BYTES)
        data = safetensors.numpy.save(arrays, {CHECKPOINT.key: _compact(document)})
        check_header(data)
    except (ValueError, safetensors.SafetensorError) as error:
        raise FileError(f"{str(path)!r} cannot be written: {error}") from None
    write_atomically(path, data)


def read(path: Path) -> tuple[int, dict[str, Any], dict[str, Array]]:
    """The format version, the description and the arrays. Call it within ``reading``."""
    document, arrays = read_tensors(path, CHECKPOINT)
    if any(array.dtype.name not in _DTYPES for array in arrays.values()):
        raise ValueError("it holds an array of an unknown type")
    if document["checksum"] != _checksum(document["content"], arrays):
        raise ValueError("it is damaged, as its contents do not match their checksum")
    return document["version"], document["content"], arrays


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(content: object, arrays: Mapping[str, Array]) -> int:
    checksum = zlib.crc32(_compact(content).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(_compact([name, array.dtype.name, array.shape]).encode(), checksum)
        checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum
