"""Score a trained network on data, as running it would."""

from collections.abc import Callable, Mapping

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode
from ranvier.component import Scope, Slot, State
from ranvier.graph.learning import Objective
from ranvier.graph.scheduler import endless_trial
from ranvier.ir import Array, Op
from ranvier.lowering.network import Network
from ranvier.lowering.request import LOSS, MASK, OVERRUN, RESULTS, TARGET, Request
from ranvier.training.data import Dataset
from ranvier.training.plan import Outcome, Plan
from ranvier.training.runner import Runner

Scorer = Callable[[dict[str, Array], Array], float]


def execute(plan: Plan, state: State, tables: Mapping[Slot, Array], order: Array) -> Outcome:
    """Run some steps, all of whose trials must end."""
    outcome = plan.execute(state, tables, order)
    overrun = outcome.records.get(Slot(plan.network.root, OVERRUN))
    if overrun is not None and overrun.any():
        raise endless_trial(plan.network.graphs[overrun.max() - 1])
    return outcome


def scored_objectives(network: Network, dataset: Dataset) -> list[Objective]:
    """The objectives that have a loss on some data."""
    return [
        objective
        for objective in network.objectives
        if objective.teacher is not None or Slot(objective.port, TARGET) in dataset.tables
    ]


def _is_summed(objective: Objective) -> bool:
    """Whether a loss adds up over trials, as two equal ones show. Otherwise it is their mean."""
    width = objective.port.width
    output, target = np.full((2, width), 0.25), np.eye(1, width).repeat(2, axis=0)
    one, two = (objective.criterion.evaluate(output[:n], target[:n]) for n in (1, 2))
    return abs(two - 2 * one) < abs(two - one)


class Judge:
    """Gives the loss over all of some data, or what a function makes of weights and outputs."""

    def __init__(
        self, net: Runner, dataset: Dataset, score: Scorer | None, mode: ExecutionMode | None
    ) -> None:
        self._net, self._network, self._dataset, self._score = net, net.network, dataset, score
        network = self._network
        # Noise on weights is drawn once a step, and a run draws it anew for each trial.
        self._is_stepwise = any(
            node.op is Op.RANDOM
            for p in network.projections
            for node in ir.walk([p.in_use(Scope())])
        )
        self._order = np.arange(dataset.size).reshape((-1, 1) if self._is_stepwise else (1, -1))

        def plan(objectives: list[Objective]) -> Plan:
            request = Request(
                trains=bool(objectives),
                batch=self._order.shape[1],
                records=frozenset() if objectives else frozenset({RESULTS}),
                frozen=frozenset(network.trainers),
                untrained=frozenset(o.port for o in network.objectives if o not in objectives),
                columns=dataset.columns,
            )
            return Plan(network, request, mode, net.device)

        self._objectives = scored_objectives(network, dataset) if score is None else []
        is_apart = self._is_stepwise and score is None
        groups = [[o] for o in self._objectives] if is_apart else [self._objectives]
        self._plans = [*map(plan, groups)]
        self._is_summed = {o: _is_summed(o) for o in self._objectives if is_apart}

    def __call__(self, state: State) -> float:
        """The score of the weights in a state."""
        name = LOSS if self._score is None else RESULTS
        records = [
            execute(plan, state, self._dataset.tables, self._order).records[Slot(self._net, name)]
            for plan in self._plans
        ]
        if self._score is not None:
            return self._custom(self._score, state, records[0].reshape(self._dataset.size, -1))
        if not self._is_stepwise:
            return float(records[0][0])
        with np.errstate(all="ignore"):
            return sum(map(self._over_trials, self._objectives, records))

    def _over_trials(self, objective: Objective, losses: Array) -> float:
        mask = self._dataset.tables.get(Slot(objective.port, MASK))
        taught = len(losses) * (1.0 if mask is None else float(mask.mean(dtype=float)))
        total = float(losses.sum(dtype=float))
        return total if self._is_summed[objective] else total / max(taught, 1)

    def _custom(self, score: Scorer, state: State, outputs: Array) -> float:
        network = self._network
        weights = {network.path_name(p): state.read(p.slot).copy() for p in network.trainers}
        with np.errstate(all="ignore"):
            given = score(weights, outputs)
        found = checks.real_array("the score of a Task", given)
        if found.size != 1:
            raise checks.refuse("the score of a Task", "one number", given)
        return float(found.item())
