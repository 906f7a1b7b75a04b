"""Mechanisms that can integrate their input over time, and feed back on themselves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import GUIDE, ported
from ranvier.component import Fixed, Handle, Scope, Setting, Slot, State, evaluate
from ranvier.errors import SettingError
from ranvier.functions.base import Function, choice
from ranvier.graph import matrices
from ranvier.graph.clock import Flag, negation
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import Mechanism, result_names
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.graph.transfer_parameters import (
    IntegrationRate,
    IntegratorMode,
    Noise,
    PerUnit,
    TerminationThreshold,
    as_bounds,
)
from ranvier.ir import Array, Node, Operand
from ranvier.updates import Rule
from ranvier.updates.local import hebbian

INTEGRAL, MODE, THRESHOLD = "integral", "integrator_mode", "termination_threshold"

PREVIOUS = "previous value"

_NOISE_STREAM = -1
_ABSENT = f"ranvier lacks it; {GUIDE}"


class TransferMechanism(Mechanism):
    """A mechanism that adds ``noise`` to its input, applies its function, and may ``clip`` that.

    In ``integrator_mode`` the function gets ``s = (1 - rate) * s + rate * x + noise``. ``s`` starts
    at ``initial_value``, lasts over trials and calls, and goes back there on ``reset()``. When the
    mode is switched on again, ``on_resume_integrator_mode`` says where ``s`` goes on from: the
    ``CURRENT_VALUE``, the ``LAST_INTEGRATED_VALUE``, or with ``RESET`` the initial one. With a
    ``termination_threshold``, an execution integrates until no unit changes by more than that.
    """

    pairs_ports_with_items = False

    noise = Noise(0.0)
    integration_rate = IntegrationRate(0.5, low=0, high=1)
    initial_value = PerUnit(0.0)
    integrator_mode = IntegratorMode()
    termination_threshold = TerminationThreshold()
    on_resume_integrator_mode = choice(kw.CURRENT_VALUE, kw.LAST_INTEGRATED_VALUE, kw.RESET)
    clip = Setting(as_bounds)
    integrator_function, termination_measure = Fixed(_ABSENT), Fixed(_ABSENT)
    termination_comparison_op = Fixed(_ABSENT)

    # What the mechanism has been, which checkpoints keep as they do other settings.
    _began_integrating = Setting(checks.flag, is_code=False)
    _had_unit_rates = Setting(checks.flag)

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
        integrator_mode: bool = False,
        integration_rate: object = None,
        initial_value: object = None,
        noise: object = None,
        clip: tuple[float | None, float | None] | None = None,
        reset_stateful_function_when: Condition | None = None,
        exclude_from_gradient_calc: str | bool = False,
        on_resume_integrator_mode: str | None = None,
        termination_threshold: float | None = None,
    ) -> None:
        super().__init__(default_variable, input_shapes, function, input_ports, output_ports, name)
        self.exclude_from_gradient_calc = exclude_from_gradient_calc
        self.reset_stateful_function_when = reset_stateful_function_when
        resumes = on_resume_integrator_mode
        self.on_resume_integrator_mode = kw.CURRENT_VALUE if resumes is None else resumes
        self._began_integrating = self._had_unit_rates = False
        self.integrator_mode, self.clip = integrator_mode, clip
        self._began_integrating = self.integrator_mode
        self.noise_source = None
        given = {
            "integration_rate": integration_rate,
            "initial_value": initial_value,
            "noise": noise,
            THRESHOLD: termination_threshold,
        }
        for parameter, value in given.items():
            if value is not None:
                self.assign(parameter, value)

    def _result_names(self) -> list[str]:
        return result_names(len(self.widths))

    @property
    def noise_source(self) -> Function | None:
        """The distribution that its noise is drawn from, if it has one."""
        return self._noise_source

    @noise_source.setter
    def noise_source(self, source: Function | None) -> None:
        self._noise_source = source and self.take_function(f"noise of {self!r}", source)[0]
        self._edited()

    def functions(self) -> Iterator[Function]:
        """The functions that make its value, and the distribution of its noise."""
        yield from super().functions()
        if self.noise_source is not None:
            yield self.noise_source

    def per_port(self, name: str, scope: Scope) -> list[Operand]:
        """A parameter, split among the input ports."""
        value, widths = scope.parameter(self, name), [port.width for port in self.input_ports]
        if not isinstance(value, Node) or value.size != sum(widths) or len(widths) == 1:
            return [value] * len(widths)
        return list(np.split(value, np.cumsum(widths)[:-1]))

    @property
    def may_integrate(self) -> bool:
        """Whether any context, call or member of a sweep can have it in ``integrator_mode``."""
        return MODE in self.declared or self.integrator_mode

    def integrates(self, scope: Scope) -> Flag:
        """Whether it is in ``integrator_mode``: a plain bool, unless contexts can differ."""
        flag: Flag = scope.parameter(self, MODE) != 0
        return flag

    @property
    def may_be_unfinished(self) -> bool:
        """Whether it can both integrate and have a ``termination_threshold``."""
        return self.may_integrate and THRESHOLD in self.declared

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Execute once, and keep the value from before if that decides when it finishes."""
        if self.may_be_unfinished:
            self.write(scope, PREVIOUS, [*map(scope.read, self.slots(kw.VALUE))])
        super().fire(variable, scope)

    def has_finished(self, scope: Scope) -> Flag:
        """Whether the latest execution changed no unit by more than the threshold."""
        if not self.may_be_unfinished:
            return True
        after = ir.concatenate(scope.read(slot) for slot in self.slots(kw.VALUE))
        before = ir.concatenate(
            scope.read(Slot(self, PREVIOUS, i)) for i in range(len(self.widths))
        )
        has_settled = ir.as_node(abs(after - before).max() <= scope.parameter(self, THRESHOLD))
        return has_settled.all() | negation(self.integrates(scope))

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """Integrate, add noise, apply the function and clip."""
        driven = self._driven(variable, scope)
        if self.noise_source is not None:
            draws = self.noise_source.apply_to_ports(variable, scope.at(_NOISE_STREAM))
            noise = [scope.modulated(Slot(self, kw.NOISE), draw) for draw in draws]
            driven = [x + draw for x, draw in zip(driven, noise, strict=True)]
        if self.may_integrate:
            for item, x in enumerate(driven):
                scope.write_if(self.integrates(scope), Slot(self, INTEGRAL, item), x)
        return self._transferred(driven, scope)

    def _driven(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        if self.may_integrate:
            rates, flag = self.per_port("integration_rate", scope), self.integrates(scope)
            integrals = [
                scope.read(Slot(self, INTEGRAL, item)) * (1 - rate) + x * rate
                for item, (x, rate) in enumerate(zip(variable, rates, strict=True))
            ]
            pairs = zip(integrals, variable, strict=True)
            variable = integrals if flag is True else [ir.where(flag, *pair) for pair in pairs]
        if self.noise_source is not None:
            return list(variable)
        return [x + noise for x, noise in zip(variable, self.per_port("noise", scope), strict=True)]

    def _transferred(self, driven: Sequence[Node], scope: Scope) -> list[Node]:
        value = super().respond(driven, scope)
        return value if self.clip is None else [ir.clip(item, *self.clip) for item in value]

    def resting(self, scope: Scope) -> list[Node]:
        """The response to the default variable, without any random draw of its own."""
        defaults, scope = [ir.constant(port.default) for port in self.input_ports], scope.at_rest()
        return self._transferred(self._driven(defaults, scope), scope)

    def restart(self, scope: Scope, start: Sequence[Node] | None = None) -> None:
        """An integrator goes back to its initial value, or to the one that is given."""
        if (flag := self.integrates(scope)) is False:
            super().restart(scope, start)
            return
        self.restart_functions(scope)
        integrating = scope.branch()
        self._start_integral(integrating, start)
        changes = scope.changes(integrating)
        if flag is not True:
            fits = list(self.start_widths()) == list(super().start_widths())
            super().restart(scope, start if fits else None)
        for slot, value in changes.items():
            scope.write_if(flag, slot, value)

    def resume_integration(self, state: State) -> None:
        """Set the integral in a context where ``integrator_mode`` was just switched on."""
        has_integrated = self._began_integrating or state.holds(Slot(self, INTEGRAL))
        how, slots = self.on_resume_integrator_mode, self.slots(kw.VALUE)
        if not (has_integrated and state.holds(slots[0])) or how == kw.LAST_INTEGRATED_VALUE:
            return
        # A value of other widths than the input ports cannot be the integral.
        takes_value = how == kw.CURRENT_VALUE and list(self.widths) == self.input_shapes

        def formula(scope: Scope, _: list[Node]) -> list[Node]:
            self._start_integral(scope, [*map(scope.read, slots)] if takes_value else None)
            return []

        state.values.update(evaluate(formula, state, seed=0)[1])
        self.forget_traces(state)

    def _start_integral(self, scope: Scope, start: Sequence[Node] | None) -> None:
        if start is None:
            values = zip(self.input_ports, self.per_port("initial_value", scope), strict=True)
            start = [ir.full(ir.Type((port.width,))) + value for port, value in values]
        self.write(scope, INTEGRAL, start)
        self.write(scope, kw.VALUE, self._transferred(start, scope.at_rest()))

    def start_widths(self) -> Sequence[int]:
        """An integrator's state has the widths of its input ports."""
        return self.input_shapes if self.may_integrate else super().start_widths()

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
        widths = [port.width for port in self.input_ports]
        start = np.broadcast_to(state.read(Slot(self, "initial_value")), sum(widths))
        return np.split(start, np.cumsum(widths))[slot.item]


class RecurrentTransferMechanism(TransferMechanism):
    """A TransferMechanism that adds its last output to its input, through ``recurrent_projection``.

    Its weights are ``matrix``, with ``auto`` on the diagonal and ``hetero`` off it where those are
    given. By default each unit excites every other by 1, and not itself. They learn by their
    gradient like any others, or with ``enable_learning`` by Hebb's rule or a ``learning_function``.
    """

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
    ) -> None:
        super().__init__(
            default_variable, input_shapes, function, input_ports, output_ports, name,
            integrator_mode=integrator_mode, integration_rate=integration_rate,
            initial_value=initial_value, noise=noise, clip=clip,
            reset_stateful_function_when=reset_stateful_function_when,
            exclude_from_gradient_calc=exclude_from_gradient_calc,
            on_resume_integrator_mode=on_resume_integrator_mode,
            termination_threshold=termination_threshold,
        )  # fmt: skip
        weights = matrices.as_spec(
            f"matrix of {self!r}", kw.HOLLOW_MATRIX if matrix is None else matrix
        )
        if auto is not None or hetero is not None:
            weights = self._composed(weights, auto, hetero, is_given=matrix is not None)
        if checks.flag(f"enable_learning of {self!r}", enable_learning):
            learning_function = learning_function or hebbian(hollow=True)
        elif learning_function is not None:
            raise SettingError(f"learning_function of {self!r} needs enable_learning=True")
        self.recurrent_projection = MappingProjection(
            self, self, weights, learning_rate=learning_rate, learning_rule=learning_function
        )
        self.own_projections.append(self.recurrent_projection)

    def _composed(
        self, spec: matrices.MatrixSpec, auto: object, hetero: object, is_given: bool
    ) -> Array:
        if isinstance(spec, matrices.Initializer) or (
            is_given and auto is not None and hetero is not None
        ):
            raise SettingError(
                f"{self!r} cannot use that matrix beside auto and hetero; give fewer"
            )
        width = self.input_port.width
        matrices.check_fit(f"matrix of {self!r}", spec, (width, width))
        weights, diagonal = matrices.build(spec, (width, width), ()), np.eye(width, dtype=bool)
        for name, value, place, rank in (
            ("auto", auto, diagonal, 1),
            ("hetero", hetero, ~diagonal, 2),
        ):
            if value is not None:
                array = checks.finite_array(f"{name} of {self!r}", value)
                if array.size != 1 and array.shape != (width,) * rank:
                    raise checks.refuse(
                        f"{name} of {self!r}", f"a number or of shape {(width,) * rank}", array
                    )
                weights = np.where(place, array, weights)
        return weights

    @property
    def matrix(self) -> Handle:
        """The weights of the recurrent projection."""
        return self.recurrent_projection.matrix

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
    learning_function = Fixed("set the learning_rule of its recurrent_projection")

    @property
    def auto(self) -> Array:
        """The weight from each unit to itself. To change it, set ``matrix.base``."""
        return np.diag(self.matrix.base)

    @property
    def hetero(self) -> Array:
        """The weights between different units. To change them, set ``matrix.base``."""
        weights: Array = self.matrix.base - np.diag(self.auto)
        return weights
