"""Which nodes run when. A trial is a series of passes over the nodes, senders first."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from ranvier import checks
from ranvier.compatibility import GUIDE, absent_attribute
from ranvier.component import Component, Setting
from ranvier.component.assignment import Guarded
from ranvier.errors import CompositionError, SettingError
from ranvier.graph import conditions
from ranvier.graph.clock import PASSES, TIME_STEPS, Clock, Count, Flag, every, negation, some
from ranvier.graph.conditions import AllHaveRun, Condition, EveryNCalls, TimeScale, as_condition
from ranvier.graph.structure import Structure

MAX_PASSES = 10_000

K = TypeVar("K")


class Scheduled(Protocol):
    """A composition, as its scheduler sees it."""

    scheduler: Scheduler

    @property
    def structure(self) -> Structure:
        """The order of its nodes."""

    def require_node(self, node: object) -> Component:
        """One of its own nodes, or the one with some name."""

    def _edited(self, *, is_code: bool = True) -> None: ...


def trial_ending(what: str, value: object) -> Condition | None:
    """The condition in a dict of ``{TimeScale.TRIAL: condition}``."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise checks.refuse(what, "a dict of {TimeScale.TRIAL: condition}", value)
    if others := [scale for scale in value if scale is not TimeScale.TRIAL]:
        raise SettingError(
            f"{what} can only end TimeScale.TRIAL, not {others[0]}; use num_trials=, or {GUIDE}"
        )
    return as_condition(what, value[TimeScale.TRIAL]) if value else None


class _Editable(UserDict[K, Condition]):
    """Conditions by key, whose owner checks and hears of each edit."""

    def __init__(
        self,
        data: dict[K, Condition],
        add: Callable[[dict[K, Condition]], object],
        remove: Callable[[K], object],
    ) -> None:
        self.data, self._add, self._remove = data, add, remove

    def __setitem__(self, key: K, condition: Condition) -> None:
        self._add({key: condition})

    def __delitem__(self, key: K) -> None:
        if key not in self:
            raise KeyError(key)
        self._remove(key)

    def copy(self) -> dict[K, Condition]:  # type: ignore[override]
        return dict(self)


class Scheduler(Guarded):
    """The conditions of one composition.

    A node with no condition runs when each of its senders has run since it last did. A trial ends
    when every node has run, and is an error if it has not ended after ``max_passes``.
    """

    max_passes = Setting(checks.count)

    def __init__(self, graph: Scheduled) -> None:
        self._graph = graph
        self._conditions: dict[Component, Condition] = {}
        self.ending: Condition = AllHaveRun()
        self.max_passes = MAX_PASSES

    def __repr__(self) -> str:
        return f"the scheduler of {self._graph!r}"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            raise absent_attribute(self, name)

    def _edited(self, *, is_code: bool = True) -> None:
        self._graph._edited(is_code=is_code)

    def add_condition(self, owner: Component, condition: Condition) -> None:
        """Say when a node runs, in place of any condition that it had."""
        self.add_condition_set({self._graph.require_node(owner): condition})

    def add_condition_set(self, conditions: Mapping[Component, Condition]) -> None:
        """Say when several nodes run."""
        if not isinstance(conditions, Mapping):
            raise checks.refuse(f"the conditions of {self!r}", "a dict by node", conditions)
        checked = {
            self._graph.require_node(owner): as_condition(f"the condition of {owner!r}", condition)
            for owner, condition in conditions.items()
        }
        self._conditions.update(checked)
        self._edited()

    def remove_condition(self, owner: Component) -> None:
        """Give a node the default condition again."""
        self._conditions.pop(self._graph.require_node(owner), None)
        self._edited()

    @property
    def conditions(self) -> MutableMapping[Component, Condition]:
        """The condition of each node that was given one."""
        return _Editable(self._conditions, self.add_condition_set, self.remove_condition)

    @property
    def termination_conds(self) -> MutableMapping[TimeScale, Condition]:
        """What ends a trial, unless a call says otherwise."""
        assign = partial(setattr, self, "termination_conds")
        return _Editable({TimeScale.TRIAL: self.ending}, assign, lambda _: assign(None))

    @termination_conds.setter
    def termination_conds(self, value: object) -> None:
        self.ending = trial_ending("termination_processing", value) or AllHaveRun()
        self._edited()

    @property
    def consideration_queue(self) -> list[set[Component]]:
        """The sets of nodes that a pass goes through."""
        return [set(level) for level in self._graph.structure.levels]


