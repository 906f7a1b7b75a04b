"""Differential evolution."""

import numpy as np

from ranvier import checks
from ranvier.component import Setting
from ranvier.ir import Array
from ranvier.particles.bounds import BoundsLike
from ranvier.particles.methods.base import Arrays, Method, Random, Told, require_variety, within
from ranvier.particles.population import Population

STRATEGIES = ("rand", "current-to-best")


def distinct_others(random: Random, size: int, count: int) -> Array:
    """For each of ``size`` members, ``count`` others that all differ, as (count, size)."""
    taken = np.arange(size)[None]
    for _ in range(count):
        drawn = random.integers(size - len(taken), size=size)
        for earlier in np.sort(taken, axis=0):
            drawn += drawn >= earlier
        taken = np.vstack([taken, drawn])
    return taken[1:]


class DifferentialEvolution(Method):
    """Differential evolution: each member is replaced by its trial vector, unless that is worse.

    The first generation is the population itself. The other arguments are those of ``Method``.

    Args:
        scale: The factor, from 0 to 2, on the difference between two other members that a mutant
            adds. It is often called F.
        crossover_rate: The chance that a weight of the trial vector comes from the mutant.
        strategy: Where a mutant starts: at a random member ("rand"), or at its own member moved
            toward the best ("current-to-best").
    """

    least_size, copies = 4, 6
    scale = within(0, 2)
    crossover_rate = within(0, 1)
    strategy = Setting(lambda what, value: checks.one_of(what, value, STRATEGIES), is_code=False)

    def __init__(
        self,
        population: Population,
        *,
        scale: float = 0.6,
        crossover_rate: float = 0.9,
        strategy: str = "rand",
        bounds: BoundsLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.scale, self.crossover_rate, self.strategy = scale, crossover_rate, strategy
        super().__init__(population, seed, bounds)

    def _start(self, rows: Array) -> Arrays:
        require_variety(self, rows)
        return {"members": rows.copy(), "scores": np.full(len(rows), np.inf)}

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, None]:
        members = state["members"]
        if not self.generation:
            return members.copy(), None
        size, width = members.shape
        base, plus, minus = distinct_others(random, size, 3)
        challengers = members[plus] - members[minus]
        challengers *= self.scale
        if self.strategy == "rand":
            challengers += members[base]
        else:
            challengers += members + self.scale * (members[state["scores"].argmin()] - members)
        if self.bounds is not None:
            # Halfway to the bound: members that all lay on it would have no difference to leave by.
            halfway = (members + self.bounds.clip(challengers)) / 2
            challengers = np.where(self.bounds.excludes(challengers), halfway, challengers)
        is_new = random.random(members.shape, np.float32) < self.crossover_rate
        is_new[np.arange(size), random.integers(width, size=size)] = True
        return np.where(is_new, challengers, members), None

    def _finalists(self, state: Arrays) -> Array:
        return state["members"][np.argsort(state["scores"], kind="stable")]

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        # A tie goes to the challenger, so that members drift across plateaus.
        wins = (told.fitness <= state["scores"]) & np.isfinite(told.rows).all(axis=1)
        return {
            "members": np.where(wins[:, None], told.rows, state["members"]),
            "scores": np.where(wins, told.fitness, state["scores"]),
        }
