"""What mechanisms and projections share as members of a composition: a name and a log."""

from collections.abc import Iterator

from ranvier.functions.base import Function
from ranvier.graph.log import Loggable
from ranvier.graph.named import checked_name


class Member(Loggable):
    """A component that a composition can hold. Without a name, it is numbered when it is added."""

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__()
        self.default_name = default_name or type(self).__name__
        self.has_own_name = name is not None
        self.name = self.default_name if name is None else checked_name(type(self).__name__, name)

    def functions(self) -> Iterator[Function]:
        """Every function that is part of this member."""
        yield from ()
