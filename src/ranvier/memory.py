"""Refuse work that cannot fit in memory, before any of it is allocated."""

from decimal import Decimal

from ranvier import cgroups
from ranvier.errors import RanvierError

_ALWAYS_FITS = 16 << 20
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


class TooLargeError(RanvierError, MemoryError):
    """A request needs more memory than there is."""


def available_memory() -> int:
    """The bytes that this process can still get without swapping, within its job's limit."""
    import psutil

    free = min(psutil.virtual_memory().available, cgroups.memory_left())
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        free = (
            free if limit == psutil.RLIM_INFINITY else min(free, limit - process.memory_info().vms)
        )
    return max(0, int(free))


def require_memory(what: str, size: int, advice: str) -> None:
    """Raise unless there is room for ``size`` bytes. The advice says how to need fewer."""
    if size > _ALWAYS_FITS and size > (free := available_memory()):
        raise TooLargeError(
            f"{what} needs {_shown(size)} of memory, but {_shown(free)} is available; {advice}"
        )


def _shown(size: int) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{Decimal(int(size)) / 1024**power:.4g} {_UNITS[power]}"
