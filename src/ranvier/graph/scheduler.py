"""Which nodes run when. A trial is a series of passes over the nodes, senders first."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ranvier import checks
from ranvier.compatibility import absent_attribute, ported
from ranvier.component import ContextKey, Setting, State
from ranvier.component.assignment import Guarded
from ranvier.errors import CompositionError, NotFoundError, SettingError
from ranvier.graph.clock import RUN, TRIAL, Clock, TimeScale
from ranvier.graph.conditions import AllHaveRun, Always, Condition, Never, as_condition
from ranvier.graph.conditions.base import Present
from ranvier.graph.conditions.order import AddEdgeTo, RemoveEdgeFrom, Senders
from ranvier.graph.conditions.sets import AnyCondition, ConditionSet
from ranvier.graph.journal import Journal
from ranvier.graph.timing import Control, Order, Schedule, Timing, endless

__all__ = ["Scheduler"]

MAX_PASSES = 10_000

T = TypeVar("T")

_DEFAULT_ENDINGS: Mapping[TimeScale, Condition] = {TRIAL: AllHaveRun(), RUN: Never()}


def _endings(what: str, value: object) -> dict[TimeScale, Condition]:
    if not isinstance(value, Mapping):
        raise checks.refuse(what, "a dict of {TimeScale.TRIAL: condition}", value)
    endings = {}
    for key, condition in value.items():
        scale = TimeScale.__members__.get(key.upper()) if isinstance(key, str) else key
        if scale not in (TRIAL, RUN):
            raise SettingError(f"{what} can end TimeScale.TRIAL or TimeScale.RUN, but not {key}")
        endings[scale] = as_condition(what, condition)
    return endings


def trial_ending(what: str, value: object) -> Timing | None:
    """The conditions in a dict by time scale, for one call."""
    endings = {} if value is None else _endings(what, value)
    return Timing(endings.get(TRIAL), endings.get(RUN)) if endings else None


def endless_trial(graph: Any) -> CompositionError:
    """The error for a composition's trial that reached the limit."""
    return endless(repr(graph), graph.scheduler.max_passes)


class _OwnConditions(ConditionSet):
    """Those of a scheduler, which checks each owner and hears of each edit."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def _node(self, owner: object) -> Hashable:
        return self._scheduler._require_node(owner)

    def _add(self, pairs: list[tuple[Hashable, AnyCondition]]) -> None:
        super()._add(pairs)
        self._scheduler._edited()


class _Endings(UserDict[TimeScale, Condition]):
    """A scheduler's termination conditions, through which it can be edited."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.data, self._scheduler = dict(scheduler._endings), scheduler

    def __setitem__(self, scale: TimeScale, condition: Condition) -> None:
        self._scheduler.termination_conds = {scale: condition}
        self.data = dict(self._scheduler._endings)

    def __delitem__(self, scale: TimeScale) -> None:
        self[scale] = _DEFAULT_ENDINGS[scale]

    def copy(self) -> dict[TimeScale, Condition]:  # type: ignore[override]
        return dict(self)


