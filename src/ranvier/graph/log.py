"""Logs: what a mechanism or projection held at each of its executions."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.component import Component, Slot, State
from ranvier.component.rows import split_ports
from ranvier.ir import Array
from ranvier.keywords import ALL, MATRIX, VALUE, VARIABLE

if TYPE_CHECKING:
    import pandas as pd

MODULATED = "mod_"
"""What goes before a parameter's name, to mean the value that was in effect."""

TIMES = ("Run", "Trial", "Pass", "Time_step")
"""The columns that begin each stored entry."""


class LogCondition(Enum):
    """Whether an item is recorded."""

    OFF = auto()
    EXECUTION = PROCESSING = auto()


class Loggable(Component):
    """A component whose executions can be recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.logged: tuple[str, ...] = ()

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """What can be logged, with the widths of the rows that each entry has."""
        return {}

    @property
    def log(self) -> Log:
        """The entries recorded for this member, by context."""
        return Log(self)

    @property
    def loggable_items(self) -> dict[str, str]:
        """Each item that can be logged, with the name of its condition."""
        return self.log.loggable_items

    @property
    def logged_items(self) -> dict[str, str]:
        """The items that are being recorded."""
        return self.log.logged_items

    def set_log_conditions(
        self, items: object, log_condition: LogCondition | bool = LogCondition.EXECUTION
    ) -> None:
        """Record one item or several, such as ``VALUE`` or ``MATRIX``, at each execution."""
        self.log.set_log_conditions(items, log_condition)


def log_slot(member: Loggable, item: str) -> Slot:
    """Where the entries for one item are kept, among a state's histories."""
    return Slot(member, f"log of {item}")


