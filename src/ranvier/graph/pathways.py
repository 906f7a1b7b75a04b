"""Pathways: chains of nodes, with a projection, a matrix or nothing between each two."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import pickles
from ranvier.errors import CompositionError
from ranvier.functions.learning import BackPropagation as BackPropagation
from ranvier.functions.learning import LearningFunction
from ranvier.graph import connections, roles
from ranvier.graph.control import ControlMechanism
from ranvier.graph.edges import EdgeType
from ranvier.graph.graph import Graph
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort, Port, age
from ranvier.graph.projections import MappingProjection, Receiver, Sender


class PathwayRole(Enum):
    """What a pathway is to its composition. Most follow from the ``NodeRole`` of the same name."""

    ORIGIN = auto()
    INPUT = auto()
    SINGLETON = auto()
    INTERNAL = auto()
    OUTPUT = auto()
    TERMINAL = auto()
    CYCLE = auto()
    CONTROL = auto()
    LEARNING = auto()


_ROLES_OF_NODES = ("ORIGIN", "INPUT", "OUTPUT", "TERMINAL", "CYCLE")


class Pathway:
    """A chain of nodes, each of which projects to the next.

    One that you make is a template, which any number of compositions can take. A composition's
    ``add_...pathway`` methods return one that knows its projections and its roles there.

    Args:
        pathway: A node, a set of nodes, a list or tuple of those with any projections or matrices
            between them, or another ``Pathway``. It may be the first item of a tuple whose others
            are a learning function, a default matrix, or both.
        name: The name that finds it in a composition's ``pathways``.
        default_projection_matrix: The matrix wherever no projection is given or was made before.
            None means the identity between equal widths, and all ones otherwise.
    """

    @ported
    def __init__(
        self,
        pathway: PathwayLike,
        name: str | None = None,
        default_projection_matrix: MatrixLike = None,
    ) -> None:
        self.name, self.default_projection_matrix = name, default_projection_matrix
        self.learning_function: Any = None
        if isinstance(pathway, tuple) and _has_options(pathway):
            self._take_options(pathway[1:])
            pathway = pathway[0]
        if isinstance(pathway, Pathway):
            pathway = self._take_template(pathway)
        is_row = isinstance(pathway, list | tuple) and not _is_layer(pathway)
        self._given: list[Any] = list(pathway) if is_row else [pathway]  # type: ignore[arg-type]
        self.pathway = list(self._given)
        """The nodes, and once it has been added, the projections between them."""
        self.composition: Graph | None = None
        """The composition that it is part of, or None for a template."""
        self.projections: list[MappingProjection] = []
        self.layers: list[list[Any]] = []
        """The nodes at each place along it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "learns" in state:
            pickles.upgrade(self)

    def _take_options(self, options: tuple[Any, ...]) -> None:
        for option in options:
            if _is_learning_function(option) and self.learning_function is None:
                self.learning_function = option
            elif not _is_learning_function(option) and self.default_projection_matrix is None:
                self.default_projection_matrix = option
            else:
                raise CompositionError(
                    "a pathway takes one learning function and one default matrix, so not also "
                    f"{checks.shown(option)}"
                )

    def _take_template(self, template: Pathway) -> list[Any]:
        self.name = self.name or template.name
        self.learning_function = self.learning_function or template.learning_function
        if self.default_projection_matrix is None:
            self.default_projection_matrix = template.default_projection_matrix
        return template._given

    @property
    def learns(self) -> bool:
        """Whether it is marked for learning."""
        return self.learning_function is not None

    @property
    def input(self) -> Any:
        """The first node, or None for a template."""
        return self.layers[0][0] if self.layers else None

    @property
    def output(self) -> Any:
        """The last node, or None for a template."""
        return self.layers[-1][0] if self.layers else None

    @property
    def learning_components(self) -> dict[str, Any]:
        """For a learning pathway, its sample, target, objective, learning mechanisms and so on."""
        graph: Any = self.composition
        return dict(graph._components_of(self)) if graph is not None and self.learns else {}

    @property
    def learning_objective(self) -> Any:
        """For a learning pathway, what compares its last node with the target."""
        return self.learning_components.get(kw.OBJECTIVE_MECHANISM)

    @property
    def learned_projections(self) -> list[MappingProjection]:
        """Its projections, if it is a learning pathway."""
        return list(self.projections) if self.learns else []

    @property
    def target(self) -> Any:
        """For a learning pathway, the key under which its targets can be given."""
        return self.learning_components.get(kw.TARGET_MECHANISM)

    @property
    def roles(self) -> set[PathwayRole] | None:
        """Its roles in its composition as that now is, or None for a template."""
        if self.composition is None:
            return None
        nodes = [_owner(node) for layer in self.layers for node in layer]
        by_node = self.composition.structure.roles
        names = {role.name for node in nodes for role in by_node.get(node, ())}
        shared = {PathwayRole[name] for name in _ROLES_OF_NODES if name in names}
        others = {
            PathwayRole.SINGLETON: len(self.layers) == 1 and "SINGLETON" in names,
            PathwayRole.INTERNAL: not shared - {PathwayRole.CYCLE},
            PathwayRole.CONTROL: any(map(_is_control, nodes)),
            PathwayRole.LEARNING: self.learns,
        }
        return shared | {role for role, holds in others.items() if holds}

    def added_to(self, graph: Graph) -> Pathway:
        """Add its nodes and projections to a composition, ``graph``, and return the new pathway."""
        items, added = self._given, Pathway(self)
        if not items or not _is_layer(items[0]) or not _is_layer(items[-1]):
            raise CompositionError(
                f"a pathway of {graph!r} must begin and end with a mechanism or a composition, "
                f"but it is {checks.shown(items)}"
            )
        added.pathway, added.composition = [], graph
        with graph.editing():
            senders: list[Any] = []
            between: list[Any] = []
            for item in items:
                if not _is_layer(item):
                    between.append(item)
                    continue
                layer = _add_layer(graph, item)
                # A control mechanism only listens, and not even that if it has monitors of its own.
                receivers = [n for n in layer if not (_is_control(n) and n.own_projections)]
                if between and not (len(between) == 1 and senders and receivers):
                    raise CompositionError(
                        f"a pathway of {graph!r} has {checks.shown(between)} where there is room "
                        "for at most one projection, from a node that sends to one that listens"
                    )
                links = []
                if senders and receivers:
                    gap = _Gap(graph, senders, receivers, self.default_projection_matrix)
                    links = gap.fill(between.pop() if between else None)
                added.projections += links
                added.pathway += [*links, *layer]
                added.layers.append(layer)
                senders = [node for node in layer if not _is_control(node)] or senders
        return added


