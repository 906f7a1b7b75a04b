"""The part of a composition that runs it: its contexts, and the programs compiled for it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode
from ranvier.component import Context, Scope, Slot, State, evaluate
from ranvier.errors import SettingError
from ranvier.graph.learning import SEED, Learner
from ranvier.graph.projections import forget_updates
from ranvier.ir import Array, Node
from ranvier.keywords import CPU
from ranvier.lowering.network import Network
from ranvier.lowering.request import Request
from ranvier.training.history import History
from ranvier.training.plan import Plan

_KEPT_PLANS = 64


def runtime_of(composition: object) -> Runtime:
    """The runtime of a composition, for the layers that know it only as a graph."""
    runtime: Runtime = cast(Any, composition)._runtime
    return runtime


class _Derived(NamedTuple):
    """What follows from one version of the graph."""

    version: int
    network: Network
    plans: dict[Hashable, Plan]


class Runtime:
    """Holds one state for each context. The default one has the composition's name."""

    def __init__(self, graph: Learner) -> None:
        self.graph, self.device = graph, CPU
        self.last_mode: ExecutionMode | None = None
        self.default_state = State(graph.name, graph)
        self.states: dict[Hashable, State] = {}
        self.calls: dict[bool, Any] = {}
        """The cache of the latest calls, by whether they learn."""
        self._derived: _Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_derived": None, "calls": {}}

    def _current(self) -> _Derived:
        derived, version = self._derived, self.graph._version.program
        if derived is None or derived.version != version:
            derived = self._derived = _Derived(version, Network(self.graph), {})
        return derived

    @property
    def network(self) -> Network:
        """The graph as it now is, flattened."""
        return self._current().network

    def plan(self, request: Request, mode: ExecutionMode | None) -> Plan:
        """The compiled form of a request."""
        _, network, plans = self._current()
        key = (request, mode, self.device)
        if (plan := plans.get(key)) is None:
            if len(plans) >= _KEPT_PLANS:
                del plans[next(iter(plans))]
            plan = plans[key] = Plan(network, request, mode, self.device)
        return plan

    def forget_optimizer(self) -> None:
        """Drop what the composition's optimizer has kept, in every context."""
        graph = self.graph
        for runtime in map(runtime_of, (graph, *graph.all_hosts())):
            for state in (state for state in runtime.all_states() if state.values):
                trainers = runtime.network.trainers.items()
                own = {p for p, trainer in trainers if trainer is graph and p.learning_rule is None}
                forget_updates(state, own)

    def state_for(self, context: object, *, create: bool) -> State | None:
        """The state that a ``context=`` argument selects."""
        graph = self.graph
        context = graph if context is None else context
        if isinstance(context, State) and (context.origin is graph or self._is_in(context.origin)):
            return context
        if isinstance(context, Learner) and context is not graph and self._is_in(context):
            return runtime_of(context).state_for(None, create=create)
        if isinstance(context, Context) and context.execution_id is not None:
            context = context.execution_id
        if context is graph or (isinstance(context, str) and context == graph.name):
            self.default_state.execution_id = graph.name
            return self.default_state
        if not isinstance(context, Hashable):
            raise checks.refuse("context", "a name, a composition or a Context", context)
        if context not in self.states and create:
            self.states[context] = State(context, graph)
        return self.states.get(context)

    def _is_in(self, other: object) -> bool:
        return any(host is other for host in self.graph.all_hosts())

    def select(self, context: object) -> State:
        """The state for a call, which is new if the context is."""
        if context is None and self.default_state.execution_id is self.graph.name:
            return self.default_state
        state = self.state_for(context, create=True)
        assert state is not None
        return state

    def adopt(self, state: State) -> None:
        """Make a state the default one. A copy that stands for one context does this."""
        if state.origin is self.graph:
            self.states = {name: other for name, other in self.states.items() if other is not state}
            self.default_state, state.execution_id = state, self.graph.name
        self.network.mark_used(state)

    def all_states(self) -> Iterator[State]:
        """The state of each context."""
        yield self.select(None)
        yield from self.states.values()

    def history(self, state: State) -> History:
        """What this composition has on record in a state."""
        history: History | None = state.histories.get(self.graph)
        if history is None:
            history = state.histories[self.graph] = History()
        return history

    def modulated_value(self, slot: Slot, state: State) -> Array:
        """A parameter under the control signals in a state."""

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            scope.modulators = self.network.modulators
            return [ir.as_node(scope.parameter(slot.owner, slot.name))]

        if slot not in self.network.signals:
            return np.array(state.read(slot), ndmin=1)
        return evaluate(formula, state)[0][0].ravel()

    def starting_value(self, slot: Slot, state: State) -> Array:
        """What an empty slot holds. A nested network starts from the weights that it has itself."""
        owner, network = slot.owner, self.network
        if slot.name not in owner.inherited or owner not in network.lineage:
            array: Array = owner.initial_in(slot, state)
            return array
        for nested in map(runtime_of, network.lineage[owner][1:]):
            namesake = (
                None if state is self.default_state else nested.states.get(state.execution_id)
            )
            for source in (namesake, nested.default_state):
                if source is not None and source.holds(slot):
                    return self._in_precision(slot, source.read(slot))
        return self.drawn(slot, state)

    def drawn(self, slot: Slot, state: State) -> Array:
        """What an inherited slot holds before any learning, by the seed of a state."""
        own_seed = state.values.get(Slot(self.graph, SEED))
        seed = self.graph.seed if own_seed is None else int(own_seed)
        entropy = self.network.entropy(slot.owner, seed)
        return self._in_precision(slot, slot.owner.initial_by(slot, entropy))

    def _in_precision(self, slot: Slot, weights: Array) -> Array:
        dtype = self.graph.dtype
        if weights.dtype == dtype:
            return weights
        try:
            with np.errstate(over="raise"):
                return weights.astype(dtype)
        except FloatingPointError:
            raise SettingError(
                f"the {slot.name} of {slot.owner!r} has weights too large for {dtype}; scale them"
            ) from None
