"""Trace one trial: passes over the nodes of each composition, as its scheduler says."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, Slot
from ranvier.component.python import CALL_COUNT
from ranvier.component.scope import UNFINISHED, Modulator
from ranvier.errors import CompositionError
from ranvier.functions.combination import combine
from ranvier.graph import runtime_params
from ranvier.graph.clock import LIFE, PASS, RUN, TIME_STEPS, TRIAL, Clock, Flag, TimeScale, every
from ranvier.graph.finishing import EXECUTIONS
from ranvier.graph.learning import TRIAL_NUMBER, Learner
from ranvier.graph.log import log_slot
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort
from ranvier.graph.projections import IN_USE, MappingProjection
from ranvier.graph.timing import Schedule, Step
from ranvier.ir import Kind, Node, Operand
from ranvier.lowering import eligibility
from ranvier.lowering.clocks import Schedules, repeats
from ranvier.lowering.lowered import merge
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    CLOCK,
    INPUT,
    OVERRUN,
    RESET_TO,
    STARTS,
    TALLY,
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
        self._schedules = Schedules(network, request)
        self._live: Flag = True
        self._overrun = Slot(self.root, OVERRUN)
        self._simulated: tuple[Learner, ...] = ()
        """The compositions that their controllers are simulating."""
        is_run = TALLY in request.records and not request.trains
        if self._schedules.root.run_ending is not None and not is_run:
            raise CompositionError(
                f"only run() of {self.root!r} can follow a condition that ends TimeScale.RUN; drop "
                "it here, and use num_trials, epochs or patience"
            )

    def run(self, scope: Scope) -> dict[Slot, Node]:
        """Trace the trial, or the part of it that was asked for, and give what it records."""
        part, root, schedules = self.request.part, self.root, self._schedules
        scope.write(self._overrun, ir.constant(0))
        is_tallied = TALLY in self.request.records and not (part is None and schedules.are_fixed)
        executions = [Slot(m, TALLY) for m in self.network.mechanisms if is_tallied]
        scope.written.update(dict.fromkeys(executions, ir.constant(0)))
        if part in (None, Edge.OPENING):
            self._reset(scope)
        clock = schedules.start(root, scope)
        if part is None:
            self._composition(root, scope, clock, {})
        else:
            self._part(part, scope, clock)
        records = self._records(scope)
        if is_tallied:
            counts = [
                *map(clock.__getitem__, schedules.tallied),
                *map(scope.written.pop, executions),
            ]
            records[Slot(root, TALLY)] = ir.stack([ir.cast(count, Kind.INT) for count in counts])
        return records

    def _part(self, part: Edge | tuple[Component, ...], scope: Scope, clock: Clock) -> None:
        """Some of a trial whose passes Python goes through, on the clock that it gives."""
        root, schedule = self.root, self._schedules.root
        if part is Edge.OPENING:
            self._begin(root, TRIAL, scope)
        elif part is not Edge.CLOSING:
            counts = scope.read(Slot(root, CLOCK), ir.Type((len(schedule.keys),), Kind.INT))
            for key, count in zip(schedule.keys, counts, strict=True):
                clock[key] = count
            self._begin(root, PASS, scope, clock[TIME_STEPS] == 0)
            self._steps(root, [dict.fromkeys(part, True)], scope, clock, {})
        self._schedules.keep(root, clock, scope)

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
                clock = self._schedules.start(lineage[-1], scope)
                self._fire(mechanism, scope, clock, self._sent(links, scope, {}))
        return self._records(scope)

    def logs(self) -> dict[Slot, Node]:
        """The entries of each log, as one matrix."""
        return {slot: ir.concatenate(rows) for slot, rows in self.entries.items()}

    def _reset(self, scope: Scope) -> None:
        is_first = scope.read(Slot(self.root, TRIAL_NUMBER)) == 0
        self._schedules.begin_run(scope, is_first)
        for graph in self.network.graphs:
            self._begin(graph, RUN, scope, is_first)
        if (starts := Slot(self.root, STARTS)) in self.request.columns:
            is_start = scope.read(starts, ir.Type()) != 0
            for mechanism in self.network.mechanisms:
                self._restart(mechanism, scope, is_start, None)
        for reset in self._schedules.resets:
            self._reset_if(reset, scope)

    def _begin(self, graph: Learner, scale: TimeScale, scope: Scope, flag: Flag = True) -> None:
        for node in graph.own_nodes():
            if isinstance(node, Mechanism):
                node.begin_span(scale.name, scope, flag)

    def _reset_if(self, reset: Reset, scope: Scope) -> None:
        mechanism, condition, has_start = reset
        graph = self.network.lineage[mechanism][-1]
        start = [
            scope.read(Slot(mechanism, RESET_TO, item), ir.Type((width,)))
            for item, width in enumerate(mechanism.start_widths() if has_start else ())
        ]
        flag = condition.ask(clock := self._schedules.start(graph, scope))
        self._schedules.keep(graph, clock, scope)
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

    def _schedule(self, graph: Learner) -> Schedule:
        schedule = self._schedules[graph]
        return schedule.ended_by(schedule.ending) if graph in self._simulated else schedule

    def _composition(self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        schedule = self._schedule(graph)
        self._begin(graph, TRIAL, scope)
        self._steps(graph, schedule.opening(clock), scope, clock, arrivals)
        passes = schedule.count_passes() if schedule.is_fixed else None
        if passes is not None and (
            passes <= 1 or passes * len(schedule.nodes) <= _LONGEST_UNROLLED
        ):
            for _ in range(passes):
                self._pass(graph, scope, clock, arrivals)
        else:
            self._loop(graph, scope, clock, arrivals, passes)
        self._steps(graph, schedule.control(clock, kw.AFTER, TRIAL), scope, clock, arrivals)
        if (TRIAL, LIFE) in schedule.lasting:
            clock[TRIAL, LIFE] = clock[TRIAL, LIFE] + 1
        self._schedules.keep(graph, clock, scope)

    def _steps(
        self, graph: Learner, steps: Iterable[Step], scope: Scope, clock: Clock, arrivals: Arrivals
    ) -> None:
        for step in steps:
            if graph.controller in step:
                controlling = scope.at()
                controlling.simulator = partial(self._simulate, graph, arrivals, scope.place)
                controlling.feeder = self._fed_to
                self._time_step(graph, step, controlling, clock, {})
            else:
                self._time_step(graph, step, scope, clock, arrivals)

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
        for reset in self._schedules.own_resets:
            if graph.holds(reset.mechanism) and reset.mechanism is not graph.controller:
                self._reset_if(reset, branch)
        outside, self._simulated = self._simulated, (*self._simulated, graph)
        self._composition(graph, branch, self._schedules.start(graph, branch), arrivals)
        self._simulated = outside
        self.entries = entries
        for slot in (self._overrun, CALL_COUNT):
            if slot in branch.written:
                scope.write(slot, branch.read(slot))
        return branch

    def _pass(self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        self._begin(graph, PASS, scope)
        self._steps(graph, self._schedule(graph).one_pass(clock), scope, clock, arrivals)

    def _loop(
        self, graph: Learner, scope: Scope, clock: Clock, arrivals: Arrivals, passes: int | None
    ) -> None:
        """Passes in a loop: of a known length, which a gradient can cross, or of an open one."""
        schedule, outer_entries = self._schedule(graph), self.entries
        limit = passes or schedule.max_passes
        begins = passes is not None or schedule.goes_on(clock, self._live)
        counts = [ir.cast(clock[key], Kind.INT) for key in schedule.keys]

        def one_pass(
            counts: Sequence[Node], values: Mapping[Slot, Node]
        ) -> tuple[Scope, Clock, Flag]:
            inner = scope.branch()
            inner.written.update(values)
            ticking = self._schedules.start(graph, inner)
            for key, count in zip(schedule.keys, counts, strict=True):
                ticking[key] = count
            self.entries = defaultdict(list)
            self._pass(graph, inner, ticking, arrivals)
            return inner, ticking, schedule.goes_on(ticking, inner.read(self._overrun) == 0)

        # A rehearsal shows which slots a pass writes, and how many entries it logs.
        slots = [*scope.changes(one_pass([ir.placeholder(c.type) for c in counts], {})[0])]
        logs = {slot: ir.full(ir.Type((limit, *rows.shape))) for slot, rows in self.logs().items()}
        if any(log.size > MOST_LOGGED for log in logs.values()):
            raise CompositionError(
                f"a log in {graph!r} needs room for {limit} passes a trial, which is over the "
                f"limit of {MOST_LOGGED} numbers; lower scheduler.max_passes, or log less"
            )

        def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
            inner, ticking, goes_on = one_pass(
                carries[: len(counts)], dict(zip(slots, carries[len(counts) :], strict=False))
            )
            entries, kept = self.logs(), carries[len(counts) + len(slots) :]
            following = [ir.cast(ticking[key], Kind.INT) for key in schedule.keys]
            following += map(inner.read, slots)
            following += [
                ir.scatter(log, carries[0], entries[slot])
                for slot, log in zip(logs, kept, strict=True)
            ]
            return ir.as_node(goes_on), following

        carries = [*counts, *map(scope.read, slots), *logs.values()]
        if passes is None:
            unfinished, last = ir.while_loop(trip, ir.as_node(begins), carries, limit=limit)
        else:
            last, _ = ir.scan(lambda carries, _: (trip(carries)[1], []), carries, length=passes)
        for key, count in zip(schedule.keys, last, strict=False):
            clock[key] = count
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
                inner = branch.at(self.network.paths[node][-1], clock.passes)
                self._composition(node, inner, self._schedules.start(node, inner), sent[node])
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
        scope.modulators = self._with_overrides(mechanism, scope, clock)
        scope.executes, scope.max_iterations = self._live, mechanism.max_iterations
        for port in mechanism.input_ports:
            for projection, _ in arrivals.get(port, ()):
                for item in projection.logged:
                    slot = projection.slot if item == kw.MATRIX else Slot(projection, IN_USE)
                    self._log(log_slot(projection, item), [scope.read(slot)], clock)
        mechanism.perform(partial(self._receive, mechanism, arrivals), scope)
        if (tally := Slot(mechanism, TALLY)) in scope.written:
            taken = scope.read(Slot(mechanism, EXECUTIONS)) if repeats(mechanism) else 1
            scope.write(tally, scope.read(tally) + ir.cast(taken, Kind.INT))
        if UNFINISHED in scope.written:
            self._note_overrun(mechanism, scope.written.pop(UNFINISHED), scope)
        for item in mechanism.logged:
            self._log(log_slot(mechanism, item), mechanism.logged_parts(item, scope), clock)

    def _with_overrides(
        self, mechanism: Mechanism, scope: Scope, clock: Clock
    ) -> Mapping[Slot, Sequence[Modulator]]:
        """The modulators for one turn. Control acts on an override as on the value it replaces."""
        own: dict[Slot, list[Modulator]] = defaultdict(list)
        for position, (slot, condition) in enumerate(self.request.overrides):
            if runtime_params.mechanism_of(slot) is mechanism:
                value = scope.read(override_slot(slot, position), runtime_params.type_of(slot))
                own[slot].append(
                    partial(_overridden, condition.ask(clock, None, self._live), value)
                )
        if not own:
            return scope.modulators
        return {**scope.modulators, **{s: [*own[s], *scope.modulators.get(s, ())] for s in own}}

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
                x = _replaced(projection, kw.VARIABLE, x, scope)
                terms.append(_replaced(projection, kw.VALUE, projection.transmit(x, scope), scope))
                if projection in self._traced:
                    eligibility.extend(projection, x, scope)
                elif projection in self._untraced:  # A trace from before an edit would go stale.
                    eligibility.clear(projection, scope)
            if Slot(port, kw.VARIABLE) in scope.modulators:
                x = combine(port.combine, terms or [ir.constant(port.default)])
                terms = [_replaced(port, kw.VARIABLE, x, scope)]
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
        stamp = [ir.cast(x, Kind.FLOAT) for x in (self._live, clock.passes, clock[TIME_STEPS])]
        entry = ir.concatenate(np.ravel(part) for part in (*stamp, *parts))
        self.entries[slot].append(ir.stop_gradient(entry)[None])


def _overridden(flag: Flag, value: Node, base: Operand, scope: Scope) -> Operand:
    return ir.where(flag, value, base)


def _replaced(owner: Component, name: str, x: Node, scope: Scope) -> Node:
    return ir.as_node(scope.modulated(Slot(owner, name), x))
