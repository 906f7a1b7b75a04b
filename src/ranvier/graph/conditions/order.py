"""Conditions that change the order of nodes within a pass, and leave the projections alone."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias

from ranvier import checks
from ranvier.errors import CompositionError, SettingError

__all__ = [
    "AddEdgeTo",
    "AfterNode",
    "AfterNodes",
    "BeforeNode",
    "BeforeNodes",
    "CustomGraphStructureCondition",
    "GraphStructureCondition",
    "Operation",
    "RemoveEdgeFrom",
    "WithNode",
]

Senders: TypeAlias = dict[Hashable, set[Hashable]]
"""For each node, those that it waits for."""

Edge: TypeAlias = tuple[Hashable, Hashable]


class Operation(Enum):
    """How a condition such as ``BeforeNode`` sets a node's senders or receivers.

    Each is an operation on two sets: the node's own, and those of the nodes that it is moved to.
    """

    KEEP = auto()
    REPLACE = auto()
    DISCARD = auto()
    INTERSECTION = auto()
    UNION = auto()
    MERGE = UNION
    DIFFERENCE = auto()
    INVERSE_DIFFERENCE = auto()
    SYMMETRIC_DIFFERENCE = auto()

    def __call__(self, own: set[Hashable], others: set[Hashable]) -> set[Hashable]:
        """The new neighbours."""
        return set(_OPERATIONS[self](own, others))


_OPERATIONS: dict[Operation, Callable[[set[Hashable], set[Hashable]], Iterable[Hashable]]] = {
    Operation.KEEP: lambda own, _: own,
    Operation.REPLACE: lambda _, others: others,
    Operation.DISCARD: lambda *_: (),
    Operation.INTERSECTION: operator.and_,
    Operation.UNION: operator.or_,
    Operation.DIFFERENCE: operator.sub,
    Operation.INVERSE_DIFFERENCE: lambda own, others: others - own,
    Operation.SYMMETRIC_DIFFERENCE: operator.xor,
}


class GraphStructureCondition(ABC):
    """Changes which nodes wait for which. A node may have several, and a basic condition too."""

    nodes: tuple[Hashable, ...] = ()
    options: Mapping[str, Any] = {}
    """What it was given by name."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.nodes))})"

    def modify_graph(self, graph: Senders, owner: Hashable) -> Senders:
        """Apply this condition of the node ``owner`` to a ``graph``, a dict of senders by node.

        Returns a new dict.
        """
        for node in (owner, *self.nodes):
            if node not in graph:
                raise CompositionError(
                    f"{self!r} of {owner!r} names {node!r}, which is not one of the scheduler's "
                    "own nodes; add the node, or remove the condition"
                )
        if owner in self.nodes:
            raise SettingError(f"{self!r} cannot be the condition of {owner!r}; name another node")
        return self._modified({node: set(senders) for node, senders in graph.items()}, owner)

    @abstractmethod
    def _modified(self, graph: Senders, owner: Hashable) -> Senders:
        """The same, for a copy that may be changed."""


class CustomGraphStructureCondition(GraphStructureCondition):
    """Changes the order of nodes by a function of your own.

    Args:
        process_graph_function: Takes a dict of the set of senders of each node, and returns
            another.
        **kwargs: If the function's first argument is called ``self``, that has these as attributes,
            and the condition's ``owner``.
    """

    def __init__(self, process_graph_function: Callable[..., Senders], **kwargs: object) -> None:
        checks.callback("process_graph_function", process_graph_function)
        self.process_graph_function, self.options = process_graph_function, kwargs

    def _modified(self, graph: Senders, owner: Hashable) -> Senders:
        function, nodes = self.process_graph_function, set(graph)
        has_self = getattr(function, "__code__", None) and function.__code__.co_varnames[:1]
        if has_self == ("self",) and not hasattr(function, "__self__"):
            result = function(SimpleNamespace(owner=owner, **self.options), graph)
        else:
            result = function(graph)
        if not isinstance(result, Mapping) or nodes != {*result}.union(*result.values()):
            what = "what process_graph_function returns"
            raise checks.refuse(what, "a dict of the senders of each of the same nodes", result)
        return {node: set(result.get(node, ())) for node in graph}


