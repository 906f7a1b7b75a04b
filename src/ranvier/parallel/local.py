"""Things that each process makes for itself, such as machine code."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Local(Generic[T]):
    """The latest few values by key. Threads share them, and a copy or a pickle starts empty."""

    def __init__(self, most: int = 1) -> None:
        self._most, self._lock = most, threading.Lock()
        self._values: dict[Hashable, T] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, (self._most,)

    def get(self, make: Callable[[], T], key: Hashable = None) -> T:
        """The value for a key. One thread makes it, while any others wait."""
        with self._lock:
            if key not in self._values:
                if len(self._values) >= self._most:
                    del self._values[next(iter(self._values))]
                self._values[key] = make()
            return self._values[key]
