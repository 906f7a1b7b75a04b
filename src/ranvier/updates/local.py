"""Rules that change a weight by the activity at its two ends, with no gradient.

``pre`` is a column of the sender's activity and ``post`` a row of the receiver's, so ``pre * post``
has the shape of the matrix. Give one as a projection's ``learning_rule``.
"""

import numpy as np

from ranvier import checks
from ranvier.functions.learning import Hebbian, LearningFunction
from ranvier.ir import Array
from ranvier.updates.rule import Rule
from ranvier.updates.settings import Setting, setting

Update = dict[str, Array]


def hebbian(learning_rate: float | None = None, *, hollow: bool = False) -> Rule:
    """Hebbian learning: each weight grows by ``rate * pre * post``.

    Args:
        learning_rate: The rate, or None for the composition's.
        hollow: Whether to leave the diagonal alone, as a recurrent layer wants.
    """

    def plain(param: Array, pre: Array, post: Array, learning_rate: Array) -> Update:
        return {"param": param + learning_rate * pre * post}

    def off_diagonal(
        param: Array, pre: Array, post: Array, learning_rate: Array, row: Array, column: Array
    ) -> Update:
        grown = plain(param, pre, post, learning_rate)["param"]
        return {"param": np.where(row == column, param, grown)}

    is_hollow = checks.flag("hollow of hebbian()", hollow)
    return Rule(off_diagonal if is_hollow else plain, name="hebbian", learning_rate=learning_rate)


def oja(learning_rate: float | None = None) -> Rule:
    """Oja's rule (1982), by which a linear unit finds the first principal component.

    Each weight grows by ``rate * post * (pre - post * w)``.

    Args:
        learning_rate: The rate, or None for the composition's.
    """

    def update(param: Array, pre: Array, post: Array, learning_rate: Array) -> Update:
        return {"param": param + learning_rate * post * (pre - post * param)}

    return Rule(update, name="oja", learning_rate=learning_rate)


def bcm(learning_rate: float | None = None, time_constant: Setting = 100.0) -> Rule:
    """The BCM rule (Bienenstock, Cooper and Munro, 1982): Hebbian, with a sliding threshold.

    Each weight grows by ``rate * pre * post * (post - threshold)``.

    Args:
        learning_rate: The rate, or None for the composition's.
        time_constant: The number of trials over which the threshold follows ``post**2``, from zero.
    """
    share = 1 / setting("time_constant of bcm()", time_constant, 1)

    def update(
        param: Array, pre: Array, post: Array, learning_rate: Array, threshold: Array
    ) -> Update:
        return {
            "param": param + learning_rate * pre * post * (post - threshold),
            "threshold": threshold + share * (post * post - threshold),
        }

    return Rule(update, ["threshold"], name="bcm", learning_rate=learning_rate)


def kohonen(
    learning_rate: float | None = None,
    radius: Setting = 1.0,
    *,
    map_width: int | None = None,
    half_life: Setting | None = None,
) -> Rule:
    """A self-organising map (Kohonen, 1982): each weight grows by ``rate * nearness * (pre - w)``.

    The unit whose weights are closest to the input wins, and nearness to it falls as a Gaussian.

    Args:
        learning_rate: The rate, or None for the composition's.
        radius: The standard deviation of that Gaussian, in units of the map.
        map_width: The number of units in each row of a two-dimensional map. None puts all in a
            line.
        half_life: The number of trials in which the rate and the radius halve. None keeps them
            fixed.
    """
    reach = setting("radius of kohonen()", radius, 1e-6)
    width = None if map_width is None else checks.whole("map_width of kohonen()", map_width)
    life = None if half_life is None else setting("half_life of kohonen()", half_life, 1e-6)

    def place(unit: Array) -> tuple[Array, ...]:
        if width is None:
            return (unit,)
        line = np.floor((unit + 0.5) / width)
        return line, unit - line * width

    def update(
        param: Array, pre: Array, learning_rate: Array, column: Array, step: Array
    ) -> Update:
        gap = pre - param
        distance = (gap * gap).sum(axis=0, keepdims=True)
        winner = np.argmin(distance, axis=1, keepdims=True)
        apart = sum((own - won) ** 2 for own, won in zip(place(column), place(winner), strict=True))
        # The floor keeps the radius from reaching zero, where the winner's nearness is 0 / 0.
        shrunk = 1.0 if life is None else np.maximum(np.exp2((1 - step) / life), 1e-9)
        nearness = np.exp(apart * (-0.5 / (reach * shrunk) ** 2))
        return {"param": param + learning_rate * shrunk * nearness * gap}

    return Rule(update, name="kohonen", learning_rate=learning_rate)


def reward_hebbian(learning_rate: float | None = None, trace_decay: Setting = 0.0) -> Rule:
    """Reward-modulated Hebbian learning: each weight grows by ``rate * reward * trace``.

    Args:
        learning_rate: The rate, or None for the composition's.
        trace_decay: The share of the eligibility trace that is kept, as in ``trace = trace_decay *
            trace + pre * post``.
    """
    decay = setting("trace_decay of reward_hebbian()", trace_decay, 0, 1)

    def update(
        param: Array, pre: Array, post: Array, reward: Array, learning_rate: Array, trace: Array
    ) -> Update:
        trace = decay * trace + pre * post
        return {"param": param + learning_rate * reward * trace, "trace": trace}

    return Rule(update, ["trace"], name="reward_hebbian", learning_rate=learning_rate)


BY_SIGNAL = "learning signal"


def by_signal() -> Rule:
    """The rule of a projection that a ``LearningMechanism`` changes, whose signal is ``post``."""

    def update(param: Array, post: Array, learning_rate: Array) -> Update:
        return {"param": param + learning_rate * post}

    return Rule(update, name=BY_SIGNAL)


def rule_like(what: str, function: LearningFunction) -> Rule:
    """The rule that does to a recurrent projection what a learning function gives."""
    if not isinstance(function, Hebbian):
        wanted = f"Hebbian or a rule; {function!r} is for add_linear_learning_pathway()"
        raise checks.refuse(what, wanted, function)
    rate = function.declared.get("learning_rate")
    return hebbian(
        None if rate is None else checks.number(f"the rate of {what}", rate), hollow=True
    )


LOCAL_RULES = {rule.__name__: rule for rule in (hebbian, oja, bcm, kohonen, reward_hebbian)}
