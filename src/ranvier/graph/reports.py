"""Standard output ports that need more of their mechanism than one item of its value."""

from collections.abc import Collection, Sequence
from typing import Any

from ranvier import ir
from ranvier.component import Scope
from ranvier.functions.base import Function
from ranvier.functions.options import Option
from ranvier.graph.ports import OutputPort
from ranvier.ir import Node


class PortReport(Function):
    """The function of such a port. It sends what its mechanism's ``report`` gives for a name."""

    subject = Option("", lambda _, subject: str(subject))

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item, from the item of the value that the port reads."""
        owner: Any = self.root
        return [ir.cast(owner.report(self.subject, ports[0], scope), ir.Kind.FLOAT).ravel()]


def reporting(ports: list[OutputPort], subjects: Collection[str]) -> list[OutputPort]:
    """Some ports, among which each that only names one of the subjects now reports on that."""
    for port in ports:
        if port.name in subjects and port.function is None:
            vars(port)["function"] = PortReport(subject=port.name).owned_by(port)
    return ports
