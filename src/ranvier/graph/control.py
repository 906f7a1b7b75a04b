"""Control: mechanisms whose value acts on the parameters of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Fixed, Host, Once, Scope, Slot, State, evaluate
from ranvier.component.modulation import ControlProjection, Modulating, announce, requests_of
from ranvier.component.rows import by_port
from ranvier.errors import SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.combination import LinearCombination
from ranvier.functions.custom import as_function
from ranvier.functions.stateful import require_plain, stateful
from ranvier.functions.transfer import Identity
from ranvier.graph import outcomes
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import Named
from ranvier.graph.objective import ObjectiveMechanism, name_after_senders
from ranvier.graph.port_base import Ports, PortsLike
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.graph.signals import MODULATIONS, ControlSignal, as_signal, in_order, several
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array, Node

__all__ = ["ControlMechanism", "ControlSignal", "asked_for", "in_order"]

RECONFIGURATION_COST = "reconfiguration_cost"
_DERIVED = ("control_allocation", "outcome", "costs", RECONFIGURATION_COST, "net_outcome")


def asked_for(mechanism: Mechanism) -> list[Slot]:
    """The parameters and ports of a mechanism that wait for a signal of a controller."""
    ports = (*mechanism.input_ports, *mechanism.output_ports)
    return [
        Slot(owner, name)
        for owner in (mechanism, *mechanism.functions(), *ports)
        for name, request in sorted(requests_of(owner).items())
        if not request.gates
    ]


class _OfTwo:
    """A function of two arguments as a function of two ports."""

    def __init__(self, code: Callable[[Any, Any], Any]) -> None:
        self.code = code

    def __call__(self, variable: Any) -> Any:
        return self.code(variable[0], variable[1])


class ControlMechanism(Mechanism, Modulating):
    """A mechanism whose value modulates the parameters of other mechanisms.

    It applies its function to what it monitors, and sends the result as control signals. Each
    signal carries its own item of the value, or all carry the same if there is only one.

    Args:
        default_variable: An example of the input, which sets the widths: a vector, or a list with
            one for each input port. It is also the input when none is given. None means zeros.
        input_shapes: The number of units, or a list with that of each input port: ``[2, 3]`` is two
            ports. With neither this nor ``default_variable``, each port takes the width of its
            first matrix or sender, or else 1.
        monitor_for_control: The mechanisms or output ports that it reads, in any form that the
            ``monitor`` of an ``ObjectiveMechanism`` takes.
        function: What makes the allocation from the outcome. None means ``Identity``.
        control_signals: One or a list. Each is a ``ControlSignal``, a dict of its arguments, or
            what it modulates, such as ``(GAIN, mechanism)``.
        name: Its name in compositions, logs and messages. None means the name of its class, which a
            composition then numbers.
        modulation: How the signals act that have no modulation of their own: ``MULTIPLICATIVE``,
            which None means too, ``ADDITIVE``, ``OVERRIDE`` or ``DISABLE``.
        default_allocation: Its value until it has run, for the signals with no default of their
            own: a number, or a vector for each item. None means its ``resting_allocation``, here 1.
        objective_mechanism: An ``ObjectiveMechanism`` that stands between it and what it monitors,
            and is added to any composition with it. For True, or a list of what to monitor, one is
            made that multiplies those.
        outcome_input_ports_option: Without an objective mechanism, what it monitors gets an input
            port each (``SEPARATE`` or None), or one port that joins (``CONCATENATE``) or adds
            (``COMBINE``) them.
        combine_costs: A function of the vector of all costs that gives their total. None means the
            sum.
        compute_reconfiguration_cost: A function of ``[allocation, previous allocation]``, such as
            ``Distance``, that gives one more cost. None means no such cost.
        compute_net_outcome: A function of the outcome and the total cost that gives its
            ``net_outcome``. None means their difference.
        allow_probes: Has no effect, since any nested node may be monitored. PsyNeuLink's programs
            pass it.

    Examples:
        >>> import ranvier as rv
        >>> cue, layer = rv.ProcessingMechanism(), rv.ProcessingMechanism()
        >>> gain = rv.ControlMechanism(monitor_for_control=cue, control_signals=(rv.SLOPE, layer))
        >>> rv.Composition(nodes=[cue, gain, layer]).run({cue: [3], layer: [2]})[-1].tolist()
        [6.0]
    """

    observables: ClassVar[tuple[str, ...]] = (  # type: ignore[assignment]
        *Mechanism.observables,
        *_DERIVED,
    )
    checkpointed: ClassVar[tuple[str, ...]] = ("objective_mechanism", "_shared_modulation")
    monitor_for_control, modulation, default_allocation = Fixed(), Fixed(), Fixed()
    outcome_input_ports_option, allow_probes = Fixed(), Fixed()
    control_signals = Once[Named[ControlSignal]]()

    signal_type: ClassVar[type[ControlSignal]] = ControlSignal
    resting_allocation = 1.0
    """What a signal is until its mechanism has run, unless it is given a default allocation."""

    objective_mechanism: ObjectiveMechanism | None = None
    combine_costs: Function | None = None
    compute_reconfiguration_cost: Function | None = None
    compute_net_outcome: Function | None = None
    _shared_modulation: str = kw.MULTIPLICATIVE

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        monitor_for_control: PortsLike = None,
        function: FunctionLike = None,
        control_signals: PortsLike = None,
        name: str | None = None,
        *,
        modulation: str | None = None,
        default_allocation: ArrayLike | None = None,
        objective_mechanism: object = None,
        outcome_input_ports_option: str | None = None,
        combine_costs: FunctionLike = None,
        compute_reconfiguration_cost: FunctionLike = None,
        compute_net_outcome: FunctionLike = None,
        allow_probes: bool = True,
    ) -> None:
        label = name if isinstance(name, str) else type(self).__name__
        checks.flag(f"allow_probes of {label}", allow_probes)
        shared = checks.one_of(f"modulation of {label}", modulation, (None, *MODULATIONS))
        signals = [as_signal(self.signal_type, spec) for spec in several(control_signals)]
        ports = self._outcome_ports(
            label, monitor_for_control, objective_mechanism, outcome_input_ports_option
        )
        if not ports and default_variable is None and input_shapes is None:
            default_variable = [1.0]  # With no input, it leaves its parameters as they are.
        self.control_signals = Ports(signals, "control signal")
        function = Identity if function is None else function
        super().__init__(default_variable, input_shapes, function, ports, None, name)
        for port in self.input_ports:
            port._alias = f"InputPort-{port.index}"  # Its default name in the first release.
        name_after_senders(self)
        if not ports and len(self.input_ports) == 1:
            self.input_port.name = kw.OUTCOME
        for projection in self.own_projections:
            projection.learnable = False
        if self.objective_mechanism is not None:
            self.aux_components = [self.objective_mechanism]
        self._shared_modulation = shared or kw.MULTIPLICATIVE
        self._set_allocation(default_allocation)
        for position, signal in enumerate(signals):
            self._attach(
                signal, self._item_carried(position) if signal.item is None else signal.item
            )
        self.combine_costs = self._own("combine_costs", combine_costs)
        self.compute_reconfiguration_cost = self._own(
            "compute_reconfiguration_cost", compute_reconfiguration_cost
        )
        if callable(compute_net_outcome) and not isinstance(compute_net_outcome, Function | type):
            compute_net_outcome = _OfTwo(compute_net_outcome)
        self.compute_net_outcome = self._own("compute_net_outcome", compute_net_outcome)

    # Declaration

    def _outcome_ports(
        self, label: str, monitor: object, objective: object, option: str | None
    ) -> list[InputPort]:
        what = f"monitor_for_control of {label}"
        checks.one_of(f"outcome_input_ports_option of {label}", option, (None, *outcomes.OPTIONS))
        monitors = outcomes.monitored(what, monitor)
        self.objective_mechanism = outcomes.objective_for(
            label, objective, monitors, self._default_objective()
        )
        if self.objective_mechanism is None:
            return outcomes.outcome_ports(what, monitors, option or outcomes.SEPARATE)
        for port in self.objective_mechanism.input_ports:
            port.internal_only = port.internal_only or bool(port.links)
        return [InputPort(name=kw.OUTCOME, projections=self.objective_mechanism)]

    def _default_objective(self) -> Function:
        """The function of an objective mechanism that is made for it."""
        return LinearCombination(operation=kw.PRODUCT)

    def _own(self, name: str, spec: object) -> Function | None:
        return None if spec is None else as_function(f"{name} of {self!r}", spec).owned_by(self)

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        return Ports([], "output port")  # The signals are attached once the value has its shape.

    def _set_allocation(self, given: object) -> None:
        self.allocation = [np.full(width, self.resting_allocation) for width in self.widths]
        what = f"default_allocation of {self!r}"
        if np.isscalar(given) or (isinstance(given, list) and len(given) == 1 < len(self.widths)):
            (start,) = self.one_trial(what, given, self.widths[:1])
            self.allocation = [np.resize(start, width) for width in self.widths]
        elif given is not None:
            self.allocation = self.one_trial(what, given, self.widths)

    def _item_carried(self, position: int) -> int:
        """The item of the value that the signal at a position carries."""
        if len(self.widths) not in (1, len(self.control_signals)):
            raise SettingError(
                f"{self!r} has a value of {len(self.widths)} items for "
                f"{len(self.control_signals)} control signals; give it a function, such as "
                "LinearCombination, that makes one for all"
            )
        return position if len(self.widths) > 1 else 0

    def _attach(self, signal: ControlSignal, item: int) -> None:
        name = signal.default_name(position := len(self.output_ports))
        signal.attach(self, f"{name}-{position}" if name in self.output_ports.names else name)
        if signal.name in self.output_ports.names:
            raise SettingError(f"each signal of {self!r} needs its own name, not {signal.name!r}")
        signal._alias = f"OutputPort-{position}"  # Its default name in the first release.
        signal.item, signal.modulation = item, signal.modulation or self._shared_modulation
        if signal.default_allocation is not None:
            what, widths = f"default_allocation of {signal!r}", self.widths[item : item + 1]
            (start,) = self.one_trial(what, signal.default_allocation, widths)
            if len(self.widths) < len(self.control_signals):
                signal.start = start
            else:
                self.allocation[item] = start
        signal.width = signal.send(scope := Scope()).size
        require_plain(signal.function, scope)
        signal.costs.variable_shapes = ((signal.width,),)
        self.check_targets(signal)
        self.output_ports.append(signal)

    def check_targets(self, signal: ControlSignal) -> None:
        """Refuse a ``signal`` whose width does not fit what it modulates."""
        for owner, name, _ in signal.targets if signal.width != 1 else ():
            ports = [owner] if isinstance(owner, Port) else owner.root.input_ports
            widths = tuple(port.width for port in ports)
            if {signal.width} != set(widths):
                raise SettingError(
                    f"{signal!r} has {signal.width} units, but {name} of {owner!r} takes one "
                    f"number, or one for each unit of the widths {widths}"
                )
            if isinstance(owner, TransferMechanism) and name == kw.INTEGRATION_RATE:
                owner._had_unit_rates = True

    def add_signal(self, signal: ControlSignal) -> None:
        """Add a control ``signal``, as its last output port."""
        self.control_signals.append(signal)
        try:
            self._attach(signal, self._item_carried(len(self.output_ports)))
        except BaseException:
            self.drop_signal()
            raise
        self._edited()

    def drop_signal(self) -> None:
        """Undo ``add_signal``."""
        signal = self.control_signals.pop()
        signal.parent, signal.item = None, None
        del self.output_ports[len(self.control_signals) :]

    def carry(self, projection: ControlProjection) -> None:
        """Send a projection from its first signal."""
        if not self.control_signals:
            self.add_signal(self.signal_type())
        self.control_signals[0].carry(projection)

    def join(self, host: Host) -> None:
        """Record that a composition holds it. In a copy, its receivers list it only from then."""
        super().join(host)
        for projection in self.control_projections:
            announce(projection)

    # Formulas

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Execute once, and keep what the new allocation costs."""
        earlier = scope.branch()
        for signal in self.control_signals:
            signal.mark(scope, has_run=True)
        super().fire(variable, scope)
        self.charge(earlier, scope)

    def charge(self, earlier: Scope, scope: Scope) -> None:
        """Write to ``scope`` the costs of its allocation, which follows that in ``earlier``."""
        for position, signal in enumerate(self.control_signals):
            if signal.cost_options:
                signal.costs.charge(signal.send(scope), signal.send(earlier), scope.at(position))
        if self.compute_reconfiguration_cost is not None and self.control_signals:
            both = [ir.concatenate(self._derive("control_allocation", s)) for s in (scope, earlier)]
            cost = self.compute_reconfiguration_cost.apply_to_ports(both, scope)[0]
            scope.write(Slot(self, RECONFIGURATION_COST), cost.sum().ravel())

    def net_of_costs(self, outcome: Node, scope: Scope) -> Node:
        """The formula of an ``outcome`` less the costs of the allocation in ``scope``."""
        costs = self._derive("costs", scope)
        if self.compute_reconfiguration_cost is not None:
            costs += self._derive(RECONFIGURATION_COST, scope)
        each = ir.concatenate(costs or [ir.constant([0.0])])
        cost = (each if self.combine_costs is None else self.combine_costs.apply(each, scope)).sum()
        if self.compute_net_outcome is None:
            return outcome - cost
        both = [outcome, cost + np.zeros(outcome.shape)]
        return ir.concatenate(self.compute_net_outcome.apply_to_ports(both, scope))

    def _derive(self, name: str, scope: Scope) -> list[Node]:
        """The items of one of the things that follow from its state."""
        if name == "control_allocation":
            signals = self.control_signals
            return [s.allocated(scope) for s in signals] or [scope.read(Slot(self, kw.VALUE))]
        if name == "costs":
            return [signal.total_cost(scope).ravel() for signal in self.control_signals]
        if name == RECONFIGURATION_COST:
            return [scope.read(Slot(self, name))]
        outcome = ir.concatenate([scope.read(slot) for slot in self.slots(kw.VARIABLE)])
        return [outcome if name == "outcome" else self.net_of_costs(outcome, scope)]

    def resting(self, scope: Scope) -> list[Node]:
        """The default allocation."""
        return [ir.constant(item) for item in self.allocation]

    def restart_functions(self, scope: Scope) -> None:
        """Also forget the costs so far."""
        super().restart_functions(scope)
        for signal in self.control_signals:
            signal.mark(scope, has_run=False)
            for function in stateful(signal.costs.parts()) if signal.cost_options else ():
                function.restart(scope)

    def type_of(self, slot: Slot) -> ir.Type:
        """The cost of reconfiguring is one number."""
        return ir.Type((1,)) if slot.name == RECONFIGURATION_COST else super().type_of(slot)

    # Looking

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """Also the allocation, the outcome and the costs."""
        derived = {name: tuple(x.size for x in self._derive(name, Scope())) for name in _DERIVED}
        return super().log_widths() | {name: widths for name, widths in derived.items() if widths}

    def logged_parts(self, item: str, scope: Scope) -> list[Node]:
        """What a log records of an item."""
        return self._derive(item, scope) if item in _DERIVED else super().logged_parts(item, scope)

    def observe(self, name: str, state: State) -> Any:
        """A parameter, or something that it computes."""
        if name not in _DERIVED:
            return super().observe(name, state)
        items = evaluate(lambda scope, _: self._derive(name, scope), state, seed=0)[0]
        return by_port(items) if name == "control_allocation" else np.concatenate([[], *items])

    @property
    def control_allocation(self) -> Array:
        """The allocation of each signal, as (signals, width)."""
        return self._seen("control_allocation")

    @property
    def outcome(self) -> Array:
        """What reached its input ports, as one vector."""
        return self._seen("outcome")

    @property
    def costs(self) -> Array:
        """What each signal costs."""
        return self._seen("costs")

    @property
    def reconfiguration_cost(self) -> Array:
        """What the latest change of allocation cost."""
        return self._seen(RECONFIGURATION_COST)

    @property
    def net_outcome(self) -> Array:
        """The outcome, less the costs."""
        return self._seen("net_outcome")

    def _seen(self, name: str) -> Array:
        array: Array = self.observe(name, self.state_in())
        return array

    @property
    def control(self) -> Named[ControlSignal]:
        """The control signals."""
        return self.control_signals

    @property
    def control_projections(self) -> list[ControlProjection]:
        """The projections of all its signals."""
        return [link for signal in self.control_signals for link in signal.control_projections]

    @property
    def outcome_input_ports(self) -> Named[InputPort]:
        """Its input ports, all of which take the outcome."""
        return self.input_ports

    @property
    def monitored_output_ports(self) -> list[OutputPort]:
        """The ports that it monitors, directly or through its objective mechanism."""
        return [link.sender for link in (self.objective_mechanism or self).path_afferents]

    @property
    def composition(self) -> Any:
        """The composition that it was last added to, if any."""
        return next(reversed(self._direct_hosts()), None)
