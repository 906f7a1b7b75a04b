"""The funnel: larger tasks, which only the best candidates of a finished search get to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ranvier.parallel import DaskClient
from ranvier.search.population import Candidate, Population, combined
from ranvier.search.scoring import evaluate
from ranvier.search.task import Task

FINALISTS = 32

RATE_FACTORS = (1 / 4, 1 / 2, 1, 2)
"""A larger task wants another learning rate, so a rule counts with the best of these multiples."""


class Stage(NamedTuple):
    """One stage of the funnel, which chooses among the best rules of a finished search.

    Attributes:
        task: The name of the stage, or of its task.
        ranking: Each candidate that reached the stage, with its loss there. The best is first, by
            the geometric mean over all stages so far.
    """

    task: str
    ranking: list[tuple[Candidate, float]]


def run_funnel(population: Population, tasks: Sequence[Task], executor: DaskClient) -> list[Stage]:
    """Send the front and the best members through the tasks. The better half goes on from each."""
    best_first = sorted(population.members, key=lambda member: (member.loss, member.id))
    by_loss: dict[float, Candidate] = {}
    for candidate in (*population.front[: FINALISTS // 2], *best_first):
        by_loss.setdefault(candidate.loss, candidate)
    entrants = [(candidate, list[float]()) for candidate in by_loss.values()][:FINALISTS]
    stages = []
    for task in tasks:
        tried = [
            rule.replace(learning_rate=rule.learning_rate and factor * rule.learning_rate)
            for rule in (candidate.rule for candidate, _ in entrants)
            for factor in RATE_FACTORS
        ]
        table = evaluate(tried, task, executor=executor, report_progress=False)
        for (_, losses), row in zip(entrants, table.reshape(-1, len(RATE_FACTORS)), strict=True):
            losses.append(float(row.min()))
        entrants.sort(key=lambda entrant: combined(entrant[1]))
        stages.append(Stage(task.name, [(c, losses[-1]) for c, losses in entrants]))
        better = entrants[: math.ceil(len(entrants) / 2)]
        entrants = [entrant for entrant in better if entrant[1][-1] < math.inf]
    return stages
