"""The function that keeps its latest variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope, State
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.functions.memory.entries import Entry, for_each_unit, require_widths, vector
from ranvier.functions.memory.table import COUNT, TABLE, Capacity, MemoryFunction, appended
from ranvier.ir import Array, Node

__all__ = ["Buffer"]


class _History(Capacity[int | None]):
    def __init__(self) -> None:
        super().__init__(None, lambda what, n: None if n is None else checks.whole(what, n))

    def __set__(self, function: Any, value: object) -> None:
        if function.parent is not None and value != function.history:
            raise FunctionError(
                f"history of {function!r} fixes the shape of its mechanism's value; make another"
            )
        super().__set__(function, value)


class Buffer(MemoryFunction):
    """Keeps its latest variables, and gives them all, the oldest first.

    Before a variable is added, each entry that it holds becomes ``rate * entry + noise``. A call
    gives as many rows as there are entries. A mechanism's value has ``history`` items, of which
    those after the newest entry are zeros.

    Args:
        history: The most entries that it holds. With None it drops none, which no mechanism allows.
        rate: Multiplies the older entries in each step.
        noise: Is added to them: numbers, or a distribution such as ``NormalDist()``.
        initializer: The entries to start with.
    """

    history = _History()
    _room = 1
    """The capacity while there is no ``history``. It doubles before it runs out."""

    @property
    def _capacity(self) -> int:
        return self.history or max(self._room, len(self.initializer or ()))

    def _read_entries(self, what: str, value: Any) -> list[Entry]:
        if value is None:
            return []
        rows = [vector(what, row) for row in (value if np.iterable(value) else [value])]
        for row in rows:
            require_widths(what, [row.size], [rows[0].size])
        return [[row] for row in rows]

    def apply(self, x: Node, scope: Scope) -> Node:
        """The table, once a tensor has been added to it."""
        self._lay_out([x.size])
        table, count = scope.state(self, TABLE), scope.state(self, COUNT)
        if not scope.is_resting:
            widths = [x.size] if x.ndim < 2 else [row.size for row in x]
            rate = for_each_unit(f"rate of {self!r}", scope.parameter(self, "rate"), widths)
            noise = for_each_unit(f"noise of {self!r}", self._drawn_noise(x.size, scope), widths)
            aged = ir.where(self._is_held(count)[:, None], table * rate + noise, 0.0)
            table, count = appended(aged, count, x.ravel())
            scope.set_state(self, TABLE, table)
            scope.set_state(self, COUNT, count)
        return table.reshape(self._capacity, *(x.shape or (1,)))

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """An item for each place in the buffer, which holds all ports end to end."""
        if self.history is None:
            raise FunctionError(
                f"{self!r} needs history=, since the value of a mechanism cannot grow"
            )
        return list(self.apply(ir.concatenate(ports), scope))

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        return self.apply(x if isinstance(x, Node) else ir.concatenate(x), scope)

    def __call__(
        self,
        variable: ArrayLike | None = None,
        context: ContextKey = None,
        params: Mapping[str, object] | None = None,
        **given: Any,
    ) -> Array:
        """Add a variable, and give all entries. The arguments are those of any function's call."""
        state = self._state_of_call(context)
        rows = self._rows(state)
        if self.history is None and len(rows) == self._capacity:
            self._room = 2 * len(rows)
            self._put_rows(rows, state)
        return super().__call__(variable, context, params, **given)[: len(self._rows(state))]

    function = execute = __call__

    def _put_rows(self, rows: Array, state: State) -> None:
        self._room = max(self._room, len(rows))
        super()._put_rows(rows, state)

    @property
    def memory(self) -> Array:
        """A copy of the entries, as (entries, width), in the context most recently used."""
        return self._rows(self.state_in())
