"""Lift Hutchinson's estimate of curvature: random signs, and the Hessian's product with them."""

from typing import Any

from ranvier.rules.graphs import symbolic
from ranvier.rules.graphs.graph import Data
from ranvier.rules.graphs.symbolic import ShapeOf, Traced, UnliftableError, combine, same
from ranvier.updates.operations import HESSIAN_PRODUCT, RADEMACHER, Extent
from ranvier.updates.tracing import Symbol


class RandomSigns:
    """The draws of one call. A rule has one sign for each element, so a parameter may draw once."""

    def __init__(self) -> None:
        self._drawn: dict[int | None, Traced] = {}
        self._outcomes: dict[int, tuple[float, float]] = {}
        """For each term that follows from the signs alone, its value at -1 and at 1."""

    def bits(self, named: Data) -> Traced:
        """What ``randint`` gives."""
        size, bounds = named["size"], (named.get("low", 0), named["high"])
        if not isinstance(size, ShapeOf) or not all(map(same, bounds, (0, 2))):
            raise UnliftableError("draws random numbers other than a 0 or 1 for each element")
        if size.like.owner in self._drawn:
            raise UnliftableError("draws random numbers a second time for one parameter")
        signs = self._drawn[size.like.owner] = _signal(RADEMACHER, size.like)
        bits: Traced = combine(lambda sign: (sign + 1) / 2, signs)
        self._outcomes |= {signs.symbol.position: (-1, 1), bits.symbol.position: (0, 1)}
        return bits

    def simplified(self, name: str, named: Data, result: Any) -> Any:
        """An operator's result, or the signs themselves if it has just made those from the bits."""
        if name not in symbolic.ELEMENTWISE or not isinstance(result, Traced):
            return result
        traced = {key: x.symbol.position for key, x in named.items() if isinstance(x, Traced)}
        if result.selection is not None or not self._outcomes.keys() >= set(traced.values()):
            return result
        low, high = (
            symbolic.evaluate(name, named | {k: self._outcomes[p][at] for k, p in traced.items()})
            for at in (0, 1)
        )
        self._outcomes[result.symbol.position] = low, high
        return self._drawn.get(result.owner, result) if (low, high) == (-1, 1) else result

    def hessian_product(self, output: object, grad: Traced) -> Traced | None:
        """The slope of an output at a gradient's parameter, if it is ``sum(grad * signs)``."""
        if (signs := self._drawn.get(grad.owner)) is None:
            return None
        sums = [combine(lambda x, y: (x * y).sum(), *two) for two in ((grad, signs), (signs, grad))]
        return _signal(HESSIAN_PRODUCT, grad) if any(same(output, dot) for dot in sums) else None


def _signal(name: str, like: Traced) -> Traced:
    builder = like.symbol.builder
    return Traced(Symbol(builder, builder.read(name), Extent.FULL), like.owner)
