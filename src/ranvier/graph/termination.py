"""When a transfer mechanism has finished: a measure of its value, compared with a threshold."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Scope, Slot, evaluate
from ranvier.functions.base import Function, choice
from ranvier.functions.custom import UserDefinedFunction, as_function
from ranvier.functions.transfer import first_peak
from ranvier.graph.clock import Flag, negation
from ranvier.graph.conditions import TimeScale
from ranvier.graph.resetting import Stateful
from ranvier.graph.transfer_parameters import TerminationThreshold
from ranvier.ir import Array, Node

THRESHOLD = kw.TERMINATION_THRESHOLD
PREVIOUS, COUNTED = "previous value", "executions in the span"
"""The slots of the value before the latest execution, and of the count for a ``TimeScale``."""

CHANGE, OF_VALUE, OF_PAIR = "change", "function of the value", "function of two values"

_SPANS = tuple(scale.name for scale in TimeScale)
_COMPARISONS: dict[str, Callable[[Node, Any], Any]] = {
    kw.LESS_THAN: operator.lt,
    kw.LESS_THAN_OR_EQUAL: operator.le,
    kw.GREATER_THAN: operator.gt,
    kw.GREATER_THAN_OR_EQUAL: operator.ge,
    kw.EQUAL: operator.eq,
    kw.NOT_EQUAL: operator.ne,
}


def max_vs_next(x: Any) -> Any:
    """How far the largest unit of the vector ``x`` is above the second largest."""
    if not isinstance(x, Node):
        return float(np.diff(np.sort(np.ravel(x))[-2:]).item())
    return x.max() - ir.where(first_peak(x), x.min(), x).max()


def max_vs_avg(x: Any) -> Any:
    """How far the largest unit of the vector ``x`` is above the mean of the others."""
    peak = np.max(x)
    return peak - (np.sum(x) - peak) / max(np.size(x) - 1, 1)


_MEASURES: dict[str, Callable[[Any], Any]] = {
    kw.MAX: max,
    kw.MIN: min,
    kw.SUM: sum,
    kw.MAX_VS_NEXT: max_vs_next,
    kw.MAX_VS_AVG: max_vs_avg,
}
"""Measures that are kept by name. Python's own functions among them cannot be traced."""


def _takes_pair(measure: Any, width: int) -> bool:
    """Whether a measure compares the value with the one before, or else takes the value alone."""
    try:
        if isinstance(measure, Function) and not isinstance(measure, UserDefinedFunction):
            measure.apply_to_ports([ir.placeholder(ir.Type((width,)))], Scope())
        else:
            with np.errstate(all="ignore"):
                measure(np.zeros(2))
    except (TypeError, ValueError, IndexError):
        return True
    return False


