"""Everything that changes while a network runs lives in a state, under a slot."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ranvier.component.edits import Loan, Watched
from ranvier.ir import Array

ContextKey = Hashable
"""The name of a context, a ``Context``, a composition for its default one, or None."""


class Slot(NamedTuple):
    """The address of one array: whose it is, what it is called, and for which port."""

    owner: Any
    name: str
    item: int = 0

    @property
    def drawn(self) -> Slot:
        """Where a context keeps the random start of this array, once a call has used it."""
        return Slot(self.owner, f"drawn {self.name}", self.item)


class Version:
    """Counts the edits to one composition, which tells what was derived before that it is stale."""

    def __init__(self) -> None:
        self.program = 0
        """The edits that change what is compiled."""
        self.edits = 0
        """Those, and the ones that change only how it is called, such as learning rates."""

    def advance(self, *, is_code: bool) -> None:
        """Record an edit."""
        self.program += is_code
        self.edits += 1


class Context:
    """Names one set of weights, state and results. Pass it, or just its name, as ``context=``.

    ``execution_id`` is the name: a string, or anything else that is hashable.
    """

    def __init__(self, execution_id: Hashable = None) -> None:
        self.execution_id = execution_id

    def __repr__(self) -> str:
        return f"Context({self.execution_id!r})"


class Origin(Protocol):
    """Where a state gets the arrays that it has not written."""

    def starting_value(self, slot: Slot, state: State) -> Array:
        """The array for a slot that is empty in a state."""

    def modulated_value(self, slot: Slot, state: State) -> Array:
        """A parameter under the control signals in a state."""


class State(Context):
    """The arrays of one context. Running replaces them, and never writes into one."""

    def __init__(self, execution_id: Hashable, origin: Origin) -> None:
        super().__init__(execution_id)
        self.origin = origin
        self.values: dict[Slot, Array] = {}
        self.histories: dict[Any, Any] = {}
        """Results, losses and logs, by the component that they belong to."""
        self.unsynched: dict[Slot, Array] = {}
        """Older arrays that users see until the next synchronisation."""
        self._loans: dict[Slot, Loan] = {}

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        # A copy that a callback makes is in no call, so nothing is held back from it.
        return {**vars(self), "unsynched": {}, "_loans": {}}

    def read(self, slot: Slot) -> Array:
        """The present array, not to be changed."""
        if slot in self._loans:
            self._settle(slot)
        found = self.values.get(slot)
        return self.origin.starting_value(slot, self) if found is None else found

    def holds(self, slot: Slot) -> bool:
        """Whether the slot was written here, by running or by hand."""
        if slot in self._loans:
            self._settle(slot)
        return slot in self.values

    def write(self, slot: Slot, array: Array | None) -> None:
        """Replace an array, or go back to the starting one."""
        for older in (self.values, self.unsynched, self._loans):
            older.pop(slot, None)
        if array is not None:
            self.values[slot] = array

    def show(self, slot: Slot) -> Array:
        """The array as users see it. Changing its elements changes this state, and no other."""
        present = self.read(slot)
        visible = self.unsynched.get(slot, present)
        if visible is self.values.get(slot):
            return visible
        loan = self._loans.get(slot)
        if loan is None or not np.array_equal(loan.original, visible):
            loan = self._loans[slot] = Loan.of(visible)
        if slot in self.unsynched:
            return Watched.of(loan.copy, partial(self._catch_up, slot, loan))
        return loan.copy

    def lend(self, slot: Slot, loan: Loan) -> None:
        """Count later edits of an array that a user has, unless the slot was written since."""
        if not self.holds(slot):
            self._loans[slot] = loan

    def settle(self) -> None:
        """Take the edits of all arrays that were shown into ``values``."""
        for slot in list(self._loans):
            self._settle(slot)

    def publish(self) -> None:
        """Let users see the present arrays. Older ones that they hold become mere copies."""
        if self._loans:
            for slot in [slot for slot in self._loans if slot in self.values]:
                self._settle(slot)
                self._loans.pop(slot, None)
        self.unsynched.clear()

    def _settle(self, slot: Slot) -> None:
        """Take over an array that was shown, if it has been edited."""
        loan = self._loans[slot]
        if loan.is_edited:
            # A starting value is taken whole. A later seed must not draw the other elements again.
            if slot in self.values:
                np.copyto(loan.copy, self.values[slot], where=loan.original == loan.copy)
            self.write(slot, loan.copy)
        elif slot in self.values and slot not in self.unsynched:
            del self._loans[slot]

    def _catch_up(self, slot: Slot, loan: Loan) -> None:
        """Bring an array that was held back up to date, since the user is about to edit it."""
        if self._loans.get(slot) is loan:
            np.copyto(loan.copy, self.read(slot))
            self.write(slot, loan.copy)


_Loan = Loan  # Its name in the first release's pickles.
