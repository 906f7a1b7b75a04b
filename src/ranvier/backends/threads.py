"""How many threads the process may use, and how many of them are left for one program."""

import os
from contextvars import ContextVar

from ranvier import cgroups, checks

MOST_THREADS = 1024

is_alone = ContextVar("is_alone", default=False)
"""Whether this thread must start no work on others, because its peers have taken the cores."""

_chosen: int | None = None


def set_num_threads(count: int | None) -> None:
    """Choose how many threads large networks, sweeps, populations, simulations and searches use.

    The number changes no result, and compiles nothing.

    Args:
        count: The most threads that work at once. None means one for each core that the process
            may use.
    """
    global _chosen
    if count is not None and checks.whole("the number of threads", count) > MOST_THREADS:
        raise checks.refuse("the number of threads", f"at most {MOST_THREADS}", count)
    _chosen = None if count is None else int(count)


def get_num_threads() -> int:
    """How many threads large networks, sweeps, populations, simulations and searches use."""
    return _chosen or cores()


def cores() -> int:
    """How many cores this thread may run on, within any quota of its job or container."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(count or 1, cgroups.cpu_limit()))


def threads_for_program() -> int:
    """How many threads may share one call. They wait for each other, so each needs a core."""
    return 1 if _chosen == 1 or is_alone.get() else min(_chosen or MOST_THREADS, cores())
