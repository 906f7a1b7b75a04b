"""What happens as a member joins a composition: its checks, its name, and what comes with it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from ranvier.compatibility import warn
from ranvier.errors import CompositionError
from ranvier.graph import wiring
from ranvier.graph.controllers import supply_signals
from ranvier.graph.edges import EdgeType
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member, numbered_name
from ranvier.graph.projections import MappingProjection
from ranvier.graph.wiring import OnFailure

# A graph is built by these functions, so its class cannot be named here.
Graph: TypeAlias = Any

MOST_NESTED = 100
"""The deepest that compositions go within one another. Running recurses that deep."""


def admit(graph: Graph, node: Mechanism | Graph, on_failure: OnFailure) -> None:
    """Join a node to a composition, if it can be there."""
    if not isinstance(node, Mechanism):
        if node is graph or node.holds(graph):
            raise CompositionError(f"{node!r} cannot be a node of {graph!r}, which it is or holds")
        depth = _levels(graph, Member._direct_hosts) + _levels(node, _nested) - 1
        if depth > MOST_NESTED:
            raise CompositionError(
                f"{node!r} in {graph!r} would nest compositions {depth} deep, and the limit is "
                f"{MOST_NESTED}; put some of them side by side"
            )
    for mechanism in graph.mechanisms_in(node):
        if graph.holds(mechanism):
            raise CompositionError(
                f"{mechanism!r} is already in {graph!r}, and can be there only once"
            )
    take_in(graph, node, on_failure)


def _nested(graph: Graph) -> list[Graph]:
    return [node for node in graph.members if not isinstance(node, Mechanism)]


def _levels(start: Graph, following: Callable[[Graph], Iterable[Graph]]) -> int:
    """The length of the longest chain of compositions from one, inwards or outwards."""
    count, level = 0, {start}
    while level:
        count, level = count + 1, {other for graph in level for other in following(graph)}
    return count


def take_in(graph: Graph, member: Member, on_failure: OnFailure) -> None:
    """Join a member to a composition, under a name that none of its peers has."""
    is_first, index = not member._direct_hosts(), graph._index_for(member)
    rival = index.find(member.name)
    is_namesake = rival is not None and rival.has_own_name and member.has_own_name
    member.join(graph)
    on_failure(partial(member.leave, graph))
    index.enter(member)
    on_failure(partial(index.remove, member))
    needs_number = is_first and isinstance(member, Mechanism) and not member.has_own_name
    if rival is None and not needs_number:
        return
    renamed = rival if rival is not None and member.has_own_name and not is_namesake else member
    hosts: Iterable[Graph] = renamed.all_hosts()
    indexes = [host._index_for(renamed) for host in hosts]
    on_failure(partial(setattr, renamed, "name", renamed.name))
    if is_namesake:
        renamed.name = numbered_name(renamed.name, 1, indexes)
        warn(f"{graph!r} already has {rival!r}, so the new one is now called {renamed.name!r}")
    else:
        start = 0 if isinstance(renamed, Mechanism) else 1
        renamed.name = numbered_name(renamed.default_name, start, indexes)
    index.enter(renamed)  # A subclass may have put an attribute in place of the property.


def bring_along(graph: Graph, node: Mechanism | Graph, on_failure: OnFailure) -> None:
    """Add what came with a new node, what waited for it, and what it shadows or asks for."""
    for host in graph.all_hosts():
        host.waiting.is_stale = True
    for link in graph.waiting.due(graph, node, on_failure):
        if not graph.holds(link):
            graph._link(link)
    for link in wiring.shadowed_links(graph.mechanisms_in(node)):
        mirror(graph, link)
    supply_signals(graph, graph if node is graph.controller else node, on_failure)
    _add_companions(graph, node.aux_components)


def mirror(graph: Graph, link: MappingProjection) -> None:
    """Project from a projection's sender to the ports that shadow its receiver."""
    for shadow in wiring.unfed_shadows(graph, link):
        graph.add_projection(None, link.sender, shadow, graph._edge_type(link))


def mark(graph: Graph, link: MappingProjection, kind: EdgeType, on_failure: OnFailure) -> None:
    """Make a projection feedback, or flexible, in one composition."""
    if kind is EdgeType.NON_FEEDBACK or not graph.holds(link):
        return
    if link.feedback not in (None, kind.value):
        raise CompositionError(
            f"{link!r} has feedback={link.feedback!r} of its own, so it cannot be added with "
            f"feedback={kind.value!r}; give one"
        )
    marked = graph.flexible if kind is EdgeType.FLEXIBLE else graph.feedback
    if link not in marked:
        marked.add(link)
        on_failure(partial(marked.discard, link))


def _add_companions(graph: Graph, companions: Iterable[object]) -> None:
    """Each may bring others, so they queue: recursion would go as deep as their chain is long."""
    if graph._companions is not None:
        graph._companions.extend(companions)
        return
    graph._companions = queue = deque(companions)
    try:
        while queue:
            item = queue.popleft()
            first = item[0] if isinstance(item, tuple) and item else item
            add = graph.add_projections if isinstance(first, MappingProjection) else graph.add_nodes
            add([item])
    finally:
        graph._companions = None
