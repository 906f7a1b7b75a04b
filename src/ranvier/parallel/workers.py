"""One way to spread tasks over threads or a cluster."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Generic, Self, TypeAlias, TypeVar

from ranvier import checks
from ranvier.parallel.threads import Listener, Threads

if TYPE_CHECKING:
    from distributed import Client

    from ranvier.parallel.cluster import Cluster

DaskClient: TypeAlias = "Client | None"
"""A client of a Dask cluster, or None for threads."""

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


def check_executor(executor: object) -> None:
    """Refuse anything but None, which means threads, or a Dask client."""
    # Whoever has a client has imported its package.
    distributed = sys.modules.get("distributed")
    if executor is not None and not (distributed and isinstance(executor, distributed.Client)):
        wanted = "None for threads, or a distributed.Client (pip install distributed)"
        raise checks.refuse("executor", wanted, executor)


class Workers(Generic[S]):
    """Workers that all hold the same data, until the ``with`` block ends.

    Threads share the very object. Each worker of a cluster unpickles it once and keeps it for all
    tasks, so it may cache compiled code. A task must change nothing that another task sees: one
    whose worker dies is run again. A long task should call ``pulse`` now and then.
    """

    def __init__(self, shared: S, executor: DaskClient = None) -> None:
        check_executor(executor)
        self._workers: Threads | Cluster
        if executor is None:
            self._workers = Threads(shared)
        else:
            from ranvier.parallel import cluster

            self._workers = cluster.Cluster(shared, executor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()

    @property
    def size(self) -> int:
        """How many tasks run at once."""
        return self._workers.size

    def shares(self, count: int, multiple: int = 1) -> list[slice]:
        """Runs of ``count`` items, a few for each worker, that start at multiples of a number."""
        size = self.size
        length = multiple * max(1, -(-count // (multiple * (4 * size if size > 1 else 1))))
        return [slice(start, min(start + length, count)) for start in range(0, count, length)]

    def each(
        self,
        function: Callable[[S, T], R],
        tasks: Iterable[T],
        receive: Callable[[int, R], None],
        report: Listener | None = None,
    ) -> None:
        """Call ``receive(position, function(shared, task))`` in this thread, as tasks finish.

        ``report`` hears how many tasks are done, fractions included. The first error of a task is
        raised here, and like Ctrl-C it stops the others.
        """
        arrivals = self._workers.completed(function, list(tasks), report or (lambda done: None))
        with closing(arrivals):
            for position, result in arrivals:
                receive(position, result)

    def map(
        self, function: Callable[[S, T], R], tasks: Iterable[T], report: Listener | None = None
    ) -> list[R]:
        """``function(shared, task)`` for each task, in order."""
        results: dict[int, R] = {}
        self.each(function, tasks, results.__setitem__, report)
        return [results[position] for position in range(len(results))]
