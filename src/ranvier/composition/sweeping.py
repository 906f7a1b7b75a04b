"""The method that trains a grid of a composition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ranvier.compatibility import current_arguments
from ranvier.component import ContextKey
from ranvier.composition.arguments import (
    Inputs,
    Trials,
)
from ranvier.errors import ArgumentError
from ranvier.graph.learning import Learner
from ranvier.graph.scales import Scales
from ranvier.parallel import DaskClient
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
    inputs: Inputs = None,
    targets: Trials = None,
    *,
    seeds: object = None,
    learning_rate: object = None,
    weight_decay: object = None,
    parameters: Mapping[Any, object] | None = None,
    executor: DaskClient = None,
    context: ContextKey = None,
    **options: Any,
) -> Sweep:
    """Train a copy of the network for every combination of some seeds and hyperparameters.

    Each copy, or member, ends as if it had been given its values and had learned alone. A member
    that diverges is marked, and the rest go on. The composition itself does not change.

    Args:
        inputs: The training data, as for ``learn``, but not a function, a generator or a
            ``DataLoader``.
        targets: The desired outputs, as for ``learn``.
        seeds: A list or a range of seeds, for the starting weights, the shuffling and the noise.
            None keeps the composition's seed.
        learning_rate: A list of rates, or a dict of lists by projection. A single number holds for
            all members.
        weight_decay: A list of weight decays, or one for all members.
        parameters: Lists of values by parameter. A key is a parameter, such as
            ``layer.function.gain``; its name, such as "layer.gain"; or a tuple of those, which take
            each value together.
        executor: None to use this machine's threads, or a ``distributed.Client`` to use a Dask
            cluster.
        context: The context that each member starts from. None is the default context.
        **options: Arguments of ``learn``, such as ``epochs``, ``minibatch_size``, ``validation``
            and ``schedule``. Callbacks, printed reports, and the ``synch_*`` and ``retain_*``
            options other than ``retain_torch_losses`` are refused.

    Returns:
        A ``Sweep``, with each member's losses and curves. Its items are the trained compositions.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> runs = net.sweep([[1, 0], [0, 1]], [[2], [-3]], learning_rate=[0.001, 0.1], epochs=20)
        >>> runs.epoch_losses.shape
        (2, 20)
        >>> runs.settings(runs.best)
        {'learning_rate': 0.1}
    """
    from ranvier.composition.results import Sweep
    from ranvier.parallel import check_executor, sweeping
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
        return Sweep(*sweeping.sweep(self, context, grid, source, settings, executor))
