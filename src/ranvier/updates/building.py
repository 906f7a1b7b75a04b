"""The parts that the rules which come with ranvier share. A setting is a number, or ``Varying``."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ranvier.updates.operations import SIGNALS
from ranvier.updates.rule import Rule
from ranvier.updates.shapes import FULL, lengths

Values = dict[str, Any]


def rule_of(
    name: str,
    formula: Callable[[SimpleNamespace], Values],
    learning_rate: float | None,
    state: Sequence[str] = (),
    squares: Mapping[str, int] | None = None,
    offset: str | None = None,
) -> Rule:
    """A rule whose settings decide its state. Its formula reads everything by attribute."""

    def function(**known: Any) -> Values:
        return formula(SimpleNamespace(**known))

    extents = dict.fromkeys(state, FULL) | dict(squares or {})
    arguments = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in SIGNALS | extents]
    function.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    shapes = {name: lengths(extent) for name, extent in extents.items()}
    return Rule(function, shapes, name=name, learning_rate=learning_rate, offset=offset)


def plus_decay(direction: Any, param: Any, weight_decay: Any) -> Any:
    """A direction with the gradient of weight decay."""
    return direction + weight_decay * param if weight_decay else direction


def shrunk(now: SimpleNamespace, weight_decay: Any) -> Any:
    """The parameter after decoupled weight decay."""
    return now.param * (1 - now.learning_rate * weight_decay) if weight_decay else now.param


def average(old: Any, new: Any, beta: Any) -> Any:
    """A moving average after one more value."""
    return beta * old + (1 - beta) * new


def warmed_up(beta: Any, step: Any) -> Any:
    """``1 - beta**step``, without cancellation in the first steps."""
    log = math.log if isinstance(beta, float) else np.log
    return -np.expm1(step * log(beta)) if beta else 1.0
