"""The limits that Linux's control groups set for this process, as under SLURM or in a container.

A limit may sit on any ancestor of the process's own group: SLURM limits the job, and runs a task
three groups below it. Dask and joblib read one group alone, so neither can serve here.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# The files of the limit and the usage, and the prefix of totals in memory.stat: version 2, then 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
# A group has no such file, or the file says "max".
_NO_LIMIT = (OSError, ValueError)


@functools.cache
def cpu_limit(process: Path = _PROCESS) -> float:
    """How many cores' worth of time the process may use, rounded up. It may be infinite."""
    limit = math.inf
    for group in _groups(process, "cpu"):
        for names in _CPU_FILES:
            with suppress(*_NO_LIMIT):
                quota, period = (int(word) for name in names for word in _words(group / name))
                if quota > 0:
                    limit = min(limit, math.ceil(quota / period))
    return limit


def memory_left(process: Path = _PROCESS) -> float:
    """The bytes that can still be taken before a group reaches its limit. It may be infinite."""
    left = math.inf
    for group in _groups(process, "memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(*_NO_LIMIT):
                limit = int((group / limit_file).read_bytes())
                usage = int((group / usage_file).read_bytes())
                left = min(left, limit - usage + _cached(group, prefix))
    return left


def _cached(group: Path, prefix: str) -> int:
    """The bytes of cached files, which count as used, but which the kernel frees on demand."""
    words = _words(group / "memory.stat")
    sizes = dict(zip(words[::2], words[1::2], strict=False))
    return sum(int(sizes.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The directories of the process's group for a controller, and of all its visible ancestors."""
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind in own and (kind == "cgroup2" or controller in options):
            # A container may see only a subtree, whose root is named in the mount.
            root, directory = map(_unescaped, mount[3:5])
            if own[kind].is_relative_to(root) and ".." not in own[kind].parts:
                below = own[kind].relative_to(root)
                yield from (Path(directory, part) for part in (below, *below.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []


def _words(path: Path) -> list[str]:
    return " ".join(_lines(path)).split()
