"""Run trials, with no learning."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Slot
from ranvier.errors import DataError
from ranvier.graph.learning import TRIAL_NUMBER
from ranvier.ir import Array
from ranvier.keywords import VALUE, VARIABLE
from ranvier.lowering.request import Request
from ranvier.training import data, routine
from ranvier.training.call import Call, Slice
from ranvier.training.data import Dataset
from ranvier.training.options import Options
from ranvier.training.progress import Progress
from ranvier.training.runner import Runner


def run(
    runner: Runner, inputs: Any, num_trials: int | None, context: object, options: Options
) -> Array:
    """Run a dict of inputs, a function of the trial number, or a generator."""
    total = None if num_trials is None else checks.whole("num_trials", num_trials)
    stream = data.as_stream(inputs)
    if stream is None and callable(inputs):
        stream = map(inputs, range(total or 1))
    if stream is None:
        numbers = None if total is None else range(total)
        datasets = iter([data.parse(runner.network, inputs, numbers=numbers)])
    else:
        datasets = _streamed(runner, stream)
    first = next(datasets, None)
    if first is None:
        raise DataError(
            f"the inputs of {runner!r} must have at least one trial, but they are empty"
        )
    if stream is None:
        total = total or first.size
    if options.starts_logs:
        for mechanism in runner.network.mechanisms:
            mechanism.set_log_conditions([VALUE, VARIABLE])
    with (
        Progress(runner.name, total, options.progress) as progress,
        Call(runner, runner.select(context), options) as call,
    ):
        for dataset in itertools.chain([first], datasets):
            count = dataset.size if total is None else total - call.trials
            _run_dataset(
                call, dataset, count if stream is None else min(count, dataset.size), progress
            )
            if call.trials == total:
                break
        routine.remember(call, inputs, None)
        return call.output()


def _streamed(runner: Runner, stream: Iterator[Any]) -> Iterator[Dataset]:
    """A stream is read as the trials go by, so that it can answer what the network did."""
    done = 0
    for item in stream:
        dataset = data.parse(runner.network, item, numbers=range(done, done + 1))
        done += dataset.size
        yield dataset


def _run_dataset(call: Call, dataset: Dataset, count: int, progress: Progress) -> None:
    request, hooks, done = call.options.request, call.hooks, 0
    if dataset.columns:
        request = request._replace(columns=dataset.columns)
    while done < count:
        plan = call.plan(request)
        if hooks.before_trial is not None:
            call.notify(hooks.before_trial)
            plan = call.plan(request)
        steps = 1 if hooks.watch_trials else min(plan.slice_steps, count - done)
        order = np.arange(done, done + steps)[:, None]
        if done + steps > dataset.size:
            order %= dataset.size
        given = {
            **call.options.given,
            **dataset.tables,
            Slot(call.runner, TRIAL_NUMBER): np.asarray(call.trials),
        }
        if hooks.enter_trials:
            _walk(call, request, given, order)
        else:
            outcome = plan.execute(call.state, given, order)
            if failure := call.overrun(plan, outcome):
                if sound := failure[0]:
                    call.commit(plan, plan.execute(call.state, given, order[:sound]), order[:sound])
                raise failure[1]
            call.commit(plan, outcome, order)
            call.note(Slice(plan, given, order))
        done += steps
        call.notify(hooks.after_trial)
        progress.update(call.trials)


def _walk(call: Call, request: Request, given: dict[Slot, Array], order: Array) -> None:
    call.walk(
        request, given, order, call.trials, lambda plan, outcome: call.commit(plan, outcome, order)
    )


def execute(runner: Runner, inputs: Any, context: object, options: Options) -> Array:
    """Run one trial, and record no result."""
    dataset = data.parse(runner.network, inputs)
    if dataset.size != 1:
        raise DataError(f"execute() takes one trial, but the inputs have {dataset.size}; use run()")
    options = options._replace(request=options.request._replace(records=frozenset()))
    with Call(runner, runner.select(context), options) as call:
        _run_dataset(call, dataset, 1, Progress(runner.name, 1, wanted=False))
        return call.output()
