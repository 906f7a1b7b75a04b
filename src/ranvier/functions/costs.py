"""What a control signal costs, and which parameters of a function a signal acts on by default."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from enum import IntFlag
from typing import Any, Self

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Scope
from ranvier.functions.base import Function
from ranvier.functions.combination import LinearCombination, Reduce
from ranvier.functions.custom import UserDefinedFunction, as_function
from ranvier.functions.integrators import SimpleIntegrator
from ranvier.functions.options import Option
from ranvier.functions.stateful import StatefulFunction, StateVariable
from ranvier.functions.transfer import Exponential, Linear
from ranvier.ir import Node, Operand

__all__ = ["CostFunctions", "TransferWithCosts"]


def parameter_in_role(function: Function | None, role: str | None) -> str | None:
    """The name of a function's ``MULTIPLICATIVE`` or ``ADDITIVE`` parameter, if it has one."""
    if function is None or role not in (kw.MULTIPLICATIVE, kw.ADDITIVE):
        return None
    if isinstance(function, UserDefinedFunction):
        return vars(function).get(role)
    return function._aliases().get(role)


class CostFunctions(IntFlag):
    """The costs that count: of a signal's size, of its change, and of its total over time."""

    NONE = DEFAULTS = 0
    INTENSITY = 1
    ADJUSTMENT = 2
    DURATION = 4
    ALL = 7


def _as_costs(what: str, value: Any) -> CostFunctions:
    several = value if isinstance(value, list | tuple) else [value]
    for each in several:
        if (
            isinstance(each, bool)
            or not isinstance(each, int)
            or not 0 <= each <= CostFunctions.ALL
        ):
            raise checks.refuse(what, "one of CostFunctions, or several", value)
    return CostFunctions(functools.reduce(operator.or_, several, 0))


class _Part(Option[Any]):
    """A function that is part of another."""

    def __init__(self, default: type[Function]) -> None:
        super().__init__(default, as_function)

    def __set__(self, function: Any, value: object) -> None:
        super().__set__(function, value)
        vars(function)[self._name] = vars(function)[self._name].owned_by(function)


class TransferWithCosts(StatefulFunction):
    """Turns a control signal's allocation into its intensity, and computes what that costs.

    The result is ``intensity = transfer_fct(x)``. The costs are kept as ``intensity_cost``,
    ``adjustment_cost``, ``duration_cost`` and ``combined_costs``.

    Args:
        transfer_fct: Gives the intensity.
        enabled_cost_functions: Which costs are computed: a member of ``CostFunctions``, or a list.
        intensity_cost_fct: The cost of the intensity.
        adjustment_cost_fct: The cost of the size of its change since the last execution.
        duration_cost_fct: An integrator of the intensity, whose result is a cost.
        combine_costs_fct: Takes a row for each enabled cost. By default it adds them up.
    """

    transfer_fct = _Part(Linear)
    enabled_cost_functions = Option(CostFunctions.NONE, _as_costs)
    intensity_cost_fct = _Part(Exponential)
    adjustment_cost_fct = _Part(Linear)
    duration_cost_fct = _Part(SimpleIntegrator)
    combine_costs_fct = _Part(LinearCombination)

    intensity = StateVariable()
    intensity_cost = StateVariable()
    adjustment_cost = StateVariable()
    duration_cost = StateVariable()
    combined_costs = StateVariable()

    def step(self, x: Node, scope: Scope) -> Operand:
        """The intensity."""
        intensity = self.transfer_fct.apply(x, scope)
        self.charge(intensity, scope.state(self, "intensity"), scope)
        return scope.set_state(self, "intensity", intensity)

    def charge(self, intensity: Node, previous: Node, scope: Scope) -> None:
        """Compute the enabled costs, and keep them as state.

        Args:
            intensity: The present intensity.
            previous: The one before.
            scope: Where the costs are written.
        """
        costs = []
        for kind, name, x in (
            (CostFunctions.INTENSITY, "intensity_cost", intensity),
            (CostFunctions.ADJUSTMENT, "adjustment_cost", abs(intensity - previous)),
            (CostFunctions.DURATION, "duration_cost", intensity),
        ):
            if kind in self.enabled_cost_functions:
                (cost,) = getattr(self, f"{name}_fct").apply_to_ports([x.ravel()], scope.at(kind))
                costs.append(scope.set_state(self, name, cost).ravel())
        if not costs:
            return
        if isinstance(self.combine_costs_fct, Reduce):  # It merges units, where others merge rows.
            combined = self.combine_costs_fct.apply_to_ports(list(ir.stack(costs).T), scope)
        else:
            combined = self.combine_costs_fct.apply_to_ports(costs, scope)
        scope.set_state(self, "combined_costs", ir.concatenate(combined))

    def assign_costs(self, costs: object) -> CostFunctions:
        """Enable some ``costs`` and no others. Returns those that are then enabled."""
        self.enabled_cost_functions = enabled = _as_costs("costs", costs)
        return enabled

    def enable_costs(self, costs: object) -> CostFunctions:
        """Enable some more ``costs``. Returns all that are then enabled."""
        return self.assign_costs(self.enabled_cost_functions | _as_costs("costs", costs))

    def disable_costs(self, costs: object) -> CostFunctions:
        """Disable some ``costs``. Returns those that are still enabled."""
        return self.assign_costs(self.enabled_cost_functions & ~_as_costs("costs", costs))

    def parts(self) -> Iterator[Function]:
        """Itself and its five functions."""
        yield self
        for part in self._inner().values():
            yield from part.parts()

    def _inner(self) -> dict[str, Function]:
        return {name: getattr(self, name) for name in self.settings if name.endswith("_fct")}

    def _copy(self) -> Self:
        twin = super()._copy()
        vars(twin).update({name: part.owned_by(twin) for name, part in self._inner().items()})
        return twin