class Schedule:
    """A scheduler's rules for one call, written once for plain numbers and for traced ones."""

    def __init__(self, graph: Scheduled, ending: Condition | None = None) -> None:
        self.graph, structure = graph, graph.structure
        self.ending = ending or graph.scheduler.ending
        self.levels = structure.levels
        self.nodes = [node for level in self.levels for node in level]
        self.conditions = {
            node: graph.scheduler.conditions.get(node)
            or conditions.All(*(EveryNCalls(parent, 1) for parent in structure.parents[node]))
            for node in self.nodes
        }
        self._watched = {node: self.counted(rule) for node, rule in self.conditions.items()}
        self.counted(self.ending)

    def counted(self, condition: Condition) -> list[Component]:
        """The nodes whose calls a condition counts, which must be the composition's own."""
        counted = [node for part in condition.parts() for node in part.counted()]
        for node in counted:
            if node not in self.conditions:
                raise CompositionError(
                    f"a condition in {self.graph!r} counts the calls of {node!r}, which is not one "
                    "of its own nodes; add the node, or count the composition that holds it"
                )
        return list(dict.fromkeys(counted))

    @property
    def is_fixed(self) -> bool:
        """Whether every trial has the same time steps."""
        parts = (
            part for whole in (self.ending, *self.conditions.values()) for part in whole.parts()
        )
        return not any(
            isinstance(part, conditions.Threshold | conditions.OnTrials) for part in parts
        )

    def start(self, trial: Count) -> Clock:
        """The clock at the start of a trial."""
        return Clock(self.nodes, self._watched, trial)

    def goes_on(self, clock: Clock) -> Flag:
        """Whether the trial needs another pass."""
        return negation(self.ending.holds(clock, None))

    def one_pass(self, clock: Clock) -> Iterator[dict[Component, Flag]]:
        """The nodes of each time step, with whether they run. Run them before the next."""
        going: Flag = True
        for position, level in enumerate(self.levels):
            going = every((going, self.goes_on(clock))) if position else True
            if going is False:
                break
            flags = self._choose(level, clock, going)
            if flags:
                yield flags
                clock.counts[TIME_STEPS] = clock.counts[TIME_STEPS] + some(flags.values())
        clock.counts[PASSES], clock.counts[TIME_STEPS] = clock.passes + 1, 0

    def _choose(self, level: list[Component], clock: Clock, going: Flag) -> dict[Component, Flag]:
        # A call counts at once, so it can let an earlier node of the same level run too.
        members = set(level)
        waiting = sum(not members.isdisjoint(self._watched[node]) for node in level)
        flags: dict[Component, Flag] = dict.fromkeys(level, False)
        for _ in range(1 + waiting):
            for node in level:
                flag = every(
                    (going, negation(flags[node]), self.conditions[node].holds(clock, node))
                )
                if flag is not False:
                    clock.record_call(node, flag)
                    flags[node] = some((flags[node], flag))
        return {node: flag for node, flag in flags.items() if flag is not False}

    def count_passes(self) -> int:
        """The passes in each trial of a fixed schedule."""
        clock = self.start(0)
        while self.goes_on(clock):
            if clock.passes >= self.graph.scheduler.max_passes:
                raise endless_trial(self.graph, [n for n in self.nodes if not clock.counts[n]])
            for _ in self.one_pass(clock):
                pass
        return int(clock.passes)


def endless_trial(graph: Scheduled, idle: list[Component] | None = None) -> CompositionError:
    """The error for a trial that reached the limit."""
    clue = f" ({', '.join(map(repr, idle))} never ran)" if idle else ""
    return CompositionError(
        f"a trial of {graph!r} did not end within the limit of {graph.scheduler.max_passes} passes"
        f"{clue}; check its conditions and termination_processing, or raise scheduler.max_passes"
    )
