"""The one reader of stored files: their limits, their containers, and their errors."""

import json
import math
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import safetensors

from ranvier import checks
from ranvier.errors import FileError, MissingDependencyError
from ranvier.ir import Array
from ranvier.storage.atomic import retrying
from ranvier.updates import rule


class Format(NamedTuple):
    """A kind of file: what errors call it, what marks it, its latest version and its limit."""

    title: str
    key: str
    version: int
    most_bytes: float


CHECKPOINT = Format("a checkpoint", "ranvier.checkpoint", 2, 8 << 30)
POPULATION = Format("the search of a population", "ranvier.particles.search", 1, math.inf)
SEARCH = Format("a search for rules", "ranvier.search", 2, 256 << 20)
FIT = Format("the progress of a fit", "ranvier.fit", 1, 1 << 30)
RULE = Format("a rule", rule.FORMAT, rule.VERSION, 4 << 20)

MOST_HEADER_BYTES = 32 << 20
"""Of the JSON in a safetensors file."""


@contextmanager
def reading(path: Path, title: str) -> Iterator[None]:
    """Turn whatever goes wrong inside into a ``FileError`` that names the file."""
    try:
        yield
    except MissingDependencyError:
        raise
    except Exception as error:
        raise FileError(f"{str(path)!r} cannot be read as {title}: {_reason(error)}") from error


def read_bytes(path: Path, most_bytes: int) -> bytes:
    """All of a regular file."""
    _check_file(path, most_bytes)
    return retrying(path.read_bytes)


def read_json(path: Path, kind: Format) -> dict[str, Any]:
    """The document in a text file or a pipe, which names its own format and version."""
    with retrying(lambda: path.open("rb")) as file:
        text = file.read(int(kind.most_bytes) + 1)
    _check_content(len(text), kind.most_bytes)
    document = _parse(text)
    if not isinstance(document, dict) or document.get("format") != kind.key:
        raise ValueError(f'it is JSON, but has no "format": "{kind.key}"')
    _check_version(document, kind)
    return document


def read_tensors(path: Path, kind: Format) -> tuple[dict[str, Any], dict[str, Array]]:
    """The document among the metadata of a safetensors file, and its arrays."""
    _check_file(path, kind.most_bytes)
    # While it is open here, Windows lets nobody replace it, so it can be opened again.
    with retrying(lambda: path.open("rb")) as file:
        _check_start(file.read(9))
        opened = safetensors.safe_open(path, "numpy")
    with opened as tensors:
        metadata, names = tensors.metadata() or {}, tensors.keys()
        if kind.key not in metadata:
            raise ValueError(f"it is a safetensors file, but has no {kind.key!r} in its metadata")
        document = _parse(metadata[kind.key])
        _check_version(document, kind)
        return document, {name: np.require(tensors.get_tensor(name), None, "W") for name in names}


def _check_start(start: bytes) -> None:
    if start.startswith(b"PK\x03\x04"):
        raise ValueError(
            "it is a zip archive. If it holds .pnl weights, use a composition's load()"
        )
    if start[8:] != b"{":
        raise ValueError("it is not in the safetensors format")
    check_header(start)


def check_header(data: bytes) -> None:
    """Refuse a safetensors file that starts by announcing too long a header."""
    check_size("its description", int.from_bytes(data[:8], "little"), MOST_HEADER_BYTES)


def check_size(part: str, size: int, most_bytes: float) -> None:
    """Refuse a file, or a part of one, that is over its limit."""
    if size > most_bytes:
        raise ValueError(f"{part} is too large, being over the limit of {most_bytes:,} bytes")


def _check_file(path: Path, most_bytes: float) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a directory" if path.is_dir() else "it is not a regular file")
    _check_content(status.st_size, most_bytes)


def _check_content(size: int, most_bytes: float) -> None:
    if not size:
        raise ValueError("it is empty")
    check_size("it", size, most_bytes)


def _check_version(document: dict[str, Any], kind: Format) -> None:
    if document["version"] not in range(1, kind.version + 1):
        raise ValueError(
            f"it has format version {checks.shown(document['version'])}, but this ranvier reads "
            f"up to version {kind.version}; upgrade ranvier"
        )


def _parse(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged, as its text is not JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {checks.shown(repeated)} twice")
    return found


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    if isinstance(error, safetensors.SafetensorError | BadZipFile | EOFError):
        return f"it is truncated or damaged ({error})"
    if isinstance(error, ValueError):
        return str(error)
    if type(error) is KeyError:
        return f"it is malformed, as {error} is missing"
    return f"it is malformed ({error})"
