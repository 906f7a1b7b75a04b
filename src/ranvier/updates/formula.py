"""The formula: a rule as a list of terms, which holds for a tensor of any shape."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import ir
from ranvier.ir import Kind, Node, Shape
from ranvier.updates.operations import (
    CONSTANT,
    ELEMENTWISE,
    LEAVES,
    NDIM,
    POSITIONS,
    READ,
    REDUCTIONS,
    SIGNALS,
    SIZE,
    Extent,
)


class Term(NamedTuple):
    """An operation on earlier terms, which ``args`` gives by position.

    ``value`` is the name that is read, the constant, or the extent that is counted or reduced.
    """

    op: str
    args: tuple[int, ...] = ()
    value: Any = None


class Cost(NamedTuple):
    """The operations in one update, and the tensors of state that it keeps."""

    operations: int
    state: int


class Formula(NamedTuple):
    """Terms in an order that the outputs alone decide, none of them dead and no two equal."""

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]
    """The terms that are the new parameter and then each new state."""
    state: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """What the outputs are the new values of."""
        return ("param", *self.state)

    @property
    def reads(self) -> tuple[str, ...]:
        """The signals and state that the terms read."""
        return tuple(term.value for term in self.terms if term.op == READ)

    @property
    def cost(self) -> Cost:
        """How much an update computes and keeps."""
        return Cost(sum(term.op not in LEAVES for term in self.terms), len(self.state))

    def extents(self) -> list[int]:
        """The ``Extent`` of each term. These are plain ints, which combine much faster."""
        found: list[int] = []
        for op, args, value in self.terms:
            extent = int(SIGNALS.get(value, Extent.FULL)) if op == READ else 0
            for arg in args:
                extent |= found[arg]
            found.append(extent & ~int(value) if op in REDUCTIONS else extent)
        return found

    def without_unused_state(self) -> "Formula":
        """The formula without any state that never reaches the parameter."""
        outputs = dict(zip(self.names, self.outputs, strict=True))
        used = {"param"}
        while True:
            live = (self.terms[at] for at in _behind(self.terms, map(outputs.__getitem__, used)))
            reached = {term.value for term in live if term.op == READ and term.value in outputs}
            if reached <= used:
                break
            used |= reached
        if len(used) == len(outputs):
            return self
        return _closed(self.terms, {name: at for name, at in outputs.items() if name in used})

    def trace(self, known: Mapping[str, Node]) -> list[Node]:
        """The outputs in the IR, each with the shape of ``known["param"]``."""
        shape = known["param"].shape
        values: list[Node] = []
        for op, args, value in self.terms:
            operands = [values[arg] for arg in args]
            if op == READ:
                values.append(read_signal(value, known, shape))
            elif op == CONSTANT:
                values.append(ir.constant(value))
            elif op == SIZE:
                values.append(ir.constant(float(math.prod(spread(value, shape)))))
            elif op in REDUCTIONS:
                values.append(trace_reduction(op, operands[0], value, shape))
            else:
                values.append(trace_elementwise(op, operands))
        return [np.broadcast_to(ir.cast(values[at], Kind.FLOAT), shape) for at in self.outputs]  # type: ignore[misc]


def _axes(extent: int, shape: Shape) -> tuple[int, ...]:
    """The axes in an extent. Rows lie along the first, and all the others count as columns."""
    return tuple(a for a in range(len(shape)) if extent & (Extent.ACROSS if a else Extent.DOWN))


def spread(extent: int, shape: Shape) -> Shape:
    """The shape of a value that varies over an extent of a parameter."""
    axes = _axes(extent, shape)
    return tuple(length if axis in axes else 1 for axis, length in enumerate(shape))


def read_signal(name: str, known: Mapping[str, Node], shape: Shape) -> Node:
    """A signal or a state. Positions and the number of axes follow from the shape."""
    if name == NDIM:
        return ir.constant(float(len(shape)))
    if name not in POSITIONS:
        return known[name]
    along = spread(SIGNALS[name], shape)
    return ir.constant(np.arange(math.prod(along), dtype=float).reshape(along))


def trace_elementwise(op: str, operands: Sequence[Node]) -> Node:
    """One operation in the IR. A comparison stays boolean until arithmetic needs it."""
    reals = [ir.cast(operand, Kind.FLOAT) for operand in operands]
    result: Node = ELEMENTWISE[op].function(operands[0] if op == "where" else reals[0], *reals[1:])
    return result


def trace_reduction(op: str, operand: Node, extent: int, shape: Shape) -> Node:
    """One reduction in the IR, for a parameter of some shape."""
    whole = np.broadcast_shapes(operand.shape, spread(extent, shape))
    operand = np.broadcast_to(ir.cast(operand, Kind.FLOAT), whole)  # type: ignore[assignment]
    options = {} if extent == Extent.FULL else {"axis": _axes(extent, shape), "keepdims": True}
    result: Node = REDUCTIONS[op].function(operand, **options)
    return result


class Builder:
    """Collects terms. Equal ones get one position, and work on constants is done at once."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._positions: dict[Term, int] = {}

    def add(self, op: str, args: Iterable[int] = (), value: Any = None) -> int:
        """The position of a term."""
        term = Term(op, tuple(args), value)
        if op in ELEMENTWISE and all(self.terms[arg].op == CONSTANT for arg in term.args):
            with np.errstate(all="ignore"):
                folded = ELEMENTWISE[op].function(*(self.terms[arg].value for arg in term.args))
            if not np.isnan(folded):
                return self.constant(folded)
        position = self._positions.setdefault(term, len(self.terms))
        if position == len(self.terms):
            self.terms.append(term)
        return position

    def read(self, name: str) -> int:
        """The position of a signal or a state."""
        return self.add(READ, value=name)

    def constant(self, number: float) -> int:
        """The position of a number. NaN equals nothing, so it is kept as 0 / 0."""
        if math.isnan(number):
            return self.add("divide", [self.constant(0)] * 2)
        return self.add(CONSTANT, value=float(number) + 0.0)

    def finish(self, outputs: Mapping[str, int]) -> Formula:
        """The formula for the new ``param``, which comes first, and each new state."""
        return _closed(self.terms, outputs)


def _behind(terms: Sequence[Term], outputs: Iterable[int]) -> list[int]:
    """The positions that the outputs need, each after its arguments."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(position, False) for position in reversed(list(outputs))]
    while stack:
        position, is_expanded = stack.pop()
        if is_expanded:
            order.append(position)
        elif position not in seen:
            seen.add(position)
            stack.append((position, True))
            stack.extend((arg, False) for arg in reversed(terms[position].args))
    return order


def _closed(terms: Sequence[Term], outputs: Mapping[str, int]) -> Formula:
    param, *state = outputs.values()
    # State goes first, which is the order in which people write an update.
    new = {old: position for position, old in enumerate(_behind(terms, [*state, param]))}
    kept = (terms[old] for old in new)
    return Formula(
        tuple(Term(op, tuple(map(new.__getitem__, args)), value) for op, args, value in kept),
        tuple(new[old] for old in outputs.values()),
        tuple(outputs)[1:],
    )
