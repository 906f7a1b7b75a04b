"""What mechanisms and projections share as members of a composition: a name and a log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ranvier.functions.base import Function
from ranvier.graph.log import Loggable
from ranvier.graph.named import checked_name
from ranvier.graph.parameter_ports import ParameterPorts
from ranvier.graph.reporting import report_preference


class Member(Loggable):
    """A component that a composition can hold. Without a name, it is numbered when it is added."""

    aux_components: Sequence[Any] = ()
    """What a composition adds with this node: nodes, projections, or either in a pair with its
    roles or its feedback."""

    reportOutputPref = report_preference()  # noqa: N815
    """Whether ``mechanism.execute()`` prints it, and a run with ``ReportOutput.USE_PREFS``."""

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__()
        self.default_name = default_name or type(self).__name__
        self.has_own_name = name is not None
        self.aux_components = []
        self.name = self.default_name if name is None else checked_name(type(self).__name__, name)

    @property
    def name(self) -> str:
        """The name by which its compositions know it."""
        name: str = vars(self).get("name", type(self).__name__)
        return name

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name
        for host in self._direct_hosts():
            host._index_for(self).enter(self)

    def _direct_hosts(self) -> list[Any]:
        """The compositions that have it as one of their own members."""
        # A subclass may name itself before it calls the constructor.
        return [host for ref in vars(self).get("_hosts", ()) if (host := ref()) is not None]

    @property
    def parameter_ports(self) -> ParameterPorts:
        """Its own and its functions' parameters by name, as a control signal can be given them."""
        return ParameterPorts(self)

    def functions(self) -> Iterator[Function]:
        """Every function that is part of this member."""
        yield from ()


class NameIndex:
    """The nodes or the projections of one composition by name, so that adding one scans none."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._members: dict[str, list[Member]] = {}
        self._names: dict[Member, str] = {}
        self._skips: dict[str, dict[int, int]] = {}
        """For each stem, from a number in use to a later one, with none free between them."""
        for member in members:
            self.enter(member)

    def find(self, name: str) -> Member | None:
        """The member with a name, if there is one."""
        return self._members[name][0] if name in self._members else None

    def enter(self, member: Member) -> None:
        """Put a member under the name that it has now, and under no other."""
        if self._names.get(member) == member.name:
            return
        if member in self._names:
            self.remove(member)
        self._names[member] = member.name
        self._members.setdefault(member.name, []).append(member)

    def remove(self, member: Member) -> None:
        """Free the name of a member."""
        name = self._names.pop(member)
        self._members[name].remove(member)
        if not self._members[name]:
            del self._members[name]
            self._skips.pop(str(name).rpartition("-")[0], None)

    def next_free(self, stem: str, start: int) -> int:
        """The least number from ``start`` on for which no member is called ``stem-number``."""
        skips, number = self._skips.setdefault(stem, {}), start
        while f"{stem}-{number}" in self._members:
            number = skips.get(number, number + 1)
        if number > start:
            skips[start] = number
        return number


def numbered_name(stem: str, start: int, indexes: Sequence[NameIndex]) -> str:
    """The first name ``stem-number`` that is free in each of some compositions."""
    while (number := max(index.next_free(stem, start) for index in indexes)) > start:
        start = number
    return f"{stem}-{number}"
