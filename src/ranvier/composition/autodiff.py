"""The composition in which every learnable projection learns by its gradient."""

import operator
from collections.abc import Mapping
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import Alias, cuda_device, ported
from ranvier.component import Fixed, Setting
from ranvier.composition import weights
from ranvier.composition.composition import Composition, Ending
from ranvier.errors import AutodiffCompositionError
from ranvier.functions.losses import Loss
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.control import ControlMechanism
from ranvier.graph.learning import Objective
from ranvier.graph.projections import sending_port
from ranvier.graph.scales import Scale, Scales, as_scale
from ranvier.graph.targets import TargetNode
from ranvier.graph.wiring import age
from ranvier.training.adjustments import Node, When, as_additional
from ranvier.training.arguments import as_mode
from ranvier.updates import Rule

_SCALES = operator.attrgetter(*Scales._fields)


class AutodiffComposition(Composition):
    """A composition that trains all of its learnable projections, nested ones too.

    ``optimizer_type`` is a ``Rule``, or the name of a built-in one such as "sgd" or "adam".
    ``loss_spec`` is a member of ``Loss``, a NumPy function of (output, target), or torch code. The
    loss is computed for each output port over the minibatch, and added up;
    ``targets=[(node, TARGET), (node, teacher), ...]`` trains other nodes in their place; it may
    also hold dicts of such pairs, and ``LossMechanism``s, which have a loss of their own.
    ``synch_*`` says how often callbacks get to see the state, and ``retain_*`` how often something
    is kept. No graph is ever retained, whatever ``force_no_retain_graph`` says.
    ``execute_in_additional_optimizations`` is the default for ``learn``'s argument of that name.
    In ``full_sequence_mode``, nodes that otherwise wait for the update, such as a memory's store,
    run at each step of a sequence.
    """

    trains_everything = True
    default_rate = 0.001

    targets, disable_cuda, cuda_index = Fixed(), Fixed("set device"), Fixed("set device")
    execute_in_additional_optimizations = Setting(as_additional, is_code=False)
    full_sequence_mode = Setting(checks.flag, is_code=False)
    refresh_losses = Setting(checks.flag, is_code=False)
    force_no_retain_graph = Setting(checks.flag, is_code=False)
    synch_projection_matrices_with_torch = Setting(as_scale, is_code=False)
    synch_node_variables_with_torch = Setting(as_scale, is_code=False)
    synch_node_values_with_torch = Setting(as_scale, is_code=False)
    synch_results_with_torch = Setting(as_scale, is_code=False)
    retain_torch_sample_values = Setting(as_scale, is_code=False)
    retain_torch_trained_outputs = Alias()
    retain_torch_targets = Setting(as_scale, is_code=False)
    retain_torch_losses = Setting(as_scale, is_code=False)

    get_weights = weights.get_weights
    set_weights = weights.set_weights

    @ported
    def __init__(
        self,
        pathways: object = None,
        optimizer_type: str | Rule = "sgd",
        loss_spec: object = Loss.MSE,
        targets: object = None,
        weight_decay: float = 0.0,
        learning_rate: object = None,
        enable_learning: bool = True,
        *,
        nodes: object = None,
        projections: object = None,
        minibatch_size: int | str = 1,
        optimizations_per_minibatch: int = 1,
        execute_in_additional_optimizations: Mapping[Node, When] | None = None,
        full_sequence_mode: bool = False,
        synch_projection_matrices_with_torch: Scale = kw.RUN,
        synch_node_variables_with_torch: Scale = None,
        synch_node_values_with_torch: Scale = kw.RUN,
        synch_results_with_torch: Scale = kw.RUN,
        retain_torch_sample_values: Scale = kw.MINIBATCH,
        retain_torch_targets: Scale = kw.MINIBATCH,
        retain_torch_losses: Scale = kw.MINIBATCH,
        refresh_losses: bool = False,
        force_no_retain_graph: bool = False,
        controller: ControlMechanism | None = None,
        enable_controller: bool | None = None,
        controller_mode: str = kw.AFTER,
        controller_condition: Condition | None = None,
        controller_time_scale: TimeScale | None = None,
        retain_old_simulation_data: bool = False,
        termination_processing: Ending = None,
        device: object = None,
        disable_cuda: bool | None = None,
        cuda_index: int | None = None,
        disable_learning: bool | None = None,
        dtype: object = "float64",
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            enable_learning=enable_learning,
            minibatch_size=minibatch_size,
            optimizations_per_minibatch=optimizations_per_minibatch,
            enable_controller=enable_controller,
            controller_mode=controller_mode,
            controller_condition=controller_condition,
            controller_time_scale=controller_time_scale,
            retain_old_simulation_data=retain_old_simulation_data,
            termination_processing=termination_processing,
            disable_learning=disable_learning,
            dtype=dtype,
            seed=seed,
            name=name,
        )
        self.use_rule(optimizer_type)
        self._optimizer_type, self.loss_spec = optimizer_type, loss_spec
        self.weight_decay = checks.number(f"weight_decay of {self!r}", weight_decay, 0)
        self.refresh_losses, self.force_no_retain_graph = refresh_losses, force_no_retain_graph
        self.synch_projection_matrices_with_torch = synch_projection_matrices_with_torch
        self.synch_node_variables_with_torch = synch_node_variables_with_torch
        self.synch_node_values_with_torch = synch_node_values_with_torch
        self.synch_results_with_torch = synch_results_with_torch
        self.retain_torch_sample_values = retain_torch_sample_values
        self.retain_torch_targets = retain_torch_targets
        self.retain_torch_losses = retain_torch_losses
        self.execute_in_additional_optimizations = execute_in_additional_optimizations
        self.full_sequence_mode = full_sequence_mode
        self.device = cuda_device(device, disable_cuda, cuda_index)
        with self.editing():
            self._build(nodes, projections, pathways, controller)
            if targets is not None:
                self._name_targets(targets)

    def __setstate__(self, state: dict[str, Any]) -> None:
        unset = {"execute_in_additional_optimizations": None, "full_sequence_mode": False}
        super().__setstate__(unset | state)

    def _name_targets(self, targets: Any) -> None:
        from ranvier.composition.learning_nodes import add_loss
        from ranvier.mechanisms.learning import LossMechanism

        for pair in _flattened(targets):
            self.trains_outputs = False
            if isinstance(pair, LossMechanism):
                add_loss(self, pair)
                continue
            if not isinstance(pair, tuple) or len(pair) != 2:
                wanted = "pairs of (node, TARGET) or (node, teacher), or LossMechanisms"
                raise checks.refuse(f"targets of {self!r}", wanted, pair)
            port, is_data = sending_port(pair[0]), isinstance(pair[1], str) and pair[1] == kw.TARGET
            teacher = None if is_data else sending_port(pair[1])
            if not self.holds(port):
                raise AutodiffCompositionError(
                    f"targets names {port!r}, which is not in {self!r}; add it to a pathway"
                )
            if teacher is not None and (teacher.width != port.width or not self.holds(teacher)):
                raise AutodiffCompositionError(
                    f"the teacher {teacher!r} must be in {self!r}, with the {port.width} units of "
                    f"{port!r}"
                )
            if any(o.port is port and o.teacher is not teacher for o in self.objectives):
                checks.warn(f"targets of {self!r} has two for {port!r}; only the first counts")
            self.add_objective(Objective(port, self.criterion, teacher))

    @property
    def optimizer(self) -> Rule:
        """The rule that updates the weights. Its state is in each context."""
        return self.rule

    @property
    def optimizer_type(self) -> str | Rule:
        """The optimizer, as it was given."""
        return self._optimizer_type

    @optimizer_type.setter
    def optimizer_type(self, spec: str | Rule) -> None:
        self.use_rule(spec)
        self._optimizer_type = spec
        # The rate that is set last holds, and a rule may bring one in or out of its formula.
        if self.rule.learning_rate is not None or "learning_rate" not in self.rule.asks:
            self.rates.pop(kw.DEFAULT_LEARNING_RATE, None)

    @property
    def loss_spec(self) -> Any:
        """The loss, as it was given."""
        return self.criterion.spec

    @loss_spec.setter
    def loss_spec(self, spec: object) -> None:
        self.use_loss(spec)

    @property
    def loss(self) -> Any:
        """The loss, as a function of (output, target) that gives a number."""
        return self.criterion.evaluate

    @property
    def torch_parameters(self) -> list[tuple[str, Any]]:
        """The named parameters of ``pytorch_representation``."""
        module = self.pytorch_representation
        return [] if module is None else list(module.named_parameters())

    @property
    def scales(self) -> Scales:
        """The ``synch_*`` and ``retain_*`` options that ``learn`` uses by default."""
        return Scales(*_SCALES(self))

    def infer_backpropagation_learning_pathways(
        self, execution_mode: ExecutionMode | None = None, context: object = None
    ) -> list[TargetNode]:
        """The target nodes, which ``nodes`` lists from now on. They are alike in all modes."""
        as_mode(execution_mode)
        self.lists_targets = True
        return self.target_nodes

    @property
    def _refreshes_losses(self) -> bool:
        return self.refresh_losses


def _flattened(targets: object) -> list[Any]:
    """The pairs and loss mechanisms in lists, sets and dicts of them."""
    if isinstance(targets, Mapping):
        return list(targets.items())
    if not isinstance(targets, list | set):
        return [targets]
    entries = sorted(targets, key=age) if isinstance(targets, set) else targets
    return [pair for entry in entries for pair in _flattened(entry)]
