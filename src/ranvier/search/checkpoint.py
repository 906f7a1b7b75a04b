"""A search between two generations, as versioned JSON."""

import json
from pathlib import Path
from typing import Any

from ranvier import checks, rules
from ranvier.errors import FileError
from ranvier.search.population import Candidate, Generation, Population, Score, combined
from ranvier.storage.atomic import write_atomically

FORMAT, VERSION = "ranvier.search", 1
MOST_BYTES = 256 << 20


def save(path: Path, settings: dict[str, Any], population: Population) -> None:
    """Write a population, with the settings that a search must have to go on from it."""

    def listed(candidates: list[Candidate]) -> list[Any]:
        return [[member.id, member.rule.to_dict(), member.score] for member in candidates]

    data = {
        "format": FORMAT,
        "version": VERSION,
        "settings": settings,
        "members": listed(population.members),
        "front": listed(population.front),
        "cache": population.cache,
        "history": population.history,
    }
    write_atomically(path, json.dumps(data).encode())


def load(path: Path, settings: dict[str, Any]) -> Population:
    """The population in a file, if that is of a search with these settings."""
    data = _read(path)
    try:
        changed = [name for name in settings if data["settings"][name] != settings[name]]
        if not changed:
            return _population(data, settings["population_size"], len(settings["tasks"]))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FileError(f"the search in {str(path)!r} is damaged: {error}") from None
    hint = "; a composition needs seed= for the same weights each time" * (changed[0] == "tasks")
    raise FileError(
        f"the search in {str(path)!r} differs in its {changed[0]}, so this one cannot go on from "
        f"it; use the same, or another file{hint}"
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise ValueError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
        data = json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"{str(path)!r} cannot be read as a search: {reason}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FileError(f"{str(path)!r} is not the checkpoint of a search")
    if data.get("version") != VERSION:
        raise FileError(
            f"{str(path)!r} has format version {checks.shown(data.get('version'))}, but this "
            f"ranvier reads version {VERSION}; upgrade ranvier"
        )
    return data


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
