"""Functions that merge the input ports of a mechanism into one item."""

import functools
import operator
from collections.abc import Sequence

from ranvier import ir
from ranvier.component import Parameter, Scope
from ranvier.functions import options
from ranvier.functions.base import Function, is_constant
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.ir import Node
from ranvier.keywords import CROSS_ENTROPY, PRODUCT, SUM

__all__ = ["CombineMeans", "Concatenate", "LinearCombination", "Reduce"]


def combine(operation: str, terms: Sequence[Node]) -> Node:
    """The sum or the product of some tensors."""
    total: Node = functools.reduce(operator.mul if operation == PRODUCT else operator.add, terms)
    return total


class _Merging(Function):
    """A function that merges all ports into one item, and then scales and offsets that."""

    scale = Parameter(1.0)
    offset = Parameter(0.0)
    _has_slopes = True

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The vectors in ``ports`` as one tensor, under the parameters in ``scope``."""
        raise NotImplementedError

    def apply(self, x: Node, scope: Scope) -> Node:
        """The rows of a matrix, merged."""
        return self.apply_to_ports(list(x) if x.ndim > 1 else [x], scope)[0]

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item, from all ports."""
        scale, offset = (scope.parameter(self, name) for name in ("scale", "offset"))
        return [(self.merge(ports, scope) * scale + offset).ravel()]


class _Weighted(_Merging):
    weights = Parameter(1.0)
    exponents = Parameter(1.0)

    def _terms(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """``weight * x ** exponent`` for each port."""
        if not is_constant(scope.parameter(self, "exponents"), 1):
            exponents = self._rows("exponents", ports, scope)
            ports = [x**p for x, p in zip(ports, exponents, strict=True)]
        return [x * w for x, w in zip(ports, self._rows("weights", ports, scope), strict=True)]

    def _rows(self, name: str, ports: Sequence[Node], scope: Scope) -> list[Node]:
        value = ir.as_node(scope.parameter(self, name))
        if value.size == 1:
            return [value.reshape(())] * len(ports)
        if all(value.shape == port.shape for port in ports):
            return [value] * len(ports)
        width = value.size // len(ports)
        if len(value) != len(ports) or any(width not in (1, port.size) for port in ports):
            raise FunctionError(
                f"{name} of {self!r} must have one number or one row for each of its "
                f"{len(ports)} ports, but its shape is {value.shape}"
            )
        return list(value)


class LinearCombination(_Weighted):
    """Adds or multiplies the ports of a mechanism, unit by unit.

    It gives ``scale * (sum or product over ports of weight * x ** exponent) + offset``.

    Examples:
        >>> LinearCombination(weights=[[-1], [1]])([[1, 2], [4, 4]])
        array([3., 2.])

    Args:
        weights: One number, or a row for each port. A flat list has a number for each unit if it is
            as long as a port, as in PsyNeuLink, and otherwise one for each port.
        exponents: The powers, in the forms that ``weights`` takes.
        operation: ``SUM``, ``PRODUCT``, or ``CROSS_ENTROPY``, which is ``a * log(b)`` for two
            ports.
        scale: Multiplies the result.
        offset: Is added last.
    """

    operation = options.one_of(SUM, PRODUCT, CROSS_ENTROPY)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The items along the first axis, merged."""
        merged = super().apply(x, scope)
        return merged.reshape(x.shape[1:]) if x.ndim > 2 else merged

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The ports, combined unit by unit."""
        if len({port.shape for port in ports}) > 1:
            widths = [port.size for port in ports]
            raise FunctionError(f"{self!r} needs ports of one width, not {widths}; use Concatenate")
        terms = self._terms(ports, scope)
        if self.operation != CROSS_ENTROPY:
            return combine(self.operation, terms)
        if len(terms) != 2:
            raise FunctionError(f"{self!r} needs two ports for CROSS_ENTROPY, not {len(terms)}")
        first, second = terms
        return first * ir.log(ir.where((first == 0) & (second <= 0), 1.0, second))


class Reduce(_Weighted):
    """Adds or multiplies the units of each port, and gives one number for each port.

    That is ``scale * (sum or product over units of weight * x ** exponent) + offset``.

    Args:
        weights: One number, a row for each port, or a flat list, as in ``LinearCombination``.
        exponents: The powers, in the same forms.
        operation: ``SUM`` or ``PRODUCT``.
        scale: Multiplies the result.
        offset: Is added last.
    """

    operation = options.one_of(SUM, PRODUCT)

    def apply(self, x: Node, scope: Scope) -> Node:
        """A tensor, without its second axis."""
        merged = super().apply(x if x.ndim else x.ravel(), scope)
        return merged.reshape(len(x), *x.shape[2:]) if x.ndim > 2 else merged

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The sum or the product of each port."""
        terms = self._terms(ports, scope)
        return ir.stack([x.prod(0) if self.operation == PRODUCT else x.sum(0) for x in terms])


class CombineMeans(_Weighted):
    """Adds or multiplies the means of the ports, which may differ in width.

    It gives ``scale * (sum or product over ports of weight * mean(x) ** exponent) + offset``.

    Args:
        weights: One number, or one for each port.
        exponents: The powers, in the same forms.
        operation: ``SUM`` or ``PRODUCT``.
        scale: Multiplies the result.
        offset: Is added last.
    """

    operation = options.one_of(SUM, PRODUCT)

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        rows = list(x) if isinstance(x, list) or x.ndim else [x]
        return self.apply_to_ports(rows, scope)[0].squeeze()

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """One number."""
        return combine(self.operation, self._terms([port.mean() for port in ports], scope))


class Concatenate(_Merging):
    """Joins the ports end to end, multiplies by ``scale`` and adds ``offset``."""

    def merge(self, ports: Sequence[Node], scope: Scope) -> Node:
        """The joined vector."""
        return ir.concatenate([port.ravel() for port in ports])
