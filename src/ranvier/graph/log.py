"""Logs: what a mechanism or projection held at each of its executions."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.component import Component, Handle, Rows, Slot, State
from ranvier.component.preferences import setting_of
from ranvier.component.rows import split_ports
from ranvier.ir import Array
from ranvier.keywords import ALL, VALUE, VARIABLE

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Log", "LogEntry"]

OF_FUNCTION = "func_"
"""What goes before the name of something of a mechanism's function."""
MODULATED = "mod_"
"""What goes before a parameter's name, to mean the value that was in effect."""

TIMES = ("Run", "Trial", "Pass", "Time_step")
"""The columns that begin each stored entry."""
INDEX = "Index"
"""What stands in their place for executions outside any composition."""


class LogCondition(Enum):
    """When an item is recorded: never, at each execution, or at its last in each trial or run."""

    OFF = auto()
    EXECUTION = PROCESSING = CONTROL = LEARNING = ALL_ASSIGNMENTS = auto()
    TRIAL = auto()
    RUN = auto()


_TIMES_SHARED = {LogCondition.RUN: 1, LogCondition.TRIAL: 2}
"""How many of their times the executions have in common that make one entry."""


def _as_condition(spec: object) -> LogCondition:
    if isinstance(spec, str) and spec.upper() in LogCondition.__members__:
        return LogCondition[spec.upper()]
    chosen = checks.one_of("log_condition", spec, (*LogCondition, True, False))
    if isinstance(chosen, LogCondition):
        return chosen
    return LogCondition.EXECUTION if chosen else LogCondition.OFF


class LogEntry(NamedTuple):
    """One recorded value of one item in a log.

    Args:
        time: The (run, trial, pass, time step) at which it was recorded. For an execution outside
            any composition, just its index.
        context: The ``execution_id`` of the context that it was recorded in.
        value: What was recorded.
    """

    time: tuple[int, ...]
    context: Any
    value: Array


class Loggable(Component):
    """A component whose executions can be recorded."""

    _logged_in_rows: tuple[str, ...] = (VALUE, VARIABLE)
    _log_spans: Mapping[str, LogCondition] = {}
    """The items that have an entry for each trial or run. It is replaced, and never changed."""
    _history_lengths: Mapping[str, int] = {}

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
        self, items: object, log_condition: LogCondition | bool | str = LogCondition.EXECUTION
    ) -> None:
        """Start or stop recording some items, such as ``VALUE``, in its ``log``.

        Args:
            items: One of the ``loggable_items``, a port, a parameter, ``ALL``, or a list of those.
                Each may be in a pair with a condition of its own.
            log_condition: When to record, as a ``LogCondition`` or its name. True means at each
                execution, and False never.
        """
        self.log.set_log_conditions(items, log_condition)

    @property
    def logPref(self) -> LogCondition:  # noqa: N802
        """The condition under which its value is logged."""
        return self.log._condition(VALUE)

    @logPref.setter
    def logPref(self, condition: object) -> None:  # noqa: N802
        chosen = _as_condition(setting_of(f"logPref of {self!r}", condition))
        if chosen is not self.logPref:
            self.set_log_conditions(VALUE, chosen)

    def _records_of(self, handle: Handle) -> Records:
        return Records(self, self._item_for(handle))

    def _item_for(self, handle: Handle) -> str:
        """What the log calls one of its handles, or one of a part's."""
        return handle.name

    def _record_alone(self, entries: Mapping[str, Array], before: Mapping[str, object]) -> None:
        """Keep the log entries of an execution on its own, and the values that it replaced.

        None stands for a default, which is only worked out if someone asks for it.
        """
        histories = self.state_alone().histories
        count = histories[self, INDEX] = histories.get((self, INDEX), -1) + 1
        for item, entry in entries.items():
            rows = histories.setdefault(log_slot(self, item), Rows())
            rows.pending.append(np.concatenate([np.full(len(TIMES), count), entry])[None])
        for item, value in before.items():
            earlier = [value, *histories.get((self, item), ())]
            histories[self, item] = earlier[: Records(self, item).reach]