class _OnNode(GraphStructureCondition):
    def __init__(self, node: Hashable) -> None:
        self.node, self.nodes = node, (node,)


class AddEdgeTo(_OnNode):
    """Makes another ``node`` wait for the owner of the condition."""

    def _modified(self, graph: Senders, owner: Hashable) -> Senders:
        graph[self.node].add(owner)
        return graph


class RemoveEdgeFrom(_OnNode):
    """Keeps the owner of the condition from waiting for another ``node``."""

    def _modified(self, graph: Senders, owner: Hashable) -> Senders:
        graph[owner].discard(self.node)
        return graph


_SWITCHES = {
    "reconnect_non_subject_receivers": True,
    "remove_new_self_referential_edges": True,
    "prune_cycles": True,
    "ignore_conflicts": False,
}
_SIDES = ("owner_senders", "owner_receivers", "subject_senders", "subject_receivers")


class _Move(GraphStructureCondition):
    """Moves the owner in relation to some nodes, its subjects."""

    _merged: ClassVar[tuple[str, ...]]
    """The sides whose operation is MERGE by default. That of the others is KEEP."""

    def __init__(self, *nodes: Hashable, **options: Any) -> None:
        name = type(self).__name__
        if not nodes or not all(isinstance(node, Hashable) for node in nodes):
            raise checks.refuse(f"the arguments of {name}", "one or more nodes", nodes)
        self.nodes, self.options = nodes, {}
        for option, value in options.items():
            checks.one_of(f"an argument of {name}", option, (*_SIDES, *_SWITCHES))
            what = f"{option} of {name}"
            if option in _SWITCHES:
                self.options[option] = checks.flag(what, value)
            elif isinstance(value, Mapping) and option.startswith("subject"):
                if value.keys() != set(nodes):
                    raise checks.refuse(what, "an operation, or one for each of the nodes", value)
                self.options[option] = {node: _name(what, each) for node, each in value.items()}
            else:
                self.options[option] = _name(what, value)

    def _operation(self, side: str, node: Hashable) -> Operation:
        name = self.options.get(side, "MERGE" if side in self._merged else "KEEP")
        return Operation[name[node] if isinstance(name, dict) else name]

    def _is_on(self, switch: str) -> bool:
        return bool(self.options.get(switch, _SWITCHES[switch]))

    @abstractmethod
    def _required(self, graph: Senders, owner: Hashable) -> set[Edge]:
        """The edges that put the owner in its place, as (sender, receiver)."""

    def _modified(self, graph: Senders, owner: Hashable) -> Senders:
        if all(sender in graph[receiver] for sender, receiver in self._required(graph, owner)):
            return graph
        before = {node: set(senders) for node, senders in graph.items()}
        for node in self.nodes:
            graph[node].discard(owner)
            graph[owner].discard(node)
        self._exchange(graph, owner)
        required = self._required(graph, owner)
        for sender, receiver in required:
            graph[receiver].add(sender)
        for node in graph if self._is_on("remove_new_self_referential_edges") else ():
            graph[node] -= {node} - before[node]
        if self._is_on("prune_cycles"):
            self._prune(graph, before, owner, required)
        if self._is_on("reconnect_non_subject_receivers"):
            for receiver in (n for n in graph if owner in before[n] and n not in self.nodes):
                cut = before[owner] - (graph[owner] if owner in graph[receiver] else set())
                graph[receiver] |= {s for s in cut if receiver not in _ancestors(graph, s)}
        return graph

    def _exchange(self, graph: Senders, owner: Hashable) -> None:
        """Apply the four operations. Where they disagree on an edge, that on receivers holds."""
        senders = self._neighbours(graph, owner, "senders")
        followers = {node: {n for n in graph if node in graph[n]} for node in senders}
        receivers = self._neighbours(followers, owner, "receivers")
        graph.update(senders)
        for sender, chosen in receivers.items():
            for node in graph:
                is_disputed = node in senders and (sender in graph[node]) != (node in chosen)
                if is_disputed and not self._is_on("ignore_conflicts"):
                    raise CompositionError(
                        f"the operations of {self!r} disagree on whether {node!r} waits for "
                        f"{sender!r}; change one of them, or give ignore_conflicts=True"
                    )
                graph[node] = graph[node] | {sender} if node in chosen else graph[node] - {sender}

    def _neighbours(self, old: Senders, owner: Hashable, side: str) -> Senders:
        new = {n: self._operation(f"subject_{side}", n)(old[n], old[owner]) for n in self.nodes}
        pooled = {neighbour for node in self.nodes for neighbour in old[node]}
        return new | {owner: self._operation(f"owner_{side}", owner)(old[owner], pooled)}

    def _prune(self, graph: Senders, before: Senders, owner: Hashable, kept: set[Edge]) -> None:
        """Break cycles: first on the side that the owner has moved away from, then at new edges."""
        edges = [(sender, node) for node in graph for sender in graph if sender in graph[node]]
        has_risen = not _ancestors(before, owner).isdisjoint(self.nodes)
        at_owner = [edge for edge in edges if edge[has_risen] == owner]
        new = [(sender, node) for sender, node in edges if sender not in before[node]]
        for sender, node in (*at_owner, *new, *edges):
            if (sender, node) not in kept and node in _ancestors(graph, sender):
                graph[node].discard(sender)


