"""The schedules of a network for one request, and their clocks while a trial is traced."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, Slot
from ranvier.component.python import PythonCall
from ranvier.errors import CompositionError
from ranvier.functions.stateful import StatefulFunction, stateful
from ranvier.graph.clock import (
    PASSES,
    RUN,
    TIME_STEP,
    TIME_STEPS,
    TRIAL,
    TRIALS,
    Clock,
    Flag,
    Key,
    Mark,
    TimeScale,
)
from ranvier.graph.conditions import Condition, Never
from ranvier.graph.conditions.base import Reach
from ranvier.graph.finishing import EXECUTIONS, UNDER_WAY
from ranvier.graph.learning import COUNT_OF, TRIAL_NUMBER, Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.runtime_params import mechanism_of
from ranvier.graph.scheduler import Scheduler
from ranvier.graph.timing import Schedule
from ranvier.ir import Array, Kind
from ranvier.lowering.network import Network
from ranvier.lowering.request import Request, Reset

_TIME = (TRIALS, PASSES, TIME_STEPS, (TIME_STEP, TRIAL))
"""The counts that Python code finds on a scheduler's clock while a program runs."""


def own_resets(network: Network) -> dict[Mechanism, Condition]:
    """When mechanisms start again: by their own condition, or else their nearest composition's."""
    resets = {}
    for mechanism in network.mechanisms:
        shared = (graph.reset_stateful_functions_when for graph in network.lineage[mechanism][::-1])
        for condition in (mechanism.reset_stateful_function_when, *shared):
            if condition is not None and not isinstance(condition, Never):
                resets[mechanism] = condition
                break
    return resets


class Schedules:
    """The schedule of each composition in a network."""

    def __init__(self, network: Network, request: Request) -> None:
        self.network, root, timing = network, network.root, request.ending
        asked = {reset.mechanism for reset in request.resets}
        self.own_resets = [Reset(*pair) for pair in own_resets(network).items()]
        self.resets = [*request.resets, *(r for r in self.own_resets if r.mechanism not in asked)]
        others: dict[Learner, list[Condition]] = {graph: [] for graph in network.graphs}
        for part, condition in (
            *(reset[:2] for reset in (*request.resets, *self.own_resets)),
            *((mechanism_of(slot), condition) for slot, condition in request.overrides),
        ):
            others[network.lineage[part][-1]].append(condition)
        self.scheduler: Scheduler = (timing and timing.scheduler) or root.scheduler
        self.root = self.scheduler.schedule(root, timing, others.pop(root))
        self._schedules = {root: self.root} | {
            graph: graph.scheduler.schedule(graph, None, others[graph]) for graph in others
        }
        for graph in others:
            control = self[graph].controller
            if self[graph].run_ending or (control and control[1:3] == (kw.AFTER, RUN)):
                raise CompositionError(
                    f"{graph!r} is nested, so it has no run of its own to end or to control "
                    f"afterwards; give TimeScale.RUN to {root!r}"
                )
        self.lasting = {
            graph: {key: _slot(graph, key) for key in schedule.lasting}
            for graph, schedule in self._schedules.items()
        }
        """Where each keeps the counts that one trial hands to the next."""
        self._calls: dict[int, PythonCall] = {}

    def __getitem__(self, graph: Learner) -> Schedule:
        return self._schedules[graph]

    @property
    def needs_python(self) -> bool:
        """Whether a run is best taken a time step at a time, for the root's own conditions."""
        return self.root.reach is Reach.PYTHON or self.root.run_ending is not None

    @property
    def are_fixed(self) -> bool:
        """Whether every mechanism executes equally often in every trial."""
        for schedule in self._schedules.values():
            control = schedule.controller
            if not schedule.is_fixed or (
                control and (control.scale is RUN or schedule.reach_of(control.condition))
            ):
                return False
        return not any(map(repeats, self.network.mechanisms))

    @property
    def tallied(self) -> list[Key]:
        """The root's counts that a trial records, before each mechanism's executions."""
        return [TRIALS, PASSES, (TIME_STEP, TRIAL), *((node, TRIAL) for node in self.root.nodes)]

    def start(self, graph: Learner, scope: Scope) -> Clock:
        """A composition's clock at the start of a trial, with what earlier ones have counted."""
        clock = self[graph].start(scope.read(Slot(self.network.root, TRIAL_NUMBER)))
        for key, slot in self.lasting[graph].items():
            clock[key] = scope.read(slot)
        clock.view = _Traced(self, graph, scope)
        return clock

    def keep(self, graph: Learner, clock: Clock, scope: Scope) -> None:
        """Hand a clock's lasting counts to later trials."""
        for key, slot in self.lasting[graph].items():
            scope.write(slot, ir.cast(clock[key], Kind.INT))

    def begin_run(self, scope: Scope, flag: Flag) -> None:
        """Start the counts within a run from zero, where a flag holds."""
        for slots in self.lasting.values():
            for slot in (slot for (_, scale), slot in slots.items() if scale is RUN):
                scope.write_if(flag, slot, ir.constant(0))

    def python_call(
        self, graph: Learner, question: Callable[[Any, Any], object], asker: object
    ) -> PythonCall:
        """What asks Python from a formula, with all mechanisms as they are at that point."""
        if id(asker) not in self._calls:
            root = self.network.root
            scheduler = self.scheduler if graph is root else graph.scheduler
            self._calls[id(asker)] = PythonCall(
                partial(_answer, question, scheduler, root),
                [ir.Type((), Kind.BOOL)],
                f"the condition {asker!r}",
                "it is a Python function",
                watched=[slot for node in self.network.mechanisms for slot in _computed(node)],
                rehearse=lambda *_: [False],
            )
        return self._calls[id(asker)]