PathwayLike = Member | Pathway | Collection[Any]
"""A node, a set of nodes, or a list of those with any projections or matrices between them."""


class _Gap:
    """The place between two layers of a pathway."""

    def __init__(
        self, graph: Graph, senders: list[Any], receivers: list[Any], default_matrix: MatrixLike
    ) -> None:
        self.graph, self.senders, self.receivers = graph, senders, receivers
        self.default_matrix = default_matrix

    def fill(self, given: object) -> list[MappingProjection]:
        """Add a matrix for each pair, a projection, or several with a default for other pairs."""
        spec, feedback = _with_feedback(given)
        is_several = isinstance(spec, list | set)
        items = [_with_feedback(item, feedback) for item in (spec if is_several else [spec])]
        if not any(isinstance(item, MappingProjection) for item, _ in items):
            for pair in self._pairs() if spec is None else ():
                self._warn_of_overlooked(*pair)
            return [self._add(spec, *pair, feedback) for pair in self._pairs()]
        is_one_to_one = len(items) == len(self.senders) == len(self.receivers) == 1
        links, defaults = [], []
        for item, kind in sorted(items, key=age):
            if isinstance(item, MappingProjection) and (is_one_to_one or any(item.ends)):
                start = _end(item, item.ends[0], self.senders)
                links.append(self._add(item, start, _end(item, item.ends[1], self.receivers), kind))
            else:
                defaults.append((item, kind))
        if len(defaults) > 1:
            raise CompositionError(
                f"a pathway of {self.graph!r} has {len(defaults)} defaults in "
                f"{checks.shown(spec)}; give all but one of them a sender and a receiver"
            )
        return [*links, *(self._others(links, *defaults[0]) if defaults else ())]

    def _warn_of_overlooked(self, start: OutputPort, end: InputPort) -> None:
        """Warn if two nodes get a new projection, though an unused one joins other ports."""
        if connections.between(start, end):
            return
        for link in (link for port in start.owner.output_ports for link in port.links):
            if link.ends[1] in end.owner.input_ports and not any(link.all_hosts()):
                checks.warn(
                    f"a pathway of {self.graph!r} joins {start!r} to {end!r} by a new projection, "
                    f"and leaves out {link!r}; to use that one, put it between the two nodes"
                )

    def _others(
        self, links: list[MappingProjection], default: Any, feedback: Any
    ) -> list[MappingProjection]:
        """Join the pairs of mechanisms that some projections leave out."""
        joined, added = {(link.sender.owner, link.receiver.owner) for link in links}, []
        for start, end in self._pairs():
            if (start.owner, end.owner) in joined:
                continue
            spec = None if connections.between(start, end) else default
            if isinstance(spec, MappingProjection) and any(spec.ends):
                spec = connections.copy_of(spec)  # The first pair took the projection itself.
            added.append(self._add(spec, start, end, feedback))
        return added

    def _pairs(self) -> list[tuple[OutputPort, InputPort]]:
        starts = [port for node in self.senders for port in _ports(node, OutputPort)]
        ends = [port for node in self.receivers for port in _ports(node, InputPort)]
        return list(itertools.product(starts, ends))

    def _add(self, spec: Any, start: Sender, end: Receiver, feedback: Any) -> MappingProjection:
        return self.graph.add_projection(
            spec, start, end, feedback, default_matrix=self.default_matrix
        )


