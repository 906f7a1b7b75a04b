"""Write a file so that it is always either the old one or the whole new one."""

import os
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ranvier import checks
from ranvier.errors import FileError

PathLike = str | os.PathLike[str]
T = TypeVar("T")

# Windows refuses to replace a file that is open, and to open one that is being replaced. Virus
# scanners and indexers open every new file for a moment. These pauses add up to two seconds.
_PAUSES = (0.001, 0.01, *[0.05] * 40) if sys.platform == "win32" else ()


def as_path(what: str, path: object) -> Path:
    """A path that a user gave."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise FileError(f"{what} must be a str or a Path, but it is {checks.shown(path)}")
    return Path(path).expanduser()


def as_file_name(name: str) -> str:
    """A composition's name, which is any text, as part of a file's name in one directory."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)


def retrying(action: Callable[[], T]) -> T:
    """Act on a file. On Windows, wait briefly for other programs to let go of it."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def write_atomically(path: Path, data: bytes) -> None:
    """Write beside the file, then rename. A link is followed, and permissions are kept."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            # Renaming would put a file in the place of a pipe or a device.
            raise ValueError("it is a directory" if target.is_dir() else "it is not a regular file")
        temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, temporary)
            retrying(lambda: temporary.replace(target))
        except BaseException:
            _discard(temporary)
            raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        if _PAUSES and isinstance(error, PermissionError):
            reason = f"{reason}; close any program that has it open, or choose another path"
        raise FileError(f"{str(path)!r} cannot be written: {reason}") from None


def _discard(path: Path) -> None:
    """Delete a file if that is possible. A failure must not hide the error that led here."""
    with suppress(OSError):
        path.chmod(stat.S_IWRITE)  # Windows deletes no read-only file.
    with suppress(OSError):
        retrying(path.unlink)
