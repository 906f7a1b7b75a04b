"""What an edit needs to look up. None of it scans a whole composition."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

from ranvier.component import Component
from ranvier.graph import matrices
from ranvier.graph.connections import between
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection, receiving_port, sending_port

OnFailure = Callable[[Callable[[], object]], None]
"""Notes how to undo a step of an edit."""


class Holder(Protocol):
    """A composition, as far as these functions need it."""

    numbers_used: int

    def holds(self, member: Component) -> bool:
        """Whether a node or projection is in it, at any depth."""

    def mechanisms_in(self, node: Component) -> Iterator[Mechanism]:
        """A mechanism itself, or all those in a composition."""


class Waiting:
    """The projections that came with a node, and whose other ends are not there yet."""

    def __init__(self) -> None:
        self._by_absent: dict[Component, list[tuple[int, int, MappingProjection]]] = {}
        """For each mechanism that is waited for, the projections, each after its place in line."""
        self.is_stale = False
        """Whether a nested composition has gained a node, which any of them may wait for."""

    def __iter__(self) -> Iterator[MappingProjection]:
        return (link for entries in self._by_absent.values() for *_, link in entries)

    def due(self, graph: Holder, node: Component, on_failure: OnFailure) -> list[MappingProjection]:
        """Take in a new node's own projections, and give up all that now have both ends."""
        on_failure(partial(setattr, self, "is_stale", self.is_stale))
        candidates = [*self._by_absent] if self.is_stale else graph.mechanisms_in(node)
        arrived = [each for each in candidates if each in self._by_absent and graph.holds(each)]
        found = {mechanism: self._by_absent.pop(mechanism) for mechanism in arrived}
        on_failure(partial(self._by_absent.update, found))
        self.is_stale = False
        entries = [entry for several in found.values() for entry in several]
        due = [link for *_, link in sorted(entries, key=lambda entry: entry[:2])]
        for place, link in enumerate(node.own_projections if isinstance(node, Mechanism) else ()):
            other = link.sender.owner if link.receiver.owner is node else link.receiver.owner
            if graph.holds(other):
                due.append(link)
            else:
                line = self._by_absent.setdefault(other, [])
                line.append((graph.numbers_used, place, link))
                on_failure(line.pop)
        return due

    def forget(self, mechanisms: Iterable[Mechanism]) -> None:
        """Drop those that came with some mechanisms."""
        for link in (link for mechanism in mechanisms for link in mechanism.own_projections):
            for owner in {link.sender.owner, link.receiver.owner} & self._by_absent.keys():
                self._by_absent[owner] = [e for e in self._by_absent[owner] if e[2] is not link]


def links_of(mechanisms: Iterable[Mechanism]) -> list[MappingProjection]:
    """The projections into and out of some mechanisms."""
    return [link for each in mechanisms for link in (*each.path_afferents, *each.efferents)]


def held_between(graph: Holder, sender: OutputPort, receiver: InputPort) -> list[MappingProjection]:
    """The projections from one port to another that a composition has."""
    return [link for link in between(sender, receiver) if graph.holds(link)]


def declared(
    graph: Holder, sender: object, receiver: object, matrix: object
) -> MappingProjection | None:
    """The projection between two ends that a composition has, or else the latest that was made.

    Given a matrix, only one that it has, with that matrix, will do.
    """
    if sender is None or receiver is None:
        return None
    links = between(sending_port(sender), receiving_port(receiver))
    if matrix is not None:
        spec = matrices.as_spec("a matrix in a pathway", matrix)
        links = [link for link in links if graph.holds(link) and matrices.are_same(link.spec, spec)]
    return max(reversed(links), key=graph.holds, default=None)


def end(graph: Holder, given: Any, own: InputPort | OutputPort | None) -> Any:
    """A node that is given for an end says nothing more, if the end is one of its ports."""
    if isinstance(given, Member) and own is not None:
        return None if own.owner in graph.mechanisms_in(given) else given
    return given


def shadowed_links(mechanisms: Iterable[Mechanism]) -> list[MappingProjection]:
    """The projections into the ports of some mechanisms that are shadowed, or that they shadow."""
    sources = (port.shadow_inputs or port for each in mechanisms for port in each.input_ports)
    return [link for source in sources if source.shadows for link in source.links]


def unfed_shadows(graph: Holder, link: MappingProjection) -> list[InputPort]:
    """The shadows in a composition of a projection's receiver that its sender does not feed."""
    return [
        shadow
        for shadow in link.receiver.shadows
        if graph.holds(link)
        and graph.holds(shadow)
        and shadow.owner is not link.sender.owner
        and not held_between(graph, link.sender, shadow)
    ]


def mirrors(link: MappingProjection) -> list[MappingProjection]:
    """The projections from the sender of one to the shadows of its receiver."""
    return [mirror for shadow in link.receiver.shadows for mirror in between(link.sender, shadow)]
