"""CMA-ES, from the ``cmaes`` package."""

import copy
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Setting
from ranvier.errors import DivergenceError
from ranvier.ir import Array
from ranvier.particles.bounds import BoundsLike
from ranvier.particles.methods.base import Arrays, Method, Random, Told, deviation_of, drift
from ranvier.particles.population import Population

MOST_WEIGHTS_FOR_FULL = 200
"""With more, the covariance is diagonal by default: a full one costs their cube for each sample."""

# What the package's strategies learn. They offer only pickle, so a checkpoint holds these instead.
_LEARNT = ("_mean", "_sigma", "_C", "_p_sigma", "_pc", "_g")
_LARGEST = 1e30  # The package asserts that every weight is below 1e32.
_LEAST_VARIANCE = 1e-12  # As a share of the largest.


class CMAES(Method):
    """The covariance matrix adaptation evolution strategy (CMA-ES). It needs the ``cma`` extra.

    Candidates come from a normal distribution, which starts at the population's mean, and whose
    mean, step size and covariance adapt. The other arguments are those of ``Method``.

    Args:
        sigma: The standard deviation to start with. None is the population's spread.
        diagonal: Whether the covariance is diagonal, which learns no correlations but has a linear
            cost. None makes it so for more than 200 weights.
    """

    least_size, copies = 4, 6
    diagonal = Setting(checks.flag, is_code=False)

    def __init__(
        self,
        population: Population,
        *,
        sigma: float | None = None,
        diagonal: bool | None = None,
        bounds: BoundsLike | None = None,
        seed: int | None = None,
    ) -> None:
        width = population.weights.shape[1] if isinstance(population, Population) else 0
        self.diagonal = width > MOST_WEIGHTS_FOR_FULL if diagonal is None else diagonal
        self._first_sigma = sigma
        super().__init__(population, seed, bounds)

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

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, tuple[Any, Array]]:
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
        return rows, (strategy, samples)

    def _finalists(self, state: Arrays) -> Array:
        return np.vstack(
            [state["_mean"], super()._finalists(state)], dtype=self._like.template.start.dtype
        )

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        if not np.isfinite(told.fitness).any():
            return state  # There is no order to learn from.
        asked, samples = told.note
        strategy = object.__new__(type(asked))
        vars(strategy).update({name: copy.copy(value) for name, value in vars(asked).items()})
        moves = told.rows - samples.astype(told.rows.dtype)
        common = drift(moves) if moves.any() else moves[0]
        # The law learns from the points that were scored, apart from what moved them all.
        is_changed = np.isfinite(moves).all(axis=1) & (moves != common).any(axis=1)
        # The worse half narrows the law, which only the law's own draws may do.
        is_changed &= told.fitness <= np.median(told.fitness)
        if is_changed.any():
            samples = samples.copy()
            samples[is_changed] = _within_reach(state, told.rows[is_changed] - common)
        strategy.tell(list(zip(samples, told.fitness, strict=True)))
        learnt = _learnt(strategy)
        if is_changed.any():
            # At a bound the variance would shrink until rounding made the covariance singular.
            variances = learnt["_C"]
            identity = np.eye(len(variances)) if variances.ndim == 2 else 1.0
            learnt["_C"] = variances + _LEAST_VARIANCE * variances.max() * identity
        return learnt | {"_mean": self._bounded(learnt["_mean"] + common)}


def _within_reach(state: Arrays, points: Array) -> Array:
    """Points that the law did not draw, brought no farther out than its own draws lie.

    The limit is that of Hansen, "Injecting external solutions into CMA-ES" (2011).
    """
    steps, width = points - state["_mean"], points.shape[1]
    variances, axes = (state["_C"], None) if state["_C"].ndim == 1 else np.linalg.eigh(state["_C"])
    along = steps if axes is None else steps @ axes
    lengths = np.sqrt((along**2 / np.maximum(variances, 1e-30)).sum(axis=1)) / state["_sigma"]
    limit = np.sqrt(width) + 2 * width / (width + 2)
    reached: Array = state["_mean"] + steps * (limit / np.maximum(lengths, limit))[:, None]
    return reached


def _learnt(strategy: Any) -> Arrays:
    return {
        name: np.array(getattr(strategy, name), int if name == "_g" else float) for name in _LEARNT
    }