class BeforeNodes(_Move):
    """Runs the owner before some nodes, its subjects.

    Args:
        *nodes: The subjects.
        **options: ``owner_senders``, ``owner_receivers``, ``subject_senders`` and
            ``subject_receivers`` are each an ``Operation`` or its name, and the last two may be
            dicts by subject. By default the owner also waits for the subjects' senders.
            ``reconnect_non_subject_receivers`` lets the owner's old receivers wait for its old
            senders. ``prune_cycles`` and ``remove_new_self_referential_edges`` drop edges that
            would close a loop. Those three are on by default. With ``ignore_conflicts``, two
            operations may disagree on an edge.
    """

    _merged = ("owner_senders",)

    def _required(self, graph: Senders, owner: Hashable) -> set[Edge]:
        return {(owner, node) for node in self.nodes}


class AfterNodes(_Move):
    """Runs the owner after some ``nodes``, with the ``options`` of ``BeforeNodes``.

    By default those also wait for the owner's senders, and their receivers for the owner.
    """

    _merged = ("owner_receivers", "subject_senders")

    def _required(self, graph: Senders, owner: Hashable) -> set[Edge]:
        return {(node, owner) for node in self.nodes}


class _MoveToNode(_Move):
    def __init__(self, node: Hashable, **options: Any) -> None:
        super().__init__(node, **options)
        self.node = node


class BeforeNode(_MoveToNode, BeforeNodes):
    """Runs the owner before one ``node``, with the ``options`` of ``BeforeNodes``."""


class AfterNode(_MoveToNode, AfterNodes):
    """Runs the owner after one ``node``, with the ``options`` of ``AfterNodes``."""


class WithNode(_MoveToNode):
    """Runs the owner in the same time step as a ``node``. It has ``BeforeNodes``' ``options``."""

    _merged = ("owner_senders", "subject_senders")

    def _required(self, graph: Senders, owner: Hashable) -> set[Edge]:
        return {(s, n) for s in graph[owner] | graph[self.node] for n in (owner, self.node)}


def _name(what: str, operation: object) -> str:
    """Operations are kept by name, which a checkpoint can hold."""
    name = operation.name if isinstance(operation, Operation) else str(operation).upper()
    return checks.one_of(what, name, Operation.__members__)


def _ancestors(graph: Senders, node: Hashable) -> set[Hashable]:
    """A node, and all that it waits for at any remove."""
    found, stack = {node}, [node]
    while stack:
        stack += (new := graph[stack.pop()] - found)
        found |= new
    return found
