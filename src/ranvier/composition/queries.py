"""What users ask a composition about its graph: roles, feedback, and the shape of its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component
from ranvier.component.rows import by_port
from ranvier.errors import SettingError
from ranvier.functions.stateful import stateful
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.roles import NodeRole
from ranvier.ir import Array

MOST_EXAMPLE_TRIALS = 1 << 20


def is_nested(self: Graph) -> bool:
    """Whether it is a node of another composition."""
    return next(self.all_hosts(), None) is not None


def nodes_to_roles(self: Graph) -> dict[Component, set[NodeRole]]:
    """The roles of each node."""
    return {node: set(self.get_roles_by_node(node)) for node in self.own_nodes()}


def required_node_roles(self: Graph) -> list[tuple[Component, NodeRole]]:
    """Each role that was required, with its node."""
    return [(node, role) for node in self.members for role in self.get_required_roles_by_node(node)]


def excluded_node_roles(self: Graph) -> list[tuple[Component, NodeRole]]:
    """Each role that was excluded, with its node."""
    return [(node, NodeRole[name]) for node, names in self.excluded_roles.items() for name in names]


def processing_graph(self: Graph) -> dict[Component, set[Component]]:
    """For each node, those that it waits for."""
    return {node: set(parents) for node, parents in self.structure.parents.items()}


class Vertex:
    """A node of a ``Topology``, with the vertices that project to it and those it projects to."""

    def __init__(self, component: Component) -> None:
        self.component = component
        self.parents: list[Vertex] = []
        self.children: list[Vertex] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vertex) and other.component is self.component

    def __hash__(self) -> int:
        return hash(self.component)


class Topology:
    """A snapshot of a composition's nodes, and of which project to which, feedback included."""

    def __init__(self, graph: Graph) -> None:
        self.comp_to_vertex = {node: Vertex(node) for node in graph.members}
        self.vertices = list(self.comp_to_vertex.values())
        for start, end in dict.fromkeys(graph.structure.edges.values()):
            self.comp_to_vertex[start].children.append(self.comp_to_vertex[end])
            self.comp_to_vertex[end].parents.append(self.comp_to_vertex[start])
        self.dependency_dict = {
            vertex.component: {parent.component for parent in vertex.parents}
            for vertex in self.vertices
        }

    def get_parents_from_component(self, component: Component) -> list[Vertex]:
        """The vertices that project to a node."""
        return self.comp_to_vertex[component].parents

    def get_children_from_component(self, component: Component) -> list[Vertex]:
        """The vertices that a node projects to."""
        return self.comp_to_vertex[component].children


def graph_processing(self: Graph) -> Topology:
    """A snapshot of the graph, with a vertex for each node."""
    return Topology(self)


def feedback_projections(self: Graph) -> list[MappingProjection]:
    """Its own projections that carry their sender's previous value."""
    return [link for link in self.links if link in self.structure.feedback]


def feedback_senders(self: Graph) -> list[Component]:
    """The nodes that send feedback."""
    return self.get_nodes_by_role(NodeRole.FEEDBACK_SENDER)


def feedback_receivers(self: Graph) -> list[Component]:
    """The nodes that receive feedback."""
    return self.get_nodes_by_role(NodeRole.FEEDBACK_RECEIVER)


def get_feedback_status(self: Graph, projection: MappingProjection | str) -> bool:
    """Whether a ``projection`` of this composition, given as itself or by name, is feedback."""
    return self.projections[projection] in self.structure.feedback


def shadowing_dict(self: Graph) -> dict[InputPort, InputPort]:
    """For each port of its nodes that shadows another, that other."""
    ports = (port for mechanism in self.mechanisms for port in mechanism.input_ports)
    return {port: port.shadow_inputs for port in ports if port.shadow_inputs is not None}


def get_nested_input_nodes_at_all_levels(self: Graph) -> list[Mechanism]:
    """The mechanisms, at any depth, that take its inputs."""
    return [*{port.owner: None for port in self.input_ports}]


def get_nested_output_nodes_at_all_levels(self: Graph) -> list[Mechanism]:
    """The mechanisms, at any depth, that give its results."""
    return [*{port.owner: None for port in self.output_ports}]


def external_input_ports(self: Graph) -> list[InputPort]:
    """The ports, at any depth, that take its inputs."""
    return list(self.input_ports)


