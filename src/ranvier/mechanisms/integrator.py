"""The mechanism whose function is an integrator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import ContextKey, Parameter, Scope, evaluate
from ranvier.errors import ComponentError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.custom import as_function
from ranvier.functions.integrating import IntegratorFunction
from ranvier.functions.integrators import AdaptiveIntegrator
from ranvier.functions.stateful import stateful
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import ProcessingMechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.resetting import Stateful
from ranvier.ir import Node

__all__ = ["IntegratorMechanism", "IntegratorMechanismError"]

IntegratorMechanismError = ComponentError


class Integrating(Stateful, ProcessingMechanism):
    """A mechanism whose ``reset`` takes values for the state of its integrator function."""

    def reset(
        self, *starts: object, context: ContextKey = None, force: bool = False, **named: object
    ) -> None:
        """Go back to the starting state, or to given values for the state of its function.

        Args:
            *starts: Values for the function's state variables, in their order.
            context: The context to reset. None is the one most recently used.
            force: Is accepted as in PsyNeuLink. A reset always takes effect here.
            **named: Such values by name, as in ``previous_value=0.5``.
        """
        checks.flag("force", force)
        state = self.state_in(context)
        if not (starts or named):
            super().reset(context=state)
            return
        if not isinstance(self.function, IntegratorFunction):
            if named or len(starts) > 1 or not stateful(self.functions()):
                raise SettingError(
                    f"{self.function!r} is no integrator, so it has no state to reset to those "
                    "values; call reset() without them, or initialize() to set the value"
                )
            super().reset(starts[0], state)
            return
        self.function.reset(*starts, context=state, **named)

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            for slot in self.function.start_slots():
                scope.write(slot, scope.read(slot))
            self.restart_count(scope)
            self.write(scope, kw.VALUE, self.resting(scope))
            return []

        state.values.update(evaluate(formula, state, seed=0)[1])


class IntegratorMechanism(Integrating):
    """A mechanism that integrates its input over executions, trials and calls.

    Where no shape is given, it takes that of the function's ``default_variable`` or parameters. Its
    other arguments are those of any mechanism.

    Args:
        function: An integrator. None is ``AdaptiveIntegrator(rate=0.5)``.
        reset_default: After an execution in which this is not zero, it resets itself. A control
            signal reaches this parameter as ``"reset"``.
    """

    reset_default = Parameter(0.0)
    synonyms: ClassVar[dict[str, str]] = {kw.RESET: "reset_default"}

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        input_ports: PortsLike = None,
        function: FunctionLike = None,
        reset_default: ArrayLike | None = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        exclude_from_gradient_calc: str | bool = False,
        reset_stateful_function_when: Condition | None = None,
        execute_until_finished: bool = True,
        max_executions_before_finished: int | None = None,
    ) -> None:
        spec = AdaptiveIntegrator(rate=0.5) if function is None else function
        function = as_function(f"function of {type(self).__name__}", spec)
        has_no_shape = checks.are_none((default_variable, input_shapes, input_ports))
        if has_no_shape and isinstance(function, IntegratorFunction):
            default_variable = np.zeros_like(function.defaults.variable)
        super().__init__(
            default_variable, input_shapes, function, input_ports, output_ports, name,
            exclude_from_gradient_calc=exclude_from_gradient_calc,
            reset_stateful_function_when=reset_stateful_function_when,
            execute_until_finished=execute_until_finished,
            max_executions_before_finished=max_executions_before_finished,
        )  # fmt: skip
        self.has_initializers = None
        if reset_default is not None:
            is_flag = isinstance(reset_default, bool)
            self.reset_default = float(reset_default) if is_flag else reset_default  # type: ignore[arg-type]

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Execute once, and then reset if ``reset_default`` says so."""
        super().fire(variable, scope)
        if (flag := scope.parameter(self, "reset_default") != 0) is False:
            return
        self.start_again(restarted := scope.branch(), None)
        for slot, value in scope.changes(restarted).items():
            scope.write_if(ir.as_node(flag).any(), slot, value)
