"""Score many rules on a task, side by side."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.ir import Array
from ranvier.parallel import DaskClient, Workers
from ranvier.search.bytecode import assemble
from ranvier.search.task import Task
from ranvier.training.progress import Progress, ShowProgress
from ranvier.updates import Rule, as_rule


def as_rules(what: str, rules: object) -> list[Rule]:
    """A list of rules, some of which may be given by name."""
    if isinstance(rules, str) or not isinstance(rules, Iterable):
        raise checks.refuse(what, "a list of rules", rules)
    return [as_rule(f"each item of {what} that is not a Rule", rule) for rule in rules]


def as_tasks(what: str, given: object) -> list[Task]:
    """A list of tasks, from one or from several."""
    tasks: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(task, Task) for task in tasks):
        raise checks.refuse(what, "a Task or a list of them", given)
    return tasks


def evaluate(
    rules: Iterable[Rule | str],
    task: Task,
    *,
    executor: DaskClient = None,
    report_progress: ShowProgress = None,
) -> Array:
    """The final loss of each rule on a task. It is infinite where training did not stay finite.

    No rule is compiled: each runs as data, in one native loop that the task keeps.

    Args:
        rules: The rules, some of which may be given by name.
        task: The ``Task`` that each is trained and scored on.
        executor: None for threads, or a Dask client.
        report_progress: Whether to show a progress bar. By default there is one on a terminal.
    """
    given = as_rules("rules", rules)
    if not isinstance(task, Task):
        raise checks.refuse("task", "a Task", task)
    distinct = list(dict.fromkeys(given))
    for rule in distinct:
        task.check(rule)
    with (
        Workers(task, executor) as workers,
        Progress(task.name, len(distinct), report_progress) as progress,
    ):
        shares = [distinct[share] for share in workers.shares(len(distinct))]
        parts = workers.map(
            _losses, shares, lambda done: progress.update(int(done * len(distinct) / len(shares)))
        )
    losses = dict(zip(distinct, (loss for part in parts for loss in part), strict=True))
    return np.array([losses[rule] for rule in given], float)


def _losses(task: Task, rules: Sequence[Rule]) -> list[float]:
    return [task.attempt(rule, assemble(rule.formula)).final for rule in rules]
