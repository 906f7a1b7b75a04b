"""The counts that conditions read. Each is a plain number, or a node when it depends on data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from ranvier import ir
from ranvier.component import Component
from ranvier.ir import Node

Count: TypeAlias = Any
Flag: TypeAlias = bool | Node

PASSES, TIME_STEPS = "passes", "time steps"


def every(flags: Iterable[Flag]) -> Flag:
    """Logical and, which stays a plain bool wherever it can."""
    result: Flag = True
    for flag in flags:
        if isinstance(flag, Node):
            result = flag if result is True else flag & result
        elif not flag:
            return False
    return result


def negation(flag: Flag) -> Flag:
    """Logical not."""
    return ~flag if isinstance(flag, Node) else not flag


def some(flags: Iterable[Flag]) -> Flag:
    """Logical or."""
    return negation(every(map(negation, flags)))


class Clock:
    """Time within one trial of one composition.

    ``counts`` holds the passes, the time steps of this pass, the calls of each node, and for each
    pair (node, watcher) the calls that the node had when the watcher last ran.
    """

    def __init__(
        self, nodes: Sequence[Component], watched: dict[Component, list[Component]], trial: Count
    ) -> None:
        self.nodes, self._watched, self.trial = nodes, watched, trial
        pairs = [(node, watcher) for watcher, of in watched.items() for node in of]
        self.counts: dict[Hashable, Count] = dict.fromkeys([PASSES, TIME_STEPS, *nodes, *pairs], 0)
        self.look: Callable[[Component, str], Any]
        """Gives the present value, variable or parameter of a component."""

    @property
    def passes(self) -> Count:
        """The passes that are complete."""
        return self.counts[PASSES]

    def calls_since(self, node: Component, watcher: Component | None) -> Count:
        """How often a node has run since a watcher last did."""
        return self.counts[node] - self.counts.get((node, watcher), 0)

    def record_call(self, node: Component, flag: Flag) -> None:
        """Count a call, if the flag holds."""
        for other in self._watched[node]:
            now, before = self.counts[other], self.counts[other, node]
            self.counts[other, node] = ir.where(flag, now, before) if flag is not True else now
        self.counts[node] = self.counts[node] + flag
