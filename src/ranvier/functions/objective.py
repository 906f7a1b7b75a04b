"""Functions that sum up their variable in one number: distances, stability and losses."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Scope
from ranvier.functions import options
from ranvier.functions.base import Function
from ranvier.functions.calling import Items
from ranvier.functions.custom import as_function
from ranvier.functions.errors import FunctionError
from ranvier.functions.losses import Criterion, Loss
from ranvier.functions.normalizing import length
from ranvier.functions.reshaping import Reshaping
from ranvier.functions.transform import ratio
from ranvier.ir import Array, Node

__all__ = ["Distance", "Energy", "Entropy", "LossFunction", "Stability"]


class _Metric(NamedTuple):
    """A formula of two vectors, and the power of their width that ``normalize`` divides it by."""

    formula: Callable[[Node, Node], Node]
    power: int


def _cosine_distance(a: Node, b: Node) -> Node:
    return 1 - abs(ratio((a * b).sum(), (length(a) * length(b)).sum()))


def _cross_entropy(a: Node, b: Node) -> Node:
    # The floor keeps a probability of zero finite. It is PsyNeuLink's.
    return -(a * ir.log(ir.where(b == 0, kw.EPSILON, b))).sum()


_METRICS = {
    kw.DIFFERENCE: _Metric(lambda a, b: abs(a - b).sum(), 1),
    kw.MAX_ABS_DIFF: _Metric(lambda a, b: abs(a - b).max(), 0),
    kw.EUCLIDEAN: _Metric(lambda a, b: length(a - b).sum(), 1),
    kw.DOT_PRODUCT: _Metric(lambda a, b: (a * b).sum(), 1),
    kw.NORMED_L0_SIMILARITY: _Metric(lambda a, b: 1 - abs(a - b).sum() / 4, 1),
    kw.COSINE: _Metric(_cosine_distance, 0),
    kw.CORRELATION: _Metric(lambda a, b: _cosine_distance(a - a.mean(), b - b.mean()), 0),
    kw.CROSS_ENTROPY: _Metric(_cross_entropy, 1),
    kw.ENTROPY: _Metric(_cross_entropy, 1),
    kw.ENERGY: _Metric(lambda a, b: (a * b).sum() / -2, 2),
}


def distance(metric: str, a: Node, b: Node, *, normalize: bool = False) -> Node:
    """How far apart two vectors are, by a metric's keyword."""
    formula, power = _METRICS[metric]
    return formula(a, b) / float(a.size**power) if normalize else formula(a, b)


def _metric(default: str) -> options.Option[str]:
    return options.one_of(default, *(metric for metric in _METRICS if metric != default))


class _Objective(Reshaping):
    normalize = options.flag(False)
    _has_slopes = True

    def _arranged(self, items: list[Node]) -> Items:
        return items[0].reshape(())


