"""Control: mechanisms whose value acts on the parameters of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Fixed, Handle, Once, Scope, Setting, Slot
from ranvier.errors import SettingError
from ranvier.functions.transfer import Identity
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import Named
from ranvier.graph.ports import InputPort, OutputPort, listed
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array, Node, Operand

_MODULATIONS = (kw.MULTIPLICATIVE, kw.ADDITIVE, kw.OVERRIDE, kw.DISABLE)
"""In the order that they act, where several signals meet on one parameter."""


def _is_pair(spec: object) -> bool:
    return isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], str)


def _several(specs: object) -> Sequence[Any]:
    return [specs] if _is_pair(specs) else listed(specs)


class ControlSignal(OutputPort):
    """Acts on parameters, each named as ``(name, mechanism)``. Their base values stay.

    It multiplies the parameter, is added to it (``ADDITIVE``) or replaces it (``OVERRIDE``).
    Until its mechanism has run, the signal is ``default_allocation``.
    """

    modulates, control_signals, default_allocation = Fixed(), Fixed(), Once[object]()

    @ported
    def __init__(
        self,
        modulates: object = None,
        modulation: str | None = None,
        *,
        default_allocation: object = None,
        function: object = None,
        name: str | None = None,
        control_signals: object = None,
    ) -> None:
        super().__init__(name=name, function=function)
        self.modulation = modulation
        self.default_allocation = default_allocation
        self.targets = [
            self._target(spec) for spec in (*_several(modulates), *_several(control_signals))
        ]
        for owner, parameter, _ in self.targets:
            if isinstance(owner.specs.get(parameter), Setting):
                raise SettingError(f"{parameter} of {owner!r} is a switch, which no signal acts on")
        if not self.targets:
            raise SettingError(f"{self!r} acts on nothing; give it modulates=(name, mechanism)")

    @property
    def modulation(self) -> str | None:
        """How it acts. None leaves that to the mechanism that it is about to be given to."""
        return self._modulation

    @modulation.setter
    def modulation(self, value: object) -> None:
        allowed = (None, *_MODULATIONS) if self.parent is None else _MODULATIONS
        self._modulation: str | None = checks.one_of(f"modulation of {self!r}", value, allowed)
        self._edited()

    def _target(self, spec: Any) -> Slot:
        port = spec.component if isinstance(spec, Handle) else spec
        if isinstance(port, InputPort) and port.parent is not None:
            return Slot(port, kw.VALUE)
        if isinstance(spec, Handle) and isinstance(spec.component.root, Mechanism):
            name = checks.one_of("a parameter", spec.name, spec.component.specs)
            return Slot(spec.component, name)
        if _is_pair(spec) and isinstance(spec[1], Mechanism):
            return spec[1].find_parameter(spec[0])
        raise checks.refuse("what a ControlSignal modulates", "a pair of (name, mechanism)", spec)

    def modulate(self, base: Operand, scope: Scope) -> Operand:
        """A parameter under this signal."""
        signal = self.send(scope)
        signal = signal.reshape(()) if signal.size == 1 else signal
        if self.modulation == kw.DISABLE:
            return base
        if self.modulation == kw.OVERRIDE:
            return signal
        return signal + base if self.modulation == kw.ADDITIVE else signal * base


def in_order(parameter: Slot, signals: Sequence[ControlSignal]) -> list[ControlSignal]:
    """The signals on one parameter: those that multiply, those that add, and one that overrides."""
    if len(overriding := [s for s in signals if s.modulation == kw.OVERRIDE]) > 1:
        raise SettingError(
            f"{parameter.name} of {parameter.owner!r} is overridden by both {overriding[0]!r} and "
            f"{overriding[1]!r}; keep one"
        )
    return sorted(signals, key=lambda signal: _MODULATIONS.index(signal.modulation))


def asked_for(mechanism: Mechanism) -> list[Slot]:
    """The parameters of a mechanism and of its functions that were given as CONTROL."""
    owners = (mechanism, *mechanism.functions())
    return [Slot(owner, name) for owner in owners for name in sorted({*owner._for_controller})]


def _as_signal(spec: Any) -> ControlSignal:
    if isinstance(spec, ControlSignal):
        return spec
    return ControlSignal(**spec) if isinstance(spec, dict) else ControlSignal(spec)


class ControlMechanism(Mechanism):
    """Reads the ports in ``monitor_for_control``, and sends its value as ``control_signals``.

    Each signal carries its own item of the value, or all carry the same if there is only one.
    """

    monitor_for_control, modulation, default_allocation = Fixed(), Fixed(), Fixed()
    control_signals = Once[Named[ControlSignal]]()

    @ported
    def __init__(
        self,
        default_variable: object = None,
        input_shapes: int | Sequence[int] | None = None,
        monitor_for_control: object = None,
        function: object = None,
        control_signals: object = None,
        name: str | None = None,
        *,
        modulation: str | None = None,
        default_allocation: object = None,
    ) -> None:
        signals = [_as_signal(spec) for spec in _several(control_signals)]
        monitors = [InputPort(projections=source) for source in listed(monitor_for_control)]
        if not monitors and default_variable is None and input_shapes is None:
            default_variable = [1.0]  # With no input, it leaves its parameters as they are.
        super().__init__(
            default_variable,
            input_shapes,
            Identity if function is None else function,
            monitors,
            signals,
            name,
        )
        if not signals:
            self.output_ports.clear()  # A composition gives it those that its nodes ask for.
        elif len(self.widths) not in (1, len(signals)):
            raise SettingError(
                f"{self!r} has a value of {len(self.widths)} items for {len(signals)} control "
                "signals; give it a function, such as LinearCombination, that makes one for all"
            )
        for projection in self.own_projections:
            projection.learnable = False
        shared = checks.one_of(f"modulation of {self!r}", modulation, (None, *_MODULATIONS))
        self.allocation = [np.ones(width) for width in self.widths]
        if default_allocation is not None:
            self.allocation = self.one_trial(
                f"default_allocation of {self!r}", default_allocation, self.widths
            )
        for signal in signals:
            signal.modulation = signal.modulation or shared or kw.MULTIPLICATIVE
            self._check_signal(signal)
        self.control_signals = Named(signals, "control signal")
        self._shared_modulation = shared or kw.MULTIPLICATIVE

    def add_signal(self, target: Slot) -> None:
        """Act on one more parameter, with the one item of the value."""
        if len(self.widths) > 1:
            raise SettingError(
                f"{self!r} has a value of several items, so list {target.name} of "
                f"{target.owner!r} in its control_signals"
            )
        signal = ControlSignal(target.owner.handle(target.name), self._shared_modulation)
        signal.attach(self, f"{target.owner.root.name}[{target.name}] ControlSignal")
        signal.item, signal.width = 0, self.widths[0]
        self._check_signal(signal)
        self.output_ports.append(signal)
        self.control_signals.append(signal)
        self._edited()

    def _check_signal(self, signal: ControlSignal) -> None:
        item = signal.slot.item
        if signal.default_allocation is not None:
            what, widths = f"default_allocation of {signal!r}", self.widths[item : item + 1]
            (self.allocation[item],) = self.one_trial(what, signal.default_allocation, widths)
        for target in signal.targets:
            widths = tuple(port.width for port in target.owner.root.input_ports)
            if signal.width != 1 and {signal.width} != set(widths):
                raise SettingError(
                    f"{signal!r} has {signal.width} units, but {target.name} of {target.owner!r} "
                    f"takes one number, or one for each unit of the widths {widths}"
                )
            is_transfer = isinstance(target.owner, TransferMechanism)
            if is_transfer and target.name == kw.INTEGRATION_RATE and signal.width != 1:
                target.owner._had_unit_rates = True

    @property
    def control_allocation(self) -> Array:
        """The value, which the signals carry."""
        return self.value

    def resting(self, scope: Scope) -> list[Node]:
        """The default allocation."""
        return [ir.constant(item) for item in self.allocation]
