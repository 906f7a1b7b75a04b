"""Choose among finalists under a noisy fitness, by scores that played no part in finding them."""

import math
from collections.abc import Callable

import numpy as np

from ranvier.ir import Array
from ranvier.particles.methods.record import Choice

# The winner's own scores were picked for being low, so this share of the rounds measures it anew.
_MEASURING_SHARE = 1 / 4


def choose(
    finalists: Array, evaluate: Callable[[Array, int], tuple[Array, Array]], rounds: int
) -> Choice:
    """The finalist with the best mean score, as the worse ones drop out from round to round.

    ``evaluate(rows, round)`` gives the rows, which it may have changed, and their scores. It always
    gets as many rows as there were finalists: copies of those that remain take the free places.
    """
    size, deciding = len(finalists), rounds - math.ceil(rounds * _MEASURING_SHARE)
    totals = np.zeros(size)
    for number in range(rounds):
        count = len(finalists)
        places = np.arange(size) % count
        rows, scores = evaluate(finalists[places], number)
        totals = totals + np.bincount(places, scores) / np.bincount(places)
        remaining = math.ceil(size ** max(0, 1 - (number + 1) / deciding))
        kept = np.argsort(totals, kind="stable")[:remaining]
        finalists, totals = rows[kept], totals[kept]
        if number + 1 == deciding:
            totals = np.zeros(1)
    return Choice(finalists[0], float(totals[0]) / (rounds - deciding))
