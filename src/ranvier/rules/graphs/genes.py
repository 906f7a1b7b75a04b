"""Turn a graph into genes and back, losing nothing.

Each node is a gene, whatever its depth. Each block adds a ``prim::Param`` for its inputs and a
``prim::Return`` for its outputs. The root's gives ``self`` alone, and holds the module's state.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.graph import Block, Data, Graph, Value, blaming, copied
from ranvier.rules.graphs.limits import DEEPEST_BLOCKS
from ranvier.rules.graphs.reading import as_list, malformed

PIN, PARAM, RETURN = "input", "prim::Param", "prim::Return"
VERSION = 1
DERIVED = ("node_type", "pin_role", "is_input_pin", "is_output_pin", "pin_slot_index")
"""What a graph dict says of a gene, beside the gene's own attributes."""

_ARGUMENTS, _OUTPUTS, _PLACE, _SCOPE = "__arguments__", "__outputs__", "__place__", "__scope__"
_STATE, _TYPE, _VERSION = "__module_state__", "__module_type__", "__version__"
_STRUCTURE = (_ARGUMENTS, _OUTPUTS, _PLACE, _SCOPE, _STATE, _TYPE, _VERSION)

Edge = tuple[int, int]


@dataclass(eq=False)
class NodeGene:
    """The gene for one node of an optimizer's graph.

    Attributes:
        key: The number that identifies it in its genome.
        node_type: Its kind, such as "aten::mul".
        dynamic_attributes: Its attributes, among which are its arguments and its place in the
            graph.
        as_read: Its entry in the ``node_types`` that it came from and the kind that it had then, or
            None.
    """

    key: int
    node_type: str
    dynamic_attributes: Data = field(default_factory=dict)
    as_read: tuple[int, str] | None = field(default=None, repr=False)


def sources(gene: NodeGene) -> list[int]:
    """The key of the gene that gives each argument."""
    return [key for key, _ in gene.dynamic_attributes[_ARGUMENTS]]


def encode(graph: Graph, input_keys: Sequence[int], output_key: int) -> list[NodeGene]:
    """The genes of a graph."""
    root = graph.root
    if len(root.inputs) != 1 + len(input_keys):
        raise GraphIRBuildError("graph_ir must take self, loss, prev_loss and named_parameters")
    keys = (key for key in count() if key not in (*input_keys, output_key))
    origins: dict[Value, list[int]] = {}
    found: list[NodeGene] = []

    def add(key: int, kind: str, place: list[Any], reads: list[Value], gives: list[Value]) -> Data:
        origins.update({value: [key, at] for at, value in enumerate(gives)})
        attributes = {
            _ARGUMENTS: [list(origins[value]) for value in reads],
            _OUTPUTS: [value.to_data() for value in gives],
            _PLACE: place,
        }
        found.append(NodeGene(key, kind, attributes))
        return attributes

    def add_nodes(block: Block, home: list[Any], last_key: int | None = None) -> None:
        for position, node in enumerate(block.nodes):
            if reserved := node.attributes.keys() & {*_STRUCTURE, *DERIVED}:
                raise GraphIRBuildError(f"{node}: a gene keeps {min(reserved)!r} for itself")
            key = next(keys)
            attributes = add(key, node.kind, [*home, position], node.inputs, node.outputs)
            attributes.update(copied(node.attributes), **{_SCOPE: node.scope} if node.scope else {})
            for at, inner in enumerate(node.blocks):
                if inner.inputs:
                    add(next(keys), PARAM, [key, at, -1], [], inner.inputs)
                add_nodes(inner, [key, at])
        key = next(keys) if last_key is None else last_key
        add(key, RETURN, [*home, len(block.nodes)], block.outputs, [])

    module = add(next(keys), PARAM, [None, 0, -4], [], root.inputs[:1])
    module |= {_STATE: copied(graph.state), _TYPE: graph.module_type, _VERSION: VERSION}
    for position, (key, value) in enumerate(zip(input_keys, root.inputs[1:], strict=True), -3):
        add(key, PIN, [None, 0, position], [], [value])
    add_nodes(root, [None, 0], output_key)
    return found


