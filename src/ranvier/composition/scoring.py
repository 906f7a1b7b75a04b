"""The methods that try a composition on data, and change nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from ranvier.backends import ExecutionMode
from ranvier.component import Slot, State
from ranvier.component.rows import split_ports
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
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
    inputs: object = None,
    *,
    sequence_length: int | None = None,
    sequence_starts: object = None,
    runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
    execution_mode: ExecutionMode | None = None,
    context: object = None,
) -> Array:
    """The outputs that ``run`` would give now, as (trials, ports, width). Nothing changes.

    Args:
        inputs: The trials, as arrays, a dict by node, or a torch ``Dataset`` or ``DataLoader``.
        sequence_length: State is reset before every so many trials.
        sequence_starts: Or before the trials where this is True.
        runtime_params: Parameters for this call, as in ``run``.
        execution_mode: Where to compute. By default, in the fastest mode that can.
        context: Whose weights and state to start from.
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
    inputs: object = None,
    targets: object = None,
    metrics: Metrics = None,
    *,
    target_mask: object = None,
    sequence_length: int | None = None,
    sequence_starts: object = None,
    runtime_params: Mapping[Mechanism, Mapping[str, object]] | None = None,
    execution_mode: ExecutionMode | None = None,
    context: object = None,
) -> dict[str, float]:
    """The "loss" over all trials as one minibatch, and each metric, by name. Nothing changes.

    Args:
        inputs: The trials, as arrays, a dict by node, or a torch ``Dataset`` or ``DataLoader``.
        targets: Their targets, unless the inputs hold them.
        metrics: A list of "accuracy" and of NumPy functions of (output, target), which get arrays
            of (trials, width); or a dict of those by name.
        target_mask: The trials where this is False do not count.
        sequence_length: State is reset before every so many trials.
        sequence_starts: Or before the trials where this is True.
        runtime_params: Parameters for this call, as in ``run``.
        execution_mode: Where to compute. By default, in the fastest mode that can.
        context: Whose weights and state to start from.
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
