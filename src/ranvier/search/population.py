"""All that a search carries from one generation to the next."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ranvier import rules
from ranvier.updates.formula import Cost

MOST_REMEMBERED = 16_384
"""How many behaviours the cache holds. The oldest go first, which keeps memory flat."""

_TOURNAMENT = 6

# In a tournament, each operation counts as this much more loss, and each state as four of them.
_PARSIMONY = 0.002

# Losses are averaged on a scale that is logarithmic down to about this size.
_SMALLEST_LOSS = 1e-12


def level(loss: float) -> float:
    """A loss on a scale where equal ratios are equal distances. Zero and below keep their order."""
    return math.asinh(loss / _SMALLEST_LOSS)


def combined(losses: Sequence[float]) -> float:
    """One loss for several tasks: their geometric mean, so that no task's units matter."""
    if len(losses) == 1 or math.inf in losses:
        return max(losses)
    return _SMALLEST_LOSS * math.sinh(min(math.fsum(map(level, losses)) / len(losses), 710))


class Score(NamedTuple):
    """How a rule did on each task. It has no losses if it failed on one, or was stopped."""

    losses: tuple[float, ...] = ()
    early: tuple[float, ...] = ()
    """The training losses that decide whether a later rule is hopeless."""
    was_stopped: bool = False


class Candidate(NamedTuple):
    """A rule that a search has scored.

    Attributes:
        id: The number of candidates before it in the search.
        rule: The rule, with its learning rate.
        loss: The geometric mean of its losses on the tasks.
        score: Its loss on each task, as ``score.losses``.
    """

    id: int
    rule: rules.Rule
    loss: float
    score: Score

    @property
    def cost(self) -> Cost:
        """The operations in one update, and the tensors of state."""
        return self.rule.cost

    def covers(self, loss: float, cost: Cost) -> bool:
        """Whether this is at least as good as a ``loss``, and in both parts of a ``cost``."""
        own = self.cost
        return self.loss <= loss and own.operations <= cost.operations and own.state <= cost.state


class Generation(NamedTuple):
    """The state of a search after one generation. The counts of candidates are totals so far.

    Attributes:
        generation: Its number. The starting rules are generation 0.
        evaluations: All candidates.
        best_loss: The lowest loss so far, or on islands the lowest on the present seeds.
        median_loss: The median loss of the population.
        population: The number of members.
        trained: Candidates that were trained to the end on every task.
        cached: Candidates that were not trained, as they behave like an earlier one.
        stopped: Candidates that were dropped early, as hopeless.
        failed: Candidates whose training did not stay finite.
    """

    generation: int
    evaluations: int
    best_loss: float
    median_loss: float
    population: int
    trained: int
    cached: int
    stopped: int
    failed: int


def next_generation(
    history: Sequence[Generation], best: float, losses: Sequence[float], tally: Mapping[str, int]
) -> Generation:
    """The row for a generation that left members with some losses, and had so many of each end."""
    counts = np.array([tally.get(end, 0) for end in Generation._fields[-4:]])
    totals = (counts + (history[-1][-4:] if history else 0)).tolist()
    median = sorted(losses)[len(losses) // 2] if losses else math.inf
    return Generation(len(history), sum(totals), best, median, len(losses), *totals)


def joins(front: Sequence[Candidate], loss: float, cost: Cost) -> bool:
    """Whether a candidate belongs on a Pareto front."""
    return loss < math.inf and not any(other.covers(loss, cost) for other in front)


def with_candidate(front: list[Candidate], candidate: Candidate) -> list[Candidate]:
    """A Pareto front with one more candidate, if that belongs there. The lowest loss is first."""
    if not joins(front, candidate.loss, candidate.cost):
        return front
    kept = [other for other in front if not candidate.covers(other.loss, other.cost)]
    return sorted([*kept, candidate], key=lambda member: (member.loss, member.id))


class Bars(NamedTuple):
    """For each task, the losses above which a candidate is hopeless."""

    early: tuple[float, ...]
    final: tuple[float, ...]


@dataclass
class Population:
    """Regularised evolution (Real and others, 2019): the oldest member leaves, not the worst.

    The front is kept apart, so the best score never worsens.
    """

    size: int
    members: list[Candidate] = field(default_factory=list)
    """From the oldest to the youngest."""
    front: list[Candidate] = field(default_factory=list)
    """The candidates that no other covers, from the lowest loss up."""
    cache: dict[str, Score] = field(default_factory=dict)
    history: list[Generation] = field(default_factory=list)

    def copy(self) -> "Population":
        """A population that changes without changing this one."""
        parts = (self.members, self.front, self.cache, self.history)
        return Population(self.size, *(part.copy() for part in parts))  # type: ignore[arg-type]

    @property
    def evaluations(self) -> int:
        """How many candidates there have been."""
        return self.history[-1].evaluations if self.history else 0

    def admit(self, children: Sequence[Candidate]) -> None:
        """Add children. The first ones, best first, are repeated until they fill the population."""
        if not self.members:
            ranked = sorted(children, key=lambda member: member.loss)
            children = (ranked * self.size)[: self.size][::-1]
        self.members = [*self.members, *children][-self.size :]

    def remember(self, fingerprint: str, score: Score) -> None:
        """Keep the score of a behaviour."""
        self.cache[fingerprint] = score
        if len(self.cache) > MOST_REMEMBERED:
            del self.cache[next(iter(self.cache))]

    def parent(self, rng: random.Random) -> Candidate:
        """The winner of a tournament, or now and then the best or another of the front."""
        draw = rng.random()
        if draw < 0.15:
            return self.front[0] if draw < 0.05 else rng.choice(self.front)
        return min(rng.choices(self.members, k=_TOURNAMENT), key=_fitness)

    def bars(self) -> Bars:
        """Hopeless is well behind nearly all of the population, on any one task."""

        def bar(losses: Sequence[float], margin: float) -> float:
            typical = sorted(losses)[len(losses) * 3 // 4]
            return typical + margin * abs(typical)

        scores = [member.score for member in self.members]
        # A slow start can be the price of a good end, so the early margin is wide.
        early = [bar(column, 1.0) for column in zip(*(s.early for s in scores), strict=True)]
        final = [bar(column, 0.1) for column in zip(*(s.losses for s in scores), strict=True)]
        return Bars(tuple(early), tuple(final))

    def record(self, tally: Mapping[str, int]) -> None:
        """End a generation in which so many candidates came to each end."""
        best = self.front[0].loss if self.front else math.inf
        losses = [member.loss for member in self.members]
        self.history.append(next_generation(self.history, best, losses, tally))


def _fitness(candidate: Candidate) -> float:
    operations, state = candidate.cost
    return level(candidate.loss) + _PARSIMONY * (operations + 4 * state)
