"""Tables of losses, and their means over epochs and calls.

A table is (steps, columns, lanes). Its first column is each step's loss. If minibatches differ in
how many targets they hold, the terms that a step records follow, and each counts for its share.
"""

import numpy as np

from ranvier.ir import Array
from ranvier.training.plan import Outcome, Plan


def loss_table(plan: Plan, outcome: Outcome) -> Array:
    """The losses of some steps of training."""
    records, spread = outcome.records, plan.lanes.spread
    table = spread(plan.loss, records[plan.loss])[:, None]
    if plan.terms in records:
        return np.concatenate([table, spread(plan.terms, records[plan.terms])], 1)
    return table


def mean_loss(tables: Array) -> Array:
    """The mean loss in each lane, of a table or of each in a stack of them."""
    with np.errstate(over="ignore"):
        return _pooled(tables.mean(-3, dtype=float))


def _pooled(means: Array) -> Array:
    if means.shape[-2] == 1:
        return means[..., 0, :]
    totals, weights = means[..., 1::2, :], means[..., 2::2, :]
    pooled: Array = (totals / np.where(weights > 0, weights, 1)).sum(-2)
    return pooled


class RunningMean:
    """The mean loss in each lane, of all the tables that were added."""

    def __init__(self) -> None:
        self._sums: dict[int, tuple[Array, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._sums)

    def add(self, table: Array) -> None:
        """Count some more steps."""
        total, steps = self._sums.get(table.shape[1], (np.zeros(table.shape[1:]), 0))
        # One by one, since the lengths of slices follow the clock.
        with np.errstate(over="ignore"):
            total = np.concatenate([total[None], table]).cumsum(0)[-1]
        self._sums[table.shape[1]] = total, steps + len(table)

    def value(self) -> Array:
        """The mean so far."""
        parts, steps = zip(*self._sums.values(), strict=True)
        means = [_pooled(total / count) for total, count in zip(parts, steps, strict=True)]
        return means[0] if len(means) == 1 else np.average(means, 0, steps)
