"""What follows from the edges of one composition: its order, its cycles and its nodes' roles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any, Protocol, TypeVar

from ranvier.component import Component
from ranvier.graph.control import ControlMechanism
from ranvier.graph.edges import EdgeType
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.roles import NodeRole

__all__ = ["NodeRole", "Structure", "loops"]

T = TypeVar("T")


def loops(nodes: Iterable[T], edges: Iterable[tuple[T, T]]) -> dict[T, T]:
    """For each node, one that stands for all those it can both reach and be reached from."""
    forward: dict[T, list[T]] = {node: [] for node in nodes}
    backward: dict[T, list[T]] = {node: [] for node in forward}
    for start, end in edges:
        forward[start].append(end)
        backward[end].append(start)
    # Kosaraju's algorithm, with explicit stacks because networks are deeper than Python's own.
    finished, seen, stack = [], set(), [(node, False) for node in forward]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            finished.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((following, False) for following in forward[node])]
    leaders: dict[T, T] = {}
    for leader in reversed(finished):
        reached = [leader]
        while reached:
            if (node := reached.pop()) not in leaders:
                leaders[node] = leader
                reached += backward[node]
    return leaders


class Wiring(Protocol):
    """A composition, as far as its structure follows from it."""

    members: dict[Any, int]
    links: dict[MappingProjection, int]

    @property
    def controller(self) -> ControlMechanism | None:
        """Its controller, if it has one."""

    def _edge_type(self, link: MappingProjection) -> EdgeType | None:
        """Whether a projection was declared as feedback, if anything was said."""

    def mechanisms_in(self, node: Component) -> Iterator[Mechanism]:
        """A mechanism itself, or all those in a composition."""

    def ports_of(self, node: Component) -> tuple[list[InputPort], list[OutputPort]]:
        """The ports through which a node can take inputs and give results."""

    def asked_roles(self, node: Component) -> tuple[set[NodeRole], set[NodeRole]]:
        """The roles that a node has whatever its place, and those that it never has."""


def _passes_inputs(link: MappingProjection, node: Any) -> bool:
    """Whether a projection goes into a nested composition, past the nodes that take its inputs."""
    receiver = link.receiver.owner
    return node is not receiver and all(port.owner is not receiver for port in node.input_ports)


class Structure:
    """One composition's own nodes, with each nested composition as a single node."""

    def __init__(self, graph: Wiring) -> None:
        self._graph, nodes = graph, list(graph.members)
        self.holder: dict[Mechanism, Component] = {
            mechanism: node for node in nodes for mechanism in graph.mechanisms_in(node)
        }
        """From each mechanism at any depth to the node that is it, or holds it."""
        asked = {node: graph.asked_roles(node) for node in nodes}
        self.roles = {node: required for node, (required, _) in asked.items()}
        self._excluded = {node: excluded for node, (_, excluded) in asked.items()}
        self.edges = {
            link: (self.holder[link.sender.owner], self.holder[link.receiver.owner])
            for link in graph.links
            if link.sender.owner in self.holder and link.receiver.owner in self.holder
        }
        """The nodes at the ends of each projection, but for those to or from the controller."""
        self._mark_objectives(nodes)
        self.feedback = self._feedback(nodes)
        """The projections whose receivers do not wait for them."""
        self._forward = self._forward_projections()
        paths = [(self.holder[start.owner], self.holder[end.owner]) for start, end in self._forward]
        control = self._control_edges()
        # A control signal that would close a loop acts on the next pass.
        leaders = loops(nodes, [*paths, *control])
        edges = list(paths)
        for start, end in control:
            if leaders[start] is leaders[end]:
                self._mark_feedback(start, end)
            else:
                edges.append((start, end))
        self._leaders = loops(nodes, edges)
        self.parents, self.levels = self._order(nodes, edges)
        self.input_ports, self.output_ports = self._open_ports(nodes)
        self._assign_positions(nodes)

    def _mark_objectives(self, nodes: list[Component]) -> None:
        controller = self._graph.controller
        for node in (*nodes, controller):
            if isinstance(node, ControlMechanism) and node.objective_mechanism in self.roles:
                is_main = node is controller
                role = NodeRole.CONTROLLER_OBJECTIVE if is_main else NodeRole.CONTROL_OBJECTIVE
                self.roles[node.objective_mechanism].add(role)

    def _serves_control(self, node: Component) -> bool:
        """Such a node gives no result, and takes none away from the nodes that it monitors."""
        objectives = (NodeRole.CONTROL_OBJECTIVE, NodeRole.CONTROLLER_OBJECTIVE)
        is_objective = not self.roles.get(node, set()).isdisjoint(objectives)
        return is_objective or isinstance(node, ControlMechanism)

    def _feedback(self, nodes: list[Component]) -> set[MappingProjection]:
        """Those declared so, and of the flexible ones the earliest in each loop that is left."""
        edges = self.edges
        kinds = {link: self._graph._edge_type(link) for link in self._graph.links}
        for link, (start, end) in edges.items():
            if kinds[link] is None and start is not end and _passes_inputs(link, end):
                kinds[link] = EdgeType.FLEXIBLE
        feedback = {link for link, kind in kinds.items() if kind is EdgeType.FEEDBACK}
        flexible = [link for link in edges if kinds[link] is EdgeType.FLEXIBLE]
        while flexible := [link for link in flexible if link not in feedback]:
            leaders = loops(nodes, (edges[link] for link in edges if link not in feedback))
            loop_of = {link: {leaders[node] for node in edges[link]} for link in flexible}
            flexible = [link for link in flexible if len(loop_of[link]) == 1]
            feedback.update({loop_of[link].pop(): link for link in reversed(flexible)}.values())
        return feedback

    def _forward_projections(self) -> list[tuple[OutputPort, InputPort]]:
        forward = []
        for projection, (start, end) in self.edges.items():
            if projection in self.feedback:
                self._mark_feedback(start, end)
            elif start is end:
                self.roles[start].add(NodeRole.CYCLE)
            else:
                forward.append((projection.sender, projection.receiver))
        return forward

    def _mark_feedback(self, sender: Component, receiver: Component) -> None:
        self.roles[sender].add(NodeRole.FEEDBACK_SENDER)
        self.roles[receiver].add(NodeRole.FEEDBACK_RECEIVER)

    def _control_edges(self) -> list[tuple[Component, Component]]:
        signals = (
            (node, signal)
            for mechanism, node in self.holder.items()
            if isinstance(mechanism, ControlMechanism)
            for signal in mechanism.control_signals
        )
        edges = []
        for start, signal in signals:
            for link, target in zip(signal.control_projections, signal.targets, strict=True):
                if (end := self.holder.get(target.owner.root, start)) is start:
                    continue
                if link.feedback:
                    self._mark_feedback(start, end)
                else:
                    edges.append((start, end))
        return edges

    def _order(
        self, nodes: list[Component], edges: list[tuple[Component, Component]]
    ) -> tuple[Mapping[Component, list[Component]], list[list[Component]]]:
        """A loop runs as one step: after all that feeds any of it, and before all that it feeds."""
        leaders = self._leaders
        self._groups: dict[Component, list[Component]] = {}
        for node in nodes:
            self._groups.setdefault(leaders[node], []).append(node)
        before: dict[Component, dict[Component, None]] = {leader: {} for leader in self._groups}
        for start, end in edges:
            if leaders[start] is not leaders[end]:
                before[leaders[end]][leaders[start]] = None
        sorter, levels = TopologicalSorter(before), []
        sorter.prepare()
        while ready := sorter.get_ready():
            members = (node for leader in ready for node in self._groups[leader])
            levels.append(sorted(members, key=self._graph.members.__getitem__))
            sorter.done(*ready)
        parents = {
            n: [p for leader in before[leaders[n]] for p in self._groups[leader]] for n in nodes
        }
        return parents, levels

    def _open_ports(self, nodes: list[Component]) -> tuple[list[InputPort], list[OutputPort]]:
        """The ports that take inputs and give results. Their nodes get the roles to match."""
        fed: set[Component] = set()
        heard: set[Component] = set()
        for start, end in self._forward:
            sender, receiver = self.holder[start.owner], self.holder[end.owner]
            if self._leaders[sender] is self._leaders[receiver]:
                if sender is not start.owner:
                    heard.add(start)  # A loop gives results, but not from a nested network.
                continue
            if NodeRole.BIAS not in self.roles[sender]:
                fed.add(self._unit(receiver, end))
            if not self._serves_control(end.owner):
                heard.add(self._unit(sender, start))
        inputs, outputs = [], []
        for node in nodes:
            roles, (takes, gives) = self.roles[node], self._graph.ports_of(node)
            if NodeRole.BIAS in roles:
                continue
            if NodeRole.INPUT not in roles:
                takes = [port for port in takes if self._unit(node, port) not in fed]
            if NodeRole.OUTPUT not in roles:
                gives = [port for port in gives if heard.isdisjoint((port, self._unit(node, port)))]
                gives = [] if self._serves_control(node) else gives
            takes = [] if NodeRole.INPUT in self._excluded[node] else takes
            gives = [] if NodeRole.OUTPUT in self._excluded[node] else gives
            inputs += takes
            outputs += gives
            roles |= {
                role for role, of in ((NodeRole.INPUT, takes), (NodeRole.OUTPUT, gives)) if of
            }
        taken = set(inputs)
        for mechanism, node in self.holder.items():
            if any(port.shadow_inputs in taken for port in mechanism.input_ports):
                self.roles[node] |= {NodeRole.INPUT} - self._excluded[node]
        return inputs, outputs

    def _unit(self, node: Component, port: InputPort | OutputPort) -> Component:
        """What is fed or heard as a whole: a loop, a mechanism, or one port of a nested network."""
        is_whole = isinstance(node, Mechanism) or len(self._groups[self._leaders[node]]) > 1
        return self._leaders[node] if is_whole else port

    def _assign_positions(self, nodes: list[Component]) -> None:
        senders = {parent for parents in self.parents.values() for parent in parents}
        for node in nodes:
            is_origin, is_terminal = not self.parents[node], node not in senders
            is_open = not self.roles[node].isdisjoint((NodeRole.INPUT, NodeRole.OUTPUT))
            held = {
                NodeRole.ORIGIN: is_origin,
                NodeRole.TERMINAL: is_terminal,
                NodeRole.SINGLETON: is_origin and is_terminal,
                NodeRole.INTERNAL: not is_open,
                NodeRole.CYCLE: len(self._groups[self._leaders[node]]) > 1,
            }
            self.roles[node] |= {role for role, holds in held.items() if holds}
