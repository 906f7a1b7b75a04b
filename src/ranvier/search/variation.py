"""Mutation and crossover: random edits, of which only those that leave a sound rule count."""

import math
import random
from collections.abc import Callable, Collection

from ranvier import checks, rules
from ranvier.errors import SettingError, TraceError
from ranvier.search.edits import Editor, Replacements
from ranvier.updates import Rule
from ranvier.updates.formula import Formula

MOST_OPERATIONS, MOST_STATE = 64, 4
"""No edit takes a rule past these."""

_ATTEMPTS = 50

Edit = Callable[[Editor], Replacements]

_EDITS: dict[Edit, float] = {
    Editor.tune: 6,
    Editor.scale: 1,
    Editor.swap: 1,
    Editor.rewire: 2,
    Editor.remove: 3,
    Editor.bend: 1.5,
    Editor.normalise: 1.5,
    Editor.mix: 1.5,
    Editor.extend: 1,
    Editor.gate: 1.5,
    Editor.schedule: 1.5,
    Editor.remember: 1.5,
}
# Known local rules are short polynomials, where optimizers are chains of averages and scalings.
_LOCAL_EDITS: dict[Edit, float] = {**_EDITS, Editor.extend: 10}
_TUNING: dict[Edit, float] = {Editor.tune: 1}


class Breeder:
    """Makes children that read only some signals, with or without changes of structure."""

    def __init__(self, signals: Collection[str], rng: random.Random, *, structure: bool) -> None:
        self.signals, self.rng, self.structure = signals, rng, structure

    def mutate(self, parent: Rule) -> rules.Rule:
        """A child with one edit, another learning rate, or both."""
        edits = _TUNING if not self.structure else _LOCAL_EDITS if parent.is_local else _EDITS
        if parent.learning_rate and self.rng.random() < 0.1:
            return self._child(parent, parent.formula, retunes=True)

        def edit(editor: Editor) -> Replacements:
            return self.rng.choices(list(edits), list(edits.values()))[0](editor)

        formula = self._edited(parent, edit)
        return self._child(parent, formula, formula is parent.formula or self.rng.random() < 0.25)

    def prune(self, parent: Rule) -> rules.Rule:
        """A child with less in it."""
        return self._child(parent, self._edited(parent, Editor.remove), retunes=False)

    def cross(self, parent: Rule, donor: Rule) -> rules.Rule:
        """A child of the parent with something of the donor."""
        has_rates = parent.learning_rate and donor.learning_rate
        ratio = donor.learning_rate / parent.learning_rate if has_rates else 1.0  # type: ignore[operator]

        def edit(editor: Editor) -> Replacements:
            draw = self.rng.random()
            if draw < 0.08:
                return editor.blend(donor.formula, ratio)
            return (editor.adopt if draw < 0.5 else editor.graft)(donor.formula)

        return self._child(parent, self._edited(parent, edit), retunes=False)

    def _edited(self, parent: Rule, edit: Edit) -> Formula:
        """The first edit that gives a sound formula, or the parent's own if none does."""
        needed = {"param", "learning_rate"}.intersection(parent.asks)
        drivers = {"pre", "post", "reward"} if parent.is_local else {"grad"}
        for _ in range(_ATTEMPTS):
            editor = Editor(parent.formula, self.signals, self.rng)
            try:
                if not (replacements := edit(editor)):
                    continue
                formula = editor.draft.replacing(replacements)
            except TraceError:  # The shapes of a rule over matrices do not fit.
                continue
            (operations, state), reads = formula.cost, set(formula.reads)
            if (
                operations <= max(MOST_OPERATIONS, parent.cost.operations)
                and state <= max(MOST_STATE, parent.cost.state)
                and needed <= reads
                and reads & drivers
                and formula != parent.formula
            ):
                return formula
        return parent.formula

    def _child(self, parent: Rule, formula: Formula, retunes: bool) -> rules.Rule:
        rate = parent.learning_rate
        if rate and retunes:
            factor = math.exp(self.rng.gauss(0, self.rng.choice((0.2, 0.8))))
            rate = min(max(float(f"{rate * factor:.3g}"), 1e-12), 1e12)
        return rules.Rule.from_formula(formula, name="child", learning_rate=rate)


def _breeder(seed: object, *parents: object) -> Breeder:
    given = []
    for parent in parents:
        if not isinstance(parent, Rule):
            raise checks.refuse("a parent", "a Rule", parent)
        given.append(parent)
    if len({rule.is_local for rule in given}) > 1:
        raise SettingError("a local rule cannot be crossed with a rule of gradients")
    signals = ["pre", "post"] if given[0].is_local else ["grad", "loss", "prev_loss"]
    signals += ["param", "step", *["reward"] * ("reward" in given[0].asks)]
    rng = random.Random(None if seed is None else checks.whole("seed", seed, 0))
    return Breeder(signals, rng, structure=True)


def mutate(rule: Rule, seed: int | None = None) -> rules.Rule:
    """A random variant of a rule, with another structure, constant or learning rate.

    Args:
        rule: The parent.
        seed: What fixes the choice. With None, each call gives another child.
    """
    return _breeder(seed, rule).mutate(rule)


def crossover(first: Rule, second: Rule, seed: int | None = None) -> rules.Rule:
    """A random child of two rules: the first with a part of the second, or a blend of their steps.

    Args:
        first: The parent whose learning rate and most of whose formula the child has.
        second: The parent that gives a part.
        seed: What fixes the choice. With None, each call gives another child.
    """
    return _breeder(seed, first, second).cross(first, second)
