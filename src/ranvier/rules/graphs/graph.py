"""A graph in memory, and the plain data that it is written as."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.types import Type

Data = dict[str, Any]

CALLS = ("prim::CallFunction", "prim::CallMethod")


@dataclass(eq=False)
class Value:
    """What a node gives or a block takes. ``spelling`` is its type as that was written."""

    name: str
    type: Type
    spelling: str

    def to_data(self) -> Data:
        """The value as ``graph_ir`` has it."""
        return {"name": self.name, "type_repr": self.spelling}


@dataclass(eq=False)
class Node:
    """An operation. ``place`` is its path: "7.1.3" is node 3 in block 1 of node 7."""

    kind: str
    place: str
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    attributes: Data = field(default_factory=dict)
    blocks: list["Block"] = field(default_factory=list)
    scope: str = ""

    def __str__(self) -> str:
        gives = f", which gives {self.outputs[0].name[:60]!r}" if self.outputs else ""
        return f"node {self.place} ({self.kind}{gives})"

    def to_data(self) -> Data:
        """The node as ``graph_ir`` has it."""
        rare = {
            "scope": self.scope,
            "attributes": copied(self.attributes),
            "blocks": [block.to_data() for block in self.blocks],
        }
        return {
            "kind": self.kind,
            "inputs": [value.name for value in self.inputs],
            "outputs": [value.to_data() for value in self.outputs],
            **{key: part for key, part in rare.items() if part},
        }


@dataclass(eq=False)
class Block:
    """Nodes that run in order."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def all_nodes(self) -> Iterator[Node]:
        """Every node at any depth, each before those in its blocks."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.all_nodes()

    def to_data(self) -> Data:
        """The block as ``graph_ir`` has it."""
        return {
            "inputs": [value.to_data() for value in self.inputs],
            "outputs": [value.to_data() for value in self.outputs],
            "nodes": [node.to_data() for node in self.nodes],
        }


@dataclass(eq=False)
class Graph:
    """An optimizer's ``forward``, with the attributes that it starts from."""

    root: Block
    state: Data
    module_type: str | None

    @property
    def has_calls(self) -> bool:
        """Whether it calls something whose body it does not hold."""
        return any(node.kind in CALLS for node in self.root.all_nodes())

    def to_data(self) -> Data:
        """The graph as a graph dict."""
        return {
            "graph_ir": self.root.to_data(),
            "module_state": copied(self.state),
            "module_type": self.module_type,
        }

    def block_registry(self) -> dict[int, Data]:
        """Each nested block by its id."""
        blocks = [block.to_data() for node in self.root.all_nodes() for block in node.blocks]
        return {digest(block): block for block in blocks}


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Put the name of a part of the graph before the errors that it causes."""
    try:
        yield
    except GraphIRBuildError as error:
        raise GraphIRBuildError(f"{culprit}: {error}") from None


def copied(
    data: Any,
    of_tensor: Callable[[torch.Tensor], Any] = lambda tensor: tensor.detach().clone(),
    done: dict[int, Any] | None = None,
) -> Any:
    """A copy of nested lists, tuples and dicts. What is held twice is copied once."""
    done = {} if done is None else done
    if id(data) in done:
        return done[id(data)]
    if isinstance(data, torch.Tensor):
        copy = of_tensor(data)
    elif isinstance(data, Mapping):
        copy = {key: copied(item, of_tensor, done) for key, item in data.items()}
    elif isinstance(data, list | tuple):
        copy = [copied(item, of_tensor, done) for item in data]
        copy = tuple(copy) if isinstance(data, tuple) else copy
    else:
        return data
    done[id(data)] = copy
    return copy


def digest(data: Any) -> int:
    """The first eight bytes of the SHA-256 of some data's compact JSON, with sorted keys."""
    plain = copied(data, lambda tensor: [str(tensor.dtype), tensor.tolist()])
    text = json.dumps(plain, sort_keys=True, separators=(",", ":"), default=str)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")
