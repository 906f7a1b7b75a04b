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
    MATMUL,
    MATRIX_FUNCTIONS,
    MATRIX_OPERATIONS,
    NDIM,
    NOISE,
    NOISE_KEY,
    POSITIONS,
    READ,
    REDUCTIONS,
    SIGNALS,
    SIZE,
    TRANSPOSE,
)
from ranvier.updates.shapes import (
    FULL,
    axes_of,
    extent_of,
    inner_axes,
    is_matrix,
    require_within,
    spread,
)


class Term(NamedTuple):
    """An operation on earlier terms, which ``args`` gives by position.

    ``value`` is the name that is read, the constant, the extent that is counted or summed over, or
    the ``Settings`` of a function of a matrix.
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
    squares: tuple[tuple[str, int], ...] = ()
    """The state that has not the parameter's shape, with its extent."""
    offset: str | None = None
    """The state that is added to the parameter where the gradient is taken."""

    @property
    def shapes(self) -> dict[str, int]:
        """The extent of each state."""
        return dict.fromkeys(self.state, FULL) | dict(self.squares)

    @property
    def names(self) -> tuple[str, ...]:
        """What the outputs are the new values of."""
        return ("param", *self.state)

    @property
    def reads(self) -> tuple[str, ...]:
        """The signals and state that the terms read."""
        return tuple(term.value for term in self.terms if term.op == READ)

    @property
    def signals(self) -> tuple[str, ...]:
        """What the terms read, apart from state."""
        return tuple(name for name in self.reads if name not in self.state)

    @property
    def has_matrices(self) -> bool:
        """Whether it holds only for a parameter of two axes."""
        return bool(self.squares) or any(term.op in MATRIX_OPERATIONS for term in self.terms)

    @property
    def has_axes(self) -> bool:
        """Whether it can tell rows from columns."""
        return self.has_matrices or any(
            (op == READ and value in POSITIONS) or (op in (SIZE, *REDUCTIONS) and value != FULL)
            for op, _, value in self.terms
        )

    @property
    def cost(self) -> Cost:
        """How much an update computes and keeps."""
        return Cost(sum(term.op not in LEAVES for term in self.terms), len(self.state))

    def extents(self) -> list[int]:
        """The ``Extent`` of each term. These are plain ints, which combine much faster."""
        found, shapes = list[int](), self.shapes
        for term in self.terms:
            found.append(_extent(term, found, shapes))
        return found

    def without_unused_state(self) -> "Formula":
        """The formula without any state that never reaches the parameter."""
        outputs = dict(zip(self.names, self.outputs, strict=True))
        used = {"param", self.offset or "param"}
        while True:
            live = (self.terms[at] for at in _behind(self.terms, map(outputs.__getitem__, used)))
            reached = {term.value for term in live if term.op == READ and term.value in outputs}
            if reached <= used:
                break
            used |= reached
        if len(used) == len(outputs):
            return self
        kept = {name: at for name, at in outputs.items() if name in used}
        return _closed(self.terms, kept, self.shapes, self.offset)

    def trace(self, known: Mapping[str, Node]) -> list[Node]:
        """The outputs in the IR, for a parameter with the shape of ``known["param"]``."""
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
            elif op in MATRIX_OPERATIONS:
                values.append(_trace_matrices(op, operands, value, shape))
            else:
                values.append(trace_elementwise(op, operands))
        outputs = zip(self.outputs, (FULL, *self.shapes.values()), strict=True)
        return [filled(values[at], spread(extent, shape)) for at, extent in outputs]


def _extent(term: Term, earlier: Sequence[int], shapes: Mapping[str, int]) -> int:
    op, args, value = term
    if op == READ:
        return shapes.get(value) or int(SIGNALS.get(value, FULL))
    return extent_of(op, [earlier[arg] for arg in args], value) if args else 0


def filled(value: Node, shape: Shape) -> Node:
    """A value as real numbers, broadcast to a shape."""
    return ir.build.broadcast(ir.cast(value, Kind.FLOAT), shape)


def _spread_over(value: Node, extent: int, shape: Shape) -> Node:
    return filled(value, np.broadcast_shapes(value.shape, spread(extent, shape)))


