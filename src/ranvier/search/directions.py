"""The direction of a rule: what its learning rate multiplies, before it is taken from the weights.

A direction is a formula whose first output is that tensor, and which never reads the rate.
"""

import functools
from collections.abc import Iterable
from typing import Any

from ranvier import rules
from ranvier.errors import SettingError
from ranvier.search.draft import Tidy
from ranvier.updates import Rule
from ranvier.updates.formula import Builder, Formula
from ranvier.updates.operations import READ

RATE = "learning_rate"


class _Signs(Tidy):
    """Moves negations outwards, where most of them cancel."""

    def add(self, op: str, args: Iterable[int] = (), value: Any = None) -> int:
        args = tuple(args)
        terms = [self.terms[arg] for arg in args]
        negated = [at for at, term in enumerate(terms) if term.op == "negative"]
        if negated and op in ("multiply", "divide"):
            bare = [term.args[0] if at == negated[0] else args[at] for at, term in enumerate(terms)]
            return self.add("negative", [self.add(op, bare)])
        if negated[:1] == [0] and op in ("add", "subtract"):
            opposite = "subtract" if op == "add" else "add"
            return self.add("negative", [self.add(opposite, (terms[0].args[0], args[1]))])
        if op == "negative" and terms[0].op == "subtract":
            return self.add("subtract", terms[0].args[::-1])
        return super().add(op, args, value)


def direction_of(formula: Formula) -> Formula | None:
    """The direction of a rule, or None if its step is not in proportion to its rate.

    A rule that has no rate counts as one whose rate is 1. Terms in the square of the rate, such as
    weight decay that comes after the step, are left out.
    """
    if formula.offset is not None:
        return None
    builder = _Signs(formula.shapes)
    zero, param = builder.constant(0), builder.read("param")
    # Each term is split as base + rate * slope.
    bases: list[int] = []
    slopes: list[int] = []
    for op, args, value in formula.terms:
        is_rate = op == READ and value == RATE
        parts = [(bases[arg], slopes[arg]) for arg in args]
        slope = builder.constant(1) if is_rate else _slope(builder, op, parts)
        if slope is None:
            return None
        bases.append(zero if is_rate else _base(builder, op, [base for base, _ in parts], value))
        slopes.append(slope)
    weights, *state = formula.outputs
    if RATE not in formula.reads:
        found = builder.add("subtract", (param, bases[weights]))
    elif bases[weights] == param and all(slopes[at] == zero for at in state):
        found = builder.add("negative", [slopes[weights]])
    else:
        return None
    outputs = (found, *(bases[at] for at in state))
    return builder.finish(dict(zip(formula.names, outputs, strict=True)))


@functools.lru_cache(1024)
def direction(rule: Rule) -> Formula:
    """The direction of a rule, which must have one."""
    if (found := direction_of(rule.formula)) is None:
        raise SettingError(
            f"{rule!r} cannot start a search on islands, as its step is not its learning rate "
            "times a direction; leave it out, or choose strategy='evolution'"
        )
    return found


def _base(builder: Builder, op: str, args: list[int], value: object) -> int:
    """A term at a rate of zero."""
    zero = builder.constant(0)
    if (op == "multiply" and zero in args) or (op == "divide" and args[0] == zero):
        return zero
    if op == "subtract" and args[0] == zero:
        return builder.add("negative", args[1:])
    return builder.add(op, args, value)


def _slope(builder: Builder, op: str, parts: list[tuple[int, int]]) -> int | None:
    """What the rate multiplies in a term, or None if the term is not linear in the rate."""
    zero = builder.constant(0)
    varying = [at for at, (_, slope) in enumerate(parts) if slope != zero]
    if not varying:
        return zero
    if op in ("add", "subtract", "negative"):
        return _base(builder, op, [slope for _, slope in parts], None)
    if op == "multiply":
        (left, left_slope), (right, right_slope) = parts
        products = ([left_slope, right], [left, right_slope])
        return builder.add("add", [_base(builder, op, pair, None) for pair in products])
    if op == "divide" and varying == [0]:
        return builder.add(op, (parts[0][1], parts[1][0]))
    return None


def rule_along(direction: Formula, name: str) -> rules.Rule:
    """The rule that takes ``learning_rate * direction`` from the weights."""
    builder, positions = Builder(direction.shapes), list[int]()
    for op, args, value in direction.terms:
        positions.append(builder.add(op, map(positions.__getitem__, args), value))
    outputs = dict(zip(direction.names, map(positions.__getitem__, direction.outputs), strict=True))
    step = builder.add("multiply", (builder.read(RATE), outputs["param"]))
    outputs["param"] = builder.add("subtract", (builder.read("param"), step))
    return rules.Rule.from_formula(builder.finish(outputs), name=name)
