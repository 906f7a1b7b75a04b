"""Bring the description of an older checkpoint up to the present format version, in place."""

from ranvier.ir import Array
from ranvier.storage.records import Record


def upgrade(version: int, content: Record, arrays: dict[str, Array]) -> None:
    """Apply each step from a version on."""
    for step in _STEPS[version - 1 :]:
        step(content, arrays)


def _to_version_2(content: Record, arrays: dict[str, Array]) -> None:
    """One cursor within an epoch becomes an unfinished epoch for each data set."""
    for composition in content["compositions"]:
        for context in composition["contexts"]:
            for history in context["histories"]:
                _split_cursor(history, arrays)


def _split_cursor(history: Record, arrays: dict[str, Array]) -> None:
    cursor, name = history.pop("cursor"), history.pop("epoch_losses")
    history |= {"latest": None, "unfinished": [], "waiting": None, "schedule": [0, 0], "curves": []}
    if name is None:
        return
    arrays[name] = arrays[name].reshape(-1, 1)
    epoch = {"number": history["epochs"], "results": history["last_epoch"], "data": None}
    history["latest"] = epoch | {"losses": name}
    if cursor is not None:
        arrays[copy := f"{name} unfinished"] = arrays[name][: cursor["step"]].copy()
        data = {"signature": cursor["pace"], "digest": cursor["digest"]}
        history["unfinished"] = [epoch | {"losses": copy, "data": data}]


_STEPS = (_to_version_2,)
