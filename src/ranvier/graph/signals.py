"""The control signal: an output port that acts on parameters and ports, at a cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Fixed, Handle, Once, Scope, Setting, Slot, State
from ranvier.component.modulation import ControlProjection, Modulating, announce, slot_of
from ranvier.errors import ArgumentError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.costs import CostFunctions, TransferWithCosts, parameter_in_role
from ranvier.functions.custom import as_function
from ranvier.functions.samples import SampleIterator, sample_table
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import OutputPort, Port, listed
from ranvier.ir import Array, Node, Operand

OPERATIONS = (kw.MULTIPLICATIVE, kw.ADDITIVE, kw.OVERRIDE, kw.DISABLE)
"""In the order that they act, where several signals meet on one parameter."""

COST_PARTS = ("intensity_cost_fct", "adjustment_cost_fct", "duration_cost_fct", "combine_costs_fct")
_COST_MODULATIONS = {
    f"{part}_{word}_param": (part, operation)
    for part in COST_PARTS
    for word, operation in (("mult", kw.MULTIPLICATIVE), ("add", kw.ADDITIVE))
}
"""The modulations that act on a cost function of another signal."""
MODULATIONS = (*OPERATIONS, *_COST_MODULATIONS)

HAS_RUN = "has run"


def several(specs: object) -> Sequence[Any]:
    """Specifications as a list, where ``(name, mechanism)`` is one."""
    return [specs] if _is_pair(specs) else listed(specs)


def _is_pair(spec: object) -> bool:
    return isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], str | list)


def _named(name: object, mechanism: Mechanism) -> Handle | Port:
    """A parameter or a port of a mechanism."""
    if isinstance(name, Handle | Port):
        return name
    is_parameter = any(owner.offers(str(name)) for owner in (mechanism, *mechanism.functions()))
    for port in () if is_parameter else (*mechanism.output_ports, *mechanism.input_ports):
        if port.name == name:
            return port
    owner, known, _ = mechanism.find_parameter(str(name))
    handle: Handle = owner.handle(known)
    return handle


class _OfCosts:
    """An attribute of a signal that its ``costs`` keep, under a name of their own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, signal: ControlSignal | None, owner: type) -> Any:
        return self if signal is None else getattr(signal.costs, self._name)

    def __set__(self, signal: ControlSignal, value: object) -> None:
        setattr(signal.costs, self._name, value)


