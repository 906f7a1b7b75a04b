"""From the arguments of ``run``, ``execute`` and ``learn`` to calls of the engine."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier.component import ContextKey
from ranvier.component.rows import by_port
from ranvier.errors import DataError
from ranvier.graph.learning import Learner
from ranvier.graph.scales import Scales
from ranvier.ir import Array
from ranvier.keywords import VALUE
from ranvier.training import cache, data, listed, loaders
from ranvier.training.arguments import AS_CONSTRUCTED, read_settings, with_training
from ranvier.training.callbacks import NO_CALLBACKS
from ranvier.training.calls import Call, checked_call
from ranvier.training.columns import SEQUENCE_LENGTH, SEQUENCE_STARTS
from ranvier.training.overrides import restoring_parameters
from ranvier.training.runtime import Runtime, runtime_of
from ranvier.training.settings import Arguments

_INHERITED = ("minibatch_size", "optimizations_per_minibatch")


def call(arguments: dict[str, Any], *, learns: bool) -> Array:
    """Run or learn, given all the arguments of that method by name."""
    runtime, context = runtime_of(arguments.pop("self")), arguments.pop("context")
    inputs, targets = arguments.pop("inputs"), arguments.pop("targets", None)
    count = arguments["num_trials"]
    if not learns and isinstance(count, int | np.integer) and count is not False and count == 0:
        return _no_trials(runtime, inputs, context, arguments)
    key = cache.key_of(runtime, arguments)
    if (checked := cache.recall(runtime, key, inputs, targets, learns=learns)) is None:
        if learns and isinstance(inputs, dict) and any(map(data.is_packed, inputs.values())):
            with restoring_parameters(runtime.network, arguments):
                calls = _nested_calls(runtime, inputs, targets, arguments)
            state = runtime.select(context)
            # A callback of one may edit the graph, so the later ones look at it again.
            return [each._replace(loop=None).make(state) for each in calls][-1]
        given = inputs
        if listed.is_listed(inputs):
            if learns and not any(map(data.is_packed, inputs)):
                given, arguments = listed.for_learning(runtime.network, inputs, targets, arguments)
                targets = None
            else:
                given = iter(inputs)
        is_repeatable = given is inputs
        given = loaders.in_memory(given, has_targets=learns)
        if learns and (loaders.is_dataset(given) or loaders.is_loader(given)):
            arguments = loaders.for_learning(given, arguments, AS_CONSTRUCTED)
        with restoring_parameters(runtime.network, arguments):
            settings = read_settings(runtime, arguments, learns=learns)
            checked = checked_call(runtime, data.packed(given, arguments), targets, settings)
        # A constructor's dict of nodes may be edited in place, which no key would show.
        if is_repeatable and not settings.occasional:
            cache.remember(checked, key, inputs, targets)
    if learns:
        runtime.latest_rates = checked.settings.rates
    output = checked.make(context)
    if checked.settings.batches_results:
        history = runtime.history(runtime.select(context))
        output = history.results()[slice(*history.batches[-1])].copy()
    return output


def _no_trials(
    runtime: Runtime, inputs: object, context: ContextKey, arguments: dict[str, Any]
) -> Array:
    """Check a call that is to run nothing, and give the outputs as they are."""
    arguments = {**arguments, "num_trials": 1}
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        if isinstance(inputs, dict):
            checked_call(runtime, data.packed(inputs, arguments), None, settings)
    state = runtime.select(context)
    return by_port([port.observe(VALUE, state) for port in runtime.network.output_ports])


def execute(arguments: dict[str, Any]) -> Array:
    """Run one trial and record no result, given all the arguments of that method by name."""
    runtime, inputs = runtime_of(arguments["self"]), arguments["inputs"]
    data.require_fixed(inputs, "execute() takes the data of one trial")
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        scales = Scales(synch_results_with_torch=None)
        settings = settings._replace(scales=scales, progress=False, is_run=False)
        checked = checked_call(runtime, inputs, None, settings)
        if (trials := checked.first.trials) != 1:
            raise DataError(f"execute() takes one trial, but the inputs have {trials}; use run()")
    return checked.make(arguments["context"])


def _nested_calls(
    outer: Runtime, inputs: Mapping[object, Any], targets: object, arguments: Arguments
) -> list[Call]:
    """Train each nested composition on its own set, then run the outer one on all the inputs."""
    if targets is not None:
        raise DataError("with a training set for a nested composition, its targets go in that set")
    running = read_settings(outer, arguments)
    calls, plain, sequences = [], {}, {}
    for key, given in inputs.items():
        if not data.is_packed(given):
            plain[key] = given
            continue
        nested = _nested(outer, key)
        # A nested composition's own settings hold, and the outer one's where it has none.
        unset = (name for name in _INHERITED if arguments[name] is None)
        inherited = {n: getattr(outer.graph, n) for n in unset if getattr(nested.graph, n) == 1}
        settings = with_training(running, nested.network, {**arguments, **inherited})
        calls.append(checked_call(nested, data.packed(given, arguments), None, settings))
        plain[nested.graph] = given["inputs"]
        if (starts := calls[-1].first.dataset.starts) is not None:
            sequences[starts.tobytes()] = starts
    if len(sequences) > 1:
        raise DataError(
            f"the training sets in {outer.graph!r} run together afterwards, so they need the same "
            f"{SEQUENCE_LENGTH} or {SEQUENCE_STARTS}; train each composition in a call of its own"
        )
    closing = data.packed(plain, {SEQUENCE_STARTS: next(iter(sequences.values()), None)})
    last = checked_call(
        outer, closing, None, running._replace(callbacks=NO_CALLBACKS, num_trials=None)
    )
    return [*calls, last]


def _nested(outer: Runtime, key: object) -> Runtime:
    nested = data.member_for(outer.network, key)
    if not isinstance(nested, Learner) or nested is outer.graph or not outer.graph.holds(nested):
        raise DataError(
            f"a training set is for a composition nested in {outer.graph!r}, which {nested!r} "
            "is not"
        )
    return runtime_of(nested)
