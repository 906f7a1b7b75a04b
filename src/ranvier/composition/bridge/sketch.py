"""The layers that were read from a torch module, before they become mechanisms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ranvier import keywords as kw
from ranvier.functions.combination import Concatenate
from ranvier.graph.convolution import ConvolutionProjection
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import ProcessingMechanism
from ranvier.graph.ports import InputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.structure import NodeRole


class Link(NamedTuple):
    """A projection from a layer, or from a bias if there is none. With an image, it convolves."""

    sender: "Layer | None"
    options: dict[str, Any]


@dataclass(eq=False)
class Port:
    """An input port."""

    width: int
    links: list[Link] = field(default_factory=list)
    combine: str = kw.SUM

    def with_biases_inside(self) -> list[Link]:
        """The links, with each bias as part of the projection before it, where that is the same."""
        links: list[Link] = []
        for link in self.links:
            if links and _can_hold(links[-1], link):
                bias = link.options["matrix"][0]
                links[-1] = Link(links[-1].sender, links[-1].options | {"bias": bias})
            else:
                links.append(link)
        return links


def _can_hold(link: Link, bias: Link) -> bool:
    """A projection has one bias, which is not transformed, and learns if its matrix does."""
    is_plain = bias.sender is None and bias.options.get("transformation") is None
    is_free = link.sender is not None and {"bias", "image"}.isdisjoint(link.options)
    is_plain = is_plain and "image" not in bias.options
    return is_plain and is_free and link.options["learnable"] == bias.options["learnable"]


@dataclass(eq=False)
class Layer:
    """A mechanism. Several ports are joined end to end, ahead of the functions."""

    name: str
    ports: list[Port]
    functions: list[Any] = field(default_factory=list)
    is_sealed: bool = False
    """Whether something reads the value, so that no further function may be added."""
    is_image: bool = False
    """Whether it is next to a convolution, and so too wide for an identity matrix."""

    @property
    def senders(self) -> list["Layer"]:
        """The layers that project to this one."""
        return [link.sender for port in self.ports for link in port.links if link.sender]


def copy_of(layer: Layer, width: int) -> Link:
    """The link that passes a layer's value on unchanged."""
    layer.is_sealed = True
    if not layer.is_image:
        return Link(layer, {"matrix": kw.IDENTITY_MATRIX, "learnable": False})
    kernel = {"image": (1, width), "filters": 1, "kernel_size": 1, "matrix": [[[1.0]]]}
    return Link(layer, kernel | {"bias": False, "learnable": False})


class Sketch(NamedTuple):
    """Layers with senders first, among which are the inputs and the outputs."""

    layers: Sequence[Layer]
    outputs: Sequence[Layer]
    dtype: str

    def add_to(self, graph: Graph, *, bias_nodes: bool = True) -> None:
        """Make the mechanisms and projections, so that inputs come first and outputs last."""
        names: set[str] = set()

        def distinct(name: str) -> str:
            while name in names:
                name += "'"
            names.add(name)
            return name

        nodes = {layer: _mechanism(layer, distinct(layer.name)) for layer in self.layers}
        projections, biases = [], []
        for layer, node in nodes.items():
            for port, receiver in zip(layer.ports, node.input_ports, strict=True):
                for sender, options in port.links if bias_nodes else port.with_biases_inside():
                    if sender is None:
                        ones = np.ones(options.get("image", 1)).ravel()
                        biases.append(ProcessingMechanism(ones, name=distinct(options["name"])))
                    start = biases[-1] if sender is None else nodes[sender]
                    kind = ConvolutionProjection if "image" in options else MappingProjection
                    projections.append(kind(start, receiver, **options))
        with graph.editing():
            graph.add_nodes([node for layer, node in nodes.items() if layer not in self.outputs])
            graph.add_nodes(biases, NodeRole.BIAS)
            graph.add_nodes([nodes[layer] for layer in self.outputs], NodeRole.OUTPUT)
            graph.add_projections(projections)


def _mechanism(layer: Layer, name: str) -> ProcessingMechanism:
    functions = [Concatenate(), *layer.functions] if len(layer.ports) > 1 else layer.functions
    return ProcessingMechanism(
        input_ports=[InputPort(input_shapes=p.width, combine=p.combine) for p in layer.ports],
        function=functions[0] if len(functions) == 1 else functions or None,
        name=name,
    )
