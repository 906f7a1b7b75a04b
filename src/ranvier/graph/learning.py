"""What a composition declares about learning: what is trained, on which loss, and how fast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import EDITS, SETTINGS, Component, Parameter, Setting, Slot, fresh_seed
from ranvier.errors import SettingError
from ranvier.functions.losses import Criterion, Loss
from ranvier.graph.graph import Graph
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import MappingProjection, Rate, as_rate
from ranvier.graph.structure import NodeRole
from ranvier.ir import Array
from ranvier.updates import Rule, as_rule

SEED = "seed"

RUN_TRIALS, LEARNED_TRIALS, TRIAL_NUMBER = "trials run", "trials learned", "trial number"
"""Running and learning count trials apart, so an evaluation leaves training's noise alone."""
REPEAT = "optimization"
"""How many steps the present minibatch has had."""
COUNTERS = RUN_TRIALS, LEARNED_TRIALS, TRIAL_NUMBER, REPEAT

_FLOATS = (float, np.float32, np.float64)

PREVIOUS_LOSS = "previous loss"

Rates = dict[object, Rate]
"""Rates by projection or its name, and under ``DEFAULT_LEARNING_RATE`` the one for all others."""


def as_rates(what: str, value: object) -> Rates:
    """One rate or a dict of them, as a dict."""
    given = value if isinstance(value, Mapping) else {kw.DEFAULT_LEARNING_RATE: value}
    for key in given:
        if not isinstance(key, MappingProjection | str):
            raise checks.refuse(
                f"each key in {what}", "a projection, its name or DEFAULT_LEARNING_RATE", key
            )
    # An entry with no number still outranks the projection's own rate, in favour of the default.
    rates = {key: True if rate is None else as_rate(what, rate) for key, rate in given.items()}
    if rates.get(kw.DEFAULT_LEARNING_RATE) is True:
        del rates[kw.DEFAULT_LEARNING_RATE]
    return rates


def as_precision(what: str, value: Any) -> str:
    """The name of a float type, from NumPy's, torch's or its own."""
    is_numpy = isinstance(value, np.dtype) or any(value is kind for kind in _FLOATS)
    name = np.dtype(value).name if is_numpy else str(value).removeprefix("torch.")
    return checks.one_of(what, name, ("float64", "float32"))


class Objective(NamedTuple):
    """A port that is trained: towards given targets, or towards another port's value."""

    port: OutputPort
    criterion: Criterion
    teacher: OutputPort | None = None


class TargetNode(Component):
    """A handle for the targets of one output port. It is a key for data, and never runs."""

    def __init__(self, port: OutputPort) -> None:
        super().__init__()
        self.port = port
        is_only = len(port.owner.output_ports) == 1
        self.name = f"TARGET for {port.owner.name if is_only else port.full_name}"


class Learner(Graph):
    """A graph with its settings for learning."""

    trains_everything: ClassVar[bool] = False
    """Whether all learnable projections learn, or only those on learning pathways."""
    default_rate: ClassVar[float] = 0.05

    enable_learning = Setting(checks.flag)
    weight_decay = Parameter(0.0, low=0)
    dtype = Setting(as_precision)
    seed = Setting(checks.seed)

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__(name, default_name)
        self.enable_learning, self.dtype, self.seed = True, "float64", None
        self.entropy = fresh_seed()
        self.rates: Rates = {}
        self.rule: Rule = as_rule("optimizer_type", "sgd")
        self.criterion = Criterion("loss_spec", Loss.MSE)
        self.objectives: list[Objective] = []
        """The ports that were named for training."""
        self.trains_outputs = self.trains_everything
        """Whether every output port is trained too."""
        self.pathway_rates: dict[MappingProjection, Rate] = {}
        self._targets: dict[OutputPort, TargetNode] = {}

    @property
    def learning_rate(self) -> float | bool:
        """The rate for projections with none of their own. It may be set to a dict of rates."""
        rate = self.rates.get(kw.DEFAULT_LEARNING_RATE, self.rule.learning_rate)
        return self.default_rate if rate is None else rate

    @learning_rate.setter
    def learning_rate(self, value: object) -> None:
        self.rates = as_rates(f"learning_rate of {self!r}", value)
        SETTINGS.tick()

    def asked_roles(self, node: Component) -> tuple[set[NodeRole], set[NodeRole]]:
        """The end of a learning pathway is in the results, and a teacher is not."""
        required, excluded = super().asked_roles(node)
        for port, _, teacher in self.objectives:
            if port.owner is node and not self.trains_everything:
                required |= {NodeRole.OUTPUT} - excluded
            elif teacher is not None and teacher.owner is node:
                excluded |= {NodeRole.OUTPUT} - required
        return required, excluded

    def use_rule(self, spec: object) -> None:
        """Change the optimizer."""
        self.rule = as_rule(f"optimizer_type of {self!r}", spec)
        EDITS.tick()

    def use_loss(self, spec: object) -> None:
        """Change the loss of every port that has no other."""
        old, self.criterion = self.criterion, Criterion(f"loss_spec of {self!r}", spec)
        self.objectives = [
            o._replace(criterion=self.criterion) if o.criterion is old else o
            for o in self.objectives
        ]
        EDITS.tick()

    def add_objective(self, objective: Objective) -> None:
        """Train a port. One that is trained already must keep its loss."""
        for other in self.objectives:
            if other.port is objective.port:
                if other.criterion.spec is not objective.criterion.spec:
                    raise SettingError(
                        f"{other.port!r} is trained on {other.criterion}, so not also on "
                        f"{objective.criterion}"
                    )
                return
        self.objectives.append(objective)
        EDITS.tick()

    def target_node(self, port: OutputPort) -> TargetNode:
        """The handle for a port's targets."""
        if port not in self._targets:
            self._targets[port] = TargetNode(port)
        return self._targets[port]

    def initial(self, slot: Slot) -> Array:
        """The seed, the counters and the previous loss."""
        if slot.name == SEED:
            return np.asarray(self.entropy if self.seed is None else self.seed)
        if slot.name in self.specs:
            return super().initial(slot)
        return np.zeros((), np.int64 if slot.name in COUNTERS else float)
