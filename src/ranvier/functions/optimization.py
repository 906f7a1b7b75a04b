"""The search of a grid for the sample with the best value."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope, Slot, evaluate
from ranvier.component.python import CALL_COUNT
from ranvier.component.scope import UNFINISHED
from ranvier.functions import options
from ranvier.functions.base import Function
from ranvier.functions.custom import as_function
from ranvier.functions.errors import FunctionError
from ranvier.functions.samples import MOST_SAMPLES, search_tables
from ranvier.ir import Array, Kind, Node
from ranvier.ir.build import broadcast
from ranvier.ir.control import close
from ranvier.ir.lanes import across_lanes

__all__ = ["MAXIMIZE", "MINIMIZE", "GridSearch", "OptimizationFunctionError"]

MAXIMIZE, MINIMIZE = "maximize", "minimize"

OptimizationFunctionError = FunctionError

_MOST_LANES, _LANES_IN_A_LOOP = 512, 32

Objective = Callable[..., list[Node]]
"""Takes a scope and a row of each of some tables."""


def grid_of(what: str, tables: Sequence[Array], repeats: int = 1) -> Array:
    """A row for each combination of the rows of some tables. The last table varies fastest."""
    counts = [len(table) for table in tables]
    if (total := math.prod(counts) * repeats) > MOST_SAMPLES:
        raise FunctionError(
            f"{what} would try {total} times, and the limit is {MOST_SAMPLES}; take fewer samples"
        )
    positions = np.indices(counts).reshape(len(counts), -1)
    return np.hstack([table[at] for table, at in zip(tables, positions, strict=True)])


def over_rows(
    objective: Objective, tables: Sequence[Array], scope: Scope, lasting: Collection[Slot] = ()
) -> list[Node]:
    """The results for all rows, stacked. They are computed side by side, from the same scope.

    What they write is dropped, but for failures: those of loops, and the ``lasting`` slots.
    """
    constants = [ir.constant(table) for table in tables]
    row, rehearsal = [ir.placeholder(table[0].type) for table in constants], scope.branch()
    results = objective(rehearsal, *row)
    written = scope.changes(rehearsal)
    slots = [slot for slot in written if slot in (UNFINISHED, CALL_COUNT, *lasting)]
    if UNFINISHED in slots:
        scope.written.setdefault(UNFINISHED, ir.constant(False))

    def step(carries: list[Node], row: list[Node]) -> tuple[list[Node], list[Node]]:
        inner = scope.branch()
        inner.written.update(zip(slots, carries, strict=True))
        results = objective(inner, *row)
        return [*map(inner.read, slots)], results

    if CALL_COUNT in slots:  # Python takes one row at a time.
        last, stacks = ir.scan(step, [*map(scope.read, slots)], constants)
    else:
        found = _in_lanes(row, [*results, *(written[slot] for slot in slots)], tables)
        stacks, failures = found[: len(results)], found[len(results) :]
        last = [each.any() if each.kind is Kind.BOOL else each.max() for each in failures]
    scope.written.update(zip(slots, last, strict=True))
    return [*map(ir.stop_gradient, stacks)]


def _in_lanes(row: list[Node], outputs: list[Node], tables: Sequence[Array]) -> list[Node]:
    """Some tensors that depend on a row, for all rows."""
    count = len(tables[0])
    blocks = math.ceil(count / _MOST_LANES)
    lanes = math.ceil(count / blocks)
    (program,), shared = close(row, outputs)
    varies = [True] * len(row) + [False] * len(shared)
    wide = across_lanes(program, varies, lanes, at_once=_LANES_IN_A_LOOP)

    def in_blocks(table: Array) -> Node:
        filled = np.resize(table, (blocks, lanes, *table.shape[1:]))
        return ir.constant(np.moveaxis(filled, 1, -1))

    def step(_: list[Node], block: list[Node]) -> tuple[list[Node], list[Node]]:
        found = zip(wide.program(*block, *shared), wide.outputs, strict=True)
        return [], [
            x if has_lanes else broadcast(x[..., None], (*x.shape, lanes)) for x, has_lanes in found
        ]

    _, stacks = ir.scan(step, [], [*map(in_blocks, tables)])
    by_row = (x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)) for x in stacks)
    return [x.reshape(blocks * lanes, *x.shape[2:])[:count] for x in by_row]


def _objective(what: str, spec: object) -> Function | None:
    return None if spec is None else as_function(what, spec)


class GridSearch(Function):
    """Tries every combination of some samples, and takes the best.

    An ``OptimizationControlMechanism`` supplies the objective and the samples itself.

    Examples:
        >>> search = GridSearch(objective_function=lambda x: -abs(x - 2), search_space=[[1, 2, 3]])
        >>> search()[0]
        array([2.])

    Args:
        objective_function: Gives one number for a combination, which it gets as a vector.
        search_space: The samples of each variable: a list, a ``SampleSpec`` or a
            ``SampleIterator``.
        direction: ``MAXIMIZE`` or ``MINIMIZE``.
        save_samples: Whether ``saved_samples`` has all the combinations.
        save_values: Whether ``saved_values`` has the value of each.
        select_randomly_from_optimal_values: Whether to draw one of the equally good combinations.
            Otherwise the first is taken.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    objective_function = options.Option(None, _objective)
    search_space = options.Option(None, search_tables)
    direction = options.one_of(MAXIMIZE, MINIMIZE)
    save_samples = options.flag(False)
    save_values = options.flag(False)
    select_randomly_from_optimal_values = options.flag(False)
    seed = options.own_seed()

    _latest_values: Array | None = None

    def best(self, values: Node, scope: Scope) -> Node:
        """The position of the best of some ``values``. NaN is the worst. ``scope`` draws ties."""
        merits = values if self.direction == MAXIMIZE else -values
        merits = ir.where(np.isnan(merits), -np.inf, merits)
        if self.select_randomly_from_optimal_values:
            top = merits.max()
            is_tied = (merits == top) | (top - merits <= 1e-8 + 1e-5 * abs(top))
            merits = ir.where(is_tied, ir.random.uniform(scope.key(self.seed), values.shape), -1.0)
        position: Node = np.argmax(merits)  # type: ignore[assignment]
        return position

    def grid(self) -> Array:
        """A row for each combination of samples."""
        if self.search_space is None or self.objective_function is None:
            raise FunctionError(
                f"{self!r} needs an objective_function and a search_space; or give it to an "
                "OptimizationControlMechanism"
            )
        return grid_of(f"{self!r}", self.search_space)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The best sample, whatever the variable."""
        return self._search(scope)[0]

    def _search(self, scope: Scope) -> list[Node]:
        def objective(scope: Scope, sample: Node) -> list[Node]:
            value = self.objective_function.apply(sample, scope)
            if value.size != 1:
                raise checks.refuse(f"the objective of {self!r}", "one number", value.shape)
            return [value.reshape(())]

        grid = self.grid()
        (values,) = over_rows(objective, [grid], scope)
        best = self.best(values, scope)
        return [ir.gather(ir.constant(grid), best), ir.gather(values, best), values]

    def __call__(self, variable: object = None, context: ContextKey = None) -> Any:  # type: ignore[override]
        """The best sample, its value, and ``saved_samples`` and ``saved_values`` or empty lists.

        The result does not depend on ``variable``.
        """
        calls = self._count_call()
        found, _ = evaluate(lambda scope, _: self._search(scope.at(calls)), self.state_in(context))
        sample, value, self._latest_values = found
        saved = (self.saved_samples, self.saved_values)
        return sample, value, *([] if each is None else each for each in saved)

    function = execute = __call__  # type: ignore[assignment]

    @property
    def saved_samples(self) -> Array | None:
        """With ``save_samples``, a column for each combination that is tried."""
        searcher: Any = self.parent if hasattr(self.parent, "grid") else self
        return searcher.grid().T if self.save_samples else None

    @property
    def saved_values(self) -> Array | None:
        """With ``save_values``, the value of each combination in the latest search."""
        values: Array | None = getattr(self.parent, "saved_values", self._latest_values)
        return values if self.save_values else None
