"""What all memory functions share: a table of entries, the oldest first, and how many it holds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Component, ContextKey, Parameter, Scope, Slot, State
from ranvier.component.rows import split_ports
from ranvier.functions import options
from ranvier.functions.base import Function
from ranvier.functions.calling import Formula
from ranvier.functions.errors import FunctionError
from ranvier.functions.memory.entries import Entry, read_entries, require_widths, widths_of
from ranvier.functions.noise import as_source
from ranvier.functions.objective import Inner
from ranvier.functions.stateful import StatefulFunction, StateVariable
from ranvier.ir import Array, Node, Operand, Shape
from ranvier.memory import require_memory

__all__ = ["MemoryFunction"]

T = TypeVar("T")

TABLE, COUNT = "table", "count"

_NOISE_STREAM = -3


class Capacity(options.Option[T]):
    """How many entries a memory holds. After a change, each context keeps its newest."""

    def __set__(self, function: Any, value: object) -> None:
        super().__set__(function, value)
        function._resize()


class _Initializer(options.Option[list[Entry] | None]):
    """The entries that a memory starts with, which each kind of memory reads in its own way."""

    def __init__(self) -> None:
        super().__init__(None, lambda _, entries: entries)

    def __set__(self, function: Any, value: object) -> None:
        entries = function._read_entries(f"initializer of {function!r}", value)
        if function.variable_shapes:
            entries = function._admitted(function._fitting("initializer", entries))
        super().__set__(function, entries or None)


class MemoryFunction(StatefulFunction):
    """A function that keeps entries, each of which has the same fields.

    The ``initializer``, or else the first variable, fixes the widths of the fields.

    Args:
        rate: Multiplies entries, at the time that each kind of memory says.
        noise: Is added to them then: numbers, or a distribution such as ``NormalDist()``.
        noise_source: The function that draws the noise. Giving one as ``noise`` sets this.
        initializer: The entries to start with.
    """

    rate = Parameter(1.0)
    noise = Parameter(0.0)
    noise_source = Inner()
    """What draws the noise, unless that is only numbers."""
    initializer = _Initializer()

    @StateVariable
    def table(self, shape: Shape, **parameters: Operand) -> Node:
        """A row for each entry, with its fields end to end. Rows after the last hold zeros."""
        given, width = self._starting_entries(), sum(self._widths)
        require_memory(repr(self), 8 * self._capacity * width, "let it hold fewer entries")
        if not given:
            return ir.full(ir.Type((self._capacity, width)))
        rows = ir.constant(np.array([np.concatenate(entry) for entry in given]))
        return ir.pad(rows, 0, 0, self._capacity - len(given))

    @StateVariable
    def count(self, shape: Shape, **parameters: Operand) -> float:
        """How many rows of the table are entries."""
        return float(len(self._starting_entries()))

    # Declaration

    @property
    def _capacity(self) -> int:
        raise NotImplementedError

    @property
    def _widths(self) -> list[int]:
        """The width of each field, or none while nothing has fixed them."""
        return [shape[0] for shape in self.variable_shapes]

    def _lay_out(self, widths: Sequence[int], what: str = "the variable") -> None:
        """Fix the fields, or check against those that were fixed."""
        known = self._widths or (widths_of(self.initializer[0]) if self.initializer else widths)
        require_widths(f"{what} of {self!r}", widths, known)
        self.variable_shapes = tuple((width,) for width in widths)

    def _read_entries(self, what: str, value: object) -> list[Entry]:
        return read_entries(what, value)

    def _fitting(self, what: str, entries: list[Entry]) -> list[Entry]:
        if entries:
            self._lay_out(widths_of(entries[0]), what)
        return entries

    def _admitted(self, entries: list[Entry]) -> list[Entry]:
        """What an empty memory holds once it has been given some entries in turn."""
        return entries

    def _starting_entries(self) -> list[Entry]:
        return (self.initializer or [])[-self._capacity :]

    def _check_arguments(self) -> None:
        if self.initializer:
            self._lay_out(widths_of(self.initializer[0]))
            self.initializer = self.initializer  # Only now is it known which of them it admits.

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter. The noise may be something that draws, in every context."""
        source = as_source(f"noise of {self!r}", value) if name == kw.NOISE else None
        is_drawn = name == kw.NOISE and (source or self.noise_source) is not None
        if is_drawn and context is not None:
            raise FunctionError(f"the noise of {self!r} is drawn in every context, or in none")
        super().assign(name, value if source is None else 0.0, context)
        if is_drawn:
            self.noise_source = source

    def _inner_functions(self) -> dict[str, Function]:
        settings = {name: getattr(self, name) for name in self.settings}
        return {name: inner for name, inner in settings.items() if isinstance(inner, Function)}

    def parts(self) -> Iterator[Function]:
        """This function, and those that it was given."""
        yield self
        for inner in self._inner_functions().values():
            yield from inner.parts()

    def _inner_use(self, name: str) -> list[Shape]:
        """The shapes of the tensors that one of those functions is applied to."""
        return [(sum(self._widths),)]

    def _copy(self) -> Self:
        twin = super()._copy()
        twin.parent, twin._alone = None, None
        for name, inner in self._inner_functions().items():
            setattr(twin, name, inner)
        return twin

    def owned_by(self, owner: Component) -> Self:
        """As part of a mechanism, it starts with the entries that it has gathered by itself."""
        if self.parent is None and self.variable_shapes:
            vars(self)["initializer"] = [list(entry) for entry in self._entries(None)] or None
        return super().owned_by(owner)

    # Formulas

    def slots(self, name: str) -> list[Slot]:
        """All fields share one table."""
        return [Slot(self, name)] if self.variable_shapes else []

    def start_slots(self) -> list[Slot]:
        """Entries vary in number, so they go to ``reset`` of the function itself."""
        return []

    def _is_held(self, count: Node) -> Node:
        """Whether each row of the table is an entry."""
        return count > np.arange(self._capacity)

    def _drawn_noise(self, width: int, scope: Scope) -> Operand:
        if self.noise_source is None:
            return scope.parameter(self, kw.NOISE)
        draws = self.noise_source.apply(ir.full(ir.Type((width,))), scope.at(_NOISE_STREAM))
        return scope.modulated(Slot(self, kw.NOISE), draws)

    # Looking and editing

    def _rows(self, state: State) -> Array:
        """The entries in a context, each with its fields end to end."""
        if not self.variable_shapes:
            return np.zeros((0, 0))
        rows: Array = self.observe(TABLE, state)[: int(self.observe(COUNT, state))]
        return rows

    def _put_rows(self, rows: Array, state: State) -> None:
        rows = rows[-self._capacity :]
        state.write(Slot(self, TABLE), np.pad(rows, [(0, self._capacity - len(rows)), (0, 0)]))
        state.write(Slot(self, COUNT), np.array(float(len(rows))))

    def _entries(self, context: ContextKey) -> Array:
        return split_ports(self._rows(self._state_of_call(context)), self._widths)

    def _state_to_edit(self, context: ContextKey) -> State:
        is_hosted = any(True for _ in self.all_hosts())
        return self.state_in(context if is_hosted else None, create=True)

    def _resize(self) -> None:
        """Give the table of each context the present capacity."""
        hosted = (state for host in self.all_hosts() for state in host.all_states())
        for state in (self.root._alone, *hosted):
            if state is not None and state.holds(Slot(self, TABLE)):
                self._replace_rows(self._rows(state), state)

    def _replace_rows(self, rows: Array, state: State) -> None:
        """Start again in a context, with other entries than those of the initializer."""
        for name in self.state_variables:
            state.write(Slot(self, name), None)
        self._put_rows(rows, state)

    def reset(self, start: object = None, context: ContextKey = None) -> None:
        """Go back to the entries of the ``initializer``, or start again with others.

        Args:
            start: One entry or a list of them. None is those of the ``initializer``.
            context: The context to reset. None is the one most recently used.
        """
        if start is None:
            super().reset(None, self._state_to_edit(context))
            return
        entries = self._fitting("the reset", self._read_entries(f"the reset of {self!r}", start))
        if self.variable_shapes:
            rows = np.array([np.concatenate(entry) for entry in self._admitted(entries)])
            self._replace_rows(rows.reshape(-1, sum(self._widths)), self._state_to_edit(context))

    @property
    def memory(self) -> Array:
        """A copy of the entries, the oldest first, in the context most recently used."""
        return self._entries(None)

    @property
    def previous_value(self) -> Array:
        """The same as ``memory``."""
        return self.memory

    @property
    def memory_num_entries(self) -> int:
        """How many entries it holds, in the context most recently used."""
        return len(self._rows(self.state_in()))

    def _evaluate(
        self, formula: Formula, variable: object, context: ContextKey, changes: Mapping[str, object]
    ) -> tuple[Array, dict[Slot, Array]]:
        shapes = self.variable_shapes
        try:
            return super()._evaluate(formula, variable, context, changes)
        except BaseException:
            self.variable_shapes = shapes  # A first call that fails must not fix the fields.
            raise

    def _with_changes(
        self, changes: Mapping[str, object], state: State
    ) -> tuple[Self, dict[str, Array]]:
        for name, value in changes.items():
            if name in self.settings or callable(value):
                raise FunctionError(f"only numbers hold for one call of {self!r}; assign {name}")
        function, values = super()._with_changes(changes, state)
        if function is not self:
            raise FunctionError(f"{self!r} draws its noise; give noise= to it, and not to a call")
        return function, values


def appended(table: Node, count: Node, row: Node, when: Operand = True) -> tuple[Node, Node]:
    """A table with one more row where a flag holds, and its count. A full one drops its oldest."""
    capacity = len(table)
    is_full = ir.as_node(count >= capacity) & when
    if capacity > 1:
        table = ir.where(is_full, ir.concatenate([table[1:], table[:1]]), table)
    place = ir.where(is_full, count - 1, count)
    is_written = (place == np.arange(capacity)) & when
    return ir.where(is_written[:, None], row, table), ir.where(when, place + 1, count)
