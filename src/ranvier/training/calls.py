"""One call of a composition in one context. Running is learning with no loss."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

from ranvier import checks
from ranvier.component import ContextKey, Slot
from ranvier.component.rows import by_port
from ranvier.errors import DataError
from ranvier.graph.learning import SEED
from ranvier.ir import Array
from ranvier.keywords import EPOCH, MINIBATCH, VALUE, VARIABLE
from ranvier.lowering.request import TALLY
from ranvier.training.arguments import check_trainable
from ranvier.training.callbacks import NO_CALLBACKS
from ranvier.training.curves import CurveLog
from ranvier.training.data import Dataset
from ranvier.training.executor import Executor
from ranvier.training.frames import compare_columns, remember_columns
from ranvier.training.loaders import UNKNOWN_LENGTH, Batches
from ranvier.training.plan import Plan
from ranvier.training.progress import Progress
from ranvier.training.recorder import EVERY_STEP, Recorder
from ranvier.training.replay import Replays
from ranvier.training.requests import request_for
from ranvier.training.resuming import (
    Span,
    require_check,
    span_of,
    steps_of,
    waiting_at_start,
    weights_digest,
)
from ranvier.training.runtime import Runtime
from ranvier.training.sampler import Sampler
from ranvier.training.schedule import factors_for
from ranvier.training.scorer import Checker
from ranvier.training.settings import Settings
from ranvier.training.sources import Source, read_sources
from ranvier.training.timekeeper import Timekeeper
from ranvier.training.tracker import Patience, Tracker
from ranvier.training.watching import Watcher


class Loop(NamedTuple):
    """A compiled loop, with the rates and parameters that a call gives to it."""

    plan: Plan
    given: Mapping[Slot, Array]


class Call(NamedTuple):
    """A call that has passed its checks, and has changed nothing yet."""

    runtime: Runtime
    settings: Settings
    first: Source
    rest: Iterable[Source]
    loop: Loop | None
    """That of the first source, unless its trials come from a function."""
    sampler: Sampler | None = None
    """That of the first source, if it is known before the context and its seed are."""

    def make(self, context: ContextKey) -> Array:
        """Take the steps, and give the output of the last trial."""
        return _Steps(self, context).take_all()


def checked_call(runtime: Runtime, inputs: object, targets: object, settings: Settings) -> Call:
    """Check the network and the first of the data, and compile."""
    network = runtime.network
    if settings.learns:
        check_trainable(network, settings)
    first, rest = read_sources(runtime, inputs, targets, settings)
    if settings.steps is None:
        checks.count("epochs", first.epochs or settings.epochs or 1)
    if not isinstance(first.data, Dataset):
        return Call(runtime, settings, first, rest, None)
    logged = {node: node.logged for node in network.mechanisms if settings.starts_logs}
    try:
        for mechanism in logged:
            mechanism.set_log_conditions([VALUE, VARIABLE])
        loop = _loop(runtime, settings, first.data, first.sampler(settings, 0))
    except BaseException:
        for mechanism, before in logged.items():
            mechanism.set_log_conditions([*{VALUE, VARIABLE}.difference(before)], False)
        raise
    return Call(runtime, settings, first, rest, loop)


def _loop(
    runtime: Runtime,
    settings: Settings,
    dataset: Dataset,
    sampler: Sampler,
    is_uneven: bool = False,
) -> Loop:
    request, given = request_for(runtime.network, settings, dataset, sampler)
    request = request._replace(
        records=request.records | {TALLY}, is_uneven=request.is_uneven or is_uneven
    )
    plan = runtime.plan(request, settings.mode)
    # How it is compiled depends on how many checks there are, and on how many active units.
    if settings.checks is None and not plan.sparse_candidates(dataset.tables):
        plan.compiled()
    return Loop(plan, given)


class _Steps:
    """A call under way."""

    def __init__(self, call: Call, context: ContextKey) -> None:
        self.call, self.runtime, self.settings = call, call.runtime, call.settings
        self.state = call.runtime.select(context)
        self.history = call.runtime.history(self.state)
        self.tracker = Tracker(call.settings)
        self.recorder = Recorder(self.state, self.history, self.tracker)
        self.progress = Progress(call.runtime.graph.name, None, call.settings.progress)
        self.has_begun = self._is_over = False
        self._first_trial = 0
        """The items of a stream are numbered as if they were one data set."""
        self._checker: Checker | None = None
        self._timekeeper: Timekeeper | None = None
        self._prepared: tuple[object, Loop] | None = None
        self._afterwards: Callable[[], None] | None = None
        """Runs a controller that waits for the end of the run."""

    def take_all(self) -> Array:
        """Go through the sources. Whatever happens, the last whole step is what users see."""
        call, tracker, history = self.call, self.tracker, self.history
        try:
            for source in chain([call.first], call.rest):
                self._take(source, call.loop if source is call.first else None)
                self._first_trial += 0 if isinstance(source.data, Batches) else source.trials
                if not tracker.live or tracker.steps == self.settings.steps or self._is_over:
                    break
            if tracker.best is not None:
                self.state.values.update(tracker.best.weights(0))
            if self._afterwards is not None:
                self._afterwards()
        finally:
            if self._timekeeper is not None and self.settings.is_run:
                self._timekeeper.end_run(self.state)
            self.progress.close()
            self.recorder.finish()
            self.state.publish()
            history.visible_results = None
            if history.waiting is not None and self.settings.patience is not None:
                weights = weights_digest(self.runtime.network, self.state)
                history.waiting = history.waiting._replace(weights=weights)
        if (output := self.recorder.output()) is not None:
            return output
        ports = self.runtime.network.output_ports
        return by_port([port.observe(VALUE, self.state) for port in ports])

    def _begin(self, plan: Plan) -> None:
        """Do what comes before the first trial."""
        self.has_begun, self.runtime.last_mode = True, plan.mode
        self.history.calls += 1
        plan.network.mark_used(self.state)
        self._timekeeper = plan.timekeeper
        plan.timekeeper.begin_run(self.state)
        self.runtime.keep_starts(self.state, plan.matrices)
        for mechanism, start in self.settings.starts.items():
            mechanism.reset(start, self.state)
        for mechanism, value in self.settings.cycle_values.items():
            mechanism.initialize(value, self.state)
        if self.settings.learns and self.settings.callbacks is not NO_CALLBACKS:
            Watcher(self.runtime, self.state, self.settings).synchronise(None)

    def _take(self, source: Source, loop: Loop | None) -> None:
        """Take the steps on one source."""
        settings, tracker, history = self.settings, self.tracker, self.history
        seed = int(self.state.read(Slot(self.runtime.graph, SEED))) if settings.shuffles else 0
        sampler = self.call.sampler or source.sampler(settings, seed)
        if not settings.learns:
            tracker.begin(range(source.trials), source.trials)
            self.progress.total = settings.num_trials if source.is_streamed else source.trials
            self._follow(source, sampler, loop)
            return
        span = span_of(history, settings, source, sampler, tracker.steps)
        if not tracker.steps and settings.interval is not None:
            tracker.curves = CurveLog(is_lazy=settings.scales.retain_torch_losses in EVERY_STEP)
        tracker.begin(span.steps, sampler.epoch_steps, span.earlier)
        self.recorder.begin(span.data, span.resumed)
        if not tracker.steps:
            self._start_training(source, span)
        try:
            self._follow(source, sampler, loop)
        finally:
            if tracker.endings and tracker.endings[0].fault:
                history.unfinished, history.waiting = history.without(span.data), None
            elif isinstance(source.data, Batches) and not source.data.can_resume:
                history.unfinished = history.without(span.data)
            elif tracker.position % tracker.epoch_steps:
                span.data.digest()  # Once the call is over, the user may change the data.

    def _start_training(self, source: Source, span: Span) -> None:
        """Check and set up what depends on the length of the call, and on calls before it."""
        settings, tracker, history = self.settings, self.tracker, self.history
        steps = self.progress.total = steps_of(settings, source, span)
        tracker.factors = factors_for(settings, steps, history.schedule)
        if settings.checks is not None:
            require_check(tracker, None if source.trials == UNKNOWN_LENGTH else steps)
            if (validation := settings.checks.validation) and isinstance(source.data, Dataset):
                compare_columns(source.data.names, validation.dataset.names)
            self._checker = Checker(settings.checks, partial(self.runtime.plan, mode=settings.mode))
        if settings.patience is not None:
            network = self.runtime.network
            history.waiting = waiting_at_start(network, self.state, history, settings, source, span)
            tracker.patience = [Patience(history.waiting.best, history.waiting.waited)]

    def _follow(self, source: Source, sampler: Sampler, loop: Loop | None) -> None:
        """Take steps in native code for as long as no Python has to run between them."""
        dataset = source.data
        if self.settings.callbacks is NO_CALLBACKS and isinstance(dataset, Dataset):
            loop = loop or self._prepare(dataset, sampler)
            if self.settings.learns or not loop.plan.timekeeper.needs_python:
                self._execute(loop, dataset, sampler, self._first_trial)
                return
        watcher = Watcher(self.runtime, self.state, self.settings)
        while self.tracker.is_running:
            self._minibatch(source, sampler, watcher)

    def _prepare(self, dataset: Dataset, sampler: Sampler, is_uneven: bool = False) -> Loop:
        """The loop for the graph and the rates as they now are. A callback may change them."""
        key = (
            self.runtime.graph._version.edits,
            self.runtime.device,
            sampler.trials,
            sampler.batch,
            [*dataset.tables],
            is_uneven,
        )
        if self._prepared is None or self._prepared[0] != key:
            self._prepared = key, _loop(self.runtime, self.settings, dataset, sampler, is_uneven)
        return self._prepared[1]

    def _minibatch(self, source: Source, sampler: Sampler, watcher: Watcher) -> None:
        """The steps of one minibatch, with the callbacks around them."""
        settings, tracker, callbacks = self.settings, self.tracker, self.settings.callbacks
        is_uneven = sampler.is_uneven
        number = self._first_trial + sampler.trials_before(tracker.position)
        dataset, sampler = self._fetch(source, sampler)
        if isinstance(batches := source.data, Batches):
            is_uneven, number = True, batches.trials_before
            length = (
                batches.taken if batches.next is None else max(source.trials, batches.taken + 1)
            )
            tracker.resize(length * settings.repeats)
        first_trial = number - sampler.trials_before(tracker.position)
        plan = self._prepare(dataset, sampler, is_uneven).plan
        if not self.has_begun:
            self._begin(plan)
        if watcher.is_run_over(plan, number):
            tracker.stop, self._is_over = tracker.position, True
            return
        is_stepwise = not settings.learns and (
            callbacks.enter_trials or plan.timekeeper.needs_python
        )
        watcher.notify(callbacks.before_minibatch)
        stop = min(tracker.stop, (tracker.position // settings.repeats + 1) * settings.repeats)
        while tracker.live and (steps := stop - tracker.position):
            if callbacks.watch_trials or is_stepwise:
                steps, patterns = 1, self._patterns(sampler)
                if settings.learns:
                    watcher.rehearse(dataset, patterns, number)
                else:
                    watcher.notify(callbacks.before_trial)
            if is_stepwise:
                watcher.run_trial(dataset, patterns[0], number, self.recorder.commit, plan.mode)
                self._await_end(plan, dataset, patterns[0], number)
                tracker.advance(1)
                self.progress.update(tracker.steps)
            else:
                loop = self._prepare(dataset, sampler, is_uneven)
                self._execute(loop, dataset, sampler, first_trial, steps)
            watcher.notify(callbacks.after_trial)
        if settings.learns and callbacks is not NO_CALLBACKS:
            watcher.synchronise(MINIBATCH)
            watcher.notify(callbacks.after_minibatch)
            if tracker.position % tracker.epoch_steps == 0:
                watcher.synchronise(EPOCH)

    def _await_end(self, plan: Plan, dataset: Dataset, pattern: int, number: int) -> None:
        """Note the latest trial, for a controller that runs after the last."""
        if plan.timekeeper.controls_afterwards:
            watcher = Watcher(self.runtime, self.state, self.settings)
            trial = dataset, pattern, number, self.recorder.commit, plan.mode
            self._afterwards = partial(watcher.control_after_run, *trial)

    def _patterns(self, sampler: Sampler) -> list[int]:
        """Those of the next step."""
        return [row for row in sampler.order(self.tracker.position, 1)[0].tolist() if row >= 0]

    def _fetch(self, source: Source, sampler: Sampler) -> tuple[Dataset, Sampler]:
        """Tables that hold the next minibatch, and what finds it in them."""
        if isinstance(source.data, Dataset):
            return source.data, sampler
        if isinstance(source.data, Batches):
            tracker = self.tracker
            dataset = source.data([tracker.position % tracker.epoch_steps // sampler.repeats])
        else:
            dataset = source.data(self._patterns(sampler))
        if self.settings.shuffles and dataset.starts is not None:
            raise DataError(
                "sequences from a function cannot be shuffled, as their starts are not known "
                "beforehand; give the data as arrays, or drop randomize_minibatches"
            )
        return dataset, Sampler(dataset.size, dataset.size, dataset.size, sampler.repeats)

    def _execute(
        self,
        loop: Loop,
        dataset: Dataset,
        sampler: Sampler,
        first_trial: int,
        steps: int | None = None,
    ) -> None:
        """Take and commit so many steps, or all that are left. A fault in one is raised."""
        (plan, given), tracker, state = loop, self.tracker, self.state
        if not self.has_begun:
            self._begin(plan)
        remember_columns(self.runtime.graph, dataset.names, learns=self.settings.learns)
        values = {**given, **dataset.tables}
        executor = Executor(
            plan,
            state,
            values,
            [sampler],
            tracker,
            first_trial=first_trial,
            checker=self._checker,
            is_brief=steps is not None or (tracker.stop - tracker.position) * sampler.batch == 1,
        )
        is_long = steps is None and tracker.stop - tracker.position > tracker.epoch_steps
        replays = Replays(self.history, dataset, executor) if is_long else None
        for taken in executor.slices(steps):
            order = taken.given[plan.order]
            plan.timekeeper.record(state, taken.outcome.records, order, plan.request.is_padded)
            if plan.timekeeper.controls_afterwards:
                self._await_end(plan, dataset, int(order[order >= 0][-1]), tracker.steps - 1)
            self.recorder.commit(taken, replays.of(taken, state) if replays else None)
            self.progress.update(
                tracker.steps, tracker.recent_loss if plan.request.trains else None
            )
        if tracker.endings and (fault := tracker.endings[0].fault):
            raise fault.error(self.runtime.graph, tracker.steps)
