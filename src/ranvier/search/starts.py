"""The rules that a search starts from, and the signals that their children may read."""

from collections.abc import Sequence

from ranvier import checks, rules
from ranvier.search.bytecode import Capacity, assemble
from ranvier.search.directions import direction, rule_along
from ranvier.search.opcodes import SIZES
from ranvier.search.scoring import as_rules
from ranvier.search.task import Task
from ranvier.updates import Rule
from ranvier.updates.catalogue import CATALOGUE

# These lists fix what a seed gives, so they do not follow the catalogue as it grows.
_WHOLE_RULES = (
    "sgd", "adagrad", "rmsprop", "adam", "adamw", "radam", "rprop", "lion", "lamb", "adabelief",
    "signsgd", "lookahead",
)  # fmt: skip
_DIRECTIONS = ("soap", "muon", "adamw", "lamb", "lion", "rmsprop")
_SIGNALS = ("param", "step", "row", "column", "grad", "loss", "prev_loss", "pre", "post", "reward")

# The rate and the schedule come from outside, so a direction has no use for time or the loss.
_DIRECTION_SIGNALS = ("param", "grad", "pre", "post", "reward")

# Every starting rule is tried at each, so that none loses for its default. The likeliest go first.
_RATES = (0.01, 0.1, 0.003, 0.03, 0.3, 0.001, 1.0)


def _checked(start: object, tasks: Sequence[Task], shipped: Sequence[str]) -> list[Rule]:
    """The given rules, or else some shipped optimizers, or else the tasks' own local rules."""
    given: list[Rule]
    if start is not None:
        given = as_rules("start", start)
    elif tasks[0].offers(is_local=False):
        given = [*(CATALOGUE[name]() for name in shipped), rules.sgd(momentum=0.9)]
    else:
        given = tasks[0].local_rules
    if len({rule.is_local for rule in given}) != 1:
        raise checks.refuse("start", "some optimizers or some local rules, and not both", start)
    for rule in given:
        for task in tasks:
            task.check(rule)
    return given


def whole_rules(start: object, tasks: Sequence[Task]) -> list[rules.Rule]:
    """The first generation of a search for whole rules: each starting rule, at several rates."""
    given = _checked(start, tasks, _WHOLE_RULES)
    tunable = [rule for rule in given if "learning_rate" in rule.asks]
    retuned = [rule.replace(learning_rate=rate) for rate in _RATES for rule in tunable]
    # A rule with no rate of its own would be at the mercy of the composition's.
    own = [rule for rule in given if rule.learning_rate is not None or rule not in tunable]
    ordered = [*retuned, *own] if start is None else [*own, *retuned]
    return [*map(rules.Rule.of, dict.fromkeys(ordered))]


def directions(start: object, tasks: Sequence[Task]) -> list[rules.Rule]:
    """The first generation of a search on islands: each starting rule as rate times direction."""
    found = []
    for rule in _checked(start, tasks, _DIRECTIONS):
        rate = rule.learning_rate if "learning_rate" in rule.asks else 1.0
        found.append(rule_along(direction(rule), rule.name).replace(learning_rate=rate))
    return [*dict.fromkeys(found)]


def capacity_for(start: Sequence[Rule]) -> Capacity:
    """An interpreter with the usual operations on squares, on which each of some rules fits."""
    capacity = Capacity().knowing(SIZES[1])
    for rule in start:
        capacity = assemble(rule.formula, capacity).capacity
    return capacity


def signals(start: Sequence[Rule], tasks: Sequence[Task]) -> list[str]:
    """The signals that an edit of a whole rule may bring in."""
    offered = [task.offers(start[0].is_local) for task in tasks]
    return [name for name in _SIGNALS if all(name in each for each in offered)]


def direction_signals(start: Sequence[Rule], tasks: Sequence[Task]) -> list[str]:
    """The signals that an edit of a direction may bring in."""
    return [name for name in signals(start, tasks) if name in _DIRECTION_SIGNALS]
