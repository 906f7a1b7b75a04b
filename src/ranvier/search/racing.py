"""How the island search scores a rule: on several seeds of each task, with a rate for each task.

All that is here runs on the workers.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranvier import rules
from ranvier.search.bytecode import Bytecode
from ranvier.search.population import Candidate, Score, combined, level
from ranvier.search.task import Task
from ranvier.search.tuning import LossAt, climb, loss_by_rate, scan

# An operation counts as this much more loss, and a state as four operations.
_PARSIMONY = 0.0004

# An edit that changes the size of a direction needs other rates; noise must not pass for that.
_RESCALING, _LEAST_GAIN = 3.0, 0.1

# Survivors try rates this far to either side, and move a part of the way, since one seed is noisy.
_PROBE, _NUDGE = 1.6, 1.15

# A child leaves the race when it is this many standard errors behind.
_PATIENCE, _LEAST_NOISE = 1.0, 0.02


class Member(NamedTuple):
    """A rule without a rate of its own, with its rate for each task and its latest losses."""

    id: int
    rule: rules.Rule
    rates: tuple[float, ...]
    losses: tuple[tuple[float, ...], ...] = ()
    """For each seed from the newest back, the loss on each task."""

    @property
    def loss(self) -> float:
        """The geometric mean over seeds and tasks."""
        return combined([loss for row in self.losses for loss in row])

    @property
    def penalty(self) -> float:
        """The share by which its size counts against it."""
        operations, state = self.rule.cost
        return _PARSIMONY * (operations + 4 * state)

    @property
    def fitness(self) -> float:
        """What selection minimises."""
        return level(self.loss) + self.penalty

    @property
    def candidate(self) -> Candidate:
        """The member as a result shows it. Its rule has the median of its rates."""
        rule = self.rule.replace(learning_rate=float(f"{statistics.median(self.rates):.2g}"))
        by_task = tuple(map(combined, zip(*self.losses, strict=True)))
        return Candidate(self.id, rule, self.loss, Score(by_task))


class Pace(NamedTuple):
    """What a child must keep up with to join an island. Losses are on the scale of ``level``."""

    typical: tuple[float, ...]
    """The mean over the island's members, for each seed and task in the order of the race."""
    worst: float
    """The fitness to beat."""
    noise: float
    """How far a member's loss usually lies from the mean."""

    @classmethod
    def of(cls, members: Sequence[Member], places: int) -> "Pace | None":
        """The pace on an island with so many places. None if any rule that trains will do."""
        sound = [member for member in members if member.loss < math.inf]
        if len(sound) < places:
            return None
        levels = np.array([[level(x) for row in m.losses for x in row] for m in sound])
        noise = max(_LEAST_NOISE, math.sqrt(levels.var(axis=0).mean()))
        return cls(tuple(levels.mean(axis=0).tolist()), max(m.fitness for m in sound), noise)

    def is_lost(self, levels: Sequence[float], penalty: float) -> bool:
        """Whether a child with these first losses is unlikely to end ahead of the worst member."""
        done, total = len(levels), len(self.typical)
        behind = statistics.fmean(levels) - statistics.fmean(self.typical[:done])
        expected = statistics.fmean(self.typical) + behind + penalty
        return expected > self.worst + _PATIENCE * self.noise * math.sqrt(1 / done - 1 / total)


class Entry(NamedTuple):
    """A member that is to be scored on some seeds, the newest first."""

    member: Member
    bytecode: Bytecode
    seeds: Sequence[int]
    pace: Pace | None = None

    def loss_by_rate(self, task: Task, seed: int) -> LossAt:
        """The function from a rate to the loss on one seed of a task."""
        return loss_by_rate(self.member.rule, self.bytecode, [task.varied(seed=seed)])


def score_start(tasks: Sequence[Task], entry: Entry) -> Member:
    """A starting rule, which has no parent to take rates from, with its rates and losses."""
    member, rates, columns = entry.member, [], []
    for task, rate in zip(tasks, member.rates, strict=True):
        by_seed = [entry.loss_by_rate(task, seed) for seed in entry.seeds]
        # Tuning has the oldest seed, whose luck is the first to be forgotten.
        rates.append(scan(by_seed[-1], rate).rate)
        columns.append([loss_at(rates[-1]) for loss_at in by_seed])
    return member._replace(rates=tuple(rates), losses=tuple(zip(*columns, strict=True)))


def score_again(tasks: Sequence[Task], entry: Entry) -> Member:
    """A survivor with a new seed in place of its oldest, and rates that are a little better."""
    member, rates, losses = entry.member, [], []
    for task, rate in zip(tasks, member.rates, strict=True):
        loss_at = entry.loss_by_rate(task, entry.seeds[0])
        losses.append(loss_at(rate))
        is_too_low = loss_at(rate * _PROBE) < loss_at(rate / _PROBE)
        rates.append(rate * _NUDGE if is_too_low else rate / _NUDGE)
    return member._replace(rates=tuple(rates), losses=(tuple(losses), *member.losses[:-1]))


def race(tasks: Sequence[Task], entry: Entry) -> Member:
    """A child with its losses. It has none if it fell behind, and an infinite one if it failed."""
    member, pace, penalty = entry.member, entry.pace, entry.member.penalty
    first = climb(
        entry.loss_by_rate(tasks[0], entry.seeds[0]), member.rates[0], _RESCALING, _LEAST_GAIN
    )
    rates = tuple(rate * (first.rate / member.rates[0]) for rate in member.rates)
    losses: list[float] = []
    for seed in entry.seeds:
        for task, rate in zip(tasks, rates, strict=True):
            losses.append(entry.loss_by_rate(task, seed)(rate) if losses else first.loss)
            if losses[-1] == math.inf:
                return member._replace(losses=((math.inf,),))
            if pace and pace.is_lost([*map(level, losses)], penalty):
                return member
    rows = (tuple(losses[at : at + len(tasks)]) for at in range(0, len(losses), len(tasks)))
    return member._replace(rates=rates, losses=tuple(rows))
