"""Read ``graph_ir``, whose form is not trusted. What its nodes mean is checked elsewhere."""

import json
import re
import zlib
from collections import ChainMap
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import torch

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.graph import Block, Data, Graph, Node, Value, blaming, copied
from ranvier.rules.graphs.limits import DEEPEST_BLOCKS, Limits
from ranvier.rules.graphs.types import parse_type

Scope = ChainMap[str, Value]

_KIND = re.compile(r"\w{1,40}::\w{1,80}", re.ASCII)
_DEEPEST_DATA = 16
_LARGEST_PAYLOAD = 2**22


def malformed(what: str, wanted: str, value: object) -> GraphIRBuildError:
    """The error for a part of a graph dict that has the wrong form."""
    return GraphIRBuildError(str(checks.refuse(what, wanted, value)))


def as_dict(what: str, value: object) -> Mapping[Any, Any]:
    """A dict. None counts as an empty one."""
    if value is not None and not isinstance(value, Mapping):
        raise malformed(what, "a dict", value)
    return value or {}


def as_list(what: str, value: object) -> list[Any]:
    """A list. None counts as an empty one."""
    if value is not None and not isinstance(value, list | tuple):
        raise malformed(what, "a list", value)
    return list(value or ())


def as_text(what: str, value: object) -> str:
    """Text that UTF-8 can hold."""
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise malformed(what, "valid text", value)
    return value


def read_graph(graph_dict: Mapping[str, Any], limits: Limits) -> Graph:
    """The graph under ``graph_ir``, with ``module_state`` and any blocks that are referred to."""
    registry = as_dict("block_registry", graph_dict.get("block_registry"))
    reader = _Reader({str(key): block for key, block in registry.items()}, limits)
    root = reader.block(graph_dict["graph_ir"], ChainMap(), "", "graph_ir", 0)
    state, allowance = as_dict("module_state", graph_dict.get("module_state")), _Allowance(limits)
    for name, value in state.items():
        with blaming(f"module_state[{checks.shown(name)}]"):
            as_text("its name", name)
            allowance.admit(value)
    label = graph_dict.get("module_type")
    return Graph(root, copied(state), None if label is None else as_text("module_type", label))


def admit_data(what: str, value: object, limits: Limits) -> None:
    """Refuse anything but plain data within the limit."""
    with blaming(what):
        _Allowance(limits).admit(value)


class _Allowance:
    """Counts data, and refuses anything but numbers, text, tensors and containers of them."""

    def __init__(self, limits: Limits) -> None:
        self.limit, self.used = limits.data, 0

    def admit(self, value: object, depth: int = 0) -> None:
        parts: list[object] = []
        if isinstance(value, torch.Tensor):
            if value.layout is not torch.strided or value.is_meta or value.is_quantized:
                raise GraphIRBuildError("a tensor must be dense, and hold plain numbers")
            self.used += value.numel()
        elif isinstance(value, str):
            self.used += len(as_text("a string", value))
        elif isinstance(value, Mapping | list | tuple):
            parts = [*value, *value.values()] if isinstance(value, Mapping) else list(value)
            # An item in a Python container takes as long as many elements of a tensor.
            self.used += 64 * len(parts)
        elif value is not None and not isinstance(value, int | float | torch.device):
            raise malformed("data", "numbers, text, tensors or containers of them", value)
        if self.used > self.limit:
            raise GraphIRBuildError(f"the data is over the limit of {self.limit:,} elements")
        if depth > _DEEPEST_DATA:
            raise GraphIRBuildError(f"the data nests deeper than the limit of {_DEEPEST_DATA}")
        for part in parts:
            self.admit(part, depth + 1)


