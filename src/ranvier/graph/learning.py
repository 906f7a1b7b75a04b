"""What a composition declares about learning: what is trained, on which loss, and how fast."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component, Parameter, Setting, Slot, fresh_seed
from ranvier.errors import CompositionError, SettingError
from ranvier.functions.losses import Criterion, Loss
from ranvier.graph.edges import EdgeType
from ranvier.graph.graph import Graph
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import Named
from ranvier.graph.pathways import Pathway, PathwayLike, as_pathways
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import MappingProjection, Rate, as_rate, sending_port
from ranvier.graph.scales import Scales
from ranvier.graph.structure import NodeRole
from ranvier.graph.targets import TargetNode
from ranvier.ir import Array
from ranvier.updates import Rule, as_rule

SEED = "seed"

RUN_TRIALS, LEARNED_TRIALS, TRIAL_NUMBER = "trials run", "trials learned", "trial number"
"""Running and learning count trials apart, so an evaluation leaves training's noise alone."""
REPEAT = "optimization"
"""How many steps the present minibatch has had."""
COUNTERS = RUN_TRIALS, LEARNED_TRIALS, TRIAL_NUMBER, REPEAT
COUNT_OF = "count of"
"""Begins the name of each count that conditions keep from one trial to the next."""

_FLOATS = (float, np.float32, np.float64)

PREVIOUS_LOSS = "previous loss"

Rates = dict[object, Rate]
"""Rates by projection or its name, and under ``DEFAULT_LEARNING_RATE`` the one for all others."""


def is_open(rate: Rate) -> bool:
    """Whether a rate leaves the number to others."""
    return rate is None or rate is True


def as_rates(what: str, value: object) -> Rates:
    """One rate or a dict of them, as a dict."""
    given = value if isinstance(value, Mapping) else {kw.DEFAULT_LEARNING_RATE: value}
    for key in given:
        if not isinstance(key, MappingProjection | str):
            raise checks.refuse(
                f"each key in {what}", "a projection, its name or DEFAULT_LEARNING_RATE", key
            )
    rates = {key: as_rate(what, rate) for key, rate in given.items()}
    if is_open(rates.get(kw.DEFAULT_LEARNING_RATE)):
        rates.pop(kw.DEFAULT_LEARNING_RATE, None)
    return rates


def as_precision(what: str, value: Any) -> str:
    """The name of a float type, from NumPy's, torch's or its own."""
    is_numpy = isinstance(value, np.dtype) or any(value is kind for kind in _FLOATS)
    name = np.dtype(value).name if is_numpy else str(value).removeprefix("torch.")
    return checks.one_of(what, name, ("float64", "float32"))


def as_batch_size(what: str, value: object) -> int | str:
    """A number of trials, or ``TRAINING_SET`` for all of them."""
    is_whole_set = isinstance(value, str) and value == kw.TRAINING_SET
    return kw.TRAINING_SET if is_whole_set else checks.count(what, value)


class Objective(NamedTuple):
    """A port that is trained: towards given targets, or towards another port's value."""

    port: OutputPort
    criterion: Criterion
    teacher: OutputPort | None = None


