"""The method ``learn``: its arguments, and what each means."""

from __future__ import annotations

from collections.abc import Mapping

from ranvier import keywords as kw
from ranvier.backends import ExecutionMode
from ranvier.compatibility import ported
from ranvier.composition import running, scoring
from ranvier.composition.arguments import Clamp, Ending
from ranvier.graph.conditions import Condition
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
from ranvier.training.reports import ReportOutput, ReportParams


@ported
def learn(
    self: Learner,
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
    sequences_per_minibatch: int | None = None,
    target_mask: object = None,
    rewards: object = None,
    validation: object = None,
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

    If a call stops within an epoch, the next one on the same data goes on from there. The
    ``clamp_input``, ``runtime_params``, ``reset_*``, ``termination_processing``, ``report_*``,
    ``scheduler``, ``execution_mode`` and ``context`` are those of ``run``. Each ``call_*`` is
    called at that point, each ``synch_*`` says how often those callbacks see new values, and each
    ``retain_*`` how often a record is kept.

    Args:
        inputs: Arrays or a dict by node; a dict of "inputs", "targets" and "epochs"; a
            generator of such dicts, or a function of the trial number that gives one; or a
            torch ``Dataset`` or ``DataLoader``, of which each batch is a minibatch. In a list
            of dicts, each is a sequence, with one loss and one result at its end.
        targets: Arrays or a dict by node, unless the inputs hold them.
        num_trials: The trials in an epoch, for which the data is cycled through.
        epochs: How often to go through the data.
        learning_rate: The rate for this call, or a dict of rates by projection.
        minibatch_size: The trials in a step. Gradients flow through state within it.
        optimizations_per_minibatch: How many steps each minibatch gets.
        patience: Stop once so many checks in a row have not beaten the best validation loss.
            With no validation data, it counts epochs and follows their training loss.
        min_delta: By how much a loss must be lower to beat another.
        steps: Stop after so many steps.
        randomize_minibatches: Shuffle the trials, or whole sequences, for each epoch.
        sequence_length: State is reset before every so many trials.
        sequence_starts: Or before the trials where this is True.
        sequences_per_minibatch: So many whole sequences make a minibatch, and run side by side.
        target_mask: The trials where this is False have no loss.
        rewards: For local rules: a number for each trial, or a node that computes it.
        validation: Data to ``score`` at each check: (inputs, targets), a dict, or torch data.
        metrics: What else to compute on it, as in ``score``.
        probes: By name, pairs of (node, inputs). Each check records that node's activity.
        check_every: The epochs between checks (one by default), or with ``steps``, the steps.
        restore_best: End with the weights that had the lowest loss that patience follows.
        schedule: What multiplies every rate at each step: "cosine", "linear", "warmup",
            "step", one from ``ranvier.schedules``, or a function of (step, steps).
        schedule_steps: The length of a schedule that spans several calls.
        max_grad_norm: Scale all gradients down together, so that their norm is at most this.
        execute_in_additional_optimizations: By node, the steps of a minibatch in which it
            runs: ``ALL``, ``FIRST``, ``LAST``, or the first and a range of the additional ones.
        batched_results: Make each minibatch one entry of ``results``, and give the last.
    """
    return running.call(locals(), learns=True)