class Log:
    """A view of one member's entries. ``entries`` picks items; ``contexts`` picks contexts."""

    def __init__(self, member: Loggable) -> None:
        self._member = member

    @property
    def loggable_items(self) -> dict[str, str]:
        """Each item that can be logged, with the name of its condition."""
        logged = self._member.logged
        return {
            item: "EXECUTION" if item in logged else "OFF" for item in self._member.log_widths()
        }

    @property
    def logged_items(self) -> dict[str, str]:
        """The items that are being recorded."""
        return dict.fromkeys(sorted(self._member.logged), "EXECUTION")

    def set_log_conditions(
        self, items: object, log_condition: LogCondition | bool = LogCondition.EXECUTION
    ) -> None:
        """Start or stop recording one item or several."""
        condition = checks.one_of("log_condition", log_condition, (*LogCondition, True, False))
        chosen = self._items(items)
        before = self._member.logged
        if condition in (True, LogCondition.EXECUTION):
            self._member.logged = tuple(dict.fromkeys((*before, *chosen)))
        else:
            self._member.logged = tuple(item for item in before if item not in chosen)
        if self._member.logged != before:
            self._member._edited()

    @ported
    def nparray_dictionary(
        self, entries: object = None, contexts: object = None
    ) -> dict[Any, dict[str, Array]]:
        """For each context, the four times and each item, with one row for each execution.

        An item that was not being logged at some execution is NaN there.
        """
        items = sorted(self._items(ALL if entries is None else entries))
        found: dict[Any, dict[str, Array]] = {}
        for state in self._states(contexts):
            slots = {item: log_slot(self._member, item) for item in items}
            tables = {
                item: state.histories[s].array()
                for item, s in slots.items()
                if state.histories.get(s)
            }
            if tables:
                found.setdefault(state.execution_id, self._aligned(tables))
        return found

    @ported
    def nparray(
        self, entries: object = None, header: bool = True, contexts: object = None
    ) -> Array:
        """PsyNeuLink's layout: a row of contexts over a row of their named columns."""
        header = checks.flag("header", header)
        logs = self.nparray_dictionary(entries, contexts)
        table = np.empty((2, 1 + len(logs)), object)
        table[:, 0] = "Execution Context", "Data"
        for position, (context, log) in enumerate(logs.items(), 1):
            table[0, position] = context
            columns = {name: column.tolist() for name, column in log.items()}
            for name, column in columns.items() if header else ():
                column.insert(0, [name] if name in TIMES else name)
            table[1, position] = list(columns.values())
        return table if header else table[:, 1:]

    @ported
    def to_dataframe(self, entries: object = None, contexts: object = None) -> pd.DataFrame:
        """One row for each execution, with a column for each element."""
        pandas = checks.optional_module("pandas", "Log.to_dataframe()")
        frames = [pandas.DataFrame(columns) for columns in self._columns(entries, contexts)]
        frame: pd.DataFrame = pandas.concat(frames or [pandas.DataFrame()], ignore_index=True)
        return frame

    @ported
    def csv(self, entries: object = None, contexts: object = None) -> str:
        """The same table as ``to_dataframe``, as text."""
        tables, text = list(self._columns(entries, contexts)), io.StringIO()
        names = list(dict.fromkeys(name for table in tables for name in table))
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, names))
        for table in tables:
            count = len(table["Context"])
            table["Context"] = np.full(count, _as_text(table["Context"][0]), object)
            columns = (table[name].tolist() if name in table else [""] * count for name in names)
            writer.writerows(zip(*columns, strict=True))
        return text.getvalue()

    @ported
    def print_entries(self, entries: object = None, contexts: object = None) -> None:
        """Print the table of ``csv``."""
        print(self.csv(entries, contexts), end="")

    @ported
    def clear_entries(self, entries: object = None, contexts: object = None) -> None:
        """Forget what was recorded."""
        items = self._items(ALL if entries is None else entries)
        for state in self._states(contexts):
            for item in items:
                state.histories.pop(log_slot(self._member, item), None)

    def _items(self, items: object) -> list[str]:
        known = list(self._member.log_widths())
        if isinstance(items, str) and items == ALL:
            return known
        what = f"an item in the log of {self._member!r}"
        several = items if isinstance(items, list | tuple) else [items]
        return [checks.one_of(what, getattr(item, "name", item), known) for item in several]

    def _states(self, contexts: object) -> list[State]:
        if contexts is not None:
            several = contexts if isinstance(contexts, list | tuple) else [contexts]
            return [self._member.state_in(context) for context in several]
        states = [state for host in self._member.all_hosts() for state in host.all_states()]
        # Where two contexts have one name, the one most recently used is shown.
        recent = self._member.recent
        hidden = recent.execution_id if recent in states and recent is not None else object()
        return [state for state in states if state is recent or state.execution_id != hidden]

    def _aligned(self, tables: dict[str, Array]) -> dict[str, Array]:
        stamps = [table[:, : len(TIMES)].astype(np.int64) for table in tables.values()]
        times = stamps[0]
        values = [table[:, len(TIMES) :].copy() for table in tables.values()]
        if not all(np.array_equal(times, other) for other in stamps[1:]):
            times, rows = np.unique(np.concatenate(stamps), axis=0, return_inverse=True)
            places = np.split(rows.ravel(), np.cumsum([len(stamp) for stamp in stamps]))
            for position, (value, place) in enumerate(zip(values, places, strict=False)):
                values[position] = np.full((len(times), value.shape[1]), np.nan)
                values[position][place] = value
        log = {name: times[:, [column]] for column, name in enumerate(TIMES)}
        for item, value in zip(tables, values, strict=True):
            has_rows = item in (VALUE, VARIABLE, MATRIX, MODULATED + MATRIX)
            log[item] = split_ports(value, self._member.log_widths()[item]) if has_rows else value
        return log

    def _columns(self, entries: object, contexts: object) -> Iterator[dict[str, Array]]:
        for context, log in self.nparray_dictionary(entries, contexts).items():
            columns = {"Context": np.full(len(log["Run"]), str(context), object)}
            columns |= {name: log.pop(name)[:, 0] for name in TIMES}
            for item, value in log.items():
                is_vector = value.ndim == 2 and value.dtype != object
                rows = [value] if is_vector else map(np.stack, np.moveaxis(value, 1, 0))
                for row, units in enumerate(rows):
                    prefix = item if is_vector else f"{item}[{row}]"
                    columns |= {f"{prefix}[{unit}]": column for unit, column in enumerate(units.T)}
            yield columns


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