class _ByContext(Mapping[Hashable, T], Generic[T]):
    """Something of each of a scheduler's contexts, which is worked out when it is read."""

    def __init__(self, scheduler: Scheduler, read: Callable[[object], T]) -> None:
        self._scheduler, self._read = scheduler, read

    def __repr__(self) -> str:
        return repr(dict(self))

    def __getitem__(self, context: ContextKey) -> T:
        if self._scheduler._state(context, create=False) is None:
            raise NotFoundError(f"{self._scheduler!r} has not run in the context {context!r}")
        return self._read(context)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(dict.fromkeys(state.execution_id for state in self._scheduler._all_states()))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Scheduler(Guarded):
    """Says which nodes run in each time step, and when a trial and a run end.

    A node with no condition runs when each of its senders has run since it last did. A trial ends
    when every node has run, and is an error if it has not ended after ``max_passes``. Each
    composition has a scheduler of its own; another can replace it, or be passed to a call.

    Args:
        composition: The composition whose nodes it orders, as they are whenever it is used.
        graph: In place of that, a dict from any objects to those that they wait for.
        conditions: Conditions by node, as ``add_condition_set`` takes them.
        termination_conds: What ends a trial and a run, by ``TimeScale``.
        default_execution_id: The context that is used where none is named.
    """

    max_passes = Setting(checks.count)

    @ported
    def __init__(
        self,
        composition: Any = None,
        graph: Mapping[Any, Iterable[Any]] | None = None,
        conditions: Mapping[Any, Any] | None = None,
        termination_conds: Mapping[TimeScale, Condition] | None = None,
        default_execution_id: Hashable = None,
    ) -> None:
        if (composition is None) == (graph is None):
            raise SettingError("a Scheduler orders a composition= or a graph=; give one of them")
        if graph is None and not hasattr(type(composition), "structure"):
            raise checks.refuse("composition of a Scheduler", "a Composition", composition)
        self._set_up(composition, None if graph is None else _as_senders(graph))
        self._default_id, self.max_passes = default_execution_id, MAX_PASSES
        if conditions is not None:
            self.add_condition_set(conditions)
        if termination_conds is not None:
            self.termination_conds = termination_conds

    def _set_up(self, composition: Any, senders: Senders | None) -> None:
        self._graph, self._senders, self._edits = composition, senders, 0
        self._served: list[Any] = [] if composition is None else [composition]
        """The compositions that it has run, the latest first."""
        self._states: dict[Hashable, State] = {}
        self._conditions, self._endings = _OwnConditions(self), dict(_DEFAULT_ENDINGS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "ending" in state:  # As the first release pickled it.
            self._set_up(state["_graph"], None)
            self._conditions._basic, self._endings[TRIAL] = state["_conditions"], state["ending"]
            state = {"_default_id": None, "max_passes": state["max_passes"]}
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"the scheduler of {'a graph' if self._graph is None else repr(self._graph)}"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            raise absent_attribute(self, name)

    def _edited(self, *, is_code: bool = True) -> None:
        self._edits += 1
        for graph in self._served:
            if vars(graph).get("scheduler") is self:
                graph._edited(is_code=is_code)

    def _require_node(self, node: object) -> Hashable:
        if self._senders is None:
            member: Hashable = self._graph.require_node(node)
            return member
        if not isinstance(node, Hashable) or node not in self._senders:
            raise NotFoundError(f"{node!r} is not one of the nodes of {self!r}")
        return node

    # Conditions

    @property
    def conditions(self) -> ConditionSet:
        """The conditions of each node that was given any."""
        return self._conditions

    @conditions.setter
    def conditions(self, conditions: Mapping[Any, Any]) -> None:
        self._conditions._replace(self._conditions._checked(conditions))

    def __contains__(self, node: object) -> bool:
        return node in self._conditions

    def add_condition(self, owner: Hashable, condition: AnyCondition) -> None:
        """Say when a node runs.

        Args:
            owner: The node, or its name.
            condition: A condition such as ``EveryNCalls(other, 2)``, which replaces any that the
                node had. One that changes the order of nodes, such as ``BeforeNode``, is added to
                the others.
        """
        self._conditions.add_condition(owner, condition)

    def add_condition_set(self, conditions: Mapping[Any, Any]) -> None:
        """Add ``conditions`` from a dict that has a condition, or a list of them, for each node."""
        self._conditions.add_condition_set(conditions)

    def remove_condition(self, owner_or_condition: object) -> Any:
        """Remove ``owner_or_condition``: all the conditions of a node, or one condition.

        Returns what was removed, or None.
        """
        return self._conditions.remove_condition(owner_or_condition)

    def add_graph_edge(self, sender: Hashable, receiver: Hashable) -> AddEdgeTo:
        """Make ``receiver`` wait for ``sender``. Returns the condition that it adds."""
        self.add_condition(sender, condition := AddEdgeTo(receiver))
        return condition

    def remove_graph_edge(self, sender: Hashable, receiver: Hashable) -> RemoveEdgeFrom:
        """Keep ``receiver`` from waiting for ``sender``. Returns the condition that it adds."""
        self.add_condition(receiver, condition := RemoveEdgeFrom(sender))
        return condition

    @property
    def termination_conds(self) -> MutableMapping[TimeScale, Condition]:
        """What ends a trial and a run, unless a call says otherwise.

        Assigning a dict changes the time scales in it, and None restores the defaults.
        """
        return _Endings(self)

    @termination_conds.setter
    def termination_conds(self, value: object) -> None:
        given = {} if value is None else _endings("termination_processing", value)
        self._endings = self._endings | (given or dict(_DEFAULT_ENDINGS))
        self._edited()

    # The order

    @property
    def composition(self) -> Any:
        """The composition that it was made for, or None."""
        return self._graph

    @property
    def nodes(self) -> list[Hashable]:
        """The nodes that it orders."""
        return [*self.graph]

    @property
    def graph(self) -> Senders:
        """For each node, those that it waits for, after the conditions on the order."""
        return self._modified(self._graph)

    dependency_dict = graph

    @property
    def consideration_queue(self) -> list[set[Hashable]]:
        """The sets of nodes that a pass goes through."""
        return [set(level) for level in self._order(self._graph).levels]

    @property
    def consideration_queue_indices(self) -> dict[Hashable, int]:
        """For each node, the position of its set."""
        return {node: at for at, level in enumerate(self.consideration_queue) for node in level}

    def _modified(self, graph: Any) -> Senders:
        parents = graph.structure.parents if self._senders is None else self._senders
        senders = {node: set(before) for node, before in parents.items()}
        for owner, condition in self._conditions._structural:
            senders = condition.modify_graph(senders, owner)
        return senders

    def _order(self, graph: Any) -> Order:
        if self._senders is None and not self._conditions._structural:
            return Order(graph.structure.parents, graph.structure.levels)
        senders = self._modified(graph)
        rank = {node: at for at, node in enumerate(senders)}.__getitem__
        sorter, levels = TopologicalSorter(senders), []
        try:
            sorter.prepare()
        except CycleError as error:
            raise CompositionError(
                f"nodes of {self!r} wait for each other in a cycle, {error.args[1]}; remove one of "
                "those edges, or the condition that adds it"
            ) from None
        while ready := sorter.get_ready():
            levels.append(sorted(ready, key=rank))
            sorter.done(*ready)
        return Order({node: sorted(before, key=rank) for node, before in senders.items()}, levels)

    def schedule(
        self, graph: Any, timing: Timing | None = None, others: Iterable[Condition] = ()
    ) -> Schedule:
        """A snapshot of its order and conditions, from which a call is compiled.

        Args:
            graph: The composition to be run, or None if it orders a plain graph.
            timing: The call's own termination conditions. None means the scheduler's.
            others: Further conditions that will be asked on the same clock, such as those of
                resets.
        """
        trial, run, *_ = timing or Timing()
        endings = {TRIAL: trial or self._endings[TRIAL], RUN: run or self._endings[RUN]}
        name, control = repr(self if graph is None else graph), None
        if graph is not None and graph.controller is not None and graph.enable_controller:
            scale, condition = graph.controller_time_scale, graph.controller_condition
            when = graph.controller_mode, scale or TRIAL, condition or Always()
            control = Control(graph.controller, *when)
        order, given = self._order(graph), self._conditions.conditions_basic
        return Schedule(name, order, given, endings, self.max_passes, control, others)

    def serve(self, graph: Any) -> Timing:
        """Check that it fits the composition ``graph``, which may then run with it."""
        nodes = self._conditions if self._senders is None else self._senders
        strangers = [node for node in nodes if node not in graph.members]
        missing = [n for n in graph.members if self._senders is not None and n not in nodes]
        for node in (*strangers, *missing):
            raise CompositionError(
                f"{self!r} does not fit {graph!r}, as only one of them has {node!r}; make one with "
                "Scheduler(composition=...)"
            )
        self._served = [graph, *(other for other in self._served if other is not graph)]
        return Timing(scheduler=self, edits=self._edits)

    # Running, and what has run

    @property
    def default_execution_id(self) -> Hashable:
        """The context that is used where none is named."""
        is_named = self._default_id is not None or self._graph is None
        return self._default_id if is_named else self._graph.name

    def _all_states(self) -> Iterator[State]:
        for graph in self._served:
            yield from graph.all_states()
        yield from self._states.values()

    def _state(self, context: ContextKey, *, create: bool = True) -> Any:
        """The state that holds its journal for a context."""
        context = self._default_id if context is None else context
        for is_new in (False, True)[: 1 + create]:
            for graph in self._served:
                if (state := graph.state_for(context, create=is_new)) is not None:
                    return state
        if isinstance(context, State):
            return context
        key = getattr(context, "execution_id", context)
        if not self._served and (create or key == self._default_id):
            self._states.setdefault(key, State(key, self))  # type: ignore[arg-type]
        return self._states.get(key)

    def journal(self, state: State) -> Journal:
        """Its record, in a ``state``, of the time and of the nodes that have run."""
        journal: Journal | None = state.histories.get(self)
        if journal is None:
            journal = state.histories[self] = Journal()
        return journal

    def _view(self, state: State) -> Present:
        """The nodes of a mere graph keep their values in contexts of their own."""
        return Present(self, state.execution_id if state.origin is self else state)  # type: ignore[comparison-overlap]

    def get_clock(self, context: ContextKey = None) -> Clock:
        """Its clock in a ``context``, or for None in its default one. In a trial it is current."""
        state = self._state(context)
        clock = self.journal(state).clock
        clock.nodes, clock.view = clock.nodes or self.nodes, self._view(state)
        return clock

    @property
    def clocks(self) -> Mapping[Hashable, Clock]:
        """Its clock in each context."""
        return _ByContext(self, self.get_clock)

    @property
    def execution_list(self) -> Mapping[Hashable, list[set[Hashable]]]:
        """For each context, the nodes that ran in each time step so far."""
        return _ByContext(self, lambda context: self.journal(self._state(context)).execution_list())

    @ported
    def run(
        self,
        termination_conds: Mapping[TimeScale, Condition] | None = None,
        context: ContextKey = None,
    ) -> Iterator[set[Hashable]]:
        """Generate the nodes of each time step of one trial, and execute none of them.

        ``termination_conds`` hold for this trial. The clock of the ``context`` goes on.
        """
        schedule = self.schedule(self._graph, trial_ending("termination_conds", termination_conds))
        return self._steps(schedule.ended_by(schedule.ending), self._state(context))

    def _steps(self, schedule: Schedule, state: State) -> Iterator[set[Hashable]]:
        clock, taken = self.journal(state).begin_trial()
        clock.nodes, clock.view = schedule.nodes, self._view(state)
        for steps in schedule.passes(clock):
            for step in steps:
                taken.append(tuple(step))
                yield set(step)
        clock.tick(TRIAL)

    def end_run(self, context: ContextKey = None) -> None:
        """Let the next trial in a ``context`` be the first of another run. None is the default."""
        self.journal(self._state(context)).end_run()

    end_environment_sequence = end_run


class SchedulerAttribute:
    """A composition's scheduler, which another can replace."""

    def __get__(self, graph: Any, owner: type) -> Scheduler:
        scheduler: Scheduler = self if graph is None else vars(graph)["scheduler"]  # type: ignore[assignment]
        return scheduler

    def __set__(self, graph: Any, scheduler: Scheduler) -> None:
        as_scheduler(scheduler).serve(graph)
        vars(graph)["scheduler"] = scheduler
        graph._edited()


def as_scheduler(value: object) -> Scheduler:
    """A scheduler that a user gave."""
    if not isinstance(value, Scheduler):
        raise checks.refuse("scheduler", "a Scheduler", value)
    return value


def _as_senders(graph: Any) -> Senders:
    graph = getattr(graph, "pred", graph)  # A directed graph of networkx has them here.
    if not isinstance(graph, Mapping) or not all(isinstance(x, Iterable) for x in graph.values()):
        raise checks.refuse("graph of a Scheduler", "a dict of each node's senders", graph)
    origins: Senders = {sender: set() for senders in graph.values() for sender in senders}
    return origins | {node: set(senders) for node, senders in graph.items()}
