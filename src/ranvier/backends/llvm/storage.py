"""Decide where each value of one block goes, overwriting memory whose old value is dead."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ranvier.backends.llvm.fusion import LARGE, adds_only_units
from ranvier.backends.llvm.memory import Arena, Buffer, View
from ranvier.ir import Node


class Storage:
    """The views of one block's nodes. ``now`` is the number of the step being written."""

    def __init__(self, arena: Arena, last_use: dict[Node, int], in_place: bool) -> None:
        self._arena, self._last_use, self._in_place = arena, last_use, in_place
        self.views: dict[Node, View] = {}
        self.now = 0
        self._wanted: dict[Node, View] = {}
        self._busy_until: dict[Buffer, int] = {}
        self._owned: dict[Buffer, View] = {}
        self._large: dict[View, int] = {}
        """The large tensors that the block has allocated, and their bytes."""

    def own(self, view: View) -> View:
        """Allow the block to overwrite a tensor when it has no more use for it."""
        self._owned[view.buffer] = view
        return view

    def want(self, node: Node, destination: View) -> None:
        """Say where a node must end up, so that it may be computed there."""
        self._wanted.setdefault(node, destination)
        if adds_only_units(node):
            self.want(node.args[0], destination.unsqueezed(node.args[0].shape))

    def bind(self, node: Node, view: View) -> View:
        """Record where a node's value is."""
        self.views[node] = view
        # Even a value that nothing reads keeps other results of its step out.
        until = max(self._last_use.get(node, 0), self.now + 1)
        self._busy_until[view.buffer] = max(self._busy_until.get(view.buffer, 0), until)
        return view

    def place(self, node: Node, reads: Iterable[View] = (), in_step: Sequence[View] = ()) -> View:
        """Memory for a node that the current step computes.

        It overlaps none of ``reads``, and any of ``in_step`` only element for element.
        """
        choices = [self._wanted[node]] if node in self._wanted else []
        if node.size >= LARGE:
            choices += [view for view in in_step if self._could_hold(view, node)]
        return self._first_free(node, choices, Counter(view.buffer for view in reads), in_step)

    def _could_hold(self, view: View, node: Node) -> bool:
        """Whether an operand is the block's own, and has a place for each element of a result."""
        is_alike = (view.shape, view.kind) == (node.shape, node.kind)
        strides = view.squeezed().strides
        is_own = view.buffer in self._owned and view.buffer.in_arena
        return is_alike and is_own and all(strides) and strides[-1] == view.itemsize

    def carry(self, results: Sequence[Node], args: Sequence[View]) -> list[View]:
        """Memory for results that start as the step's first arguments, and change in place."""
        reads = Counter(view.buffer for view in args)
        state = []
        for result, start in zip(results, args, strict=False):
            # What is updated over and over belongs in the arena's padded rows.
            wanted, whole = self._wanted.get(result), self._owned.get(start.buffer)
            choices = [wanted, start if whole and whole.coincides(start) else None]
            usable = [view for view in choices if view and view.buffer.in_arena]
            reads[start.buffer] -= 1
            state.append(self._first_free(result, usable, reads, [start]))
            reads[start.buffer] += 1
        return state

    def is_spent(self, view: View, step: int) -> bool:
        """Whether a view is a whole tensor that may be overwritten, and is dead after a step."""
        whole = self._owned.get(view.buffer)
        is_own = whole is not None and view.buffer.in_arena and whole.coincides(view)
        return self._in_place and is_own and self._busy_until.get(view.buffer, 0) <= step

    def _first_free(
        self, node: Node, choices: list[View], reads: Counter[Buffer], in_step: Sequence[View]
    ) -> View:
        for view in choices if self._in_place else ():
            if (
                self._busy_until.get(view.buffer, 0) <= self.now
                and not reads[view.buffer]
                and all(view.coincides(other) for other in in_step if other.buffer is view.buffer)
            ):
                return self.bind(node, view)
        return self.bind(node, self.own(self._allocate(node)))

    def _allocate(self, node: Node) -> View:
        """The smallest dead large tensor that a large one fits in, or else new memory."""
        if node.size < LARGE or not self._in_place:
            return self._arena.allocate(node.type)
        size = self._arena.bytes_for(node.type)
        # Other kinds' bits, left in the padding, could be subnormal numbers.
        fitting = [
            view
            for view, held in self._large.items()
            if held >= size and view.kind is node.kind and self._busy_until[view.buffer] < self.now
        ]
        if fitting:
            dead = min(fitting, key=self._large.__getitem__)
            return self._arena.lay_out(node.type, dead.buffer, dead.offset)
        view = self._arena.allocate(node.type)
        self._large[view] = size
        return view