class Terminating(Stateful):
    """The part of a transfer mechanism that decides when its integration has finished."""

    termination_threshold = TerminationThreshold()
    termination_comparison_op = choice(*_COMPARISONS)
    _criterion = choice(CHANGE, OF_VALUE, OF_PAIR, *_MEASURES, *_SPANS)
    _measure: Function | None = None

    @property
    def may_integrate(self) -> bool:
        """Whether any context, call or member of a sweep can have it in ``integrator_mode``."""
        raise NotImplementedError

    def integrates(self, scope: Scope) -> Flag:
        """Whether it is in ``integrator_mode`` in ``scope``: a bool, unless contexts can differ."""
        raise NotImplementedError

    @property
    def measures_change(self) -> bool:
        """Whether its measure is the default one, the largest change of any unit."""
        return bool(self._criterion == CHANGE)

    @property
    def termination_measure(self) -> Any:
        """What is compared with the threshold. None stands for the largest change of any unit."""
        if self._criterion in _SPANS:
            return TimeScale[self._criterion]
        return _MEASURES.get(self._criterion, self._measure)

    @termination_measure.setter
    def termination_measure(self, measure: Any) -> None:
        names = [name for name, known in _MEASURES.items() if known is measure]
        function = None
        if isinstance(measure, TimeScale):
            criterion = measure.name
            self.termination_comparison_op = kw.GREATER_THAN_OR_EQUAL
        elif measure is None or names:
            criterion = names[0] if names else CHANGE
        else:
            function = as_function(f"termination_measure of {self!r}", measure).owned_by(self)
            is_pair = _takes_pair(
                function if isinstance(measure, type) else measure, sum(self.widths)
            )
            criterion = OF_PAIR if is_pair else OF_VALUE
        self._criterion, self._measure = criterion, function

    def use_of_measure(self) -> tuple[str, list[ir.Shape]]:
        """The method by which a function that is its measure is applied, and to what shapes."""
        width, is_pair = sum(self.widths), self._criterion == OF_PAIR
        if isinstance(self._measure, UserDefinedFunction):
            return "apply", [(2, width) if is_pair else (width,)]
        return "apply_to_ports", [(width,)] * (1 + is_pair)

    def _measured(self, scope: Scope) -> Node:
        if self._criterion in _SPANS:
            return scope.read(Slot(self, COUNTED))
        value = ir.concatenate(scope.read(slot) for slot in self.slots(kw.VALUE))
        if self._criterion in (kw.MAX, kw.MIN, kw.SUM):
            return ir.as_node(getattr(value, self._criterion)())
        if self._criterion in _MEASURES:
            return ir.as_node(_MEASURES[self._criterion](value))
        items = [value]
        if self._criterion != OF_VALUE:
            before = (scope.read(Slot(self, PREVIOUS, i)) for i in range(len(self.widths)))
            items.append(ir.concatenate(before))
        if self._measure is None:
            return abs(items[0] - items[1]).max()
        if isinstance(self._measure, UserDefinedFunction):
            return self._measure.apply(ir.stack(items) if items[1:] else value, scope)
        return ir.concatenate(self._measure.apply_to_ports(items, scope))

    @property
    def termination_measure_value(self) -> Array:
        """The measure as it now is, in the context most recently used."""
        found = evaluate(lambda scope, _: [self._measured(scope)], self.state_in(), seed=0)[0][0]
        return np.array(found).squeeze()

    @property
    def may_be_unfinished(self) -> bool:
        """Whether it can both integrate and have a ``termination_threshold``."""
        return self.may_integrate and THRESHOLD in self.declared

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Execute once, and keep what its measure needs."""
        if self.may_be_unfinished and self._criterion in (CHANGE, OF_PAIR):
            self.write(scope, PREVIOUS, [*map(scope.read, self.slots(kw.VALUE))])
        if self.may_be_unfinished and self._criterion in _SPANS:
            scope.write(Slot(self, COUNTED), scope.read(Slot(self, COUNTED)) + 1)
        super().fire(variable, scope)

    def begin_span(self, scale: str, scope: Scope, flag: Flag = True) -> None:
        """Count from zero, if its measure is the number of executions in such a span."""
        if scale == self._criterion and self.may_be_unfinished:
            scope.write_if(flag, Slot(self, COUNTED), ir.constant(0.0))

    def has_finished(self, scope: Scope) -> Flag:
        """Whether the measure, or any element of it, compares with the threshold as it should."""
        if not self.may_be_unfinished:
            return True
        threshold = ir.as_node(scope.parameter(self, THRESHOLD))
        is_met = _COMPARISONS[self.termination_comparison_op](self._measured(scope), threshold)
        is_unbounded = (threshold == np.inf).all() | negation(self.integrates(scope))
        flag: Node = is_met.any() | is_unbounded
        return flag

    def type_of(self, slot: Slot) -> ir.Type:
        """The count is one number, and the earlier value is as wide as the value."""
        if slot.name == PREVIOUS:
            return ir.Type((self.widths[slot.item],))
        return ir.Type() if slot.name == COUNTED else super().type_of(slot)

    def functions(self) -> Iterator[Function]:
        """The functions that make its value, and any that measures it."""
        yield from super().functions()
        if self._measure is not None:
            yield from self._measure.parts()
