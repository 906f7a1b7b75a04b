"""Trace one trial: passes over the nodes of each composition, as its scheduler says."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, Slot
from ranvier.component.python import CALL_COUNT
from ranvier.component.scope import UNFINISHED
from ranvier.errors import CompositionError
from ranvier.functions.combination import combine
from ranvier.functions.stateful import StatefulFunction
from ranvier.graph.clock import TIME_STEPS, Clock, Flag, every
from ranvier.graph.learning import TRIAL_NUMBER, Learner
from ranvier.graph.log import log_slot
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import IN_USE, MappingProjection
from ranvier.graph.scheduler import Schedule
from ranvier.ir import Kind, Node, Operand
from ranvier.lowering import eligibility
from ranvier.lowering.lowered import merge
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    CLOCK,
    INPUT,
    OVERRUN,
    RESET_TO,
    STARTS,
    Edge,
    Request,
    Reset,
    override_slot,
)

# A fixed schedule of up to this many executions is written out. A longer one becomes a loop.
_LONGEST_UNROLLED = 24

_SIMULATED = "input in a simulation"

MOST_LOGGED = 1 << 24
"""The most numbers that one log may need room for in one trial."""

Arrivals = Mapping[InputPort, Sequence[tuple[MappingProjection, Node]]]
"""For each port, the projections into it, each with what its sender sent."""


class Trial:
    """Executes a network's nodes on the values in a scope."""

    def __init__(self, network: Network, request: Request) -> None:
        self.network, self.request, self.root = network, request, network.root
        self.entries: dict[Slot, list[Node]] = defaultdict(list)
        """For each log, rows of: whether it counts, the pass, the time step, and the numbers."""
        self._inputs, self._traced = set(network.input_ports), set(network.eligible)
        self._untraced = set(network.integrated) - self._traced
        self._schedules = {
            graph: Schedule(graph, request.ending if graph is self.root else None)
            for graph in network.graphs
        }
        self._live: Flag = True
        self._overrun = Slot(self.root, OVERRUN)

    def run(self, scope: Scope) -> dict[Slot, Node]:
        """Trace the trial, or the part of it that was asked for, and give what it records."""
        part, schedule = self.request.part, self._schedules[self.root]
        scope.write(self._overrun, ir.constant(0))
        clock = self._start(schedule, scope)
        if part in (None, Edge.OPENING):
            self._reset(scope)
        if part is None:
            self._composition(self.root, scope, {})
        elif isinstance(part, Edge):
            mode = kw.BEFORE if part is Edge.OPENING else kw.AFTER
            self._controller(self.root, mode, scope, clock, {})
        else:
            counts = scope.read(Slot(self.root, CLOCK), ir.Type((len(clock.counts),), Kind.INT))
            clock.counts = dict(zip(clock.counts, counts, strict=True))
            self._time_step(self.root, dict.fromkeys(part, True), scope, clock, {})
        return self._records(scope)

    def _records(self, scope: Scope) -> dict[Slot, Node]:
        overrun = scope.written.pop(self._overrun)
        return self.logs() | ({} if overrun.op is ir.Op.CONST else {self._overrun: overrun})

    def run_late(self, scope: Scope) -> dict[Slot, Node]:
        """Trace the nodes that learning leaves until after the update."""
        scope.write(self._overrun, ir.constant(0))
        for mechanism in self.network.mechanisms:
            if mechanism.exclude_from_gradient_calc:
                lineage = self.network.lineage[mechanism]
                links = [p for p in self.network.projections if p.receiver.owner is mechanism]
                clock = self._start(self._schedules[lineage[-1]], scope)
                self._fire(mechanism, scope, clock, self._sent(links, scope, {}))
        return self._records(scope)

    def logs(self) -> dict[Slot, Node]:
        """The entries of each log, as one matrix."""
        return {slot: ir.concatenate(rows) for slot, rows in self.entries.items()}

    def _start(self, schedule: Schedule, scope: Scope) -> Clock:
        clock = schedule.start(scope.read(Slot(self.root, TRIAL_NUMBER)))
        clock.look = partial(self._look, scope)
        return clock

    def _look(self, scope: Scope, component: Component, name: str) -> Any:
        if component.root not in self.network.lineage or isinstance(component, Learner):
            raise CompositionError(
                f"a Threshold watches {component!r}; it must be part of a mechanism in "
                f"{self.root!r}"
            )
        if isinstance(component, OutputPort):
            return component.send(scope)
        if isinstance(component, InputPort):
            return scope.read(Slot(component.owner, kw.VARIABLE, component.index))
        if isinstance(component, Mechanism) and name in component.observables:
            return [scope.read(slot) for slot in component.slots(name)]
        if isinstance(component, StatefulFunction) and name in component.observables:
            state = [scope.read(slot) for slot in component.slots(name)]
            return state[0] if len(state) == 1 else state
        return (
            scope.read(Slot(component, name))
            if name in component.inherited
            else scope.parameter(component, name)
        )

    def _reset(self, scope: Scope) -> None:
        if (starts := Slot(self.root, STARTS)) in self.request.columns:
            is_start = scope.read(starts, ir.Type()) != 0
            for mechanism in self.network.mechanisms:
                self._restart(mechanism, scope, is_start, None)
        asked = {reset.mechanism for reset in self.request.resets}
        own = [
            Reset(mechanism, mechanism.reset_stateful_function_when)
            for mechanism in self.network.mechanisms
            if mechanism.reset_stateful_function_when is not None and mechanism not in asked
        ]
        for reset in (*self.request.resets, *own):
            self._reset_if(reset, scope)

    def _reset_if(self, reset: Reset, scope: Scope) -> None:
        mechanism, condition, has_start = reset
        schedule = self._schedules[self.network.lineage[mechanism][-1]]
        schedule.counted(condition)
        start = [
            scope.read(Slot(mechanism, RESET_TO, item), ir.Type((width,)))
            for item, width in enumerate(mechanism.start_widths() if has_start else ())
        ]
        flag = condition.holds(self._start(schedule, scope), None)
        self._restart(mechanism, scope, flag, start or None)

    def _restart(
        self, mechanism: Mechanism, scope: Scope, flag: Flag, start: Sequence[Node] | None
    ) -> None:
        branch = scope.branch()
        branch.executes = False
        mechanism.restart(branch, start)
        for projection in mechanism.path_afferents:
            if projection in self._traced:
                eligibility.clear(projection, branch)
        merge(scope, branch, flag)

    def _composition(self, graph: Learner, scope: Scope, arrivals: Arrivals) -> None:
        clock = self._start(self._schedules[graph], scope)
        self._controller(graph, kw.BEFORE, scope, clock, arrivals)
        self._passes(graph, scope, clock, arrivals)
        self._controller(graph, kw.AFTER, scope, clock, arrivals)

    def _passes(self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        schedule = self._schedules[graph]
        passes = schedule.count_passes() if schedule.is_fixed else None
        if passes is not None and (
            passes <= 1 or passes * len(schedule.nodes) <= _LONGEST_UNROLLED
        ):
            for _ in range(passes):
                self._pass(graph, scope, clock, arrivals)
        else:
            self._loop(graph, scope, clock, arrivals, passes)

    def _controller(
        self, graph: Learner, mode: str, scope: Scope, clock: Clock, arrivals: Arrivals
    ) -> None:
        if (
            graph.controller is not None
            and graph.enable_controller
            and graph.controller_mode == mode
        ):
            scope = scope.at()
            scope.simulator = partial(self._simulate, graph, arrivals, scope.place)
            scope.feeder = self._fed_to
            self._time_step(graph, {graph.controller: True}, scope, clock, {})

    def _simulate(
        self,
        graph: Learner,
        arrivals: Arrivals,
        place: Node,
        scope: Scope,
        inputs: Mapping[Component, Node],
    ) -> Scope:
        """A trial on a branch. It leaves no log, and nothing else unless it does not end."""
        branch, entries = scope.branch(), self.entries
        branch.simulator, self.entries = None, defaultdict(list)
        branch.place = place  # Draws that last for all trials are those of the real one.
        for port, x in inputs.items():
            if not (isinstance(port, InputPort) and graph.holds(port) and x.size == port.width):
                raise CompositionError(
                    f"a simulation of {graph!r} takes a vector of the right width for each of some "
                    f"of its input ports, not {x.size} numbers for {port!r}"
                )
            branch.write(Slot(port, _SIMULATED), x.ravel())
        for mechanism in self.network.mechanisms:
            condition = mechanism.reset_stateful_function_when
            if (
                condition is not None
                and graph.holds(mechanism)
                and mechanism is not graph.controller
            ):
                self._reset_if(Reset(mechanism, condition), branch)
        self._passes(graph, branch, self._start(self._schedules[graph], branch), arrivals)
        self.entries = entries
        for slot in (self._overrun, CALL_COUNT):
            if slot in branch.written:
                scope.write(slot, branch.read(slot))
        return branch

    def _pass(self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        for flags in self._schedules[graph].one_pass(clock):
            self._time_step(graph, flags, scope, clock, arrivals)

    def _loop(
        self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals, passes: int | None
    ) -> None:
        """Passes in a loop: of a known length, which a gradient can cross, or of an open one."""
        schedule, outer_entries = self._schedules[graph], self.entries
        limit, counts = (
            passes or graph.scheduler.max_passes,
            [*map(ir.as_node, clock.counts.values())],
        )

        def one_pass(counts: Sequence[Node], values: Mapping[Slot, Node]) -> tuple[Scope, Clock]:
            inner = scope.branch()
            inner.written.update(values)
            ticking = self._start(schedule, inner)
            ticking.counts = dict(zip(clock.counts, counts, strict=True))
            self.entries = defaultdict(list)
            self._pass(graph, inner, ticking, arrivals)
            return inner, ticking

        # A rehearsal shows which slots a pass writes, and how many entries it logs.
        slots = [*scope.changes(one_pass([ir.placeholder(c.type) for c in counts], {})[0])]
        logs = {slot: ir.full(ir.Type((limit, *rows.shape))) for slot, rows in self.logs().items()}
        if any(log.size > MOST_LOGGED for log in logs.values()):
            raise CompositionError(
                f"a log in {graph!r} needs room for {limit} passes a trial, which is over the "
                f"limit of {MOST_LOGGED} numbers; lower scheduler.max_passes, or log less"
            )

        def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
            inner, ticking = one_pass(
                carries[: len(counts)], dict(zip(slots, carries[len(counts) :], strict=False))
            )
            entries, kept = self.logs(), carries[len(counts) + len(slots) :]
            following = [*ticking.counts.values(), *map(inner.read, slots)]
            following += [
                ir.scatter(log, carries[0], entries[slot])
                for slot, log in zip(logs, kept, strict=True)
            ]
            is_sound = inner.read(self._overrun) == 0
            return ir.as_node(every((schedule.goes_on(ticking), is_sound))), [
                *map(ir.as_node, following)
            ]

        carries = [*counts, *map(scope.read, slots), *logs.values()]
        if passes is None:
            begins = ir.as_node(every((self._live, schedule.goes_on(clock))))
            unfinished, last = ir.while_loop(trip, begins, carries, limit=limit)
        else:
            last, _ = ir.scan(lambda carries, _: (trip(carries)[1], []), carries, length=passes)
        clock.counts = dict(zip(clock.counts, last, strict=False))
        scope.written.update(zip(slots, last[len(counts) :], strict=False))
        if passes is None:
            self._note_overrun(graph, unfinished, scope)
        self.entries = outer_entries
        for slot, log in zip(logs, last[len(counts) + len(slots) :], strict=True):
            self.entries[slot].append(log.reshape(-1, log.shape[-1]))

    def _note_overrun(self, node: Learner | Mechanism, flag: Node, scope: Scope) -> None:
        """Blame a node for a trial that does not end, unless one within it is to blame."""
        number, earlier = 1 + self.network.runners.index(node), scope.read(self._overrun)
        scope.write(self._overrun, ir.where(flag & (earlier == 0), number, earlier))

    def _time_step(
        self,
        graph: Learner,
        flags: Mapping[Component, Flag],
        scope: Scope,
        clock: Clock,
        arrivals: Arrivals,
    ) -> None:
        # Everything is sent before anything runs, so nodes of one step see each other's old values.
        sent = {
            node: self._sent(self.network.arriving.get((graph, node), ()), scope, arrivals)
            for node in flags
        }
        outside = self._live
        for node, flag in flags.items():
            self._live, branch = every((outside, flag)), scope if flag is True else scope.branch()
            branch.executes = self._live
            if isinstance(node, Learner):
                self._composition(
                    node, branch.at(self.network.paths[node][-1], clock.passes), sent[node]
                )
            elif isinstance(node, Mechanism) and not (
                self.request.is_learning and self.request.defers and node.exclude_from_gradient_calc
            ):
                self._fire(node, branch, clock, sent[node])
            merge(scope, branch, flag)
        self._live = outside

    @staticmethod
    def _sent(
        projections: Sequence[MappingProjection], scope: Scope, earlier: Arrivals
    ) -> Arrivals:
        arrivals = dict(earlier)
        for projection in projections:
            port = projection.receiver
            arrivals[port] = [*arrivals.get(port, ()), (projection, projection.sender.send(scope))]
        return arrivals

    def _fire(self, mechanism: Mechanism, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        scope = scope.at(self.network.paths[mechanism][-1], clock.passes)
        for slot, condition in self.request.overrides:
            if slot.owner.root is mechanism:
                self._schedules[self.network.lineage[mechanism][-1]].counted(condition)
                override = partial(_overridden, slot, condition.holds(clock, None))
                scope.modulators = {
                    **scope.modulators,
                    slot: [override, *scope.modulators.get(slot, ())],
                }
        scope.executes, scope.max_iterations = self._live, mechanism.max_iterations
        for port in mechanism.input_ports:
            for projection, _ in arrivals.get(port, ()):
                for item in projection.logged:
                    slot = projection.slot if item == kw.MATRIX else Slot(projection, IN_USE)
                    self._log(log_slot(projection, item), [scope.read(slot)], clock)
        mechanism.perform(partial(self._receive, mechanism, arrivals), scope)
        if UNFINISHED in scope.written:
            self._note_overrun(mechanism, scope.written.pop(UNFINISHED), scope)
        for item in mechanism.logged:
            self._log(log_slot(mechanism, item), mechanism.logged_parts(item, scope), clock)

    def _receive(self, mechanism: Mechanism, arrivals: Arrivals, scope: Scope) -> list[Node]:
        """The variable for one execution. What a mechanism sends itself is read anew each time."""
        variable = []
        for port in mechanism.input_ports:
            source = port.shadow_inputs or port
            terms, is_simulated = (
                self._given(source, scope),
                Slot(source, _SIMULATED) in scope.written,
            )
            for projection, sent in arrivals.get(port, ()):
                if is_simulated and self._feeds(projection):
                    continue
                x = projection.sender.send(scope) if projection.sender.owner is mechanism else sent
                terms.append(projection.transmit(x, scope))
                if projection in self._traced:
                    eligibility.extend(projection, x, scope)
                elif projection in self._untraced:  # A trace from before an edit would go stale.
                    eligibility.clear(projection, scope)
            variable.append(port.receive(terms, scope))
        return variable

    def _given(self, port: InputPort, scope: Scope) -> list[Node]:
        """What a port gets from a simulation, or else from the call, if anything."""
        if (simulated := Slot(port, _SIMULATED)) in scope.written:
            return [scope.read(simulated)]
        return [scope.read(Slot(port, INPUT))] if port in self._inputs else []

    def _feeds(self, projection: MappingProjection) -> bool:
        """Whether a projection takes the place of an input, and is not feedback beside one."""
        return projection.receiver not in self.network.lineage[projection][-1].structure.input_ports

    def _fed_to(self, scope: Scope, port: InputPort) -> Node:
        """What reaches an input port of a composition from outside it."""
        terms = self._given(port, scope)
        if Slot(port, _SIMULATED) not in scope.written:
            links = [p for p in port.links if p in self.network.lineage and self._feeds(p)]
            terms += [p.transmit(p.sender.send(scope), scope) for p in links]
        return combine(port.combine, terms) if terms else ir.constant(port.default)

    def _log(self, slot: Slot, parts: Sequence[Node], clock: Clock) -> None:
        stamp = [
            ir.cast(x, Kind.FLOAT) for x in (self._live, clock.passes, clock.counts[TIME_STEPS])
        ]
        entry = ir.concatenate(np.ravel(part) for part in (*stamp, *parts))
        self.entries[slot].append(ir.stop_gradient(entry)[None])


def _overridden(slot: Slot, flag: Flag, base: Operand, scope: Scope) -> Operand:
    return ir.where(flag, scope.read(override_slot(slot), slot.owner.type_of(slot)), base)
