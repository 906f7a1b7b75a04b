"""The locus coeruleus as a FitzHugh-Nagumo oscillator that sets the gain of other mechanisms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import current_arguments
from ranvier.component import Parameter, Scope
from ranvier.component.modulation import ControlProjection, slot_of
from ranvier.errors import ComponentError
from ranvier.functions.base import Function
from ranvier.functions.combination import CombineMeans
from ranvier.functions.costs import parameter_in_role
from ranvier.functions.dynamics import FitzHughNagumoIntegrator
from ranvier.graph.control import ControlMechanism
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import listed
from ranvier.graph.signals import ControlSignal
from ranvier.ir import Node

__all__ = ["LCControlMechanism", "LCControlMechanismError"]

LCControlMechanismError = ComponentError

_SUFFIX = "_FitzHughNagumo"


class LCControlMechanism(ControlMechanism):
    """A model of the locus coeruleus (LC), which sets the gain of other mechanisms.

    As in Gilzenrat et al. (2002), its function is a ``FitzHughNagumoIntegrator``, whose ``v``
    stands for the activity of the locus coeruleus, and ``w`` for the norepinephrine that it
    releases. It sends ``base_level_gain + scaling_factor_gain * w``. Its value is that, ``v``,
    ``w`` and the time. Its other arguments are those of a ``ControlMechanism``.

    Args:
        default_allocation: What it sends until it has run. None is the gain at the starting ``w``.
        objective_mechanism: With True, one is made that adds up the means of what is monitored.
        modulated_mechanisms: The mechanisms whose multiplicative parameter, such as the gain or the
            slope, it acts on. A composition stands for all of its mechanisms that have one.
        integration_method: "RK4" or "EULER".
        base_level_gain: What it sends where ``w`` is zero. None is 0.5.
        scaling_factor_gain: Multiplies ``w``. None is 3.
        **oscillator: The parameters of the function, each with ``_FitzHughNagumo`` after its name,
            as in ``mode_FitzHughNagumo=0.9``.
    """

    base_level_gain = Parameter(0.5)
    scaling_factor_gain = Parameter(3.0)

    checkpointed = ("_has_default",)
    _has_default = False

    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        default_allocation: ArrayLike | None = None,
        objective_mechanism: object = True,
        monitor_for_control: PortsLike = None,
        modulated_mechanisms: object = None,
        modulation: str | None = None,
        integration_method: str = "RK4",
        *,
        base_level_gain: ArrayLike | None = None,
        scaling_factor_gain: ArrayLike | None = None,
        name: str | None = None,
        **oscillator: Any,
    ) -> None:
        known = [parameter + _SUFFIX for parameter in FitzHughNagumoIntegrator.specs]
        shared = {key: oscillator.pop(key) for key in self._shared_arguments if key in oscillator}
        given = current_arguments(type(self).__name__, oscillator, known)
        parameters = {key.removesuffix(_SUFFIX): value for key, value in given.items()}
        signal = ControlSignal(default_allocation=default_allocation)
        super().__init__(
            default_variable,
            monitor_for_control=monitor_for_control,
            function=FitzHughNagumoIntegrator(integration_method=integration_method, **parameters),
            control_signals=signal,
            name=name,
            modulation=modulation,
            objective_mechanism=objective_mechanism,
            **shared,
        )
        self._has_default = default_allocation is not None
        if base_level_gain is not None:
            self.base_level_gain = base_level_gain
        if scaling_factor_gain is not None:
            self.scaling_factor_gain = scaling_factor_gain
        self.add_modulated_mechanisms(modulated_mechanisms)

    def _default_objective(self) -> Function:
        return CombineMeans()

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """The oscillator. The gain comes before its items, and is as wide as ``w``."""
        function, widths = super().take_function(what, spec)
        if not isinstance(function, FitzHughNagumoIntegrator) or len(self.input_ports) > 1:
            raise checks.refuse(what, "a FitzHughNagumoIntegrator of one input port", function)
        return function, (widths[1], *widths)

    def _item_carried(self, position: int) -> int:
        return 0

    @property
    def modulated_mechanisms(self) -> list[Mechanism]:
        """The mechanisms that it acts on."""
        return [slot_of(link.receiver).owner.root for link in self.control_projections]

    def add_modulated_mechanisms(self, mechanisms: object) -> None:
        """Act on some more ``mechanisms``: one, a list, or all that a composition now has."""
        if isinstance(mechanisms, Graph):
            inside = mechanisms.mechanisms_in(mechanisms)
            mechanisms = [m for m in inside if _gain(m) and not isinstance(m, ControlMechanism)]
        for mechanism in listed(mechanisms):
            if not _gain(mechanism):
                wanted = "a composition, or mechanisms whose functions have a gain or the like"
                raise checks.refuse(f"modulated_mechanisms of {self!r}", wanted, mechanism)
        for mechanism in listed(mechanisms):
            if mechanism not in self.modulated_mechanisms:
                ControlProjection(self, mechanism.function.handle(_gain(mechanism)))

    def remove_modulated_mechanisms(self, mechanisms: object) -> None:
        """Stop acting on some ``mechanisms``: one, or a list."""
        for signal in self.control_signals:
            for link in list(signal.control_projections):
                if slot_of(link.receiver).owner.root in listed(mechanisms):
                    signal.drop(link)

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """The gain, and the state of the oscillator."""
        v, w, time = super().respond(variable, scope)
        gain = w * scope.parameter(self, "scaling_factor_gain")
        return [gain + scope.parameter(self, "base_level_gain"), v, w, time]

    def resting(self, scope: Scope) -> list[Node]:
        """The oscillator at its start, with the gain that follows or the default allocation."""
        gain, *oscillator = Mechanism.resting(self, scope)
        return [super().resting(scope)[0] if self._has_default else gain, *oscillator]


def _gain(mechanism: object) -> str | None:
    function = mechanism.function if isinstance(mechanism, Mechanism) else None
    return parameter_in_role(function, kw.MULTIPLICATIVE)
