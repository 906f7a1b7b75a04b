"""The island search: small populations that breed directions apart, and now and then mix."""

import math
import random
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ranvier import rules
from ranvier.parallel import Workers
from ranvier.search.behaviour import fingerprint
from ranvier.search.breeding import DirectionBreeder
from ranvier.search.bytecode import Bytecode, Capacity, assemble
from ranvier.search.directions import direction, rule_along
from ranvier.search.population import Candidate, Generation, next_generation, with_candidate
from ranvier.search.racing import Entry, Member, Pace, race, score_again, score_start
from ranvier.search.task import Task
from ranvier.search.tuning import USUAL_RATE
from ranvier.updates.formula import Cost

ISLANDS = "islands"

SEEDS = 3
"""Members are judged on so many seeds, of which each generation replaces the oldest."""

_MIGRATION_INTERVAL = 12
_CHILDREN_PER_PLACE = 8
_MOST_CHAMPIONS = 8


@dataclass
class Archipelago:
    """All that the island search carries from one generation to the next."""

    islands: list[list[Member]] = field(default_factory=list)
    """The survivors on each island, best first."""
    baselines: list[Member] = field(default_factory=list)
    """The starting rules that trained, best first."""
    champions: list[Member] = field(default_factory=list)
    """The best member at some of the earlier migrations."""
    history: list[Generation] = field(default_factory=list)

    @property
    def evaluations(self) -> int:
        """How many candidates there have been."""
        return self.history[-1].evaluations if self.history else 0

    @property
    def members(self) -> list[Member]:
        """The survivors of all islands, best first. A migrant counts once."""
        return ranked([member for island in self.islands for member in island])

    @property
    def front(self) -> list[Candidate]:
        """The survivors that no other matches in loss, operations and state."""
        front: list[Candidate] = []
        for member in self.members:
            front = with_candidate(front, member.candidate)
        return front


def ranked(members: Sequence[Member]) -> list[Member]:
    """The distinct ones of some members, best first."""
    distinct = {member.id: member for member in members}
    return sorted(distinct.values(), key=lambda member: (member.fitness, member.id))


