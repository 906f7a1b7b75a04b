"""The mechanism that can integrate its input over time before it applies its function."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported, warn
from ranvier.component import Handle, Scope, Setting, Slot, State, evaluate, pickles
from ranvier.errors import SettingError
from ranvier.functions.base import Function, FunctionLike, choice
from ranvier.functions.custom import as_function
from ranvier.functions.errors import FunctionError
from ranvier.functions.integrating import HOSTED, INTEGRAL, NOISE_STREAM, Recurrence, Values
from ranvier.functions.integrators import AdaptiveIntegrator
from ranvier.graph.clock import Flag
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import result_names
from ranvier.graph.port_base import PortsLike
from ranvier.graph.termination import OF_VALUE, THRESHOLD, Terminating
from ranvier.graph.transfer_parameters import (
    Integral,
    IntegrationRate,
    IntegratorMode,
    Noise,
    PerUnit,
    as_bounds,
)
from ranvier.ir import Array, Node, Operand

MODE = "integrator_mode"


class TransferMechanism(Terminating):
    """A layer of units with an activation function, and optional noise, integration and clipping.

    Its value is ``clip(function(x + noise))``. In ``integrator_mode`` the function gets the
    integral ``s = (1 - rate) * s + rate * x + noise`` instead, which lasts over trials and calls
    until it is reset. With a ``termination_threshold`` too, it keeps integrating until it has
    settled.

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

    Examples:
        >>> import ranvier as rv
        >>> unit = rv.TransferMechanism(integrator_mode=True, integration_rate=0.5)
        >>> [unit.execute(1).item() for _ in range(3)]
        [0.5, 0.75, 0.875]
    """

    pairs_ports_with_items = False

    noise = Noise(0.0)
    integration_rate = IntegrationRate(0.5)
    initial_value = PerUnit(0.0)
    integrator_mode = IntegratorMode()
    on_resume_integrator_mode = choice(kw.CURRENT_VALUE, kw.LAST_INTEGRATED_VALUE, kw.RESET)
    clip = Setting(as_bounds)

    _integrator: Recurrence
    _combination: Function | None = None
    """A function that makes one vector of all its input ports, before anything else."""
    _noise_source: Function | None = None

    # What the mechanism has been, which checkpoints keep as they do other settings.
    _began_integrating = Setting(checks.flag, is_code=False)
    _had_unit_rates = Setting(checks.flag)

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
    ) -> None:
        self._integrator = AdaptiveIntegrator()
        self._integrator.owned_by(self).hand_over()
        super().__init__(
            default_variable, input_shapes, function, input_ports, output_ports, name,
            exclude_from_gradient_calc=exclude_from_gradient_calc,
            reset_stateful_function_when=reset_stateful_function_when,
            execute_until_finished=execute_until_finished,
            max_executions_before_finished=max_executions_before_finished,
        )  # fmt: skip
        self.has_initializers = None
        resumes = on_resume_integrator_mode
        self.on_resume_integrator_mode = kw.CURRENT_VALUE if resumes is None else resumes
        self._began_integrating = self._had_unit_rates = False
        self.integrator_mode, self.clip = integrator_mode, clip
        self._began_integrating = self.integrator_mode
        self.termination_comparison_op = kw.LESS_THAN_OR_EQUAL
        if self._measure is None:
            self.termination_measure = termination_measure
        else:  # It is from a checkpoint, whose settings say what it takes.
            self._criterion, self._measure = OF_VALUE, self._measure.owned_by(self)
        given = {
            kw.INTEGRATION_RATE: integration_rate,
            kw.INITIAL_VALUE: initial_value,
            kw.NOISE: noise,
            THRESHOLD: termination_threshold,
            "termination_comparison_op": termination_comparison_op,
        }
        if integrator_function is not None:
            self._take_integrator(integrator_function, given)
        for parameter, value in given.items():
            if value is not None:
                setattr(self, parameter, value)

    def _result_names(self) -> list[str]:
        return result_names(len(self.widths))

    @property
    def drive_widths(self) -> list[int]:
        """The widths of what it integrates: its input ports, unless it combines them first."""
        return self._function_widths()

    def _function_widths(self) -> list[int]:
        return self.input_shapes if self._combination is None else self.input_shapes[:1]

    @property
    def integrator_function(self) -> Recurrence:
        """What steps in ``integrator_mode``. Its rate, noise and state are the mechanism's."""
        return self._integrator

    @integrator_function.setter
    def integrator_function(self, spec: object) -> None:
        self._take_integrator(spec, given := dict[str, object]())
        for parameter, value in given.items():
            setattr(self, parameter, value)

    def _take_integrator(self, spec: object, given: dict[str, Any]) -> None:
        """Take an integrator, whose own parameters overrule some that were given beside it."""
        what = f"integrator_function of {self!r}"
        if not isinstance(function := as_function(what, spec), Recurrence):
            wanted = (
                "an integrator with one state variable, such as SimpleIntegrator; give any other "
                "to an IntegratorMechanism"
            )
            raise checks.refuse(what, wanted, spec)
        variable: Any = function._default_variable
        if np.size(variable) not in (1, sum(self.drive_widths)):
            wanted = f"of the widths {self.drive_widths}"
            raise checks.refuse(f"default_variable of {what}", wanted, variable)
        self._integrator = function.owned_by(self)
        for name, value in self._integrator.hand_over().items():
            if isinstance(value, np.ndarray):
                try:
                    self.specs[name].check(self, value)
                except SettingError as error:
                    raise FunctionError(f"{error}; it is from {self._integrator!r}") from None
            if given.get(name) is not None and not np.all(np.asarray(given[name]) == value):
                warn(f"{self!r} has {name} both itself and in its integrator_function, which holds")
            given[name] = value
        self._edited()

    def handle(self, name: str) -> Handle:
        """The handle of a parameter, of an observable, or of its integrator's state."""
        return Integral(self, name) if name == INTEGRAL else super().handle(name)

    @property
    def integrator_function_value(self) -> Array:
        """The state of its integrator, in the context most recently used."""
        return Integral(self, INTEGRAL).get()

    @property
    def noise_source(self) -> Function | None:
        """The function that draws its noise, if it has one."""
        return self._noise_source

    @noise_source.setter
    def noise_source(self, source: Function | None) -> None:
        self._noise_source = source and self.take_function(f"noise of {self!r}", source)[0]
        self._edited()

    def functions(self) -> Iterator[Function]:
        """The functions that make its value, draw its noise and measure its progress."""
        yield from super().functions()
        for function in (self._noise_source, self._combination):
            yield from () if function is None else function.parts()
        # The default integrator would only make the ``offset`` of a function ambiguous.
        if type(self._integrator) is not AdaptiveIntegrator or self._integrator.declared:
            yield self._integrator

    def stored_functions(self) -> dict[str, tuple[Function, str, list[ir.Shape]]]:
        """For a checkpoint: its further functions, each with the method and shapes of its use."""
        found: dict[str, tuple[Function, str, list[ir.Shape]]] = {}
        if self._integrator in self.functions():
            found[kw.INTEGRATOR_FUNCTION] = self._integrator, "apply_to_ports", []
        if self._measure is not None:
            found[kw.TERMINATION_MEASURE] = self._measure, *self.use_of_measure()
        if self._combination is not None:
            shapes: list[ir.Shape] = [(width,) for width in self.input_shapes]
            found["combination_function"] = self._combination, "apply_to_ports", shapes
        return found

    def restored_arguments(self, functions: dict[str, Function]) -> dict[str, Function]:
        """Take back the ``functions`` that ``stored_functions`` gave, before the constructor runs.

        Returns those of them that are to be passed to the constructor.
        """
        if "combination_function" in functions:
            self._combination = functions.pop("combination_function")
        self._measure = functions.pop(kw.TERMINATION_MEASURE, None)
        return functions

    def find_parameter(self, name: str) -> Slot:
        """The slot of a parameter. Those that it keeps for its integrator have both names."""
        is_hosted = name in HOSTED and (name == kw.NOISE or not self.function.offers(name))
        return Slot(self, HOSTED[name]) if is_hosted else super().find_parameter(name)

    def per_port(self, name: str, scope: Scope) -> list[Operand]:
        """The parameter ``name`` as ``scope`` has it, split into a part for each input port."""
        value, widths = scope.parameter(self, name), self.drive_widths
        if not isinstance(value, Node) or value.size != sum(widths) or len(widths) == 1:
            return [value] * len(widths)
        return list(np.split(value, np.cumsum(widths)[:-1]))

    def integrator_values(self, port: int, scope: Scope) -> Values:
        """Its integrator's parameters in ``scope``, but for noise, at port number ``port``."""
        rate = self.per_port(kw.INTEGRATION_RATE, scope)[port]
        return scope.parameters(self.integrator_function) | {kw.RATE: rate}

    @property
    def keeps_state(self) -> bool:
        """Whether it now integrates its input."""
        return self.integrator_mode or super().keeps_state

    @property
    def may_integrate(self) -> bool:
        """Whether any context, call or member of a sweep can have it in ``integrator_mode``."""
        return MODE in self.declared or self.integrator_mode

    def integrates(self, scope: Scope) -> Flag:
        """Whether it is in ``integrator_mode``: a plain bool, unless contexts can differ."""
        flag: Flag = scope.parameter(self, MODE) != 0
        return flag

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """Integrate, add noise, apply the function and clip."""
        driven = self._driven(variable, scope)
        if self.may_integrate:
            for item, x in enumerate(driven):
                scope.write_if(self.integrates(scope), Slot(self, INTEGRAL, item), x)
        return self._transferred(driven, scope)

    def _driven(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        variable = self.combined(variable, scope)
        flag = self.may_integrate and self.integrates(scope)
        driven = []
        for port, (x, noise) in enumerate(zip(variable, self._noise(variable, scope), strict=True)):
            if flag is False:
                driven.append(x + noise)
                continue
            values = {**self.integrator_values(port, scope), kw.NOISE: noise}
            previous = scope.read(Slot(self, INTEGRAL, port))
            integral = self.integrator_function.advance(previous, x, values)
            driven.append(integral if flag is True else ir.where(flag, integral, x + noise))
        return driven

    def combined(self, variable: Sequence[Node], scope: Scope) -> Sequence[Node]:
        """The formula, in ``scope``, of what it integrates: by default the ``variable`` itself."""
        return variable

    def _noise(self, variable: Sequence[Node], scope: Scope) -> list[Operand]:
        if self.noise_source is None:
            return self.per_port(kw.NOISE, scope)
        if scope.is_resting:
            return [0.0] * len(variable)
        draws = self.noise_source.apply_to_ports(variable, scope.at(NOISE_STREAM))
        return [scope.modulated(Slot(self, kw.NOISE), draw) for draw in draws]

    def _transferred(self, driven: Sequence[Node], scope: Scope) -> list[Node]:
        value = super().respond(driven, scope)
        return value if self.clip is None else [ir.clip(item, *self.clip) for item in value]

    def resting(self, scope: Scope) -> list[Node]:
        """The response to the default variable, without any random draw of its own."""
        defaults, scope = [ir.constant(port.default) for port in self.input_ports], scope.at_rest()
        return self._transferred(self._driven(defaults, scope), scope)

    def start_again(self, scope: Scope, start: Sequence[Node] | None) -> None:
        """An integrator goes back to its initial value, or to the one that is given."""
        if (flag := self.integrates(scope)) is False:
            super().start_again(scope, start)
            return
        self.restart_functions(scope)
        integrating = scope.branch()
        self._start_integral(integrating, start)
        changes = scope.changes(integrating)
        if flag is not True:
            fits = list(self.start_widths()) == list(super().start_widths())
            super().start_again(scope, start if fits else None)
        for slot, value in changes.items():
            scope.write_if(flag, slot, value)

    def resume_integration(self, state: State) -> None:
        """Set the integral in a ``state`` where ``integrator_mode`` was just switched on."""
        has_integrated = self._began_integrating or state.holds(Slot(self, INTEGRAL))
        how, slots = self.on_resume_integrator_mode, self.slots(kw.VALUE)
        if not (has_integrated and state.holds(slots[0])) or how == kw.LAST_INTEGRATED_VALUE:
            return
        # A value of other widths than the input ports cannot be the integral.
        takes_value = how == kw.CURRENT_VALUE and list(self.widths) == self.drive_widths

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            self._start_integral(scope, [*map(scope.read, slots)] if takes_value else None)
            return []

        state.values.update(evaluate(formula, state, seed=0)[1])
        self.forget_traces(state)

    def _start_integral(self, scope: Scope, start: Sequence[Node] | None) -> None:
        if start is None:
            values = zip(self.drive_widths, self.per_port("initial_value", scope), strict=True)
            start = [ir.full(ir.Type((width,))) + value for width, value in values]
        self.write(scope, INTEGRAL, start)
        self.write(scope, kw.VALUE, self._transferred(start, scope.at_rest()))

    def start_widths(self) -> Sequence[int]:
        """An integrator's state has the widths of what it integrates."""
        return self.drive_widths if self.may_integrate else super().start_widths()

    def observe(self, name: str, state: State) -> Any:
        """The mode is a bool, and the lack of a threshold is None."""
        found = super().observe(name, state)
        if name == THRESHOLD and found == np.inf:
            return None
        return bool(found) if name == MODE else found

    def initial_in(self, slot: Slot, state: State) -> Array:
        """The integral starts at the context's own ``initial_value``."""
        if slot.name != INTEGRAL:
            return super().initial_in(slot, state)
        widths = self.drive_widths
        start = np.broadcast_to(state.read(Slot(self, "initial_value")), sum(widths))
        return np.split(start, np.cumsum(widths))[slot.item]


if not TYPE_CHECKING:
    __getattr__ = pickles.former_names(__name__)
