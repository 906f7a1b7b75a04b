"""The loop over epochs. It gives the back end a slice of steps at a time, keeping what is sound."""

import bisect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ranvier.component import Rows, Slot
from ranvier.errors import DivergenceError
from ranvier.graph.learning import REPEAT, SEED
from ranvier.ir import Array
from ranvier.keywords import EPOCH, MINIBATCH
from ranvier.lowering.request import Request
from ranvier.training import routine
from ranvier.training.call import Call, Slice
from ranvier.training.courses import Course
from ranvier.training.data import Dataset
from ranvier.training.history import Cursor, extended
from ranvier.training.hooks import NO_HOOKS
from ranvier.training.options import Options
from ranvier.training.plan import Outcome, Plan
from ranvier.training.progress import Progress
from ranvier.training.regime import Patience, Regime
from ranvier.training.replay import Replay, Replays
from ranvier.training.retention import Keeper, keep_steps, synchronise
from ranvier.training.runner import Runner

__all__ = ["Regime", "Training", "learn"]


def learn(
    runner: Runner, inputs: Any, targets: Any, context: object, options: Options, regime: Regime
) -> Array:
    """Train, and give the output of the last trial."""
    series = regime.courses(runner, inputs, targets)
    with (
        Progress(runner.name, None, options.progress) as progress,
        Call(runner, runner.select(context), options) as call,
    ):
        training = Training(call, regime, progress)
        try:
            for course in series:
                if not training.take(course):
                    break
        finally:
            training.finish()
        epochs, rest = divmod(training.steps, training.pace.epoch_steps)
        if not rest:
            routine.remember(call, inputs, targets, regime, epochs)
        return call.output()


