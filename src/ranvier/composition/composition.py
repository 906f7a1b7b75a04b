"""The composition: a graph that runs, and learns along the pathways that are marked for it."""

from collections.abc import Mapping
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import Alias, ported
from ranvier.component import Component, Setting
from ranvier.composition import lessons
from ranvier.composition.files import Stored
from ranvier.composition.pictures import Drawn
from ranvier.composition.pytorch import Bridged
from ranvier.composition.sweeping import Swept
from ranvier.errors import DataError, SettingError
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.control import ControlMechanism
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import sending_port
from ranvier.ir import Array
from ranvier.training import columns, data, learning, running
from ranvier.training.columns import SEQUENCE_LENGTH, SEQUENCE_STARTS
from ranvier.training.hooks import Callback, Hooks, ReportOutput, ReportParams
from ranvier.training.learning import Regime
from ranvier.training.options import read_options
from ranvier.training.rates import call_rates
from ranvier.training.retention import Scale, Scales, as_scale
from ranvier.training.routine import repeatable

Ending = Mapping[TimeScale, Condition] | None

AS_CONSTRUCTED: Any = NotImplemented
"""The default of an option for which None has a meaning: use what the constructor was given."""


def _batch_size(what: str, value: object) -> int | str:
    return (
        kw.TRAINING_SET
        if isinstance(value, str) and value == kw.TRAINING_SET
        else checks.whole(what, value)
    )


