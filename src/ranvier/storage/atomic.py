"""Write a file so that it is always either the old one or the whole new one."""

import os
import re
import secrets
import shutil
from pathlib import Path

from ranvier import checks
from ranvier.errors import FileError

PathLike = str | os.PathLike[str]


def as_path(what: str, path: object) -> Path:
    """A path that a user gave."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise FileError(f"{what} must be a str or a Path, but it is {checks.shown(path)}")
    return Path(path).expanduser()


def as_file_name(name: str) -> str:
    """A composition's name, which is any text, as part of a file's name in one directory."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)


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
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"{str(path)!r} cannot be written: {reason}") from None
