"""The base of functions whose result has another shape than their variable."""

from collections.abc import Sequence

from ranvier import ir
from ranvier.component import Scope
from ranvier.functions.base import Function
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.ir import Node


class Reshaping(Function):
    """A function of all ports at once, which gives items of any number and width.

    A subclass writes ``apply_to_ports``. A ``default_variable`` that it cannot take is refused.
    """

    def apply(self, x: Node, scope: Scope) -> Node:
        """The result for a vector, or for the rows of a tensor: one item, or all stacked."""
        items = self._apply_alone(x, scope)
        if not isinstance(items, Node):
            raise FunctionError(
                f"{self!r} gives items of several widths, where one array is needed"
            )
        return items

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The items of the result, from the vectors at the ports."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_to_ports")

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        if isinstance(x, Node):
            x = [row.ravel() for row in x] if x.ndim > 1 else [x.ravel()]
        return self._arranged(self.apply_to_ports(x, scope))

    def _arranged(self, items: list[Node]) -> Items:
        """The items as a call gives them."""
        if len(items) == 1:
            return items[0]
        return ir.stack(items) if len({item.shape for item in items}) == 1 else items

    def _check_arguments(self) -> None:
        if self._default_variable is not None:
            x = self._read_variable(None)
            arrays = x if isinstance(x, list) else [x]
            nodes = [ir.placeholder(ir.Type(array.shape)) for array in arrays]
            self._apply_alone(nodes if isinstance(x, list) else nodes[0], Scope())

    def _pair(self, ports: Sequence[Node], meaning: str) -> tuple[Node, Node]:
        """The ports of a function that takes two of one width."""
        if len(ports) != 2 or ports[0].shape != ports[1].shape:
            raise FunctionError(
                f"{self!r} needs two items of one width, {meaning}, but its variable has the "
                f"widths {[port.size for port in ports]}"
            )
        return ports[0], ports[1]