class Composition(Stored, Drawn, Bridged, Swept):
    """Mechanisms, projections and other compositions that run together.

    ``pathways`` is one list of nodes or a list of such lists. ``seed`` fixes random starting
    weights, shuffling and noise. ``dtype`` is "float64" or "float32".
    """

    disable_learning = Alias()
    minibatch_size = Setting(_batch_size, is_code=False)
    optimizations_per_minibatch = Setting(checks.whole, is_code=False)

    @ported
    def __init__(
        self,
        pathways: object = None,
        nodes: object = None,
        projections: object = None,
        *,
        learning_rate: object = None,
        enable_learning: bool = True,
        minibatch_size: int | str = 1,
        optimizations_per_minibatch: int = 1,
        controller: ControlMechanism | None = None,
        enable_controller: bool | None = None,
        controller_mode: str = kw.AFTER,
        termination_processing: Ending = None,
        dtype: object = "float64",
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, "autodiff_composition" if self.trains_everything else "Composition")
        self.learning_rate, self.enable_learning = learning_rate, enable_learning
        self.minibatch_size, self.optimizations_per_minibatch = (
            minibatch_size,
            optimizations_per_minibatch,
        )
        self.enable_controller = True if enable_controller is None else enable_controller
        self.controller_mode, self.termination_processing = controller_mode, termination_processing
        self.dtype, self.seed = dtype, seed
        self._build(nodes, projections, pathways, controller)

    @property
    def termination_processing(self) -> Ending:
        """What ends a trial, as ``{TimeScale.TRIAL: condition}``, unless a call says otherwise."""
        return self.scheduler.termination_conds

    @termination_processing.setter
    def termination_processing(self, value: Ending) -> None:
        self.scheduler.termination_conds = value

    @repeatable
    @ported
    def run(
        self,
        inputs: object = None,
        num_trials: int | None = None,
        *,
        sequence_length: int | None = None,
        sequence_starts: object = None,
        initialize_cycle_values: Mapping[Mechanism, object] | None = None,
        log: bool = False,
        termination_processing: Ending = None,
        runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
        reset_stateful_functions_to: Mapping[Mechanism, object] | None = None,
        reset_stateful_functions_when: Condition | Mapping[Mechanism, Condition] | None = None,
        call_before_trial: Callback = None,
        call_after_trial: Callback = None,
        call_before_pass: Callback = None,
        call_after_pass: Callback = None,
        call_before_time_step: Callback = None,
        call_after_time_step: Callback = None,
        report_output: ReportOutput | bool = ReportOutput.OFF,
        report_params: ReportParams | bool = ReportParams.OFF,
        report_progress: object = None,
        execution_mode: ExecutionMode | None = None,
        context: object = None,
    ) -> Array:
        """Run trials, add them to ``results``, and give the last as (ports, width).

        ``inputs`` is a dict from nodes or ports to one trial or many, a function of the trial
        number that gives such a dict, or a generator of them. ``num_trials`` cycles through a dict.
        ``runtime_params`` sets parameters for this call: ``{node: {name: value}}``, where a value
        may be ``(value, condition)``. With no ``execution_mode``, the fastest that can is used.
        All state is reset every ``sequence_length`` trials, or where ``sequence_starts`` is True.
        ``initialize_cycle_values`` gives nodes in loops the values that they start the call with.
        ``log=True`` starts logging the value and the variable of every mechanism.
        """
        hooks = Hooks(
            None, None, call_before_trial, call_after_trial,
            call_before_pass, call_after_pass, call_before_time_step, call_after_time_step,
        )  # fmt: skip
        options = read_options(
            self,
            execution_mode=execution_mode,
            termination_processing=termination_processing,
            runtime_params=runtime_params,
            reset_stateful_functions_to=reset_stateful_functions_to,
            reset_stateful_functions_when=reset_stateful_functions_when,
            hooks=hooks,
            report_output=report_output,
            report_params=report_params,
            report_progress=report_progress,
            initialize_cycle_values=initialize_cycle_values,
        )
        if sequence_length is not None or sequence_starts is not None:
            beside = {SEQUENCE_LENGTH: sequence_length, SEQUENCE_STARTS: sequence_starts}
            inputs = data.packed(inputs, beside)
        if log is not False and checks.flag("log", log):
            options = options._replace(starts_logs=True)
        return running.run(self, inputs, num_trials, context, options)

    def __call__(self, *args: Any, **arguments: Any) -> Array:
        """The same as ``run``."""
        return self.run(*args, **arguments)

    @ported
    def execute(
        self,
        inputs: object = None,
        *,
        termination_processing: Ending = None,
        runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
        reset_stateful_functions_to: Mapping[Mechanism, object] | None = None,
        call_before_pass: Callback = None,
        call_after_pass: Callback = None,
        call_before_time_step: Callback = None,
        call_after_time_step: Callback = None,
        report_output: ReportOutput | bool = ReportOutput.OFF,
        report_params: ReportParams | bool = ReportParams.OFF,
        execution_mode: ExecutionMode | None = None,
        context: object = None,
    ) -> Array:
        """Run one trial as ``run`` does, but add nothing to ``results``."""
        within = (call_before_pass, call_after_pass, call_before_time_step, call_after_time_step)
        options = read_options(
            self,
            execution_mode=execution_mode,
            termination_processing=termination_processing,
            runtime_params=runtime_params,
            reset_stateful_functions_to=reset_stateful_functions_to,
            hooks=Hooks(None, None, None, None, *within),
            report_output=report_output,
            report_params=report_params,
        )
        return running.execute(self, inputs, context, options)

    @repeatable
    @ported
    def learn(
        self,
        inputs: object = None,
        targets: object = None,
        num_trials: int | None = None,
        epochs: int | None = None,
        learning_rate: object = None,
        minibatch_size: int | str | None = None,
        optimizations_per_minibatch: int | None = None,
        patience: int | None = None,
        min_delta: float = 0,
        *,
        steps: int | None = None,
        randomize_minibatches: bool = False,
        sequence_length: int | None = None,
        sequence_starts: object = None,
        target_mask: object = None,
        rewards: object = None,
        synch_projection_matrices_with_torch: Scale = AS_CONSTRUCTED,
        synch_node_variables_with_torch: Scale = AS_CONSTRUCTED,
        synch_node_values_with_torch: Scale = AS_CONSTRUCTED,
        synch_results_with_torch: Scale = AS_CONSTRUCTED,
        retain_torch_sample_values: Scale = AS_CONSTRUCTED,
        retain_torch_targets: Scale = AS_CONSTRUCTED,
        retain_torch_losses: Scale = AS_CONSTRUCTED,
        termination_processing: Ending = None,
        runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
        reset_stateful_functions_to: Mapping[Mechanism, object] | None = None,
        reset_stateful_functions_when: Condition | Mapping[Mechanism, Condition] | None = None,
        call_before_minibatch: Callback = None,
        call_after_minibatch: Callback = None,
        call_before_trial: Callback = None,
        call_after_trial: Callback = None,
        call_before_pass: Callback = None,
        call_after_pass: Callback = None,
        call_before_time_step: Callback = None,
        call_after_time_step: Callback = None,
        report_output: ReportOutput | bool = ReportOutput.OFF,
        report_params: ReportParams | bool = ReportParams.OFF,
        report_progress: object = None,
        execution_mode: ExecutionMode | None = None,
        context: object = None,
    ) -> Array:
        """Train for some ``epochs`` (one by default) or ``steps``, and give the last output.

        Data is ``inputs`` with ``targets``; a dict of "inputs", "targets" and "epochs"; a generator
        of such dicts; or a function of the trial number that gives one. ``learning_rate`` holds for
        this call, and may be a dict by projection. Training stops once the mean loss of
        ``patience`` epochs in a row has not beaten the best by more than ``min_delta``. If a call
        stops within an epoch, the next one on the same data goes on from there.

        Gradients flow through state within a minibatch. State is reset every ``sequence_length``
        trials, or where ``sequence_starts`` is True, and shuffling keeps such sequences whole.
        Trials where ``target_mask`` is False have no loss. ``rewards``, for local rules, is a
        number for each trial or a node that computes it.
        """
        hooks = Hooks(
            call_before_minibatch, call_after_minibatch, call_before_trial, call_after_trial,
            call_before_pass, call_after_pass, call_before_time_step, call_after_time_step,
        )  # fmt: skip
        options = read_options(
            self,
            execution_mode=execution_mode,
            termination_processing=termination_processing,
            runtime_params=runtime_params,
            reset_stateful_functions_to=reset_stateful_functions_to,
            reset_stateful_functions_when=reset_stateful_functions_when,
            hooks=hooks,
            report_output=report_output,
            report_params=report_params,
            report_progress=report_progress,
        )
        scales = (
            synch_projection_matrices_with_torch, synch_node_variables_with_torch,
            synch_node_values_with_torch, synch_results_with_torch,
            retain_torch_sample_values, retain_torch_targets, retain_torch_losses,
        )  # fmt: skip

        def regime_of(net: Composition) -> Regime:
            batch, repeats = minibatch_size, optimizations_per_minibatch
            # A nested composition's own settings hold, and this one's where it has none.
            if net is not self and batch is None and net.minibatch_size == 1:
                batch = self.minibatch_size
            if net is not self and repeats is None and net.optimizations_per_minibatch == 1:
                repeats = self.optimizations_per_minibatch
            return net._regime(
                net._scales(*scales),
                epochs=epochs,
                steps=steps,
                num_trials=num_trials,
                minibatch_size=batch,
                optimizations_per_minibatch=repeats,
                randomize_minibatches=randomize_minibatches,
                patience=patience,
                min_delta=min_delta,
                learning_rate=learning_rate,
                rewards=rewards,
            )

        regime = regime_of(self)
        given = (target_mask, None if regime.reward else rewards, sequence_starts, sequence_length)
        beside = dict(zip(columns.NAMES, given, strict=True))
        if not lessons.has_lessons(inputs):
            inputs = data.packed(inputs, beside)
            return learning.learn(self, inputs, targets, context, options, regime)
        if targets is not None:
            raise DataError(
                "with a training set for a nested composition, its targets go in that set"
            )
        assert isinstance(inputs, dict)
        return lessons.teach(self, inputs, beside, context, options, regime_of)

    def _regime(
        self,
        scales: Scales,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        num_trials: int | None = None,
        minibatch_size: int | str | None = None,
        optimizations_per_minibatch: int | None = None,
        randomize_minibatches: bool = False,
        patience: int | None = None,
        min_delta: float = 0,
        learning_rate: object = None,
        rewards: object = None,
    ) -> Regime:
        batch, repeats = self.minibatch_size, self.optimizations_per_minibatch
        if minibatch_size is not None:
            batch = _batch_size("minibatch_size", minibatch_size)
        if optimizations_per_minibatch is not None:
            repeats = checks.whole("optimizations_per_minibatch", optimizations_per_minibatch)
        if type(min_delta) is not int or min_delta:
            min_delta = checks.number("min_delta", min_delta, 0)
        if min_delta and patience is None:
            raise SettingError("min_delta has no effect without patience; give that too")
        return Regime(
            epochs=None if epochs is None else checks.whole("epochs", epochs),
            steps=None if steps is None else checks.whole("steps", steps),
            num_trials=None if num_trials is None else checks.whole("num_trials", num_trials),
            batch=batch,
            repeats=repeats,
            shuffles=checks.flag("randomize_minibatches", randomize_minibatches),
            patience=None if patience is None else checks.whole("patience", patience, 0),
            min_delta=float(min_delta),
            rates=call_rates(self.network, learning_rate),
            scales=scales,
            refreshes=self._refreshes_losses,
            reward=sending_port(rewards) if isinstance(rewards, Component) else None,
        )

    @property
    def scales(self) -> Scales:
        """The ``synch_*`` and ``retain_*`` options that ``learn`` uses by default."""
        return Scales()

    @property
    def _refreshes_losses(self) -> bool:
        return False

    def _scales(self, *given: object) -> Scales:
        scales = self.scales
        if checks.are_all(given, AS_CONSTRUCTED):
            return scales
        for name, value in zip(Scales._fields, given, strict=True):
            if value is not AS_CONSTRUCTED:
                scales = scales._replace(**{name: as_scale(name, value)})
        return scales

    @ported
    def reset(
        self,
        values: Mapping[Mechanism, object] | None = None,
        include_unspecified_nodes: bool = True,
        clear_results: bool = False,
        context: object = None,
    ) -> None:
        """Send integrators and feedback back to their start, or to ``values``. Weights stay."""
        starts = read_options(self, reset_stateful_functions_to=values).starts
        clears = checks.flag("clear_results", clear_results)
        resets_all = checks.flag("include_unspecified_nodes", include_unspecified_nodes)
        state = self.state_in(context, create=True)
        for mechanism in self.network.mechanisms if resets_all else starts:
            mechanism.reset(starts.get(mechanism), state)
        if clears:
            self.history(state).clear_results()
