"""The search as a whole: its arguments, its budget and its checkpoints."""

import json
import math
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ranvier import checks
from ranvier.errors import FileError, SettingError
from ranvier.parallel import DaskClient, Workers, check_executor
from ranvier.search import checkpoint as checkpoints
from ranvier.search import starts
from ranvier.search.finals import run_finals
from ranvier.search.funnel import run_funnel
from ranvier.search.generations import CONSTANTS, EVOLUTION, RANDOM, Search
from ranvier.search.islands import ISLANDS, Archipelago, IslandSearch
from ranvier.search.population import Population
from ranvier.search.result import Result
from ranvier.search.scoring import as_tasks
from ranvier.search.task import Task
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.progress import Progress, ShowProgress
from ranvier.updates import Rule

STRATEGIES = (ISLANDS, EVOLUTION, CONSTANTS, RANDOM)
MOST_MEMBERS = 100_000
SAVE_SECONDS = 5.0

_USUAL_ISLANDS = 4


def evolve(
    tasks: Task | Iterable[Task],
    evaluations: int = 20_000,
    seed: int = 0,
    *,
    start: Iterable[Rule | str] | None = None,
    funnel: Task | Iterable[Task] = (),
    population_size: int = 128,
    strategy: str | None = None,
    islands: int | None = None,
    seconds: float | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    executor: DaskClient = None,
    report_progress: ShowProgress = None,
) -> Result:
    """Evolve update rules that reach a low loss on some tasks.

    One seed gives one history, on any executor and however often the search is resumed.

    Args:
        tasks: The ``Task`` or tasks that rules are selected on, the cheapest first.
        evaluations: How many candidates to try in all.
        seed: What fixes every random choice of the search.
        start: The first candidates, as rules or names. By default they are the shipped
            optimizers, or the tasks' own local rules if there is no optimizer to replace.
        funnel: Larger tasks, which choose among the best candidates but never shape the search.
        population_size: On islands, the children in a generation. Otherwise the members of the
            population, of which a generation replaces half.
        strategy: "islands" breeds only the direction of a step, over matrix operations too, and
            tunes the rate for each task. "evolution" breeds whole element-wise rules, with their
            rate and any schedule. "constants" does so but keeps every structure, and "random"
            selects no parents. The default is "islands" if ``islands`` is given or every task has
            a ``schedule``, and otherwise "evolution".
        islands: How many populations breed apart. The default is 4.
        seconds: Breeding ends with the generation in which this time runs out. The funnel follows.
        checkpoint: A file that is kept up to date.
        resume: Whether to go on from that file, if it exists.
        executor: None for threads, or a Dask client.
        report_progress: Whether to show a progress bar. By default there is one on a terminal.
    """
    selecting, larger = as_tasks("tasks", tasks), as_tasks("funnel", funnel)
    if not selecting:
        raise checks.refuse("tasks", "at least one Task", tasks)
    budget = checks.whole("evaluations", evaluations)
    if (size := checks.whole("population_size", population_size, 2)) > MOST_MEMBERS:
        raise checks.refuse("population_size", f"at most {MOST_MEMBERS}", population_size)
    limit = math.inf if seconds is None else checks.number("seconds", seconds, 0)
    deadline = time.monotonic() + limit
    check_executor(executor)
    every, seed = [*selecting, *larger], checks.whole("seed", seed, 0)
    if (strategy := _strategy(strategy, islands, selecting)) == ISLANDS:
        first, count = starts.directions(start, every), _island_count(islands, size)
        signals, capacity = starts.direction_signals(first, every), starts.capacity_for(first)
        search: Any = IslandSearch(selecting, first, signals, seed, size, count, capacity)
    else:
        first = starts.whole_rules(start, every)
        search = Search(selecting, first, starts.signals(first, every), seed, size, strategy)
    keeper = _Keeper(checkpoint, search)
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
            best = population.history[-1].best_loss if population.history else math.inf
            loss = (lambda: best) if best < math.inf else None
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
    if not (front := population.front):
        stages = []
    elif isinstance(population, Archipelago):
        stages = run_finals(search, population, larger, executor)
    else:
        stages = run_funnel(population, larger, executor)
    return Result([task.name for task in selecting], front, population.history, stages)


def _strategy(strategy: object, islands: object, tasks: Sequence[Task]) -> str:
    if strategy is None:
        # Without a schedule from outside, a rule has to bring its own.
        is_scheduled = all(task.is_scheduled for task in tasks)
        return ISLANDS if is_scheduled or islands is not None else EVOLUTION
    chosen = checks.one_of("strategy", strategy, STRATEGIES)
    if islands is not None and chosen != ISLANDS:
        raise SettingError(f"islands= has no effect with strategy={chosen!r}; drop one of the two")
    return chosen


def _island_count(islands: object, size: int) -> int:
    count = min(_USUAL_ISLANDS, size) if islands is None else checks.whole("islands", islands)
    if count > size:
        raise checks.refuse("islands", f"at most the population_size of {size}", islands)
    return count


def _settings(search: Search | IslandSearch) -> dict[str, Any]:
    """What must be the same for a search to go on from a checkpoint."""
    settings = {
        "strategy": search.strategy,
        "seed": search.seed,
        "population_size": search.size,
        "tasks": [task.digest() for task in search.tasks],
        "start": zlib.crc32(json.dumps([rule.to_dict() for rule in search.start]).encode()),
        "signals": list(search.signals),
    }
    return settings | ({"islands": search.islands} if isinstance(search, IslandSearch) else {})


class _Keeper:
    """Writes the latest whole generation to the checkpoint, if there is one, now and then."""

    def __init__(self, path: PathLike | None, search: Search | IslandSearch) -> None:
        self.path: Path | None = None if path is None else as_path("checkpoint", path)
        self._settings = {} if path is None else _settings(search)
        self._empty = Archipelago() if isinstance(search, IslandSearch) else Population(search.size)
        self._search, self._due = search, 0.0
        self._unsaved: Population | Archipelago | None = None

    def open(self, resumes: bool) -> Population | Archipelago:
        if self.path is None and resumes:
            raise SettingError("resume=True needs checkpoint=, the file to go on from")
        if self.path is not None and self.path.exists():
            if resumes:
                return checkpoints.load(self.path, self._settings, self._search)
            raise FileError(
                f"{str(self.path)!r} exists; go on from it with resume=True (--resume), or give "
                "another checkpoint"
            )
        # Writing at once shows a bad path before any work is done.
        self._unsaved = self._empty
        self.flush()
        return self._empty

    def keep(self, population: Population | Archipelago) -> None:
        self._unsaved = population
        if time.monotonic() >= self._due:
            self.flush()
            self._due = time.monotonic() + SAVE_SECONDS

    def flush(self) -> None:
        if self.path is not None and self._unsaved is not None:
            checkpoints.save(self.path, self._settings, self._unsaved)
        self._unsaved = None
