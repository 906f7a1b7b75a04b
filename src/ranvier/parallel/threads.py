"""Tasks on this process's threads. Native code releases the GIL, so they run side by side."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from ranvier.backends.threads import get_num_threads as get_num_threads
from ranvier.backends.threads import is_alone
from ranvier.backends.threads import set_num_threads as set_num_threads

Listener = Callable[[float], None]
Completed = Generator[tuple[int, Any], None, None]

POLL_SECONDS = 0.1
"""How long the caller waits for tasks before it reports progress."""

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def pulse(fraction: float) -> None:
    """Within a long task, say how much of it is done. This raises if it is no longer wanted."""
    if (listener := _listener.get()) is not None:
        listener(fraction)


@contextmanager
def listening(listener: Listener, *, has_peers: bool = True) -> Iterator[None]:
    """Send this thread's pulses to a listener. Beside other tasks, its networks use one core."""
    token, alone = _listener.set(listener), is_alone.set(has_peers or is_alone.get())
    try:
        yield
    finally:
        is_alone.reset(alone)
        _listener.reset(token)


class Threads:
    """None of these threads outlives a call, so a fork between calls is safe."""

    def __init__(self, shared: object) -> None:
        self._shared = shared

    @property
    def size(self) -> int:
        """How many tasks run at once. Within a task, the cores are taken already."""
        return get_num_threads() if _listener.get() is None else 1

    def close(self) -> None:
        """Threads hold nothing."""

    def completed(
        self, function: Callable[[Any, Any], Any], tasks: Sequence[Any], report: Listener
    ) -> Completed:
        """Each task's position and result, as it finishes."""
        count = min(self.size, len(tasks))
        work = partial(function, self._shared)
        return _pooled(work, tasks, report, count) if count > 1 else _in_turn(work, tasks, report)


def _in_turn(work: Callable[[Any], Any], tasks: Sequence[Any], report: Listener) -> Completed:
    outer = _listener.get()

    def hear(position: int, fraction: float) -> None:
        report(position + fraction)
        if outer is not None:
            outer(0.0)

    for position, task in enumerate(tasks):
        with listening(partial(hear, position), has_peers=False):
            result = work(task)
        hear(position, 1.0)
        yield position, result


def _pooled(
    work: Callable[[Any], Any], tasks: Sequence[Any], report: Listener, count: int
) -> Completed:
    fractions: dict[int, float] = {}
    is_abandoned = threading.Event()

    def hear(position: int, fraction: float) -> None:
        if is_abandoned.is_set():
            raise CancelledError
        fractions[position] = fraction

    def run(position: int) -> Any:
        with listening(partial(hear, position)):
            return work(tasks[position])

    pending: dict[Future[Any], int] = {}
    started = done = 0
    pool = ThreadPoolExecutor(count, "ranvier")
    try:
        while done < len(tasks):
            # A short queue keeps the threads busy, and bounds the results that wait in memory.
            while started < len(tasks) and len(pending) < 4 * count:
                pending[pool.submit(run, started)] = started
                started += 1
            for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                position, done = pending.pop(future), done + 1
                fractions.pop(position, None)
                yield position, future.result()
            report(done + sum(fractions.copy().values()))
    finally:
        is_abandoned.set()
        pool.shutdown(cancel_futures=True)
