"""What callbacks see of a call: trials one time step at a time, and state that is held back."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.component import Component, Slot, State
from ranvier.graph.clock import RUN, TRIAL, TRIALS, Clock
from ranvier.graph.conditions.base import Present
from ranvier.graph.learning import TRIAL_NUMBER
from ranvier.graph.scales import RANKS, Scale
from ranvier.ir import Array
from ranvier.lowering.request import CLOCK, TALLY, Edge, Request
from ranvier.training.callbacks import Callback
from ranvier.training.data import Dataset
from ranvier.training.executor import Slice
from ranvier.training.faults import require_ended
from ranvier.training.plan import Plan
from ranvier.training.requests import run_request
from ranvier.training.runtime import Runtime
from ranvier.training.settings import Settings
from ranvier.training.timekeeper import Timekeeper

Keep = Callable[[Slice], None]


class _Trial(NamedTuple):
    """A trial to take, and what keeps each part of it."""

    request: Request
    dataset: Dataset
    pattern: int
    number: int
    mode: ExecutionMode | None
    keep: Keep


class Watcher:
    """Calls the callbacks of one call."""

    def __init__(self, runtime: Runtime, state: State, settings: Settings) -> None:
        self._runtime, self._state, self._settings = runtime, state, settings

    def notify(self, callback: Callback) -> None:
        """Call back. The callback may run the network in some other context."""
        if callback is not None:
            try:
                callback(self._state)
            finally:
                self._runtime.network.mark_used(self._state)

    def synchronise(self, ended: Scale) -> None:
        """Show what is due at the end of a span, and hold it there. With no span, hold all."""
        network, state, scales = self._runtime.network, self._state, self._settings.scales

        def is_due(scale: Scale) -> bool:
            return RANKS[kw.TRIAL] < RANKS[scale] <= RANKS[ended]

        slots = []
        if is_due(scales.synch_projection_matrices_with_torch):
            slots += [slot for projection in network.trainers for slot in projection.weight_slots]
        for name, scale in (
            (kw.VARIABLE, scales.synch_node_variables_with_torch),
            (kw.VALUE, scales.synch_node_values_with_torch),
        ):
            for mechanism in network.mechanisms if is_due(scale) else ():
                slots += mechanism.slots(name)
        state.unsynched.update({slot: state.read(slot) for slot in slots})
        if is_due(scales.synch_results_with_torch):
            history = self._runtime.history(state)
            history.visible_results = history.result_count

    def is_run_over(self, plan: Plan, number: int) -> bool:
        """Whether a condition ends the run before some trial."""
        if (ending := plan.timekeeper.schedules.root.run_ending) is None:
            return False
        with plan.timekeeper.journal(self._state).undone(always=True):
            clock, _ = self._begin_trial(plan.timekeeper, number)
            return bool(ending.ask(clock))

    def control_after_run(
        self, dataset: Dataset, pattern: int, number: int, commit: Keep, mode: ExecutionMode
    ) -> None:
        """Run the controller after the last trial, if its condition holds."""
        trial = _Trial(self._request(dataset), dataset, pattern, number, mode, commit)
        timekeeper = self._timekeeper(trial)
        clock = timekeeper.schedules.scheduler.get_clock(self._state)
        for step in timekeeper.schedules.root.control(clock, kw.AFTER, RUN):
            self._perform(tuple(step), trial, timekeeper, clock)

    def run_trial(
        self, dataset: Dataset, pattern: int, number: int, commit: Keep, mode: ExecutionMode
    ) -> None:
        """Run a trial in parts, each of which is committed. If one fails, all are undone."""
        state, before = self._state, dict[Slot, Array | None]()
        lengths: dict[Slot, int] = {}

        def keep(part: Slice) -> None:
            _note(state, part, before)
            for slot in part.outcome.records.keys() - lengths.keys():
                lengths[slot] = len(state.histories.get(slot, ()))
            commit(part)

        try:
            self._walk(_Trial(self._request(dataset), dataset, pattern, number, mode, keep))
        except BaseException:
            for log in lengths.keys() & state.histories.keys():
                state.histories[log].truncate(lengths[log])
            _put_back(state, before)
            raise

    def rehearse(self, dataset: Dataset, patterns: list[int], first: int) -> None:
        """Run a step's trials for the callbacks to watch, then undo that for the step itself.

        The last trial's ``call_after_trial`` is left until the weights have been updated.
        """
        callbacks, state, before = self._settings.callbacks, self._state, dict[Slot, Array | None]()
        request = self._request(dataset)._replace(is_learning=True, records=frozenset({TALLY}))

        def keep(part: Slice) -> None:
            _note(state, part, before)
            state.values.update(part.outcome.writes)

        try:
            for at, pattern in enumerate(patterns):
                is_last = at == len(patterns) - 1
                self.notify(callbacks.before_trial)
                trial = _Trial(request, dataset, pattern, first + at, self._settings.mode, keep)
                if callbacks.enter_trials:
                    self._walk(trial, is_rehearsal=True)
                elif not is_last:
                    keep(self._execute(request, trial, {}))
                if not is_last:
                    self.notify(callbacks.after_trial)
        finally:
            _put_back(state, before)

    def _request(self, dataset: Dataset) -> Request:
        request = run_request(self._settings, dataset)
        return request._replace(records=request.records | {TALLY})

    def _timekeeper(self, trial: _Trial) -> Timekeeper:
        """That of the graph as it now is, which a callback may have edited."""
        request = trial.request._replace(part=Edge.CLOSING)
        return self._runtime.plan(request, trial.mode).timekeeper

    def _begin_trial(
        self, timekeeper: Timekeeper, number: int
    ) -> tuple[Clock, list[Iterable[Hashable]]]:
        schedules, state = timekeeper.schedules, self._state
        clock, steps = timekeeper.journal(state).begin_trial()
        clock.nodes, clock.view = schedules.root.nodes, Present(schedules.scheduler, state)
        clock[TRIALS] = number
        for key, slot in timekeeper.lasting.items():
            clock[key] = int(state.read(slot)) if number or key[1] is not RUN else 0
        return clock, steps

    def _walk(self, trial: _Trial, *, is_rehearsal: bool = False) -> None:
        """Run one trial a time step at a time, calling back around each pass and time step."""
        timekeeper, callbacks = self._timekeeper(trial), self._settings.callbacks
        schedule, controller = timekeeper.schedules.root, self._runtime.graph.controller
        with timekeeper.journal(self._state).undone(always=is_rehearsal):
            clock, taken = self._begin_trial(timekeeper, trial.number)
            perform = partial(self._perform, trial=trial, timekeeper=timekeeper, clock=clock)
            perform(Edge.OPENING)
            for step in schedule.opening(clock):
                perform(tuple(step))
            for steps in schedule.passes(clock):
                self.notify(callbacks.before_pass)
                for nodes in map(tuple, steps):
                    if controller in nodes:
                        perform(nodes)
                        continue
                    taken.append(nodes)
                    self.notify(callbacks.before_time_step)
                    perform(nodes)
                    self.notify(callbacks.after_time_step)
                self.notify(callbacks.after_pass)
            for step in schedule.control(clock, kw.AFTER, TRIAL):
                perform(tuple(step))
            clock.tick(TRIAL)
            perform(Edge.CLOSING)

    def _perform(
        self,
        part: Edge | tuple[Component, ...],
        trial: _Trial,
        timekeeper: Timekeeper,
        clock: Clock,
    ) -> None:
        """Run part of a trial. It reads the clock, and may count on it."""
        request, state, root = trial.request, self._state, self._runtime.graph
        records = request.records if part is Edge.CLOSING else frozenset({TALLY})
        given = {slot: np.asarray(clock[key]) for key, slot in timekeeper.lasting.items()}
        given[Slot(root, CLOCK)] = np.array([clock[key] for key in timekeeper.schedules.root.keys])
        done = self._execute(request._replace(part=part, records=records), trial, given)
        trial.keep(done)
        for key, slot in timekeeper.lasting.items():
            clock[key] = int(state.read(slot))
        counts = done.outcome.records[timekeeper.slot].ravel().tolist()
        for mark, count in zip(
            reversed(done.plan.timekeeper.executions), counts[::-1], strict=False
        ):
            if count:
                clock.add(mark, count)

    def _execute(self, request: Request, trial: _Trial, more: Mapping[Slot, Array]) -> Slice:
        """One trial, or as much of it as a request asks for."""
        plan = self._runtime.plan(request, trial.mode)
        given = {**self._settings.given, **trial.dataset.tables, **more}
        given[plan.order] = np.array([[trial.pattern]])
        given[Slot(self._runtime.graph, TRIAL_NUMBER)] = np.array([trial.number])
        outcome = plan.execute(self._state, given)
        require_ended(plan, outcome)
        return Slice(plan, given, outcome)


def _note(state: State, part: Slice, before: dict[Slot, Array | None]) -> None:
    for slot in part.outcome.writes:
        before.setdefault(slot, state.values.get(slot))


def _put_back(state: State, arrays: Mapping[Slot, Array | None]) -> None:
    for slot, array in arrays.items():
        if array is None:
            state.values.pop(slot, None)
        else:
            state.values[slot] = array
