"""A composition that trains a grid of itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from ranvier.compatibility import current_arguments
from ranvier.composition.building import Built
from ranvier.errors import ArgumentError, DataError
from ranvier.training import columns, data
from ranvier.training.hooks import Hooks
from ranvier.training.options import read_options
from ranvier.training.retention import Scales, as_scale

if TYPE_CHECKING:
    from ranvier.composition.runs import Sweep

_REGIME = (
    "epochs", "steps", "num_trials", "minibatch_size", "optimizations_per_minibatch",
    "randomize_minibatches", "patience", "min_delta", "rewards",
)  # fmt: skip
_OPTIONS = (
    "execution_mode", "termination_processing", "runtime_params", "report_progress",
    "reset_stateful_functions_to", "reset_stateful_functions_when",
)  # fmt: skip
_LOSSES = "retain_torch_losses"
_TAKEN = tuple(dict.fromkeys((*_REGIME, *_OPTIONS, *columns.NAMES, _LOSSES)))
_OWN = ("seeds", "learning_rate", "weight_decay", "parameters", "executor", "context")
_WATCHING = {
    *(f"call_{name}" for name in Hooks._fields),
    "report_output",
    "report_params",
    *Scales._fields,
} - {_LOSSES}


class Swept(Built):
    """A composition that trains a grid of itself."""

    def sweep(
        self,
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
        from ranvier.composition.runs import Sweep
        from ranvier.parallel import check_executor, job
        from ranvier.parallel.grid import read_grid, split_rates

        for name in _WATCHING.intersection(options):
            raise ArgumentError(
                f"sweep() does not take {name}=, as nothing watches a member's trials; "
                "give it to learn() on a member"
            )
        options |= {} if learning_rate is None else {"learning_rate": learning_rate}
        options = current_arguments(f"{type(self).__name__}.sweep()", options, (*_TAKEN, *_OWN))
        check_executor(executor)
        if callable(inputs) or data.as_stream(inputs):
            raise DataError("members share one data set, so it cannot be a function or a generator")

        def chosen(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: options[name] for name in names if name in options}

        learner = cast(Any, self)  # Composition, which inherits this, reads the options of learn.
        scales = learner.scales
        if _LOSSES in options:
            scales = scales._replace(retain_torch_losses=as_scale(_LOSSES, options[_LOSSES]))
        rates, swept = split_rates(self.network, options.get("learning_rate"))
        regime = learner._regime(scales, learning_rate=rates, **chosen(_REGIME))
        beside = chosen(columns.NAMES) | ({"rewards": None} if regime.reward else {})
        (course,) = regime.courses(self, data.packed(inputs, beside), targets)
        grid = read_grid(self.network, rates, swept, weight_decay, parameters, seeds)
        checked = read_options(self, **chosen(_OPTIONS))
        return Sweep(*job.sweep(self, context, grid, course, checked, regime, executor))
