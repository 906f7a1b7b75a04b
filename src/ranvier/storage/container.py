"""The checkpoint as a file: safetensors, with one JSON document among its metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ranvier import checks
from ranvier.errors import FileError
from ranvier.ir import Array
from ranvier.storage.atomic import write_atomically

KEY = "ranvier.checkpoint"
VERSION = 2

MOST_BYTES = 8 << 30
MOST_HEADER_BYTES = 32 << 20

_DTYPES = ("F64", "F32", "I64", "BOOL")


def write(path: Path, content: Mapping[str, Any], arrays: dict[str, Array]) -> None:
    """Write a description, and the arrays that it names."""
    document = {"version": VERSION, "checksum": _checksum(content, arrays), "content": content}
    try:
        _limit(
            "arrays", sum(array.nbytes for array in arrays.values()), MOST_BYTES - MOST_HEADER_BYTES
        )
        data = safetensors.numpy.save(arrays, {KEY: _compact(document)})
        _limit("description", int.from_bytes(data[:8], "little"), MOST_HEADER_BYTES)
    except (ValueError, safetensors.SafetensorError) as error:
        raise FileError(f"{str(path)!r} cannot be written: {error}") from None
    write_atomically(path, data)


def read(path: Path) -> tuple[int, dict[str, Any], dict[str, Array]]:
    """The format version, the description and the arrays. Call it within ``reading``."""
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"PK\x03\x04"):
        raise ValueError(
            "it is a zip archive. If it holds .pnl weights, use a composition's load()"
        )
    if start[8:] != b"{":
        raise ValueError("it is not in the safetensors format")
    _limit("description", int.from_bytes(start[:8], "little"), MOST_HEADER_BYTES)
    try:
        with safetensors.safe_open(path, "numpy") as tensors:
            document = _document(tensors.metadata() or {})
            names = tensors.keys()
            if any(tensors.get_slice(name).get_dtype() not in _DTYPES for name in names):
                raise ValueError("it holds an array of an unknown type")
            arrays = {name: np.require(tensors.get_tensor(name), None, "W") for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None
    if document["checksum"] != _checksum(document["content"], arrays):
        raise ValueError("it is damaged, as its contents do not match their checksum")
    return document["version"], document["content"], arrays


def _document(metadata: Mapping[str, str]) -> Any:
    if KEY not in metadata:
        raise ValueError("it is a safetensors file, but not one that checkpoint() wrote")
    try:
        document = json.loads(metadata[KEY])
    except json.JSONDecodeError as error:
        raise ValueError(f"its description is damaged ({error})") from None
    if document["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"it has format version {checks.shown(document['version'])}, but this ranvier reads "
            f"up to version {VERSION}; upgrade ranvier"
        )
    return document


def _limit(part: str, size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"it is too large, with {size:,} bytes of {part} where {most:,} may be")


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(content: object, arrays: Mapping[str, Array]) -> int:
    checksum = zlib.crc32(_compact(content).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(_compact([name, array.dtype.name, array.shape]).encode(), checksum)
        checksum = zlib.crc32(array.ravel().data, checksum)
    return checksum
