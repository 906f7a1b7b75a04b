"""The forms that ``noise`` can take besides numbers, each as a function that draws."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from ranvier import checks, ir
from ranvier.component import Scope
from ranvier.functions.base import Function, split
from ranvier.functions.custom import Chain, UserDefinedFunction, unbound
from ranvier.functions.distributions import Distribution
from ranvier.functions.errors import FunctionError
from ranvier.functions.options import Option
from ranvier.ir import Array, Node


def as_source(what: str, spec: Any) -> Function | None:
    """The function that draws some noise, or None if the noise is only numbers.

    The noise may be a distribution, a Python function of no arguments, or a list that has one of
    those or a number for each unit.
    """
    if isinstance(spec, type) and issubclass(spec, Distribution):
        return spec()
    if isinstance(spec := unbound(spec), Distribution | Chain | UserDefinedFunction):
        return spec
    if isinstance(spec, Function | type):
        wanted = "numbers, a distribution such as NormalDist(), or a function of no arguments"
        raise checks.refuse(what, wanted, spec)
    if callable(spec):
        return UserDefinedFunction(functools.partial(_called_for_each, spec))
    units = list(_leaves(spec))
    sources = {unit: as_source(what, x) for unit, x in enumerate(units) if callable(x)}
    if len(units) == 1 or not sources:
        return sources.get(0)
    numbers = checks.finite_array(what, [0.0 if callable(x) else x for x in units])
    drawn = [UnitNoise(unit=unit, source=source) for unit, source in sources.items()]
    return Chain([FixedNoise(numbers=numbers.tolist()), *drawn])


def _leaves(spec: Any) -> Iterator[Any]:
    is_objects = isinstance(spec, np.ndarray) and spec.dtype == object and spec.ndim
    if not (is_objects or isinstance(spec, list | tuple)):
        return
    for row in spec:
        yield from row if isinstance(row, list | tuple | np.ndarray) and np.iterable(row) else [row]


def _called_for_each(draw: Callable[[], float], x: Array) -> Array:
    return np.array([draw() for _ in range(x.size)], float).reshape(x.shape)


class HasSource(Function):
    """A function with another as its part, in the option that ``_part`` names."""

    _part = "source"

    def parts(self) -> Iterator[Function]:
        """This function, and the one that draws for it."""
        yield self
        if (source := getattr(self, self._part)) is not None:
            yield from source.parts()

    def _adopt_source(self) -> None:
        if (source := getattr(self, self._part)) is not None:
            vars(self)[self._part] = source.owned_by(self)

    def _check_arguments(self) -> None:
        self._adopt_source()

    def _copy(self) -> Self:
        twin = super()._copy()
        twin._adopt_source()
        return twin


def source_option() -> Option[Function | None]:
    """An option that holds a function which draws."""

    def check(what: str, value: object) -> Function | None:
        if not isinstance(value, Function | None):
            raise checks.refuse(what, "a distribution, such as NormalDist()", value)
        return value

    return Option(None, check)


class _OverAllUnits(Distribution):
    """Noise that numbers the units of all ports in a row."""

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The noise of each port."""
        return split(self.apply(ir.concatenate(ports), scope), (port.size for port in ports))


class FixedNoise(_OverAllUnits):
    """The ``numbers`` in a list of noise."""

    numbers = Option([0.0], lambda what, value: checks.finite_array(what, value).ravel().tolist())

    def apply(self, x: Node, scope: Scope) -> Node:
        """One number for each unit."""
        if len(self.numbers) != x.size:
            raise FunctionError(
                f"noise of {self.root!r} lists {len(self.numbers)} items for {x.size} units; give "
                "one number or distribution for all, or one for each"
            )
        return ir.constant(np.reshape(self.numbers, x.shape))


class UnitNoise(HasSource, _OverAllUnits):
    """A distribution in a list of noise: ``source`` draws for one ``unit``."""

    unit = Option(0, lambda what, value: checks.whole(what, value, 0))
    source = source_option()

    def apply(self, x: Node, scope: Scope) -> Node:
        """The noise so far, with this unit's draw."""
        draw = self.source.apply(ir.constant([0.0]), scope)
        return ir.where(np.arange(x.size).reshape(x.shape) == self.unit, draw.reshape(()), x)
