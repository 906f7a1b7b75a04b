"""The drift diffusion model of a choice between two alternatives."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Scope, Setting, Slot
from ranvier.errors import ComponentError, SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.custom import as_function
from ranvier.functions.diffusion import DriftDiffusionAnalytical
from ranvier.functions.dynamics import DriftDiffusionIntegrator
from ranvier.graph import layout
from ranvier.graph.clock import Flag
from ranvier.graph.conditions import AtTrialStart, Condition
from ranvier.graph.named import Named
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.reports import reporting
from ranvier.ir import Node
from ranvier.mechanisms.integrator import Integrating

__all__ = ["DDM", "DDMError"]

DDMError = ComponentError

_ITEMS = (
    *(kw.DECISION_VARIABLE, kw.RESPONSE_TIME),
    *(kw.PROBABILITY_UPPER_THRESHOLD, kw.PROBABILITY_LOWER_THRESHOLD),
    *(kw.RT_CORRECT_MEAN, kw.RT_CORRECT_VARIANCE, kw.RT_CORRECT_SKEW),
    *(kw.RT_INCORRECT_MEAN, kw.RT_INCORRECT_VARIANCE, kw.RT_INCORRECT_SKEW),
)
"""The items of the value. One that takes steps has only the first two."""

_REPORTED = (kw.DECISION_OUTCOME, kw.DECISION_VARIABLE_ARRAY, kw.SELECTED_INPUT_ARRAY)


class DDM(Integrating):
    """The drift diffusion model (DDM) of a choice between two alternatives.

    It accumulates noisy evidence, its input, until that reaches a threshold or its negative.

    Args:
        default_variable: Its input where nothing is sent.
        input_shapes: The width of the input: 1, or 2 with ``input_format=ARRAY``.
        input_format: ``SCALAR``, the default, takes one number. With ``ARRAY`` or ``VECTOR`` the
            input has two units, and the evidence is the first less the second.
        function: ``DriftDiffusionAnalytical``, the default, draws a threshold by its probability
            and gives the mean time. ``DriftDiffusionIntegrator`` takes steps. The drift rate, the
            threshold and the noise are the function's parameters.
        input_ports: Its one input port, unless ``input_format`` is ``ARRAY``.
        output_ports: By default ``DECISION_VARIABLE`` and ``RESPONSE_TIME``. ``DECISION_OUTCOME``
            is 1 above zero and otherwise 0. ``DECISION_VARIABLE_ARRAY`` and
            ``SELECTED_INPUT_ARRAY`` have the decision variable, or the input, in the place of the
            chosen one of two units. The analytic form adds ``PROBABILITY_UPPER_THRESHOLD``,
            ``PROBABILITY_LOWER_THRESHOLD``, and the ``MEAN``, ``VARIANCE`` and ``SKEW`` of
            ``RT_CORRECT_*`` and ``RT_INCORRECT_*``.
        seed: Fixes the draws of either function. With None, they follow the composition's seed.
        name: Its name in errors, drawings and checkpoints.
        reset_stateful_function_when: When an integrator starts afresh. None is in each trial.
        execute_until_finished: Whether it takes all its steps in one turn, or else one in each.
        max_executions_before_finished: The most steps in a turn. None sets no such limit.
    """

    pairs_ports_with_items = False
    default_iterations = 100_000
    seed = Setting(checks.seed)

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        input_format: str | None = None,
        function: FunctionLike = None,
        input_ports: PortsLike = None,
        output_ports: PortsLike = None,
        seed: int | None = None,
        name: str | None = None,
        *,
        reset_stateful_function_when: Condition | None = None,
        execute_until_finished: bool = True,
        max_executions_before_finished: int | None = None,
    ) -> None:
        formats = (None, kw.SCALAR, kw.ARRAY, kw.VECTOR)
        is_array = checks.one_of("input_format of DDM", input_format, formats) in formats[2:]
        if is_array:
            if input_ports is not None:
                raise SettingError("input_format=ARRAY gives a DDM its port; drop input_ports")
            input_ports = [InputPort(name=kw.ARRAY, input_shapes=2)]
        super().__init__(
            default_variable, input_shapes, function or DriftDiffusionAnalytical, input_ports,
            output_ports, name,
            reset_stateful_function_when=reset_stateful_function_when or AtTrialStart(),
            execute_until_finished=execute_until_finished,
            max_executions_before_finished=max_executions_before_finished,
        )  # fmt: skip
        if not is_array and self.input_format == kw.ARRAY:
            raise self._bad_input()
        self.has_initializers, self.seed = None, seed
        if seed is not None and self._takes_steps and self.function.seed is None:
            self.function.seed = seed

    @property
    def input_format(self) -> str:
        """``SCALAR``, or ``ARRAY`` if its input has a unit for each alternative."""
        return kw.ARRAY if self.input_port.width == 2 else kw.SCALAR

    @property
    def _takes_steps(self) -> bool:
        return isinstance(self.function, DriftDiffusionIntegrator)

    def _bad_input(self) -> SettingError:
        return SettingError(
            f"{self!r} takes one number, or two with input_format=ARRAY, but its input ports have "
            f"the widths {self.input_shapes}; use an LCAMechanism for more alternatives"
        )

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """One of its two kinds of function, and the widths of the value with that."""
        if self.input_shapes not in ([1], [2]):
            raise self._bad_input()
        function = as_function(what, spec).owned_by(self)
        if not isinstance(function, DriftDiffusionAnalytical | DriftDiffusionIntegrator):
            raise checks.refuse(what, "DriftDiffusionAnalytical or DriftDiffusionIntegrator", spec)
        for name, value in function.declared.items():
            if value.size > 1:
                raise checks.refuse(f"{name} of {function!r}", "one number", value)
        if isinstance(function, DriftDiffusionAnalytical):
            return function, (1,) * len(_ITEMS)
        function.variable_shapes = ((1,),)
        return function, (1, 1)

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        ports = layout.output_ports(self, specs) or layout.output_ports(self, list(_ITEMS[:2]))
        for port in ports:
            if port.item is None and port.name in _ITEMS:
                port.item = _ITEMS.index(port.name)
                if port.item >= len(self.widths):
                    raise SettingError(
                        f"{self!r} has the port {port.name} only with DriftDiffusionAnalytical"
                    )
        return super()._output_ports(reporting(ports, _REPORTED))

    def report(self, subject: str, position: Node, scope: Scope) -> Node:
        """What an output port sends that tells which alternative is ahead.

        Args:
            subject: The port's keyword.
            position: The decision variable.
            scope: Gives the mechanism's input.
        """
        if subject == kw.DECISION_OUTCOME:
            return position > 0
        if self.input_format == kw.SCALAR:
            return position
        is_input = subject == kw.SELECTED_INPUT_ARRAY
        shown = scope.read(Slot(self, kw.VARIABLE)) if is_input else position
        return ir.where(ir.concatenate([position > 0, position <= 0]), shown, 0.0)

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """One step, or a whole decision."""
        x = variable[0]
        evidence = x if x.size == 1 else x[:1] - x[1:]
        if self._takes_steps:
            return list(self.function.apply(evidence, scope))
        time, lower, *moments = self.function.apply_to_ports([evidence], scope)
        threshold = scope.parameter(self.function, kw.THRESHOLD)
        is_lower = ir.random.uniform(scope.key(vars(self).get("seed")), (1,)) < lower
        decision = ir.where(is_lower, -1.0, 1.0) * threshold
        return [decision.ravel(), time, 1 - lower, lower, *moments]

    @property
    def may_be_unfinished(self) -> bool:
        """Whether it takes steps."""
        return self._takes_steps

    def has_finished(self, scope: Scope) -> Flag:
        """Whether the position is at a threshold."""
        if not self._takes_steps:
            return True
        position = scope.state(self.function, kw.PREVIOUS_VALUE)
        return (abs(position) >= scope.parameter(self.function, kw.THRESHOLD)).all()