class ControlSignal(OutputPort, Modulating):
    """An output port of a control mechanism that modulates parameters or ports.

    Its *allocation* is an item of its mechanism's value. It sends the *intensity*, which is a
    function of that. The base values of what it modulates do not change.

    Args:
        modulates: One target or a list. Each is ``(name, mechanism)``, ``([names], mechanism)``, a
            port, one of a mechanism's ``parameter_ports``, or a ``ControlProjection``.
        modulation: Whether it multiplies its targets (``MULTIPLICATIVE``), is added to them
            (``ADDITIVE``), replaces them (``OVERRIDE``) or leaves them alone (``DISABLE``). One
            such as ``INTENSITY_COST_FCT_MULTIPLICATIVE_PARAM`` acts on a cost of another signal.
            None leaves it to its mechanism.
        default_allocation: The allocation until its mechanism has run. None leaves it to the
            mechanism.
        allocation_samples: The allocations that an ``OptimizationControlMechanism`` tries: a list,
            an array or a ``SampleSpec``.
        transfer_function: What makes the intensity from the allocation. None leaves it unchanged.
        cost_options: Which costs count, as a ``CostFunctions`` or a list of them. None means that
            it costs nothing.
        intensity_cost_function: The cost of the intensity. None means ``Exponential``.
        adjustment_cost_function: The cost of the size of a change in intensity. None means
            ``Linear``.
        duration_cost_function: The cost that builds up over executions. None means
            ``SimpleIntegrator``.
        combine_costs_function: What makes one cost from a row for each of those. None means their
            sum.
        name: The name of the port. None means one after what it modulates.
        variable: Another name for ``default_allocation``.
        function: Another name for ``transfer_function``.
        control_signals: More targets, in the forms that ``modulates`` takes.
    """

    modulates, control_signals, transfer_function = Fixed(), Fixed(), Fixed()
    default_allocation = Once[object]()
    cost_options = _OfCosts("enabled_cost_functions")
    intensity_cost_function = _OfCosts("intensity_cost_fct")
    adjustment_cost_function = _OfCosts("adjustment_cost_fct")
    duration_cost_function = _OfCosts("duration_cost_fct")
    combine_costs_function = _OfCosts("combine_costs_fct")
    intensity_cost = _OfCosts("intensity_cost")
    adjustment_cost = _OfCosts("adjustment_cost")
    duration_cost = _OfCosts("duration_cost")
    cost = _OfCosts("combined_costs")

    projection_type = ControlProjection
    samples: Array | None = None
    """The ``allocation_samples``, with a row for each."""
    start: Array | None = None
    """Its own default allocation, if it shares its item of the value with other signals."""

    @ported
    def __init__(
        self,
        modulates: PortsLike = None,
        modulation: str | None = None,
        *,
        default_allocation: ArrayLike | None = None,
        allocation_samples: object = None,
        transfer_function: FunctionLike = None,
        cost_options: CostFunctions | Sequence[CostFunctions] | None = None,
        intensity_cost_function: FunctionLike = None,
        adjustment_cost_function: FunctionLike = None,
        duration_cost_function: FunctionLike = None,
        combine_costs_function: FunctionLike = None,
        name: str | None = None,
        variable: object = None,
        function: FunctionLike = None,
        control_signals: PortsLike = None,
    ) -> None:
        transfer = self._either(transfer_function=transfer_function, function=function)
        super().__init__(name=name, function=transfer)
        self.control_projections: list[ControlProjection] = []
        self.modulation, self.allocation_samples = modulation, allocation_samples
        self.default_allocation = self._either(
            default_allocation=default_allocation, variable=variable
        )
        self.costs = TransferWithCosts(
            enabled_cost_functions=cost_options,
            intensity_cost_fct=intensity_cost_function,
            adjustment_cost_fct=adjustment_cost_function,
            duration_cost_fct=duration_cost_function,
            combine_costs_fct=combine_costs_function,
        ).owned_by(self)
        specs = (*several(modulates), *several(control_signals))
        for projection in [each for spec in specs for each in self._projections_for(spec)]:
            self.carry(projection)

    def _either(self, **spellings: Any) -> Any:
        given = [value for value in spellings.values() if value is not None]
        if len(given) > 1:
            raise ArgumentError(f"{type(self).__name__} got both of {[*spellings]}; give one")
        return given[0] if given else None

    # What it acts on

    def _projections_for(self, spec: Any) -> Iterator[ControlProjection]:
        if isinstance(spec, ControlProjection):
            yield spec
        elif _is_pair(spec) and isinstance(spec[1], Mechanism):
            for name in listed(spec[0]):
                yield self.projection_type(None, _named(name, spec[1]))
        else:
            yield self.projection_type(None, spec)

    def carry(self, projection: ControlProjection) -> None:
        """Act on the receiver of a projection too."""
        receiver = projection.receiver
        if projection.sender not in (None, self):
            raise SettingError(f"{projection!r} already has the sender {projection.sender!r}")
        if isinstance(receiver, Mechanism) and (self.gates or projection.gates):
            receiver = projection.receiver = receiver.input_port
        if receiver is not None:
            self._check_receiver(receiver)
            announce(projection)
        if projection.function is not None:
            what = f"function of {projection!r}"
            projection.function = as_function(what, projection.function).owned_by(self)
        projection.sender = self
        if receiver is not None and projection not in self.control_projections:
            self.control_projections.append(projection)
        self._edited()

    def drop(self, projection: ControlProjection) -> None:
        """Stop modulating the receiver of a ``projection``."""
        self.control_projections.remove(projection)
        projection.sender = None
        self._edited()

    def _check_receiver(self, receiver: object) -> None:
        if not isinstance(receiver, Handle | Port):
            wanted = "a pair of (name, mechanism), a port or a parameter port"
            raise checks.refuse(f"what a {type(self).__name__} modulates", wanted, receiver)
        owner, name, _ = slot_of(receiver)
        if isinstance(owner, OutputPort):
            owner.is_gated = True
            owner._edited()
        if isinstance(owner, Port):
            return
        checks.one_of("a parameter", name, owner.specs)
        if isinstance(owner.specs[name], Setting):
            raise SettingError(f"{name} of {owner!r} is a switch, which no signal acts on")

    @property
    def efferents(self) -> list[Any]:
        """Its control projections, and then any mapping projections."""
        return [*self.control_projections, *self.links]

    @property
    def targets(self) -> list[Slot]:
        """The slot that each of its control projections acts on."""
        return [self._target(projection.receiver) for projection in self.control_projections]

    def _target(self, receiver: Handle | Port) -> Slot:
        """A signal on a port acts on a parameter of the port's function, if it has one to match."""
        slot = slot_of(receiver)
        if self.modulation in _COST_MODULATIONS:
            part = _COST_MODULATIONS[self.modulation][0]
            function = getattr(slot.owner.costs, part) if hasattr(slot.owner, "costs") else None
            if (name := parameter_in_role(function, self.operation)) is None:
                raise SettingError(
                    f"{self!r} has modulation={self.modulation!r}, so it must modulate a "
                    f"ControlSignal whose {part} has such a parameter, not {slot.owner!r}"
                )
            return Slot(function, name)
        function = slot.owner.function if isinstance(slot.owner, Port) else None  # type: ignore[attr-defined]
        name = parameter_in_role(function, self.operation)
        return slot if name is None else Slot(function, name)

    @property
    def modulation(self) -> str | None:
        """How it acts. None leaves that to the mechanism that it is about to be given to."""
        return self._modulation

    @modulation.setter
    def modulation(self, value: object) -> None:
        allowed = (None, *MODULATIONS) if self.parent is None else MODULATIONS
        self._modulation: str | None = checks.one_of(f"modulation of {self!r}", value, allowed)
        self._edited()

    @property
    def operation(self) -> str:
        """Which of the ``OPERATIONS`` its modulation is."""
        modulation = self.modulation or kw.MULTIPLICATIVE
        return _COST_MODULATIONS[modulation][1] if modulation in _COST_MODULATIONS else modulation

    @property
    def allocation_samples(self) -> SampleIterator | None:
        """The allocations that a search tries."""
        if self.samples is None:
            return None
        return SampleIterator(self.samples[:, 0] if self.samples.shape[1] == 1 else self.samples)

    @allocation_samples.setter
    def allocation_samples(self, spec: object) -> None:
        self.samples = None if spec is None else sample_table(f"the samples of {self!r}", spec)
        self.root._edited()

    def default_name(self, position: int) -> str:
        """A name after what it modulates if that is in one mechanism, or else its ``position``."""
        receivers = [projection.receiver for projection in self.control_projections]
        owners = {slot_of(receiver).owner.root for receiver in receivers}
        if len(owners) != 1:
            return f"{type(self).__name__}-{position}"
        names = ", ".join(receiver.name for receiver in receivers)
        return f"{owners.pop().name}[{names}] {type(self).__name__}"

    # Formulas

    def modulate(self, base: Operand, scope: Scope, target: Slot | None = None) -> Operand:
        """The formula of a parameter or a port under this signal.

        Args:
            base: Its value before this signal acts.
            scope: The scope that has what the signal now sends.
            target: Which of the signal's ``targets`` it is. None means the first.
        """
        signal = self.send(scope)
        function = self.control_projections[self.targets.index(target) if target else 0].function
        signal = signal if function is None else function.apply(signal, scope)
        signal = signal.reshape(()) if signal.size == 1 else signal
        if self.operation == kw.DISABLE:
            return base
        if self.operation == kw.OVERRIDE:
            return signal
        return signal + base if self.operation == kw.ADDITIVE else signal * base

    def allocated(self, scope: Scope) -> Node:
        """The formula of its allocation in ``scope``."""
        item = scope.read(self.slot)
        if self.start is None:
            return item
        return ir.where(scope.read(Slot(self, HAS_RUN)) != 0, item, self.start)

    def _derived(self, scope: Scope) -> Node:
        if self.start is not None:
            allocation, scope = self.allocated(scope), scope.branch()
            scope.write(self.slot, allocation)
        return super()._derived(scope)

    @property
    def is_plain(self) -> bool:
        """Whether it sends its item of the value unchanged."""
        return self.start is None and super().is_plain

    def mark(self, scope: Scope, *, has_run: bool) -> None:
        """Write to ``scope`` whether its mechanism ``has_run``, which ends its own default."""
        if self.start is not None:
            scope.write(Slot(self, HAS_RUN), ir.constant(np.full(1, float(has_run))))

    def initial(self, slot: Slot) -> Array:
        """At first its mechanism has not run."""
        return np.zeros(1) if slot.name == HAS_RUN else super().initial(slot)

    def initial_in(self, slot: Slot, state: State) -> Array:
        """What one of its slots starts as."""
        return self.initial(slot) if slot.name == HAS_RUN else super().initial_in(slot, state)

    def total_cost(self, scope: Scope) -> Node:
        """The formula of its combined costs in ``scope``: one number, never below zero."""
        if not self.cost_options:
            return ir.constant(0.0)
        return ir.maximum(scope.state(self.costs, "combined_costs").sum(), 0.0)

    @property
    def intensity(self) -> Array:
        """What it sends, in the context most recently used."""
        return self.value

    @property
    def allocation(self) -> Array:
        """The item of its mechanism's value that the intensity is made from."""
        allocations: Array = self.owner.control_allocation
        return allocations[self.owner.control_signals.index(self)]  # type: ignore[no-any-return]


