"""Mechanisms that can integrate their input over time, and feed back on themselves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import (
    Fixed,
    Handle,
    Parameter,
    Scope,
    Setting,
    Slot,
    State,
)
from ranvier.component.parameter import Owner
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.custom import unbound
from ranvier.functions.distributions import Distribution
from ranvier.graph import matrices
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import Mechanism, result_names
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.ir import Array, Node, Operand
from ranvier.updates import Rule
from ranvier.updates.local import hebbian

INTEGRAL = "integral"

_NOISE_STREAM = -1


def _is_open(bound: object) -> bool:
    return bound is None or (isinstance(bound, float | np.floating) and abs(bound) == np.inf)


def _bounds(what: str, value: Any) -> tuple[float | None, float | None] | None:
    if value is None:
        return None
    if not isinstance(value, list | tuple | np.ndarray) or np.shape(np.array(value, object)) != (
        2,
    ):
        raise checks.refuse(what, "a pair of (lowest, highest)", value)
    low, high = (None if _is_open(bound) else checks.number(what, bound) for bound in value)
    if low is not None and high is not None and low > high:
        raise checks.refuse(what, "in the order (lowest, highest)", value)
    return low, high


class _PerUnit(Parameter):
    """One number, one for each unit, or one for each unit of each port."""

    def check(self, component: Owner, value: Any) -> Array:
        assert isinstance(component, Mechanism)
        what, widths = f"{self.name} of {component!r}", [p.width for p in component.input_ports]
        if len(set(widths)) > 1 and np.iterable(value) and len(list(value)) == len(widths):
            value = np.concatenate(component.one_trial(what, value, widths))
        array = super().check(component, value)
        if array.size == 1:
            return array.reshape(())
        if array.size == sum(widths) and array.shape[-1] in (array.size, widths[0]):
            return array.ravel()
        if {array.size} == set(widths):
            return np.tile(array.ravel(), len(widths))
        raise checks.refuse(what, f"one number, or one for each unit of the widths {widths}", array)


class _Noise(_PerUnit):
    def fitted(self, component: Owner, value: object) -> Array:
        assert isinstance(component, TransferMechanism)
        if (source := component.noise_source) is not None:
            raise SettingError(
                f"the noise of {component!r} is {source!r} in every context, call and sweep; "
                f"vary one of its parameters, {list(source.specs)}"
            )
        return super().fitted(component, value)

    def assign(self, component: Owner, value: Any, context: object) -> None:
        assert isinstance(component, TransferMechanism)
        is_class = isinstance(value, type) and issubclass(value, Distribution)
        source = value() if is_class else unbound(value)
        if callable(source) and not isinstance(source, Distribution):
            wanted = "numbers, NormalDist() or UniformDist(), which draw alike in every mode"
            raise checks.refuse(f"noise of {component!r}", wanted, value)
        is_random = isinstance(source, Distribution)
        if is_random and context is not None:
            raise SettingError(f"the noise of {component!r} has one distribution in all contexts")
        super().assign(component, 0.0 if is_random else source, context)
        if is_random or (component.noise_source is not None and context is None):
            component.noise_source = source.owned_by(component) if is_random else None
            component._edited()


class TransferMechanism(Mechanism):
    """A mechanism that adds ``noise`` to its input, applies its function, and may ``clip`` that.

    In ``integrator_mode`` the function gets ``s = (1 - rate) * s + rate * x + noise``. ``s`` starts
    at ``initial_value``, lasts over trials and calls, and goes back there on ``reset()``.
    """

    pairs_ports_with_items = False

    noise = _Noise(0.0)
    integration_rate = _PerUnit(0.5, low=0, high=1)
    initial_value = _PerUnit(0.0)
    integrator_mode = Setting(checks.flag)
    clip = Setting(_bounds)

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
    ) -> None:
        super().__init__(default_variable, input_shapes, function, input_ports, output_ports, name)
        self.exclude_from_gradient_calc = exclude_from_gradient_calc
        self.reset_stateful_function_when = reset_stateful_function_when
        self.integrator_mode, self.clip = integrator_mode, clip
        self.noise_source: Distribution | None = None
        given = {
            "integration_rate": integration_rate,
            "initial_value": initial_value,
            "noise": noise,
        }
        for parameter, value in given.items():
            if value is not None:
                self.assign(parameter, value)

    def _result_names(self) -> list[str]:
        return result_names(len(self.widths))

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

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """Integrate, add noise, apply the function and clip."""
        driven = self._driven(variable, scope)
        if self.noise_source is not None:
            draws = self.noise_source.apply_to_ports(variable, scope.at(_NOISE_STREAM))
            driven = [x + draw for x, draw in zip(driven, draws, strict=True)]
        if self.integrator_mode:
            self.write(scope, INTEGRAL, driven)
        return self._transferred(driven, scope)

    def _driven(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        if self.integrator_mode:
            rates = self.per_port("integration_rate", scope)
            variable = [
                scope.read(Slot(self, INTEGRAL, item)) * (1 - rate) + x * rate
                for item, (x, rate) in enumerate(zip(variable, rates, strict=True))
            ]
        return [x + noise for x, noise in zip(variable, self.per_port("noise", scope), strict=True)]

    def _transferred(self, driven: Sequence[Node], scope: Scope) -> list[Node]:
        value = super().respond(driven, scope)
        return value if self.clip is None else [ir.clip(item, *self.clip) for item in value]

    def resting(self, scope: Scope) -> list[Node]:
        """The response to the default variable, without any random draw of its own."""
        defaults, scope = [ir.constant(port.default) for port in self.input_ports], scope.branch()
        return self._transferred(self._driven(defaults, scope), scope)

    def restart(self, scope: Scope, start: Sequence[Node] | None = None) -> None:
        """An integrator goes back to its initial value, or to the one that is given."""
        if not self.integrator_mode:
            super().restart(scope, start)
            return
        if start is None:
            values = zip(self.input_ports, self.per_port("initial_value", scope), strict=True)
            start = [ir.full(ir.Type((port.width,))) + value for port, value in values]
        self.write(scope, INTEGRAL, start)
        self.write(scope, kw.VALUE, self._transferred(start, scope.branch()))

    def start_widths(self) -> Sequence[int]:
        """An integrator's state has the widths of its input ports."""
        return [port.width for port in self.input_ports] if self.integrator_mode else self.widths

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
    ) -> None:
        super().__init__(
            default_variable, input_shapes, function, input_ports, output_ports, name,
            integrator_mode=integrator_mode, integration_rate=integration_rate,
            initial_value=initial_value, noise=noise, clip=clip,
            reset_stateful_function_when=reset_stateful_function_when,
            exclude_from_gradient_calc=exclude_from_gradient_calc,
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
