"""The composition in which every learnable projection learns by its gradient."""

import operator
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import Alias, cuda_device, ported
from ranvier.component import ContextKey, Fixed, Setting
from ranvier.composition import weights
from ranvier.composition.arguments import (
    Ending,
    LearningRate,
    LossLike,
    Nodes,
    Projections,
)
from ranvier.composition.composition import Composition
from ranvier.errors import AutodiffCompositionError
from ranvier.functions.losses import Loss
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.control import ControlMechanism
from ranvier.graph.learning import Objective
from ranvier.graph.pathways import PathwayLike
from ranvier.graph.ports import age
from ranvier.graph.projections import sending_port
from ranvier.graph.scales import Scale, Scales, as_scale
from ranvier.graph.targets import TargetNode
from ranvier.mechanisms.learning import LossMechanism
from ranvier.training.adjustments import Node, When, as_additional
from ranvier.training.arguments import as_mode
from ranvier.updates import Rule

if TYPE_CHECKING:
    import torch

_SCALES = operator.attrgetter(*Scales._fields)


class AutodiffComposition(Composition):
    """A composition that trains all learnable projections, nested ones too, by backpropagation.

    The loss is computed at each output port over the minibatch, and summed over the ports. It has
    all the methods of ``Composition``, such as ``learn``, ``run``, ``predict`` and ``score``.

    Args:
        pathways: A list of nodes to connect in a row, or a list of such lists. A projection or a
            matrix may stand between two nodes.
        optimizer_type: The optimizer: a ``Rule`` from ``ranvier.rules``, or the name of one, such
            as "sgd" or "adam".
        loss_spec: The loss: a member of ``Loss``, a NumPy function of (output, target), or a torch
            loss.
        targets: The nodes to train in place of the output nodes, as a list or a dict of pairs.
            ``(node, TARGET)`` takes its targets from the data, and ``(node, teacher)`` from the
            value of another node. An item may also be a ``LossMechanism``, which has a loss of its
            own.
        weight_decay: The L2 penalty: this multiple of the weights is added to their gradient.
        learning_rate: The rate of projections that have none of their own, or a dict of rates by
            projection or its name. False freezes weights. None uses the optimizer's own rate, or
            else 0.001.
        enable_learning: If False, its projections do not learn, and ``learn`` raises an error.
        nodes: Mechanisms or compositions to add without connecting them. An item may be a pair of a
            node and its required roles.
        projections: Projections to add, each with its sender and receiver. An item may be a pair
            ``(projection, FEEDBACK)``.
        minibatch_size: How many trials ``learn`` takes for each update, unless a call says
            otherwise. ``TRAINING_SET`` stands for all of them.
        optimizations_per_minibatch: How many updates ``learn`` makes on each minibatch, unless a
            call says otherwise.
        execute_in_additional_optimizations: The default for the argument of ``learn`` with this
            name.
        full_sequence_mode: Whether nodes that otherwise wait for the weight update, such as the
            store of a memory, run at each trial of a sequence.
        synch_projection_matrices_with_torch: How often callbacks see new weights during ``learn``:
            after each ``TRIAL``, ``MINIBATCH`` or ``EPOCH``. With ``RUN`` or None, they show only
            once the call has ended. It applies in every execution mode.
        synch_node_variables_with_torch: The same, for the variables of mechanisms.
        synch_node_values_with_torch: The same, for the values of mechanisms.
        synch_results_with_torch: The same, for ``results``. None records no results at all.
        retain_torch_sample_values: Which outputs are kept in ``torch_sample_values``: those of
            every step for ``MINIBATCH``, of the last step of each ``EPOCH`` or ``RUN``, or none for
            None.
        retain_torch_targets: The same, for the targets in ``torch_targets``.
        retain_torch_losses: Which losses are kept in ``torch_losses``: that of every step for
            ``MINIBATCH``, the mean of each ``EPOCH`` or ``RUN``, or none for None.
        refresh_losses: Whether each call of ``learn`` starts by emptying ``torch_losses``.
        force_no_retain_graph: Has no effect, since no autograd graph is ever retained.
        controller: A ``ControlMechanism`` that runs once before or after each trial.
        enable_controller: If False, the controller does not run. None means True.
        controller_mode: Whether the controller runs ``BEFORE`` or ``AFTER`` the trial.
        controller_condition: The controller runs only when this condition holds. None means always.
        controller_time_scale: The ``TimeScale`` at which the controller runs: each ``TIME_STEP``,
            ``PASS``, ``TRIAL`` or ``RUN``. None means each trial.
        retain_old_simulation_data: Whether to keep the output of each of the controller's
            simulations, in ``simulation_results``.
        termination_processing: The conditions that end a trial and a run, as a dict with the keys
            ``TimeScale.TRIAL`` and ``TimeScale.RUN``. By default, a trial ends once every node has
            run.
        device: The torch device that ``ExecutionMode.PyTorch`` runs on, such as "cuda:0". None
            means the CPU, unless one of the next two arguments is given.
        disable_cuda: An older way to choose the device. False uses a CUDA device if there is one.
        cuda_index: An older way to choose the device: the number of the CUDA device to use, if CUDA
            is available.
        disable_learning: The older opposite of ``enable_learning``. If True, ``learn`` runs with a
            warning and changes no weights.
        dtype: The precision of all computation: "float64" or "float32".
        seed: Fixes the random starting weights, the shuffling and the noise. With None, they differ
            from one composition to the next.
        name: Its name in messages, pictures and files. None makes one up.

    Examples:
        >>> import ranvier as rv
        >>> pixels = rv.ProcessingMechanism(input_shapes=2)
        >>> hidden = rv.ProcessingMechanism(input_shapes=8, function=rv.Tanh)
        >>> output = rv.ProcessingMechanism(function=rv.Logistic)
        >>> net = rv.AutodiffComposition(
        ...     [pixels, rv.XavierMatrix(), hidden, rv.XavierMatrix(), output],
        ...     optimizer_type="adam",
        ...     learning_rate=0.02,
        ...     seed=0,
        ... )
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
        >>> last_output = net.learn(x, y, epochs=1000)
        >>> net.predict(x[1:]).round().ravel()
        array([1., 1., 0.])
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
        pathways: PathwayLike | None = None,
        optimizer_type: str | Rule = "sgd",
        loss_spec: LossLike = Loss.MSE,
        targets: Collection[Any] | LossMechanism | None = None,
        weight_decay: float = 0.0,
        learning_rate: LearningRate = None,
        enable_learning: bool = True,
        *,
        nodes: Nodes = None,
        projections: Projections = None,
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
        device: "str | torch.device | None" = None,
        disable_cuda: bool | None = None,
        cuda_index: int | None = None,
        disable_learning: bool | None = None,
        dtype: DTypeLike = "float64",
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
        # A rule that has its own rate, or takes none, replaces the rate that was set before.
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
        self, execution_mode: ExecutionMode | None = None, context: ContextKey = None
    ) -> list[TargetNode]:
        """Return the target nodes, and list them in ``nodes`` from now on.

        ``learn`` does not need this call. The nodes are the same for every ``execution_mode`` and
        ``context``.
        """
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
