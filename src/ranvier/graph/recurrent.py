"""The transfer mechanism that feeds back on itself."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported, warn
from ranvier.component import Fixed, Handle, Scope, State
from ranvier.errors import SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.combination import LinearCombination
from ranvier.functions.custom import as_function
from ranvier.functions.objective import Entropy
from ranvier.graph import layout, matrices
from ranvier.graph.autoassociation import AUTO, AutoAssociativeProjection, Part, PartHandle
from ranvier.graph.conditions import Condition
from ranvier.graph.log import MODULATED
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.named import Named
from ranvier.graph.port_base import PortsLike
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
    """A recurrent layer: a ``TransferMechanism`` whose last output is added to its input.

    The output comes back through its ``recurrent_projection``, which only acts in a composition.
    Those weights learn by their gradient like any others, or with ``enable_learning`` by a rule of
    their own. ``output_ports`` may also name ``ENERGY`` and ``ENTROPY``.

    Args:
        default_variable: An example of the input, which sets the widths: a vector, or a list with
            one for each input port. It is also the input when none is given. None means zeros.
        input_shapes: The number of units, or a list with that of each input port: ``[2, 3]`` is two
            ports. With neither this nor ``default_variable``, each port takes the width of its
            first matrix or sender, or else 1.
        function: A function such as ``Logistic``, as a class or an instance; a list of those,
            applied in turn; or a Python function written with NumPy. None means ``Linear``.
        input_ports: One specification, or a list with one for each port. Each is a name, a width, a
            default vector, an ``InputPort``, a dict of its arguments, or a mechanism, output port
            or projection that feeds the port. None makes a port for each width.
        output_ports: One specification or a list. Each is a name, a standard port such as ``MEAN``,
            ``(OWNER_VALUE, i)``, an ``OutputPort``, a dict of its arguments, or what the port
            projects to. None makes a ``RESULT`` port for each item of the value.
        name: Its name in compositions, logs and messages. None means the name of its class, which a
            composition then numbers.
        matrix: The recurrent weights, as a square array of (from, to), a keyword or an initializer.
            None means ``HOLLOW_MATRIX``: each unit excites every other by 1, and not itself.
        auto: The weight from each unit to itself: a number, or one for each unit. It replaces the
            diagonal of ``matrix``.
        hetero: The weights between different units: a number, or a square array. It replaces all of
            ``matrix`` but the diagonal.
        enable_learning: Whether the recurrent weights learn by ``learning_function``.
        learning_rate: The learning rate of the recurrent weights. None leaves it to their rule or
            to the composition.
        learning_function: A rule such as ``rules.oja()``, or its name. None means Hebb's rule, with
            no change on the diagonal. It needs ``enable_learning``.
        integrator_mode: Whether it integrates its input over executions.
        integration_rate: The rate of the integrator: a number, or one for each unit. For the
            default integrator it is from 0 to 1. None means 0.5.
        initial_value: Where the integral starts, and goes back to on a reset: a number, or one for
            each unit. None means 0.
        noise: What is added at each execution: a number or one for each unit, a distribution such
            as ``NormalDist()``, a Python function of no arguments, or a list of those. None means
            0.
        clip: The (lowest, highest) that each unit of the value may be. None, for either or for the
            pair, means no bound.
        reset_stateful_function_when: A condition, such as ``AtTrialStart()``, under which a
            composition resets it. None leaves that to the composition.
        exclude_from_gradient_calc: ``AFTER`` makes learning execute it after each update of the
            weights, outside the gradient. ``LAST`` does so only after a minibatch's last update.
        on_resume_integrator_mode: Where the integral goes on from when ``integrator_mode`` is
            switched on again: the mechanism's ``CURRENT_VALUE``, which None means too; the
            ``LAST_INTEGRATED_VALUE``; or with ``RESET``, the ``initial_value``.
        termination_threshold: In ``integrator_mode``, the number that ``termination_measure`` must
            reach for the mechanism to have finished. With None it finishes in one execution.
        integrator_function: An integrator with one state variable, such as ``SimpleIntegrator``. A
            rate, noise or initializer that it was given overrides the mechanism's. None means
            ``AdaptiveIntegrator``.
        termination_measure: What is compared with the threshold: a function of the value, such as
            ``max``; a function of the value and the one before, such as ``Distance``; or a
            ``TimeScale``, within which executions are counted. None means the largest change of any
            unit.
        termination_comparison_op: How the measure must compare with the threshold, such as
            ``GREATER_THAN_OR_EQUAL``. None means that one for a ``TimeScale``, and otherwise
            ``LESS_THAN_OR_EQUAL``.
        execute_until_finished: For a mechanism that needs several executions to finish, as one with
            a threshold does: True takes them all each time that it is scheduled, and False takes
            one.
        max_executions_before_finished: The number of executions after which it stops as if it had
            finished. With None, it is an error not to have finished after ``max_iterations``, which
            by default is the ``scheduler.max_passes`` of its composition.
        has_recurrent_input_port: Whether the feedback reaches an input port of its own, called
            ``RECURRENT``, beside ``EXTERNAL``.
        combination_function: With that port, what makes one vector of ``[external, recurrent]``.
            None means their sum.
        learning_condition: ``UPDATE``, ``CONVERGENCE`` or None. All mean the same, since the
            weights learn once in each trial. It needs ``enable_learning``.

    Examples:
        >>> import ranvier as rv
        >>> layer = rv.RecurrentTransferMechanism(input_shapes=2, auto=0.5, hetero=-1)
        >>> rv.Composition(layer).run({layer: [[1, 0], [0, 0]]}).tolist()
        [[0.5, -1.0]]
    """

    auto = Part(is_diagonal=True)
    hetero = Part(is_diagonal=False)
    recurrent_projection: MappingProjection
    reported: ClassVar[tuple[str, ...]] = (kw.ENERGY,)
    """The standard ports for which it has a ``report``."""

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        function: FunctionLike = None,
        input_ports: PortsLike = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        matrix: MatrixLike = None,
        auto: ArrayLike | None = None,
        hetero: ArrayLike | None = None,
        enable_learning: bool = False,
        learning_rate: float | None = None,
        learning_function: Rule | str | None = None,
        integrator_mode: bool = False,
        integration_rate: ArrayLike | None = None,
        initial_value: ArrayLike | None = None,
        noise: object = None,
        clip: tuple[float | None, float | None] | None = None,
        reset_stateful_function_when: Condition | None = None,
        exclude_from_gradient_calc: str | bool = False,
        on_resume_integrator_mode: str | None = None,
        termination_threshold: float | None = None,
        integrator_function: FunctionLike = None,
        termination_measure: FunctionLike = None,
        termination_comparison_op: str | None = None,
        execute_until_finished: bool = True,
        max_executions_before_finished: int | None = None,
        has_recurrent_input_port: bool = False,
        combination_function: FunctionLike = None,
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
        if self._combination is not None:
            self._combination = self._combination.owned_by(self)
        return super().take_function(what, spec)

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
        """Execute once by itself, with no feedback, and return the value.

        Args:
            input: One trial. With a recurrent input port it may be just the external vector.
            *args: The ``context`` and ``runtime_params`` of ``Mechanism.execute``.
            **options: The same, by name.
        """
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
        """The formula of a standard output port: here the energy, without the diagonal weights.

        Args:
            subject: The name of the port, which is one of ``reported``.
            value: The item of the mechanism's value that the port reads.
            scope: The scope that has its present weights and parameters.
        """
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
        parts = {MODULATED + name for name, handle in ports if isinstance(handle, PartHandle)}
        return {name: widths for name, widths in super().log_widths().items() if name not in parts}

    # Learning

    def configure_learning(
        self,
        learning_function: Rule | str | None = None,
        learning_rate: float | None = None,
        learning_condition: str | None = None,
    ) -> None:
        """Let the recurrent weights learn by a rule of their own.

        Args:
            learning_function: A rule such as ``rules.oja()``, or its name. None means Hebb's rule,
                with no change on the diagonal.
            learning_rate: The rate of the recurrent projection. None leaves it as it is.
            learning_condition: ``UPDATE``, ``CONVERGENCE`` or None. All mean the same, since the
                weights learn once in each trial.
        """
        what = f"learning_condition of {self!r}"
        checks.one_of(what, learning_condition, (None, UPDATE, kw.CONVERGENCE))
        link = self.recurrent_projection
        link.learning_rule, link.learnable = learning_function or hebbian(hollow=True), True
        if learning_rate is not None:
            link.learning_rate = learning_rate

    @property
    def learning_rate(self) -> Rate:
        """The learning rate of the recurrent projection."""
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
