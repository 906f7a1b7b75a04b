"""What device effects share: a gradient that passes straight through, and random draws."""

from typing import Any, ClassVar, Literal, NamedTuple

from ranvier import checks, ir
from ranvier.component import Scope, Setting
from ranvier.functions.base import Function, choice
from ranvier.functions.traced import formula_of
from ranvier.ir import Node

TRAINING, EVALUATION = "training", "evaluation"
SWITCH = (True, False, TRAINING, EVALUATION)
"""What ``enabled`` can be."""


def straight_through(value: Node, x: Node) -> Node:
    """The value, whose gradient goes to ``x`` unchanged."""
    if not isinstance(value, Node):
        raise checks.refuse("the result of an effect", "computed from its input", value)
    return ir.custom_gradient(value, [x], lambda gradient, *_: [gradient])


def is_on(enabled: bool | str, is_learning: bool) -> bool:
    """Whether a switch is on, while learning or while not."""
    return enabled is True or enabled == (TRAINING if is_learning else EVALUATION)


class Effect(Function):
    """The base of hardware effects: functions whose gradient passes straight through."""

    def apply(self, x: Node, scope: Scope) -> Node:
        """The formula's result."""
        return straight_through(super().apply(ir.stop_gradient(x), scope), x)


class Draw(NamedTuple):
    """Declares a tensor of random numbers that a ``RandomEffect`` gets, one for each element.

    Args:
        distribution: "normal" for the standard normal, or "uniform" for the range from 0 to 1.
        is_lasting: Whether the numbers change only while learning. Otherwise each use draws anew.
    """

    distribution: Literal["normal", "uniform"]
    is_lasting: bool = False


class RandomEffect(Effect):
    """An effect whose formula takes, after the variable, one tensor for each of its ``draws``.

    Args:
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
        base_seed: With this, ``seed`` holds in a composition of this seed, and moves by as much as
            the composition's seed differs from it.
        enabled: When it acts: True, False, "training" or "evaluation".
        acts_on_gradient: Whether the effect is applied to the gradient too, with draws of its own.
    """

    draws: ClassVar[tuple[Draw, ...]]

    seed = Setting(checks.seed)
    base_seed = Setting(checks.seed)
    enabled = choice(*SWITCH)
    acts_on_gradient = Setting(checks.flag)
    settings = {"seed": None, "base_seed": None, "enabled": True, "acts_on_gradient": False}  # noqa: RUF012

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({**self.settings, **state})  # An older pickle may lack a setting.

    def when_off(self, x: Node, **parameters: Any) -> Node:
        """The result for ``x`` and some ``parameters`` while the effect is switched off."""
        return x

    def apply(self, x: Node, scope: Scope) -> Node:
        """The formula's result, with fresh draws."""
        value = self._value(ir.stop_gradient(x), scope)
        if not self.acts_on_gradient:
            return straight_through(value, x)
        return ir.custom_gradient(
            value, [x], lambda gradient, *_: [self._value(gradient, scope.at(-1))]
        )

    def _value(self, x: Node, scope: Scope) -> Node:
        parameters = scope.parameters(self)
        if not is_on(self.enabled, scope.is_learning):
            return self.when_off(x, **parameters)
        drawn = []
        seed: Any = self.seed
        if seed is not None and self.base_seed is not None:
            seed = scope.seed + (seed - self.base_seed)
        for number, draw in enumerate(self.draws):
            lasts = draw.is_lasting and not scope.is_learning
            key = scope.lasting_key(seed) if lasts else scope.key(seed)
            sample = getattr(ir.random, draw.distribution)
            drawn.append(sample(ir.random.fold(key, number), x.shape))
        return ir.as_node(formula_of(self.formula, x, *drawn, **parameters))
