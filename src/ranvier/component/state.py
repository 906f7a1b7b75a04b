"""Everything that changes while a network runs lives in a state, under a slot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ranvier.ir import Array


class Slot(NamedTuple):
    """The address of one array: whose it is, what it is called, and for which port."""

    owner: Any
    name: str
    item: int = 0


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
    """Names one set of weights, state and results. Pass it, or a string, as ``context=``."""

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


class _Loan(NamedTuple):
    original: Array
    copy: Array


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
        self._loans: dict[Slot, _Loan] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A copy that a callback makes is in no call, so nothing is held back from it.
        return {**vars(self), "unsynched": {}}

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
            loan = self._loans[slot] = _Loan(visible.copy(), visible.copy())
        return loan.copy

    def publish(self) -> None:
        """Let users see the present arrays. Older ones that they hold become mere copies."""
        self.unsynched.clear()
        if self._loans:
            self._loans = {s: loan for s, loan in self._loans.items() if s not in self.values}

    def _settle(self, slot: Slot) -> None:
        """Take over the elements that were changed in an array that was shown."""
        original, copy = self._loans[slot]
        is_borrowed, edited = slot not in self.values, original != copy
        if not is_borrowed and slot not in self.unsynched and not edited.any():
            del self._loans[slot]
        elif edited.any():
            present = self.origin.starting_value(slot, self) if is_borrowed else self.values[slot]
            np.copyto(copy, present, where=~edited)
            self.write(slot, copy)
