"""What a rule lets decay towards zero, and whether it can tell the remains from zero."""

from ranvier.updates.formula import Formula, Term
from ranvier.updates.operations import CONSTANT, POSITIONS, READ, SCHEDULE_SIGNALS

# The operands at which an operation jumps, or grows without bound, as they come to zero.
_STEEP = {"sign": 0, "floor": 0, "log": 0, "power": 0, "where": 0, "divide": 1}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_HIDING = ("add", "subtract", *_COMPARISONS)
_SCHEDULED = ("step", "learning_rate", *POSITIONS, *SCHEDULE_SIGNALS)

# A constant of this size hides even the root of a subnormal number in float32.
_LEAST_EPSILON = 1e-16


def fading_outputs(formula: Formula) -> tuple[str, ...]:
    """The names of what a rule may let decay: its state, and a parameter that it scales."""
    param, following = Term(READ, value="param"), formula.terms[formula.outputs[0]]
    readers = [term for term in formula.terms if param in map(formula.terms.__getitem__, term.args)]
    is_only_moved = readers == [following] and following.op in ("add", "subtract")
    return formula.state if is_only_moved else formula.names


def ignores_underflow(formula: Formula) -> bool:
    """Whether an update is as good as the same if subnormal results are rounded to zero.

    Adam's is, since it divides by a sum with an epsilon. Lion's is not: the sign of the smallest
    momentum still moves a weight by a whole step.
    """
    fading, epsilons = set[int](), set[int]()
    for position, (op, args, value) in enumerate(formula.terms):
        if op == CONSTANT and abs(value) >= _LEAST_EPSILON:
            epsilons.add(position)
        elif op == READ and (value in formula.state or value not in _SCHEDULED):
            fading.add(position)
        elif not fading.isdisjoint(args) and (op not in _HIDING or epsilons.isdisjoint(args)):
            if op in _COMPARISONS or (op in _STEEP and args[_STEEP[op]] in fading):
                return False
            fading.add(position)
    return True
