"""Functions that merge the input ports of a mechanism into one item."""

import functools
import operator
from collections.abc import Sequence

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.errors import SettingError
from ranvier.functions.base import Function, choice, is_constant
from ranvier.ir import Node
from ranvier.keywords import PRODUCT, SUM

__all__ = ["Concatenate", "LinearCombination"]


def combine(operation: str, terms: Sequence[Node]) -> Node:
    """The sum or the product of some tensors."""
    total: Node = functools.reduce(operator.mul if operation == PRODUCT else operator.add, terms)
    return total


class _Merging(Function):
    scale = Parameter(1.0)
    offset = Parameter(0.0)

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        raise NotImplementedError

    def apply(self, x: Node, scope: Scope) -> Node:
        """The rows of a matrix, merged."""
        return self.apply_to_ports(list(x) if x.ndim > 1 else [x], scope)[0]

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item, from all ports."""
        scale, offset = (scope.parameter(self, name) for name in ("scale", "offset"))
        return [(self.merge(ports, scope) * scale + offset).ravel()]


class LinearCombination(_Merging):
    """``scale * (sum or product over ports of weight * x ** exponent) + offset``.

    ``weights`` and ``exponents`` hold a row for each port. A flat list has a number for each unit
    if it is as long as a port, as in PsyNeuLink, and otherwise one for each port.
    """

    weights = Parameter(1.0)
    exponents = Parameter(1.0)
    operation = choice(SUM, PRODUCT)
    settings = {"operation": SUM}  # noqa: RUF012

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The sum or product."""
        if len({port.shape for port in ports}) > 1:
            widths = [port.size for port in ports]
            raise SettingError(f"{self!r} needs ports of one width, not {widths}; use Concatenate")
        if not is_constant(scope.parameter(self, "exponents"), 1):
            ports = [
                x**p for x, p in zip(ports, self._rows("exponents", ports, scope), strict=True)
            ]
        weights = self._rows("weights", ports, scope)
        return combine(self.operation, [x * w for x, w in zip(ports, weights, strict=True)])

    def _rows(self, name: str, ports: Sequence[Node], scope: Scope) -> list[Node]:
        value = ir.as_node(scope.parameter(self, name))
        if value.size == 1:
            return [value.reshape(())] * len(ports)
        if value.shape == ports[0].shape:
            return [value] * len(ports)
        if len(value) != len(ports) or value.size // len(ports) not in (1, ports[0].size):
            raise SettingError(
                f"{name} of {self!r} must have one number or one row for each of its "
                f"{len(ports)} ports, but its shape is {value.shape}"
            )
        return list(value)


class Concatenate(_Merging):
    """``scale * (the ports joined end to end) + offset``."""

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The joined vector."""
        return ir.concatenate(ports)
