"""The ports at the edge of a composition, under the names of PsyNeuLink's interface mechanisms."""

from typing import Any

from ranvier.component import ContextKey
from ranvier.component.rows import by_port
from ranvier.graph.graph import Graph
from ranvier.graph.named import Named
from ranvier.graph.ports import Port
from ranvier.ir import Array


class _EdgePorts(Named[Any]):
    """Ports of several mechanisms, so each is called after its mechanism too."""

    @property
    def names(self) -> list[str]:
        return [f"{self._kind}_{port.owner.name}_{port.name}" for port in self]

    def __getitem__(self, key: Any) -> Any:
        is_name = isinstance(key, str) and key in self.names
        return super().__getitem__(self.names.index(key) if is_name else key)


class Interface:
    """A view of the ports through which a composition takes inputs or gives results.

    Nothing stands between those and the outside, so ``input_ports`` and ``output_ports`` both list
    the mechanisms' own ports. They can be read, and be the ends of projections.
    """

    def __init__(self, composition: Graph, side: str, ports: Named[Any]) -> None:
        self.composition, self.name = composition, f"{composition.name} {side}_CIM"
        self.input_ports = self.output_ports = _EdgePorts(ports, f"{side.upper()}_CIM")

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def port_map(self) -> dict[Port, tuple[Port, Port]]:
        """For each port, those that stand for it on the two sides, which are both itself."""
        return {port: (port, port) for port in self.input_ports}

    @property
    def input_port(self) -> Any:
        """The first port."""
        return self.input_ports[0]

    output_port = input_port

    def get_output_values(self, context: ContextKey = None) -> list[Array]:
        """The vector at each port in a context."""
        state = self.composition.state_in(context)
        return [port.observe("value", state) for port in self.input_ports]

    input_values = output_values = property(get_output_values)

    @property
    def value(self) -> Array:
        """The same as (ports, width), in the context most recently used."""
        return by_port(self.get_output_values())


def input_interface(self: Graph) -> Interface:
    """The ports that take its inputs."""
    return Interface(self, "Input", self.input_ports)


def output_interface(self: Graph) -> Interface:
    """The ports that give its results."""
    return Interface(self, "Output", self.output_ports)


def input_port_map(self: Graph) -> dict[Port, tuple[Port, Port]]:
    """The ``port_map`` of its ``input_CIM``."""
    return input_interface(self).port_map


def output_port_map(self: Graph) -> dict[Port, tuple[Port, Port]]:
    """The ``port_map`` of its ``output_CIM``."""
    return output_interface(self).port_map
