"""A search between two generations, as versioned JSON."""

import json
from pathlib import Path
from typing import Any

from ranvier import checks, rules
from ranvier.search.population import Candidate, Generation, Population, Score, combined
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import SEARCH, read_json, reading


def save(path: Path, settings: dict[str, Any], population: Population) -> None:
    """Write a population, with the settings that a search must have to go on from it."""

    def listed(candidates: list[Candidate]) -> list[Any]:
        return [[member.id, member.rule.to_dict(), member.score] for member in candidates]

    data = {
        "format": SEARCH.key,
        "version": SEARCH.version,
        "settings": settings,
        "members": listed(population.members),
        "front": listed(population.front),
        "cache": population.cache,
        "history": population.history,
    }
    write_atomically(path, json.dumps(data).encode())


def load(path: Path, settings: dict[str, Any]) -> Population:
    """The population in a file, if that is of a search with these settings."""
    with reading(path, SEARCH.title):
        data = read_json(path, SEARCH)
        for name, own in settings.items():
            if data["settings"][name] != own:
                hint = "; a composition needs seed= for the same weights each time"
                raise ValueError(
                    f"it differs in its {name}, so this search cannot go on from it; use the "
                    f"same, or another file{hint if name == 'tasks' else ''}"
                )
        return _population(data, settings["population_size"], len(settings["tasks"]))


def _population(data: dict[str, Any], size: int, tasks: int) -> Population:
    def score(parts: Any, *, may_be_empty: bool = False) -> Score:
        losses, early = (tuple(checks.number("a loss", x) for x in part) for part in parts[:2])
        if len(losses) != len(early) or len(losses) not in (tasks, *[0] * may_be_empty):
            raise ValueError(f"a score must have {tasks} losses")
        return Score(losses, early, checks.flag("the end of a score", parts[2]))

    def candidate(number: Any, rule: Any, parts: Any) -> Candidate:
        found, number = score(parts), checks.whole("an id", number, 0)
        return Candidate(number, rules.Rule.from_dict(rule), combined(found.losses), found)

    def generation(number: Any, count: Any, best: Any, median: Any, *counts: Any) -> Generation:
        number, count, *totals = (checks.whole("a count", x, 0) for x in (number, count, *counts))
        return Generation(number, count, float(best), float(median), *totals)

    members, front = ([candidate(*entry) for entry in data[key]] for key in ("members", "front"))
    if (len(members), bool(front)) not in ((size, True), (0, False)):
        raise ValueError(f"the population must have {size} members and a front")
    cache = {key: score(parts, may_be_empty=True) for key, parts in data["cache"].items()}
    return Population(size, members, front, cache, [generation(*row) for row in data["history"]])