class Distance(_Objective):
    """The distance between two ports ``a`` and ``b``, as one number.

    Args:
        metric: ``DIFFERENCE`` is ``sum(abs(a - b))``, ``MAX_ABS_DIFF`` the largest such term,
            ``EUCLIDEAN`` is ``norm(a - b)`` and ``DOT_PRODUCT`` is ``a @ b``. ``COSINE`` and
            ``CORRELATION`` are 1 less the absolute value of that measure. ``NORMED_L0_SIMILARITY``
            is ``1 - sum(abs(a - b)) / 4``, ``CROSS_ENTROPY`` is ``-sum(a * log(b))``, and
            ``ENERGY`` is ``-a @ b / 2``.
        normalize: Whether to divide by the width, or for ``ENERGY`` by its square.
            ``MAX_ABS_DIFF``, ``COSINE`` and ``CORRELATION`` do not grow with the width, and stay as
            they are.
    """

    metric = _metric(kw.DIFFERENCE)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One number."""
        a, b = self._pair(ports, "to compare")
        return [distance(self.metric, a, b, normalize=self.normalize).ravel()]

    def _zero_variable(self) -> Array:
        return np.zeros((2, 1))


class Inner(options.Option[Any]):
    """An option that is another function. In place of None it has what ``make`` gives."""

    def __init__(self, make: Callable[[], Function | None] = lambda: None) -> None:
        super().__init__(
            None, lambda what, spec: make() if spec is None else as_function(what, spec)
        )

    def __set__(self, function: object, value: object) -> None:
        super().__set__(function, value)
        if isinstance(function, Function) and (inner := vars(function)[self._name]) is not None:
            vars(function)[self._name] = inner.owned_by(function)


class Stability(options.WithMatrix, _Objective):
    """How far a recurrent layer's activity ``x`` is from ``transfer_fct(matrix @ x)``.

    Args:
        matrix: The recurrent weights, whose diagonal does not count: a square array, a keyword such
            as ``HOLLOW_MATRIX``, or one number that multiplies ``pattern``.
        pattern: The keyword of a square matrix. Giving one as ``matrix`` sets this.
        metric: One of the metrics of ``Distance``.
        normalize: Whether to divide by the width, as ``Distance`` does.
        transfer_fct: The layer's function. None leaves ``matrix @ x`` as it is.
        input_shapes: The width that ``x`` must have. None allows any.
    """

    pattern = options.pattern_of(kw.HOLLOW_MATRIX)
    metric = _metric(kw.ENERGY)
    transfer_fct = Inner()
    input_shapes = options.Option[int | None](
        None, lambda what, width: None if width is None else checks.whole(what, width)
    )

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One number."""
        x = ports[0]
        if len(ports) > 1 or self.input_shapes not in (None, x.size):
            raise FunctionError(
                f"{self!r} needs one item of the width {self.input_shapes or x.size}, but its "
                f"variable has the widths {[port.size for port in ports]}"
            )
        matrix = self._matrix_for(x.size, scope)
        if matrix.shape != (x.size, x.size):
            raise FunctionError(f"matrix of {self!r} must be square, not of shape {matrix.shape}")
        following = (matrix * (1 - np.eye(x.size))) @ x
        if self.transfer_fct is not None:
            following = ir.concatenate(self.transfer_fct.apply_to_ports([following], scope))
        a, b = self._pair([x, following], "its variable and the result of transfer_fct")
        return [distance(self.metric, a, b, normalize=self.normalize).ravel()]

    def parts(self) -> Iterator[Function]:
        """This function, and its transfer function."""
        yield self
        if self.transfer_fct is not None:
            yield from self.transfer_fct.parts()

    def _copy(self) -> Self:
        twin = super()._copy()
        twin.parent, twin.transfer_fct = None, self.transfer_fct
        return twin

    def _zero_variable(self) -> Array:
        return np.zeros(self.input_shapes or 1)


class Energy(Stability):
    """The energy of a recurrent layer, ``-x @ matrix @ x / 2``, without the diagonal.

    It is ``Stability`` by the metric ``ENERGY``, and takes the arguments of that.
    """

    metric = options.one_of(kw.ENERGY)


class Entropy(Stability):
    """The entropy of a recurrent layer, ``-sum(x * log(matrix @ x))``, without the diagonal.

    It is ``Stability`` by the metric ``ENTROPY``, and takes the arguments of that.
    """

    metric = options.one_of(kw.ENTROPY)


def _loss_name(what: str, loss: object) -> str:
    return checks.one_of(what, loss.name if isinstance(loss, Loss) else loss, Loss.__members__)


class LossFunction(_Objective):
    """The loss of a sample against a target, which are its two ports, as training computes it.

    Args:
        loss: A member of ``Loss``, or its name.
        normalize: Whether to divide the result by the width.
    """

    loss = options.Option(Loss.MSE.name, _loss_name)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One number."""
        sample, target = self._pair(ports, "the sample and the target")
        loss = Criterion(f"loss of {self!r}", Loss[self.loss])(sample[None], target[None])
        return [(loss / sample.size if self.normalize else loss).ravel()]

    def _zero_variable(self) -> Array:
        return np.zeros((2, 1))