class Training:
    """The state of one call of ``learn``."""

    def __init__(self, call: Call, regime: Regime, progress: Progress) -> None:
        self.call, self.regime, self.progress = call, regime, progress
        self.history, self.hooks = call.history, call.hooks
        self.keeper = Keeper(call.history, regime.scales)
        self.patience = Patience()
        self.steps = 0
        self.is_over = False
        self._is_held = self.hooks is NO_HOOKS

    def take(self, course: Course) -> bool:
        """Go through a course. Gives whether training goes on after it."""
        regime, history, call = self.regime, self.history, self.call
        seed = int(call.state.read(Slot(call.runner, SEED))) if regime.shuffles else None
        self.course, self.pace = course, regime.pace(course, seed)
        span = regime.span(history, course, self.pace, self.steps)
        self.position, end = span.start, span.stop
        # A callback may train on other data, which replaces what the history has of an epoch.
        self.epoch_losses, self.epoch_results = Rows(), history.last_epoch
        if self.position % self.pace.epoch_steps and len(history.epoch_losses):
            self.epoch_losses.pending.append(history.epoch_losses.array())
        self.progress.total = self.steps + len(span)
        if self.hooks is NO_HOOKS and isinstance(course.source, Dataset):
            replays = Replays(history, course.source, self.pace, span)
            plan, given = self._prepare(course.source)
            while self.position < end and not self.is_over:
                count = replays.cut(plan, self.position, min(end - self.position, plan.slice_steps))
                self._advance(plan, given, self.pace.order(self.position, count), replays)
        while self.position < end and not self.is_over:
            self._minibatch(
                min(end - self.position, regime.repeats - self.position % regime.repeats)
            )
        return not self.is_over and self.steps != regime.steps

    def finish(self) -> None:
        """Tidy up, also after an error."""
        self.keeper.finish()
        if self.history.cursor is not None:
            self.history.cursor = self.history.cursor.settled()

    def _request(self, dataset: Dataset) -> tuple[Request, dict[Slot, Array]]:
        return self.regime.request(self.call.runner.network, self.call.options, self.pace, dataset)

    def _prepare(self, dataset: Dataset) -> tuple[Plan, dict[Slot, Array]]:
        """Look again at the graph and the rates, which a callback may have changed."""
        request, given = self._request(dataset)
        return self.call.plan(request), given

    def _minibatch(self, steps: int) -> None:
        """The steps of one minibatch, with the callbacks around them."""
        call, hooks, scales = self.call, self.hooks, self.regime.scales
        patterns = self.pace.order(self.position, steps)
        dataset, order = self.course.fetch(patterns)
        if not self._is_held:
            self._prepare(dataset)
            synchronise(call, scales, None)
            self._is_held = True
        call.notify(hooks.before_minibatch)
        done = 0
        while done < steps and not self.is_over:
            if hooks.watch_trials:
                self._rehearse(dataset, order[done])
            plan, given = self._prepare(dataset)
            count = 1 if hooks.watch_trials else min(steps - done, plan.slice_steps)
            self._advance(plan, given, order[done : done + count])
            call.notify(hooks.after_trial)
            done += count
        if hooks is not NO_HOOKS:
            synchronise(call, scales, MINIBATCH)
            call.notify(hooks.after_minibatch)
            if self.position % self.pace.epoch_steps == 0:
                synchronise(call, scales, EPOCH)

    def _rehearse(self, dataset: Dataset, patterns: Array) -> None:
        """Run a step's trials for the callbacks to watch, then undo that for the step itself.

        The last trial's ``call_after_trial`` is left until the weights have been updated.
        """
        call, hooks = self.call, self.hooks
        before: dict[Slot, Array | None] = {}

        def keep(_: Plan, outcome: Outcome) -> None:
            for slot in outcome.writes:
                before.setdefault(slot, call.state.values.get(slot))
            call.state.values.update(outcome.writes)

        request = call.options.request._replace(
            is_learning=True, records=frozenset(), columns=dataset.columns
        )
        trials = patterns[patterns >= 0].tolist()
        try:
            for count, pattern in enumerate(trials, 1):
                call.notify(hooks.before_trial)
                given, order = self._request(dataset)[1], np.array([[pattern]])
                if hooks.enter_trials:
                    call.walk(request, given, order, pattern, keep)
                elif count < len(trials):
                    plan = call.plan(request)
                    keep(plan, plan.execute(call.state, given, order))
                if count < len(trials):
                    call.notify(hooks.after_trial)
        finally:
            for slot, array in before.items():
                if array is None:
                    call.state.values.pop(slot, None)
                else:
                    call.state.values[slot] = array

    def _advance(
        self, plan: Plan, given: dict[Slot, Array], order: Array, replays: Replays | None = None
    ) -> None:
        """Run some steps. If one of them must be the last, run again up to it, and keep that."""
        call = self.call
        if (repeats := self.regime.repeats) > 1:
            given = given | {Slot(call.runner, REPEAT): np.asarray(self.position % repeats)}

        def first(count: int) -> Outcome:
            return plan.execute(call.state, given, order[:count])

        outcome = first(len(order))
        is_sound = plan.is_sound(outcome)
        if plan.flushes and not is_sound:
            plan = plan.exact  # The logarithm of a subnormal number, say, is finite.
            is_sound = plan.is_sound(outcome := first(len(order)))
        losses = outcome.records[plan.loss]
        if is_sound:
            count, error = call.overrun(plan, outcome) or (len(losses), None)
        else:
            count, error = self._sound_steps(plan, outcome, first)
        means = self._epoch_means(losses[:count])
        self.patience, epochs = self.patience.after(means, self.regime)
        if epochs is not None:
            length = self.pace.epoch_steps
            count, error, self.is_over = epochs * length - self.position % length, None, True
        if count:
            kept = outcome if count == len(order) else first(count)
            taken = order[:count]
            replay = None
            # Steps that end the training hold its last epoch.
            if replays is not None and error is None and not self.is_over:
                replay = replays.of(plan, call.state, given, self.position, taken)
            self._commit(Slice(plan, given, taken), kept, means[:epochs], replay)
        if error is not None:
            self.history.cursor = None
            raise error

    def _sound_steps(
        self, plan: Plan, outcome: Outcome, first: Callable[[int], Outcome]
    ) -> tuple[int, Exception]:
        """Of steps that did not stay finite, how many went well, and what went wrong next."""
        losses = outcome.records[plan.loss]
        overrun = self.call.overrun(plan, outcome)
        is_finite = np.isfinite(losses)
        count, cause = len(is_finite) if is_finite.all() else int(is_finite.argmin()), "the loss"
        if count and (spoiled := plan.spoiled(first(count))):
            # Weights that are not finite stay so, which lets bisection find the first.
            count = bisect.bisect(
                range(1, count), False, key=lambda steps: bool(plan.spoiled(first(steps)))
            )
            cause = f"the matrix of {(plan.spoiled(first(count + 1)) or spoiled)[0]!r}"
        if overrun is not None and overrun[0] <= count:
            return overrun
        step = self.steps + count + 1
        return count, DivergenceError(
            f"{cause} stopped being finite at step {step} of training {self.call.runner!r}; the "
            "weights are those from before that step. Lower the learning rate, or scale the data",
            step,
        )

    def _epoch_means(self, losses: Array) -> Array:
        """The mean loss of each epoch that ends within some steps, if anything needs it."""
        if self.regime.patience is None and self.regime.scales.retain_torch_losses is not EPOCH:
            return losses[:0]
        length = self.pace.epoch_steps
        within = self.position % length
        whole = (within + len(losses)) // length * length
        if not whole:
            return losses[:0]
        since = np.concatenate([self.epoch_losses.array(), losses]) if within else losses
        means: Array = since[:whole].reshape(-1, length).mean(axis=1, dtype=float)
        return means

    def _commit(self, steps: Slice, outcome: Outcome, means: Array, replay: Replay | None) -> None:
        (plan, _, order), losses = steps, outcome.records[steps.plan.loss]
        history, length, count = self.history, self.pace.epoch_steps, len(order)
        if self.regime.refreshes and not self.steps:
            history.losses = Rows()
        within, (epochs, step) = self.position % length, divmod(self.position + count, length)
        ends = slice(length - within - 1, None, length)
        effects = keep_steps(history, self.regime.scales, steps, outcome, replay)
        effects += self.keeper.effects(steps, outcome, ends, means)
        latest = min(count, step or length)
        if latest == (step or length):
            self.epoch_losses, self.epoch_results = Rows(), ()
        effects.append(partial(self.epoch_losses.pending.append, losses[-latest:].copy()))
        changed: dict[str, object] = {
            "epochs": epochs,
            "cursor": Cursor(self.pace.signature, self.course, step) if step else None,
            "epoch_losses": self.epoch_losses,
        }
        if self.regime.scales.synch_results_with_torch:
            added, recent = order.size, latest * plan.request.batch
            if plan.request.short_batch:
                added, recent = int((order >= 0).sum()), int((order[-latest:] >= 0).sum())
            end = history.result_count + added
            # A callback may also have cleared the results.
            earlier = self.epoch_results if history.last_epoch else ()
            self.epoch_results = changed["last_epoch"] = extended(earlier, end - recent, end)
        effects.append(partial(vars(history).update, changed))
        self.call.commit(plan, outcome, order, effects, replay)
        self.call.note(steps)
        self.position, self.steps = self.position + count, self.steps + count
        self.progress.update(
            self.steps, lambda: float(losses[-max(latest, min(count, length)) :].mean())
        )
