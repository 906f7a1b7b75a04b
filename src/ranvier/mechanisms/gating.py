"""Gating: control of the values of ports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ranvier.compatibility import ported
from ranvier.component import Fixed
from ranvier.component.modulation import GatingProjection
from ranvier.errors import ArgumentError, ComponentError
from ranvier.functions.base import FunctionLike
from ranvier.graph.control import ControlMechanism
from ranvier.graph.named import Named
from ranvier.graph.port_base import PortsLike
from ranvier.graph.signals import ControlSignal
from ranvier.ir import Array

__all__ = [
    "GatingMechanism",
    "GatingMechanismError",
    "GatingProjection",
    "GatingSignal",
    "GatingSignalError",
]

GatingMechanismError = GatingSignalError = ComponentError


class GatingSignal(ControlSignal):
    """A control signal that scales the values of ports.

    Args:
        gate: The ports that it acts on. A mechanism stands for its first input port. ``modulates``
            and ``projections`` are other names for this.
        modulation: ``MULTIPLICATIVE``, ``ADDITIVE`` or ``OVERRIDE``. None is its mechanism's.
        **more: Any other argument of ``ControlSignal``.
    """

    gates = True
    projection_type = GatingProjection
    gate = Fixed()

    def __init__(self, gate: PortsLike = None, modulation: str | None = None, **more: Any) -> None:
        others = {name: more.pop(name, None) for name in ("modulates", "projections")}
        super().__init__(self._either(gate=gate, **others), modulation, **more)


class GatingMechanism(ControlMechanism):
    """A control mechanism that scales the values of ports by its own value.

    Its other arguments are those of a ``ControlMechanism``.

    Args:
        monitor_for_gating: The mechanisms or output ports that it reads.
        default_allocation: What the signals send until it has run. None is 0.5.
        gate: For each signal, a ``GatingSignal`` or the ports that it acts on. A mechanism stands
            for its first input port.
        gating_signals: Another name for ``gate``.
    """

    gates = True
    signal_type = GatingSignal
    resting_allocation = 0.5
    gate, monitor_for_gating = Fixed(), Fixed()

    @ported
    def __init__(
        self,
        input_shapes: int | Sequence[int] | None = None,
        monitor_for_gating: PortsLike = None,
        function: FunctionLike = None,
        default_allocation: ArrayLike | None = None,
        gate: PortsLike = None,
        modulation: str | None = None,
        name: str | None = None,
        *,
        gating_signals: PortsLike = None,
        default_variable: ArrayLike | None = None,
        objective_mechanism: object = None,
    ) -> None:
        if gate is not None and gating_signals is not None:
            raise ArgumentError(f"{type(self).__name__} got gate= and gating_signals=; give one")
        super().__init__(
            default_variable,
            input_shapes,
            monitor_for_gating,
            function,
            gating_signals if gate is None else gate,
            name,
            modulation=modulation,
            default_allocation=default_allocation,
            objective_mechanism=objective_mechanism,
        )

    @property
    def gating_signals(self) -> Named[ControlSignal]:
        """Its signals."""
        return self.control_signals

    @property
    def gating_allocation(self) -> Array:
        """The allocation of each signal."""
        return self.control_allocation
