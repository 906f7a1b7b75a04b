"""Particle swarm optimisation."""

import numpy as np

from ranvier import checks
from ranvier.component import Setting
from ranvier.ir import Array
from ranvier.particles.bounds import BoundsLike
from ranvier.particles.methods.base import Arrays, Method, Random, Told, require_variety, within
from ranvier.particles.population import Population

# A move goes through this many weights at a time, so that its dozen passes stay in the cache.
_BLOCK = 1 << 15
_LEVELS = 1 << 16

_REBOUND = 0.5
"""The share of its speed with which a member turns back at a bound."""


def _levels(random: Random, count: int) -> Array:
    """Uniform whole numbers below ``_LEVELS``. Draws are costly, so each word gives four."""
    return random.bit_generator.random_raw(-(-count // 4)).view(np.uint16)[:count]


def _limit(what: str, value: object) -> float | None:
    return None if value is None else checks.number(what, value, 0)


class ParticleSwarm(Method):
    """Particle swarm optimisation: each member is drawn to its own best place and the swarm's.

    ``speed = inertia * speed + cognitive * r1 * (own_best - x) + social * r2 * (best - x)``, where
    r1 and r2 are uniform draws for each weight. The defaults are Clerc and Kennedy's constriction
    coefficients. The other arguments are those of ``Method``.

    Args:
        inertia: The share of its speed that a member keeps, from 0 to 1.
        cognitive: The strength of the pull toward its own best place.
        social: The strength of the pull toward the swarm's best place.
        max_speed: The most that a weight may move in one generation, or None for no limit.
    """

    copies = 7
    inertia = within(0, 1)
    cognitive = within(0)
    social = within(0)
    max_speed = Setting(_limit, is_code=False)

    def __init__(
        self,
        population: Population,
        *,
        inertia: float = 0.7298,
        cognitive: float = 1.49618,
        social: float = 1.49618,
        max_speed: float | None = None,
        bounds: BoundsLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.inertia, self.cognitive, self.social = inertia, cognitive, social
        self.max_speed = max_speed
        super().__init__(population, seed, bounds)

    def _start(self, rows: Array) -> Arrays:
        require_variety(self, rows)
        places = rows.copy()
        unknown = np.full(len(rows), np.inf)
        return {"places": places, "speeds": np.zeros_like(rows), "bests": places, "scores": unknown}

    def _propose(self, state: Arrays, random: Random) -> tuple[Array, None]:
        return state["places"].copy(), None

    def _finalists(self, state: Arrays) -> Array:
        return state["bests"][np.argsort(state["scores"], kind="stable")]

    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        has_improved = told.fitness < state["scores"]
        bests = state["bests"].copy()
        bests[has_improved] = told.rows[has_improved]
        places, speeds = np.empty_like(bests), np.empty_like(bests)
        count = max(1, _BLOCK // bests.shape[1])
        for start in range(0, len(bests), count):
            at = slice(start, start + count)
            place, speed = told.rows[at], speeds[at]
            np.multiply(state["speeds"][at], self.inertia, out=speed)
            for goal, weight in ((bests[at], self.cognitive), (told.best, self.social)):
                pull = goal - place
                pull *= weight / _LEVELS
                pull *= _levels(random, pull.size).reshape(pull.shape)
                speed += pull
            if self.max_speed is not None:
                np.clip(speed, -self.max_speed, self.max_speed, out=speed)
            np.add(place, speed, out=places[at])
        # A member that has flown off to infinity starts again from its own best place.
        failed = np.flatnonzero(told.fitness == np.inf)
        lost = failed[~np.isfinite(places[failed]).all(axis=1)]
        places[lost], speeds[lost] = bests[lost], 0
        if self.bounds is not None:
            # A member that kept its speed, or lost all of it, would stay at the bound.
            speeds[self.bounds.excludes(places)] *= -_REBOUND
            places = self.bounds.clip(places)
        scores = np.minimum(told.fitness, state["scores"])
        return {"places": places, "speeds": speeds, "bests": bests, "scores": scores}
