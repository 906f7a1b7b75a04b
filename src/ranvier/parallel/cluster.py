"""Tasks on the workers of a Dask cluster. This module is imported only once a client is given."""

import io
import pickle
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import cloudpickle
import distributed

from ranvier.errors import SettingError
from ranvier.functions.traced import Traced
from ranvier.parallel.threads import Completed, Listener, listening

_UNPACKING = threading.Lock()
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError)


class _Parcel(distributed.WorkerPlugin):
    """Shared data. A plugin reaches each worker once, also one that joins or restarts later."""

    def __init__(self, packed: bytes) -> None:
        self._packed: bytes | None = packed
        self._contents: Any = None

    def contents(self) -> Any:
        """One object for all of a worker's tasks, so that what it compiles is kept."""
        with _UNPACKING:
            if self._packed is not None:
                self._contents, self._packed = pickle.loads(self._packed), None
        return self._contents


class _Cleanup(distributed.SchedulerPlugin):
    """Removes a parcel whose client has gone. A cluster may serve others for days afterwards."""

    def __init__(self, name: str, client: str) -> None:
        self._name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self._name)
            if self._name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self._name)


def _run(name: str, packed: bytes) -> Any:
    plugins: Any = distributed.get_worker().plugins

    def hear(fraction: float) -> None:
        if name not in plugins:
            raise CancelledError

    function, task = pickle.loads(packed)
    with listening(hear):
        return function(plugins[name].contents(), task)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a user's lambda too, which a worker may have to trace for new shapes."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Traced):
            with suppress(*_UNPICKLABLE):
                cloudpickle.dumps(value.function)
                return Traced, (None,), {**vars(value), "_latest": None}
        return super().reducer_override(value)


def _packed(value: object) -> bytes:
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(value)
    except _UNPICKLABLE as error:
        raise SettingError(
            f"the work cannot be sent to a cluster, because it cannot be pickled ({error}); "
            "leave out executor= to use threads"
        ) from error
    return packed.getvalue()


class Cluster:
    """Tasks are pure, so the scheduler runs those of a worker that dies again on another."""

    def __init__(self, shared: object, client: Any) -> None:
        if client.asynchronous or client.status != "running":
            raise SettingError("executor must be a Dask client that is open and not asynchronous")
        self._client, self._name = client, f"ranvier-{secrets.token_hex(8)}"
        parcel = _Parcel(_packed(shared))
        client.register_plugin(_Cleanup(self._name, client.id), name=self._name)
        try:
            client.register_plugin(parcel, name=self._name)
        except OSError:  # A worker died just then. By now the scheduler has dropped it.
            client.register_plugin(parcel, name=self._name)

    @property
    def size(self) -> int:
        """How many tasks run at once."""
        return max(1, sum(self._client.nthreads().values()))

    def close(self) -> None:
        """Free the workers' copies of the data, which also stops the tasks that still run."""
        if self._client.status == "running":
            # A worker that has just died cannot answer, and holds nothing.
            with suppress(OSError):
                self._client.unregister_worker_plugin(self._name)
            with suppress(OSError):
                self._client.unregister_scheduler_plugin(self._name)

    def completed(
        self, function: Callable[[Any, Any], Any], tasks: Sequence[Any], report: Listener
    ) -> Completed:
        """Each task's position and result, as it finishes."""
        # As bytes, a task is safe from Dask, which looks for its own keys and calls in arguments.
        packed = [_packed((function, task)) for task in tasks]
        futures = self._client.map(_run, [self._name] * len(tasks), packed, pure=False)
        pending = {future: position for position, future in enumerate(futures)}
        arrivals: Any = distributed.as_completed(futures, loop=self._client.loop)  # type: ignore[no-untyped-call]
        del futures, packed
        try:
            for batch in arrivals.batches():
                results = self._client.gather(batch)
                yield from zip(map(pending.pop, batch), results, strict=True)
                report(len(tasks) - len(pending))
        finally:
            if pending and self._client.status == "running":
                self._client.cancel(list(pending))
