"""Score a network on data, as running it would go from its present state, and change nothing."""

from collections.abc import Mapping

import numpy as np

from ranvier.component import Slot, State
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import RESULTS, Request
from ranvier.training.data import Dataset
from ranvier.training.faults import require_ended
from ranvier.training.plan import Plan
from ranvier.training.requests import untrained_ports


def score_request(network: Network, dataset: Dataset, *, outputs: bool = False) -> Request:
    """The request for the loss over all of some data, or else for the outputs."""
    every = frozenset(objective.port for objective in network.objectives)
    return Request(
        scored=dataset.size,
        records=frozenset({RESULTS} if outputs else ()),
        untrained=every if outputs else untrained_ports(network, dataset),
        columns=dataset.columns,
    )


def has_loss(network: Network, dataset: Dataset) -> bool:
    """Whether any objective has a target in some data, or a teacher."""
    return len(untrained_ports(network, dataset)) < len(network.objectives)


class Scorer:
    """A plan for a ``score_request``, with its data."""

    def __init__(self, plan: Plan, dataset: Dataset) -> None:
        self.plan = plan
        self._given = dataset.tables | {plan.order: np.arange(dataset.size)}

    def __call__(self, state: State, values: Mapping[Slot, Array]) -> dict[Slot, Array]:
        """What the plan records, from a state in which some values take the place of its own."""
        outcome = self.plan.execute(state, {**values, **self._given})
        require_ended(self.plan, outcome)
        return outcome.records
