"""Arrays that are handed to users, and how edits to their elements are noticed."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.ir import Array

# NumPy's functions that write into their first argument.
_WRITING = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)


class Loan(NamedTuple):
    """A copy that a user may edit, and what it held when it was handed out."""

    original: Array
    copy: Array

    @classmethod
    def of(cls, array: Array) -> Self:
        """A loan of an array's elements."""
        return cls(array.copy(), array.copy())

    @property
    def is_edited(self) -> bool:
        """Whether any element has been changed."""
        return not np.array_equal(self.original, self.copy)


class Watched(np.ndarray):
    """A view that calls back just before it is written to.

    Comparing with the original cannot show that an element was set to the value that it had. That
    matters where the user sees older weights than the network has, and holds one of them at zero.
    """

    _before_write: Callable[[], None] | None = None

    @classmethod
    def of(cls, array: Array, before_write: Callable[[], None]) -> Self:
        """A view of an array."""
        view = array.view(cls)
        view._before_write = before_write
        return view

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Watched) and np.may_share_memory(self, source):
            self._before_write = source._before_write

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __setitem__(self, key: Any, value: Any) -> None:
        _announce(self)
        super().__setitem__(key, value)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        outputs = options.get("out", ())
        _announce(*(inputs[:1] if method == "at" else outputs))
        if outputs:
            options["out"] = tuple(map(_plain, outputs))
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __array_function__(
        self, function: Any, types: Iterable[type], args: Any, options: Mapping[str, Any]
    ) -> Any:
        _announce(*args[: function in _WRITING], options.get("out"))
        return super().__array_function__(function, types, args, options)


def _announce(*targets: object) -> None:
    for target in targets:
        if isinstance(target, Watched) and target._before_write is not None:
            target._before_write()


def _plain(value: object) -> object:
    return np.asarray(value) if isinstance(value, Watched) else value
