"""What mechanisms and projections share as members of a composition: a name and a log."""

from collections.abc import Iterator

from ranvier.component import Component
from ranvier.functions.base import Function
from ranvier.graph.log import Log, LogCondition
from ranvier.graph.named import checked_name


class Member(Component):
    """A component that a composition can hold. Without a name, it is numbered when it is added."""

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__()
        self.default_name = default_name or type(self).__name__
        self.has_own_name = name is not None
        self.name = self.default_name if name is None else checked_name(type(self).__name__, name)
        self.logged: tuple[str, ...] = ()

    def functions(self) -> Iterator[Function]:
        """Every function that is part of this member."""
        yield from ()

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """What can be logged, with the widths of the rows that each entry has."""
        return {}

    @property
    def log(self) -> Log:
        """The entries recorded for this member, by context."""
        return Log(self)

    @property
    def loggable_items(self) -> dict[str, str]:
        """Each item that can be logged, with the name of its condition."""
        return self.log.loggable_items

    @property
    def logged_items(self) -> dict[str, str]:
        """The items that are being recorded."""
        return self.log.logged_items

    def set_log_conditions(
        self, items: object, log_condition: LogCondition | bool = LogCondition.EXECUTION
    ) -> None:
        """Record one item or several, such as ``VALUE`` or ``MATRIX``, at each execution."""
        self.log.set_log_conditions(items, log_condition)
