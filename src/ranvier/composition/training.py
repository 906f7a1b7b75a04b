"""The method ``learn``: its arguments, and what each means."""

from __future__ import annotations

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import ported
from ranvier.component import ContextKey
from ranvier.composition import running, scoring
from ranvier.composition.arguments import (
    Clamp,
    Ending,
    Inputs,
    LearningRate,
    ResetWhen,
    RuntimeParams,
    Trials,
)
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.graph.scales import Scale
from ranvier.graph.scheduler import Scheduler
from ranvier.ir import Array
from ranvier.schedules import Schedule
from ranvier.training.adjustments import Node, When
from ranvier.training.arguments import AS_CONSTRUCTED
from ranvier.training.callbacks import Callback
from ranvier.training.progress import ShowProgress
from ranvier.training.reports import ReportOutput, ReportParams


@ported
def learn(
    self: Learner,
    inputs: Inputs = None,
    targets: Trials = None,
    num_trials: int | None = None,
    epochs: int | None = None,
    learning_rate: LearningRate = None,
    minibatch_size: int | str | None = None,
    optimizations_per_minibatch: int | None = None,
    patience: int | None = None,
    min_delta: float = 0,
    *,
    steps: int | None = None,
    randomize_minibatches: bool = False,
    sequence_length: int | None = None,
    sequence_starts: ArrayLike | None = None,
    sequences_per_minibatch: int | None = None,
    target_mask: Trials = None,
    rewards: ArrayLike | None = None,
    validation: Inputs = None,
    metrics: scoring.Metrics = None,
    probes: Mapping[str, tuple[Mechanism | OutputPort | str, object]] | None = None,
    check_every: int | None = None,
    restore_best: bool = False,
    schedule: str | Schedule | None = None,
    schedule_steps: int | None = None,
    max_grad_norm: float | None = None,
    execute_in_additional_optimizations: Mapping[Node, When] | None = None,
    batched_results: bool = False,
    clamp_input: Clamp = kw.SOFT_CLAMP,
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
    report_progress: ShowProgress = None,
    execution_mode: ExecutionMode | None = None,
    context: ContextKey = None,
) -> Array:
    """Train the network on some data, for a number of ``epochs`` or ``steps``.

    A step is one update of the weights. Each call goes on from the weights and the optimizer's
    state that the last one left. If that stopped within an epoch, a call on the same data finishes
    that epoch first. Afterwards, ``curves`` has the losses and metrics of the call.

    The ``synch_*`` and ``retain_*`` options default to the composition's own. For data that is read
    from torch a minibatch at a time, results, outputs and targets are kept only if the call asks
    for them.

    Args:
        inputs: An array with a row for each trial, or a dict of those by INPUT node. It may also be
            a dict with the keys "inputs", "targets" and "epochs"; a generator of such dicts, or a
            function of the trial number that returns one; or a torch ``Dataset`` or ``DataLoader``,
            of which each batch is a minibatch. In a list of dicts by node, each dict is a sequence,
            with one loss and one result at its end.
        targets: The desired outputs, as an array or a dict by node, unless the inputs hold them. A
            loss over classes also takes class labels.
        num_trials: The number of trials in an epoch. The data is repeated or cut to that length.
            None takes all of it.
        epochs: How many times to go through the data. None means once, or as often as ``steps``
            needs.
        learning_rate: The rate for this call, or a dict of rates by projection or its name, with
            ``DEFAULT_LEARNING_RATE`` as the key for all others. A projection's own rate outranks a
            single number. False freezes weights.
        minibatch_size: The number of trials in a step, or ``TRAINING_SET`` for all. Gradients flow
            back through time within a minibatch. None uses the composition's.
        optimizations_per_minibatch: How many steps to take on each minibatch. None uses the
            composition's.
        patience: Stop early once this many checks in a row have not improved on the best validation
            loss. With no validation data, it counts epochs and watches their training loss. None
            never stops early.
        min_delta: By how much a loss must fall to count as an improvement for ``patience``.
        steps: Stop after this many steps, even within an epoch.
        randomize_minibatches: Whether to shuffle the trials, or whole sequences, for each epoch.
        sequence_length: Splits the trials into sequences of this length. Integrators and feedback
            are reset before each sequence.
        sequence_starts: For sequences of unequal length, a flag for each trial that is True where a
            sequence starts.
        sequences_per_minibatch: In place of ``minibatch_size``, the number of whole sequences in a
            step. Each starts from the reset state.
        target_mask: A flag for each trial, or a dict of those by node. Trials where it is False
            run, but add nothing to the loss.
        rewards: For learning rules that take a reward: a number for each trial, or the node that
            computes it.
        validation: Held-out data to score at each check: a pair ``(inputs, targets)``, a dict of
            "inputs" and "targets", or torch data.
        metrics: What to compute on the validation data besides the loss, such as ``["accuracy"]``.
            See ``score``.
        probes: ``{name: (node, inputs)}``. Each check records the activity of that node on those
            inputs, in ``curves[name]``.
        check_every: The number of epochs between checks, or of steps if ``steps`` is given. None
            means 1.
        restore_best: Whether to end with the weights that had the lowest validation loss. With
            ``patience`` and no validation data, the training loss is used.
        schedule: The learning-rate schedule, which multiplies every rate at each step: "cosine",
            "linear", "warmup", "step", one from ``ranvier.schedules``, or a function of (step,
            steps).
        schedule_steps: The total steps of a schedule that spans several calls. With None, the
            schedule starts and ends with this call.
        max_grad_norm: Clip the gradients: scale all of them down together, so that their norm is at
            most this. None clips nothing.
        execute_in_additional_optimizations: With several steps on each minibatch, a dict that says
            in which of them a node runs: ``ALL``, ``FIRST``, ``LAST``, or a range of the additional
            steps, counted from 0, in which it runs besides the first.
        batched_results: Whether each minibatch is one entry of ``results``. The last of those is
            then returned.
        clamp_input: As in ``run``.
        synch_projection_matrices_with_torch: How often callbacks see new weights: after each
            ``TRIAL``, ``MINIBATCH`` or ``EPOCH``. With ``RUN`` or None, they show only once the
            call has ended. It applies in every execution mode.
        synch_node_variables_with_torch: The same, for the variables of mechanisms.
        synch_node_values_with_torch: The same, for the values of mechanisms.
        synch_results_with_torch: The same, for ``results``. None records no results at all.
        retain_torch_sample_values: Which outputs are kept in ``torch_sample_values``: those of
            every step for ``MINIBATCH``, of the last step of each ``EPOCH`` or ``RUN``, or none for
            None.
        retain_torch_targets: The same, for the targets in ``torch_targets``.
        retain_torch_losses: Which losses are kept in ``torch_losses``: that of every step for
            ``MINIBATCH``, the mean of each ``EPOCH`` or ``RUN``, or none for None.
        scheduler: As in ``run``.
        termination_processing: As in ``run``.
        runtime_params: As in ``run``.
        reset_stateful_functions_to: As in ``run``.
        reset_stateful_functions_when: As in ``run``.
        call_before_minibatch: A function to call before each minibatch. Every callback takes either
            no arguments or one named ``context``.
        call_after_minibatch: A function to call after each minibatch, once the weights are updated.
        call_before_trial: A function to call before each trial.
        call_after_trial: A function to call after each trial.
        call_before_pass: A function to call before each pass of the scheduler through the nodes.
        call_after_pass: A function to call after each pass.
        call_before_time_step: A function to call before each time step, in which a set of nodes
            runs together.
        call_after_time_step: A function to call after each time step.
        report_output: As in ``run``.
        report_params: As in ``run``.
        report_progress: Whether to show a progress bar. None shows one in a terminal or a notebook,
            once the call has taken half a second.
        execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All give
            the same numbers, up to rounding. None picks the fastest that can run the model.
        context: The context to run in, usually a name. Each context has its own weights, state and
            results, and a new name makes a new one. None is the default context.

    Returns:
        The output of the last trial, as (output ports, units).

    Raises:
        DivergenceError: The loss or a weight stopped being finite. The weights are those from
            before that step.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> x, y = [[1, 0], [0, 1]], [[2], [-3]]
        >>> last_output = net.learn(x, y, epochs=100, validation=([[1, 1]], [[-1]]))
        >>> net.predict(x).round(3).ravel()
        array([ 2., -3.])
        >>> net.curves["validation_loss"].shape
        (100,)
    """
    return running.call(locals(), learns=True)