def decode(found: Mapping[int, NodeGene], edges: Collection[Edge]) -> Data:
    """The graph dict that some genes describe, which has yet to be read."""
    modules = [g.dynamic_attributes for g in found.values() if _VERSION in g.dynamic_attributes]
    if not any(_ARGUMENTS in gene.dynamic_attributes for gene in found.values()):
        raise GraphIRBuildError(
            "this genome cannot be rebuilt: as learning-to-learn writes genes, their edges have no "
            "argument order and their types are only hashes, so they do not determine a program. "
            "Give graph_ir or serialized_module, or make the genome with genome_from_graph_dict "
            "from a dict that has one of them"
        )
    if len(modules) != 1:
        raise GraphIRBuildError(f"one gene must have {_VERSION!r}, but {len(modules)} have")
    if not isinstance(version := modules[0][_VERSION], int) or version != VERSION:
        raise GraphIRBuildError(
            f"the genome has version {checks.shown(version)}, but this ranvier reads {VERSION}"
        )
    return {
        "graph_ir": _Decoder(found, edges).root(),
        "module_state": modules[0].get(_STATE),
        "module_type": modules[0].get(_TYPE),
    }


class _Decoder:
    def __init__(self, found: Mapping[int, NodeGene], edges: Collection[Edge]) -> None:
        self.genes, self.edges, self.unused = found, edges, set(edges)
        self.homes: dict[tuple[int | None, int], list[tuple[float, int]]] = defaultdict(list)
        for key, gene in found.items():
            match gene.dynamic_attributes.get(_PLACE):
                case [int() | None as owner, int(block), int() | float() as position]:
                    self.homes[owner, block].append((position, key))
                case other:
                    raise malformed(f"{_PLACE} of gene {key}", "[owner, block, position]", other)

    def root(self) -> Data:
        root = self._block(None, 0, 0)
        for (owner, block), members in self.homes.items():
            raise GraphIRBuildError(
                f"gene {members[0][1]} is in block {block} of gene {owner}, which does not exist"
            )
        if self.unused:
            source, target = min(self.unused)
            raise GraphIRBuildError(
                f"there is a connection from gene {source} to gene {target}, which has no such "
                f"argument; add it to that gene's {_ARGUMENTS}, or disable it"
            )
        return root

    def _block(self, owner: int | None, number: int, depth: int) -> Data:
        if depth > DEEPEST_BLOCKS:
            raise GraphIRBuildError(f"blocks nest deeper than the limit of {DEEPEST_BLOCKS}")
        block: Data = {"inputs": [], "outputs": [], "nodes": []}
        for _, key in sorted(self.homes.pop((owner, number), [])):
            gene = self.genes[key]
            with blaming(f"gene {key}"):
                arguments, outputs = self._arguments(key), self._outputs(key)
            if gene.node_type in (PIN, PARAM):
                block["inputs"] += outputs
            elif gene.node_type == RETURN:
                block["outputs"] += arguments
            else:
                own = {
                    n: part for n, part in gene.dynamic_attributes.items() if n not in _STRUCTURE
                }
                blocks: list[Data] = []
                while (key, len(blocks)) in self.homes:
                    blocks.append(self._block(key, len(blocks), depth + 1))
                node = {"kind": gene.node_type, "attributes": own, "blocks": blocks}
                node |= {"inputs": [value["name"] for value in arguments], "outputs": outputs}
                block["nodes"].append(node | {"scope": gene.dynamic_attributes.get(_SCOPE, "")})
        return block

    def _outputs(self, key: int) -> list[Any]:
        outputs = self.genes[key].dynamic_attributes.get(_OUTPUTS, [])
        if not isinstance(outputs, list | tuple):
            raise malformed(f"{_OUTPUTS} of gene {key}", "a list", outputs)
        return list(outputs)

    def _arguments(self, key: int) -> list[Data]:
        values = []
        for argument in as_list(_ARGUMENTS, self.genes[key].dynamic_attributes.get(_ARGUMENTS)):
            match argument:
                case [int(source), int(at)] if source in self.genes:
                    given = self._outputs(source)[at:][:1]
                case _:
                    raise malformed(
                        "each argument", "a gene's key and an output's number", argument
                    )
            if not (given and isinstance(given[0], dict) and "name" in given[0]):
                raise GraphIRBuildError(f"it reads output {at} of gene {source}, which has none")
            if (source, key) not in self.edges:
                raise GraphIRBuildError(f"it reads gene {source}, but no connection is enabled")
            self.unused.discard((source, key))
            values.append(given[0])
        return values
