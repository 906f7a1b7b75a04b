"""Python code as part of a formula: the one way in for what cannot be traced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from ranvier import ir
from ranvier.component.base import Component
from ranvier.component.scope import Scope
from ranvier.component.state import Slot
from ranvier.ir import Array, Node

Code = Callable[..., Sequence[object]]


class _Interpreter(Component):
    """Owns the count that keeps all calls into Python in one order. It holds no state itself."""

    name = "Python"

    def __reduce__(self) -> str:
        return "_INTERPRETER"

    def initial(self, slot: Slot) -> Array:
        """The count starts at zero."""
        return np.zeros((), np.int64)


_INTERPRETER = _Interpreter()
CALL_COUNT = Slot(_INTERPRETER, "calls")
"""Only the order of its values within one run of a program matters, so it need not be stored."""


class PythonCall:
    """Calls Python from a formula, once each time that the formula's node executes.

    ``function`` takes one array for each argument, and gives one for each of ``types``. ``name``
    and ``reason`` say in messages whose code it is and why it is not traced. While it runs, the
    ``watched`` slots read as they are at that point of the trial. ``rehearse`` takes its place
    where nothing executes, as for the value of a node at rest.

    Keep one object for each piece of code, so that the user is told of it once.
    """

    def __init__(
        self,
        function: Code,
        types: Sequence[ir.Type],
        name: str,
        reason: str,
        *,
        watched: Sequence[Slot] = (),
        rehearse: Code | None = None,
    ) -> None:
        self.watched = tuple(watched)
        described = (tuple(types), name, reason)
        self._execution = ir.Callback(partial(_watching, self.watched, function), *described)
        self._rehearsal = ir.Callback(rehearse or function, *described, is_announced=True)

    def __call__(
        self, scope: Scope, args: Sequence[Node] = (), when: bool | Node = True
    ) -> list[Node]:
        """The results. Unless ``when`` holds and the scope executes, they are zeros."""
        if scope.executes is False:
            return ir.call_back(self._rehearsal, args, when=when)[1]
        args = [*(ir.stop_gradient(scope.read(slot)) for slot in self.watched), *args]
        is_due = ir.as_node(when) & scope.executes
        count, results = ir.call_back(self._execution, args, scope.read(CALL_COUNT), is_due)
        scope.write(CALL_COUNT, count)
        return results


def _watching(slots: Sequence[Slot], function: Code, *args: Array) -> Sequence[object]:
    with ExitStack() as stack:
        for slot, array in zip(slots, args, strict=False):
            state = slot.owner.state_in()
            stack.enter_context(_holding(state.values, slot, array))
            if slot in state.unsynched:
                stack.enter_context(_holding(state.unsynched, slot, array))
        return function(*args[len(slots) :])


@contextmanager
def _holding(arrays: dict[Slot, Array], slot: Slot, array: Array) -> Iterator[None]:
    before, arrays[slot] = arrays.get(slot), array
    try:
        yield
    finally:
        arrays.pop(slot, None)
        if before is not None:
            arrays[slot] = before