def read_signal(name: str, known: Mapping[str, Node], shape: Shape) -> Node:
    """A signal or a state. Those that are not given follow from the shape, or from a key."""
    if name in known:
        return known[name]
    if name == NDIM:
        return ir.constant(float(len(shape)))
    if name == NOISE:
        return ir.random.normal(known[NOISE_KEY], shape)
    if name not in POSITIONS:
        raise KeyError(name)
    along = spread(SIGNALS[name], shape)
    return ir.constant(np.arange(math.prod(along), dtype=float).reshape(along))


def trace_elementwise(op: str, operands: Sequence[Node]) -> Node:
    """One operation in the IR. A comparison stays boolean until arithmetic needs it."""
    reals = [ir.cast(operand, Kind.FLOAT) for operand in operands]
    result: Node = ELEMENTWISE[op].function(operands[0] if op == "where" else reals[0], *reals[1:])
    return result


def trace_reduction(op: str, operand: Node, extent: int, shape: Shape) -> Node:
    """One reduction in the IR, for a parameter of some shape."""
    options = {} if is_matrix(extent) else {"axis": axes_of(extent, shape), "keepdims": True}
    result: Node = REDUCTIONS[op].function(_spread_over(operand, extent, shape), **options)
    return result


def _trace_matrices(op: str, operands: Sequence[Node], value: Any, shape: Shape) -> Node:
    if op == TRANSPOSE:
        return operands[0].T
    if op == MATMUL:
        pairs = zip(operands, inner_axes(value), strict=True)
        left, right = (_spread_over(x, inner, shape) for x, inner in pairs)
        return left @ right
    matrices = [_spread_over(x, value.extent, shape) for x in operands[:2]]
    result: Node = MATRIX_FUNCTIONS[op].function(*matrices, *operands[2:], *value.numbers)
    return result


class Builder:
    """Collects terms. Equal ones get one position, and work on constants is done at once.

    ``shapes`` has the extent of each state. A term whose operands do not fit is a ``TraceError``.
    """

    def __init__(self, shapes: Mapping[str, int] | None = None) -> None:
        self.terms: list[Term] = []
        self.extents: list[int] = []
        self.shapes = dict(shapes or {})
        self._positions: dict[Term, int] = {}

    def add(self, op: str, args: Iterable[int] = (), value: Any = None) -> int:
        """The position of a term."""
        term = Term(op, tuple(args), value)
        if op in ELEMENTWISE and all(self.terms[arg].op == CONSTANT for arg in term.args):
            with np.errstate(all="ignore"):
                folded = ELEMENTWISE[op].function(*(self.terms[arg].value for arg in term.args))
            if not np.isnan(folded):
                return self.constant(folded)
        if op == TRANSPOSE and self.terms[term.args[0]].op == TRANSPOSE:
            return self.terms[term.args[0]].args[0]
        if (position := self._positions.get(term)) is None:
            self.extents.append(_extent(term, self.extents, self.shapes))
            position = self._positions[term] = len(self.terms)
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

    def finish(self, outputs: Mapping[str, int], offset: str | None = None) -> Formula:
        """The formula for the new ``param``, which comes first, and each new state."""
        for name, position in outputs.items():
            require_within(f"the new {name}", self.extents[position], self.shapes.get(name, FULL))
        return _closed(self.terms, outputs, self.shapes, offset)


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


def _closed(
    terms: Sequence[Term], outputs: Mapping[str, int], shapes: Mapping[str, int], offset: str | None
) -> Formula:
    param, *state = outputs.values()
    # State goes first, which is the order in which people write an update.
    new = {old: position for position, old in enumerate(_behind(terms, [*state, param]))}
    kept = (terms[old] for old in new)
    return Formula(
        tuple(Term(op, tuple(map(new.__getitem__, args)), value) for op, args, value in kept),
        tuple(new[old] for old in outputs.values()),
        tuple(outputs)[1:],
        tuple((name, shapes[name]) for name in outputs if shapes.get(name, FULL) != FULL),
        offset,
    )
