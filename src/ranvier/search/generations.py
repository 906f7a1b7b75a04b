"""One generation of a search for whole rules: breed, train those that are new, keep the good."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ranvier import rules
from ranvier.parallel import Workers
from ranvier.search.behaviour import fingerprint
from ranvier.search.bytecode import Bytecode, assemble
from ranvier.search.population import (
    Bars,
    Candidate,
    Population,
    Score,
    combined,
    joins,
    with_candidate,
)
from ranvier.search.task import Task
from ranvier.search.variation import Breeder

EVOLUTION, CONSTANTS, RANDOM = "evolution", "constants", "random"

_CROSSOVER_SHARE = 0.15
_MOST_RANDOM_EDITS = 8

# Rules gather parts that do nothing, so some children are the front's first few with one removed.
_PRUNING_SHARE, _PRUNED_RANKS = 0.1, 8

Work = tuple[list[tuple[rules.Rule, Bytecode]], Bars]


@dataclass(frozen=True)
class Search:
    """What stays the same from one generation to the next."""

    tasks: Sequence[Task]
    start: Sequence[rules.Rule]
    """The candidates of generation 0."""
    signals: Sequence[str]
    seed: int
    size: int
    """The members of the population."""
    strategy: str

    def litter(self, population: Population) -> int:
        """How many candidates the next generation has."""
        return max(1, population.size // 2) if population.history else len(self.start)

    def advance(
        self,
        before: Population,
        count: int,
        workers: Workers[Sequence[Task]],
        report: Callable[[float], None],
    ) -> Population:
        """The population after a generation of ``count`` candidates.

        It depends on the seed and the population before, and not on who trains what or when.
        """
        population, first = before.copy(), before.evaluations
        children = self._children(before, count) if before.history else self.start[:count]
        programs = [assemble(child.formula) for child in children]
        keys = [*map(fingerprint, children, programs)]
        fresh = _unknown(before, children, keys)
        unlimited = (math.inf,) * len(self.tasks)
        bars = before.bars() if before.members else Bars(unlimited, unlimited)
        jobs = [(children[position], programs[position]) for position in fresh]
        shares = [(jobs[share], bars) for share in workers.shares(len(jobs))]
        parts = workers.map(_scores, shares, lambda done: report(count * done / len(shares)))
        scores = dict(zip(fresh, (score for part in parts for score in part), strict=True))
        by_key = {keys[position]: score for position, score in scores.items()}

        tally, admitted = Counter[str](), []
        for position, (child, key) in enumerate(zip(children, keys, strict=True)):
            score = scores.get(position) or by_key.get(key) or before.cache[key]
            tally[_outcome(score) if position in scores else "cached"] += 1
            population.remember(key, score)
            if score.losses:
                number = first + position
                named = child.replace(name=f"rule {number}") if before.history else child
                admitted.append(Candidate(number, named, combined(score.losses), score))
                if position in scores:
                    population.front = with_candidate(population.front, admitted[-1])
        population.admit(admitted)
        population.record(tally)
        return population

    def _children(self, population: Population, count: int) -> list[rules.Rule]:
        rng = random.Random(f"{self.seed} {len(population.history)}")
        breeder = Breeder(self.signals, rng, structure=self.strategy != CONSTANTS)
        selects = self.strategy != RANDOM and bool(population.members)

        def parent() -> rules.Rule:
            return population.parent(rng).rule if selects else rng.choice(self.start)

        def varied(rule: rules.Rule) -> rules.Rule:
            if breeder.structure and rng.random() < _CROSSOVER_SHARE:
                # The starting rules stay at hand, with parts that the population has lost.
                return breeder.cross(
                    rule, parent() if rng.random() < 0.7 else rng.choice(self.start)
                )
            return breeder.mutate(rule)

        def child() -> rules.Rule:
            if selects and breeder.structure and rng.random() < _PRUNING_SHARE:
                return breeder.prune(rng.choice(population.front[:_PRUNED_RANKS]).rule)
            rule = parent()
            edits = rng.choice((1, 1, 2)) if selects else rng.randint(1, _MOST_RANDOM_EDITS)
            for _ in range(edits):
                rule = varied(rule)
            return rule

        return [child() for _ in range(count)]


def _unknown(population: Population, children: Sequence[rules.Rule], keys: list[str]) -> list[int]:
    """The positions of the children to train: the cheapest with each new behaviour.

    A known one is trained again only in a cheaper form that would join the front, so that each
    loss on the front is its own rule's, to the last bit.
    """
    chosen: dict[str, int] = {}
    for position, (child, key) in enumerate(zip(children, keys, strict=True)):
        known = population.cache.get(key)
        is_due = known is None or (
            known.losses and joins(population.front, combined(known.losses), child.cost)
        )
        if is_due and (key not in chosen or child.cost < children[chosen[key]].cost):
            chosen[key] = position
    return sorted(chosen.values())


def _outcome(score: Score) -> str:
    return "trained" if score.losses else "stopped" if score.was_stopped else "failed"


def _scores(tasks: Sequence[Task], work: Work) -> list[Score]:
    jobs, bars = work
    return [_score(tasks, rule, bytecode, bars) for rule, bytecode in jobs]


def _score(tasks: Sequence[Task], rule: rules.Rule, bytecode: Bytecode, bars: Bars) -> Score:
    attempts = []
    for task, early_bar, final_bar in zip(tasks, *bars, strict=True):
        attempts.append(attempt := task.attempt(rule, bytecode, early_bar))
        if attempt.final == math.inf:
            return Score(was_stopped=attempt.was_stopped)
        if attempt.final > final_bar and len(attempts) < len(tasks):
            return Score(was_stopped=True)
    return Score(tuple(a.final for a in attempts), tuple(a.early for a in attempts))
