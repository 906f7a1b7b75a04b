"""The search for each group's estimates, and for their spread over resampled trials."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier.fitting.checkpoint import ScoreLog
from ranvier.fitting.optimizers import OPTIMIZERS, Surface, nelder_mead, refined, spread_points
from ranvier.fitting.problem import Problem
from ranvier.ir import Array
from ranvier.parallel import Workers

# Where a search ends, as a share of the bounds. A likelihood's peak is refined afterwards.
_ROUGH_TOLERANCE, _FINE_TOLERANCE = 1e-2, 1e-4


class Estimates(NamedTuple):
    """What the search found for one group."""

    point: Array
    """In the unit cube."""
    score: float
    resampled: Array
    """The point for each resample of the trials."""


class Search:
    """Scores points on some workers, unless the log has them. ``report`` hears of each new one."""

    def __init__(
        self, problem: Problem, workers: Workers[Problem], log: ScoreLog, report: Callable[[], None]
    ) -> None:
        self._problem, self._workers, self._log, self._report = problem, workers, log, report
        self.evaluations = 0

    def estimate(self, number: int, optimizer: str, resamples: int) -> Estimates:
        """Start at the best of some points all over the bounds, and climb from there."""
        problem, seed = self._problem, self._problem.seed
        group, method = problem.groups[number], OPTIMIZERS[optimizer]
        rough = partial(self._scores, number, problem.rough_repeats, None)
        fine = partial(self._scores, number, problem.repeats, None)
        points = spread_points(len(group.design.names), seed)
        point = method(rough, points[rough(points).argmax()], seed, _ROUGH_TOLERANCE)
        if problem.objective is None:
            # The roughness of a simulated likelihood grows with the trials, and must be outweighed.
            point, surface = refined(fine, point, seed, np.clip(len(group.rows) / 200, 8, 40))
            resampled = self._resampled_peaks(number, surface, resamples) if resamples else []
        else:
            point = nelder_mead(fine, point, seed, _FINE_TOLERANCE)
            scores = (
                partial(self._scores, number, problem.repeats, resample)
                for resample in range(resamples)
            )
            resampled = [nelder_mead(score, point, seed, _FINE_TOLERANCE) for score in scores]
        return Estimates(point, fine(point[None])[0], np.reshape(resampled, (-1, len(point))))

    def _resampled_peaks(self, number: int, surface: Surface, resamples: int) -> list[Array]:
        """A resample only weighs the trials anew, so one set of simulations serves for all."""
        tasks = [(number, point) for point in surface.points]
        scores = np.array(self._workers.map(_trial_scores, tasks))
        picks = (_picks(self._problem, number, resample) for resample in range(resamples))
        return [surface.peak(scores[:, rows].sum(1), scores.sum(1)) for rows in picks]

    def _scores(self, number: int, repeats: int, resample: int | None, points: Array) -> Array:
        values = self._problem.groups[number].design.values(points)
        keys = [f"{number} {repeats} {resample} {row.tolist()}" for row in values]
        new = {
            key: row for key, row in zip(keys, values, strict=True) if key not in self._log.scores
        }
        names = [*new]

        def receive(position: int, score: float) -> None:
            self._log.add(names[position], score)
            self.evaluations += 1
            self._report()

        if new:
            tasks = [(number, row, repeats, resample) for row in new.values()]
            self._workers.each(_score, tasks, receive)
        return np.array([self._log.scores[key] for key in keys])


def _picks(problem: Problem, number: int, resample: int) -> Array:
    """A group's trials, drawn with replacement. The order of the table's rows has no effect."""
    _, rows, design = problem.groups[number]
    order = np.lexsort([*problem.observed[rows].T, design.conditions])
    rng = np.random.default_rng([problem.seed, number, resample])
    return rng.choice(order, len(order))


def _score(problem: Problem, task: tuple[int, Array, int, int | None]) -> float:
    number, values, repeats, resample = task
    picks = None if resample is None else _picks(problem, number, resample)
    return problem.score(number, values, repeats, picks)


def _trial_scores(problem: Problem, task: tuple[int, Array]) -> Array:
    number, point = task
    values = problem.groups[number].design.values(point)
    return problem.trial_scores(number, values, problem.repeats)
