"""The function that fits a model to a table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.fitting.checkpoint import ScoreLog
from ranvier.fitting.optimizers import OPTIMIZERS
from ranvier.fitting.problem import Objective, Problem
from ranvier.fitting.result import Fit
from ranvier.fitting.search import Estimates, Search
from ranvier.fitting.table import Table, inputs_from
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.ir import Array
from ranvier.parallel import Workers, check_executor
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.progress import Progress

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = Hashable | Sequence[Hashable]

MOST_RESAMPLES = 100_000

# An estimate within this share of its bounds' distance from one of them sits on it.
_MARGIN = 0.005


def fit(
    model: Learner,
    table: DataFrame,
    inputs: Mapping[Any, Columns] | None = None,
    *,
    outcomes: Mapping[Any, Columns],
    parameters: Mapping[Any, tuple[float, float]],
    categorical: Columns | Mapping[Hashable, Mapping[Any, float] | None] = None,
    by: Columns = None,
    depends_on: Mapping[Any, Hashable] | None = None,
    lapse: float = 0.0,
    unfinished: Hashable = None,
    objective: Objective | None = None,
    optimizer: str = "nelder-mead",
    repeats: int | None = None,
    independent: bool | None = None,
    bootstrap: int = 0,
    interval: float = 0.95,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    executor: object = None,
    report_progress: object = None,
    termination_processing: Mapping[TimeScale, Condition] | None = None,
    runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
    reset_stateful_functions_when: Condition | Mapping[Mechanism, Condition] | None = None,
    execution_mode: ExecutionMode | None = None,
    context: object = None,
) -> Fit:
    """Find the parameters under which a model's simulated trials best match observed ones.

    The model does not change. The options from ``report_progress`` on are those of ``run``.

    Args:
        model: A composition.
        table: A pandas frame with a row for each trial.
        inputs: For each input node or port, its column, or a list with one for each unit.
        outcomes: For each output port or mechanism, the column or columns that it predicts. None
            in a list leaves a unit out.
        parameters: The bounds ``(low, high)`` of each free parameter, with keys as in ``sweep``.
        categorical: The outcome columns that hold choices. A dict gives the model's value for each
            text label, as in ``{"choice": {"left": 0, "right": 1}}``.
        by: A column, or several. Each group of rows that they make is fitted by itself.
        depends_on: For some free parameters, a column. Each of its levels gets its own estimate.
        lapse: The share of trials that are guesses: any choice, at any time in the data's range.
        unfinished: A column that is True in trials without a response. Such a trial is as likely as
            it is that the model reaches its limit of passes.
        objective: A function of ``(simulated, observed)`` to maximise in place of the likelihood.
            Both are frames: a group's rows, and copies of those with the model's outcomes.
        optimizer: "nelder-mead" or "differential_evolution", from SciPy, or "cmaes".
        repeats: How often each distinct trial is simulated for one score. By default, from 512 to
            32,768, so that about 65,000 trials are simulated.
        independent: Whether a trial is free of the ones before it. If so, equal rows share their
            simulations; if not, rows run in the table's order. By default, a probe finds out.
        bootstrap: How many resamples of the trials give the intervals of the estimates.
        interval: The share of those resamples that an interval holds.
        seed: Fixes the noise and the search. By default, it follows the model's.
        checkpoint: A file in which progress is kept. The same call goes on from it.
        executor: None for threads, or a Dask client.
    """
    arguments = locals()
    if not isinstance(model, Learner):
        raise checks.refuse("the model", "a composition", model)
    optimizer = checks.one_of("optimizer", optimizer, OPTIMIZERS)
    if checks.whole("bootstrap", bootstrap, 0) > MOST_RESAMPLES:
        raise checks.refuse("bootstrap", f"at most {MOST_RESAMPLES:,}", bootstrap)
    interval = checks.number("interval", interval, 0, 1)
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    check_executor(executor)
    trials = Table(table)
    problem = Problem(model, trials, inputs_from(trials, inputs), arguments)
    log = ScoreLog(path, np.empty(0) if path is None else _signature(problem))
    found: list[Estimates] = []
    progress = Progress(f"Fitting {model.name}", len(problem.groups), report_progress)

    def report() -> None:
        progress.update(len(found), status=f"{search.evaluations} scores")

    with Workers(problem, executor) as workers, progress:
        search = Search(problem, workers, log, report)
        try:
            for number in range(len(problem.groups)):
                found.append(search.estimate(number, optimizer, bootstrap))
                report()
        finally:
            log.save()
    _doubt_bounds(problem, found)
    return Fit(problem, found, interval, search.evaluations)


def _signature(problem: Problem) -> Array:
    """A score of each group, and the bounds. They change with the model, the table or the seed."""
    parts = []
    for number, (_, _, design) in enumerate(problem.groups):
        values = design.probe_values()
        parts += [problem.score(number, values, problem.rough_repeats), *design.bounds.flat]
    sums = np.nansum(problem.observed, 0)
    return np.array([*parts, *sums, problem.repeats, problem.seed % 2**20, problem.lapse])


def _doubt_bounds(problem: Problem, found: Sequence[Estimates]) -> None:
    """Warn once for each parameter and bound."""
    places: dict[str, list[str]] = {}
    for group, estimates in zip(problem.groups, found, strict=True):
        design = group.design
        for name, bounds, x in zip(design.names, design.bounds, estimates.point, strict=True):
            if min(x, 1 - x) < _MARGIN:
                side = f"{'lower' if x < 0.5 else 'upper'} bound of {bounds[round(x)]:g}"
                places.setdefault(f"{name} sits on its {side}", []).append(problem.name_of(group))
    for what, groups in places.items():
        where = groups[0] + (f" and {len(groups) - 1} more" if len(groups) > 1 else "")
        checks.warn(f"the estimate of {what} for {where}; widen it, or fix the parameter")