class Records:
    """The log and the history of one item, as its handle offers them."""

    def __init__(self, member: Loggable, item: str) -> None:
        self._member, self._item = member, item

    @property
    def condition(self) -> LogCondition:
        """When it is logged."""
        return self._member.log._condition(self._item)

    @condition.setter
    def condition(self, condition: LogCondition) -> None:
        self._member.set_log_conditions(self._item, condition)

    @property
    def reach(self) -> int:
        """How many earlier values are offered."""
        return self._member._history_lengths.get(self._item, 1)

    @reach.setter
    def reach(self, length: int) -> None:
        self._member._history_lengths = {**self._member._history_lengths, self._item: length}

    def entries(self, contexts: object = None) -> Iterator[tuple[Any, list[LogEntry]]]:
        """Each context that has entries, with a list of them."""
        for context, log in self._member.log.nparray_dictionary(self._item, contexts).items():
            values = log.pop(self._item)
            pairs = zip(np.hstack([*log.values()]).tolist(), values, strict=True)
            yield context, [LogEntry(tuple(time), context, value) for time, value in pairs]

    def clear(self, contexts: object) -> None:
        """Forget the entries in some contexts."""
        self._member.log.clear_entries(self._item, contexts)

    def earlier(self, state: State) -> list[Array]:
        """The values before the present one, the latest first."""
        if (kept := state.histories.get((self._member, self._item))) is not None:
            return [self._member._default_of(self._item) if x is None else x for x in kept]
        if not (rows := state.histories.get(log_slot(self._member, self._item))):
            return []
        latest = rows.last(min(len(rows), self.reach + 1))[:, len(TIMES) :]
        return list(self._member.log._shaped(self._item, latest.copy())[-2::-1])


def log_slot(member: Loggable, item: str) -> Slot:
    """Where the entries for one item are kept, among a state's histories."""
    return Slot(member, f"log of {item}")


