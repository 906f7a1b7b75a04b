"""The method that trains a grid of a composition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ranvier.compatibility import current_arguments
from ranvier.errors import ArgumentError
from ranvier.graph.learning import Learner
from ranvier.graph.scales import Scales
from ranvier.training import columns, data, loaders
from ranvier.training.arguments import check_trainable, read_settings
from ranvier.training.callbacks import CALLBACK_NAMES
from ranvier.training.overrides import restoring_parameters
from ranvier.training.runtime import runtime_of
from ranvier.training.sources import read_sources

if TYPE_CHECKING:
    from ranvier.composition.results import Sweep

_OWN = ("seeds", "learning_rate", "weight_decay", "parameters", "executor", "context")
_OF_LEARN = (
    "epochs", "steps", "num_trials", "minibatch_size", "optimizations_per_minibatch",
    "randomize_minibatches", "patience", "min_delta", "execution_mode", "termination_processing",
    "runtime_params", "report_progress", "reset_stateful_functions_to",
    "reset_stateful_functions_when", "retain_torch_losses", *columns.NAMES,
    "sequences_per_minibatch", "validation", "metrics", "probes", "check_every", "restore_best",
    "schedule", "schedule_steps", "max_grad_norm",
)  # fmt: skip
_WATCHING = {*CALLBACK_NAMES, "report_output", "report_params", *Scales._fields} - {*_OF_LEARN}


def sweep(
    self: Learner,
    inputs: object = None,
    targets: object = None,
    *,
    seeds: object = None,
    learning_rate: object = None,
    weight_decay: object = None,
    parameters: Mapping[Any, object] | None = None,
    executor: object = None,
    context: object = None,
    **options: Any,
) -> Sweep:
    """Train a copy of this composition for every combination of some values, compiled once.

    ``seeds``, ``learning_rate`` and ``weight_decay`` take lists; the rate also takes a dict of
    lists by projection. ``parameters`` is a dict of lists. Each key is a parameter, such as
    ``layer.function.gain``; its name, "layer.gain"; or a tuple of those that move together.
    ``options`` are those of ``learn``, such as ``epochs``, but none that watch single trials.

    Each member equals a copy that was given its values and then learned alone. One that
    diverges is marked, and the rest go on. ``executor`` is None for threads, or a Dask client.
    """
    from ranvier.composition.results import Sweep
    from ranvier.parallel import check_executor, job
    from ranvier.parallel.grid import read_grid, split_rates

    for name in _WATCHING.intersection(options):
        raise ArgumentError(
            f"sweep() does not take {name}=, as nothing watches a member's trials; "
            "give it to learn() on a member"
        )
    options |= {} if learning_rate is None else {"learning_rate": learning_rate}
    options = current_arguments(f"{type(self).__name__}.sweep()", options, (*_OF_LEARN, *_OWN))
    check_executor(executor)
    inputs = loaders.fixed(inputs, "members share one data set")
    runtime = runtime_of(self)
    rates, swept = split_rates(runtime.network, options.get("learning_rate"))
    with restoring_parameters(runtime.network, options, always=True):
        settings = read_settings(runtime, options | {"learning_rate": rates}, learns=True)
        check_trainable(runtime.network, settings)
        source, _ = read_sources(runtime, data.packed(inputs, options), targets, settings)
        grid = read_grid(runtime.network, rates, swept, weight_decay, parameters, seeds)
        return Sweep(*job.sweep(self, context, grid, source, settings, executor))
