"""The search as a whole: its arguments, its budget and its checkpoints."""

import json
import math
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ranvier import checks, rules
from ranvier.errors import FileError, SettingError
from ranvier.parallel import Workers, check_executor
from ranvier.search import checkpoint as checkpoints
from ranvier.search.funnel import run_funnel
from ranvier.search.generations import EVOLUTION, STRATEGIES, Search
from ranvier.search.population import Population
from ranvier.search.result import Result
from ranvier.search.scoring import as_rules
from ranvier.search.task import Task
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.progress import Progress
from ranvier.updates import Rule
from ranvier.updates.catalogue import CATALOGUE

MOST_MEMBERS = 100_000
SAVE_SECONDS = 5.0

# Every starting rule is tried at each, so that none loses for its default. The likeliest go first.
_RATES = (0.01, 0.1, 0.003, 0.03, 0.3, 0.001, 1.0)


def evolve(
    tasks: Task | Iterable[Task],
    evaluations: int = 20_000,
    seed: int = 0,
    *,
    start: Iterable[Rule | str] | None = None,
    funnel: Task | Iterable[Task] = (),
    population_size: int = 128,
    strategy: str = EVOLUTION,
    seconds: float | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    executor: object = None,
    report_progress: object = None,
) -> Result:
    """Evolve rules with a low loss on some tasks, until ``evaluations`` candidates were tried.

    ``start`` is by default the shipped optimizers, or the tasks' own local rules if they have no
    optimizer to replace. The best candidates then go through the ``funnel``, whose tasks choose
    among them but never shape the search. ``strategy`` may also be "constants", which keeps every
    structure, or "random", which selects no parents. ``seconds`` ends the search early, after a
    whole generation.

    A ``checkpoint`` file is kept up to date, and ``resume=True`` goes on from it if it exists. One
    seed gives one history, on any ``executor`` and however often the search is resumed.
    """
    selecting, larger = _as_tasks("tasks", tasks), _as_tasks("funnel", funnel)
    if not selecting:
        raise checks.refuse("tasks", "at least one Task", tasks)
    budget = checks.whole("evaluations", evaluations)
    if checks.whole("population_size", population_size, 2) > MOST_MEMBERS:
        raise checks.refuse("population_size", f"at most {MOST_MEMBERS}", population_size)
    limit = math.inf if seconds is None else checks.number("seconds", seconds, 0)
    deadline = time.monotonic() + limit
    check_executor(executor)
    first = _starting_rules(start, [*selecting, *larger])
    offered = [task.offers(first[0].is_local) for task in (*selecting, *larger)]
    signals = [name for name in offered[0] if all(name in other for other in offered)]
    search = Search(
        selecting,
        first,
        [name for name in signals if name != "learning_rate"],
        checks.whole("seed", seed, 0),
        checks.one_of("strategy", strategy, STRATEGIES),
    )
    keeper = _Keeper(checkpoint, search, int(population_size))
    population = keeper.open(checks.flag("resume", resume))
    if population.evaluations > budget:
        raise SettingError(
            f"evaluations is {budget}, but the search in {str(keeper.path)!r} has had "
            f"{population.evaluations} already; give at least as many"
        )
    with (
        Workers(search.tasks, executor) as workers,
        Progress("search", budget, report_progress) as progress,
    ):

        def report(done: float) -> None:
            loss = (lambda: population.front[0].loss) if population.front else None
            progress.update(population.evaluations + int(done), loss)

        try:
            while (left := budget - population.evaluations) > 0:
                litter = search.litter(population)
                population = search.advance(population, min(litter, left), workers, report)
                report(0)
                # A generation that the budget cut short is not what a longer search would have had.
                if litter <= left:
                    keeper.keep(population)
                if time.monotonic() >= deadline:
                    break
        finally:
            keeper.flush()
    stages = run_funnel(population, larger, executor) if population.front else []
    return Result([task.name for task in selecting], population.front, population.history, stages)


def _as_tasks(what: str, given: object) -> list[Task]:
    tasks: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(task, Task) for task in tasks):
        raise checks.refuse(what, "a Task or a list of them", given)
    return tasks


def _starting_rules(start: object, tasks: Sequence[Task]) -> list[rules.Rule]:
    if start is not None:
        given = as_rules("start", start)
    elif tasks[0].offers(is_local=False):
        given = [make() for make in CATALOGUE.values()] + [rules.sgd(momentum=0.9)]
    else:
        given = tasks[0].local_rules
    if len({rule.is_local for rule in given}) != 1:
        raise checks.refuse("start", "some optimizers or some local rules, and not both", start)
    for rule in given:
        for task in tasks:
            task.check(rule)
    tunable = [rule for rule in given if "learning_rate" in rule.asks]
    retuned = [rule.replace(learning_rate=rate) for rate in _RATES for rule in tunable]
    # A rule with no rate of its own would be at the mercy of the composition's.
    own = [rule for rule in given if rule.learning_rate is not None or rule not in tunable]
    ordered = [*retuned, *own] if start is None else [*own, *retuned]
    return [*map(rules.Rule.of, dict.fromkeys(ordered))]


def _settings(search: Search, population_size: int) -> dict[str, Any]:
    return {
        "seed": search.seed,
        "population_size": population_size,
        "strategy": search.strategy,
        "tasks": [task.digest() for task in search.tasks],
        "start": zlib.crc32(json.dumps([rule.to_dict() for rule in search.start]).encode()),
        "signals": list(search.signals),
    }


class _Keeper:
    """Writes the latest whole generation to the checkpoint, if there is one, now and then."""

    def __init__(self, path: PathLike | None, search: Search, population_size: int) -> None:
        self.path: Path | None = None if path is None else as_path("checkpoint", path)
        self._settings = {} if path is None else _settings(search, population_size)
        self._size, self._due = population_size, 0.0
        self._unsaved: Population | None = None

    def open(self, resumes: bool) -> Population:
        if self.path is None and resumes:
            raise SettingError("resume=True needs checkpoint=, the file to go on from")
        if self.path is not None and self.path.exists():
            if resumes:
                return checkpoints.load(self.path, self._settings)
            raise FileError(
                f"{str(self.path)!r} exists; go on from it with resume=True (--resume), or give "
                "another checkpoint"
            )
        # Writing at once shows a bad path before any work is done.
        self._unsaved = population = Population(self._size)
        self.flush()
        return population

    def keep(self, population: Population) -> None:
        self._unsaved = population
        if time.monotonic() >= self._due:
            self.flush()
            self._due = time.monotonic() + SAVE_SECONDS

    def flush(self) -> None:
        if self.path is not None and self._unsaved is not None:
            checkpoints.save(self.path, self._settings, self._unsaved)
        self._unsaved = None
