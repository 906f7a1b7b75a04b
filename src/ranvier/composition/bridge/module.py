"""A composition as a torch module."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier import keywords as kw
from ranvier.backends.torch import TorchFunction, usable_device
from ranvier.component import Component, ContextKey, Slot, State
from ranvier.composition.bridge.blueprint import Blueprint, lower_module
from ranvier.composition.bridge.lookups import Lookups
from ranvier.composition.bridge.members import (
    ByMember,
    Origin,
    PytorchMechanismWrapper,
    PytorchProjectionWrapper,
    Vectors,
    attribute_name,
    packed,
)
from ranvier.composition.weights import distinct_names
from ranvier.errors import CompositionError, DataError
from ranvier.graph.graph import Graph
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection, weights_name
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.network import Network, endless
from ranvier.training.rates import rate_of
from ranvier.training.runtime import runtime_of


class _Routine(NamedTuple):
    """A program on a module. It reads each tensor by its name, or by its place among the rows."""

    function: TorchFunction
    reads: tuple[str | int, ...]
    writes: tuple[str, ...]
    counter: str | None = None


class _Input(NamedTuple):
    """A port that takes inputs."""

    name: str
    default: tuple[float, ...]


class PytorchCompositionWrapper(Lookups):
    """A composition as a ``torch.nn.Module``, which is what ``to_torch()`` returns.

    It holds copies of the weights and the state, with any nesting flattened. Each projection is a
    parameter of the same name, and its bias is one whose name ends in ``_bias``. Other parameters
    and all state are buffers.

    ``nodes_map`` and ``projections_map`` lead from components to their wrappers, and
    ``execution_sets`` holds the mechanisms' modules in the order that a pass goes through them.

    Args:
        composition: The composition to copy.
        context: The context to copy from. None is the one that was used most recently.
    """

    def __init__(self, composition: Learner, context: ContextKey = None) -> None:
        super().__init__()
        network, state = runtime_of(composition).network, composition.state_in(context)
        blueprint = lower_module(network)
        self.name, self._origin = composition.name, Origin((composition, composition, state))
        self._endless = [str(endless(node)) for node in network.runners]
        self._outputs = len(network.output_ports)
        self._add_inputs(network)
        self._add_nodes(network, state)
        self._add_tensors(network, blueprint, state)
        device = usable_device(runtime_of(composition).device, composition.dtype)
        self.to(device, getattr(torch, composition.dtype))

    # Building

    def _add_inputs(self, network: Network) -> None:
        ports, self._inputs = network.input_ports, []
        places: dict[str, list[int]] = {}
        names: dict[Component, str] = {}
        for place, port in enumerate(ports):
            node = names[port.owner] = network.path_name(port.owner)
            name = names[port] = f"{node}[{port.name}]"
            places.setdefault(node, []).append(place)
            places[name] = [place]
            self._inputs.append(_Input(name, tuple(port.default.tolist())))
        self._places = ByMember(places, names)

    def _add_nodes(self, network: Network, state: State) -> None:
        names = distinct_names(network, network.mechanisms)
        wrappers = {node: _wrapper_type(network, node)(node) for node in network.mechanisms}
        self.nodes = nn.ModuleDict()
        taken = set(dir(self.nodes))
        for node, wrapper in wrappers.items():
            taken.add(name := attribute_name(names[node], taken))
            self.nodes[name] = wrapper
            wrapper._origin = Origin((node, network.lineage[node][-1], state))
            wrapper._holder = (self,)
        self.nodes_map = ByMember({names[node]: wrappers[node] for node in wrappers}, names)
        self.execution_sets = [{wrappers[node] for node in step} for step in _steps(network.root)]

    def _add_tensors(self, network: Network, blueprint: Blueprint, state: State) -> None:
        paths = distinct_names(network, network.projections)
        taken = {*dir(self), "projections_map", "_routines", "_restart", "_slot_names"}
        names: dict[Slot, str] = {}
        for slot in (slot for projection in paths for slot in projection.weight_slots):
            taken.add(name := attribute_name(weights_name(paths[slot.owner], slot), taken))
            names[slot] = name
            weights = stored_tensor(state, slot)
            self.register_parameter(name, nn.Parameter(weights, _learns(network, slot.owner)))
        self._mark_weights()
        for slot in blueprint.stored:
            taken.add(name := attribute_name(_buffer_name(network, slot), taken))
            names[slot] = name
            self.register_buffer(name, stored_tensor(state, slot))
        self._slot_names = _SlotNames(names)
        self._slot_names.source = (network.root, state)

        def wrapped(projection: MappingProjection) -> PytorchProjectionWrapper:
            start, end = projection.sender.owner, projection.receiver.owner
            ends = self.nodes_map[start], self.nodes_map[end]
            bias_name = names.get(Slot(projection, kw.BIAS))
            wrapper = PytorchProjectionWrapper(self, names[projection.slot], ends, bias_name)
            wrapper._origin = Origin((projection, network.lineage[projection][-1], state))
            return wrapper

        self.projections_map = ByMember({path: wrapped(p) for p, path in paths.items()}, paths)
        self._routines = [
            _routine(forward.lowered, names, forward.rows, names.get(forward.counter))
            for forward in (blueprint.evaluating, blueprint.training)
        ]
        self._restart = _routine(blueprint.restart, names)

    def _mark_weights(self) -> None:
        """Tell the optimizers of rules that these, unlike torch's own, are (sender, receiver)."""
        for weights in self.parameters(recurse=False):
            vars(weights)["senders_first"] = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._mark_weights()  # A deep copy of a parameter loses its attributes.

    # Running

    def forward(self, *inputs: Any) -> Vectors:
        """Run a batch, and return a tensor of (batch, width), or a tuple with one for each output.

        A network with state takes the rows of the batch as trials in order, and keeps its state for
        the next call.

        Args:
            *inputs: A tensor of (batch, width) for each input port, or one dict of them by node or
                port.
        """
        routine = self._routines[1 if self.training else 0]
        stored = {name: getattr(self, name) for name in routine.reads if isinstance(name, str)}
        given = self._by_port(inputs)
        like = _first_float([*stored.values(), *given])
        lead, rows = self._rows(given, like, is_ordered=bool(routine.writes))
        count = rows[0].shape[0]
        for name in (*routine.writes, routine.counter):
            if name in stored:  # It is about to change, and autograd may still need it.
                stored[name] = stored[name].clone()
        args = [stored[key] if isinstance(key, str) else rows[key] for key in routine.reads]
        relays = [node.relay for node in self.nodes.values()]
        results = routine.function(*args, like=like, supplied=relays)  # type: ignore[arg-type]
        state, records = results[: len(routine.writes)], results[len(routine.writes) :]
        for overrun in records[self._outputs :]:
            if overrun.any():
                raise CompositionError(self._endless[int(overrun.max()) - 1])
        self._keep(routine.writes, state)
        if routine.counter is not None:
            getattr(self, routine.counter).add_(count)
        return packed(tuple(_shaped(y, count, lead) for y in records[: self._outputs]))

    def reset(self) -> None:
        """Reset every mechanism, so that the next call begins a new sequence."""
        function, reads, writes, _ = self._restart
        if writes:
            args = [getattr(self, str(name)) for name in reads]
            self._keep(writes, function(*args, like=getattr(self, writes[0])))

    def _keep(self, names: Sequence[str], values: Sequence[Tensor]) -> None:
        for name, value in zip(names, values, strict=True):
            getattr(self, name).copy_(value.detach())

    def _by_port(self, inputs: Sequence[Any]) -> list[Any]:
        """What was given for each input port. None stands for the default variable."""
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            given = [None] * len(self._inputs)
            for key, value in inputs[0].items():
                places = self._places[key]
                parts = [value] if len(places) == 1 else value
                # With torch 2.6, torch.compile cannot read a union of types.
                if not isinstance(parts, (list, tuple)) or len(parts) != len(places):
                    raise DataError(
                        f"{key!r} has {len(places)} input ports; give a tuple of as many tensors"
                    )
                for place, part in zip(places, parts, strict=True):
                    if given[place] is not None:
                        raise DataError(f"{self._inputs[place].name} is given inputs twice")
                    given[place] = part
            return given
        if len(inputs) != len(self._inputs):
            raise DataError(
                f"the module of {self.name!r} takes one dict, or a tensor for each of "
                f"{[port.name for port in self._inputs]}, but it got {len(inputs)} arguments"
            )
        return list(inputs)

    def _rows(
        self, given: Sequence[Any], like: Tensor, is_ordered: bool
    ) -> tuple[tuple[int, ...], list[Tensor]]:
        """The shape of the batch; and each trial's position and inputs, along one axis."""
        tensors = [_input(port, x, like) for port, x in zip(self._inputs, given, strict=True)]
        batches = [tuple(x.shape[:-1]) for x in tensors if x.ndim > 1]
        lead = batches[0] if batches else ()
        if any(batch != lead for batch in batches):
            raise DataError(f"the inputs of {self.name!r} must have one batch size, not {batches}")
        if is_ordered and (len(lead) > 1 or lead == (0,)):
            raise DataError(
                f"{self.name!r} has state, so its inputs must be one or more trials in order, as "
                f"(trials, width), but their leading axes are {lead}"
            )
        count = 1
        for extent in lead:
            count = count * extent
        rows = [x.expand(count, -1) if x.ndim == 1 else x.flatten(0, -2) for x in tensors]
        return lead, [torch.arange(count, device=like.device), *rows]

    def extra_repr(self) -> str:
        """The name, and the shape of each matrix and bias."""
        shapes = [f"{name}: {tuple(x.shape)}" for name, x in self.named_parameters(recurse=False)]
        return "\n".join([repr(self.name), *shapes])


