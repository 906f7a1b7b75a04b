"""State features: the inputs that a controller gives the trials that it simulates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, Slot, State
from ranvier.errors import CompositionError
from ranvier.functions.base import Function
from ranvier.functions.custom import as_function
from ranvier.functions.memory.buffer import Buffer
from ranvier.functions.memory.table import COUNT
from ranvier.functions.stateful import stateful
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort, Port, listed
from ranvier.ir import Array, Node

Source = InputPort | OutputPort | Array


class StateFeature(Port):
    """Gives one input port, the ``target``, its inputs in a simulation.

    They are ``function`` of the ``source``: an input port, an output port or some numbers. A
    function that gives several rows, as a ``Buffer`` does, asks for a trial with each.
    """

    def __init__(self, owner: Component, target: InputPort, source: Source, spec: object) -> None:
        super().__init__(f"state feature for {target.full_name}", None)
        self.attach(owner, self.name)
        self.target, self.source, self.width = target, source, target.width
        self.function: Function | None = None
        if spec is not None:
            self.function = as_function(f"function of {self!r}", spec).owned_by(self)
            for part in stateful(self.function.parts()):
                part.variable_shapes = ()
        self.source_width = source.width if isinstance(source, Port) else source.size
        size = self._rows(ir.placeholder(ir.Type((self.source_width,))), Scope()).size
        if not size or size % self.width:
            raise CompositionError(
                f"{self!r} gives {size} numbers, but {target!r} takes {self.width}; list the "
                "state_features in the order of the INPUT nodes, or give a dict"
            )
        self.trials = size // self.width

    @property
    def shadow_inputs(self) -> InputPort | None:
        """The source, if it is an input port."""
        return self.source if isinstance(self.source, InputPort) else None

    def _rows(self, x: Node, scope: Scope) -> Node:
        if self.function is None:
            return x
        return ir.concatenate([row.ravel() for row in self.function.apply_to_ports([x], scope)])

    def update(self, scope: Scope) -> Node:
        """Read the source, and give the inputs as (trials, width)."""
        if isinstance(self.source, InputPort):
            x = scope.fed_to(self.source)
        else:
            x = (
                self.source.send(scope)
                if isinstance(self.source, Port)
                else ir.constant(self.source)
            )
        scope.write(Slot(self, kw.VALUE), self._rows(x, scope).reshape(self.trials, self.width))
        return scope.read(Slot(self, kw.VALUE))

    def trials_in_use(self, scope: Scope) -> Node:
        """How many of the rows count. They are the first."""
        if isinstance(self.function, Buffer):
            return ir.cast(scope.state(self.function, COUNT), ir.Kind.FLOAT).reshape(())
        return ir.constant(float(self.trials))

    def initial(self, slot: Slot) -> Array:
        """Numbers that are the source, or else zeros."""
        is_given = self.function is None and isinstance(self.source, np.ndarray)
        return np.resize(self.source if is_given else 0.0, (self.trials, self.width))  # type: ignore[arg-type]

    def observe(self, name: str, state: State) -> Array:
        """The inputs of the latest simulations."""
        return state.read(Slot(self, kw.VALUE)).copy()


class _Choice(NamedTuple):
    source: Any
    function: object


class StateFeatures:
    """The state features of one controller. They follow the input ports of its composition."""

    def __init__(self, given: object, default: object, function: object) -> None:
        self._given, self._default, self._function = given, default, function
        self.made: dict[InputPort, StateFeature] = {}
        for spec in (default, *self._specs()):
            self._chosen(spec, None)

    def _specs(self) -> list[Any]:
        given = self._given
        if isinstance(given, Mapping) and kw.SHADOW_INPUTS in given:
            return list(listed(given[kw.SHADOW_INPUTS]))
        if isinstance(given, Mapping) and not any(isinstance(key, str) for key in given):
            return list(given.values())
        return given if self._is_list() else [] if isinstance(given, set) else [given]  # type: ignore[return-value]

    def _is_list(self) -> bool:
        """A flat list of numbers is one feature for all ports."""
        return isinstance(self._given, list) and not all(map(np.isscalar, self._given))

    def resolve(self, owner: Component, agent: Graph) -> dict[InputPort, StateFeature | None]:
        """The feature of each input port of a composition. None stands for its default."""
        targets, found = list(agent.input_ports), {}
        specs = self._by_target(owner, agent, targets)
        for target in targets:
            source, function = self._chosen(specs.get(target, self._default), target)
            known = self.made.get(target)
            if source is not None and (known is None or not _are_same(known.source, source)):
                self.made[target] = StateFeature(owner, target, source, function)
            found[target] = None if source is None else self.made[target]
        return found

    def _by_target(
        self, owner: Component, agent: Graph, targets: list[InputPort]
    ) -> dict[InputPort, object]:
        given = self._given
        if isinstance(given, set):
            given = dict.fromkeys(given, kw.SHADOW_INPUTS)
        if isinstance(given, Mapping) and not any(isinstance(key, str) for key in given):
            specs: dict[InputPort, object] = {}
            for key, spec in given.items():
                ports = [p for p in targets if any(key is x for x in (p, p.owner, *p.all_hosts()))]
                if not ports:
                    raise CompositionError(
                        f"state_features of {owner!r} has the key {checks.shown(key)}, which takes "
                        f"no input of {agent!r}; use its INPUT nodes"
                    )
                specs |= dict.fromkeys(ports, spec)
            return specs
        if not (self._is_list() or (isinstance(given, Mapping) and kw.SHADOW_INPUTS in given)):
            return dict.fromkeys(targets, given)
        if len(self._specs()) > len(targets):
            raise CompositionError(
                f"{owner!r} has {len(self._specs())} state_features, but {agent!r} has only "
                f"{len(targets)} ports that take inputs; add the missing nodes, or give fewer"
            )
        return dict(zip(targets, self._specs(), strict=False))

    def _chosen(self, spec: Any, target: InputPort | None) -> _Choice:
        """The source and the function in the specification of one feature."""
        function = None
        if isinstance(spec, tuple) and len(spec) == 2 and callable(spec[1]):
            spec, function = spec
        if isinstance(spec, Mapping):
            entries = {**spec, **spec.get(kw.PARAMS, {})}
            if entries.keys() - {kw.PARAMS, kw.FUNCTION} != {kw.PROJECTIONS}:
                raise checks.refuse("a state feature's dict", "of PROJECTIONS and FUNCTION", spec)
            spec, function = entries[kw.PROJECTIONS], function or entries.get(kw.FUNCTION)
        shared = self._function
        function = function or (shared.get(spec) if isinstance(shared, Mapping) else shared)
        if isinstance(spec, str) and spec == kw.SHADOW_INPUTS:
            return _Choice(target, function)
        if isinstance(spec, Mechanism):
            return _Choice(spec.input_port, function)
        if spec is None or isinstance(spec, InputPort | OutputPort):
            return _Choice(spec, function)
        if isinstance(spec, Component | str):
            wanted = "a mechanism, a port, numbers, SHADOW_INPUTS or None"
            raise checks.refuse("a state feature", wanted, spec)
        return _Choice(checks.finite_array("a state feature", spec).ravel(), function)


def _are_same(one: Source, other: Source) -> bool:
    return np.array_equal(one, other) if isinstance(one, np.ndarray) else one is other  # type: ignore[arg-type]