def repeats(mechanism: Mechanism) -> bool:
    """Whether one call of a mechanism may take several executions."""
    return mechanism.may_be_unfinished and mechanism.execute_until_finished


def _slot(graph: Learner, key: Key) -> Slot:
    what, scale = key
    subject: Any
    if isinstance(what, TimeScale):
        kind, subject = what.name, 0
    else:
        kind, subject = what if isinstance(what, Mark) else ("calls", what)
    return Slot(graph, f"{COUNT_OF} {kind} in {scale.name}", graph.members.get(subject, subject))


def _computed(mechanism: Mechanism) -> list[Slot]:
    slots = [*mechanism.slots(kw.VALUE), *mechanism.slots(kw.VARIABLE)]
    for function in stateful(mechanism.functions()):
        slots += [slot for name in function.observables for slot in function.slots(name)]
    if mechanism.may_be_unfinished:
        slots += [Slot(mechanism, EXECUTIONS), Slot(mechanism, UNDER_WAY)]
    return slots


def _answer(
    question: Callable[[Any, Any], object], scheduler: Scheduler, root: Learner, time: Array
) -> list[bool]:
    state = root.state_in()
    journal = scheduler.journal(state)
    with journal.undone(always=True):
        clock, _ = journal.begin_trial()
        for key, count in zip(_TIME, np.asarray(time).tolist(), strict=True):
            clock[key] = count
        return [bool(question(scheduler, state))]


class _Traced:
    """Shows conditions the nodes in a scope."""

    def __init__(self, schedules: Schedules, graph: Learner, scope: Scope) -> None:
        self._schedules, self._graph, self._scope = schedules, graph, scope

    def _require(self, component: Component) -> None:
        network = self._schedules.network
        if component.root not in network.lineage or isinstance(component, Learner):
            raise CompositionError(
                f"a condition watches {component!r}; it must be part of a mechanism in "
                f"{network.root!r}"
            )

    def look(self, component: Component, name: str) -> Any:
        self._require(component)
        scope = self._scope
        if isinstance(component, OutputPort):
            return component.send(scope)
        if isinstance(component, InputPort):
            return scope.read(Slot(component.owner, kw.VARIABLE, component.index))
        if isinstance(component, Mechanism) and name in component.observables:
            return [scope.read(slot) for slot in component.slots(name)]
        if isinstance(component, StatefulFunction) and name in component.observables:
            state = [scope.read(slot) for slot in component.slots(name)]
            return state[0] if len(state) == 1 else state
        if name in component.inherited:
            return scope.read(Slot(component, name))
        return scope.parameter(component, name)

    def has_finished(self, mechanism: Mechanism) -> Flag:
        self._require(mechanism)
        flag = mechanism.has_finished(self._scope)
        return flag.reshape(()) if isinstance(flag, ir.Node) else flag

    def call(self, question: Callable[[Any, Any], object], asker: Hashable, clock: Clock) -> Flag:
        call = self._schedules.python_call(self._graph, question, asker)
        time = ir.stack([ir.cast(clock[key], Kind.INT) for key in _TIME])
        return call(self._scope, [time], clock.is_asked)[0]
