"""A graph with contexts: where its states are kept, and its programs cached."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode
from ranvier.component import EDITS, Context, Scope, Slot, State, evaluate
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


class _Derived(NamedTuple):
    """What follows from the graph as it was at some time."""

    time: int
    network: Network
    plans: dict[Hashable, Plan]
    routines: dict[bool, Any]


class Runner(Learner):
    """Holds one state for each context. The default one has the composition's name."""

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__(name, default_name)
        self.device = CPU
        self.last_execution_mode: ExecutionMode | None = None
        self.default_state = State(self.name, self)
        self.states: dict[Hashable, State] = {}
        self._derived: _Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        recent = self.recent if self.recent is not None and self.recent.origin is self else None
        return {**super().__getstate__(), "_derived": None, "recent": recent}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.recent is not None:
            self.network.mark_used(self.recent)

    def _current(self) -> _Derived:
        derived = self._derived
        if derived is None or derived.time != EDITS.time:
            derived = self._derived = _Derived(EDITS.time, Network(self), {}, {})
        return derived

    @property
    def network(self) -> Network:
        """The graph as it now is, flattened."""
        return self._current().network

    @property
    def _routines(self) -> dict[bool, Any]:
        """The last short calls that can be repeated, by whether they learn."""
        return self._current().routines

    def plan(self, request: Request, mode: ExecutionMode | None) -> Plan:
        """The compiled form of a request."""
        _, network, plans, _ = self._current()
        key = (request, mode, self.device)
        if (plan := plans.get(key)) is None:
            if len(plans) >= _KEPT_PLANS:
                del plans[next(iter(plans))]
            plan = plans[key] = Plan(network, request, mode, self.device)
        return plan

    def use_rule(self, spec: object) -> None:
        """Change the optimizer. One of another formula starts afresh, in every context."""
        old = self.rule
        super().use_rule(spec)
        if self.rule.formula == old.formula:
            return
        for runner in cast(Iterator[Runner], (self, *self.all_hosts())):
            for state in (state for state in runner.all_states() if state.values):
                trainers = runner.network.trainers.items()
                own = {p for p, trainer in trainers if trainer is self and p.learning_rule is None}
                forget_updates(state, own)

    def state_for(self, context: object, *, create: bool) -> State | None:
        """The state that a ``context=`` argument selects."""
        context = self if context is None else context
        if isinstance(context, State) and (context.origin is self or self._is_in(context.origin)):
            return context
        if isinstance(context, Runner) and context is not self and self._is_in(context):
            return context.state_for(None, create=create)
        if isinstance(context, Context) and context.execution_id is not None:
            context = context.execution_id
        if context is self or (isinstance(context, str) and context == self.name):
            self.default_state.execution_id = self.name
            return self.default_state
        if not isinstance(context, Hashable):
            raise checks.refuse("context", "a name, a composition or a Context", context)
        if context not in self.states and create:
            self.states[context] = State(context, self)
        return self.states.get(context)

    def _is_in(self, other: object) -> bool:
        return any(host is other for host in self.all_hosts())

    def select(self, context: object) -> State:
        """The state for a call, which is new if the context is."""
        if context is None and self.default_state.execution_id is self.name:
            return self.default_state
        state = self.state_for(context, create=True)
        assert state is not None
        return state

    def state_in(self, context: object = None, *, create: bool = False) -> State:
        """The state that a ``context=`` selects: by default, the one most recently used."""
        if context is None:
            return self.recent or self.select(None)
        return self.state_for(context, create=create) or super().state_in(context)

    def adopt(self, state: State) -> None:
        """Make a state the default one. A copy that stands for one context does this."""
        if state.origin is self:
            self.states = {name: other for name, other in self.states.items() if other is not state}
            self.default_state, state.execution_id = state, self.name
        self.network.mark_used(state)

    def all_states(self) -> Iterator[State]:
        """The state of each context."""
        yield self.select(None)
        yield from self.states.values()

    def history(self, state: State) -> History:
        """What this composition has on record in a state."""
        history: History | None = state.histories.get(self)
        if history is None:
            history = state.histories[self] = History()
        return history

    def modulated_value(self, slot: Slot, state: State) -> Array:
        """A parameter under the control signals in a state."""

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            scope.modulators = self.network.modulators
            return [ir.as_node(scope.parameter(slot.owner, slot.name))]

        if slot not in self.network.signals:
            return super().modulated_value(slot, state)
        return evaluate(formula, state)[0][0].ravel()

    def starting_value(self, slot: Slot, state: State) -> Array:
        """What an empty slot holds. A nested network starts from the weights that it has itself."""
        owner, network = slot.owner, self.network
        if slot.name not in owner.inherited or owner not in network.lineage:
            return super().starting_value(slot, state)
        for graph in network.lineage[owner][1:]:
            assert isinstance(graph, Runner)
            namesake = None if state is self.default_state else graph.states.get(state.execution_id)
            for source in (namesake, graph.default_state):
                if source is not None and source.holds(slot):
                    return self._in_precision(slot, source.read(slot))
        return self._drawn(slot, state)

    def _drawn(self, slot: Slot, state: State) -> Array:
        """What an inherited slot holds before any learning, by the seed of a state."""
        own_seed = state.values.get(Slot(self, SEED))
        seed = self.seed if own_seed is None else int(own_seed)
        entropy = self.network.entropy(slot.owner, seed)
        return self._in_precision(slot, slot.owner.initial_by(slot, entropy))

    def _in_precision(self, slot: Slot, weights: Array) -> Array:
        if weights.dtype == self.dtype:
            return weights
        try:
            with np.errstate(over="raise"):
                return weights.astype(self.dtype)
        except FloatingPointError:
            raise SettingError(
                f"the {slot.name} of {slot.owner!r} has weights too large for {self.dtype}; "
                "scale them"
            ) from None
