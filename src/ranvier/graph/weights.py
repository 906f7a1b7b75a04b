"""What a projection's matrix and bias start as, and where a rule keeps its state for them."""

import functools
import hashlib
import json
from collections.abc import Container
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Component, Slot, State
from ranvier.component.edits import Loan
from ranvier.graph import matrices
from ranvier.ir import Array, Shape
from ranvier.keywords import BIAS
from ranvier.updates import Rule
from ranvier.updates.encoding import encode
from ranvier.updates.formula import Formula
from ranvier.updates.operations import NOISE
from ranvier.updates.shapes import COLUMNS, FULL, ROWS

NUMBER, COUNT, COLUMN, ROW = -1, -2, -3, -4
"""The items of slots that hold one float, one int, and a float for each sending or receiving unit.
"""
ROWS_BY_ROWS, COLUMNS_BY_COLUMNS, ONE_BY_ONE = -5, -6, -7
"""The items of slots that hold a square, whose side is the senders, the receivers, or 1."""

_MATRIX_ITEMS = {FULL: 0, ROWS: ROWS_BY_ROWS, COLUMNS: COLUMNS_BY_COLUMNS}
_BIAS_ITEMS = {FULL: ROW, ROWS: ONE_BY_ONE, COLUMNS: COLUMNS_BY_COLUMNS}

STEP = "step"
"""The name of the count among a rule's state. It is a signal's, so no tensor can have it."""

OPTIMIZER = "optimizer "


class Start:
    """The weights that every context starts from, as an array, a keyword or an initializer."""

    def __init__(self, spec: matrices.MatrixSpec) -> None:
        self._spec = spec
        self._built: dict[tuple[int, ...], Array] = {}
        self.loan: Loan | None = None
        """What a user has been shown before the first use. Editing it changes the start."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(Start(self.spec))

    @property
    def spec(self) -> matrices.MatrixSpec:
        """What was given or, after an edit, the array that was edited."""
        if self.loan is not None and self.loan.is_edited:
            np.copyto(self.loan.original, self.loan.copy)
            self._spec, self._built = self.loan.copy.astype(float), {}
        return self._spec

    def built(self, shape: Shape, entropy: tuple[int, ...]) -> Array:
        """The weights, not to be changed. The entropy fixes random ones."""
        spec = self.spec
        if entropy not in self._built:
            if isinstance(spec, np.ndarray):
                weights = spec if spec.ndim else np.full(shape, spec)
            else:
                weights = matrices.build(spec, (shape[0], shape[1]), entropy)
            self._built = {entropy: weights}
        return self._built[entropy]

    def lend(self, weights: Array) -> Array:
        """A copy of the starting weights as some context has them, whose edits count."""
        if self.loan is None or not np.array_equal(self.loan.original, weights):
            self.loan = Loan.of(weights)
        return self.loan.copy

    def hand_over(self, slot: Slot, state: State) -> None:
        """At the first use, leave later edits of the array that was lent to one context."""
        if self.loan is not None:
            self._spec = self.spec
            state.lend(slot, self.loan)
            self.loan = None


def as_bias(what: str, value: object, width: int | None) -> Array:
    """A checked bias: one number for all units, or one for each. True stands for zeros."""
    if isinstance(value, bool | np.bool_) and value:
        return np.zeros(())
    units = "each unit of the receiver" if width is None else f"each of the {width} receiving units"
    wanted = f"True, a number, or a vector with a number for {units}"
    if value is None or isinstance(value, bool | np.bool_ | str | matrices.Initializer):
        raise checks.refuse(what, wanted, value)
    bias = checks.finite_array(what, value)
    if bias.ndim > 1 or (bias.ndim and width not in (None, bias.size)):
        raise checks.refuse(what, wanted, bias)
    return bias


def kept_by(rule: Rule) -> tuple[str, ...]:
    """The names of what a rule keeps between steps: its state, and their count if it needs one."""
    counts = not {STEP, "prev_loss", NOISE}.isdisjoint(rule.signals)
    return (*rule.state, STEP) if counts else rule.state


def state_item(weights: Slot, extent: int) -> int:
    """The item of a slot that holds state of some extent, for a matrix or a bias."""
    return (_BIAS_ITEMS if weights.name == BIAS else _MATRIX_ITEMS)[extent]


def optimizer_slots(weights: Slot, rule: Rule) -> dict[str, Slot]:
    """Where a context keeps a rule's state for a matrix or a bias, by the names in the rule.

    Rules of different formulas share nothing, whatever they call their state.
    """
    items = {name: state_item(weights, extent) for name, extent in rule.formula.shapes.items()}
    key = f"for the {weights.name} by formula {_digest(rule.formula)}"
    return {
        name: Slot(weights.owner, f"{OPTIMIZER}{name} {key}", items.get(name, COUNT))
        for name in kept_by(rule)
    }


def is_optimizer_state(slot: Slot) -> bool:
    """Whether a slot is one of those that ``optimizer_slots`` gives."""
    return slot.name.startswith(OPTIMIZER)


def forget_updates(
    state: State, projections: Container[Component], kept: Container[Slot] = ()
) -> None:
    """Drop what rules have kept for some projections, apart from some slots."""
    for slot in [slot for slot in state.values if slot.owner in projections]:
        if is_optimizer_state(slot) and slot not in kept:
            state.write(slot, None)


def item_shapes(rows: int, columns: int) -> dict[int, Shape]:
    """The shape of each item, for a matrix of some shape."""
    vectors = {NUMBER: (), COUNT: (), COLUMN: (rows, 1), ROW: (1, columns)}
    sides = {ROWS_BY_ROWS: rows, COLUMNS_BY_COLUMNS: columns, ONE_BY_ONE: 1}
    return {**vectors, **{item: (side, side) for item, side in sides.items()}}


@functools.lru_cache(256)
def _digest(formula: Formula) -> str:
    """Unlike a hash, this is the same in the process that reads a pickle."""
    return hashlib.sha256(json.dumps(encode(formula)).encode()).hexdigest()[:16]
