"""PsyNeuLink's front for fitting a composition, or for tuning it to an objective."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import ContextKey
from ranvier.composition import Composition
from ranvier.composition.simulating import recorded_ports
from ranvier.errors import CompositionError, DataError, NotFoundError, SettingError
from ranvier.fitting.estimation_search import Option, PECOptimizationFunction
from ranvier.fitting.model import Design, Model, copied_model, design_for, read_parameters
from ranvier.fitting.problem import Problem
from ranvier.fitting.table import Table, as_list
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.shapes import trials_by_port
from ranvier.ir import Array
from ranvier.parallel import Workers
from ranvier.training.runtime import runtime_of

__all__ = ["ParameterEstimationComposition", "ParameterEstimationCompositionError"]

ParameterEstimationCompositionError = CompositionError

Key = tuple[str, Mechanism]
"""The name of a parameter, and the mechanism that has it."""

_MODES = {"LLVM": ExecutionMode.LLVMRun, "Python": ExecutionMode.Python, None: None}

# PsyNeuLink's further options, at the only value that is offered, and what to use for the others.
_FIXED = {
    "distributed": (False, "fitting.fit(executor=client)"),
    "distributed_options": (None, "fitting.fit(executor=client)"),
    "noise_stream_policy": ("independent", "one noisy node that projects to the others"),
    "fit_method": (None, "fitting.fit(by=column)"),
    "hierarchical_options": (None, "fitting.fit(by=column)"),
    "likelihood_estimator": ("kde", "the simulated likelihood"),
    "likelihood_estimator_kwargs": (None, "the simulated likelihood"),
    "controller": (None, "a model that has the controller"),
}


class _Scorer(NamedTuple):
    """The trials of one call, and the score of some estimates from the repeats after a first."""

    model: Model
    design: Design
    score: Callable[[Array, int], float]


class ParameterEstimationComposition:
    """Estimates parameters of a model from data, or tunes them to an objective. See also ``fit``.

    Args:
        parameters: For each ``(name, mechanism)``, values whose least and greatest are its bounds.
        outcome_variables: The output ports or mechanisms that are scored.
        optimization_function: A ``PECOptimizationFunction``, or its method. Without one, only
            ``log_likelihood`` works.
        model: The composition. In its place, ``nodes`` may hold it, or ``nodes`` and ``pathways``
            may describe it.
        data: A frame or an array with a row for each trial, and a column for each outcome.
        likelihood_include_mask: Which trials count in the likelihood. All are simulated.
        data_categorical_dims: The numbers of the columns that hold choices, or a flag for each. By
            default, they are a frame's categorical columns.
        objective_function: In place of data, a function of an array (trials, estimates, outcomes).
        num_estimates: How often each trial is simulated for one score.
        num_trials_per_estimate: How many trials an objective sees. By default, all inputs.
        initial_seed: Fixes the noise and the search.
        same_seed_for_all_parameter_combinations: False gives each score noise of its own.
        depends_on: For some keys of ``parameters``, a column of the data. Each of its levels gets
            its own estimate.
        name: What it is called in messages.
        **description: In place of ``model``, arguments for ``Composition``, such as ``pathways``.
    """

    def __init__(
        self,
        parameters: Mapping[Key, Sequence[float]],
        outcome_variables: Any,
        optimization_function: Any = None,
        model: Composition | None = None,
        data: Any = None,
        likelihood_include_mask: Sequence[bool] | None = None,
        data_categorical_dims: Sequence[int] | Sequence[bool] | None = None,
        objective_function: Callable[[Array], float] | None = None,
        num_estimates: int = 1,
        num_trials_per_estimate: int | None = None,
        initial_seed: int | None = None,
        same_seed_for_all_parameter_combinations: bool | None = None,
        depends_on: Mapping[Key, str] | None = None,
        name: str = "ParameterEstimationComposition",
        **description: Any,
    ) -> None:
        self.name, self.data = name, data
        for option, (offered, instead) in _FIXED.items():
            if description.pop(option, offered) != offered:
                raise SettingError(f"{option} of {self!r} must be {offered!r}; use {instead}")
        self.model = _model(model, description)
        search = optimization_function
        if not isinstance(search, PECOptimizationFunction):
            search = PECOptimizationFunction(search)
        objective = objective_function or search.objective_function
        search.objective_function = checks.callback("objective_function", objective)
        if data is None and search.method is None:
            raise TypeError(f"{self!r} has no data to score, so it needs an optimization_function")
        if data is not None and objective is not None:
            raise CompositionError(f"{self!r} needs either data or an objective_function, not both")
        self.num_estimates = checks.whole("num_estimates", num_estimates)
        self.num_trials_per_estimate = num_trials_per_estimate
        self.initial_seed = checks.seed("initial_seed", initial_seed)
        shares_noise = same_seed_for_all_parameter_combinations
        self._renews_noise = shares_noise is not None and not checks.flag(
            "same_seed_for_all_parameter_combinations", shares_noise
        )
        try:
            self.outcome_variables = recorded_ports(self.model, as_list(outcome_variables))
        except DataError as error:
            raise NotFoundError(f"among the outcome_variables of {self!r}: {error}") from None
        self.fit_parameters, self.depends_on = dict(parameters), dict(depends_on or {})
        self._arguments: dict[str, Any] = {
            "parameters": {_handle(key): _bounds(key, x) for key, x in parameters.items()},
            "depends_on": {_handle(key): column for key, column in self.depends_on.items()},
        }
        self._table = self._read_data(data_categorical_dims, likelihood_include_mask)
        self._free = read_parameters(
            runtime_of(self.model).network,
            self._table,
            self._arguments["parameters"],
            self._arguments["depends_on"],
        )
        self._names = {
            free.name_at(code): f"{owner.name}.{name}{free.name_at(code)[len(free.name) :]}"
            for free, (name, owner) in zip(self._free, parameters, strict=True)
            for code in range(len(free.levels.labels) if free.levels else 1)
        }
        search.fit_param_names = [*self._names.values()]
        mode = Option("LLVM", lambda value: checks.one_of("comp_execution_mode", value, _MODES))
        options = SimpleNamespace(comp_execution_mode=mode)
        self.optimization_function: PECOptimizationFunction = search
        self.controller = SimpleNamespace(function=search, parameters=options)
        """Holds the search as ``function``, and ``parameters.comp_execution_mode``."""
        self.optimized_parameter_values: dict[str, float] = {}
        """What the latest ``run`` found, by ``mechanism.parameter`` or ``...[level]``."""
        self.optimal_value: float | None = None
        """Their log likelihood, or their objective."""
        self.results: Array = np.empty(0)
        """The outcomes of one simulation with them, as (trials, outcomes)."""

    def __repr__(self) -> str:
        return f"ParameterEstimationComposition {self.name!r}"

    @property
    def objective_function(self) -> Callable[[Array], float] | None:
        """What is optimised if there is no data."""
        return self.optimization_function.objective_function

    def _read_data(self, categorical: Any, mask: object) -> Table | None:
        """Note which columns stand for which ports, and which rows count."""
        import pandas

        if self.data is None:
            if self.depends_on or not checks.are_none([categorical, mask]):
                raise SettingError(
                    "depends_on, data_categorical_dims and likelihood_include_mask describe data, "
                    f"but {self!r} has none"
                )
            return None
        table = Table(pandas.DataFrame(self.data))
        columns = [name for name in table.frame.columns if name not in self.depends_on.values()]
        widths = [port.width for port in self.outcome_variables]
        if len(columns) != sum(widths):
            raise DataError(
                f"the outcome variables of {self!r} send {sum(widths)} numbers, but its data has "
                f"the columns {columns}; give one for each, apart from those in depends_on"
            )
        if self.num_trials_per_estimate not in (None, len(table)):
            raise SettingError(f"num_trials_per_estimate must be the data's {len(table)} trials")
        if categorical is None:
            categorical = [table.frame[name].dtype == "category" for name in columns]
        chosen = np.arange(len(columns))[np.array(categorical)] if len(categorical) else []
        names = iter(columns)
        self._arguments |= {
            "outcomes": {p: [*itertools.islice(names, p.width)] for p in self.outcome_variables},
            "categorical": [columns[at] for at in chosen],
        }
        self._counts = np.ones(len(table), bool) if mask is None else np.array(mask)
        if self._counts.dtype != bool or self._counts.shape != (len(table),):
            raise checks.refuse("likelihood_include_mask", f"{len(table)} of True or False", mask)
        return table

    def _scorer(self, inputs: Any, context: ContextKey) -> _Scorer:
        if isinstance(inputs, Mapping) and [*inputs] in ([self.model], [self]):
            inputs = _by_port(self.model, *inputs.values())
        mode = _MODES[self.controller.parameters.comp_execution_mode.get()]
        count, objective = self.num_estimates, self.objective_function
        arguments = self._arguments | {"seed": self.initial_seed, "repeats": count}
        arguments |= {"execution_mode": mode, "context": context}
        if (self._table is None) == (objective is None):
            raise CompositionError(f"{self!r} needs either data or an objective_function, not both")
        if self._table is not None:
            problem = Problem(self.model, self._table, inputs, arguments)

            def likelihood(values: Array, first: int) -> float:
                return float(problem.trial_scores(0, values, count, first)[self._counts].sum())

            return _Scorer(problem.model, problem.groups[0].design, likelihood)
        assert objective is not None
        ports = self.outcome_variables
        model, dataset = copied_model(self.model, inputs, ports, self._free, arguments)
        model = model._replace(width=model.simulator.width_for(count))
        trials = checks.whole(
            "num_trials_per_estimate", self.num_trials_per_estimate or dataset.size
        )
        design = design_for(self._free, dataset, np.arange(trials) % dataset.size)

        def score(values: Array, first: int) -> float:
            outcomes = model.simulate(design, values, range(first, first + count))
            return checks.number(f"the objective of {self!r}", objective(outcomes.swapaxes(0, 1)))

        return _Scorer(model, design, score)

    def run(self, inputs: Any = None, *, context: ContextKey = None) -> Array:
        """Search for the best parameters, and give ``results``. The model does not change.

        Args:
            inputs: The model's inputs, as its ``run`` takes them, or in a dict under the model.
            context: The context of the model that each simulation starts from.
        """
        search = self.optimization_function
        if search.method is None:
            raise CompositionError(f"{self!r} cannot run without an optimization_function")
        model, design, score = self._scorer(inputs, context)
        firsts = itertools.count(0, self.num_estimates * self._renews_noise)
        with Workers(score) as workers:

            def scores(points: Array) -> Array:
                tasks = [*zip(points, firsts, strict=False)]
                if self._table is None:  # A user's objective may not be safe on threads.
                    return np.array([score(*task) for task in tasks])
                return np.array(workers.map(lambda shared, task: shared(*task), tasks))

            values, self.optimal_value = search.search(scores, design.bounds, self.initial_seed)
        self.optimized_parameter_values = dict(zip(self._names.values(), values, strict=True))
        outcomes = model.simulate(design, np.array(values), range(1))
        self.results = np.asarray(outcomes[0, design.conditions])
        return self.results

    def log_likelihood(
        self,
        *values: float,
        inputs: Any = None,
        return_sim_data: bool = False,
        context: ContextKey = None,
    ) -> float | tuple[float, Array]:
        """The log likelihood of the data under some values of the parameters.

        Args:
            values: One for each of ``controller.function.fit_param_names``.
            inputs: As for ``run``.
            return_sim_data: Whether to give the outcomes too, as (trials, estimates, outcomes).
            context: As for ``run``.
        """
        if self._table is None:
            raise CompositionError(f"{self!r} has no data, and so no likelihood")
        if (numbers := checks.finite_array("the values", values)).shape != (len(self._names),):
            raise checks.refuse("the values", f"one for each of {[*self._names.values()]}", values)
        model, design, score = self._scorer(inputs, context)
        if not return_sim_data:
            return score(numbers, 0)
        outcomes = model.simulate(design, numbers, range(self.num_estimates))
        return score(numbers, 0), outcomes[:, design.conditions].swapaxes(0, 1)


def _model(model: Composition | None, description: Mapping[str, Any]) -> Composition:
    if (model is None) == (not description):
        raise SettingError(
            "a ParameterEstimationComposition needs either model=, or nodes= or pathways=, but it "
            f"got {[*description]} and {'no' if model is None else 'a'} model"
        )
    if model is not None:
        return model
    given = next(iter(description.values()))
    (first, *rest) = given if isinstance(given, list | tuple) and given else [given]
    is_whole = isinstance(first, Composition) and not rest and len(description) == 1
    return first if is_whole else Composition(**description)


def _by_port(model: Composition, trials: Any) -> Any:
    """Inputs in which each trial has an item for each of a model's input ports."""
    ports = runtime_of(model).network.input_ports
    tables = trials_by_port(f"the inputs for {model!r}", trials, [port.width for port in ports])
    return dict(zip(ports, tables, strict=True))


def _handle(key: Key) -> object:
    """The parameter of a mechanism, or of its function, that a key names."""
    match key:
        case (str(name), Mechanism() as mechanism):
            for owner in (mechanism, *mechanism.functions()):
                if name in owner.specs:
                    return owner.handle(name)
            raise NotFoundError(f"{mechanism!r} has no parameter {name!r} to estimate")
    raise checks.refuse("each key of parameters", 'a pair such as ("rate", mechanism)', key)


def _bounds(key: Key, values: Any) -> tuple[float, float]:
    array = checks.finite_array(f"the values of {key}", [*values])
    return array.min(), array.max()
