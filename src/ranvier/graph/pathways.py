"""Pathways: nodes in a row, with a projection, a matrix or nothing between each two."""

from __future__ import annotations

import itertools
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.errors import CompositionError
from ranvier.graph.control import ControlMechanism
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.graph.projections import MappingProjection


class BackPropagation:
    """Marks a pathway for learning by its gradient, as in ``([a, b], BackPropagation)``."""


class Pathway:
    """A row of nodes, as it was added to a composition."""

    @ported
    def __init__(
        self, pathway: object, name: str | None = None, default_projection_matrix: object = None
    ) -> None:
        self.learns = False
        match pathway:
            case (list() as items, rule) if rule is BackPropagation:
                pathway, self.learns = items, True
        self._given: list[Any] = list(pathway) if isinstance(pathway, list) else [pathway]
        self.pathway = list(self._given)
        """The nodes, and once it has been added, the projections between them."""
        self.name, self.default_projection_matrix = name, default_projection_matrix
        self.projections: list[MappingProjection] = []
        self.learning_components: dict[str, Any] = {}
        self.layers: list[list[Any]] = []
        """The nodes at each place along it."""

    @property
    def input(self) -> Any:
        """The first node."""
        return self.layers[0][0]

    @property
    def output(self) -> Any:
        """The last node."""
        return self.layers[-1][0]

    @property
    def target(self) -> Any:
        """For a learning pathway, the handle by which its targets can be given."""
        return self.learning_components.get(kw.TARGET_MECHANISM)

    def added_to(self, graph: Graph) -> Pathway:
        """Add the nodes and projections to a graph, and give a pathway that knows them."""
        items = self._given
        added = Pathway(items, self.name, self.default_projection_matrix)
        if not items or not _is_layer(items[0]) or not _is_layer(items[-1]):
            raise CompositionError(
                f"a pathway of {graph!r} must begin and end with a mechanism or a composition, "
                f"but it is {checks.shown(items)}"
            )
        added.pathway = []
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
                count = len(added.projections)
                if senders and receivers:
                    added._connect(graph, senders, receivers, between.pop() if between else None)
                added.pathway += [*added.projections[count:], *layer]
                added.layers.append(layer)
                senders = [node for node in layer if not _is_control(node)] or senders
        return added

    def _connect(self, graph: Graph, senders: list[Any], receivers: list[Any], spec: Any) -> None:
        feedback: bool | str = False
        match spec:
            case tuple((first, bool() | str(kw.FEEDBACK) as feedback)):
                spec = first
        links = list(spec) if isinstance(spec, list | set) else [spec]
        if links and all(isinstance(link, MappingProjection) for link in links):
            for link in sorted(links, key=_serial):
                start, end = _end(link, link.ends[0], senders), _end(link, link.ends[1], receivers)
                self.projections.append(graph.add_projection(link, start, end, feedback))
            return
        starts = [port for node in senders for port in _ports(node, OutputPort)]
        ends = [port for node in receivers for port in _ports(node, InputPort)]
        for start, end in itertools.product(starts, ends):
            link = graph.add_projection(
                spec, start, end, feedback, default_matrix=self.default_projection_matrix
            )
            self.projections.append(link)


def _is_control(node: object) -> bool:
    return isinstance(node, ControlMechanism)


def _is_layer(item: object) -> bool:
    if isinstance(item, tuple | set):
        return any(map(_is_layer, item))
    return isinstance(item, Mechanism | Graph | Port)


def _serial(entry: Any) -> int:
    """When a projection or a node was made. A node may be paired with its roles."""
    return getattr(entry[0] if isinstance(entry, tuple) else entry, "serial", 0)


def _add_layer(graph: Graph, item: Any) -> list[Any]:
    if isinstance(item, set):
        # A set has no order of its own, and results must not depend on addresses.
        return [node for entry in sorted(item, key=_serial) for node in _add_layer(graph, entry)]
    node = item.owner if isinstance(item, Port) else item
    graph.add_nodes([node])
    return [item[0] if isinstance(item, tuple) else item]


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
            f"{link!r} stands beside a set of nodes, so it needs its own sender and receiver"
        )
    owners = (node for node in nodes if own is not None and own.owner in Graph.mechanisms_in(node))
    return next(owners, nodes[0])


def as_pathways(spec: object) -> list[Pathway]:
    """One pathway or several: lists, ``Pathway`` objects, or dicts from names to lists."""
    if spec is None:
        return []
    if isinstance(spec, Pathway):
        return [spec]
    if isinstance(spec, dict):
        return [Pathway(items, name) for name, items in spec.items()]
    if isinstance(spec, list) and (not spec or any(map(_is_pathway, spec))):
        return [pathway for item in spec for pathway in as_pathways(item)]
    return [Pathway(spec)]


def _is_pathway(item: object) -> bool:
    if isinstance(item, tuple):
        return any(part is BackPropagation for part in item)
    is_row = isinstance(item, list) and any(map(_is_layer, item))
    return is_row or isinstance(item, Pathway | dict)