@dataclass(frozen=True)
class IslandSearch:
    """What stays the same from one generation to the next."""

    tasks: Sequence[Task]
    start: Sequence[rules.Rule]
    """The candidates of generation 0, each as a rate times its direction."""
    signals: Sequence[str]
    seed: int
    size: int
    """The children in a generation, over all islands."""
    islands: int
    capacity: Capacity
    """The one interpreter that all candidates run on."""
    strategy: ClassVar[str] = ISLANDS

    @property
    def places(self) -> int:
        """How many members survive on each island."""
        return max(2, self.size // self.islands // _CHILDREN_PER_PLACE)

    def litter(self, archipelago: Archipelago) -> int:
        """How many candidates the next generation has."""
        return self.size if archipelago.history else len(self.start)

    def task_seed(self, label: object) -> int:
        """A seed for the tasks, which no other search or label shares."""
        return zlib.crc32(f"{self.seed} {label}".encode())

    def bytecode(self, rule: rules.Rule) -> Bytecode:
        """A rule's instructions, for the search's interpreter if they fit on it."""
        return assemble(rule.formula, self.capacity)

    def advance(
        self,
        before: Archipelago,
        count: int,
        workers: Workers[Sequence[Task]],
        report: Callable[[float], None],
    ) -> Archipelago:
        """The islands after a generation of ``count`` candidates.

        They depend on the seed and the islands before, and not on who trains what or when.
        """
        number = len(before.history)
        seeds = [self.task_seed(number - age) for age in range(SEEDS)]
        if not number:
            return self._settled(count, seeds, workers, report)
        entries = [Entry(member, self.bytecode(member.rule), seeds) for member in before.members]
        scored = {member.id: member for member in workers.map(score_again, entries)}
        islands = [ranked([scored[member.id] for member in island]) for island in before.islands]

        homes, entries = self._children(before, islands, count, seeds)
        children = workers.map(race, entries, lambda done: report(count * done / len(entries)))
        for home, child in zip(homes, children, strict=True):
            if _outcome(child) == "trained":
                islands[home] = ranked([*islands[home], child])[: self.places]
        after = Archipelago(islands, before.baselines, before.champions, before.history)
        if number % _MIGRATION_INTERVAL == 0 and after.members:
            after = self._migrated(after)
        return _recorded(after, children, cached=count - len(children))

    def _settled(
        self,
        count: int,
        seeds: Sequence[int],
        workers: Workers[Sequence[Task]],
        report: Callable[[float], None],
    ) -> Archipelago:
        """Generation 0. Each of the best starting rules has an island to itself."""
        entries = []
        for number, rule in enumerate(self.start[:count]):
            rates = (rule.learning_rate or USUAL_RATE,) * len(self.tasks)
            member = Member(number, rule_along(direction(rule), rule.name), rates)
            entries.append(Entry(member, self.bytecode(rule), seeds))
        # Workers that begin on different tasks do not all wait for one to compile.
        workers.map(_compile, [(at, entries[0]) for at in range(len(self.tasks))])
        tried = workers.map(score_start, entries, report)
        baselines = ranked([member for member in tried if member.loss < math.inf])
        parents = baselines or tried
        islands = [[parents[at % len(parents)]] for at in range(self.islands)]
        return _recorded(Archipelago(islands, baselines), tried, cached=0)

    def _children(
        self, before: Archipelago, islands: list[list[Member]], count: int, seeds: Sequence[int]
    ) -> tuple[list[int], list[Entry]]:
        """The children that behave in a new way, or are cheaper, and the island of each."""
        rng = random.Random(f"{self.seed} {len(before.history)}")
        breeder = DirectionBreeder(self.signals, rng, self.capacity)
        everyone = [member for island in islands for member in island]
        donors = [direction(member.rule) for member in (*everyone, *before.baselines)]
        paces = [Pace.of(island, self.places) for island in islands]
        costs: dict[str, Cost] = {
            fingerprint(m.rule, self.bytecode(m.rule)): m.rule.cost for m in everyone
        }
        homes, entries = [], []
        for number in range(before.evaluations, before.evaluations + count):
            home = number % len(islands)
            parent = min(rng.choices(islands[home], k=2), key=lambda member: member.fitness)
            rule, bytecode = breeder.child(direction(parent.rule), donors, f"rule {number}")
            key = fingerprint(rule, bytecode)
            if key not in costs or rule.cost < costs[key]:
                costs[key] = rule.cost
                homes.append(home)
                entries.append(
                    Entry(Member(number, rule, parent.rates), bytecode, seeds, paces[home])
                )
        return homes, entries

    def _migrated(self, archipelago: Archipelago) -> Archipelago:
        """Each island is offered the best of the one before it, in a ring."""
        islands, champions = archipelago.islands, archipelago.champions
        mixed = [
            ranked([*island, islands[at - 1][0]])[: self.places]
            for at, island in enumerate(islands)
        ]
        # Thinning keeps a few from each age, in case later ones suit only the tasks' own lengths.
        kept = champions if len(champions) < _MOST_CHAMPIONS else champions[::2]
        champions = [*kept, archipelago.members[0]]
        return Archipelago(mixed, archipelago.baselines, champions, archipelago.history)


def _compile(tasks: Sequence[Task], work: tuple[int, Entry]) -> None:
    at, entry = work
    tasks[at].attempt(entry.member.rule, entry.bytecode)


def _outcome(member: Member) -> str:
    return "stopped" if not member.losses else "trained" if member.loss < math.inf else "failed"


def _recorded(archipelago: Archipelago, tried: Sequence[Member], cached: int) -> Archipelago:
    """The islands, with one more generation in their history."""
    losses = [member.loss for member in archipelago.members]
    tally = Counter(map(_outcome, tried)) + Counter(cached=cached)
    history = archipelago.history
    archipelago.history = [*history, next_generation(history, min(losses), losses, tally)]
    return archipelago
