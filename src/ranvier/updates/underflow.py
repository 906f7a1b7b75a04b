"""Whether a rule can tell a number that has all but decayed from zero."""

from ranvier.updates.formula import Formula
from ranvier.updates.operations import CONSTANT, POSITIONS, READ

# The operands at which an operation jumps, or grows without bound, as they come to zero.
_STEEP = {"sign": 0, "floor": 0, "log": 0, "power": 0, "where": 0, "divide": 1}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_SCHEDULED = ("step", "learning_rate", *POSITIONS)

# A constant of this size hides even the root of a subnormal number in float32.
_LEAST_EPSILON = 1e-16


def ignores_underflow(formula: Formula) -> bool:
    """Whether an update is as good as the same if subnormal results are rounded to zero.

    Adam's is, since it divides by a sum with an epsilon. Lion's is not: the sign of the smallest
    momentum still moves a weight by a whole step.
    """
    terms = formula.terms
    may_fade: list[bool] = []
    for op, args, value in terms:
        if op in _STEEP and may_fade[args[_STEEP[op]]]:
            return False
        constants = (terms[arg].value for arg in args if terms[arg].op == CONSTANT)
        has_epsilon = any(abs(constant) >= _LEAST_EPSILON for constant in constants)
        fades = value not in _SCHEDULED if op == READ else any(may_fade[arg] for arg in args)
        if op in _COMPARISONS and fades and not has_epsilon:
            return False
        may_fade.append(fades and not (has_epsilon and op in ("add", "subtract", *_COMPARISONS)))
    return True
