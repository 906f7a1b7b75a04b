"""Functions of a matrix, in the IR. All are iterations of products, which every back end has.

Each result is a smooth function of the matrix even where that lacks rank, so that rounding never
chooses among equally good answers, and modes agree.
"""

from collections.abc import Callable

import numpy as np

from ranvier import ir
from ranvier.ir import Kind, Node, Operand

DAMPING = 1e-6
"""This share of a statistic's trace is added to its diagonal. Float32 resolves little less."""
FLOOR = 1e-30
"""A statistic well below this counts as zero, which keeps subnormal numbers out of the result."""
FIRST_ROUNDS = 20
"""The rounds of orthogonal iteration that find a basis from nothing."""

# Enough for an eigenvalue of DAMPING to converge in float64.
_NEWTON_ROUNDS = 24


def orthogonalize(
    x: Node, steps: Operand, a: Operand, b: Operand, c: Operand, eps: Operand
) -> Node:
    """The quintic Newton-Schulz iteration, which brings all singular values near to 1."""
    is_tall = x.shape[0] > x.shape[1]

    def step(x: Node) -> list[Node]:
        gram = x.T @ x if is_tall else x @ x.T
        factor = b * gram + c * (gram @ gram)
        return [a * x + (x @ factor if is_tall else factor @ x)]

    return _repeated(step, [x * (1 / ir.maximum(ir.sqrt((x * x).sum()), eps))], steps)[0]


def eigenbasis(statistic: Node, previous: Node, refresh: Node) -> Node:
    """Eigenvectors as columns, by a round of orthogonal iteration from the previous ones."""

    def refreshed(statistic: Node, previous: Node) -> Node:
        is_first, scaled = _is_unset(previous), _damped(statistic)[0]
        start = ir.where(is_first, _identity(statistic), previous.T)
        rounds = ir.where(is_first & (statistic != 0).any(), FIRST_ROUNDS, 1)
        return _repeated(lambda rows: [_iterated(scaled, rows)], [start], rounds)[0].T

    return _if_due(refreshed, statistic, previous, refresh)


def inverse_root(statistic: Node, previous: Node, refresh: Node, degree: float) -> Node:
    """``statistic ** (-1 / degree)`` for a degree of 2 or 4, by the coupled Newton iteration."""
    identity = _identity(statistic)

    def step(root: Node, rest: Node) -> list[Node]:
        factor = ((degree + 1) * identity - rest) / degree
        square = factor @ factor
        return [root @ factor, (square if degree == 2 else square @ square) @ rest]

    def refreshed(statistic: Node, _: Node) -> Node:
        scaled, scale = _damped(statistic)
        return _repeated(step, [identity, scaled], _NEWTON_ROUNDS)[0] * scale ** (-1 / degree)

    return _if_due(refreshed, statistic, previous, refresh)


def _repeated(step: Callable[..., list[Node]], start: list[Node], count: Operand) -> list[Node]:
    """The values after at least one step. The count may be known only at run time."""
    if not isinstance(count, Node):
        return ir.scan(lambda values, _: (step(*values), []), start, length=int(count))[0]

    def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
        left, *values = carries
        return left > 1, [left - 1, *step(*values)]

    return ir.while_loop(trip, ir.constant(True), [count, *start], limit=100)[1][1:]


def _if_due(
    refreshed: Callable[[Node, Node], Node], statistic: Node, previous: Node, refresh: Node
) -> Node:
    """A new result if one is asked for or there is none yet. Otherwise no work is done."""
    is_due = ir.cast(refresh, Kind.BOOL).reshape(()) | _is_unset(previous)
    (result,) = ir.cond(
        is_due, lambda *both: [refreshed(*both)], lambda _, kept: [kept], [statistic, previous]
    )
    return result


def _is_unset(result: Node) -> Node:
    """Whether state is still zero. No matrix of full rank has a row of zeros."""
    is_zero: Node = abs(result[0]).max() == 0
    return is_zero


def _identity(like: Node) -> Node:
    places = np.arange(len(like), dtype=float)
    return ir.cast(ir.constant(places[:, None]) == places, Kind.FLOAT)


def _damped(statistic: Node) -> tuple[Node, Node]:
    """A statistic with eigenvalues from ``DAMPING`` to about 1, and what it was divided by."""
    identity = _identity(statistic)
    scale = abs(statistic * identity).sum() + FLOOR
    return statistic * (1 / scale) + DAMPING * identity, scale


def _iterated(statistic: Node, vectors: Node) -> Node:
    """Rows that are nearer to eigenvectors. Each stays in its place, and keeps its sign.

    They are made orthogonal in the order of their eigenvalues, so that none has to turn into
    another. State that is kept in the basis therefore needs no sorting.
    """
    images, places = vectors @ statistic, np.arange(len(vectors), dtype=float)
    # The tilt settles the order of eigenvalues that differ only by rounding.
    values = (images * vectors).sum(1) * (1 - DAMPING * places)
    is_earlier = ir.constant(places[:, None]) < places
    is_ahead = (values[:, None] > values) | ((values[:, None] == values) & is_earlier)
    ranks = ir.cast(is_ahead, Kind.FLOAT).sum(0)
    sorting = ir.cast(ranks == places[:, None], Kind.FLOAT)
    return sorting.T @ _gram_schmidt(sorting @ images)


def _gram_schmidt(vectors: Node) -> Node:
    """Orthonormal rows, each in the span of the given ones up to its own."""

    def step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        (done,), (vector, place) = carries, rows
        for _ in range(2):  # The second pass removes what rounding left of the first.
            vector = vector - (done @ vector) @ done
        unit = vector * (1 / ir.sqrt((vector * vector).sum() + FLOOR))
        return [ir.scatter(done, place, unit)], []

    places = ir.constant(np.arange(len(vectors)))
    return ir.scan(step, [ir.full(vectors.type)], [vectors, places])[0][0]