class Log:
    """The recorded values of a mechanism or a projection, which is its ``member``.

    Get it as ``mechanism.log``. Nothing is recorded until ``set_log_conditions`` asks for it.

    Examples:
        >>> import ranvier as rv
        >>> unit = rv.ProcessingMechanism()
        >>> unit.set_log_conditions(rv.VALUE)
        >>> last = rv.Composition(unit, name="net").run({unit: [[1], [2]]})
        >>> unit.log.nparray_dictionary()["net"]["value"].tolist()
        [[[1.0]], [[2.0]]]
    """

    context_header, data_header = "Execution Context", "Data"

    def __init__(self, member: Loggable) -> None:
        self._member = member

    @property
    def owner(self) -> Loggable:
        """The mechanism or projection whose log this is."""
        return self._member

    @property
    def loggable_items(self) -> dict[str, str]:
        """Each item that can be logged, with the name of its condition."""
        return {item: self._condition(item).name for item in self._member.log_widths()}

    @property
    def logged_items(self) -> dict[str, str]:
        """The items that are being recorded."""
        return {item: self._condition(item).name for item in sorted(self._member.logged)}

    @property
    def logged_entries(self) -> dict[str, dict[Any, list[LogEntry]]]:
        """For each item that has entries, those of each context."""
        found = {item: dict(Records(self._member, item).entries()) for item in self._items(ALL)}
        return {item: entries for item, entries in found.items() if entries}

    entries = logged_entries

    def set_log_conditions(
        self, items: object, log_condition: LogCondition | bool | str = LogCondition.EXECUTION
    ) -> None:
        """Start or stop recording some items.

        Args:
            items: One of the ``loggable_items``, a port, a parameter, ``ALL``, or a list of those.
                Each may be in a pair with a condition of its own.
            log_condition: When to record, as a ``LogCondition`` or its name. True means at each
                execution, and False never.
        """
        member, chosen = self._member, dict[str, LogCondition]()
        is_several = isinstance(items, list | tuple) and not _has_condition(items)
        for item in items if is_several else [items]:  # type: ignore[attr-defined]
            names, condition = item if _has_condition(item) else (item, log_condition)
            chosen |= dict.fromkeys(self._items(names), _as_condition(condition))
        conditions = {item: self._condition(item) for item in member.logged} | chosen
        member._log_spans = {item: c for item, c in conditions.items() if c in _TIMES_SHARED}
        logged = tuple(item for item, c in conditions.items() if c is not LogCondition.OFF)
        if logged != member.logged:
            member.logged = logged
            member._edited()

    def _condition(self, item: str) -> LogCondition:
        if item not in self._member.logged:
            return LogCondition.OFF
        return self._member._log_spans.get(item, LogCondition.EXECUTION)

    @ported
    def nparray_dictionary(
        self, entries: object = None, contexts: object = None
    ) -> dict[Any, dict[str, Array]]:
        """For each context, the four times and each item, with one row for each execution.

        An item that was not being logged at some execution is NaN there. Executions outside any
        composition are in the context None, and have an ``Index`` in place of the times.

        Args:
            entries: The name of an item, or a list of them. None means all.
            contexts: A composition or a context, or a list of them. None means all.
        """
        is_listed = isinstance(entries, list | tuple)
        items = self._items(ALL if entries is None else entries)
        found: dict[Any, dict[str, Array]] = {}
        for state in self._states(contexts):
            is_alone, tables = state is self._member._alone, {}
            for item in items if is_listed else sorted(items):
                if rows := state.histories.get(log_slot(self._member, item)):
                    tables[item] = _thinned(rows.array(), self._condition(item))
            if tables:
                log = self._aligned(tables)
                if is_alone:
                    log = {INDEX: log[TIMES[0]]} | {item: log[item] for item in tables}
                found.setdefault(state.execution_id, log)
        return found

    @ported
    def nparray(
        self, entries: object = None, header: bool = True, contexts: object = None
    ) -> Array:
        """The log as an array of objects: a row of contexts, over a row with the columns of each.

        This is PsyNeuLink's layout. All contexts have the same items, and one with entries only in
        other contexts holds a None.

        Args:
            entries: The name of an item, or a list of them. None means all.
            header: Whether each row and each column starts with its name.
            contexts: A composition or a context, or a list of them. None means all.
        """
        header = checks.flag("header", header)
        logs = self.nparray_dictionary(entries, contexts)
        table = np.empty((2, 1 + len(logs)), object)
        items = [name for log in logs.values() for name in log if name not in (*TIMES, INDEX)]
        items = [*dict.fromkeys(items if isinstance(entries, list | tuple) else sorted(items))]
        table[:, 0] = self.context_header, self.data_header
        for position, (context, log) in enumerate(logs.items(), 1):
            table[0, position] = context
            columns = {name: log[name].tolist() for name in (*TIMES, INDEX) if name in log}
            columns |= {item: log[item].tolist() if item in log else [None] for item in items}
            for name, column in columns.items() if header else ():
                column.insert(0, [name] if name in (*TIMES, INDEX) else name)
            table[1, position] = list(columns.values())
        return table if header else table[:, 1:]

    @ported
    def to_dataframe(self, entries: object = None, contexts: object = None) -> pd.DataFrame:
        """The log as a pandas DataFrame: a row for each execution, and a column for each element.

        Args:
            entries: The name of an item, or a list of them. None means all.
            contexts: A composition or a context, or a list of them. None means all.
        """
        pandas = checks.optional_module("pandas", "Log.to_dataframe()")
        frames = [pandas.DataFrame(columns) for columns in self._columns(entries, contexts)]
        frame: pd.DataFrame = pandas.concat(frames or [pandas.DataFrame()], ignore_index=True)
        return frame

    @ported
    def csv(self, entries: object = None, contexts: object = None) -> str:
        """The table of ``to_dataframe`` for some ``entries`` and ``contexts``, as CSV text."""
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
        """Print the ``csv`` of some ``entries`` and ``contexts``. None means all."""
        print(self.csv(entries, contexts), end="")

    @ported
    def clear_entries(self, entries: object = None, contexts: object = None) -> None:
        """Delete what was recorded for some ``entries`` in some ``contexts``. None means all."""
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
        return [checks.one_of(what, self._name_of(item), known) for item in several]

    def _name_of(self, item: object) -> object:
        is_handle = isinstance(item, Handle) and item.component.root is self._member
        return self._member._item_for(item) if is_handle else getattr(item, "name", item)  # type: ignore[arg-type]

    def _states(self, contexts: object) -> list[State]:
        if contexts is not None:
            several = contexts if isinstance(contexts, list | tuple) else [contexts]
            return [self._member.state_in(context) for context in several]
        states = [state for host in self._member.all_hosts() for state in host.all_states()]
        states += [self._member._alone] if self._member._alone else []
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
        return log | {item: self._shaped(item, x) for item, x in zip(tables, values, strict=True)}

    def _shaped(self, item: str, values: Array) -> Array:
        """Flat entries, with the rows that a value, a variable or a matrix has."""
        has_rows = item.removeprefix(MODULATED) in self._member._logged_in_rows
        return split_ports(values, self._member.log_widths()[item]) if has_rows else values

    def _columns(self, entries: object, contexts: object) -> Iterator[dict[str, Array]]:
        for context, log in self.nparray_dictionary(entries, contexts).items():
            times = {name: log.pop(name)[:, 0] for name in (*TIMES, INDEX) if name in log}
            count = len(next(iter(times.values())))
            columns = {"Context": np.full(count, str(context), object), **times}
            for item, value in log.items():
                is_vector = value.ndim == 2 and value.dtype != object
                rows = [value] if is_vector else map(np.stack, np.moveaxis(value, 1, 0))
                for row, units in enumerate(rows):
                    prefix = item if is_vector else f"{item}[{row}]"
                    columns |= {f"{prefix}[{unit}]": column for unit, column in enumerate(units.T)}
            yield columns


def _has_condition(item: Any) -> bool:
    """Whether it is a pair of items and their condition."""
    if not (isinstance(item, tuple) and len(item) == 2):
        return False
    is_name = isinstance(item[1], str) and item[1].upper() in LogCondition.__members__
    return is_name or isinstance(item[1], LogCondition | bool)


def _thinned(table: Array, condition: LogCondition) -> Array:
    """The entries that a condition shows: all, or the last of each trial or run."""
    if condition not in _TIMES_SHARED:
        return table
    spans = table[:, : _TIMES_SHARED[condition]]
    kept: Array = table[np.append((spans[1:] != spans[:-1]).any(1), True)]
    return kept


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