def _with_feedback(spec: object, otherwise: object = False) -> tuple[Any, Any]:
    match spec:
        case tuple((first, bool() | str(kw.FEEDBACK) | EdgeType() as feedback)):
            return first, feedback
    return spec, otherwise


def _owner(node: Any) -> Any:
    return node.owner if isinstance(node, Port) else node


def _is_control(node: object) -> bool:
    return isinstance(node, ControlMechanism)


def _is_learning_function(item: object) -> bool:
    return issubclass(item if isinstance(item, type) else type(item), LearningFunction)


def _is_node(item: object) -> bool:
    return isinstance(item, Mechanism | Graph | Port)


def _is_entry(item: Any) -> bool:
    """Whether it is a node, alone or with roles."""
    return _is_node(item[0] if roles.is_pair(item) else item)


def _is_layer(item: Any) -> bool:
    """Whether it is a node or a set of nodes, alone or with roles."""
    nodes = item[0] if roles.is_pair(item) else item
    return any(map(_is_entry, nodes)) if isinstance(nodes, set) else _is_node(nodes)


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple) and not _is_layer(item) and any(map(_is_layer, item))


def _has_options(item: tuple[object, ...]) -> bool:
    """Whether a tuple is a pathway followed by a learning function or a default matrix."""
    if len(item) < 2 or _is_layer(item) or any(_is_layer(o) or _is_row(o) for o in item[1:]):
        return False
    if _is_entry(item[0]):
        return any(map(_is_learning_function, item[1:]))
    return _is_layer(item[0]) or _is_row(item[0]) or isinstance(item[0], Pathway)


def _add_layer(graph: Graph, item: Any) -> list[Any]:
    nodes, shared = item if isinstance(item, tuple) else (item, None)
    layer = []
    # A set has no order of its own, and results must not depend on addresses.
    for entry in sorted(nodes, key=age) if isinstance(nodes, set) else [nodes]:
        node, own = entry if roles.is_pair(entry) else (entry, None)
        graph.add_nodes([(_owner(node), own)], shared)
        layer.append(node)
    return layer


def _ports(node: Any, kind: type[Port]) -> list[Any]:
    """The first port of a mechanism, or of each mechanism at the edge of a composition."""
    if isinstance(node, Port):
        return [node] if isinstance(node, kind) else _ports(node.owner, kind)
    firsts: dict[Mechanism, Port] = {}
    for port in node.input_ports if kind is InputPort else node.output_ports:
        firsts.setdefault(port.owner, port)
    if not firsts:
        raise CompositionError(
            f"{node!r} has no {kind.__name__} for a pathway to use; add its nodes first"
        )
    return list(firsts.values())


def _end(link: MappingProjection, own: Port | None, nodes: list[Any]) -> Any:
    """Which of a layer's nodes is meant as one end of a projection."""
    if own is None and len(nodes) > 1:
        raise CompositionError(
            f"{link!r} stands beside a set of nodes, so it needs both its ends, or neither"
        )
    owners = (node for node in nodes if own is not None and own.owner in Graph.mechanisms_in(node))
    return next(owners, nodes[0])


def as_pathways(spec: PathwayLike | None) -> list[Pathway]:
    """One pathway or several: anything that ``Pathway`` takes, or dicts from names to that."""
    pathways: list[Pathway] = []
    pending, opened = [spec], set()
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pathways += [Pathway(row, _checked_key(name)) for name, row in item.items()]
        elif isinstance(item, list) and (not item or any(map(_is_pathway, item))):
            pending += [] if id(item) in opened else item[::-1]
            opened.add(id(item))
        elif item is not None:
            pathways.append(Pathway(item))
    return pathways


def _checked_key(name: object) -> str:
    if not isinstance(name, str):
        raise CompositionError(
            f"each key in a dict of pathways must be a name, but one is {checks.shown(name)}"
        )
    return name


def _is_pathway(item: object) -> bool:
    has_options = isinstance(item, tuple) and _has_options(item)
    return has_options or _is_row(item) or isinstance(item, Pathway | dict)
