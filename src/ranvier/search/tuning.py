"""Find the learning rate at which a rule does best."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.parallel import DaskClient, Workers
from ranvier.rules import Rule as ShippedRule
from ranvier.search.bytecode import Bytecode, assemble
from ranvier.search.population import combined, level
from ranvier.search.scoring import as_rules, as_tasks
from ranvier.search.task import Task
from ranvier.updates import Rule

USUAL_RATE = 0.01
"""Where tuning starts, for a rule that has no rate of its own."""

_SCANNED = [4.0**power for power in range(-3, 5)]
_MOST_MOVES = 6

LossAt = Callable[[float], float]


class Tuned(NamedTuple):
    """A learning rate, and the loss that it gives."""

    rate: float
    loss: float


def rounded(rate: float) -> float:
    """A rate to four digits, so that two ways of reaching it give the same number."""
    return float(f"{rate:.4g}")


def loss_by_rate(rule: Rule, bytecode: Bytecode, tasks: Sequence[Task]) -> LossAt:
    """The function from a rate to a rule's loss on some tasks. It trains once for each rate."""
    known: dict[float, float] = {}

    def loss_at(rate: float) -> float:
        rate = rounded(rate)
        if rate not in known:
            retuned = rule.replace(learning_rate=rate)
            known[rate] = combined([task.attempt(retuned, bytecode).final for task in tasks])
        return known[rate]

    return loss_at


def climb(loss_at: LossAt, rate: float, factor: float, least_gain: float = 0.0) -> Tuned:
    """Divide or multiply a rate by a factor, for as long as the loss falls by some share."""
    best = start = Tuned(rate, loss_at(rate))
    for step in (1 / factor, factor):
        for _ in range(_MOST_MOVES):
            tried = Tuned(best.rate * step, loss_at(best.rate * step))
            # A rate that diverges is too high, even if the next lower one diverges too.
            if not (level(tried.loss) < level(best.loss) - least_gain or best.loss == math.inf):
                break
            best = tried
        if best != start:
            break
    return best


def refine(loss_at: LossAt, rate: float) -> Tuned:
    """The best rate near a given one, to within a factor of the root of 2."""
    return climb(loss_at, climb(loss_at, rate, 2).rate, math.sqrt(2))


def scan(loss_at: LossAt, rate: float | None) -> Tuned:
    """The best rate, which may be several powers of ten from a given one."""
    return refine(loss_at, min(((rate or USUAL_RATE) * x for x in _SCANNED), key=loss_at))


def tune(
    rules: Iterable[Rule | str], tasks: Task | Iterable[Task], *, executor: DaskClient = None
) -> list[ShippedRule]:
    """Give each rule the learning rate at which its loss on some tasks is lowest.

    Eight rates are tried, from 1/64 of the rule's own to 256 times it. The best of them is then
    moved by factors of 2, and of the root of 2, for as long as the loss falls.

    Args:
        rules: The rules, some of which may be given by name.
        tasks: A ``Task``, or several, whose losses count by their geometric mean. To tune over
            seeds, pass ``task.varied(seed=...)`` for each.
        executor: None for threads, or a Dask client.
    """
    given, problems = as_rules("rules", rules), as_tasks("tasks", tasks)
    if not problems:
        raise checks.refuse("tasks", "at least one Task", tasks)
    for rule in given:
        if "learning_rate" not in rule.asks:
            raise SettingError(f"{rule!r} has no learning_rate to tune; give it that argument")
        for task in problems:
            task.check(rule)
    with Workers(problems, executor) as workers:
        rates = workers.map(_best_rate, given)
    return [
        ShippedRule.of(rule).replace(learning_rate=rounded(rate))
        for rule, rate in zip(given, rates, strict=True)
    ]


def _best_rate(tasks: Sequence[Task], rule: Rule) -> float:
    return scan(loss_by_rate(rule, assemble(rule.formula), tasks), rule.learning_rate).rate
