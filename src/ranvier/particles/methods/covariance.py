"""CMA-ES, from the ``cmaes`` package."""

import copy
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Setting
from ranvier.errors import DivergenceError
from ranvier.ir import Array
from ranvier.particles.methods.base import Arrays, Method, Random, Told, deviation_of, drift
from ranvier.particles.population import Population

MOST_WEIGHTS_FOR_FULL = 200
"""With more, the covariance is diagonal by default: a full one costs their cube for each sample."""

# What the package's strategies learn. They offer only pickle, so a checkpoint holds these instead.
_LEARNT = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g")
_LARGEST = 1e30  # The package asserts that every weight is below 1e32.


class CMAES(Method):
    """Adapt the mean, step size and covariance of a normal law. It needs the ``cma`` extra.

    The law starts at the population's mean, with the deviation ``sigma`` or else the population's
    spread. A ``diagonal`` covariance learns no correlations, but its cost is linear.
    """

    least_size, copies = 4, 6
    diagonal = Setting(checks.flag, is_code=False)

    def __init__(
        self,
        population: Population,
        *,
        sigma: float | None = None,
        diagonal: bool | None = None,
        seed: int | None = None,
    ) -> None:
        width = population.weights.shape[1] if isinstance(population, Population) else 0
        self.diagonal = width > MOST_WEIGHTS_FOR_FULL if diagonal is None else diagonal
        self._first_sigma = sigma
        super().__init__(population, seed)

    @property
    def center(self) -> Any:
        """The member at the mean of the law. Under noise it is a safer pick than ``best``."""
        template = self._like.template
        return template.member(self._standing.arrays["_mean"].astype(template.start.dtype))

    def _bytes_needed(self, rows: Array) -> int:
        size, width = rows.shape
        # The package forms two outer products for each member at once.
        return 8 * (self.copies * rows.size + (0 if self.diagonal else (2 * size + 8) * width**2))

    def _start(self, rows: Array) -> Arrays:
        package = checks.optional_module("cmaes", "CMAES")
        kind = package.SepCMA if self.diagonal and rows.shape[1] > 1 else package.CMA
        sigma, mean = deviation_of(self, rows, self._first_sigma), rows.mean(axis=0, dtype=float)
        checks.number(f"the largest weight for {self!r}", np.abs(mean).max(), 0, _LARGEST)
        self._blank = kind(mean, sigma, population_size=len(rows))
        return _learnt(self._blank)

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, tuple[Any, Array, Array]]:
        strategy = object.__new__(type(self._blank))
        vars(strategy).update(vars(self._blank))
        vars(strategy).update({k: a.copy() if a.ndim else a.item() for k, a in state.items()})
        strategy.reseed_rng(int(random.integers(2**32)))
        samples = np.array([strategy.ask() for _ in range(self._size)])
        if not (np.abs(samples) < _LARGEST).all():
            raise DivergenceError(
                f"{self!r} has taken its weights beyond {_LARGEST:g}, so the fitness seems to have "
                "no minimum; the best so far is kept",
                self.generation + 1,
            )
        rows = samples.astype(self._like.template.start.dtype)
        return rows, (strategy, samples, rows.mean(axis=0))

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        if not np.isfinite(told.fitness).any():
            return state  # There is no order to learn from.
        asked, samples, mean_asked = told.note
        strategy = object.__new__(type(asked))
        vars(strategy).update({name: copy.copy(value) for name, value in vars(asked).items()})
        strategy.tell(list(zip(samples, told.fitness, strict=True)))
        learnt = _learnt(strategy)
        return learnt | {"_mean": learnt["_mean"] + drift(told, mean_asked)}


def _learnt(strategy: Any) -> Arrays:
    return {
        name: np.array(getattr(strategy, name), int if name == "_g" else float) for name in _LEARNT
    }