def in_order(parameter: Slot, signals: Sequence[ControlSignal]) -> list[ControlSignal]:
    """The signals on one parameter: those that multiply, those that add, and one that overrides."""
    if len(overriding := [s for s in signals if s.operation == kw.OVERRIDE]) > 1:
        raise SettingError(
            f"{parameter.name} of {parameter.owner!r} is overridden by both {overriding[0]!r} and "
            f"{overriding[1]!r}; keep one"
        )
    return sorted(signals, key=lambda signal: OPERATIONS.index(signal.operation))


def as_signal(kind: type[ControlSignal], spec: Any) -> ControlSignal:
    """A signal from itself, its class, its name, a dict, or what it modulates."""
    if isinstance(spec, ControlSignal):
        return spec
    if isinstance(spec, type) and issubclass(spec, ControlSignal):
        return spec()
    if isinstance(spec, str):
        return kind(name=spec)
    return kind(**_arguments(spec)) if isinstance(spec, Mapping) else kind(spec)


def _arguments(spec: Mapping[Any, Any]) -> dict[str, Any]:
    """A dict has the arguments, or a MECHANISM with names in it, or one name with its targets."""
    if not all(isinstance(key, str) for key in spec):
        raise checks.refuse("each key of a control signal", "a keyword, such as CONTROL", spec)
    arguments = {key.replace("_fct", "_function"): value for key, value in spec.items()}
    arguments |= arguments.pop(kw.PARAMS, None) or {}
    if kw.MECHANISM in arguments:
        keys = (kw.PARAMETER_PORTS, kw.INPUT_PORTS, kw.OUTPUT_PORTS)
        names = [name for key in keys for name in listed(arguments.pop(key, None))]
        names = names or [*listed(arguments.pop(kw.NAME, None))]
        mechanism = arguments.pop(kw.MECHANISM)
        arguments[kw.MODULATES] = (names, mechanism) if names else mechanism
    elif len(arguments) == 1:
        ((key, value),) = arguments.items()
        is_argument = key in (kw.CONTROL, kw.GATE, kw.NAME) or hasattr(ControlSignal, key)
        arguments = arguments if is_argument else {kw.NAME: key, kw.MODULATES: value}
    return arguments
