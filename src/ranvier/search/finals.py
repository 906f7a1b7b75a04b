"""The funnel of the island search: fresh seeds, then longer training, then any larger tasks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ranvier.parallel import DaskClient, Workers
from ranvier.search.bytecode import Bytecode
from ranvier.search.funnel import Stage
from ranvier.search.islands import SEEDS, Archipelago, IslandSearch
from ranvier.search.population import combined
from ranvier.search.racing import Member
from ranvier.search.task import Task
from ranvier.search.tuning import loss_by_rate, refine

FINALISTS = 8
"""So many of the best survivors enter, beside the earlier champions and the best starting rule."""

HORIZON = 10
"""One stage trains for this many times the tasks' own steps."""


class _Round(NamedTuple):
    """Some of the tasks by position, on some seeds, for a multiple of their steps."""

    name: str
    tasks: Sequence[int]
    seeds: Sequence[int]
    horizon: int = 1


class _Trial(NamedTuple):
    member: Member
    bytecode: Bytecode
    task: int
    stage: _Round


def run_finals(
    search: IslandSearch, archipelago: Archipelago, larger: Sequence[Task], executor: DaskClient
) -> list[Stage]:
    """Tune and score the finalists at each stage. The better half goes on from each.

    The best starting rule goes through every stage, so it wins if nothing was better.
    """
    own, seeds = range(len(search.tasks)), [search.task_seed(f"final {n}") for n in range(SEEDS)]
    rounds = [
        _Round("fresh seeds", own, seeds),
        _Round(f"{HORIZON} times the steps", own, seeds[:1], HORIZON),
        *(_Round(task.name, [len(own) + at], seeds[:1]) for at, task in enumerate(larger)),
    ]
    baseline = archipelago.baselines[:1]
    finalists = [*archipelago.champions, *baseline, *archipelago.members[:FINALISTS]]
    entrants = [*{member.id: member for member in finalists}.values()]
    losses: dict[int, list[float]] = {member.id: [] for member in entrants}
    stages = []
    with Workers([*search.tasks, *larger], executor) as workers:
        for stage in rounds:
            trials = [
                _Trial(member, search.bytecode(member.rule), task, stage)
                for member in entrants
                for task in stage.tasks
            ]
            found = iter(workers.map(_tuned_loss, trials))
            for member in entrants:
                losses[member.id].append(combined([next(found) for _ in stage.tasks]))
            entrants.sort(key=lambda member: combined(losses[member.id]))
            stages.append(Stage(stage.name, [(m.candidate, losses[m.id][-1]) for m in entrants]))
            better = [m.id for m in (*entrants[: math.ceil(len(entrants) / 2)], *baseline)]
            entrants = [m for m in entrants if m.id in better and losses[m.id][-1] < math.inf]
    return stages


def _tuned_loss(tasks: Sequence[Task], trial: _Trial) -> float:
    member, task, stage = trial.member, tasks[trial.task], trial.stage
    variants = [task.varied(seed=seed, steps=stage.horizon * task.steps) for seed in stage.seeds]
    is_own = trial.task < len(member.rates)
    rate = member.rates[trial.task] if is_own else member.candidate.rule.learning_rate
    assert rate is not None
    # Longer training wants lower rates, and tuning is quickest from close by.
    start = rate / math.sqrt(stage.horizon)
    return refine(loss_by_rate(member.rule, trial.bytecode, variants), start).loss
