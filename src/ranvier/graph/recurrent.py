"""The transfer mechanism that feeds back on itself."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported, warn
from ranvier.component import Fixed, Handle, Scope, State
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.combination import LinearCombination
from ranvier.functions.custom import as_function
from ranvier.functions.objective import Entropy
from ranvier.functions.stateful import stateful
from ranvier.graph import layout, matrices
from ranvier.graph.autoassociation import AUTO, AutoAssociativeProjection, Part, PartHandle
from ranvier.graph.conditions import Condition
from ranvier.graph.named import Named
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.graph.reports import reporting
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array, Node
from ranvier.updates import Rule
from ranvier.updates.local import hebbian

__all__ = ["UPDATE"]

UPDATE = "UPDATE"


class RecurrentTransferMechanism(TransferMechanism):
    """A TransferMechanism that adds its last output to its input, through ``recurrent_projection``.

    Its weights are ``matrix``, with ``auto`` on the diagonal and ``hetero`` off it where those are
    given. By default each unit excites every other by 1, and not itself. They learn by their
    gradient like any others, or with ``enable_learning`` by Hebb's rule or a ``learning_function``,
    at ``learning_rate``. That happens once a trial, so ``learning_condition`` may be ``UPDATE`` or
    ``CONVERGENCE``.

    With ``has_recurrent_input_port``, the feedback reaches a port of its own, ``RECURRENT``, and
    ``combination_function`` makes one vector of ``[external, recurrent]``: by default their sum.
    ``output_ports`` may name ``ENERGY`` and ``ENTROPY``.
    """

    auto = Part(is_diagonal=True)
    hetero = Part(is_diagonal=False)
    recurrent_projection: MappingProjection
    reported: ClassVar[tuple[str, ...]] = (kw.ENERGY,)
    """The standard ports for which it has a ``report``."""

    @ported
    def __init__(
        self,
        default_variable: object = None,
        input_shapes: int | Sequence[int] | None = None,
        function: object = None,
        input_ports: object = None,
        output_ports: object = None,
        name: str | None = None,
        *,
        matrix: object = None,
        auto: object = None,
        hetero: object = None,
        enable_learning: bool = False,
        learning_rate: float | None = None,
        learning_function: Rule | str | None = None,
        integrator_mode: bool = False,
        integration_rate: object = None,
        initial_value: object = None,
        noise: object = None,
        clip: tuple[float | None, float | None] | None = None,
        reset_stateful_function_when: Condition | None = None,
        exclude_from_gradient_calc: str | bool = False,
        on_resume_integrator_mode: str | None = None,
        termination_threshold: float | None = None,
        integrator_function: object = None,
        termination_measure: object = None,
        termination_comparison_op: str | None = None,
        execute_until_finished: bool = True,
        max_executions_before_finished: int | None = None,
        has_recurrent_input_port: bool = False,
        combination_function: object = None,
        learning_condition: str | None = None,
    ) -> None:
        what = f"combination_function of {type(self).__name__}"
        if checks.flag("has_recurrent_input_port", has_recurrent_input_port):
            self._combination = as_function(what, combination_function or LinearCombination)
        elif combination_function is not None:
            raise SettingError(f"{what} needs has_recurrent_input_port=True")
        super().__init__(
            default_variable, input_shapes, function, input_ports, output_ports, name,
            integrator_mode=integrator_mode, integration_rate=integration_rate,
            initial_value=initial_value, noise=noise, clip=clip,
            reset_stateful_function_when=reset_stateful_function_when,
            exclude_from_gradient_calc=exclude_from_gradient_calc,
            on_resume_integrator_mode=on_resume_integrator_mode,
            termination_threshold=termination_threshold, integrator_function=integrator_function,
            termination_measure=termination_measure,
            termination_comparison_op=termination_comparison_op,
            execute_until_finished=execute_until_finished,
            max_executions_before_finished=max_executions_before_finished,
        )  # fmt: skip
        if self._combination is not None:
            self._add_recurrent_port()
        self._connect(matrix, {AUTO: auto, kw.HETERO: hetero})
        self.learning_rate = learning_rate
        if checks.flag(f"enable_learning of {self!r}", enable_learning):
            self.configure_learning(learning_function, learning_rate, learning_condition)
        elif not checks.are_none((learning_function, learning_condition)):
            raise SettingError(
                f"learning_function and learning_condition of {self!r} need enable_learning=True"
            )

    def _connect(self, matrix: object, parts: dict[str, object]) -> None:
        given = {name: value for name, value in parts.items() if value is not None}
        is_default = matrix is None or matrix is AutoAssociativeProjection
        spec = matrices.as_spec(f"matrix of {self!r}", kw.HOLLOW_MATRIX if is_default else matrix)
        if given and isinstance(spec, matrices.Initializer):
            raise SettingError(f"{self!r} cannot use a random matrix beside auto or hetero")
        if len(given) == len(parts) and not is_default:
            warn(f"auto and hetero of {self!r} replace all of its matrix")
        receiver = self.input_ports[-1] if self.has_recurrent_input_port else self.input_port
        self.recurrent_projection = AutoAssociativeProjection(self, receiver, spec)
        self.own_projections.append(self.recurrent_projection)
        for name, value in given.items():
            setattr(self, name, value)

    # The recurrent port

    def _add_recurrent_port(self) -> None:
        if len(self.input_ports) > 1:
            raise SettingError(f"has_recurrent_input_port of {self!r} needs one other input port")
        external = self.input_port
        recurrent = InputPort(name=kw.RECURRENT, input_shapes=external.width, internal_only=True)
        recurrent.attach(self, kw.RECURRENT)
        external.name, recurrent.index = kw.EXTERNAL, 1
        vars(self)["input_ports"] = layout.distinct(self, [external, recurrent], "input port")
        self._check_shapes()

    @property
    def has_recurrent_input_port(self) -> bool:
        """Whether the feedback reaches an input port of its own."""
        return self._combination is not None

    @property
    def combination_function(self) -> Function | None:
        """What makes one vector of the external and the recurrent input, if they are apart."""
        return self._combination

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """A function of what it integrates, as part of this mechanism, and its widths."""
        if self._combination is None:
            return super().take_function(what, spec)
        self._combination = self._combination.owned_by(self)
        function = as_function(what, spec).owned_by(self)
        for part in stateful(function.parts()):
            part.variable_shapes = ()
        x = ir.placeholder(ir.Type((self.input_port.width,)))
        return function, tuple(item.size for item in function.apply_to_ports([x], Scope()))

    def combined(self, variable: Sequence[Node], scope: Scope) -> Sequence[Node]:
        """One vector, if the feedback has a port of its own."""
        if self._combination is None:
            return variable
        x = ir.concatenate(self._combination.apply_to_ports(variable, scope.at(-3)))
        if x.size != self.input_port.width:
            raise SettingError(
                f"combination_function of {self!r} must make one vector of "
                f"{self.input_port.width} units from two, but gives {x.size} numbers"
            )
        return [x]

    def execute(self, input: Any = None, *args: Any, **options: Any) -> Array:
        """The value for one input. There is no feedback outside a composition."""
        width = self.input_port.width
        if self.has_recurrent_input_port and input is not None and np.size(input) == width:
            input = [np.ravel(input), np.zeros(width)]
        return super().execute(input, *args, **options)

    # Output ports

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        ports = reporting(layout.output_ports(self, specs), self.reported)
        for port in ports:
            if port.name == kw.ENTROPY and port.function is None:
                vars(port)["function"] = Entropy().owned_by(port)
        return super()._output_ports(ports)

    def report(self, subject: str, value: Node, scope: Scope) -> Node:
        """The energy of its value under its present weights, without those on the diagonal."""
        if "recurrent_projection" not in vars(self):  # The constructor asks only for the width.
            return value.sum()
        weights = scope.read(self.recurrent_projection.slot) * (1 - np.eye(value.size))
        return value @ weights @ value / -2

    # Weights

    @property
    def matrix(self) -> Handle:
        """The weights of the recurrent projection."""
        return self.recurrent_projection.matrix

    def _assign_attribute(self, name: str, value: object) -> None:
        # A property that gives the handle of another component's parameter sets it too.
        is_property = isinstance(getattr(type(self), name, None), property)
        if is_property and isinstance(handle := getattr(self, name), Handle):
            setattr(handle.component, handle.name, value)
        else:
            super()._assign_attribute(name, value)

    @property
    def recurrent_size(self) -> int:
        """The number of units that feed back."""
        return self.input_port.width

    def handle(self, name: str) -> Handle:
        """The handles of the weights also serve as arrays."""
        is_part = isinstance(self.specs.get(name), Part)
        return PartHandle(self, name) if is_part else super().handle(name)

    def observe(self, name: str, state: State) -> Any:
        """The parts of the weights are read from the matrix."""
        part = self.specs.get(name)
        return part.get(self, state) if isinstance(part, Part) else super().observe(name, state)

    def modulated(self, name: str, state: State) -> Any:
        """A parameter under the control signals; for a part of the weights, as it is stored."""
        is_part = isinstance(self.specs.get(name), Part)
        return self.observe(name, state) if is_part else super().modulated(name, state)

    def _default_of(self, name: str) -> Any:
        if isinstance(part := self.specs.get(name), Part):
            return part.of(self.recurrent_projection.starting_weights())
        return super()._default_of(name)

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """The weights are logged by the recurrent projection."""
        ports = self.parameter_ports.items()
        parts = {f"mod_{name}" for name, handle in ports if isinstance(handle, PartHandle)}
        return {name: widths for name, widths in super().log_widths().items() if name not in parts}

    # Learning

    def configure_learning(
        self,
        learning_function: Rule | str | None = None,
        learning_rate: float | None = None,
        learning_condition: str | None = None,
    ) -> None:
        """Let the recurrent weights learn by a rule of their own: by default, Hebb's."""
        what = f"learning_condition of {self!r}"
        checks.one_of(what, learning_condition, (None, UPDATE, kw.CONVERGENCE))
        link = self.recurrent_projection
        link.learning_rule, link.learnable = learning_function or hebbian(hollow=True), True
        if learning_rate is not None:
            link.learning_rate = learning_rate

    @property
    def learning_rate(self) -> Rate:
        """That of the recurrent projection."""
        return self.recurrent_projection.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        self.recurrent_projection.learning_rate = rate

    @property
    def learning_enabled(self) -> bool:
        """Whether the recurrent weights learn by their own rule. False freezes them."""
        link = self.recurrent_projection
        return link.learnable and link.learning_rule is not None

    @learning_enabled.setter
    def learning_enabled(self, value: bool) -> None:
        link, learns = self.recurrent_projection, checks.flag("learning_enabled", value)
        if learns and link.learning_rule is None:
            link.learning_rule = hebbian(hollow=True)
        link.learnable = learns

    enable_learning = learning_enabled
    learning_condition = Fixed("its weights learn once in each trial")
    learning_function = Fixed("set the learning_rule of its recurrent_projection")
