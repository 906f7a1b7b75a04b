"""The function that fits a model to a table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import ContextKey
from ranvier.composition.arguments import (
    Ending,
    ResetWhen,
    RuntimeParams,
)
from ranvier.fitting.checkpoint import ScoreLog
from ranvier.fitting.optimizers import OPTIMIZERS
from ranvier.fitting.problem import Objective, Problem
from ranvier.fitting.result import Fit
from ranvier.fitting.search import Estimates, Search
from ranvier.fitting.table import Table, inputs_from
from ranvier.graph.learning import Learner
from ranvier.ir import Array
from ranvier.parallel import DaskClient, Workers, check_executor
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.progress import Progress, ShowProgress

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = Hashable | list[Any]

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
    categorical: Columns | Mapping[Any, Mapping[Any, float] | None] = None,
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
    executor: DaskClient = None,
    report_progress: ShowProgress = None,
    termination_processing: Ending = None,
    runtime_params: RuntimeParams = None,
    reset_stateful_functions_when: ResetWhen = None,
    execution_mode: ExecutionMode | None = None,
    context: ContextKey = None,
) -> Fit:
    """Fit a model's parameters to a table of observed trials, by simulated maximum likelihood.

    For each candidate, every distinct trial is simulated many times, and a kernel density of the
    outcomes gives the likelihood of the data. The model does not change.

    Args:
        model: The composition to fit.
        table: A pandas frame with a row for each trial.
        inputs: For each INPUT node or port, the name of its column, or a list with a column for
            each unit. A node that is left out gets its default variable.
        outcomes: For each output port or mechanism, the column that it predicts, or a list with a
            column for each unit. None in a list leaves a unit out.
        parameters: The bounds of each free parameter, such as ``{"ddm.rate": (0, 4)}``, with keys
            as in ``sweep``.
        categorical: The outcome columns that hold choices. For text labels, a dict gives the
            model's value for each, as in ``{"choice": {"left": 0, "right": 1}}``.
        by: A column, such as "subject", or a list of them. Each group of rows is fitted by itself.
            None fits all rows together.
        depends_on: ``{parameter: column}``. The parameter gets an estimate for each level of that
            column.
        lapse: The share of trials, up to 0.5, that are taken to be guesses: any choice, at any time
            in the data's range.
        unfinished: A column that is True in trials without a response. The likelihood of such a
            trial is the chance that the model reaches its limit of passes.
        objective: A function of ``(simulated, observed)`` to maximise in place of the likelihood.
            Both are frames: ``observed`` has a group's rows, and ``simulated`` has copies of them
            with the model's outcomes.
        optimizer: "nelder-mead" or "differential_evolution", from SciPy, or "cmaes", from the
            package of that name.
        repeats: How many times each distinct trial is simulated for one candidate. None takes from
            512 to 32,768, so that about 65,000 trials are simulated.
        independent: Whether no trial depends on the ones before it. If so, equal rows share their
            simulations. If not, each group's rows run in the table's order. None finds out from the
            model.
        bootstrap: How many resamples of the trials give the confidence intervals of the estimates.
            0 computes no intervals.
        interval: The share of those resamples that an interval covers.
        seed: Fixes the noise and the search. None follows the model's seed.
        checkpoint: A file in which progress is kept. The same call, made again, goes on from there.
        executor: None to use this machine's threads, or a ``distributed.Client`` to use a Dask
            cluster.
        report_progress: Whether to show a progress bar. None shows one in a terminal or a notebook,
            once the call has taken half a second.
        termination_processing: As in ``Composition.run``.
        runtime_params: As in ``Composition.run``.
        reset_stateful_functions_when: As in ``Composition.run``.
        execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All give
            the same numbers, up to rounding. None picks the fastest that can run the model.
        context: The context that each simulation starts from. None is the default context.

    Returns:
        A ``Fit``, with the estimates, the log likelihood, AIC and BIC.

    Examples:
        >>> import numpy as np, pandas as pd, ranvier as rv
        >>> noisy = rv.TransferMechanism(noise=rv.NormalDist(), name="noisy")
        >>> table = pd.DataFrame({"y": np.random.default_rng(0).normal(2, 1, 500)})
        >>> result = rv.fitting.fit(
        ...     rv.Composition([noisy]),
        ...     table,
        ...     outcomes={noisy: "y"},
        ...     parameters={"noisy.intercept": (-5, 5)},
        ...     seed=0,
        ... )
        >>> round(result.parameters["noisy.intercept"].item())
        2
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
