"""The base of memories that retrieve the entry which best matches a cue, and then store the cue."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Component, ContextKey, Parameter, Scope, Slot, State, evaluate
from ranvier.component.rows import by_port
from ranvier.functions import options
from ranvier.functions.base import split
from ranvier.functions.calling import Items, override
from ranvier.functions.errors import FunctionError
from ranvier.functions.memory import matching
from ranvier.functions.memory.entries import Entry, read_entry, widths_of
from ranvier.functions.memory.table import COUNT, TABLE, Capacity, MemoryFunction, appended
from ranvier.functions.normalizing import drawn_unit, first_peak
from ranvier.functions.objective import Distance, Inner
from ranvier.functions.selection import OneHot
from ranvier.functions.stateful import StateVariable
from ranvier.ir import Array, Node, Operand, Shape

__all__ = ["SINGLE", "WEIGHTED"]

SINGLE, WEIGHTED = "single", "weighted"

_RETRIEVAL_STREAM, _STORAGE_STREAM, _SELECTION_STREAM, _TIE_STREAM = range(4)
_CONFLICT = "met_duplicates"


def duplicate_option() -> options.Option[bool | str]:
    """Whether a duplicate is skipped, stored too, or written over the entry that it matches."""
    return options.one_of(False, True, kw.OVERWRITE)


def tie_option() -> options.Option[str]:
    """Which of the entries that match a cue equally well is retrieved."""
    return options.one_of(kw.RANDOM, kw.OLDEST, kw.NEWEST)


class AssociativeMemory(MemoryFunction):
    """The base of memories that retrieve the best match for a cue, and then store the cue.

    A subclass says how far an entry is from a cue, what a duplicate is, and what is stored.

    Args:
        retrieval_prob: The probability that an execution retrieves. Otherwise it gives zeros.
        storage_prob: The probability that it stores.
        distance_function: Gives one number for two vectors. None is ``Distance(metric=COSINE)``.
        selection_function: Turns the distances into a weight for each entry. None picks the
            nearest. If it does not pick one entry, the weighted sum of all is retrieved.
        max_entries: The most entries that it holds. Beyond that, the oldest goes.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    retrieval_prob = Parameter(1.0, low=0, high=1)
    storage_prob = Parameter(1.0, low=0, high=1)
    distance_function = Inner(lambda: Distance(metric=kw.COSINE))
    selection_function = Inner(lambda: OneHot(mode=kw.MIN_INDICATOR))
    max_entries = Capacity(1000, checks.whole)
    seed = options.own_seed()

    _duplicate_option: ClassVar[str]
    _tie_option: ClassVar[str]

    @StateVariable
    def met_duplicates(self, shape: Shape, **parameters: Operand) -> float:
        """1 if the latest execution met duplicates where its options allow none."""
        return 0.0

    def _distance(self, cue: Node, entry: Node, scope: Scope) -> Node:
        """How far an entry is from a cue. Each has its fields end to end."""
        raise NotImplementedError

    def _compared_units(self, scope: Scope) -> Node:
        """Whether each unit of an entry bears on its distance."""
        raise NotImplementedError

    def _duplicates(self, entry: Node, table: Node, count: Node, scope: Scope) -> Node:
        """Whether each row of a table is a duplicate of an entry."""
        return self._copies(entry, table, count, scope)

    def _copies(self, entry: Node, table: Node, count: Node, scope: Scope) -> Node:
        """Whether each row of a table equals an entry in all the units that are compared."""
        is_same = ((table == entry) | ~self._compared_units(scope)).all(1)
        return is_same & (count > np.arange(len(table)))

    def _as_stored(self, entry: Node, scope: Scope) -> Node:
        """An entry under the rate and the noise."""
        raise NotImplementedError

    def _record(self, cue: Node, entry: Node, distances: Node, when: Node, scope: Scope) -> None:
        """Keep what users may ask about a retrieval, if there was one."""

    # Declaration

    @property
    def _capacity(self) -> int:
        return int(self.max_entries)

    @property
    def selection_type(self) -> str:
        """``SINGLE`` if the selection function picks one entry, and otherwise ``WEIGHTED``."""
        return SINGLE if matching.picks_one(self.selection_function) else WEIGHTED

    def _check_arguments(self) -> None:
        matching.picks_one(self.selection_function)
        super()._check_arguments()
        if self.variable_shapes:
            self.apply_to_ports([ir.placeholder(ir.Type(s)) for s in self.variable_shapes], Scope())

    def _inner_use(self, name: str) -> list[Shape]:
        if name == "distance_function":
            return [(2, width) for width in {sum(self._widths), *self._widths}]
        if name == "selection_function":
            return [(n,) for n in (self._capacity, len(matching.PROBE), len(matching.PROBE) + 1)]
        return super()._inner_use(name)

    # Formulas

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The fields that are retrieved for a cue, which is then stored."""
        self._lay_out(widths_of(ports))
        cue = ir.concatenate(ports)
        if scope.is_resting:
            return self._fields(ir.full(cue.type))
        retrieved = self._retrieve(cue, self._happens(_RETRIEVAL_STREAM, scope), scope)
        self._store(self._as_stored(cue, scope), self._happens(_STORAGE_STREAM, scope), scope)
        return self._fields(retrieved)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The same for a vector, or for a matrix whose rows are the fields."""
        fields = [row.ravel() for row in x] if x.ndim > 1 else [x.ravel()]
        return ir.stack(self.apply_to_ports(fields, scope))

    def _fields(self, entry: Node) -> list[Node]:
        return split(entry, self._widths)

    def _happens(self, stream: int, scope: Scope) -> Node:
        name = kw.RETRIEVAL_PROB if stream == _RETRIEVAL_STREAM else kw.STORAGE_PROB
        draw = ir.random.uniform(scope.at(stream).key(self.seed), ())
        return self._one_number(name, scope) > draw

    def _one_number(self, name: str, scope: Scope) -> Node:
        value = ir.as_node(scope.parameter(self, name))
        if value.size != 1:
            raise FunctionError(f"{name} of {self!r} must be one number, not {value.size}")
        return value.reshape(())

    def _distances(self, cue: Node, table: Node, count: Node, scope: Scope) -> Node:
        return matching.for_each_entry(
            lambda entry, scope: self._distance(cue, entry, scope), table, count, scope
        )

    def _retrieve(self, cue: Node, when: Node, scope: Scope) -> Node:
        """The entry for a cue, or zeros."""
        table, count = scope.state(self, TABLE), scope.state(self, COUNT)
        distances, is_held = self._distances(cue, table, count, scope), self._is_held(count)
        selector, selecting = self.selection_function, scope.at(_SELECTION_STREAM)
        when = when & (count > 0) & self._compared_units(scope).any()
        is_ambiguous = ir.constant(False)
        if self.selection_type == WEIGHTED:
            entry = matching.selected(selector, distances, is_held, selecting) @ table
        else:
            # None is left at zero, where a function that keeps the winner's value would hide it.
            steps = ir.as_node(np.floor(ir.stop_gradient(distances) / matching.ROUNDING + 0.5))
            rounded = ir.where(steps == 0, 0.25, steps) * matching.ROUNDING
            are_best = matching.selected(selector, rounded, is_held, selecting) != 0
            entry = ir.gather(table, self._break_tie(are_best, scope).argmax())
            when &= are_best.any()
            if getattr(self, self._duplicate_option) is False:
                copies = self._copies(entry, table, count, scope)
                is_ambiguous = when & ((copies & are_best).sum() > 1)
        scope.set_state(self, _CONFLICT, is_ambiguous)
        when &= ~is_ambiguous
        self._record(cue, entry, distances, when, scope)
        return ir.where(when, entry, 0.0)

    def _break_tie(self, are_best: Node, scope: Scope) -> Node:
        rule = getattr(self, self._tie_option)
        if rule == kw.RANDOM:
            key = scope.at(_TIE_STREAM).key(self.seed)
            return drawn_unit(ir.cast(are_best, ir.Kind.FLOAT), key)
        ages = np.arange(len(are_best), 0, -1)
        return first_peak(ir.where(are_best, ages if rule == kw.OLDEST else ages[::-1], 0))

    def _inserted(
        self, entry: Node, table: Node, count: Node, when: Node, scope: Scope
    ) -> tuple[Node, Node, Node]:
        """A table and its count after a storage, and whether it found several to overwrite."""
        rule, is_ambiguous = getattr(self, self._duplicate_option), ir.constant(False)
        if rule is not True:
            copies = self._duplicates(entry, table, count, scope)
            if rule == kw.OVERWRITE:
                is_replaced = when & copies & first_peak(ir.cast(copies, ir.Kind.FLOAT))
                table = ir.where(is_replaced[:, None], entry, table)
                is_ambiguous = when & (copies.sum() > 1)
            when = when & ~copies.any()
        return *appended(table, count, entry, when), is_ambiguous

    def _store(self, entry: Node, when: Node, scope: Scope) -> None:
        before = scope.state(self, TABLE), scope.state(self, COUNT)
        table, count, is_ambiguous = self._inserted(entry, *before, when, scope)
        scope.set_state(self, TABLE, table)
        scope.set_state(self, COUNT, count)
        scope.set_state(self, _CONFLICT, ir.where(is_ambiguous, 1.0, scope.state(self, _CONFLICT)))

    # Calls

    def _read_variable(self, variable: object) -> Entry:
        variable = self._default_variable if variable is None else variable
        if variable is None:
            return [np.zeros(width) for width in self._widths or (1, 1)]
        return read_entry(f"the variable of {self!r}", variable)

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        return self.apply_to_ports([x] if isinstance(x, Node) else x, scope)

    def __call__(
        self,
        variable: ArrayLike | None = None,
        context: ContextKey = None,
        params: Mapping[str, object] | None = None,
        **given: Any,
    ) -> Array:
        """The entry that is retrieved for a variable, which is then stored."""
        retrieved = super().__call__(variable, context, params, **given)
        self.report_duplicates(self._state_of_call(context))
        return retrieved

    function = execute = __call__

    def store(self, entry: ArrayLike, context: ContextKey = None, **given: Any) -> Array:
        """Store an entry as a call does, and retrieve nothing. Returns zeros.

        Args:
            entry: A vector for each field.
            context: The context whose state is used. None is the one most recently used.
            **given: Parameters for this call alone.
        """
        return self(entry, context, retrieval_prob=0.0, **given)

    def retrieve(self, entry: ArrayLike, context: ContextKey = None, **given: Any) -> Array:
        """Retrieve the best match as a call does, and store nothing.

        Args:
            entry: The cue, with a vector for each field.
            context: The context whose state is used. None is the one most recently used.
            **given: Parameters for this call alone.
        """
        return self(entry, context, storage_prob=0.0, **given)

    def report_duplicates(self, state: State) -> None:
        """Warn if the latest execution in ``state`` met duplicates that it does not allow."""
        if state.read(Slot(self, _CONFLICT)):
            rule = getattr(self, self._duplicate_option)
            outcome = "zeros were retrieved" if rule is False else "the oldest was overwritten"
            checks.warn(
                f"several entries of {self!r} match the cue although {self._duplicate_option} is "
                f"{rule!r}, so {outcome}; remove the duplicates, or allow them"
            )

    def _recall(self, cue: Entry, context: ContextKey, values: Mapping[str, Array]) -> Array:
        """The entry for a cue, with some parameters replaced."""
        self._lay_out(widths_of(cue), "the cue")
        state, calls = self._state_to_edit(context), self._count_call()

        def formula(scope: Scope, cue: list[Node]) -> list[Node]:
            scope.position = ir.constant(calls)
            scope.modulators = {Slot(self, name): [override(x)] for name, x in values.items()}
            return self._fields(self._retrieve(ir.concatenate(cue), ir.constant(True), scope))

        fields, written = evaluate(formula, state, cue, owner=self)
        state.values.update(written)
        self.report_duplicates(state)
        return by_port(fields)

    def _added(self, rows: Array, entries: list[Entry], capacity: int, state: State) -> Array:
        """Some rows, after entries have been stored in turn without rate or noise."""

        def formula(scope: Scope, arguments: list[Node]) -> list[Node]:
            table, new = arguments

            def step(scope: Scope, place: Node, table: Node, count: Node) -> list[Node]:
                stored = self._inserted(ir.gather(new, place), table, count, always, scope)
                return [place + 1, *stored[:2]]

            always, scope.max_iterations = ir.constant(True), max(len(new), capacity) + 1
            start = [ir.constant(0), table, ir.constant(float(len(rows)))]
            return scope.loop(step, start, until=lambda _, place, *rest: place >= len(new))[1:]

        padded = np.pad(rows, [(0, capacity - len(rows)), (0, 0)])
        arrays = [padded, np.array([np.concatenate(entry) for entry in entries])]
        (table, count), _ = evaluate(formula, state, arrays, owner=self)
        return table[: int(count)]

    def _admitted(self, entries: list[Entry]) -> list[Entry]:
        rule = getattr(self, self._duplicate_option)
        if rule is True or len(entries) < 2:
            return entries
        empty = np.zeros((0, sum(self._widths)))
        rows = self._added(empty, entries, len(entries), State(None, Component()))
        if rule is False and len(rows) < len(entries):
            checks.warn(
                f"{self!r} leaves out {len(entries) - len(rows)} of the entries that it starts "
                f"with, as duplicates; set {self._duplicate_option}=True to keep all"
            )
        return [np.split(row, np.cumsum(self._widths)[:-1]) for row in rows]

    def _given_entries(self, entries: object) -> list[Entry]:
        return self._fitting("an entry", self._read_entries(f"the entries for {self!r}", entries))

    def add_to_memory(self, entries: ArrayLike, context: ContextKey = None) -> None:
        """Store entries without ``rate`` or ``noise``. Duplicates are treated as in a call.

        Args:
            entries: One entry, or a list of them.
            context: The context whose state is used. None is the one most recently used.
        """
        if given := self._given_entries(entries):
            state = self._state_to_edit(context)
            self._put_rows(self._added(self._rows(state), given, self._capacity, state), state)

    def _delete(self, entries: object, fields: Sequence[int] | None, context: ContextKey) -> None:
        """Remove each entry that equals a given one in some fields, or in all."""
        if not (given := self._given_entries(entries)):
            return
        state, places = self._state_to_edit(context), range(len(self._widths))
        chosen = [checks.one_of(f"a field of {self!r}", f, places) for f in fields or places]
        rows, units = self._rows(state), np.repeat(np.isin(places, chosen), self._widths)
        for entry in given:
            rows = rows[(rows != np.concatenate(entry).astype(rows.dtype))[:, units].any(1)]
        self._put_rows(rows, state)
