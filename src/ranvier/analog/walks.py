"""Run a model's graphs: forward under autograd, or on a tape that another graph walks backward."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ranvier.analog.backward import BackwardModule
from ranvier.analog.edges import Edge, GraphEnum, Parcel, arranged, name_of, unwrapped
from ranvier.analog.effect import EffectLayer
from ranvier.analog.layer import Layer
from ranvier.analog.rerouting import rerouted
from ranvier.analog.values import (
    ArgsKwargs,
    InputOutput,
    Key,
    as_gradients,
    is_signal,
    leaves,
    refilled,
    signals,
    with_signals,
)
from ranvier.errors import GradientError
from ranvier.functions.effects import Effect


class Step(NamedTuple):
    """A node, with the edges into it and the position of the step at the start of each."""

    node: Any
    edges: tuple[Edge, ...]
    sources: tuple[int, ...]


Wire = tuple[Key | None, Key]
"""The result at which a value entered an edge, and the argument at which it left."""

Record = dict[Any, InputOutput]
"""The call of each node in one pass, in the order in which they ran."""


def call_node(node: Any, inputs: ArgsKwargs) -> Any:
    """A node's result, with the backward function of a layer in force."""
    node = unwrapped(node)
    if isinstance(node, Layer) and node.overrides_autograd():
        return node.run(inputs, uses_backward=True)
    return node(*inputs.args, **inputs.kwargs)


def walk_forward(
    steps: Sequence[Step],
    inputs: ArgsKwargs,
    call: Callable[[Any, ArgsKwargs], Any] = call_node,
    wires: dict[int, list[Wire]] | None = None,
    record: Record | None = None,
) -> ArgsKwargs:
    """What reaches OUTPUT.

    ``wires`` is filled with what each edge carried, by its id, and ``record`` with the calls.
    """
    results: list[ArgsKwargs] = []
    outputs = inputs
    for node, edges, sources in steps:
        if len(edges) == 1 and edges[0].carries_all() and wires is None:
            arguments = results[sources[0]]
        else:
            carried = [edge.parcels(results[at]) for edge, at in zip(edges, sources, strict=True)]
            arguments, keys = arranged(node, [parcel for load in carried for parcel in load])
            if wires is not None:
                places = iter(keys)
                for edge, load in zip(edges, carried, strict=True):
                    wires[id(edge)] = [(parcel.key, next(places)) for parcel in load]
        if node is GraphEnum.OUTPUT:
            outputs = arguments
        elif node is GraphEnum.INPUT:
            arguments = inputs
        is_end = isinstance(node, GraphEnum)
        results.append(arguments if is_end else ArgsKwargs.of(call(node, arguments)))
        if record is not None:
            record[node] = InputOutput(arguments, results[-1])
    return outputs


class _Entry(NamedTuple):
    """One node's call, whose autograd graph starts at its inputs and at some weights."""

    inputs: ArgsKwargs
    results: ArgsKwargs
    weights: list[Tensor]


class Tape:
    """One forward pass with every node cut off from the others, for a backward graph to join."""

    def __init__(self, backward_steps: Sequence[Step]) -> None:
        self._steps = backward_steps
        self._entries: dict[Any, _Entry] = {}
        self._wires: dict[int, list[Wire]] = {}
        self._weights: dict[int, Tensor] = {}

    def run(
        self, forward_steps: Sequence[Step], inputs: ArgsKwargs, record: Record | None
    ) -> ArgsKwargs:
        """The outputs, from which autograd follows the backward graph."""
        self._forward_steps = forward_steps  # The wires know edges by id, so these must live on.
        self._inputs = with_signals(inputs, [x.detach() for x in signals(inputs)])
        self._outputs = walk_forward(forward_steps, self._inputs, self._record, self._wires, record)
        sources = [*signals(inputs), *self._weights.values()]
        values = rerouted(signals(self._outputs), sources, self._pull)
        outputs: ArgsKwargs = with_signals(self._outputs, values)
        return outputs

    def _record(self, node: Any, arguments: ArgsKwargs) -> Any:
        starts = [x.detach().requires_grad_() for x in signals(arguments)]
        # Copies, for nodes that work in place.
        result = call_node(node, with_signals(arguments, [x.clone() for x in starts]))
        weights = _leaves_behind(signals(result), starts)
        self._weights.update((id(weight), weight) for weight in weights)
        self._entries[node] = _Entry(
            with_signals(arguments, starts), ArgsKwargs.of(result), weights
        )
        return result

    def _pull(self, gradients: Sequence[Tensor], *_: object) -> list[Tensor | None]:
        totals: dict[int, Any] = dict.fromkeys(self._weights)
        for_inputs: list[Tensor | None] = [None] * len(signals(self._inputs))
        results: list[ArgsKwargs] = []
        for node, edges, sources in self._steps:
            parcels = [
                parcel
                for edge, at in zip(edges, sources, strict=True)
                for parcel in self._carried(edge, results[at])
            ]
            result = ArgsKwargs()
            if node is GraphEnum.OUTPUT:
                result = as_gradients(self._outputs, gradients)
            elif node is GraphEnum.INPUT:
                for_inputs = _matched(node, parcels, self._inputs)
            elif node in self._entries:
                result = self._through(node, parcels, totals)
            elif node is not GraphEnum.STOP:
                result = _alone(node, parcels)
            results.append(result)
        return [*for_inputs, *totals.values()]

    def _carried(self, edge: Edge, gradients: ArgsKwargs) -> list[Parcel]:
        if edge.reverses is None:
            return edge.parcels(gradients) if gradients.by_key() else []
        parcels, available = [], gradients.by_key()
        for key, place in self._wires.get(id(edge.reverses), ()):
            gradient = available.get(place)
            parts = ArgsKwargs.of(gradient).by_key() if key is None else {key: gradient}
            parcels += [Parcel(None, slot, part) for slot, part in parts.items()]
        return parcels

    def _through(self, node: Any, parcels: list[Parcel], totals: dict[int, Any]) -> ArgsKwargs:
        """The gradients of the inputs of a node that ran forward. Its weights get theirs."""
        entry = self._entries[node]
        pairs = zip(signals(entry.results), _matched(node, parcels, entry.results), strict=True)
        live = [(y, gradient) for y, gradient in pairs if gradient is not None and y.requires_grad]
        starts = signals(entry.inputs)
        found: Sequence[Tensor | None] = [None] * (len(starts) + len(entry.weights))
        if live:
            ends, seeds = zip(*live, strict=True)
            found = torch.autograd.grad(
                ends, [*starts, *entry.weights], seeds, retain_graph=True, allow_unused=True
            )
        for weight, gradient in zip(entry.weights, found[len(starts) :], strict=True):
            totals[id(weight)] = _sum(totals[id(weight)], gradient)
        gradients: ArgsKwargs = as_gradients(entry.inputs, found)
        return gradients


