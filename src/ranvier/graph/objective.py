"""The mechanism that turns what it monitors into one outcome."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Scope
from ranvier.errors import ArgumentError, ComponentError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.combination import LinearCombination
from ranvier.graph import connections, layout
from ranvier.graph.mechanisms import Mechanism, ProcessingMechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import InputPort, OutputPort

__all__ = ["ObjectiveMechanism", "ObjectiveMechanismError"]

ObjectiveMechanismError = ComponentError


class ObjectiveMechanism(ProcessingMechanism):
    """A mechanism that combines the outputs of others into an outcome, usually for a controller.

    Args:
        monitor: What it evaluates, with an input port for each item: a mechanism, an output port,
            ``(name, mechanism)``, ``(source, matrix)``, ``(source, weight, exponent)``, another
            mechanism's input port to shadow, or anything else that ``input_ports`` takes.
        default_variable: An example of the input, which sets the widths: a vector, or a list with
            one for each input port. It is also the input when none is given. None means zeros.
        input_shapes: The number of units, or a list with that of each input port: ``[2, 3]`` is two
            ports. With neither this nor ``default_variable``, each port takes the width of its
            first matrix or sender, or else 1.
        function: What makes the outcome. None means a ``LinearCombination``, which sums the ports
            under their weights and exponents.
        output_ports: As for any mechanism. None means one port, called ``OUTCOME``.
        name: Its name in compositions, logs and messages. None means the name of its class, which a
            composition then numbers.
        input_ports: Another name for ``monitor``.
    """

    @ported
    def __init__(
        self,
        monitor: PortsLike = None,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        function: FunctionLike = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        input_ports: PortsLike = None,
    ) -> None:
        if monitor is not None and input_ports is not None:
            raise ArgumentError(
                f"{type(self).__name__} got both monitor= and input_ports=, which mean the same; "
                "give one"
            )
        super().__init__(
            default_variable,
            input_shapes,
            LinearCombination if function is None else function,
            input_ports if monitor is None else monitor,
            kw.OUTCOME if output_ports is None else output_ports,
            name,
        )
        self._finish_ports()

    def add_to_monitor(self, monitor_specs: PortsLike) -> Sequence[InputPort]:
        """Also monitor ``monitor_specs``, given as for ``monitor``. Returns the new input ports.

        This is only possible before the mechanism is in a composition.
        """
        if self._direct_hosts() or {"weights", "exponents"} & self.function.declared.keys():
            raise SettingError(
                f"{self!r} is in a composition or weighs its ports, so it can get no more; give "
                "them all as monitor="
            )
        added = layout.input_ports(self, monitor_specs, [])
        ports = [*(port for port in self.input_ports if port.links or port.shadow_inputs), *added]
        for index, port in enumerate(ports):
            port.name = (
                f"InputPort-{index}" if port.name == f"InputPort-{port.index}" else port.name
            )
            port.index = index
        self.input_ports[:] = ports
        _, self.widths = self.take_function(f"function of {self!r}", self.function)
        for output in self.output_ports:
            output.width = output.send(Scope()).size
        layout.weigh_ports(self)
        self.own_projections += connections.own_projections(self)
        self._finish_ports()
        return added

    def _finish_ports(self) -> None:
        for projection in self.own_projections:
            projection.learnable = False
        name_after_senders(self)

    @property
    def monitor(self) -> list[OutputPort]:
        """The output ports that project to it."""
        return [projection.sender for projection in self.path_afferents]

    monitored_output_ports = monitor

    @property
    def monitor_weights_and_exponents(self) -> list[tuple[float | None, float | None]]:
        """The weight and the exponent that each input port was given."""
        return [(port.weight, port.exponent) for port in self.input_ports]


def name_after_senders(mechanism: Mechanism) -> None:
    """Call each input port that was given no name after the one port that it monitors."""
    for port in mechanism.input_ports:
        if port.name == f"InputPort-{port.index}" and len(port.links) == 1:
            sender = port.links[0].sender
            name = f"Value of {sender.owner.name} [{sender.name}]"
            if name not in mechanism.input_ports.names:
                port.name = name
