"""A composition as a Graphviz picture: nodes by role, projections by whether they learn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ranvier.component import Component
from ranvier.drawing.dot import Picture, new_picture, text
from ranvier.functions.base import Function
from ranvier.functions.custom import UserDefinedFunction
from ranvier.graph.control import ControlMechanism
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import Port
from ranvier.graph.projections import MappingProjection
from ranvier.graph.structure import NodeRole
from ranvier.graph.transfer import TransferMechanism
from ranvier.keywords import MULTIPLICATIVE, SUM
from ranvier.lowering.network import Network

LEARNING, MODULATION, FIXED = "#d97706", "#2563eb", "#52525b"

# Outline and fill. The role is also written out, so nothing rests on colour alone.
_COLOURS = {
    "INPUT": ("#15803d", "#dcfce7"),
    "OUTPUT": ("#b91c1c", "#fee2e2"),
    "INPUT, OUTPUT": ("#92400e", "#f5e6d3"),
    "CONTROL": (MODULATION, "#dbeafe"),
    "CONTROLLER": ("#7e22ce", "#f3e8ff"),
    "BIAS": (FIXED, "#e4e4e7"),
}


class Detail(NamedTuple):
    """What a picture shows."""

    depth: float
    """How many levels of nesting are opened. A composition below them is one node."""
    is_flat: bool
    controller: bool
    learning: bool
    structure: bool
    dimensions: bool
    types: bool
    projection_labels: bool | None
    """None shows only the names that a user gave."""
    highlighted: Sequence[Component]
    direction: str


def draw(network: Network, detail: Detail) -> Picture:
    """The picture of a network."""
    return _Drawing(network, detail).picture


class _Drawing:
    def __init__(self, network: Network, detail: Detail) -> None:
        self.network, self.detail = network, detail
        self.picture = new_picture(detail.direction)
        self.picture.attr(label=text(network.root.name), labelloc="t", fontsize="15")
        self._ids: dict[Component, str] = {}
        self._inputs = {port.owner for port in network.input_ports}
        self._outputs = {port.owner for port in network.output_ports}
        self._nodes(network.root, self.picture)
        self._projections()
        self._signals()
        if detail.learning:
            self._losses()

    def _nodes(self, graph: Learner, canvas: Picture) -> None:
        for node in graph.own_nodes() if self.detail.controller else graph.members:
            if not isinstance(node, Learner) or len(self.network.lineage[node]) > self.detail.depth:
                self._node(node, canvas)
            elif self.detail.is_flat:
                self._nodes(node, canvas)
            else:
                number = self.network.graphs.index(node)
                with canvas.subgraph(name=f"cluster_{number}") as cluster:
                    fill = "#f4f4f5" if len(self.network.lineage[node]) % 2 else "white"
                    cluster.attr(label=text(node.name), tooltip=" ", fontsize="13", labeljust="l")
                    cluster.attr(style="rounded,filled", color="#a1a1aa", fillcolor=fill)
                    # Graphviz leaves too little room for an edge's label beside the border.
                    cluster.attr(penwidth=self._pen(node), margin="22")
                    self._nodes(node, cluster)

    def _node(self, node: Any, canvas: Picture) -> None:
        mechanisms = list(Learner.mechanisms_in(node))
        name = f"n{len(self._ids)}"
        self._ids |= dict.fromkeys([node, *mechanisms], name)
        role = self._role(node, mechanisms)
        outline, fill = _COLOURS.get(role, (FIXED, "white"))
        lines = [self.network.path_name(node) if self.detail.is_flat else node.name]
        lines += [type(node).__name__] if self.detail.types else []
        is_nested = isinstance(node, Learner)
        lines += [f"{len(mechanisms)} mechanisms"] if is_nested else self._lines(node)
        is_late = not is_nested and node.exclude_from_gradient_calc
        canvas.node(
            name,
            text(*lines, *filter(None, [role])),
            shape="box3d" if is_nested else "box",
            style="filled" if is_nested else f"rounded,filled{',dotted' if is_late else ''}",
            color=outline,
            fillcolor=fill,
            penwidth=self._pen(node),
        )

    def _role(self, node: Component, mechanisms: list[Mechanism]) -> str:
        """INPUT and OUTPUT are those of the whole picture, at whatever depth the node is."""
        graph = self.network.lineage[node][-1]
        if node is graph.controller:
            return "CONTROLLER"
        if NodeRole.BIAS in graph.required_roles[node]:
            return "BIAS"
        ends = {"INPUT": self._inputs, "OUTPUT": self._outputs}
        roles = [role for role, owners in ends.items() if not owners.isdisjoint(mechanisms)]
        return ", ".join(roles) or ("CONTROL" if isinstance(node, ControlMechanism) else "")

    def _lines(self, mechanism: Mechanism) -> Iterator[str]:
        formula = self._formula(mechanism.function)
        cls, usual = type(mechanism), (Mechanism.respond, TransferMechanism.respond)
        if cls.respond not in usual or cls.fire not in (Mechanism.fire, TransferMechanism.fire):
            formula = cls.__name__  # Its function is not what it computes.
        elif getattr(mechanism, "integrator_mode", False):
            formula = f"integrator → {formula}"
        if self.detail.dimensions:
            widths = [port.width for port in mechanism.input_ports], list(mechanism.widths)
            taken, given = (" + ".join(map(str, side)) for side in widths)
            formula += f" ({taken})" if taken == given else f" ({taken} → {given})"
        yield formula
        if self.detail.structure:
            for port in mechanism.input_ports:
                combine = "" if port.combine == SUM else f", {port.combine}"
                yield f"in: {port.name} ({port.width}{combine})"
            yield from (f"out: {port.name} ({port.width})" for port in mechanism.output_ports)

    def _formula(self, function: Function) -> str:
        return " → ".join(map(self._function, function.parts()))

    def _function(self, function: Function) -> str:
        name = function.forward.name if isinstance(function, UserDefinedFunction) else function.name
        numbers = {key: x.item() for key, x in function.declared.items() if x.size == 1}
        if not (self.detail.structure and numbers):
            return name
        return f"{name}[{', '.join(f'{key}={number:g}' for key, number in numbers.items())}]"

    def _projections(self) -> None:
        network, bundles = self.network, defaultdict(list)
        for link in network.projections:
            start, end = (self._ids.get(port.owner) for port in (link.sender, link.receiver))
            graph = network.lineage[link][-1]
            if start and end and len(network.lineage[graph]) <= self.detail.depth:
                learns = link in network.trainers
                look = (
                    learns,
                    link in graph.structure.feedback,
                    self._pen(link, 2 if learns else 1),
                )
                bundles[start, end, look].append(self._label(link))
        for (start, end, (learns, is_feedback, pen)), labels in bundles.items():
            # Graphviz draws loops through each other's labels, and spreads parallel edges wide.
            if len(labels) > (1 if start == end else 2):
                rows = [", ".join(label) for label in labels if label]
                labels = [[f"{len(labels)} projections", *rows]]
            for label in labels:
                self._edge(
                    start,
                    end,
                    label,
                    LEARNING if learns else FIXED,
                    penwidth=pen,
                    style="dashed" if is_feedback else "solid",
                    constraint="false" if is_feedback else "true",
                )

    def _label(self, projection: MappingProjection) -> list[str]:
        names, lines = self.detail.projection_labels, []
        if names or (names is None and projection.has_own_name):
            lines.append(projection.name)
        if self.detail.dimensions:
            shape = getattr(projection, "weight_shape", projection.shape)
            lines.append(" \N{MULTIPLICATION SIGN} ".join(map(str, shape)))
        if ports := _ports(projection.sender, projection.receiver):
            lines.append(ports)
        if projection.transformation is not None:
            first, *others = map(self._function, projection.transformation.parts())
            lines += [first, *(f"→ {part}" for part in others)]
        if projection.bias is not None:
            lines.append("+ bias")
        if projection.learning_rule is not None:
            lines.append(f"rule: {projection.learning_rule.name}")
        return lines

    def _signals(self) -> None:
        for slot, signals in self.network.signals.items():
            for signal in signals:
                start, end = self._ids.get(signal.owner), self._ids.get(slot.owner.root)
                is_hidden = start == end and signal.owner is not slot.owner.root
                if start is not None and end is not None and not is_hidden:
                    how = str(signal.modulation).removesuffix("_param").lower()
                    label = (
                        slot.name if signal.modulation == MULTIPLICATIVE else f"{slot.name} ({how})"
                    )
                    self._edge(start, end, [label], MODULATION, arrowhead="box")

    def _losses(self) -> None:
        for number, (port, criterion, teacher) in enumerate(self.network.objectives):
            loss, source = f"loss{number}", f"target{number}"
            look = {"color": LEARNING, "style": "filled", "fillcolor": "#fef3c7"}
            self.picture.node(loss, text(repr(criterion)), shape="ellipse", **look)
            if teacher is None:
                self.picture.node(source, text(self.network.root.target_node(port).name), **look)
            else:
                source = self._ids[teacher.owner]
            for start, lines in ((self._ids[port.owner], [_ports(port)]), (source, [])):
                self._edge(start, loss, lines, LEARNING, style="dotted")

    def _edge(self, start: str, end: str, lines: list[str], colour: str, **look: str) -> None:
        label = text(*lines, margin=2)
        self.picture.edge(start, end, label, color=colour, fontcolor=colour, **look)

    def _pen(self, component: Component, usual: float = 1.2) -> str:
        return "4" if component in self.detail.highlighted else f"{usual:g}"


def _ports(sender: Port, receiver: Port | None = None) -> str:
    """The names of a projection's ports, where their owners have several."""
    words = [f"from {sender.name}"] if len(sender.owner.output_ports) > 1 else []
    if receiver is not None and len(receiver.owner.input_ports) > 1:
        words.append(f"to {receiver.name}")
    return " ".join(words)
