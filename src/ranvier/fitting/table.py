"""A table of observed trials, as people save it, read into numbers and labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.ir import Array

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_FLAGS = {"true": 1, "false": 0}


class Levels(NamedTuple):
    """The distinct labels in a column, sorted, and the number of each row's label."""

    labels: list[Any]
    codes: Array


def as_list(given: Any) -> list[Any]:
    """The names of some columns, or of one."""
    is_one = isinstance(given, str | tuple) or not hasattr(given, "__iter__")
    return [given] if is_one else [*given]


class Table:
    """A private copy of a frame. Errors name its columns, and its rows by their labels."""

    def __init__(self, frame: DataFrame) -> None:
        pandas = checks.optional_module("pandas", "fitting")
        if not isinstance(frame, pandas.DataFrame):
            raise checks.refuse("the table", "a pandas DataFrame with a row for each trial", frame)
        if not len(frame):
            raise DataError("the table has no rows; check what it was filtered by")
        self.frame: DataFrame = frame.copy()

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: Hashable, role: str) -> Series[Any]:
        """A column, or a level of the index, that an argument names."""
        frame = self.frame
        count = [*frame.columns].count(name)
        if count == 1:
            return frame[name]
        if count:
            raise DataError(f"the table has {count} columns named {name!r}; keep one")
        if name is not None and name in frame.index.names:
            return frame.index.to_frame()[name]
        raise DataError(
            f"{role} names the column {checks.shown(name)}, but the table has only "
            f"{checks.shown([*frame.columns])}.{checks.suggestion(name, frame.columns)}"
        )

    def rows(self, flags: Array) -> str:
        """Some rows in words."""
        first, count = self.frame.index[flags][:1].tolist()[0], int(flags.sum())
        return f"row {checks.shown(first)}" + (f" and {count - 1} more" if count > 1 else "")

    def numbers(
        self,
        name: Hashable,
        role: str,
        labels: Mapping[Any, float] | None = None,
        skipped: Array | None = None,
        advice: str = "convert it to numbers",
    ) -> Array:
        """A column as finite numbers, perhaps through some labels. Skipped rows become NaN."""
        import pandas

        column = self.column(name, role).astype(object)
        is_read = np.ones(len(self), bool) if skipped is None else ~skipped
        self._require_values(name, column, is_read)
        known = {_plain(label): value for label, value in (labels or {}).items()}
        entries = column.map(_plain)
        found = entries.map(known.get if labels else lambda x: _FLAGS.get(x, x))
        values = pandas.to_numeric(found, errors="coerce").to_numpy(float, na_value=np.nan)
        if (is_wrong := is_read & ~np.isfinite(values)).any():
            entry = checks.shown(column[is_wrong].iloc[0])
            cause = f"is none of the labels {[*labels]}" if labels else "is no finite number"
            raise DataError(
                f"the column {name!r} holds {entry} in {self.rows(is_wrong)}, which {cause}; "
                + ("add it to them, or drop those rows" if labels else advice)
            )
        return np.where(is_read, values, np.nan)

    def flags(self, name: Hashable, role: str) -> Array:
        """A column of True and False."""
        values = self.numbers(name, role, advice="make it True or False")
        if (is_wrong := (values != 0) & (values != 1)).any():
            raise DataError(
                f"the column {name!r} must be True or False, but is not in {self.rows(is_wrong)}"
            )
        is_set: Array = values == 1
        return is_set

    def levels(self, name: Hashable, role: str) -> Levels:
        """The groups that a column makes. Categories that no row has get a warning."""
        column = self.column(name, role)
        self._require_values(name, column.astype(object), np.ones(len(self), bool))
        codes, found = column.astype(object).factorize(sort=True)
        labels = found.tolist()
        declared = column.cat.categories.tolist() if column.dtype == "category" else []
        if empty := [label for label in declared if label not in labels]:
            checks.warn(
                f"no row has {checks.shown(empty)} in the column {name!r}, so nothing is fitted "
                "for them; drop them with .cat.remove_unused_categories()"
            )
        spellings: dict[str, Any] = {}
        for label in labels:
            if (other := spellings.setdefault(str(_plain(label)), label)) is not label:
                checks.warn(
                    f"the column {name!r} has both {other!r} and {label!r}, which are fitted "
                    "apart; if they are the same, spell them alike"
                )
        return Levels(labels, codes)

    def _require_values(self, name: Hashable, column: Series[Any], is_read: Array) -> None:
        is_blank = column.map(lambda x: isinstance(x, str) and not x.strip())
        if (is_missing := (column.isna() | is_blank).to_numpy(bool) & is_read).any():
            raise DataError(
                f"the column {name!r} has no value in {self.rows(is_missing)}; drop such rows "
                "with dropna(), or, if they had no response, name a column that flags them in "
                "unfinished="
            )


def _plain(entry: Any) -> Any:
    """Text without its case and the space around it."""
    return entry.strip().lower() if isinstance(entry, str) else entry


def inputs_from(table: Table, inputs: object) -> dict[Any, Array] | None:
    """The data for each node that a dict gives columns for, with a row for each trial."""
    if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
        raise checks.refuse("inputs", 'a dict such as {node: "coherence"}', inputs)
    found = {
        node: np.stack([table.numbers(name, "inputs") for name in as_list(columns) or [None]], 1)
        for node, columns in inputs.items()
    }
    return found or None
