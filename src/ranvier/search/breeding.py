"""Children of a direction, for the search on islands."""

import random
from collections.abc import Callable, Collection, Sequence

from ranvier import rules
from ranvier.errors import TraceError
from ranvier.search.bytecode import Bytecode, Capacity, assemble
from ranvier.search.direction_edits import DirectionEditor as Editor
from ranvier.search.directions import rule_along
from ranvier.search.edits import Replacements
from ranvier.updates.formula import Formula

MOST_OPERATIONS = 120
"""No edit takes a direction past this."""

_ATTEMPTS = 50
_CROSSOVER_SHARE, _SECOND_EDIT_SHARE = 0.1, 0.2
_DRIVERS = {"grad", "pre", "post", "reward"}

_EDITS: dict[Callable[[Editor], Replacements], float] = {
    Editor.tune: 4,
    Editor.untie: 2,
    Editor.forget: 4,
    Editor.scale: 0.5,
    Editor.swap: 0.5,
    Editor.rewire: 1.5,
    Editor.remove: 3,
    Editor.bend: 1.5,
    Editor.normalise: 2.5,
    Editor.mix: 1,
    Editor.extend: 0.3,
    Editor.gate: 1.5,
    Editor.remember: 1.5,
    Editor.decay: 1.5,
    Editor.anticipate: 1,
    Editor.exponentiate: 0.7,
    Editor.orthogonalize: 1,
    Editor.whiten: 0.7,
    Editor.correlate: 1,
}


class DirectionBreeder:
    """Makes rules that read only some signals, and that fit on one interpreter."""

    def __init__(self, signals: Collection[str], rng: random.Random, capacity: Capacity) -> None:
        self.signals, self.rng, self.capacity = signals, rng, capacity

    def child(
        self, parent: Formula, donors: Sequence[Formula], name: str
    ) -> tuple[rules.Rule, Bytecode]:
        """The rule of a direction that is an edit or two from another, with its instructions."""
        for _ in range(_ATTEMPTS):
            direction = self._edited(parent, donors)
            if direction and self.rng.random() < _SECOND_EDIT_SHARE:
                direction = self._edited(direction, donors)
            if direction:
                rule = rule_along(direction, name)
                if (bytecode := assemble(rule.formula, self.capacity)).capacity == self.capacity:
                    return rule, bytecode
        rule = rule_along(parent, name)
        return rule, assemble(rule.formula, self.capacity)

    def _edited(self, parent: Formula, donors: Sequence[Formula]) -> Formula | None:
        """A direction after one random edit, or None if that leaves no sound and new one."""
        editor, rng = Editor(parent, self.signals, self.rng), self.rng
        try:
            if rng.random() < _CROSSOVER_SHARE:
                cross = rng.choice((editor.blend, editor.adopt, editor.adopt, editor.graft))
                replacements = cross(rng.choice(donors))
            else:
                replacements = rng.choices(list(_EDITS), list(_EDITS.values()))[0](editor)
            child = editor.draft.replacing(replacements)
        except TraceError:  # The shapes do not fit.
            return None
        is_small = child.cost.operations <= max(MOST_OPERATIONS, parent.cost.operations)
        is_driven = not _DRIVERS.isdisjoint(child.reads)
        return child if replacements and is_small and is_driven and child != parent else None
