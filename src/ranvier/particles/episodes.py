"""The fitness of policies: their return in an environment, over whole episodes in native code."""

from __future__ import annotations

import copy
import functools
from typing import NamedTuple

import numpy as np
import torch

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.ir import Array
from ranvier.parallel.environment import Dynamics, Environment
from ranvier.parallel.episodes import Episode, Rollouts
from ranvier.particles.fitness import Fitness, Members
from ranvier.particles.population import as_seed
from ranvier.particles.templates import Template, template_of

# A worker's share has at least this many episodes for each lane, so that few lanes are idle.
_LEAST_TURNS = 4


class _Job(NamedTuple):
    rollouts: Rollouts
    columns: Array | slice
    block: int


class Episodes(Fitness):
    """A fitness for policies: minus each member's mean return in an environment.

    All members meet the same episodes, and each generation meets new ones. A recurrent policy
    starts each episode from the original's state.

    Args:
        environment: The task. It is copied, so later changes to its attributes do not count.
        episodes: How many each member plays.
        max_steps: The step after which an episode is cut off, in place of the environment's own.
        seed: Selects the environment's random draws.
    """

    reevaluations = 16

    def __init__(
        self,
        environment: Environment,
        episodes: int = 1,
        *,
        max_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(environment, Environment):
            wanted = "an instance of a subclass of particles.Environment"
            raise checks.refuse("the first argument of Episodes", wanted, environment)
        max_steps = environment.max_steps if max_steps is None else max_steps
        if max_steps is None:
            raise SettingError(
                f"episodes of {type(environment).__name__} might never end; give max_steps, here "
                "or as an attribute of the environment"
            )
        self._environment, self._seed = copy.deepcopy(environment), as_seed(seed)
        self._episodes = checks.count("episodes", episodes)
        self._max_steps = checks.count("max_steps", max_steps)

    def __call__(self, population: Members) -> torch.Tensor:
        """Minus each member's mean return, since lower is better."""
        return torch.from_numpy(-self._played(population, 0).mean(axis=1, dtype=float))

    def returns(self, population: Members) -> torch.Tensor:
        """The sum of the rewards in each episode of a ``population``, as (members, episodes)."""
        return torch.from_numpy(self._played(population, 0))

    def lengths(self, population: Members) -> torch.Tensor:
        """The number of steps in each episode of a ``population``, as (members, episodes)."""
        return torch.from_numpy(self._played(population, 1))

    def replay(self, member: object, episode: int = 0, *, generation: int = 0) -> Episode:
        """Play one episode, and give its states, observations, actions and rewards.

        Args:
            member: A composition or a module, such as ``population[3]`` or ``result.best``.
            episode: Its position among the episodes of a generation.
            generation: The generation that met it.
        """
        first = checks.count("generation", generation, 0) * self._episodes
        template = template_of(member)
        dynamics = Dynamics(self._environment, template.start.dtype.name)
        job, number = self._job(template, dynamics), first + checks.count("episode", episode, 0)
        found = job.rollouts.replay(template.start[job.columns], self._seed, number)
        return found._replace(states=dynamics.assembled(found.states))

    def _played(self, population: Members, figure: int) -> Array:
        numbers = population.generation * self._episodes + np.arange(self._episodes)
        parts = self._spread(population, functools.partial(_play, seed=self._seed, numbers=numbers))
        return np.concatenate([part[figure] for part in parts])

    def _prepare(self, population: Members) -> _Job:
        template = population.template
        return self._job(template, Dynamics(self._environment, template.start.dtype.name))

    def _job(self, template: Template, dynamics: Dynamics) -> _Job:
        ensemble, columns = template.ensemble(dynamics.observe().outputs[0].size)
        rollouts = Rollouts(ensemble, dynamics, self._max_steps)
        return _Job(rollouts, columns, -(-_LEAST_TURNS * rollouts.lanes // self._episodes))


def _play(job: _Job, rows: Array, seed: int, numbers: Array) -> tuple[Array, Array]:
    return job.rollouts.returns(rows[:, job.columns], seed, numbers)
