"""The genome: a graph as genes and connections, and as the three arrays of a graph dict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs import genes
from ranvier.rules.graphs.checking import KINDS
from ranvier.rules.graphs.genes import NodeGene
from ranvier.rules.graphs.graph import Data, Graph, copied, digest
from ranvier.rules.graphs.limits import DEFAULT_LIMITS, Limits
from ranvier.rules.graphs.reading import admit_data, as_dict, as_list, malformed, read_graph

_FIXED_TYPES = (
    *(f"aten::{name}" for name in ("add", "sub", "mul", "div", "pow", "matmul", "transpose")),
    *(f"aten::{name}" for name in ("max", "min", "sum", "len", "grad")),
    *(f"prim::{name}" for name in ("Constant", "ListConstruct", "DictConstruct", "Loop")),
    *("prim::GetAttr", "prim::SetAttr", "prim::min", "tensor"),
)
"""The kinds that learning-to-learn always numbers alike. It numbers others as it meets them."""

NODE_TYPES = tuple(dict.fromkeys((*_FIXED_TYPES, genes.PIN, genes.PARAM, genes.RETURN, *KINDS)))
"""What ``node_types`` indexes. Where a gene has its kind as text too, that decides."""

_ROOM_IN_A_GENE = 8192


@dataclass
class ConnectionGene:
    """The gene for one edge of an optimizer's graph.

    Attributes:
        key: The keys of the gene that gives a value, and of the gene that reads it.
        enabled: Whether the edge is a part of the graph.
    """

    key: tuple[int, int]
    enabled: bool = True


class Pins(NamedTuple):
    """The keys of loss, previous loss and parameters, and that of the result."""

    input_keys: tuple[int, ...] = (-1, -2, -3)
    output_keys: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, config: Any) -> Pins:
        """The pins that a NEAT configuration, or its ``genome_config``, names."""
        if config is None:
            return cls()
        config = getattr(config, "genome_config", config)
        found = [getattr(config, name, None) for name in cls._fields]
        if isinstance(config, Mapping):
            found = [config.get(name) for name in cls._fields]
        inputs, outputs = (tuple(_whole_numbers("the config's keys", k).tolist()) for k in found)
        if (len(inputs), len(outputs), len({*inputs, *outputs})) != (3, 1, 4):
            wanted = "an object with three input_keys and one of output_keys, all different"
            raise checks.refuse("the config", wanted, config)
        return cls(inputs, outputs)


@dataclass(eq=False)
class Genome:
    """An optimizer's graph as genes and the connections between them. All may be edited.

    ``genome_from_graph_dict`` makes one.

    Attributes:
        key: A number that identifies it, or None.
        pins: The keys that the genes of the three inputs and of the result have.
        nodes: Each gene but the inputs', by its key.
        inputs: The genes of the loss, the previous loss and the parameters, by their keys.
        connections: Each edge, by its key.
    """

    key: int | None = None
    pins: Pins = field(default_factory=Pins)
    nodes: dict[int, NodeGene] = field(default_factory=dict)
    inputs: dict[int, NodeGene] = field(default_factory=dict)
    connections: dict[tuple[int, int], ConnectionGene] = field(default_factory=dict)
    _serialized: tuple[int, bytes] | None = field(default=None, repr=False)

    @classmethod
    def from_graph(cls, graph: Graph, pins: Pins, key: int | None = None) -> Genome:
        """The genome with a gene for each node of a graph, at any depth.

        Args:
            graph: A graph, as ``to_graph`` gives one.
            pins: The keys that the genes of the three inputs and of the result have.
            key: A number that identifies the genome, or None.
        """
        found = genes.encode(graph, pins.input_keys, pins.output_keys[0])
        edges = [(source, gene.key) for gene in found for source in genes.sources(gene)]
        return cls._of(found, edges, pins, key)

    @classmethod
    def from_arrays(
        cls, graph_dict: Mapping[str, Any], pins: Pins, key: int | None, limits: Limits
    ) -> Genome:
        """The genome in ``node_types``, ``edge_index``, ``node_attributes`` and their order.

        Args:
            graph_dict: A dict with those entries.
            pins: The keys that the genes of the three inputs and of the result have.
            key: A number that identifies the genome, or None.
            limits: How large the graph may be, and how much one call of it may do.
        """
        kinds = graph_dict["node_types"]
        if not (isinstance(kinds, list | tuple) and all(isinstance(kind, str) for kind in kinds)):
            kinds = _whole_numbers("node_types", kinds).reshape(-1).tolist()
        count = len(kinds)
        if count > (limit := 3 * limits.nodes + 5):
            raise GraphIRBuildError(f"the genome is over the limit of {limit:,} genes")
        described = as_list("node_attributes", graph_dict.get("node_attributes")) or [{}] * count
        if len(described) != count:
            raise GraphIRBuildError(
                f"node_attributes has {len(described)} entries, but node_types has {count}"
            )
        described = [_attributes(attributes) for attributes in described]
        # Genes hold the constants and the state, and each has its arguments and place besides.
        room = replace(limits, data=2 * limits.data + _ROOM_IN_A_GENE * count)
        admit_data("node_attributes", described, room)
        keys = _keys(graph_dict.get("node_key_order"), count)
        found = list(map(_gene, keys, kinds, described))
        edges = [(keys[a], keys[b]) for a, b in _edges(graph_dict.get("edge_index"), count)]
        return cls._of(found, edges, pins, key)

    @classmethod
    def _of(
        cls, found: list[NodeGene], edges: list[tuple[int, int]], pins: Pins, key: int | None
    ) -> Genome:
        genome = cls(key, pins, connections={edge: ConnectionGene(edge) for edge in edges})
        for gene in sorted(found, key=lambda gene: gene.key):
            (genome.inputs if gene.key in pins.input_keys else genome.nodes)[gene.key] = gene
        return genome

    @property
    def edges(self) -> list[tuple[int, int]]:
        """The keys of the connections that are enabled."""
        return [key for key, connection in self.connections.items() if connection.enabled]

    def keep_module(self, serialized: bytes, graph: Graph) -> None:
        """Keep a saved module for ``to_graph_dict``, for as long as the genes describe its graph.

        Args:
            serialized: The bytes of a TorchScript module.
            graph: The graph of that module.
        """
        self._serialized = digest(graph.to_data()), serialized

    def to_graph(self, limits: Limits = DEFAULT_LIMITS) -> Graph:
        """The graph that the genes describe, which must be within ``limits``."""
        return read_graph(genes.decode(self.inputs | self.nodes, set(self.edges)), limits)

    def to_graph_dict(self, limits: Limits = DEFAULT_LIMITS) -> Data:
        """The genome as a graph dict: its genes and its enabled edges.

        It has ``graph_ir`` too, if they describe a graph that is within ``limits``.
        """
        found = dict(sorted((self.inputs | self.nodes).items()))
        positions = {key: position for position, key in enumerate(found)}
        edges = [[positions[end] for end in e] for e in self.edges if positions.keys() >= set(e)]
        data = {
            "node_types": torch.tensor(list(map(_index, found.values())), dtype=torch.int64),
            "edge_index": torch.tensor(edges, dtype=torch.int64).reshape(-1, 2).T.contiguous(),
            "node_attributes": [self._described(key, gene) for key, gene in found.items()],
            "node_key_order": list(found),
        }
        try:
            graph = self.to_graph(limits)
        except GraphIRBuildError:
            return data  # Rebuilding it gives the reason.
        if self._serialized and self._serialized[0] == digest(graph.to_data()):
            data["serialized_module"] = self._serialized[1]
        return data | graph.to_data() | {"block_registry": graph.block_registry()}

    def _described(self, key: int, gene: NodeGene) -> Data:
        inputs, outputs = self.pins
        role = "input" if key in inputs else "output" if key in outputs else "hidden"
        pin = {"pin_role": role, "is_input_pin": key in inputs, "is_output_pin": key in outputs}
        if role != "hidden":
            pin["pin_slot_index"] = (inputs if key in inputs else outputs).index(key)
        return {**copied(gene.dynamic_attributes), "node_type": gene.node_type, **pin}


def _whole_numbers(what: str, value: Any) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray([] if value is None else value)
    except (ValueError, TypeError, RuntimeError):
        raise malformed(what, "whole numbers in a regular shape", value) from None
    if array.size and array.dtype.kind not in "iu":
        raise malformed(what, "whole numbers", value)
    return array.astype(np.int64)


def _keys(order: Any, count: int) -> list[int]:
    if order is None:
        return list(range(count))
    if isinstance(order, Mapping):
        order = [order.get(at, order.get(str(at))) for at in range(count)]
    keys: list[int] = _whole_numbers("node_key_order", order).reshape(-1).tolist()
    if len(keys) != count or len(set(keys)) != count:
        raise malformed("node_key_order", f"{count} different keys", order)
    return keys


def _edges(value: Any, count: int) -> Sequence[list[int]]:
    array = _whole_numbers("edge_index", value)
    has_two_rows = array.size % 2 == 0 if array.ndim == 1 else array.shape[:-1] == (2,)
    if array.size and not (has_two_rows and array.min() >= 0 and array.max() < count):
        raise malformed("edge_index", f"sources and then targets, from 0 to {count - 1}", value)
    edges: list[list[int]] = array.reshape(2, array.size // 2).T.tolist()
    return edges


def _attributes(value: object) -> Data:
    # In learning-to-learn, a key may be an object that has the name.
    given = as_dict("each of node_attributes", value)
    return {str(getattr(key, "name", key)): part for key, part in given.items()}


def _gene(key: int, kind: int | str, attributes: Data) -> NodeGene:
    names = (attributes.get("node_type"), attributes.get("__node_kind__"), kind)
    numbered = dict(enumerate(_FIXED_TYPES)).get(kind, f"unknown::{kind}")  # type: ignore[arg-type]
    name = next((name for name in names if isinstance(name, str)), numbered)
    own = {name: part for name, part in attributes.items() if name not in genes.DERIVED}
    return NodeGene(key, name, copied(own), None if isinstance(kind, str) else (kind, name))


def _index(gene: NodeGene) -> int:
    if gene.as_read is not None and gene.as_read[1] == gene.node_type:
        return gene.as_read[0]
    return NODE_TYPES.index(gene.node_type) if gene.node_type in NODE_TYPES else len(NODE_TYPES)
