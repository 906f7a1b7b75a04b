"""The one adapter to ``torch.jit``, which is deprecated: load, compile and export modules."""

import io
import json
import typing
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs import guards  # noqa: F401  The source that is compiled here calls it.
from ranvier.rules.graphs.checking import check
from ranvier.rules.graphs.graph import CALLS, Data, Graph, copied
from ranvier.rules.graphs.limits import Limits
from ranvier.rules.graphs.reading import malformed
from ranvier.rules.graphs.source import PREFIX, Source
from ranvier.rules.graphs.types import Type, parse_type

_GRAPH, _TENSORS = f"{PREFIX}graph", f"{PREFIX}tensors"
_TENSOR_AT = "__tensor__"
_FACT_TYPES = {
    "edges": "Tuple[int, int][]",
    "edge_parameter_count": "int",
    "input_keys": "int[]",
    "output_keys": "int[]",
    "node_types": "str[]",
    "original_module_type": "str?",
    "genome_key": "int?",
}
_PYTHON_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (torch.Tensor, int, float, bool, str)},
    **{name: getattr(typing, name) for name in ("Optional", "List", "Tuple", "Dict")},
    "Device": torch.device,
    "NoneType": type(None),
    "number": float,
}


@contextmanager
def _using_jit(failure: str) -> Iterator[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`torch\.jit\.\w+` is (deprecated|not supported)")
        try:
            yield torch.jit
        except GraphIRBuildError:
            raise
        except Exception as error:
            raise GraphIRBuildError(f"{failure}: {str(error).strip()}") from None


def load(serialized: object) -> torch.nn.Module:
    """The module that ``torch.jit.save`` wrote. Such bytes are a program, which may do anything."""
    if not isinstance(serialized, bytes | bytearray | memoryview):
        raise malformed("serialized_module", "the bytes that torch.jit.save wrote", serialized)
    with _using_jit("serialized_module cannot be loaded") as jit:
        module: torch.nn.Module = jit.load(io.BytesIO(serialized))
    return module


def script(graph: Graph, limits: Limits, facts: Mapping[str, Any]) -> torch.nn.Module:
    """A module that runs a graph. It keeps the graph too, which is exported without the guards."""
    checked = check(graph)
    with _using_jit("TorchScript cannot compile the graph") as jit:
        # A class of its own: modules of one class and the same attributes share their methods.
        holder = type("RebuiltOptimizer", (torch.nn.Module,), {})()
        taken = {*dir(holder), *dir(jit.RecursiveScriptModule), *facts}
        source = Source(checked, limits, taken)
        attributes = source.attributes | _kept(graph, source.state_names)
        attributes |= {name: (facts[name], parse_type(_FACT_TYPES[name])) for name in facts}
        for name, (value, of) in attributes.items():
            setattr(holder, name, jit.Attribute(value, _python_type(of)))
        module = jit.script(holder)
        module.define(source.text)
    return typing.cast(torch.nn.Module, module)


def _python_type(of: Type) -> Any:
    items = tuple(map(_python_type, of.items))
    found = _PYTHON_TYPES[of.name]
    return found[items[0] if len(items) == 1 else items] if items or of.name == "Tuple" else found


def _kept(graph: Graph, state_names: Mapping[str, str]) -> dict[str, tuple[Any, Type]]:
    tensors: list[torch.Tensor] = []

    def set_aside(tensor: torch.Tensor) -> Data:
        tensors.append(tensor)
        return {_TENSOR_AT: len(tensors) - 1}

    data = graph.to_data()
    data["module_state"] |= dict.fromkeys(state_names)
    text = json.dumps([copied(data, set_aside), state_names], default=str)
    return {_GRAPH: (text, parse_type("str")), _TENSORS: (tensors, parse_type("Tensor[]"))}


def export(module: torch.nn.Module) -> Data:
    """The graph dict of a module as it is now, with calls inlined and submodules flattened."""
    with _using_jit(f"{type(module).__name__} cannot be exported") as jit:
        scripted = jit.script(module)
        if hasattr(scripted, _GRAPH):
            return _restored(scripted)
        # Inlining renames values, so it is done only if there are calls.
        has_calls = any(map(scripted.graph.findAllNodes, CALLS))
        graph = scripted.inlined_graph if has_calls else scripted.graph
        own = next(graph.inputs())
        exporter = _Exporter(own.debugName(), scripted)
        return {
            "graph_ir": exporter.block(graph.block()),
            "module_state": dict(sorted(exporter.state.items())),
            "module_type": str(own.type()),
        }


def _restored(module: Any) -> Data:
    def put_back(part: Data) -> Any:
        return getattr(module, _TENSORS)[part[_TENSOR_AT]] if _TENSOR_AT in part else part

    data, state_names = json.loads(getattr(module, _GRAPH), object_hook=put_back)
    data["module_state"] |= {name: getattr(module, held) for name, held in state_names.items()}
    return dict(data)


class _Exporter:
    def __init__(self, name: str, module: torch.nn.Module) -> None:
        self.root, self.modules = name, {name: ("", module)}
        self.state: Data = {}

    def block(self, block: Any) -> Data:
        nodes = [data for node in block.nodes() if (data := self._node(node))]
        inputs, outputs = _values(block.inputs()), _values(block.outputs())
        return {"inputs": inputs, "outputs": outputs, "nodes": nodes}

    def _node(self, node: Any) -> Data | None:
        kind, inputs = node.kind(), [value.debugName() for value in node.inputs()]
        attributes = {"name": node.s("name")} if node.hasAttribute("name") else {}
        if kind == "prim::Constant":
            if attributes and not node.output().uses():
                return None  # The name of a function that has been inlined.
            attributes = attributes or {"value": _constant(node.output().toIValue())}
        elif kind in ("prim::GetAttr", "prim::SetAttr") and inputs[0] in self.modules:
            path, owner = self.modules[inputs[0]]
            name, value = path + attributes["name"], getattr(owner, attributes["name"])
            if isinstance(value, torch.nn.Module):
                self.modules[node.output().debugName()] = f"{name}.", value
                return None
            inputs[0], attributes["name"], self.state[name] = self.root, name, value
        return {
            "kind": kind,
            "inputs": inputs,
            "outputs": _values(node.outputs()),
            "attributes": attributes,
            "blocks": [self.block(block) for block in node.blocks()],
        }


def _values(values: Iterator[Any]) -> list[Data]:
    return [{"name": value.debugName(), "type_repr": str(value.type())} for value in values]


def _constant(value: object) -> object:
    if isinstance(value, torch.device):
        return str(value)
    return int(value) if isinstance(value, bool) else value
