"""The part of a composition that runs it: its contexts, and the programs compiled for it."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode
from ranvier.component import Context, ContextKey, Scope, Slot, State, evaluate
from ranvier.errors import SettingError
from ranvier.graph.learning import SEED, Learner
from ranvier.graph.projections import Rate
from ranvier.graph.weights import forget_updates, optimizer_slots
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
    settled: dict[State, Container[Slot]]
    """What ``keep_starts`` was last given for each state, which spares a repeated call the work."""


class Runtime:
    """Holds one state for each context. The default one has the composition's name."""

    latest_rates: Mapping[object, Rate] = MappingProxyType({})
    """The rates that the latest ``learn`` was given."""

    def __init__(self, graph: Learner) -> None:
        self.graph, self.device = graph, CPU
        self.last_mode: ExecutionMode | None = None
        self.default_state = State(graph.name, graph)
        self.states: dict[Hashable, State] = {}
        self.calls: dict[bool, Any] = {}
        """The cache of the latest calls, by whether they learn."""
        self._derived: _Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_derived": None, "calls": {}, "latest_rates": {}}

    def _current(self) -> _Derived:
        derived, version = self._derived, self.graph._version.program
        if derived is None or derived.version != version:
            derived = self._derived = _Derived(version, Network(self.graph), {}, {})
        return derived

    @property
    def network(self) -> Network:
        """The graph as it now is, flattened."""
        return self._current().network

    def plan(self, request: Request, mode: ExecutionMode | None) -> Plan:
        """The compiled form of a request."""
        _, network, plans, _ = self._current()
        key = (request, mode, self.device)
        if (plan := plans.get(key)) is None:
            if len(plans) >= _KEPT_PLANS:
                del plans[next(iter(plans))]
            plan = plans[key] = Plan(network, request, mode, self.device)
        return plan

    def forget_optimizer(self) -> None:
        """Drop, in every context, what was kept by a rule that its projections no longer have."""
        for runtime in map(runtime_of, (self.graph, *self.graph.all_hosts())):
            if not (states := [state for state in runtime.all_states() if state.values]):
                continue
            network = runtime.network
            kept = {
                slot
                for projection in network.projections
                for rule in projection.rules_under(network.lineage[projection]).values()
                for weights in projection.weight_slots
                for slot in optimizer_slots(weights, rule).values()
            }
            for state in states:
                forget_updates(state, self.network.lineage, kept)

    def keep_starts(self, state: State, replaced: Container[Slot] = ()) -> None:
        """Store the random starts that a call is about to use, so that no later seed changes them.

        Weights that the call replaces by trained ones need no such copy.
        """
        derived, values = self._current(), state.values
        if derived.settled.get(state) is replaced:
            return
        derived.settled[state] = replaced
        for projection in derived.network.projections:
            for name, start in projection.starts.items():
                start.hand_over(Slot(projection, name), state)
        for owner in derived.network.lineage:
            for slot in owner._random_slots():
                if slot not in values and slot.drawn not in values and slot not in replaced:
                    values[slot.drawn] = runtime_of(state.origin)._draw(slot, state)

    def state_for(self, context: ContextKey, *, create: bool) -> State | None:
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

    def select(self, context: ContextKey) -> State:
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
        self.keep_starts(state)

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
        for source in self._nested_states(slot, state):
            if source.holds(slot):
                return self._in_precision(slot, source.read(slot))
        return self.drawn(slot, state)

    def drawn(self, slot: Slot, state: State) -> Array:
        """What an inherited slot holds before any learning."""
        return self._in_precision(slot, self._draw(slot, state))

    def _draw(self, slot: Slot, state: State) -> Array:
        """The start that a call has used, here or in a nested network, or else the seed's."""
        if slot in slot.owner._random_slots():
            for source in (state, *self._nested_states(slot, state)):
                if (used := source.values.get(slot.drawn)) is not None:
                    return used
        own_seed = state.values.get(Slot(self.graph, SEED))
        seed = self.graph.seed if own_seed is None else int(own_seed)
        start: Array = slot.owner.initial_by(slot, self.network.entropy(slot.owner, seed))
        return start

    def _nested_states(self, slot: Slot, state: State) -> Iterator[State]:
        """The contexts of nested compositions from which a state inherits, in order."""
        for nested in map(runtime_of, self.network.lineage[slot.owner][1:]):
            if state is not self.default_state and state.execution_id in nested.states:
                yield nested.states[state.execution_id]
            yield nested.default_state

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
