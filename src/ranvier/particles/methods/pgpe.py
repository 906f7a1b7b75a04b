"""Policy gradients with parameter-based exploration."""

from typing import Any

import numpy as np

from ranvier.ir import Array
from ranvier.particles.bounds import BoundsLike
from ranvier.particles.methods.base import Arrays, Method, Random, Told, deviation_of, drift, within
from ranvier.particles.population import Population

_MOST_SIGMA_CHANGE = 0.2


def utilities(fitness: Array) -> Array:
    """Ranks from 0.5 for the best to -0.5 for the worst. Equals share one, and teach nothing."""
    _, groups, counts = np.unique(fitness, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(counts) - (counts + 1) / 2)[groups]
    return 0.5 - ranks / (len(fitness) - 1)


class PGPE(Method):
    """Policy gradients with parameter-based exploration (PGPE), an evolution strategy.

    It follows the gradient of the expected rank under a normal distribution, which starts at the
    population's mean and has one deviation for each weight. Candidates are mirrored pairs around
    ``center``; with an odd size, the last is the centre. The other arguments are those of
    ``Method``.

    Args:
        learning_rate: The rate of the centre. Its steps are in units of the deviation, so they
            shrink as that does.
        sigma_learning_rate: The rate of the deviations' logarithms. 0 keeps them fixed.
        momentum: The share of its last step that the centre takes again, from 0 to 1.
        sigma: The standard deviation to start with. None is the population's spread.
    """

    least_size, copies = 4, 3
    learning_rate = within(0)
    sigma_learning_rate = within(0)
    momentum = within(0, 1)

    def __init__(
        self,
        population: Population,
        *,
        learning_rate: float = 1.0,
        sigma_learning_rate: float = 0.5,
        momentum: float = 0.7,
        sigma: float | None = None,
        bounds: BoundsLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.learning_rate, self.sigma_learning_rate = learning_rate, sigma_learning_rate
        self.momentum, self._first_sigma = momentum, sigma
        super().__init__(population, seed, bounds)

    @property
    def center(self) -> Any:
        """The member at the mean of the law. Under noise it is a safer pick than ``best``."""
        return self._like.template.member(self._standing.arrays["center"])

    def _start(self, rows: Array) -> Arrays:
        center = self._bounded(rows.mean(axis=0))
        sigma = np.full_like(center, deviation_of(self, rows, self._first_sigma))
        return {"center": center, "sigma": sigma, "speed": np.zeros_like(center)}

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, tuple[Array, Array]]:
        center = state["center"]
        noise = random.standard_normal((self._size // 2, len(center)), center.dtype)
        rows = self._candidates(state, noise)
        return rows, (noise, rows.mean(axis=0))

    def _candidates(self, state: Arrays, noise: Array) -> Array:
        center, pairs = state["center"], len(noise)
        rows = np.empty((self._size, len(center)), center.dtype)
        plus, minus = rows[:pairs], rows[pairs : 2 * pairs]
        np.multiply(noise, state["sigma"], out=plus)
        np.subtract(center, plus, out=minus)
        plus += center
        rows[2 * pairs :] = center
        return self._bounded(rows)

    def _finalists(self, state: Arrays) -> Array:
        return np.vstack([state["center"], super()._finalists(state)])

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        noise, mean_asked = told.note
        pairs, sigma = len(noise), state["sigma"]
        plus, minus = utilities(told.fitness)[: 2 * pairs].astype(sigma.dtype).reshape(2, pairs)
        slopes, heights = (plus - minus) / 2, (plus + minus) / 2
        heights -= heights.mean()
        # einsum rather than BLAS, whose sums depend on its number of threads.
        toward = np.einsum("i,ij->j", slopes, noise) / pairs
        # The score of log sigma is noise² - 1, and the 1 drops out against heights that sum to 0.
        wider = np.einsum("i,ij,ij->j", heights, noise, noise) / pairs
        change = np.clip(self.sigma_learning_rate * wider, -_MOST_SIGMA_CHANGE, _MOST_SIGMA_CHANGE)
        speed = self.momentum * state["speed"] + self.learning_rate * sigma * toward
        center = state["center"] + speed
        if not np.array_equal(told.rows.mean(axis=0), mean_asked):
            center += drift(told.rows - self._candidates(state, noise))
        sigma = sigma * np.exp(change)
        if self.bounds is not None:
            # With a wider law, nearly all candidates would lie on the bounds.
            sigma = np.minimum(sigma, self.bounds.high / 2 - self.bounds.low / 2)
        return {"center": self._bounded(center), "sigma": sigma, "speed": speed}
