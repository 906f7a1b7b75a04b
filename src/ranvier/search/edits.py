"""The edits that mutation and crossover choose from.

Edits are typed: a scalar is replaced by a scalar and a tensor by a tensor, and the roots and
divisions that they add are guarded. Most start close to changing nothing, because a rule that
works has little room for a jump.
"""

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ranvier.search.draft import Draft
from ranvier.updates.formula import Formula
from ranvier.updates.operations import CONSTANT, LEAVES, READ, SIGNALS, Extent

Replacements = dict[int, Any]

_TINY = 1e-8

_ALIKE = (
    ("add", "subtract", "maximum", "minimum"),
    ("multiply", "divide"),
    ("negative", "absolute", "sign", "square", "tanh"),
    ("sqrt", "log1p", "tanh"),
    ("less", "less_equal", "not_equal"),
    ("sum", "mean", "max"),
)


def rms(x: Any) -> Any:
    """The root mean square, which is never zero."""
    return np.sqrt(np.mean(np.square(x))) + _TINY


class Editor:
    """Makes one random edit to a formula. Each method gives the replacements, or none."""

    def __init__(self, formula: Formula, signals: Collection[str], rng: random.Random) -> None:
        self.draft, self.rng = Draft(formula), rng
        self.terms, self.extents = formula.terms, self.draft.extents
        self.signals = [name for name in signals if name not in ("row", "column")]
        self.weights = formula.outputs[0]

    def _spread(self, low: float, high: float) -> float:
        """A number whose logarithm is uniform, with few digits."""
        return float(f"{low * (high / low) ** self.rng.random():.2g}")

    def _factor(self) -> float:
        return math.exp(self.rng.gauss(0, self.rng.choice((0.15, 0.5, 1.5))))

    def _pick(self, *, tensor: bool | None = None, inner: bool = False) -> int:
        """A position, if possible of one type, and never a constant or the new weights."""
        unwanted = LEAVES if inner else (CONSTANT,)
        fitting = [
            position
            for position, term in enumerate(self.terms)
            if term.op not in unwanted
            and position != self.weights
            and tensor in (None, bool(self.extents[position]))
        ]
        return self.rng.choice(fitting or [self.weights])

    def _any(self, *, tensor: bool) -> Any:
        """A term or a signal of one type."""
        names = [name for name in self.signals if bool(SIGNALS[name]) == tensor]
        if names and self.rng.random() < 0.5:
            return self.draft.read(self.rng.choice(names))
        return self.draft[self._pick(tensor=tensor)]

    def _change(self) -> tuple[int, Any, Any]:
        """Where the step is, what it must be added to if it is no term of its own, and the step."""
        param, term = self.draft.read("param"), self.terms[self.weights]
        if term.op in ("add", "subtract"):
            return term.args[1], None, self.draft[term.args[1]]
        return self.weights, param, self.draft[self.weights] - param

    def _with_change(self, edit: Callable[[Any], Any]) -> Replacements:
        position, base, change = self._change()
        return {position: edit(change) if base is None else base + edit(change)}

    def _somewhere(self, edit: Callable[[Any], Any]) -> Replacements:
        """An edit of any tensor, and often of the whole step."""
        if self.rng.random() < 0.3:
            return self._with_change(edit)
        position = self._pick(tensor=True)
        return {position: edit(self.draft[position])}

    def tune(self) -> Replacements:
        """Change a constant. A decay moves together with its complement and its logarithm."""
        numbers = {at: t.value for at, t in enumerate(self.terms) if t.op == CONSTANT}
        numbers = {at: number for at, number in numbers.items() if 0 < abs(number) < math.inf}
        if not numbers:
            return {}
        position = self.rng.choice(list(numbers))
        old, factor = numbers[position], self._factor()
        if not 0.5 < old < 1:
            return {position: float(f"{old * factor:.3g}")}
        gap = min(float(f"{(1 - old) * factor:.3g}"), 0.9)
        ties = ((old, 1 - gap), (1 - old, gap), (math.log(old), math.log1p(-gap)))
        return {
            at: new for at, number in numbers.items() for tied, new in ties
            if math.isclose(number, tied, rel_tol=1e-6)
        }  # fmt: skip

    def scale(self) -> Replacements:
        """Multiply a value by a constant."""
        position = self._pick()
        return {position: float(f"{self._factor():.3g}") * self.draft[position]}

    def swap(self) -> Replacements:
        """Exchange an operation for one that is like it."""
        position = self._pick(inner=True)
        op, args, value = self.terms[position]
        others = [other for group in _ALIKE if op in group for other in group if other != op]
        if not others:
            return {}
        operands = (self.draft[arg] for arg in args)
        return {position: self.draft.term(self.rng.choice(others), *operands, value=value)}

    def rewire(self) -> Replacements:
        """Give an operation another operand of the same type."""
        position = self._pick(inner=True)
        op, args, value = self.terms[position]
        if not args:
            return {}
        operands, which = [self.draft[arg] for arg in args], self.rng.randrange(len(args))
        operands[which] = self._any(tensor=bool(self.extents[args[which]]))
        return {position: self.draft.term(op, *operands, value=value)}

    def remove(self) -> Replacements:
        """Put an operand in the place of its operation, or 1 in the place of a scalar."""
        position = self.weights if self.rng.random() < 0.1 else self._pick(inner=True)
        args = self.terms[position].args
        alike = [arg for arg in args if bool(self.extents[arg]) == bool(self.extents[position])]
        if not self.extents[position] and (not alike or self.rng.random() < 0.5):
            return {position: 1.0}
        return {position: self.draft[self.rng.choice(alike)]} if alike else {}

    def bend(self) -> Replacements:
        """Pass a tensor through a function that keeps its sign."""
        limit = self._spread(0.3, 5)
        bends: Sequence[Callable[[Any], Any]] = (
            np.sign,
            np.tanh,
            lambda x: np.sign(x) * np.sqrt(abs(x)),
            lambda x: np.tanh(x / (limit * rms(x))) * (limit * rms(x)),
            lambda x: np.clip(x, -limit, limit),
            lambda x: x * (abs(x) / rms(x)),
        )
        return self._somewhere(self.rng.choice(bends))

    def normalise(self) -> Replacements:
        """Divide a tensor by its size, or take away its mean: all over, or along one axis."""
        axis = self.rng.choice((None, 0, 1))

        def mean(x: Any) -> Any:
            extent = Extent.FULL if axis is None else (Extent.DOWN, Extent.ACROSS)[axis]
            return self.draft.term("mean", x, value=int(extent))

        ways: Sequence[Callable[[Any], Any]] = (
            lambda x: x / (np.sqrt(mean(np.square(x))) + _TINY),
            lambda x: x * (rms(x) / (np.sqrt(mean(np.square(x))) + _TINY)),
            lambda x: x - self._spread(0.3, 1) * mean(x),
        )
        way = self.rng.choice(ways)
        if self.rng.random() < 0.1:
            return {self.weights: way(self.draft[self.weights])}
        return self._somewhere(way)

    def mix(self) -> Replacements:
        """Add a little of another tensor."""
        other, amount = self._any(tensor=True), self.rng.choice((-1, 1)) * self._spread(0.01, 1)
        return self._somewhere(lambda x: x + amount * other)

    def extend(self) -> Replacements:
        """Add a product of up to three signals to the step: one more term of a power series."""
        names = [*(name for name in self.signals if SIGNALS[name]), *self.draft.formula.state]
        factors = self.rng.choices(names, k=self.rng.choice((1, 2, 3, 3)))
        if "learning_rate" in self.draft.formula.reads:
            factors.insert(0, "learning_rate")
        amount = self.rng.choice((-1, -1, 1)) * self._spread(0.05, 2)
        term = math.prod(map(self.draft.read, factors), start=amount)
        return {self.weights: self.draft[self.weights] + term}

    def gate(self) -> Replacements:
        """Make a tensor depend on another's size, or on whether their signs agree."""
        other, amount = self._any(tensor=True), self._spread(0.1, 1)
        gates: Sequence[Callable[[Any], Any]] = (
            lambda x: x * (1 + amount * np.sign(x * other)),
            lambda x: x * (1 - amount * np.sign(x * other)),
            lambda x: x * (1 + amount * (abs(other) / rms(other) - 1)),
            lambda x: x / (1 + amount * abs(other)),
            lambda x: x * rms(other),
            lambda x: x * other,
            lambda x: x * np.square(other),
        )
        return self._somewhere(self.rng.choice(gates))

    def schedule(self) -> Replacements:
        """Let a value grow or shrink with the step or with another scalar."""
        step, span = self.draft.read("step"), self._spread(30, 3000)
        factors: Sequence[Callable[[], Any]] = (
            lambda: 1 / (1 + step / span),
            lambda: 1 / (1 + np.square(step / span)),
            lambda: np.exp(step / -span),
            lambda: np.tanh(step / (span / 30)),
            lambda: np.sqrt(abs(self._any(tensor=False))),
        )
        factor = self.rng.choice(factors)()
        if self.rng.random() < 0.6:
            return self._with_change(lambda x: factor * x)
        position = self._pick()
        return {position: factor * self.draft[position]}

    def remember(self) -> Replacements:
        """Keep a moving average of a tensor, and use it in that tensor's place or beside it."""
        share, amount = self._spread(0.005, 0.6), self._spread(0.1, 2)

        def average(x: Any) -> Any:
            return self.draft.new_state(lambda old: (1 - share) * old + share * x)

        ways: Sequence[Callable[[Any], Any]] = (
            average,
            lambda x: x + amount * average(x),
            lambda x: x + amount * (x - average(x)),
            lambda x: x / (np.sqrt(average(np.square(x))) + _TINY),
        )
        return self._somewhere(self.rng.choice(ways))

    def graft(self, donor: Formula) -> Replacements:
        """Put a part of another formula in the place of one of the same type."""
        symbols, extents = self.draft.grafted(donor), donor.extents()
        position = self._pick(inner=True)
        fitting = [
            at
            for at, term in enumerate(donor.terms)
            if term.op not in (READ, CONSTANT)
            and at != donor.outputs[0]
            and bool(extents[at]) == bool(self.extents[position])
        ]
        return {position: symbols[self.rng.choice(fitting)]} if fitting else {}

    def adopt(self, donor: Formula) -> Replacements:
        """Update a state that both formulas have as the other does."""
        symbols, own = self.draft.grafted(donor), self.draft.formula
        shared = [name for name in own.state if name in donor.state]
        if not shared:
            return {}
        name = self.rng.choice(shared)
        position, theirs = (f.outputs[f.names.index(name)] for f in (own, donor))
        return {position: symbols[theirs]}

    def blend(self, donor: Formula, ratio: float) -> Replacements:
        """Mix the steps of two formulas. The other's rate is ``ratio`` times this one's."""
        param, share = self.draft.read("param"), round(self.rng.uniform(0.2, 0.8), 2)
        theirs = self.draft.grafted(donor)[donor.outputs[0]] - param
        own = self.draft[self.weights] - param
        return {self.weights: param + ((1 - share) * own + float(f"{share * ratio:.3g}") * theirs)}
