"""Score a network on data, as running it would go from its present state, and change nothing."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Slot, State
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import MASK, RESULTS, SAMPLES, Request, metric_slot
from ranvier.lowering.scoring import CHECK
from ranvier.training.curves import LOSS, VALIDATION
from ranvier.training.data import Dataset
from ranvier.training.faults import require_ended
from ranvier.training.plan import Outcome, Plan
from ranvier.training.requests import run_request, untrained_ports
from ranvier.training.settings import Checks, Metric, Scoring, Settings

Values = Mapping[Slot, Array]


def score_request(
    network: Network, dataset: Dataset, settings: Settings, *, outputs: bool = False
) -> Request:
    """The request for the loss over all of some data, or else for the outputs."""
    every = frozenset(objective.port for objective in network.objectives)
    return run_request(settings, dataset)._replace(
        scored=dataset.size,
        records=frozenset({RESULTS} if outputs else ()),
        untrained=every if outputs else untrained_ports(network, dataset),
    )


def has_loss(network: Network, dataset: Dataset) -> bool:
    """Whether any objective has a target in some data, or a teacher."""
    return len(untrained_ports(network, dataset)) < len(network.objectives)


def records_of(plan: Plan, dataset: Dataset, state: State, values: Values) -> Values:
    """What a score records, from a state in which some values take the place of its own."""
    outcome = _execute(plan, _with_sparse_tables(plan, dataset), state, values)
    require_ended(plan, outcome)
    return outcome.records


def _with_sparse_tables(plan: Plan, dataset: Dataset) -> Dataset:
    return dataset._replace(tables=dataset.tables | plan.sparse_tables(dataset.tables))


def _execute(plan: Plan, dataset: Dataset, state: State, values: Values) -> Outcome:
    return plan.execute(state, {**values, **dataset.tables, plan.order: np.arange(dataset.size)})


def figures(plan: Plan, scoring: Scoring, records: Values) -> dict[str, Array]:
    """The loss and each metric. Any axis over checks comes first, and one over lanes last."""
    root = plan.network.root
    spread = {slot: plan.lanes.spread(slot, record) for slot, record in records.items()}
    found = {LOSS: spread[plan.loss]}
    for name, metric in scoring.metrics.items():
        if metric is None:
            found[name] = spread[metric_slot(root, name)]
            continue
        both = [np.moveaxis(spread[slot], -1, -3) for slot in (Slot(root, SAMPLES), plan.targets)]
        trials, found[name] = _taught(scoring.dataset), np.empty(found[LOSS].shape)
        for at in np.ndindex(found[name].shape):
            found[name][at] = measured(name, metric, *(table[at][trials] for table in both))
    return found


def _taught(dataset: Dataset) -> Array:
    """The trials at which every port has a target."""
    is_taught = np.ones(dataset.size, bool)
    for slot in dataset.columns:
        is_taught &= slot.name != MASK or dataset.tables[slot][:, 0] != 0
    return is_taught


def measured(name: str, metric: Metric, output: Array, target: Array) -> float:
    """A metric's one number, or the mean of those that it gives for the trials."""
    with np.errstate(all="ignore"):
        found = checks.real_array(f"the metric {name!r}", metric(output.copy(), target.copy()))
    if found.size != 1 and found.shape != (len(output),):
        raise checks.refuse(f"the metric {name!r}", "one number, or one for each trial", found)
    return float(found.mean())


class Scores(NamedTuple):
    """What some checks found, with the axes (checks, ..., lanes)."""

    curves: dict[str, Array]
    overruns: list[Array]
    """Where a trial did not end, the number from 1 of what kept running."""


def scorings(wanted: Checks) -> dict[str, Scoring]:
    """All that a check computes, under the start of its curves' names."""
    return ({VALIDATION: wanted.validation} if wanted.validation else {}) | {**wanted.probes}


class Checker:
    """Makes the checks of a call. ``compile`` gives the plan for a request."""

    def __init__(self, wanted: Checks, compile: Callable[[Request], Plan]) -> None:
        self._scorings, self._compile = scorings(wanted), compile
        self._datasets: dict[str, Dataset] = {}

    def __call__(self, state: State, values: Values, snapshots: Values) -> Scores:
        """The checks of a network in each of the states that some stacks of its slots hold."""
        scores, count = Scores({}, []), len(next(iter(snapshots.values())))
        for name, scoring in self._scorings.items():
            plan = self._compile(scoring.request._replace(stacked=(*snapshots,)))
            given = {**values, **snapshots, Slot(plan.network.root, CHECK): np.arange(count)}
            if name not in self._datasets:
                self._datasets[name] = _with_sparse_tables(plan, scoring.dataset)
            records = _execute(plan, self._datasets[name], state, given).records
            if plan.overrun in records:
                scores.overruns.append(plan.lanes.spread(plan.overrun, records[plan.overrun]))
            if plan.results in records:
                scores.curves[name] = plan.lanes.spread(plan.results, records[plan.results])
            else:
                found = figures(plan, scoring, records)
                scores.curves.update({name + key: x for key, x in found.items()})
        return scores
