"""The composition: a graph that runs, and learns along the pathways that are marked for it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from numpy.typing import ArrayLike, DTypeLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import OLD_ATTRIBUTES, ported
from ranvier.component import ContextKey, Setting, Slot, State
from ranvier.composition import (
    editing,
    files,
    inspection,
    interfaces,
    pictures,
    pytorch,
    queries,
    running,
    scoring,
    simulating,
    sweeping,
    training,
)
from ranvier.composition.arguments import (
    Clamp,
    Ending,
    Inputs,
    LearningRate,
    Nodes,
    Projections,
    ResetWhen,
    RuntimeParams,
)
from ranvier.composition.inspection import Observable
from ranvier.composition.teaching import Teaching
from ranvier.errors import ArgumentError
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.control import ControlMechanism
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.pathways import PathwayLike
from ranvier.graph.scales import Scale
from ranvier.graph.scheduler import Scheduler
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import Request
from ranvier.training.arguments import AS_CONSTRUCTED
from ranvier.training.callbacks import Callback
from ranvier.training.history import History
from ranvier.training.overrides import reset_values
from ranvier.training.plan import Plan
from ranvier.training.progress import ShowProgress
from ranvier.training.reports import ReportOutput, ReportParams
from ranvier.training.runtime import Runtime
from ranvier.updates import Rule

if TYPE_CHECKING:
    from ranvier.composition.bridge.members import PytorchMechanismWrapper
    from ranvier.composition.bridge.module import PytorchCompositionWrapper

__all__ = ["Composition", "Ending"]

T = TypeVar("T")


_RECORDS = (
    "results", "learning_results", "value", "output_values",
    "torch_losses", "trial_losses", "torch_sample_values", "torch_targets", "curves",
)  # fmt: skip


class _OfRuntime(Generic[T]):
    """An attribute that the composition's runtime holds."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, composition: Composition | None, owner: type) -> T:
        return cast(T, self if composition is None else getattr(composition._runtime, self._name))

    def __set__(self, composition: Composition, value: T) -> None:
        setattr(composition._runtime, self._name, value)


