"""Functions that pick units out of their variable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Scope
from ranvier.functions import options
from ranvier.functions.base import split
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.functions.normalizing import drawn_unit, first_peak
from ranvier.functions.reshaping import Reshaping
from ranvier.ir import Node

__all__ = ["OneHot"]


class _Choice(NamedTuple):
    direction: str = kw.MAX
    abs_val: bool = False
    indicator: bool = False
    tie: str = kw.ALL


_SHORTHANDS = {
    kw.MAX_VAL: _Choice(),
    kw.MAX_ABS_VAL: _Choice(abs_val=True),
    kw.MAX_INDICATOR: _Choice(indicator=True),
    kw.MAX_ABS_INDICATOR: _Choice(abs_val=True, indicator=True),
    kw.MIN_VAL: _Choice(kw.MIN),
    kw.MIN_ABS_VAL: _Choice(kw.MIN, abs_val=True),
    kw.MIN_INDICATOR: _Choice(kw.MIN, indicator=True),
    kw.MIN_ABS_INDICATOR: _Choice(kw.MIN, abs_val=True, indicator=True),
    kw.ARG_MAX: _Choice(tie=kw.FIRST),
    kw.ARG_MAX_ABS: _Choice(abs_val=True, tie=kw.FIRST),
    kw.ARG_MAX_INDICATOR: _Choice(indicator=True, tie=kw.FIRST),
    kw.ARG_MAX_ABS_INDICATOR: _Choice(abs_val=True, indicator=True, tie=kw.FIRST),
    kw.ARG_MIN: _Choice(kw.MIN, tie=kw.FIRST),
    kw.ARG_MIN_ABS: _Choice(kw.MIN, abs_val=True, tie=kw.FIRST),
    kw.ARG_MIN_INDICATOR: _Choice(kw.MIN, indicator=True, tie=kw.FIRST),
    kw.ARG_MIN_ABS_INDICATOR: _Choice(kw.MIN, abs_val=True, indicator=True, tie=kw.FIRST),
}
_DRAWING = (kw.PROB, kw.PROB_INDICATOR)


class OneHot(Reshaping):
    """Keeps the largest or the smallest unit over all ports, and sets the others to zero.

    Examples:
        >>> OneHot(indicator=True)([1.0, 3.0, 2.0])
        array([0., 1., 0.])

    Args:
        mode: ``DETERMINISTIC`` follows the next four arguments. A keyword such as ``MAX_VAL`` or
            ``ARG_MIN_ABS`` stands for the first three, and those with ``ARG`` give a tie to the
            first. With ``PROB`` or ``PROB_INDICATOR`` there are two ports, and a unit of the first
            is drawn by the probabilities in the second.
        direction: ``MAX`` or ``MIN``.
        abs_val: Whether the units are taken without their signs, in the result too.
        indicator: Whether the chosen unit becomes 1.
        tie: Which of several equal units is kept: ``ALL``, the ``FIRST``, the ``LAST`` or a
            ``RANDOM`` one.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    mode = options.one_of(kw.DETERMINISTIC, *_DRAWING, *_SHORTHANDS)
    direction = options.one_of(kw.MAX, kw.MIN)
    abs_val = options.flag(False)
    indicator = options.flag(False)
    tie = options.one_of(kw.ALL, kw.FIRST, kw.LAST, kw.RANDOM)
    seed = options.own_seed()
    _has_slopes = True

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """An item for each port, or one item if a unit is drawn."""
        choice, key = self._choice(), scope.key(self.seed)
        if self.mode in _DRAWING:
            x, probabilities = self._pair(ports, "the values and their probabilities")
            wins = drawn_unit(probabilities, key)
            return [ir.where(wins, x if self.mode == kw.PROB else 1.0, 0.0)]
        x = ir.concatenate(ports)
        x = abs(x) if choice.abs_val else x
        wins = x == (x.max() if choice.direction == kw.MAX else x.min())
        if choice.tie == kw.RANDOM:
            wins = drawn_unit(ir.cast(wins, ir.Kind.FLOAT), key)
        elif choice.tie != kw.ALL:
            ranks = np.arange(x.size, 0, -1) if choice.tie == kw.FIRST else np.arange(x.size) + 1
            wins = wins & first_peak(ir.where(wins, ranks, 0))
        kept = ir.where(wins, 1.0 if choice.indicator else x, 0.0)
        return split(kept, (port.size for port in ports))

    def _choice(self) -> _Choice:
        own = _Choice(self.direction, self.abs_val, self.indicator, self.tie)
        if self.mode == kw.DETERMINISTIC:
            return own
        if (own if self.mode in _DRAWING else own._replace(tie=kw.ALL)) != _Choice():
            raise FunctionError(
                f"the mode {self.mode!r} of {self!r} already says which unit is chosen; leave out "
                "the other options, or the mode"
            )
        choice = _SHORTHANDS.get(self.mode, own)
        return choice if self.tie == kw.ALL else choice._replace(tie=self.tie)

    def _check_arguments(self) -> None:
        self._choice()
        super()._check_arguments()

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        y = super()._apply_alone(x, scope)
        if isinstance(x, Node) and isinstance(y, Node) and self.mode not in _DRAWING:
            return y.reshape(x.shape)
        return y
