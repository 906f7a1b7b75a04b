"""What a mechanism knows of its ports, and of the projections that end in them."""

from ranvier import keywords as kw
from ranvier.component import Component, Once
from ranvier.graph.member import Member
from ranvier.graph.named import Named
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array


class PortOwner(Member):
    """The part of a mechanism that holds its ports."""

    input_ports, output_ports = Once[Named[InputPort]](), Once[Named[OutputPort]]()

    @property
    def input_port(self) -> InputPort:
        """The first input port."""
        return self.input_ports[0]

    @property
    def output_port(self) -> OutputPort:
        """The first output port."""
        return self.output_ports[0]

    @property
    def path_afferents(self) -> list[MappingProjection]:
        """The projections into its ports."""
        return [projection for port in self.input_ports for projection in port.links]

    @property
    def efferents(self) -> list[MappingProjection]:
        """The projections out of its ports."""
        return [projection for port in self.output_ports for projection in port.links]

    afferents = path_afferents

    def get_afferents(self, from_component: Component | None = None) -> list[MappingProjection]:
        """The projections into it, or only those from a port, mechanism or composition."""
        return [link for port in self.input_ports for link in port.get_afferents(from_component)]

    def get_efferents(self, to_component: Component | None = None) -> list[MappingProjection]:
        """The projections out of it, or only those to a port, mechanism or composition."""
        return [link for port in self.output_ports for link in port.get_efferents(to_component)]

    @property
    def senders(self) -> list[Member]:
        """The mechanisms that project to it."""
        return [*{link.sender.owner: None for link in self.path_afferents}]

    @property
    def receivers(self) -> list[Member]:
        """The mechanisms that it projects to."""
        return [*{link.receiver.owner: None for link in self.efferents}]

    @property
    def input_shapes(self) -> list[int]:
        """The width of each input port."""
        return [port.width for port in self.input_ports]

    def get_input_values(self, context: object = None) -> list[Array]:
        """What reached each input port."""
        return [port.handle(kw.VALUE).get(context) for port in self.input_ports]

    def get_output_values(self, context: object = None) -> list[Array]:
        """What each output port sends."""
        return [port.handle(kw.VALUE).get(context) for port in self.output_ports]

    input_values = property(get_input_values)
    output_values = property(get_output_values)