class _SlotNames(dict[Slot, str]):
    """The tensor for each slot. Copies of a module leave this out, and with it the composition."""

    source: tuple[Learner, State] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def stored_tensor(state: State, slot: Slot) -> Tensor:
    """A copy of what a context holds in a slot."""
    of = slot.owner.type_of(slot)
    return torch.from_numpy(np.broadcast_to(state.read(slot), of.shape).astype(of.kind.dtype()))


def _routine(
    lowered: Lowered, names: Mapping[Slot, str], rows: Sequence[Slot] = (), counter: Any = None
) -> _Routine:
    mapped = [at for at, slot in enumerate(lowered.reads) if slot in rows and not lowered.writes]
    return _Routine(
        TorchFunction(lowered.program, mapped),
        tuple(rows.index(slot) if slot in rows else names[slot] for slot in lowered.reads),
        tuple(names[slot] for slot in lowered.writes),
        counter,
    )


def _wrapper_type(network: Network, mechanism: Mechanism) -> type[PytorchMechanismWrapper]:
    """The type that a mechanism names, or else the innermost composition around it."""
    for owner in (mechanism, *reversed(network.lineage[mechanism])):
        chosen = getattr(owner, "pytorch_mechanism_wrapper_type", None)
        if chosen is not None:
            what = f"pytorch_mechanism_wrapper_type of {owner!r}"
            if not (isinstance(chosen, type) and issubclass(chosen, PytorchMechanismWrapper)):
                raise checks.refuse(what, "a subclass of PytorchMechanismWrapper", chosen)
            return chosen
    return PytorchMechanismWrapper