def _alone(node: Any, parcels: list[Parcel]) -> ArgsKwargs:
    """The result of a node that is in the backward graph only."""
    slots: dict[Key, Any] = {}
    for parcel in parcels:
        if parcel.slot is not None:
            slots[parcel.slot] = _sum(slots.get(parcel.slot), parcel.value)
    merged = [Parcel(None, slot, value) for slot, value in slots.items()]
    gradients, _ = arranged(node, [*merged, *(p for p in parcels if p.slot is None)])
    if not signals(gradients):
        return ArgsKwargs()
    backward = node.backward_function if isinstance(node, Layer) else node
    # Such a layer's backward pass is its slope at an input, and here it has had none.
    needs_input = isinstance(node, EffectLayer) and not (
        node.overrides_autograd() or isinstance(node.effect, Effect)
    )
    function = (
        backward.backward if isinstance(backward, BackwardModule) and not needs_input else node
    )
    return ArgsKwargs.of(function(*gradients.args, **gradients.kwargs))


def _matched(node: Any, parcels: list[Parcel], results: ArgsKwargs) -> list[Tensor | None]:
    """A gradient for each signal among a node's results. Those that meet at one are added."""
    values = results.by_key()
    named = {parcel.slot for parcel in parcels}
    free = iter([key for key in values if key not in named])
    only = [key for key, value in values.items() if signals(value)]
    totals: dict[Key, Any] = {}
    for parcel in parcels:
        key = parcel.slot
        if key is None:
            key = only[0] if len(only) == 1 else next(free, None)
        if key is None or key not in values:
            if parcel.value is None:
                continue
            raise GradientError(
                f"{name_of(node)} gives the results {list(values)}, but the backward graph sends "
                f"it {len(parcels)} gradients, of which one fits none; route them with out_arg"
            )
        if parcel.value is not None:
            _check_shapes(node, parcel.value, values[key])
            totals[key] = _sum(totals.get(key), parcel.value)
    found: list[Tensor | None] = []
    for key, value in values.items():
        parts = leaves(totals[key]) if key in totals else [None] * len(leaves(value))
        found += [part for part, leaf in zip(parts, leaves(value), strict=True) if is_signal(leaf)]
    return found


def _check_shapes(node: Any, gradient: Any, result: Any) -> None:
    got, wanted = (
        [tuple(leaf.shape) if isinstance(leaf, Tensor) else leaf for leaf in leaves(value)]
        for value in (gradient, result)
    )
    if len(got) != len(wanted) or any(g not in (None, w) for g, w in zip(got, wanted, strict=True)):
        raise GradientError(
            f"the backward graph sends {name_of(node)} a gradient of shape {got}, but its result "
            f"has shape {wanted}; check the node before it in that graph"
        )


def _sum(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, Tensor):
        return first + second
    return refilled(first, map(_sum, leaves(first), leaves(second)))


def _leaves_behind(results: Sequence[Tensor], known: Sequence[Tensor]) -> list[Tensor]:
    """The leaves of autograd's graph, which a function may hold without their being registered."""
    found = {id(y): y for y in results if y.requires_grad and y.is_leaf}
    pending, seen = [y.grad_fn for y in results], set()
    while pending:
        function = pending.pop()
        if function is not None and function not in seen:
            seen.add(function)
            pending += [earlier for earlier, _ in function.next_functions]
            if hasattr(function, "variable"):
                found[id(function.variable)] = function.variable
    return [leaf for leaf in found.values() if not any(leaf is x for x in known)]
