"""Functions that rearrange their variable, or map it into another space."""

from collections.abc import Sequence
from typing import TypeAlias

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Parameter, Scope
from ranvier.functions import options
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.functions.normalizing import length
from ranvier.functions.reshaping import Reshaping
from ranvier.ir import Node, Op

__all__ = [
    "Angle",
    "HypersphericalToCartesian",
    "MatrixTransform",
    "PredictionErrorDeltaFunction",
    "Rearrange",
]

Arrangement: TypeAlias = list[tuple[int, ...]] | None


def _arrangement(what: str, value: object) -> Arrangement:
    if value is None:
        return None
    entries = value if isinstance(value, list) else [value]
    groups = [entry if isinstance(entry, tuple | list) else (entry,) for entry in entries]
    if not (groups and all(groups)):
        raise checks.refuse(what, "an index, a tuple of indices, or a list of those", value)
    return [tuple(checks.whole(f"each index in {what}", i, 0) for i in group) for group in groups]


class Rearrange(Reshaping):
    """Reorders and joins the ports of a mechanism, and gives ``scale * item + offset`` for each.

    Args:
        arrangement: An entry for each item of the result: the index of a port, or a tuple of
            indices whose ports are joined end to end. None joins all ports.
        scale: Multiplies the result.
        offset: Is added last.
    """

    scale = Parameter(1.0)
    offset = Parameter(0.0)
    arrangement = options.Option[Arrangement](None, _arrangement)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """An item for each entry of the arrangement."""
        groups = self.arrangement or [tuple(range(len(ports)))]
        if (last := max(map(max, groups))) >= len(ports):
            raise FunctionError(
                f"arrangement of {self!r} names item {last}, but its variable has only the items "
                f"0 to {len(ports) - 1}"
            )
        scale, offset = scope.parameter(self, "scale"), scope.parameter(self, "offset")
        joined = [ir.concatenate([ports[index] for index in group]) for group in groups]
        return [(item * scale + offset).ravel() for item in joined]

    def _arranged(self, items: list[Node]) -> Items:
        return ir.stack(items) if self.arrangement and len(items) == 1 else super()._arranged(items)


class _EachPort(Reshaping):
    """Maps the last axis of its variable to one of another length."""

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """An item for each port."""
        return [self._mapped(port, scope) for port in ports]

    def _mapped(self, x: Node, scope: Scope) -> Node:
        raise NotImplementedError

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        if isinstance(x, Node) and x.ndim:
            return self._mapped(x, scope)
        return super()._apply_alone(x, scope)


class MatrixTransform(options.WithMatrix, _EachPort):
    """Multiplies each port by a matrix, ``x @ matrix``, or gives its distance from each column.

    Args:
        matrix: An array of (variable, result), the keyword of a square one, or one number that
            multiplies ``pattern``.
        pattern: The keyword of a square matrix. Giving one as ``matrix`` sets this.
        operation: ``DOT_PRODUCT``, or ``L0`` for the sum of absolute differences from each column.
        normalize: Turns products into cosines, and distances ``d`` into ``1 - d / sum(d)``, so that
            the nearest column has the most.
    """

    operation = options.one_of(kw.DOT_PRODUCT, kw.L0)
    normalize = options.flag(False)

    def _mapped(self, x: Node, scope: Scope) -> Node:
        matrix = self._matrix_for(x.shape[-1], scope)
        if self.operation == kw.L0:
            distances = abs(x[..., None] - matrix).sum(-2)
            total = distances.sum(-1, keepdims=True)
            return 1 - ratio(distances, total) if self.normalize else distances
        if self.normalize:
            return ratio(x @ matrix, length(x) * length(matrix, 0)[0])
        return x @ matrix


def ratio(part: Node, whole: Node) -> Node:
    """``part / whole``, for a part that is zero wherever the whole is. There it is zero."""
    return ir.where(whole == 0, 0.0, part / ir.where(whole == 0, 1.0, whole))


class HypersphericalToCartesian(_EachPort):
    """The point on the unit sphere that has the angles ``x``. It has one unit more than they.

    Unit ``j`` is ``cos(x[j])`` times the sines of all earlier angles; the last is all the sines.
    """

    def _mapped(self, x: Node, scope: Scope) -> Node:
        def after_ones(factors: Node, count: int) -> Node:
            return ir.concatenate([ir.full(ir.Type((*x.shape[:-1], count)), 1), factors], -1)

        # A running product in doubling strides, so that the program stays short.
        sines = after_ones(ir.apply(Op.SIN, x), 1)
        for stride in (1 << bit for bit in range((x.shape[-1] - 1).bit_length())):
            sines = sines * after_ones(sines[..., :-stride], stride)
        return ir.concatenate([sines[..., :-1] * ir.apply(Op.COS, x), sines[..., -1:]], -1)


class Angle(HypersphericalToCartesian):
    """The older name of ``HypersphericalToCartesian``."""


class PredictionErrorDeltaFunction(Reshaping):
    """Temporal differences, from two ports that hold predictions ``v`` and rewards ``r`` in time.

    Unit ``t`` is ``r[t] + gamma * v[t] - v[t - 1]``, and unit 0 is zero.

    Args:
        gamma: The discount of a prediction that lies one moment ahead.
    """

    gamma = Parameter(1.0)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item, as wide as a port."""
        values, rewards = self._pair(ports, "the predictions and the rewards")
        if values.size == 1:
            return [ir.full(values.type)]
        expected = (rewards + values * scope.parameter(self, "gamma")).ravel()
        return [ir.pad(expected[1:] - values[:-1], 0, 1, 0)]
