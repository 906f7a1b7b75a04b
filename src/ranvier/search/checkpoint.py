"""A search between two generations, as versioned JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ranvier import checks, rules
from ranvier.search.bytecode import assemble
from ranvier.search.directions import direction
from ranvier.search.generations import Search
from ranvier.search.islands import SEEDS, Archipelago, IslandSearch
from ranvier.search.population import Candidate, Generation, Population, Score, combined
from ranvier.search.racing import Member
from ranvier.search.tuning import rounded
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import SEARCH, read_json, reading

_MOST_REPEATED, _TOLERANCE = 8, 1e-4


def save(path: Path, settings: dict[str, Any], population: Population | Archipelago) -> None:
    """Write a population, with the settings that a search must have to go on from it."""

    def listed(candidates: list[Candidate]) -> list[Any]:
        return [[member.id, member.rule.to_dict(), member.score] for member in candidates]

    def rows(members: list[Member]) -> list[Any]:
        return [[number, rule.to_dict(), *rest] for number, rule, *rest in members]

    data = {"format": SEARCH.key, "version": SEARCH.version, "settings": settings}
    if isinstance(population, Archipelago):
        data["islands"] = [rows(island) for island in population.islands]
        data |= {"baselines": rows(population.baselines), "champions": rows(population.champions)}
    else:
        data |= {"members": listed(population.members), "front": listed(population.front)}
        data["cache"] = population.cache
    data["history"] = population.history
    write_atomically(path, json.dumps(data).encode())


def load(
    path: Path, settings: dict[str, Any], search: Search | IslandSearch
) -> Population | Archipelago:
    """The population in a file, if that is of this search, which has these settings."""
    with reading(path, SEARCH.title):
        data = read_json(path, SEARCH)
        stored, tasks = data["settings"], len(settings["tasks"])
        for name, own in settings.items():
            if (len(stored[name]) != tasks) if name == "tasks" else (stored[name] != own):
                raise _difference(name)
        population: Population | Archipelago
        if isinstance(search, IslandSearch):
            population = _archipelago(data, search.islands, tasks)
        else:
            population = _population(data, search.size, tasks)
    # A digest also changes when a release compiles the same task in another way.
    if stored["tasks"] != settings["tasks"] and not _scores_repeat(search, population):
        with reading(path, SEARCH.title):
            raise _difference("tasks")
    return population


def _difference(name: str) -> ValueError:
    hint = "; a composition needs seed= for the same weights each time"
    return ValueError(
        f"it differs in its {name}, so this search cannot go on from it; use the same, or another "
        f"file{hint if name == 'tasks' else ''}"
    )


def _scores_repeat(search: Search | IslandSearch, population: Population | Archipelago) -> bool:
    """Whether a stored rule gets its stored losses again. Some rules blow up a rounding error."""
    if isinstance(search, IslandSearch) and isinstance(population, Archipelago):
        tasks = [task.varied(seed=search.task_seed(0)) for task in search.tasks]
        stored = [
            (
                [member.rule.replace(learning_rate=rounded(x)) for x in member.rates],
                member.losses[0],
            )
            for member in population.baselines
        ]
    else:
        tasks = [*search.tasks]
        stored = [([c.rule] * len(tasks), c.score.losses) for c in reversed(population.front)]
    for by_task, losses in stored[:_MOST_REPEATED]:
        pairs = zip(tasks, by_task, strict=True)
        found = [task.attempt(rule, assemble(rule.formula)).final for task, rule in pairs]
        if np.allclose(found, losses, rtol=_TOLERANCE, atol=0):
            return True
    return not population.history


def _history(rows: Any) -> list[Generation]:
    def generation(number: Any, count: Any, best: Any, median: Any, *counts: Any) -> Generation:
        number, count, *totals = (checks.whole("a count", x, 0) for x in (number, count, *counts))
        return Generation(number, count, float(best), float(median), *totals)

    return [generation(*row) for row in rows]


def _archipelago(data: dict[str, Any], islands: int, tasks: int) -> Archipelago:
    def member(number: Any, rule: Any, rates: Any, losses: Any) -> Member:
        table = np.array(losses, float)
        if len(rates) != tasks or table.shape != (SEEDS, tasks) or not (table > -np.inf).all():
            raise ValueError(f"a member must have {tasks} rates, and {SEEDS} losses for each")
        found = Member(
            checks.whole("an id", number, 0),
            rules.Rule.from_dict(rule),
            tuple(checks.number("a rate", rate, 0) for rate in rates),
            tuple(map(tuple, table.tolist())),
        )
        direction(found.rule)
        return found

    def members(rows: Any) -> list[Member]:
        return [member(*row) for row in rows]

    settled, history = [*map(members, data["islands"])], _history(data["history"])
    if len(settled) != (islands if history else 0) or not all(settled):
        raise ValueError(f"it must have {islands} islands, each with a member")
    return Archipelago(settled, members(data["baselines"]), members(data["champions"]), history)


def _population(data: dict[str, Any], size: int, tasks: int) -> Population:
    def score(parts: Any, *, may_be_empty: bool = False) -> Score:
        losses, early = (tuple(checks.number("a loss", x) for x in part) for part in parts[:2])
        if len(losses) != len(early) or len(losses) not in (tasks, *[0] * may_be_empty):
            raise ValueError(f"a score must have {tasks} losses")
        return Score(losses, early, checks.flag("the end of a score", parts[2]))

    def candidate(number: Any, rule: Any, parts: Any) -> Candidate:
        found, number = score(parts), checks.whole("an id", number, 0)
        return Candidate(number, rules.Rule.from_dict(rule), combined(found.losses), found)

    members, front = ([candidate(*entry) for entry in data[key]] for key in ("members", "front"))
    if (len(members), bool(front)) not in ((size, True), (0, False)):
        raise ValueError(f"the population must have {size} members and a front")
    cache = {key: score(parts, may_be_empty=True) for key, parts in data["cache"].items()}
    return Population(size, members, front, cache, _history(data["history"]))
