"""The conditions of several nodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from ranvier import checks
from ranvier.graph.conditions.base import Condition, as_condition
from ranvier.graph.conditions.order import GraphStructureCondition

__all__ = ["ConditionSet"]

AnyCondition: TypeAlias = Condition | GraphStructureCondition


class ConditionSet(MutableMapping[Any, Any]):
    """Conditions by node, from any number of dicts or other sets.

    A node has one basic condition, which a later one replaces, and any number that change the
    order of nodes. Where it has several, its entry is a list.

    Args:
        *condition_sets: Dicts or other sets, with a condition or a list of them for each node.
        conditions: One more of those, which is added last.
    """

    def __init__(
        self, *condition_sets: Mapping[Any, Any] | None, conditions: Mapping[Any, Any] | None = None
    ) -> None:
        self._basic: dict[Hashable, Condition] = {}
        self._structural: list[tuple[Hashable, GraphStructureCondition]] = []
        for given in (*condition_sets, conditions):
            if given is not None:
                self.add_condition_set(given)

    def __repr__(self) -> str:
        return repr(self.conditions)

    def __getitem__(self, owner: Hashable) -> Any:
        found = [condition for node, condition in self.pairs() if node == owner]
        if not found:
            raise KeyError(owner)
        return found[0] if len(found) == 1 else found

    def __setitem__(self, owner: Hashable, conditions: object) -> None:
        added, node = self._checked({owner: conditions}), self._node(owner)
        self._replace([*(pair for pair in self.pairs() if pair[0] != node), *added])

    def __delitem__(self, owner: Hashable) -> None:
        if self.remove_condition(owner) is None:
            raise KeyError(owner)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(dict(self.pairs()))

    def __len__(self) -> int:
        return len(dict(self.pairs()))

    def copy(self) -> dict[Hashable, Any]:
        """The conditions as a dict by node."""
        return dict(self)

    conditions = property(copy)

    @property
    def conditions_basic(self) -> dict[Hashable, Condition]:
        """The basic condition of each node that has one."""
        return dict(self._basic)

    @property
    def conditions_structural(self) -> dict[Hashable, list[GraphStructureCondition]]:
        """Each node's conditions on the order."""
        pairs = self._structural
        return {owner: [c for node, c in pairs if node == owner] for owner, _ in pairs}

    @property
    def structural_condition_order(self) -> list[GraphStructureCondition]:
        """All conditions on the order, as they are applied."""
        return [condition for _, condition in self._structural]

    def pairs(self) -> list[tuple[Hashable, AnyCondition]]:
        """Each condition, after its owner."""
        return [*self._basic.items(), *self._structural]

    def add_condition(self, owner: Hashable, condition: AnyCondition) -> None:
        """Give the node ``owner`` a ``condition``. A basic one replaces any basic one it had."""
        self.add_condition_set({self._node(owner): condition})

    def add_condition_set(self, conditions: Mapping[Any, Any]) -> None:
        """Add ``conditions`` from a dict that has a condition, or a list of them, for each node."""
        self._add(self._checked(conditions))

    def remove_condition(self, owner_or_condition: object) -> Any:
        """Remove ``owner_or_condition``: all the conditions of a node, or one condition.

        Returns what was removed, or None.
        """
        is_one = isinstance(owner_or_condition, AnyCondition)
        target = owner_or_condition if is_one else self._node(owner_or_condition)
        pairs = self.pairs()
        # Equal conditions may have different owners, so the very same one comes first.
        found = [pair for pair in pairs if pair[is_one] is target]
        found = found or [pair for pair in pairs if pair[is_one] == target]
        if not found:
            return None
        self._replace([pair for pair in pairs if pair not in found])
        return found[0][1] if len(found) == 1 or is_one else [condition for _, condition in found]

    def _node(self, owner: object) -> Hashable:
        if not isinstance(owner, Hashable):
            raise checks.refuse("the owner of a condition", "a node", owner)
        return owner

    def _checked(self, conditions: object) -> list[tuple[Hashable, AnyCondition]]:
        pairs: list[tuple[Hashable, Any]]
        if isinstance(conditions, ConditionSet):
            pairs = conditions.pairs()
        elif isinstance(conditions, Mapping):
            lists = {n: c if isinstance(c, list | tuple) else [c] for n, c in conditions.items()}
            pairs = [(owner, each) for owner, several in lists.items() for each in several]
        else:
            raise checks.refuse("a set of conditions", "a dict by node", conditions)
        for owner, condition in pairs:
            if not isinstance(condition, GraphStructureCondition):
                as_condition(f"the condition of {owner!r}", condition)
        return [(self._node(owner), condition) for owner, condition in pairs]

    def _replace(self, pairs: list[tuple[Hashable, AnyCondition]]) -> None:
        self._basic, self._structural = {}, []
        self._add(pairs)

    def _add(self, pairs: list[tuple[Hashable, AnyCondition]]) -> None:
        for owner, condition in pairs:
            if isinstance(condition, Condition):
                self._basic[owner] = condition
            else:
                self._structural.append((owner, condition))
