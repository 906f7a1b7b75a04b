"""The labels of pandas data. Numbers go by position, so labels that disagree get a warning."""

from collections.abc import Mapping
from typing import Any

from ranvier import checks
from ranvier.component import Slot
from ranvier.graph.learning import Learner

Names = tuple[str, ...]
ColumnNames = Mapping[Slot, Names]
"""For each table that came with named columns, their names."""

NO_NAMES: ColumnNames = {}


def column_names(what: object, data: Any, trials: int) -> Names | None:
    """Those of a frame, of a series that is one trial, or of a list of such series."""
    if isinstance(data, list | tuple):
        if not any(hasattr(kind, "iloc") for kind in set(map(type, data))):
            return None
        rows = (column_names(what, row, 1) for row in data)
        distinct = [*dict.fromkeys(filter(None, rows))]
        for names in distinct[1:2]:
            _compare(what, distinct[0], names)
        return distinct[0] if distinct else None
    if not hasattr(data, "iloc"):
        return None
    if data.ndim == 2:
        return tuple(map(str, data.columns))
    return tuple(map(str, data.index)) if trials == 1 < len(data) else None


def compare_columns(known: ColumnNames, given: ColumnNames) -> None:
    """Warn of each table whose columns are not the ones that it had before."""
    for slot, names in given.items():
        _compare(f"the {slot.name}s for {slot.owner.root!r}", known.get(slot, names), names)


def _compare(what: object, known: Names, given: Names) -> None:
    if known == given or len(known) != len(given):
        return
    is_reordered = set(known) == set(given)
    # A frame that was made from an array has its positions for names, and they say nothing.
    if not is_reordered and tuple(map(str, range(len(known)))) in (known, given):
        return
    place = next(place for place, name in enumerate(given) if name != known[place])
    checks.warn(
        f"{what} have {'their columns in another order' if is_reordered else 'other columns'} than "
        f"before: column {place} is {given[place]!r}, but was {known[place]!r}. Columns go by "
        f"position; select them as {checks.shown([*known])}, or drop the names with to_numpy()"
    )


def remember_columns(graph: Learner, given: ColumnNames, *, learns: bool) -> None:
    """Keep the names that a composition last learned from or, failing that, first ran on."""
    if given:
        known = graph.column_names
        graph.column_names = {**known, **given} if learns else {**given, **known}


class Indexes:
    """Compares the index of each pandas object in some data with the first one of its length."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[object, Any]] = {}

    def compare(self, what: object, data: Any, trials: int) -> None:
        """Warn if the rows of a frame or a series are not labelled as the others are."""
        # The index of a series that is one trial names its columns.
        if not hasattr(data, "iloc") or (trials == 1 and data.ndim == 1):
            return
        other, index = self._first.setdefault(len(data), (what, data.index))
        if index.equals(data.index):
            return
        pairs = enumerate(zip(map(str, index), map(str, data.index), strict=True))
        for trial, (known, given) in pairs:
            if known != given:
                checks.warn(
                    f"{what} and {other} differ in their index: trial {trial} is row {given} of "
                    f"one and row {known} of the other. Trials go by position; align them with "
                    "reindex(), or drop the index with to_numpy()"
                )
                return
