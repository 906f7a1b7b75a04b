"""The search of a ``ParameterEstimationComposition``."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import optimize

from ranvier import checks
from ranvier.component import ContextKey
from ranvier.errors import SettingError
from ranvier.fitting.optimizers import Score
from ranvier.ir import Array

__all__ = ["PECOptimizationFunction"]

_EVOLUTION = "differential_evolution"


class Option:
    """A setting with ``get`` and ``set``, as a parameter has. It is the same in every context."""

    def __init__(self, value: Any, check: Callable[[Any], Any]) -> None:
        self._value, self._check = check(value), check

    def get(self, context: ContextKey = None) -> Any:
        """Its value."""
        return self._value

    def set(self, value: Any, context: ContextKey = None) -> None:
        """Give it another."""
        self._value = self._check(value)


class PECOptimizationFunction:
    """How a ``ParameterEstimationComposition`` searches.

    Args:
        method: "differential_evolution"; or Optuna's sampler, class of samplers, or study.
        optuna_kwargs: The arguments for such a class.
        objective_function: What to optimise, if the composition is given no objective or data.
        save_samples: Whether to keep each set of values that was tried, in ``saved_samples``.
        save_values: Whether to keep their scores, in ``saved_values``.
        max_iterations: The most generations of the evolution, or the number of Optuna's trials.
        direction: "maximize" or "minimize".
    """

    def __init__(
        self,
        method: Any,
        optuna_kwargs: Mapping[str, Any] | None = None,
        objective_function: Callable[[Array], float] | None = None,
        *,
        save_samples: bool | None = None,
        save_values: bool | None = None,
        max_iterations: int = 500,
        direction: str = "maximize",
    ) -> None:
        is_optuna = hasattr(method, "sample_relative") or hasattr(method, "ask")
        if not is_optuna and method not in (None, _EVOLUTION):
            raise checks.refuse("method", f"{_EVOLUTION!r}, or Optuna's sampler or study", method)
        if optuna_kwargs and not isinstance(method, type):
            raise SettingError("optuna_kwargs are for a class of samplers, which method is not")
        self.method, self.optuna_kwargs = method, dict(optuna_kwargs or {})
        self.objective_function = objective_function
        self.max_iterations = checks.whole("max_iterations", max_iterations)
        self.direction = checks.one_of("direction", direction, ("maximize", "minimize"))
        self.parameters = SimpleNamespace(
            save_samples=Option(bool(save_samples), partial(checks.flag, "save_samples")),
            save_values=Option(bool(save_values), partial(checks.flag, "save_values")),
        )
        self.fit_param_names: list[str] = []
        """The names of the estimates, in order."""
        self.saved_samples: list[Array] = []
        self.saved_values: list[float] = []

    def set_pec_objective_function(self, objective_function: Callable[[Array], float]) -> None:
        """Give it an ``objective_function``: one of an array (trials, estimates, outcomes)."""
        self.objective_function = checks.callback("objective_function", objective_function)

    def search(self, score: Score, bounds: Array, seed: int | None) -> tuple[list[float], float]:
        """The best values within some bounds, and their score.

        Args:
            score: From (sets of values, estimates) to a score for each set.
            bounds: (estimates, 2).
            seed: Fixes the search, unless a sampler has its own.
        """
        self.saved_samples, self.saved_values = [], []

        def saving(points: Array) -> Array:
            scores = score(points)
            self.saved_samples += [*points.copy()] if self.parameters.save_samples.get() else []
            self.saved_values += scores.tolist() if self.parameters.save_values.get() else []
            return scores

        if self.method != _EVOLUTION:
            return self._by_optuna(saving, bounds, seed)
        sign = -1 if self.direction == "maximize" else 1
        found = optimize.differential_evolution(
            lambda points: sign * saving(points.T),
            bounds,
            maxiter=self.max_iterations,
            seed=np.random.default_rng(seed),
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        return found.x.tolist(), float(sign * found.fun)

    def _by_optuna(
        self, score: Score, bounds: Array, seed: int | None
    ) -> tuple[list[float], float]:
        optuna, study = checks.optional_module("optuna", "a search by Optuna"), self.method
        if isinstance(study, type):
            study = study(**{"seed": None if seed is None else seed % 2**32, **self.optuna_kwargs})
        if not isinstance(study, optuna.Study):
            study = optuna.create_study(sampler=study, direction=self.direction)
        if (own := study.direction.name.lower()) != self.direction:
            checks.warn(f"the study will {own} the score, though direction is {self.direction!r}")
        ranges = [*zip(self.fit_param_names, *bounds.T.tolist(), strict=True)]
        study.optimize(
            lambda trial: score(np.array([[trial.suggest_float(*each) for each in ranges]]))[0],
            self.max_iterations,
        )
        return [study.best_params[name] for name in self.fit_param_names], study.best_value