def _steps(graph: Graph) -> list[list[Any]]:
    """The levels of a composition, with those of each nested one in its place."""
    steps: list[list[Any]] = []
    for level in graph.structure.levels:
        steps.append([node for node in level if not isinstance(node, Graph)])
        steps += [step for node in level if isinstance(node, Graph) for step in _steps(node)]
    if graph.controller is not None and graph.enable_controller:
        steps.insert(len(steps) if graph.controller_mode == kw.AFTER else 0, [graph.controller])
    return [step for step in steps if step]


def _learns(network: Network, projection: MappingProjection) -> bool:
    """Whether a projection is free to learn. Here it needs no learning pathway."""
    if projection.exclude_in_autodiff:
        return False
    if projection in network.trainers:
        return rate_of(network, projection, {}) is not False
    is_enabled = all(graph.enable_learning for graph in network.lineage[projection])
    return is_enabled and projection.learnable and projection.learning_rate is not False


def _buffer_name(network: Network, slot: Slot) -> str:
    member = slot.owner.root
    name = f"{slot.name} {slot.item}" if slot.item > 0 else slot.name
    return name if member is network.root else f"{network.path_name(member)}/{name}"


def _first_float(candidates: Sequence[Any]) -> Tensor:
    for candidate in candidates:
        if isinstance(candidate, Tensor) and candidate.is_floating_point():
            return candidate
    return torch.zeros((), dtype=torch.float64)


def _input(port: _Input, given: Any, like: Tensor) -> Tensor:
    what = f"the input of {port.name}"
    if given is None:
        return like.new_tensor(port.default)
    if not isinstance(given, Tensor):
        given = like.new_tensor(checks.real_array(what, given, error=DataError))
    if given.ndim == 0 or given.shape[-1] != len(port.default) or given.is_complex():
        raise DataError(
            f"{what} must be real numbers of (batch, {len(port.default)}), "
            f"but it is {given.dtype} of {tuple(given.shape)}"
        )
    tensor: Tensor = given.to(like.dtype)
    return tensor


def _shaped(output: Tensor, count: int, lead: tuple[int, ...]) -> Tensor:
    """An output in the shape of the batch. One that no input affects has no leading axis yet."""
    if output.ndim == 1:
        output = output.repeat(count, 1)
    return output if len(lead) == 1 else output.reshape((*lead, output.shape[-1]))
