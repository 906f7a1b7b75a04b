"""The routes between graph dicts, modules and genomes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs import torchscript
from ranvier.rules.graphs.genome import Genome, Pins
from ranvier.rules.graphs.graph import Data, Graph
from ranvier.rules.graphs.interpreter import GraphModule
from ranvier.rules.graphs.limits import DEFAULT_LIMITS, Limits
from ranvier.rules.graphs.pruning import pruned
from ranvier.rules.graphs.reading import as_text, malformed, read_graph

GraphDict = Mapping[str, Any]

_BYTES, _IR, _GENOME = "serialized_module", "graph_ir", "node_types"


def rebuild(graph_dict: GraphDict, *, limits: Limits = DEFAULT_LIMITS) -> torch.nn.Module:
    """Build the optimizer in a graph dict, to be called as ``(loss, prev_loss, named_parameters)``.

    It is built from ``serialized_module``, else from ``graph_ir``, else from the genome. The first
    is a program, so take it only from those you trust. The others are data, held to ``limits``.

    Args:
        graph_dict: A dict with ``serialized_module``, ``graph_ir`` or the arrays of a genome.
        limits: How large the graph may be, and how much one call of it may do.
    """
    return _rebuilt(graph_dict, Pins(), None, None, limits, is_scripted=False)


def rebuild_and_script(
    graph_dict: GraphDict,
    config: object = None,
    key: int | None = None,
    genome: Genome | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> torch.nn.Module:
    """Build the optimizer in a graph dict, as a TorchScript module that saves and loads.

    Args:
        graph_dict: As for ``rebuild``.
        config: A NEAT configuration, or any object or dict with three ``input_keys`` and one of
            ``output_keys``. None is the keys of ``genome``, or else -1, -2, -3 and 0.
        key: A number that the module keeps as ``genome_key``, or None.
        genome: A ``Genome`` that takes the place of the one in the dict.
        limits: How large the graph may be, and how much one call of it may do.
    """
    if genome is not None and not isinstance(genome, Genome):
        raise checks.refuse("genome", "a Genome, from genome_from_graph_dict", genome)
    pins = genome.pins if genome is not None and config is None else Pins.of(config)
    return _rebuilt(graph_dict, pins, _as_key(key), genome, limits, is_scripted=True)


def to_graph_dict(module: torch.nn.Module, *, limits: Limits = DEFAULT_LIMITS) -> Data:
    """Describe an optimizer module as a graph dict.

    The dict has its ``graph_ir`` with calls inlined, its present ``module_state`` and its type.

    Args:
        module: A module that was rebuilt, a TorchScript module, or one that can be scripted.
        limits: How large the graph may be, and how much one call of it may do.
    """
    if not isinstance(module, torch.nn.Module):
        raise checks.refuse("the argument of to_graph_dict", "a torch module", module)
    return _exported(module, _as_limits(limits)).to_data()


def genome_from_graph_dict(
    graph_dict: GraphDict,
    genome_config: object = None,
    key: int | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> Genome:
    """The genome of the graph in a dict, or else the one that the dict lists.

    Args:
        graph_dict: A dict with ``serialized_module``, ``graph_ir`` or the arrays of a genome.
        genome_config: A NEAT configuration, or any object or dict with three ``input_keys`` and one
            of ``output_keys``. None is -1, -2, -3 and 0.
        key: A number that identifies the genome, or None.
        limits: How large the graph may be, and how much one call of it may do.
    """
    routes, pins, key = _routes(graph_dict), Pins.of(genome_config), _as_key(key)
    if routes == [_GENOME]:
        return Genome.from_arrays(graph_dict, pins, key, _as_limits(limits))
    graph = graph_in(graph_dict, limits)
    genome = Genome.from_graph(graph, pins, key)
    if _BYTES in routes:
        genome.keep_module(graph_dict[_BYTES], graph)
    return genome


def graph_in(graph_dict: GraphDict, limits: Limits) -> Graph:
    """The graph in a dict. A saved module is loaded only if ``graph_ir`` does not hold it all."""
    routes, limits = _routes(graph_dict), _as_limits(limits)
    if _IR in routes:
        graph = read_graph(graph_dict, limits)
        if _BYTES not in routes or not graph.has_calls:
            return graph
    if _BYTES in routes:
        return _labelled(_exported(torchscript.load(graph_dict[_BYTES]), limits), graph_dict)
    return Genome.from_arrays(graph_dict, Pins(), None, limits).to_graph(limits)


def _routes(graph_dict: object) -> list[str]:
    if not isinstance(graph_dict, Mapping):
        raise malformed("a graph dict", "a dict", graph_dict)
    if routes := [name for name in (_BYTES, _IR, _GENOME) if graph_dict.get(name) is not None]:
        return routes
    raise GraphIRBuildError(
        f"a graph dict needs {_BYTES}, {_IR} or {_GENOME}, but it has {checks.shown([*graph_dict])}"
    )


def _as_key(key: Any) -> int | None:
    return None if key is None else checks.whole("key", key, -(2**63))


def _as_limits(limits: object) -> Limits:
    if not isinstance(limits, Limits):
        raise checks.refuse("limits", "a ranvier.rules.Limits", limits)
    return limits


def _exported(module: torch.nn.Module, limits: Limits) -> Graph:
    if isinstance(module, GraphModule):
        return module.to_graph()
    graph = read_graph(torchscript.export(module), limits)
    return replace(graph, root=pruned(graph.root))


def _labelled(graph: Graph, graph_dict: GraphDict) -> Graph:
    return replace(graph, module_type=_label(graph_dict) or graph.module_type)


def _label(graph_dict: GraphDict) -> str | None:
    label = graph_dict.get("module_type")
    return None if label is None else as_text("module_type", label)


def _rebuilt(
    graph_dict: GraphDict,
    pins: Pins,
    key: int | None,
    genome: Genome | None,
    limits: Limits,
    is_scripted: bool,
) -> torch.nn.Module:
    graph_dict = {} if graph_dict is None and genome is not None else graph_dict
    routes = _routes(graph_dict) if genome is None or graph_dict else [_GENOME]
    limits, graph = _as_limits(limits), None
    if genome is None and _GENOME in routes:
        genome = Genome.from_arrays(graph_dict, pins, key, limits)
    module: torch.nn.Module | None = None
    if _BYTES in routes:
        module = torchscript.load(graph_dict[_BYTES])
        # A module runs even if a graph dict cannot describe it, and then has no edges.
        with suppress(GraphIRBuildError):
            graph = _exported(module, limits)
            genome = genome or Genome.from_graph(graph, pins)
    elif genome is None or _IR in routes:
        graph = read_graph(graph_dict, limits)
        genome = genome or Genome.from_graph(graph, pins)
    else:
        graph = genome.to_graph(limits)
    facts = _facts(genome or Genome(), pins, key)
    facts["original_module_type"] = _label(graph_dict) or (graph.module_type if graph else None)
    if module is None:
        assert graph is not None
        if is_scripted:
            return torchscript.script(graph, limits, facts)
        module = GraphModule(graph, limits)
    # Not by setattr, which would overwrite any state of the same name.
    vars(module).update(facts)
    return module


def _facts(genome: Genome, pins: Pins, key: int | None) -> Data:
    edges = genome.edges
    return {
        "edges": edges,
        "edge_parameter_count": len(edges),
        "input_keys": list(pins.input_keys),
        "output_keys": list(pins.output_keys),
        "node_types": [g.node_type for _, g in sorted((genome.inputs | genome.nodes).items())],
        "genome_key": genome.key if key is None else key,
    }
