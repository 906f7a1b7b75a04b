"""Recurrent layers whose units compete: leaky competing accumulators, and k-winners-take-all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import warn
from ranvier.component import Handle, Parameter, Scope, Setting, Slot
from ranvier.errors import ComponentError, SettingError
from ranvier.functions.integrating import Synonym
from ranvier.functions.integrators import LeakyCompetingIntegrator
from ranvier.functions.transfer import Logistic
from ranvier.graph.autoassociation import AUTO, Part
from ranvier.graph.finishing import EXECUTIONS
from ranvier.graph.recurrent import RecurrentTransferMechanism
from ranvier.graph.termination import THRESHOLD, max_vs_avg, max_vs_next
from ranvier.ir import Array, Node

__all__ = ["KWTAError", "KWTAMechanism", "LCAError", "LCAMechanism", "max_vs_avg", "max_vs_next"]

KWTAError = LCAError = ComponentError

_CRITERIA: dict[str, tuple[object, str]] = {
    kw.VALUE: (max, kw.GREATER_THAN_OR_EQUAL),
    kw.MAX_VS_NEXT: (max_vs_next, kw.GREATER_THAN_OR_EQUAL),
    kw.MAX_VS_AVG: (max_vs_avg, kw.GREATER_THAN_OR_EQUAL),
    kw.CONVERGENCE: (None, kw.LESS_THAN_OR_EQUAL),
}
"""The termination measure and comparison that each ``threshold_criterion`` stands for."""


def _either(options: dict[str, Any], name: str, other: str, value: object) -> None:
    """Pass an argument on under the name that a recurrent mechanism has for it."""
    if value is None:
        return
    if options.get(name) is not None and not np.array_equal(options[name], value):  # type: ignore[arg-type]
        raise SettingError(f"LCAMechanism got {name}= and {other}=, which disagree; give one")
    options[name] = value


class LCAMechanism(RecurrentTransferMechanism):
    """The leaky competing accumulator (LCA) of Usher and McClelland (2001).

    Each unit takes steps of ``(input + feedback - leak * x) * dt + noise * sqrt(dt)``, and sends
    its ``function`` of ``x``, by default ``Logistic``. Its feedback is ``self_excitation`` times
    its own output, less ``competition`` times the others'.

    ``output_ports`` may name ``DECISION_INDEX``, ``DECISION_STEPS``, ``DECISION_TIME``,
    ``MAX_VS_NEXT`` and ``MAX_VS_AVG``.

    Args:
        default_variable: Its input where nothing is sent, which also gives its width.
        input_shapes: The number of units.
        leak: How much of ``x`` is lost in unit time, by default 0.5. It is the
            ``integration_rate``.
        competition: How strongly each unit inhibits the others, by default 1. It is ``-hetero``.
        self_excitation: How strongly each excites itself, by default 0. It is ``auto``.
        time_step_size: ``dt``, by default 0.1.
        threshold: It steps until the criterion reaches this. With None, it takes one step a turn.
        threshold_criterion: Its largest ``VALUE``, which is the default, or how far that is above
            the next (``MAX_VS_NEXT``) or above the mean of the others (``MAX_VS_AVG``). With
            ``CONVERGENCE``, it steps until no unit changes by more than the threshold.
        **options: Any argument of ``RecurrentTransferMechanism``, such as ``noise`` or ``name``.
    """

    competition = Part(is_diagonal=False, sign=-1.0)
    leak = Synonym(kw.INTEGRATION_RATE)
    self_excitation = Synonym(AUTO)
    threshold = Synonym(THRESHOLD)
    default_iterations = 100_000
    reported: ClassVar[tuple[str, ...]] = (
        *RecurrentTransferMechanism.reported,
        *(kw.MAX_VS_NEXT, kw.MAX_VS_AVG, kw.DECISION_INDEX, kw.DECISION_STEPS, kw.DECISION_TIME),
    )

    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        *,
        leak: ArrayLike | None = None,
        competition: ArrayLike | None = None,
        self_excitation: ArrayLike | None = None,
        time_step_size: ArrayLike | None = None,
        threshold: object = None,
        threshold_criterion: str | None = None,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if value is not None}
        _either(options, kw.INTEGRATION_RATE, "leak", leak)
        _either(options, AUTO, "self_excitation", self_excitation)
        _either(options, THRESHOLD, "threshold", threshold)
        if competition is not None and kw.HETERO in options:
            _either(options, kw.HETERO, "competition", -np.asarray(competition))
        if kw.MATRIX in options and not checks.are_none((competition, self_excitation)):
            warn("the matrix of an LCAMechanism replaces its competition and self_excitation")
            competition = options[AUTO] = None
        if threshold_criterion is not None:
            measure, comparison = _CRITERIA[
                checks.one_of("threshold_criterion of LCAMechanism", threshold_criterion, _CRITERIA)
            ]
            if options.keys() & {kw.TERMINATION_MEASURE, "termination_comparison_op"}:
                raise SettingError(
                    "threshold_criterion of an LCAMechanism stands for a termination_measure and a "
                    "termination_comparison_op; give it or them"
                )
        else:
            measure, comparison = _CRITERIA[kw.VALUE]
        defaults: dict[str, Any] = {
            kw.FUNCTION: Logistic,
            "integrator_mode": True,
            kw.INTEGRATOR_FUNCTION: LeakyCompetingIntegrator,
            kw.TERMINATION_MEASURE: measure,
            "termination_comparison_op": comparison,
        }
        if not options.keys() >= {AUTO, kw.HETERO}:
            defaults[kw.MATRIX] = kw.INVERSE_HOLLOW_MATRIX
        super().__init__(default_variable, input_shapes=input_shapes, **(defaults | options))
        if competition is not None:
            self.competition = competition
        if time_step_size is not None:
            setattr(self.time_step_size.component, kw.TIME_STEP_SIZE, time_step_size)

    @property
    def time_step_size(self) -> Handle:
        """That of its integrator."""
        slot = self.find_parameter(kw.TIME_STEP_SIZE)
        handle: Handle = slot.owner.handle(slot.name)
        return handle

    def report(self, subject: str, value: Node, scope: Scope) -> Node:
        """What one of its standard output ports sends.

        Args:
            subject: The port's keyword.
            value: The item of the mechanism's value that the port reads.
            scope: Gives the state and the parameters.
        """
        if subject in (kw.MAX_VS_NEXT, kw.MAX_VS_AVG):
            return ir.as_node((max_vs_next if subject == kw.MAX_VS_NEXT else max_vs_avg)(value))
        if subject == kw.DECISION_INDEX:
            return ir.as_node(np.argmax(value))
        if subject == kw.ENERGY or "recurrent_projection" not in vars(self):
            return super().report(subject, value, scope)
        steps = scope.read(Slot(self, EXECUTIONS)) if self.may_be_unfinished else ir.constant(1.0)
        if subject == kw.DECISION_STEPS:
            return steps
        slot = self.find_parameter(kw.TIME_STEP_SIZE)
        return steps * ir.as_node(scope.parameter(slot.owner, slot.name)).mean()


class _Winners(Parameter):
    """A share of the units, a number of them, or less than zero a number that are to lose."""

    def check(self, component: Any, value: object) -> Array:
        """The value as one number."""
        array, width = super().check(component, value), component.input_port.width
        k = array.item() if array.size == 1 else np.nan
        if not (0 < k < 1 or (abs(k) <= width and k.is_integer())):
            wanted = f"a share between 0 and 1, or a whole number from {-width} to {width}"
            raise checks.refuse(f"{self.name} of {component!r}", wanted, value)
        return array.reshape(())


class KWTAMechanism(RecurrentTransferMechanism):
    """A k-winners-take-all layer: it shifts its input so that only k units reach a threshold.

    Its ``function`` is by default ``Logistic``, with ``auto=5`` and ``hetero=0``.

    Args:
        default_variable: Its input where nothing is sent, which also gives its width.
        input_shapes: The number of units.
        k_value: The number of winners, their share of the units, or if negative the number of
            losers. By default it is 0.5.
        threshold: The input that winners are at or above after the shift. By default it is 0.
        ratio: Where the threshold comes to lie, from the last winner (0) to the first loser (1). By
            default it is 0.5.
        average_based: Whether the means of the two groups take the place of those two units.
        inhibition_only: Whether the shift is never upwards.
        **options: Any argument of ``RecurrentTransferMechanism``.
    """

    k_value = _Winners(0.5)
    threshold = Parameter(0.0)
    ratio = Parameter(0.5, low=0, high=1)
    average_based = Setting(checks.flag)
    inhibition_only = Setting(checks.flag)

    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        *,
        k_value: object = None,
        threshold: object = None,
        ratio: object = None,
        average_based: bool = False,
        inhibition_only: bool = True,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if value is not None}
        defaults: dict[str, Any] = {kw.FUNCTION: Logistic} | (
            {} if kw.MATRIX in options else {AUTO: 5, kw.HETERO: 0}
        )
        vars(self).update(average_based=False, inhibition_only=True)
        super().__init__(default_variable, input_shapes=input_shapes, **(defaults | options))
        self.average_based, self.inhibition_only = average_based, inhibition_only
        for name, value in {kw.K_VALUE: k_value, kw.THRESHOLD: threshold, kw.RATIO: ratio}.items():
            if value is not None:
                setattr(self, name, value)

    def _transferred(self, driven: Sequence[Node], scope: Scope) -> list[Node]:
        first, *others = driven
        return super()._transferred([first + self._shift(first, scope), *others], scope)

    def _shift(self, x: Node, scope: Scope) -> Node:
        given, count = ir.as_node(scope.parameter(self, kw.K_VALUE)).reshape(()), x.size
        k = ir.where((given > 0) & (given < 1), np.rint(given * count), np.trunc(given))
        k = ir.clip(ir.where(k < 0, k + count, k), 0, count)
        gaps, ranks = np.sort(scope.parameter(self, kw.THRESHOLD) - x), np.arange(count)
        # Where a group is empty, the nearest unit stands for it.
        last, first = ir.clip(k - 1, 0, None), ir.clip(k, None, count - 1)
        groups = (
            (last >= ranks, first <= ranks)
            if self.average_based
            else (last == ranks, first == ranks)
        )
        winners, losers = (
            ir.where(group, gaps, 0.0).sum() / ir.where(group, 1.0, 0.0).sum() for group in groups
        )
        ratio = scope.parameter(self, kw.RATIO)
        shift: Node = losers * ratio + winners * (1 - ratio)
        return ir.clip(shift, None, 0.0) if self.inhibition_only else shift