def external_input_shape(self: Graph) -> list[Array]:
    """Zeros in the shape of one trial of inputs: a vector for each port."""
    return [np.zeros(port.width) for port in self.input_ports]


def afferents(self: Graph) -> list[MappingProjection]:
    """The projections into it from outside."""
    links = (link for each in Graph.mechanisms_in(self) for link in each.path_afferents)
    return [link for link in links if not self.holds(link.sender)]


def efferents(self: Graph) -> list[MappingProjection]:
    """The projections out of it."""
    links = (link for each in Graph.mechanisms_in(self) for link in each.efferents)
    return [link for link in links if not self.holds(link.receiver)]


def stateful_nodes(self: Graph) -> list[Component]:
    """The nodes that integrate, or that have a function with state, at any depth."""
    return [node for node in self.members if any(map(_is_stateful, Graph.mechanisms_in(node)))]


def _is_stateful(mechanism: Mechanism) -> bool:
    return bool(getattr(mechanism, "may_integrate", False) or stateful(mechanism.function.parts()))


@ported
def get_input_format(
    self: Graph,
    form: str = kw.DICT,
    num_trials: int = 1,
    *,
    use_names: bool = False,
    use_labels: bool = False,
    show_nested_input_nodes: bool = False,
) -> dict[Any, Any] | str:
    """Make example inputs in the format that ``run`` takes, or describe that format.

    Args:
        form: ``DICT`` for a dict of each INPUT node's default variable, or ``TEXT`` for a
            description. A nested composition gets a dict of its own mechanisms.
        num_trials: How many trials each node gets.
        use_names: Whether the keys are the names of nodes.
        use_labels: Whether ports that have labels get those, in turn, in place of numbers.
        show_nested_input_nodes: With ``TEXT``, whether to list the mechanisms in nested
            compositions.
    """
    is_text = checks.one_of("form", form, (kw.DICT, kw.TEXT)) == kw.TEXT
    if checks.count("num_trials", num_trials) > MOST_EXAMPLE_TRIALS:
        raise checks.refuse("num_trials", f"at most {MOST_EXAMPLE_TRIALS}", num_trials)
    by_name = checks.flag("use_names", use_names)
    is_open = checks.flag("show_nested_input_nodes", show_nested_input_nodes)
    if is_open and not is_text:
        raise SettingError("show_nested_input_nodes is for form=TEXT; the dict always has them")
    has_labels = checks.flag("use_labels", use_labels)
    ports: dict[Component, dict[Component, list[InputPort]]] = {}
    for port in self.input_ports:
        node = self.structure.holder[port.owner]
        ports.setdefault(node, {}).setdefault(port.owner, []).append(port)
    if is_text:
        return _described(self, ports, num_trials, is_open, has_labels)
    inputs: dict[Any, Any] = {}
    for node, by_mechanism in ports.items():
        trials = {
            mechanism.name if by_name else mechanism: [
                _example(own, trial, has_labels) for trial in range(num_trials)
            ]
            for mechanism, own in by_mechanism.items()
        }
        key = node.name if by_name else node
        inputs[key] = trials if isinstance(node, Graph) else trials[key]
    return inputs


def _example(ports: list[InputPort], trial: int, has_labels: bool) -> Any:
    """One trial for some ports."""
    words = [[*port._labels()] if has_labels else [] for port in ports]
    items: list[Any] = [
        labels[trial % len(labels)] if labels else port.default.copy()
        for port, labels in zip(ports, words, strict=True)
    ]
    return items if any(words) else by_port(items)


def _described(
    graph: Graph,
    ports: dict[Component, dict[Component, list[InputPort]]],
    trials: int,
    is_open: bool,
    has_labels: bool,
) -> str:
    def line(node: Component, own: list[InputPort]) -> str:
        labels = [[*port._labels()] for port in own if has_labels]
        words = f", with the labels {labels}" if any(labels) else ""
        return f"{node.name}: ports of widths {[port.width for port in own]}{words}"

    lines = [f"{graph.name} takes a dict with {trials} trial{'s' * (trials > 1)} for each of:"]
    for node, by_mechanism in ports.items():
        lines.append(f"  {line(node, [port for own in by_mechanism.values() for port in own])}")
        if is_open and isinstance(node, Graph):
            lines += [f"    {line(each, own)}" for each, own in by_mechanism.items()]
    return "\n".join(lines)
