"""What callbacks see of a call: trials one time step at a time, and state that is held back."""

from collections.abc import Callable, Mapping

import numpy as np

from ranvier import keywords as kw
from ranvier.component import Component, Slot, State
from ranvier.graph.learning import TRIAL_NUMBER
from ranvier.graph.scales import RANKS, Scale
from ranvier.graph.scheduler import Schedule, endless_trial
from ranvier.ir import Array
from ranvier.lowering.request import CLOCK, Edge, Request
from ranvier.training.callbacks import Callback
from ranvier.training.data import Dataset
from ranvier.training.executor import Slice
from ranvier.training.faults import require_ended
from ranvier.training.requests import run_request
from ranvier.training.runtime import Runtime
from ranvier.training.settings import Settings

Keep = Callable[[Slice], None]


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

    def run_trial(self, dataset: Dataset, pattern: int, number: int, commit: Keep) -> None:
        """Run a trial in parts, each of which is committed. If one fails, all are undone."""
        state, before = self._state, dict[Slot, Array | None]()
        lengths: dict[Slot, int] = {}

        def keep(part: Slice) -> None:
            _note(state, part, before)
            for slot in part.outcome.records.keys() - lengths.keys():
                lengths[slot] = len(state.histories.get(slot, ()))
            commit(part)

        try:
            self._walk(run_request(self._settings, dataset), dataset, pattern, number, keep)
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
        request = run_request(self._settings, dataset)._replace(
            is_learning=True, records=frozenset()
        )

        def keep(part: Slice) -> None:
            _note(state, part, before)
            state.values.update(part.outcome.writes)

        try:
            for at, pattern in enumerate(patterns):
                is_last = at == len(patterns) - 1
                self.notify(callbacks.before_trial)
                if callbacks.enter_trials:
                    self._walk(request, dataset, pattern, first + at, keep)
                elif not is_last:
                    keep(self._part(request, dataset, pattern, first + at, {}))
                if not is_last:
                    self.notify(callbacks.after_trial)
        finally:
            _put_back(state, before)

    def _walk(
        self, request: Request, dataset: Dataset, pattern: int, number: int, keep: Keep
    ) -> None:
        """Run one trial a time step at a time, calling back around each pass and time step."""
        graph, callbacks = self._runtime.graph, self._settings.callbacks
        schedule = Schedule(graph, request.ending)
        clock = schedule.start(number)
        clock.look = self._look

        def perform(part: Edge | tuple[Component, ...]) -> None:
            records = request.records if part is Edge.CLOSING else frozenset()
            counts = {Slot(graph, CLOCK): np.array(list(clock.counts.values()))}
            partial = request._replace(part=part, records=records)
            keep(self._part(partial, dataset, pattern, number, counts))

        perform(Edge.OPENING)
        while schedule.goes_on(clock):
            if clock.passes >= graph.scheduler.max_passes:
                raise endless_trial(graph)
            self.notify(callbacks.before_pass)
            is_empty = True
            for flags in schedule.one_pass(clock):
                self.notify(callbacks.before_time_step)
                perform(tuple(flags))
                self.notify(callbacks.after_time_step)
                is_empty = False
            if is_empty:  # A pass in which nothing runs still takes a time step.
                self.notify(callbacks.before_time_step)
                self.notify(callbacks.after_time_step)
            self.notify(callbacks.after_pass)
        perform(Edge.CLOSING)

    def _part(
        self,
        request: Request,
        dataset: Dataset,
        pattern: int,
        number: int,
        more: Mapping[Slot, Array],
    ) -> Slice:
        """One trial, or as much of it as a request asks for."""
        plan = self._runtime.plan(request, self._settings.mode)
        given = {**self._settings.given, **dataset.tables, **more}
        given[plan.order] = np.array([[pattern]])
        given[Slot(self._runtime.graph, TRIAL_NUMBER)] = np.array([number])
        outcome = plan.execute(self._state, given)
        require_ended(plan, outcome)
        return Slice(plan, given, outcome)

    def _look(self, component: Component, name: str) -> object:
        """What a condition sees is never held back for callbacks."""
        held_back, self._state.unsynched = self._state.unsynched, {}
        try:
            return component.observe(name, self._state)
        finally:
            self._state.unsynched = held_back


def _note(state: State, part: Slice, before: dict[Slot, Array | None]) -> None:
    for slot in part.outcome.writes:
        before.setdefault(slot, state.values.get(slot))


def _put_back(state: State, arrays: Mapping[Slot, Array | None]) -> None:
    for slot, array in arrays.items():
        if array is None:
            state.values.pop(slot, None)
        else:
            state.values[slot] = array
