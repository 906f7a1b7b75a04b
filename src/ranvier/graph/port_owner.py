"""What a mechanism knows of its ports, and of the projections that end in them."""

from typing import Any

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Component, ContextKey, Once, Setting
from ranvier.component.modulation import ControlProjection
from ranvier.component.rows import by_port
from ranvier.graph import labels
from ranvier.graph.member import Member
from ranvier.graph.named import Named
from ranvier.graph.port_base import Ports
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array

_LABELS = ("input_labels", "output_labels", kw.INPUT_LABELS_DICT, kw.OUTPUT_LABELS_DICT)


class _LabelTable:
    """The labels of the ports on one side of a mechanism."""

    def __init__(self, side: str) -> None:
        self._side, self._key = side, f"_labels_of_{side}"

    def __get__(self, owner: object, kind: type) -> Any:
        return self if owner is None else vars(owner).get(self._key, {})

    def __set__(self, owner: Component, table: object) -> None:
        what, ports = f"the labels of the {self._side} of {owner!r}", getattr(owner, self._side)
        vars(owner)[self._key] = labels.checked(what, table, ports)
        owner._edited(is_code=False)


def _by_item(what: str, vectors: object) -> dict[int, Array]:
    if not isinstance(vectors, dict):
        raise checks.refuse(what, "a dict of vectors by item", vectors)
    return {
        checks.whole(what, item, 0): checks.finite_array(what, x) for item, x in vectors.items()
    }


class PortOwner(Member):
    """The part of a mechanism that holds its ports."""

    input_ports, output_ports = Once[Named[InputPort]](), Once[Named[OutputPort]]()
    input_labels_dict = _LabelTable(kw.INPUT_PORTS)
    """Words that inputs may be given as: vectors by label, or a dict of those for each port."""
    output_labels_dict = _LabelTable(kw.OUTPUT_PORTS)
    """The same for targets, and for ``labeled_output_values``."""
    _shared_arguments = (*Member._shared_arguments, *_LABELS)

    starting_outputs = Setting(_by_item, is_code=False)
    """The items of the value that were set through their ports before any composition ran it."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.starting_outputs = {}

    def _take_shared(self, **arguments: Any) -> None:  # type: ignore[override]
        for name in _LABELS:
            if (table := arguments.pop(name, None)) is not None:
                setattr(self, name.removesuffix("_dict") + "_dict", table)
        super()._take_shared(**arguments)

    def _variable_for_functions(self) -> Array:
        return by_port([port.default for port in self.input_ports])

    @property
    def ports(self) -> Named[Port]:
        """The input ports, and then the output ports."""
        return Ports([*self.input_ports, *self.output_ports], "port")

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

    @property
    def mod_afferents(self) -> list[ControlProjection]:
        """The control and gating projections to its parameters and ports."""
        receivers: list[Any] = [*dict.fromkeys(self.parameter_ports.values()), *self.ports]
        return [projection for receiver in receivers for projection in receiver.mod_afferents]

    @property
    def projections(self) -> Named[Any]:
        """All projections into it and out of it."""
        every = (*self.path_afferents, *self.mod_afferents, *self.efferents)
        return Named(dict.fromkeys(every), "projection")

    def get_afferents(self, from_component: Component | None = None) -> list[MappingProjection]:
        """The projections into it.

        With ``from_component``, a port, mechanism or composition, only those that come from it.
        """
        return [link for port in self.input_ports for link in port.get_afferents(from_component)]

    def get_efferents(self, to_component: Component | None = None) -> list[MappingProjection]:
        """The projections out of it.

        With ``to_component``, a port, mechanism or composition, only those that go to it.
        """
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

    def get_input_values(self, context: ContextKey = None) -> list[Array]:
        """What reached each input port, in a ``context``: by default the latest used."""
        return [port.handle(kw.VALUE).get(context) for port in self.input_ports]

    def get_output_values(self, context: ContextKey = None) -> list[Array]:
        """What each output port sends, in a ``context``: by default the latest used."""
        return [port.handle(kw.VALUE).get(context) for port in self.output_ports]

    input_values = property(get_input_values)
    output_values = property(get_output_values)

    def get_input_labels(self, context: ContextKey = None) -> list[Array | str]:
        """The ``get_input_values`` of a ``context``, each as its label if it has one."""
        return [port.get_label(context) for port in self.input_ports]

    def get_output_labels(self, context: ContextKey = None) -> list[Array | str]:
        """The ``get_output_values`` of a ``context``, each as its label if it has one."""
        return [port.get_label(context) for port in self.output_ports]

    input_labels = labeled_input_values = property(get_input_labels)
    output_labels = labeled_output_values = property(get_output_labels)

    @property
    def external_input_ports(self) -> list[InputPort]:
        """The ports that can take a composition's inputs."""
        return [port for port in self.input_ports if not port.internal_only]

    @property
    def external_input_values(self) -> list[Array]:
        """What reached each of the ``external_input_ports``."""
        return [port.value for port in self.external_input_ports]

    @property
    def external_input_shape(self) -> list[Array]:
        """Zeros in the shape of one trial of inputs."""
        return [np.zeros(port.width) for port in self.external_input_ports]
