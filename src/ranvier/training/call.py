"""One call of a composition in one context: what running and learning do alike."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ranvier.component import Component, Later, Rows, Slot, State
from ranvier.component.rows import by_port, split_ports
from ranvier.graph.log import TIMES
from ranvier.graph.scheduler import Schedule, endless_trial
from ranvier.ir import Array
from ranvier.keywords import VALUE
from ranvier.lowering.request import CLOCK, OVERRUN, RESULTS, Edge, Request
from ranvier.training.hooks import Callback
from ranvier.training.options import Options
from ranvier.training.plan import Outcome, Plan
from ranvier.training.replay import Replay
from ranvier.training.runner import Runner

Effect = Callable[[], object]
"""A change of state, as a built-in function with its arguments bound."""


class Slice(NamedTuple):
    """Steps that a back end took in one go."""

    plan: Plan
    given: dict[Slot, Array]
    order: Array


class Call:
    """Executes steps, and commits them whole. On leaving its ``with``, everything is published."""

    def __init__(self, runner: Runner, state: State, options: Options) -> None:
        self.runner, self.state, self.options, self.hooks = runner, state, options, options.hooks
        self.history = runner.history(state)
        self.trials = 0
        """How many trials this call has finished."""
        self.only_slice: Slice | None = None
        """All the steps so far, if they were taken in one go."""
        self._number: int | None = None
        self._results: tuple[Array, tuple[int, ...]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.state.publish()
        self.history.visible_results = None

    def plan(self, request: Request) -> Plan:
        """The compiled request. Nothing changes before the first has been made."""
        plan = self.runner.plan(request, self.options.mode)
        if self._number is None:
            self.begin(plan)
        return plan

    def begin(self, plan: Plan) -> None:
        """Do what comes before the first trial."""
        self._number = self.history.calls
        self.history.calls += 1
        self.runner.last_execution_mode = plan.mode
        plan.network.mark_used(self.state)
        for mechanism, start in self.options.starts.items():
            mechanism.reset(start, self.state)
        if self.options.values is not None:
            for mechanism, value in self.options.values.items():
                mechanism.initialize(value, self.state)

    def note(self, steps: Slice) -> None:
        """Say which steps were just committed."""
        self.only_slice = steps if self.trials == steps.order.size else None

    def notify(self, hook: Callback) -> None:
        """Call back. The callback may have run the network in some other context."""
        if hook is not None:
            try:
                hook(self.state)
            finally:
                self.runner.network.mark_used(self.state)

    def output(self) -> Array:
        """What the output ports sent in the last trial."""
        if self._results is not None:
            block, widths = self._results
            last: Array = split_ports(block[-1:].copy(), widths)[0]
            return last
        return by_port(
            [port.observe(VALUE, self.state) for port in self.runner.network.output_ports]
        )

    def overrun(self, plan: Plan, outcome: Outcome) -> tuple[int, Exception] | None:
        """The first step with a trial that did not end, and the error for it."""
        if (
            not plan.may_overrun
            or not (numbers := outcome.records[Slot(self.runner, OVERRUN)]).any()
        ):
            return None
        step, trial = np.argwhere(numbers)[0]
        return int(step), endless_trial(plan.network.graphs[numbers[step, trial] - 1])

    def commit(
        self,
        plan: Plan,
        outcome: Outcome,
        order: Array,
        effects: Iterable[Effect] = (),
        replay: Replay | None = None,
    ) -> None:
        """Keep an outcome, with its results or their replay, its logs and any further effects."""
        is_short = bool(plan.request.short_batch)
        changes = [partial(self.state.values.update, outcome.writes), *effects]
        for slot, record in outcome.records.items():
            if slot.owner is not self.runner:
                rows = self.state.histories.setdefault(slot, Rows())
                changes.append(partial(rows.pending.append, self._entries(record, order)))
            elif slot.name == RESULTS:
                block = _by_trial(record, order, is_short)
                kept: Array | Later = block
                if replay is not None:
                    later = replay.later(slot, record)
                    kept = Later(block.shape, partial(_by_trial, later, replay.order, is_short))
                history, count = self.history, self.history.result_count + len(block)
                self._results = block, plan.network.output_widths
                rows = history.results_for(plan.network.output_widths)
                changes += [
                    partial(rows.pending.append, kept),
                    partial(setattr, history, "result_count", count),
                ]
        # No Python code runs between these, so Ctrl-C cannot come between them either.
        deque(map(operator.call, changes), maxlen=0)  # type: ignore[arg-type]
        if plan.request.part in (None, Edge.CLOSING):
            self.trials += int((order >= 0).sum()) if is_short else order.size

    def _entries(self, record: Array, order: Array) -> Array:
        """A log's rows, from (steps, trials, executions, numbers) whose first number is a flag."""
        happened = record[..., 0] != 0
        trials = self.trials + np.cumsum(order >= 0).reshape(*order.shape, 1) - 1
        rows = np.empty((int(happened.sum()), record.shape[-1] - 3 + len(TIMES)))
        rows[:, 0], rows[:, 1] = self._number, np.broadcast_to(trials, happened.shape)[happened]
        rows[:, 2:] = record[happened][:, 1:]
        return rows

    def walk(
        self,
        request: Request,
        given: Mapping[Slot, Array],
        order: Array,
        trial: int,
        keep: Callable[[Plan, Outcome], None],
    ) -> None:
        """Run one trial a time step at a time, calling back around each pass and time step."""
        runner, hooks = self.runner, self.hooks
        schedule = Schedule(runner, request.ending)
        clock = schedule.start(trial)
        clock.look = self._look

        def perform(part: Edge | tuple[Component, ...]) -> None:
            records = request.records if part is Edge.CLOSING else frozenset()
            plan = self.plan(request._replace(part=part, records=records))
            counts = {Slot(runner, CLOCK): np.array(list(clock.counts.values()))}
            outcome = plan.execute(self.state, {**given, **counts}, order)
            if failure := self.overrun(plan, outcome):
                raise failure[1]
            keep(plan, outcome)

        perform(Edge.OPENING)
        while schedule.goes_on(clock):
            if clock.passes >= runner.scheduler.max_passes:
                raise endless_trial(runner)
            self.notify(hooks.before_pass)
            is_empty = True
            for flags in schedule.one_pass(clock):
                self.notify(hooks.before_time_step)
                perform(tuple(flags))
                self.notify(hooks.after_time_step)
                is_empty = False
            if is_empty:  # A pass in which nothing runs still takes a time step.
                self.notify(hooks.before_time_step)
                self.notify(hooks.after_time_step)
            self.notify(hooks.after_pass)
        perform(Edge.CLOSING)

    def _look(self, component: Component, name: str) -> object:
        """What a condition sees is never held back for callbacks."""
        held_back, self.state.unsynched = self.state.unsynched, {}
        try:
            return component.observe(name, self.state)
        finally:
            self.state.unsynched = held_back


def _by_trial(record: Array | Later, order: Array | Later, is_short: bool) -> Array:
    """A row for each trial, from (steps, minibatch, width), without a short minibatch's filling."""
    steps = np.asarray(record)
    return steps[np.asarray(order) >= 0] if is_short else steps.reshape(-1, steps.shape[-1])
