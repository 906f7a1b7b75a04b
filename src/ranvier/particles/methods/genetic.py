"""A genetic algorithm on real-valued weights."""

import numpy as np

from ranvier.errors import SettingError
from ranvier.ir import Array
from ranvier.particles.bounds import BoundsLike
from ranvier.particles.methods.base import (
    Arrays,
    Method,
    Random,
    Told,
    at_least,
    deviation_of,
    within,
)
from ranvier.particles.population import Population

_BLEND = 0.5
"""How far beyond its parents a child's weight may lie, as a share of the gap: BLX-0.5."""


class GeneticAlgorithm(Method):
    """A genetic algorithm with elitism, tournament selection, blend crossover and mutation.

    The other arguments are those of ``Method``.

    Args:
        elites: How many of the best members live on unchanged. They are evaluated again, so a lucky
            score under a noisy fitness does not last.
        tournament: The number of random members of which the best becomes a parent.
        crossover_rate: The share of children that blend two parents. The others copy one.
        mutation_rate: The chance that each weight of a child gets normal noise.
        sigma: The standard deviation of that noise. None is the population's spread.
    """

    copies = 6
    elites = at_least(0)
    tournament = at_least(1)
    crossover_rate = within(0, 1)
    mutation_rate = within(0, 1)

    def __init__(
        self,
        population: Population,
        *,
        elites: int = 1,
        tournament: int = 3,
        crossover_rate: float = 0.9,
        mutation_rate: float = 0.02,
        sigma: float | None = None,
        bounds: BoundsLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.elites, self.tournament = elites, tournament
        self.crossover_rate, self.mutation_rate = crossover_rate, mutation_rate
        self._first_sigma = sigma
        super().__init__(population, seed, bounds)
        self._check_size()

    @property
    def ids(self) -> Array:
        """A number for each of the next candidates. An elite keeps its own; none is used again."""
        return self._standing.arrays["ids"].copy()

    def _check_size(self) -> None:
        if self.elites >= self._size or self.tournament > self._size:
            raise SettingError(
                f"{self!r} has {self._size} members, which is too few for elites={self.elites} "
                f"and tournament={self.tournament}; lower those, or raise size"
            )

    def _start(self, rows: Array) -> Arrays:
        sigma = np.array(deviation_of(self, rows, self._first_sigma))
        return {"members": rows.copy(), "ids": np.arange(len(rows)), "sigma": sigma}

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, None]:
        return state["members"].copy(), None

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        self._check_size()
        order = np.argsort(told.fitness, kind="stable")
        elites, count = order[: self.elites], len(order) - self.elites
        # Those that failed have no children, unless all did: then the last sound ones stand in.
        sound = int(np.isfinite(told.fitness).sum())
        rows = told.rows if sound else state["members"]
        places = random.integers(sound or len(order), size=(2, count, self.tournament))
        mothers, fathers = order[places.min(axis=2)]
        fathers = np.where(random.random(count) < self.crossover_rate, fathers, mothers)

        children = rows[mothers]
        shares = random.random(children.shape, children.dtype) * (1 + 2 * _BLEND) - _BLEND
        children += shares * (rows[fathers] - children)
        mutates = random.random(children.shape, np.float32) < self.mutation_rate
        children[mutates] += state["sigma"] * random.standard_normal(np.count_nonzero(mutates))
        ids = np.concatenate([state["ids"][elites], state["ids"].max() + 1 + np.arange(count)])
        return state | {"members": np.concatenate([rows[elites], children]), "ids": ids}