class _Reader:
    def __init__(self, registry: Mapping[str, Any], limits: Limits) -> None:
        self.registry, self.limits, self.allowance = registry, limits, _Allowance(limits)
        self.nodes = self.parts = 0

    def block(self, data: Any, outer: Scope, prefix: str, what: str, depth: int) -> Block:
        scope = outer.new_child()
        with blaming(what):
            if depth > DEEPEST_BLOCKS:
                raise GraphIRBuildError(f"blocks nest deeper than the limit of {DEEPEST_BLOCKS}")
            if isinstance(data, int | str) and depth:
                if str(data) not in self.registry:
                    raise GraphIRBuildError(f"{checks.shown(data)} is not in block_registry")
                data = self.registry[str(data)]
            if not isinstance(data, Mapping):
                raise malformed("it", "a dict of inputs, nodes and outputs", data)
            inputs = self._define(self._values(data, "inputs"), scope)
            listed = as_list("its nodes", data.get("nodes"))
            self.nodes += len(listed)
            if self.nodes > self.limits.nodes:
                raise GraphIRBuildError(
                    f"the graph is over the limit of {self.limits.nodes:,} nodes"
                )
        nodes = [self._node(node, scope, f"{prefix}{at}", depth) for at, node in enumerate(listed)]
        with blaming(what):
            outputs = [_find(value.name, scope) for value in self._values(data, "outputs")]
        return Block(inputs, nodes, outputs)

    def _node(self, data: Any, scope: Scope, place: str, depth: int) -> Node:
        kind = data.get("kind") if isinstance(data, Mapping) else None
        if not isinstance(kind, str) or not _KIND.fullmatch(kind):
            shown = data if kind is None else kind
            raise malformed(f"node {place}", "a dict with a kind such as 'aten::add'", shown)
        node = Node(kind, place)
        with blaming(node):
            node.outputs = self._values(data, "outputs")
            node.inputs = [_find(name, scope) for name in self._parts(data, "inputs")]
            node.scope = as_text("its scope", data.get("scope") or "")
            node.attributes = self._attributes(data.get("attributes"))
            blocks = self._parts(data, "blocks") or _referred_blocks(node.attributes)
        for at, block in enumerate(blocks):
            what = f"block {at} of {node}"
            node.blocks.append(self.block(block, scope, f"{place}.{at}.", what, depth + 1))
        with blaming(node):
            self._define(node.outputs, scope)
        return node

    def _parts(self, data: Mapping[str, Any], key: str) -> list[Any]:
        parts = as_list(f"its {key}", data.get(key))
        self.parts += len(parts)
        if self.parts > (limit := 10 * self.limits.nodes):
            raise GraphIRBuildError(f"the graph is over the limit of {limit:,} inputs and outputs")
        return parts

    def _values(self, data: Mapping[str, Any], key: str) -> list[Value]:
        values = []
        for part in self._parts(data, key):
            if not isinstance(part, Mapping) or not {"name", "type_repr"} <= part.keys():
                raise malformed(f"each of its {key}", "a dict of name and type_repr", part)
            spelling = part["type_repr"]
            values.append(Value(as_text("a name", part["name"]), parse_type(spelling), spelling))
        return values

    @staticmethod
    def _define(values: list[Value], scope: Scope) -> list[Value]:
        for value in values:
            if value.name in scope:
                raise GraphIRBuildError(f"the name {checks.shown(value.name)} is defined twice")
            scope[value.name] = value
        return values

    def _attributes(self, data: object) -> Data:
        given = as_dict("its attributes", data)
        attributes = {name: value for name, value in given.items() if value is not None}
        self.allowance.admit(attributes)
        for name, value in attributes.items():
            items = value if isinstance(value, list | tuple) else [value]
            forms = (int | float, str, torch.Tensor)
            if not any(all(isinstance(item, form) for item in items) for form in forms):
                wanted = "a number, text, a tensor, or a list of one of those"
                raise malformed(f"its attribute {checks.shown(name)}", wanted, value)
            as_text("the name of an attribute", name)
        copy: Data = copied(attributes)
        return copy


def _find(name: object, scope: Scope) -> Value:
    if not isinstance(name, str) or name not in scope:
        raise GraphIRBuildError(f"it reads {checks.shown(name)}, which is not defined before it")
    return scope[name]


def _referred_blocks(attributes: Data) -> list[Any]:
    """Blocks that a node holds as genes do: compressed, or by id. Those attributes are removed."""
    pairs = ((f"__block_payload_{at}", f"__block_ref_{at}") for at in count())
    blocks = []
    for payload, reference in takewhile(lambda pair: attributes.keys() & pair, pairs):
        packed, identity = attributes.pop(payload, None), attributes.pop(reference, None)
        blocks.append(identity if packed is None else _unpacked(packed))
    return blocks


def _unpacked(payload: Any) -> Any:
    try:
        length, *codes = map(round, torch.as_tensor(payload).reshape(-1).tolist())
        return json.loads(zlib.decompressobj().decompress(bytes(codes[:length]), _LARGEST_PAYLOAD))
    except (ValueError, TypeError, OverflowError, RuntimeError, zlib.error) as error:
        raise GraphIRBuildError(f"the payload of its block is damaged: {error}") from None
