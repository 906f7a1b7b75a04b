"""The threads that help a native call with its large loops. A process has one team of them.

They start when a program first has work for them, and then stay in native code, without the GIL
and asleep between calls. A loop that finds them busy with another caller's runs alone.
"""

import contextlib
import ctypes
import functools
import os
import threading
import weakref

import numpy as np

from ranvier.backends.llvm.jit import MachineCode, host
from ranvier.backends.llvm.team_code import FIRST_SEAT, WORDS_IN_ROW, team_text
from ranvier.backends.threads import MOST_THREADS

_Pointer = ctypes.c_void_p
_new_lock = ctypes.PYFUNCTYPE(_Pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, _Pointer)(("PyThread_free_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, _Pointer)(("PyThread_release_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _Pointer, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


@functools.cache
def _machine_code() -> MachineCode:
    return MachineCode(team_text(host()), host())


class Team:
    """Worker threads, and the memory through which they get work."""

    def __init__(self) -> None:
        self._code = _machine_code()
        self._run, self._dismiss = self._code.run, self._code.function("dismiss")
        self.share = self._code.address("share")
        """The address of the function to which programs hand their loops."""
        words = np.zeros((FIRST_SEAT + MOST_THREADS + 1) * WORDS_IN_ROW, np.uint64)
        start = -(words.ctypes.data // words.itemsize) % WORDS_IN_ROW
        self._rows = words[start : start - WORDS_IN_ROW].reshape(-1, WORDS_IN_ROW)
        self._rows[0, :2] = [ctypes.cast(f, _Pointer).value or 0 for f in (_acquire, _release)]
        self.address = self._rows.ctypes.data
        self._workers: list[threading.Thread] = []
        self._changing, self._is_open = threading.Lock(), True
        self._furnish(0)

    def _furnish(self, seat: int) -> None:
        """Give a seat the lock that its thread sleeps on."""
        lock = _new_lock()
        _acquire(lock, 1)
        weakref.finalize(self, _free_lock, lock).atexit = False
        self._rows[FIRST_SEAT + seat, 0] = lock

    def grow(self, threads: int) -> None:
        """Start workers until there are so many threads, counting the caller."""
        if len(self._workers) + 1 >= threads:
            return
        # The parts of a worker that the system refuses to start go to the others.
        with self._changing, contextlib.suppress(RuntimeError):
            while self._is_open and (seat := len(self._workers) + 1) < threads:
                self._furnish(seat)
                name = f"ranvier-team-{seat}"
                worker = threading.Thread(target=self._serve, name=name, args=[seat], daemon=True)
                # Listed first, so that Ctrl-C cannot lead to two threads in one seat.
                self._workers.append(worker)
                worker.start()

    def _serve(self, seat: int) -> None:
        self._run(self.address, seat)

    def close(self) -> None:
        """End the workers. A call that still holds the team does all of its own work."""
        with self._changing:
            self._is_open = False
            for seat, worker in enumerate(self._workers, 1):
                self._dismiss(self.address, seat)
                if worker.is_alive():
                    worker.join()


# Of two threads that each make a team at once, setdefault gives both the same.
_current: dict[None, Team] = {}


def team() -> Team:
    """This process's team."""
    return _current.get(None) or _current.setdefault(None, Team())


def disband() -> None:
    """End the team's threads. The next large loop starts new ones."""
    if (old := _current.pop(None, None)) is not None:
        old.close()


# A process that forks should have one thread. The child forgets a team made in the meantime.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=disband, after_in_child=_current.clear)