class Learner(Graph):
    """A graph with its pathways, and its settings for learning."""

    trains_everything: ClassVar[bool] = False
    """Whether all learnable projections learn, or only those on learning pathways."""
    default_rate: ClassVar[float] = 0.05

    column_names: Mapping[Slot, tuple[str, ...]] = MappingProxyType({})
    """The columns of the frames that ports were given, which later frames should have too."""

    enable_learning = Setting(checks.flag)
    weight_decay = Parameter(0.0, low=0)
    dtype = Setting(as_precision)
    seed = Setting(checks.seed)
    minibatch_size = Setting(as_batch_size, is_code=False)
    optimizations_per_minibatch = Setting(checks.count, is_code=False)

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
        self.minibatch_size, self.optimizations_per_minibatch = 1, 1
        self.lists_targets = False
        self._pathways: list[Pathway] = []
        self._targets: dict[OutputPort, TargetNode] = {}

    @property
    def scales(self) -> Scales:
        """The ``synch_*`` and ``retain_*`` options that ``learn`` uses by default."""
        return Scales()

    @property
    def _refreshes_losses(self) -> bool:
        return False

    @property
    def learning_rate(self) -> float | bool:
        """The rate for projections with none of their own. It may be set to a dict of rates."""
        rate = self.rates.get(kw.DEFAULT_LEARNING_RATE, self.rule.learning_rate)
        return self.default_rate if rate is None else rate

    @learning_rate.setter
    def learning_rate(self, value: object) -> None:
        self.rates = as_rates(f"learning_rate of {self!r}", value)
        self._edited(is_code=False)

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
        self._edited()

    def use_loss(self, spec: object) -> None:
        """Change the loss of each port with none of its own. ``spec`` is as for ``loss_spec``."""
        old, self.criterion = self.criterion, Criterion(f"loss_spec of {self!r}", spec)
        self.objectives = [
            o._replace(criterion=self.criterion) if o.criterion is old else o
            for o in self.objectives
        ]
        self._edited()

    def add_objective(self, objective: Objective) -> None:
        """Train the port of an ``objective``. One that is trained already must keep its loss."""
        for other in self.objectives:
            if other.port is objective.port:
                if other.criterion.spec is not objective.criterion.spec:
                    raise SettingError(
                        f"{other.port!r} is trained on {other.criterion}, so not also on "
                        f"{objective.criterion}"
                    )
                return
        self.objectives.append(objective)
        self._edited()

    def target_node(self, port: OutputPort) -> TargetNode:
        """The key under which the targets of an output ``port`` can be given."""
        if port not in self._targets:
            self._targets[port] = TargetNode(port)
        return self._targets[port]

    def _build(self, nodes: Any, projections: Any, pathways: Any, controller: Any) -> None:
        with self.editing():
            self.add_nodes([] if nodes is None else nodes)
            self.add_projections(projections)
            self.add_pathways(pathways)
            if controller is not None:
                self.add_controller(controller)

    @property
    def pathways(self) -> Named[Pathway]:
        """The pathways that were added, by position or name."""
        return Named(self._pathways, "pathway")

    @pathways.setter
    def pathways(self, pathways: Iterable[Pathway]) -> None:
        self._pathways = list(pathways)

    def add_pathways(self, pathways: PathwayLike | None) -> list[Pathway]:
        """Add several pathways, and return them as a list. If one fails, none is added.

        ``pathways`` is a list of anything that ``add_pathway`` takes, a dict of those by name, or
        just one.
        """
        with self.editing():
            return [self._add(pathway) for pathway in as_pathways(pathways)]

    def add_pathway(self, pathway: PathwayLike) -> Pathway:
        """Add one pathway, and return it.

        ``pathway`` is a list of nodes, as for ``add_linear_processing_pathway``, or a ``Pathway``.
        In a pair with a learning function, such as ``([a, b], BackPropagation)``, it learns.
        """
        if len(several := as_pathways(pathway)) != 1:
            raise checks.refuse("pathway", "one pathway; add_pathways() takes several", pathway)
        return self.add_pathways(several)[0]

    def _add(self, pathway: Pathway) -> Pathway:
        with self.editing():
            numbers_used = self.numbers_used
            return self._keep(pathway.added_to(self), numbers_used)

    def _keep(self, added: Pathway, numbers_used: int | None = None) -> Pathway:
        """List a pathway. One that brought nothing since ``numbers_used`` may be listed already."""
        for earlier in self._pathways if numbers_used == self.numbers_used else ():
            is_alike = earlier.pathway == added.pathway and added.name is None
            if is_alike and earlier.learning_function is added.learning_function:
                checks.warn(f"{self!r} already has the pathway {checks.shown(added.pathway)}")
                return earlier
        with self.editing() as on_failure:
            self._pathways.append(added)
            on_failure(self._pathways.pop)
        return added

    @ported
    def add_linear_processing_pathway(
        self,
        pathway: PathwayLike,
        default_projection_matrix: MatrixLike = None,
        name: str | None = None,
    ) -> Pathway:
        """Add a chain of nodes, each of which projects to the next, and return the ``Pathway``.

        Args:
            pathway: A list of mechanisms or compositions. Between two of them may stand a
                projection or a matrix, alone or in a pair with ``FEEDBACK``. In place of a node may
                stand a pair of it and its required roles, or a set of nodes, which are all
                connected to their neighbours.
            default_projection_matrix: The matrix wherever no projection is given or was made
                before. None means the identity between equal widths, and all ones otherwise.
            name: The name that finds it in ``pathways``.

        Examples:
            >>> import ranvier as rv
            >>> a, b = rv.ProcessingMechanism(input_shapes=2), rv.ProcessingMechanism()
            >>> network = rv.Composition()
            >>> pathway = network.add_linear_processing_pathway([a, [[1], [2]], b])
            >>> network.run({a: [3, 4]}).tolist()
            [[11.0]]
        """
        return self._add(Pathway(pathway, name, default_projection_matrix))

    def _add_by_gradient(self, template: Pathway, rate: Rate, loss_spec: object) -> Pathway:
        """Add a pathway whose projections learn by the gradient of a loss at its last node."""
        criterion, numbers_used = self.criterion, self.numbers_used
        if loss_spec is not None:
            criterion = Criterion("loss_spec of a learning pathway", loss_spec)
        with self.editing() as on_failure:
            added = template.added_to(self)
            if not added.projections:
                raise CompositionError(f"a learning pathway of {self!r} needs at least two nodes")
            port, objectives = sending_port(added.output), list(self.objectives)
            on_failure(lambda: setattr(self, "objectives", objectives))
            if not self.trains_everything or loss_spec is not None:
                self.add_objective(Objective(port, criterion))
            for link in added.projections:
                rates = self.pathway_rates
                is_new = link not in rates
                on_failure(
                    partial(rates.pop, link)
                    if is_new
                    else partial(rates.update, {link: rates[link]})
                )
                rates[link] = rate
            self.objectives = [o for o in self.objectives if not self._goes_on(o.port.owner)]
            return self._keep(added, numbers_used)

    def _goes_on(self, node: Mechanism) -> bool:
        """Whether a learning pathway leaves a node, which is then trained through that pathway."""
        if NodeRole.OUTPUT in self.required_roles.get(node, ()):
            return False
        onward = (link for link in node.efferents if link in self.pathway_rates)
        return any(self._edge_type(link) is not EdgeType.FEEDBACK for link in onward)

    def _trained(self) -> Iterator[Objective]:
        """The ports that are trained when this composition learns, nested ones too."""
        named = [objective for objective in self.objectives if self.holds(objective.port)]
        yield from named
        if not self.trains_everything:
            for node in self.members:
                if isinstance(node, Learner) and node.enable_learning:
                    yield from node._trained()
        elif self.trains_outputs:
            for port in self.structure.output_ports:
                is_named = any(objective.port is port for objective in named)
                if not (is_named or port.owner.exclude_from_gradient_calc):
                    yield Objective(port, self.criterion)

    def initial(self, slot: Slot) -> Array:
        """The seed, the counters and the previous loss."""
        if slot.name == SEED:
            return np.asarray(self.entropy if self.seed is None else self.seed)
        if slot.name in self.specs:
            return super().initial(slot)
        is_count = slot.name in COUNTERS or slot.name.startswith(COUNT_OF)
        return np.zeros((), np.int64 if is_count else float)
