"""What every reader does: refuse a file that is missing or too large, and fail in one way."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ranvier.errors import FileError, MissingDependencyError


@contextmanager
def reading(path: Path, what: str, most_bytes: int) -> Iterator[None]:
    """Read a file as ``what``. Whatever goes wrong inside becomes a ``FileError`` that names it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is a directory" if path.is_dir() else "it is not a regular file")
        if not status.st_size:
            raise ValueError("it is empty")
        if status.st_size > most_bytes:
            raise ValueError(
                f"it is too large, with {status.st_size:,} bytes where the limit is {most_bytes:,}"
            )
        yield
    except MissingDependencyError:
        raise
    except Exception as error:
        raise FileError(f"{str(path)!r} cannot be read as {what}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    if isinstance(error, ValueError):
        return str(error)
    if type(error) is KeyError:
        return f"it is malformed, as {error} is missing"
    return f"it is malformed ({error})"
