"""Lists of components that can also be indexed by name."""

from collections.abc import Iterable
from typing import Any, Protocol, SupportsIndex, TypeVar, cast, overload

import numpy as np

from ranvier import checks
from ranvier.component import Component
from ranvier.errors import NotFoundError


class HasName(Protocol):
    """Anything that can be found by its name."""

    @property
    def name(self) -> Any:
        """The name."""


C = TypeVar("C", bound=HasName)


class Named(list[C]):
    """A list that takes a position, a name or a member as its index."""

    def __init__(self, members: Iterable[C] = (), kind: str = "member") -> None:
        super().__init__(members)
        self._kind = kind

    @property
    def names(self) -> list[str]:
        """The names of the members."""
        return [member.name for member in self]

    @property
    def values(self) -> list[Any]:
        """The value of each member."""
        return [cast(Any, member).value for member in self]

    def __contains__(self, key: object) -> bool:
        return key in self.names if isinstance(key, str) else any(key is member for member in self)

    @overload
    def __getitem__(self, key: SupportsIndex | str | Component) -> C: ...
    @overload
    def __getitem__(self, key: slice) -> list[C]: ...
    def __getitem__(self, key: Any) -> C | list[C]:
        if isinstance(key, slice):
            return list(self)[key]
        if isinstance(key, int | np.integer):
            if -len(self) <= key < len(self):
                return super().__getitem__(key)
        else:
            for member in self:
                if member is key or (isinstance(key, str) and member.name == key):
                    return member
        return self._missing(key)

    def _missing(self, key: object) -> C:
        """The member for a key that is no position, name or member."""
        hint = checks.suggestion(key, self.names) if isinstance(key, str) else ""
        raise NotFoundError(
            f"there is no {self._kind} {key!r} among {checks.shown(self.names)}.{hint}"
        )


def checked_name(kind: str, name: object) -> str:
    """A name that a user gave."""
    if not isinstance(name, str) or not name:
        raise checks.refuse(f"the name of a {kind}", "some text", name)
    return name
