"""The edits of a direction: those of any formula, and some for decays and for matrices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranvier.search.edits import Editor, Replacements, rms
from ranvier.updates.formula import Formula, Term
from ranvier.updates.matrix import eigenbasis, inverse_root, orthogonalize
from ranvier.updates.operations import CONSTANT, LEAVES, MATMUL, READ, Extent
from ranvier.updates.shapes import COLUMNS, FULL, ROWS, SQUARES

# Most of what can be gained lies in tensors of the weights' shape, and not in squares or counts.
_OTHER_SHAPES = 0.2


def _as_large(x: Any, model: Any) -> Any:
    """A tensor with the size of another, so that the rate need not change."""
    return x * (rms(model) / rms(x))


class DirectionEditor(Editor):
    """Edits a formula whose first output is a direction, and not the new weights."""

    def _pick(self, *, tensor: bool | None = None, inner: bool = False) -> int:
        unwanted = LEAVES if inner else (CONSTANT,)
        fitting = [
            position
            for position, term in enumerate(self.terms)
            if term.op not in unwanted and tensor in (None, bool(self.extents[position]))
        ] or [self.weights]
        chances = [1 if self.extents[at] == FULL else _OTHER_SHAPES for at in fitting]
        return self.rng.choices(fitting, chances)[0]

    def _change(self) -> tuple[int, Any, Any]:
        return self.weights, None, self.draft[self.weights]

    def _somewhere(self, edit: Callable[[Any], Any]) -> Replacements:
        """An edit of a tensor, or of only one use of it, which leaves any state as it is."""
        if self.rng.random() < 0.5:
            return super()._somewhere(edit)
        position = self._pick(tensor=True)
        return self._in_one_use(position, edit(self.draft[position]))

    def _in_one_use(self, position: int, value: Any) -> Replacements:
        """Give one of the operations that read a term another value in its place."""
        if not (readers := [at for at, term in enumerate(self.terms) if position in term.args]):
            return {position: value}
        reader = self.rng.choice(readers)
        op, args, settings = self.terms[reader]
        operands = (value if arg == position else self.draft[arg] for arg in args)
        return {reader: self.draft.term(op, *operands, value=settings)}

    def _moved(self, decay: float) -> float:
        """Another decay, whose distance from 1 differs by a random factor."""
        return 1 - min(float(f"{(1 - decay) * self._factor():.2g}"), 0.9)

    def tune(self) -> Replacements:
        """Change a constant. One that counts steps stays whole."""
        replacements = super().tune()
        for position, number in replacements.items():
            if (old := self.terms[position].value) >= 2 and old.is_integer():
                replacements[position] = float(max(1, round(number)))
        return replacements

    def untie(self) -> Replacements:
        """Change a constant in one of its uses."""
        numbers = [at for at, t in enumerate(self.terms) if t.op == CONSTANT and 0 < t.value < 1]
        if not numbers:
            return {}
        position = self.rng.choice(numbers)
        old = self.terms[position].value
        new = self._moved(old) if old > 0.5 else float(f"{old * self._factor() ** 2:.2g}")
        return self._in_one_use(position, new)

    def forget(self) -> Replacements:
        """Change how fast one moving average forgets, or all of squares, and keep their size."""
        formula, found = self.draft.formula, {}
        if not formula.state:
            return {}
        chosen = self.rng.choice(formula.state)
        is_square, decay = formula.shapes[chosen] in SQUARES, None
        for name, position in zip(formula.state, formula.outputs[1:], strict=True):
            is_chosen = name == chosen or (is_square and formula.shapes[name] in SQUARES)
            if is_chosen and (parts := self._average(name, position)):
                old, fresh = parts
                decay = decay or self._moved(old)
                share = float(f"{(1 - decay) / (1 - old):.6g}")
                found[position] = decay * self.draft.read(name) + share * self.draft[fresh]
        return found

    def _average(self, name: str, position: int) -> tuple[float, int] | None:
        """If a state's new value is ``decay * state + fresh``, the decay and where fresh is."""
        op, args, _ = self.terms[position]
        for kept, fresh in (args, args[::-1]) if op == "add" else ():
            factors = [self.terms[arg] for arg in self.terms[kept].args]
            if self.terms[kept].op == "multiply" and Term(READ, value=name) in factors:
                for factor in factors:
                    if factor.op == CONSTANT and 0 < factor.value < 1:
                        return factor.value, fresh
        return None

    def decay(self) -> Replacements:
        """Shrink the weights: all, or those that the step shrinks anyway, or the large ones."""
        param, amount = self.draft.read("param"), self._spread(0.005, 0.5)
        ways: Sequence[Callable[[Any], Any]] = (
            lambda _: param,
            lambda x: param * (x * param > 0),
            lambda x: param * rms(x),
            lambda _: param * abs(param),
        )
        way = self.rng.choice(ways)
        return self._with_change(lambda x: x + amount * way(x))

    def anticipate(self) -> Replacements:
        """Mix a state with what drives it, in one use, as Nesterov's momentum does."""
        formula = self.draft.formula
        averages = [
            (position, parts)
            for name, position in zip(formula.state, formula.outputs[1:], strict=True)
            if formula.shapes[name] == FULL and (parts := self._average(name, position))
        ]
        if not averages:
            return {}
        position, (_, fresh) = self.rng.choice(averages)
        mixed = self.draft[position] + self._spread(0.2, 4) * self.draft[fresh]
        return self._in_one_use(position, mixed)

    def exponentiate(self) -> Replacements:
        """Put a nearby power in the place of a tensor's square root."""
        roots = [at for at, t in enumerate(self.terms) if t.op == "sqrt" and self.extents[at]]
        if not roots:
            return {}
        position, power = self.rng.choice(roots), round(self.rng.uniform(-0.4, 0.4), 2)
        root = self.draft[position]
        return {position: root * (root / rms(root) + 1e-6) ** power}

    def orthogonalize(self) -> Replacements:
        """Even out a tensor's singular values, wholly or in part."""
        share, steps = self.rng.choice((1, self._spread(0.2, 1))), self.rng.choice((1, 2, 3, 5))
        # The cubic iteration converges, so even its first steps move the right way.
        options = {} if steps == 5 else {"coefficients": (1.5, -0.5, 0.0)}

        def evened(x: Any) -> Any:
            whole = _as_large(orthogonalize(x, steps, **options, eps=1e-20), x)
            return whole if share == 1 else (1 - share) * x + share * whole

        return self._somewhere(evened)

    def whiten(self) -> Replacements:
        """Undo the correlations between a tensor's rows, or between its columns."""
        square, share = self.rng.choice((ROWS, COLUMNS)), self._spread(0.01, 0.2)
        step, period = self.draft.read("step"), self.rng.choice((4, 10))
        is_due, rotates = step == period * np.rint(step / period), self.rng.random() < 0.3

        def whitened(x: Any) -> Any:
            rows = x if square == ROWS else x.T
            statistic = self.draft.new_state(
                lambda old: (1 - share) * old + share * (rows @ rows.T), square
            )
            if rotates:
                basis = self.draft.new_state(lambda old: eigenbasis(statistic, old, is_due), square)
                found = basis @ np.sign(basis.T @ rows)
            else:
                root = self.draft.new_state(
                    lambda old: inverse_root(statistic, old, is_due, 4), square
                )
                found = root @ rows
            return _as_large(found if square == ROWS else found.T, x)

        return self._somewhere(whitened)

    def correlate(self) -> Replacements:
        """Take the statistics of rows, of columns or of both from another tensor."""
        source = self._any(tensor=True)
        if source.extent != Extent.FULL:
            return {}
        ways: Sequence[Callable[[Any], Any]] = (
            lambda x: x,
            lambda x: x / rms(x),
            lambda x: self.draft.read(self.signals[-1]) - x,
            lambda x: orthogonalize(x, 2, (1.5, -0.5, 0.0), 1e-20),
        )
        x, sides = self.rng.choice(ways)(source), self.rng.choice(([ROWS], [COLUMNS], SQUARES))
        return {
            at: x @ x.T if self.extents[at] == ROWS else x.T @ x
            for at, term in enumerate(self.terms)
            if term.op == MATMUL and self.extents[at] in sides
        }

    def blend(self, donor: Formula, ratio: float = 1.0) -> Replacements:
        """Mix in another direction, at ``ratio`` times the size of this one."""
        share, theirs = round(self.rng.uniform(0.1, 0.6), 2), self.draft.grafted(donor)
        other = theirs[donor.outputs[0]]
        return self._with_change(lambda x: (1 - share) * x + share * ratio * _as_large(other, x))
