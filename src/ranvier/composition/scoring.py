"""The methods that try a composition on data, and change nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ranvier.backends import ExecutionMode
from ranvier.component import ContextKey, Slot, State
from ranvier.component.rows import split_ports
from ranvier.composition.arguments import (
    Inputs,
    RuntimeParams,
    Trials,
)
from ranvier.graph.learning import Learner
from ranvier.ir import Array
from ranvier.training import data, loaders
from ranvier.training.arguments import read_settings
from ranvier.training.checking import outputs_of, scoring_of
from ranvier.training.overrides import restoring_parameters
from ranvier.training.plan import Plan
from ranvier.training.runtime import runtime_of
from ranvier.training.scorer import figures, records_of
from ranvier.training.settings import Metric, Scoring, Settings

Metrics = str | Metric | Sequence[str | Metric] | Mapping[str, str | Metric] | None


def predict(
    self: Learner,
    inputs: Inputs = None,
    *,
    sequence_length: int | None = None,
    sequence_starts: ArrayLike | None = None,
    runtime_params: RuntimeParams = None,
    execution_mode: ExecutionMode | None = None,
    context: ContextKey = None,
) -> Array:
    """Return the outputs for some inputs, as ``run`` would give them now, and change nothing.

    Args:
        inputs: An array with a row for each trial, a dict of those by INPUT node, or a torch
            ``Dataset`` or ``DataLoader``.
        sequence_length: Splits the trials into sequences of this length. Integrators and feedback
            are reset before each sequence.
        sequence_starts: For sequences of unequal length, a flag for each trial that is True where a
            sequence starts.
        runtime_params: Parameter values for this call only, as ``{mechanism: {name: value}}``. A
            pair ``(value, condition)`` applies only while its condition holds.
        execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All give
            the same numbers, up to rounding. None picks the fastest that can run the model.
        context: The context whose weights and state are used. None is the default context.

    Returns:
        An array of (trials, output ports, units).

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> net.predict([[1, 2], [3, 4]]).tolist()
        [[[3.0]], [[7.0]]]
    """
    arguments, runtime = locals(), runtime_of(self)
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        given = data.packed(loaders.whole(inputs, has_targets=False), arguments)
        scoring = outputs_of(runtime.network, settings, given, "the data of predict()")
    plan, records = _compute(self, scoring, settings, context)
    return split_ports(records[plan.results], plan.network.output_widths)


def score(
    self: Learner,
    inputs: Inputs = None,
    targets: Trials = None,
    metrics: Metrics = None,
    *,
    target_mask: Trials = None,
    sequence_length: int | None = None,
    sequence_starts: ArrayLike | None = None,
    runtime_params: RuntimeParams = None,
    execution_mode: ExecutionMode | None = None,
    context: ContextKey = None,
) -> dict[str, float]:
    """Evaluate the loss and some metrics on a data set, and change nothing.

    Args:
        inputs: An array with a row for each trial, a dict of those by INPUT node, or a torch
            ``Dataset`` or ``DataLoader``.
        targets: The desired outputs, as an array or a dict by node, unless the inputs hold them.
        metrics: A list of metrics, or a dict of them by name. Each is "accuracy", or a NumPy
            function of (output, target) that gets two arrays of (trials, units), and returns one
            number or one for each trial.
        target_mask: A flag for each trial, or a dict of those by node. Trials where it is False
            run, but do not count.
        sequence_length: Splits the trials into sequences of this length. Integrators and feedback
            are reset before each sequence.
        sequence_starts: For sequences of unequal length, a flag for each trial that is True where a
            sequence starts.
        runtime_params: Parameter values for this call only, as ``{mechanism: {name: value}}``. A
            pair ``(value, condition)`` applies only while its condition holds.
        execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All give
            the same numbers, up to rounding. None picks the fastest that can run the model.
        context: The context whose weights and state are used. None is the default context.

    Returns:
        A dict with the "loss", taken over all trials as one minibatch, and each metric by name.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> def worst(output, target):
        ...     return abs(output - target).max()
        >>> net.score([[1, 2], [3, 4]], [[3], [5]], metrics=[worst])
        {'loss': 2.0, 'worst': 2.0}
    """
    arguments, runtime = locals(), runtime_of(self)
    packed: Any = data.packed(loaders.whole(inputs, has_targets=True), arguments)
    inputs, targets, _ = data.unpacked(packed, targets)
    given = (packed if data.is_packed(packed) else {}) | {"inputs": inputs, "targets": targets}
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        scoring = scoring_of(runtime.network, settings, given, metrics, "the data of score()")
    plan, records = _compute(self, scoring, settings, context)
    return {name: float(x[0]) for name, x in figures(plan, scoring, records).items()}


def _compute(
    net: Learner, scoring: Scoring, settings: Settings, context: Any
) -> tuple[Plan, Mapping[Slot, Array]]:
    runtime = runtime_of(net)
    # Looking at a context that does not exist yet must not make it.
    state = runtime.state_for(context, create=False) or State(context, net)
    plan = runtime.plan(scoring.request, settings.mode)
    return plan, records_of(plan, scoring.dataset, state, settings.given)