class Composition(Teaching):
    """A network of mechanisms, projections and nested compositions, which can run and learn.

    Only projections that are on a learning pathway or have a ``learning_rule`` learn. To train all
    of them by gradient descent, use ``AutodiffComposition``.

    Args:
        pathways: A list of nodes to connect in a row, or a list of such lists. A projection or a
            matrix may stand between two nodes.
        nodes: Mechanisms or compositions to add without connecting them. An item may be a pair of a
            node and its required roles.
        projections: Projections to add, each with its sender and receiver. An item may be a pair
            ``(projection, FEEDBACK)``.
        learning_rate: The rate of projections that have none of their own, or a dict of rates by
            projection or its name. False freezes weights. None uses the optimizer's own rate, or
            else 0.05.
        enable_learning: If False, its projections do not learn, and ``learn`` raises an error.
        minibatch_size: How many trials ``learn`` takes for each update, unless a call says
            otherwise. ``TRAINING_SET`` stands for all of them.
        optimizations_per_minibatch: How many updates ``learn`` makes on each minibatch, unless a
            call says otherwise.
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
        reset_stateful_functions_when: When to reset the integrators of mechanisms that have no such
            condition of their own. None means never.
        disable_learning: The older opposite of ``enable_learning``. If True, ``learn`` runs with a
            warning and changes no weights.
        optimizer_type: The optimizer of its backpropagation pathways: a ``Rule`` from
            ``ranvier.rules``, or the name of one, such as "sgd" or "adam".
        dtype: The precision of all computation: "float64" or "float32".
        seed: Fixes the random starting weights, the shuffling and the noise. With None, they differ
            from one composition to the next.
        name: Its name in messages, pictures and files. None makes one up.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> model = rv.Composition([source, [[1.0], [10.0]], total])
        >>> model.run({source: [[1, 2], [3, 4]]})
        array([[43.]])
        >>> model.results.shape  # trials, output ports, units
        (2, 1, 1)
    """

    runs_when_disabled = Setting(checks.flag, is_code=False)
    """Whether ``learn`` runs while learning is off, as it does under ``disable_learning``."""
    device = _OfRuntime[str]("device")
    """Where PyTorch mode runs, such as "cpu" or "cuda:0"."""
    last_execution_mode = _OfRuntime[ExecutionMode | None]("last_mode")
    """The mode of the latest call."""

    observables = (*_RECORDS, pytorch.REPRESENTATION)
    results = Observable()
    """Each trial's output, as (trials, ports, width). It grows over calls."""
    learning_results = Observable()
    """The results of the latest epoch of learning."""
    value = Observable()
    """The output of the last trial, as (ports, width)."""
    output_values = Observable()
    """The output of the last trial, as a list of vectors."""
    torch_losses = Observable()
    """The retained losses, as (steps, 1). They grow over calls."""
    trial_losses = Observable()
    """The loss of each step of the latest epoch."""
    torch_sample_values = Observable()
    """The retained outputs of the trained ports: (minibatch, 1, 1, width) for each step."""
    torch_targets = Observable()
    """The targets of those outputs, in the same form."""
    curves = Observable()
    """The ``Curves`` of the latest call of ``learn``: its losses, metrics and probes by name."""
    pytorch_representation = Observable()
    """A module like ``to_torch()``'s, but the same one each time, until the graph changes.

    Reading this copies over whatever the composition has changed since it was last read.
    """

    last_saved_weights: Path | None = None
    """The file that ``save`` last wrote."""
    last_loaded_weights: Path | None = None
    """The file that ``load`` last read."""
    pytorch_composition_wrapper_type: type[PytorchCompositionWrapper] | None = None
    """A subclass may name the type of module that ``to_torch()`` gives."""
    pytorch_mechanism_wrapper_type: type[PytorchMechanismWrapper] | None = None
    """The type of module for each mechanism in it, unless the mechanism names its own."""

    is_nested = property(queries.is_nested)
    nodes_to_roles = property(queries.nodes_to_roles)
    required_node_roles = property(queries.required_node_roles)
    excluded_node_roles = property(queries.excluded_node_roles)
    processing_graph = property(queries.processing_graph)
    graph_processing = property(queries.graph_processing)
    feedback_projections = property(queries.feedback_projections)
    feedback_senders = property(queries.feedback_senders)
    feedback_receivers = property(queries.feedback_receivers)
    shadowing_dict = property(queries.shadowing_dict)
    external_input_ports = property(queries.external_input_ports)
    external_input_ports_of_all_input_nodes = external_input_ports
    external_input_shape = property(queries.external_input_shape)
    afferents = path_afferents = property(queries.afferents)
    efferents = property(queries.efferents)
    stateful_nodes = property(queries.stateful_nodes)
    input_values = external_input_values = property(inspection.get_input_values)
    input_CIM = property(interfaces.input_interface)  # noqa: N815
    output_CIM = property(interfaces.output_interface)  # noqa: N815
    input_CIM_ports = property(interfaces.input_port_map)  # noqa: N815
    output_CIM_ports = property(interfaces.output_port_map)  # noqa: N815
    get_input_values = inspection.get_input_values
    get_feedback_status = queries.get_feedback_status
    get_nested_input_nodes_at_all_levels = queries.get_nested_input_nodes_at_all_levels
    get_nested_output_nodes_at_all_levels = queries.get_nested_output_nodes_at_all_levels
    get_input_format = queries.get_input_format
    import_composition = editing.import_composition
    initialize = editing.initialize
    get_output_values = inspection.get_output_values
    get_results_by_nodes = inspection.get_results_by_nodes
    clear_losses = inspection.clear_losses
    plot_losses = inspection.plot_losses
    learn = training.learn
    predict = scoring.predict
    score = scoring.score
    simulate = simulating.simulate
    sweep = sweeping.sweep
    save = files.save
    load = files.load
    checkpoint = files.checkpoint
    show_graph = pictures.show_graph
    to_torch = pytorch.to_torch
    copy_weights_from_torch = pytorch.copy_weights_from_torch
    copy_torch_param_to_projection_matrix = pytorch.copy_torch_param_to_projection_matrix
    copy_projection_matrix_to_torch_param = pytorch.copy_projection_matrix_to_torch_param

    @ported
    def __init__(
        self,
        pathways: PathwayLike | None = None,
        nodes: Nodes = None,
        projections: Projections = None,
        *,
        learning_rate: LearningRate = None,
        enable_learning: bool = True,
        minibatch_size: int | str = 1,
        optimizations_per_minibatch: int = 1,
        controller: ControlMechanism | None = None,
        enable_controller: bool | None = None,
        controller_mode: str = kw.AFTER,
        controller_condition: Condition | None = None,
        controller_time_scale: TimeScale | None = None,
        retain_old_simulation_data: bool = False,
        termination_processing: Ending = None,
        reset_stateful_functions_when: Condition | None = None,
        disable_learning: bool | None = None,
        optimizer_type: str | Rule = "sgd",
        dtype: DTypeLike = "float64",
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, "autodiff_composition" if self.trains_everything else "Composition")
        self._runtime = Runtime(self)
        self.learning_rate, self.enable_learning = learning_rate, enable_learning
        self.controller_condition = controller_condition
        self.controller_time_scale = controller_time_scale
        self.retain_old_simulation_data = retain_old_simulation_data
        self.use_rule(optimizer_type)
        self.runs_when_disabled = False
        if disable_learning is not None:
            if not (self.enable_learning or disable_learning):
                raise ArgumentError(
                    f"{self!r} has both enable_learning and disable_learning off; give one"
                )
            self.disable_learning = disable_learning
        self.minibatch_size, self.optimizations_per_minibatch = (
            minibatch_size,
            optimizations_per_minibatch,
        )
        self.enable_controller = True if enable_controller is None else enable_controller
        self.controller_mode, self.termination_processing = controller_mode, termination_processing
        self.reset_stateful_functions_when = reset_stateful_functions_when
        self.dtype, self.seed = dtype, seed
        self._build(nodes, projections, pathways, controller)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: x for name, x in super().__getstate__().items() if name != pytorch.MIRRORS}
        is_own = self.recent is not None and self.recent.origin is self
        return {**state, "recent": self.recent if is_own else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"runs_when_disabled": False} | state)
        if self.recent is not None:
            Network(self).mark_used(self.recent)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in OLD_ATTRIBUTES:
                return getattr(self, OLD_ATTRIBUTES[name])
            return super().__getattr__(name)

    @property
    def disable_learning(self) -> bool:
        """The opposite of ``enable_learning``."""
        return not self.enable_learning

    @disable_learning.setter
    def disable_learning(self, value: bool) -> None:
        self.runs_when_disabled = checks.flag("disable_learning", value)
        self.enable_learning = not value

    @property
    def default_execution_id(self) -> str:
        """The name of the default context."""
        return self.name

    @property
    def termination_processing(self) -> Ending:
        """What ends a trial and a run, by ``TimeScale``, unless a call says otherwise."""
        return self.scheduler.termination_conds

    @termination_processing.setter
    def termination_processing(self, value: Ending) -> None:
        self.scheduler.termination_conds = value

    @ported
    def run(
        self,
        inputs: Inputs = None,
        num_trials: int | None = None,
        *,
        sequence_length: int | None = None,
        sequence_starts: ArrayLike | None = None,
        initialize_cycle_values: Mapping[Mechanism, object] | None = None,
        log: bool = False,
        clamp_input: Clamp = kw.SOFT_CLAMP,
        batched_results: bool = False,
        synch_projection_matrices_with_torch: Scale = AS_CONSTRUCTED,
        synch_node_variables_with_torch: Scale = AS_CONSTRUCTED,
        synch_node_values_with_torch: Scale = AS_CONSTRUCTED,
        synch_results_with_torch: Scale = AS_CONSTRUCTED,
        retain_torch_sample_values: Scale = AS_CONSTRUCTED,
        retain_torch_targets: Scale = AS_CONSTRUCTED,
        retain_torch_losses: Scale = AS_CONSTRUCTED,
        scheduler: Scheduler | None = None,
        termination_processing: Ending = None,
        runtime_params: RuntimeParams = None,
        reset_stateful_functions_to: Mapping[Mechanism, object] | None = None,
        reset_stateful_functions_when: ResetWhen = None,
        call_before_trial: Callback = None,
        call_after_trial: Callback = None,
        call_before_pass: Callback = None,
        call_after_pass: Callback = None,
        call_before_time_step: Callback = None,
        call_after_time_step: Callback = None,
        report_output: ReportOutput | bool = ReportOutput.OFF,
        report_params: ReportParams | bool = ReportParams.OFF,
        report_progress: ShowProgress = None,
        execution_mode: ExecutionMode | None = None,
        context: ContextKey = None,
    ) -> Array:
        """Run the network on some trials, without learning, and add their outputs to ``results``.

        Integrators and feedback go on from where the last call left them. To get the outputs of all
        trials and change nothing, use ``predict``.

        Args:
            inputs: A dict from INPUT nodes, their ports or their names to one trial or a list of
                trials. With one INPUT node, the array alone will do. It may also be a function of
                the trial number that returns such a dict, a generator or a list of such dicts, or a
                torch ``Dataset`` or ``DataLoader``. A node that is left out gets its default
                variable.
            num_trials: How many trials to run. Arrays are repeated or cut to that length. None runs
                all of the inputs once, or one trial of a function.
            sequence_length: Splits the trials into sequences of this length. Integrators and
                feedback are reset before each sequence.
            sequence_starts: For sequences of unequal length, a flag for each trial that is True
                where a sequence starts.
            initialize_cycle_values: ``{mechanism: value}``: what mechanisms in loops send before
                they first run in this call.
            log: Whether to start logging the value and the variable of every mechanism. They go on
                logging after the call.
            clamp_input: How INPUT nodes take their input, for all or in a dict by node.
                ``SOFT_CLAMP`` adds it to what projections bring, ``HARD_CLAMP`` puts it in their
                place, ``PULSE_CLAMP`` gives it only to a trial's first execution, and ``NO_CLAMP``
                leaves it out.
            batched_results: Whether each entry of ``results`` gets a leading axis, as a minibatch
                of one trial.
            synch_projection_matrices_with_torch: Has no effect here: during a run, callbacks always
                see the latest values. See ``learn``.
            synch_node_variables_with_torch: The same.
            synch_node_values_with_torch: The same.
            synch_results_with_torch: None adds nothing to ``results``. Any other scale records
                every trial.
            retain_torch_sample_values: Only ``learn`` keeps these, so anything but None gives a
                warning.
            retain_torch_targets: The same.
            retain_torch_losses: The same.
            scheduler: A ``Scheduler`` to use in place of the composition's own, for this call.
            termination_processing: The conditions that end a trial and the run, as a dict with the
                keys ``TimeScale.TRIAL`` and ``TimeScale.RUN``. None uses the scheduler's.
            runtime_params: Parameter values for this call only, as ``{mechanism: {name: value}}``.
                A pair ``(value, condition)`` applies only while its condition holds.
            reset_stateful_functions_to: ``{mechanism: value}``: the values that integrators are
                reset to. A mechanism with no reset condition is reset once, before the first trial.
            reset_stateful_functions_when: When to reset integrators: one condition for the
                mechanisms that have none of their own, or a dict by mechanism, which overrides
                their own.
            call_before_trial: A function to call before each trial. Every callback takes either no
                arguments or one named ``context``.
            call_after_trial: A function to call after each trial.
            call_before_pass: A function to call before each pass of the scheduler through the
                nodes.
            call_after_pass: A function to call after each pass.
            call_before_time_step: A function to call before each time step, in which a set of nodes
                runs together.
            call_after_time_step: A function to call after each time step.
            report_output: What to print after each trial: the inputs and outputs for True or
                ``ReportOutput.TERSE``, every node for ``FULL``, or what each node's
                ``reportOutputPref`` asks for with ``USE_PREFS``.
            report_params: Which parameters to print with each node: those under control for
                ``ReportParams.MODULATED``, or all for True or ``ALL``.
            report_progress: Whether to show a progress bar. None shows one in a terminal or a
                notebook, once the call has taken half a second.
            execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All
                give the same numbers, up to rounding. None picks the fastest that can run the
                model.
            context: The context to run in, usually a name. Each context has its own weights, state
                and results, and a new name makes a new one. None is the default context.

        Returns:
            The output of the last trial, as (output ports, units).

        Examples:
            >>> import ranvier as rv
            >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
            >>> total = rv.ProcessingMechanism(name="total")
            >>> model = rv.Composition([source, total])
            >>> model.run({source: [[1, 2], [3, 4]]}, num_trials=3)
            array([[3.]])
            >>> model.results.ravel()
            array([3., 7., 3.])
        """
        return running.call(locals(), learns=False)

    def __call__(self, *args: Any, **arguments: Any) -> Array:
        """Call ``run`` with the same arguments."""
        return self.run(*args, **arguments)

    @ported
    def execute(
        self,
        inputs: Inputs = None,
        *,
        clamp_input: Clamp = kw.SOFT_CLAMP,
        scheduler: Scheduler | None = None,
        termination_processing: Ending = None,
        runtime_params: RuntimeParams = None,
        reset_stateful_functions_to: Mapping[Mechanism, object] | None = None,
        call_before_pass: Callback = None,
        call_after_pass: Callback = None,
        call_before_time_step: Callback = None,
        call_after_time_step: Callback = None,
        report_output: ReportOutput | bool = ReportOutput.OFF,
        report_params: ReportParams | bool = ReportParams.OFF,
        execution_mode: ExecutionMode | None = None,
        context: ContextKey = None,
    ) -> Array:
        """Run one trial and return its output, as ``run`` does, but add nothing to ``results``.

        Args:
            inputs: One trial, as a dict by INPUT node. With one such node, the array alone will do.
            clamp_input: As in ``run``.
            scheduler: As in ``run``.
            termination_processing: As in ``run``.
            runtime_params: As in ``run``.
            reset_stateful_functions_to: As in ``run``.
            call_before_pass: As in ``run``.
            call_after_pass: As in ``run``.
            call_before_time_step: As in ``run``.
            call_after_time_step: As in ``run``.
            report_output: As in ``run``.
            report_params: As in ``run``.
            execution_mode: As in ``run``.
            context: As in ``run``.
        """
        return running.execute(locals())

    @ported
    def reset(
        self,
        values: Mapping[Mechanism, object] | None = None,
        include_unspecified_nodes: bool = True,
        clear_results: bool = False,
        context: ContextKey = None,
    ) -> None:
        """Reset integrators and feedback to their starting values. Weights stay as they are.

        Args:
            values: ``{mechanism: value}``, for mechanisms that should start from other values.
            include_unspecified_nodes: If False, only the mechanisms in ``values`` are reset.
            clear_results: Whether to empty ``results`` too.
            context: The context to use. None is the one that was used most recently.
        """
        starts = reset_values(self._runtime.network, values)
        clears = checks.flag("clear_results", clear_results)
        resets_all = checks.flag("include_unspecified_nodes", include_unspecified_nodes)
        state = self.state_in(context, create=True)
        for mechanism in self._runtime.network.mechanisms if resets_all else starts:
            mechanism.reset(starts.get(mechanism), state)
        if clears:
            self._runtime.history(state).clear_results()

    # What members and states ask of the composition that holds them.

    def state_for(self, context: ContextKey, *, create: bool) -> State | None:
        """The state that a ``context=`` argument selects."""
        return self._runtime.state_for(context, create=create)

    def state_in(self, context: ContextKey = None, *, create: bool = False) -> State:
        """The state that a ``context=`` selects: by default, the one most recently used."""
        if context is None:
            return self.recent or self._runtime.select(None)
        return self.state_for(context, create=create) or super().state_in(context)

    def all_states(self) -> Iterator[State]:
        """The state of each context."""
        return self._runtime.all_states()

    def starting_value(self, slot: Slot, state: State) -> Array:
        """The value of a ``slot`` that has not been written yet in a ``state``."""
        return self._runtime.starting_value(slot, state)

    def modulated_value(self, slot: Slot, state: State) -> Array:
        """The value of the parameter in a ``slot``, under the control signals of a ``state``."""
        return self._runtime.modulated_value(slot, state)

    def observe(self, name: str, state: State) -> Any:
        """A parameter, something on record, or a context's module."""
        if name == pytorch.REPRESENTATION:
            return pytorch.representation(self, state)
        if name in _RECORDS:
            return inspection.observe(self, name, state)
        return super().observe(name, state)

    def use_rule(self, spec: object) -> None:
        """Change the optimizer. One of another formula starts afresh, in every context."""
        old = self.rule
        super().use_rule(spec)
        if self.rule.formula != old.formula:
            self._runtime.forget_optimizer()

    # Internals that a release offered by accident, and that therefore stay.

    network = _OfRuntime[Network]("network")
    states = _OfRuntime[dict[Hashable, State]]("states")
    default_state = _OfRuntime[State]("default_state")

    def select(self, context: ContextKey) -> State:
        """The state for a call, which is new if the context is."""
        return self._runtime.select(context)

    def adopt(self, state: State) -> None:
        """Make a state the default one."""
        self._runtime.adopt(state)

    def history(self, state: State) -> History:
        """What this composition has on record in a state."""
        return self._runtime.history(state)

    def plan(self, request: Request, mode: ExecutionMode | None) -> Plan:
        """The compiled form of a request."""
        return self._runtime.plan(request, mode)
