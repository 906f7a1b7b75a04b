"""What the parts of a crossbar share: single numbers, parts of their own, and tiles."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier import checks, ir
from ranvier.component import Parameter, Scope
from ranvier.component.parameter import Owner
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.functions.options import Option
from ranvier.ir import Array, Kind, Node, Operand


class Number(Parameter):
    """One number for a whole crossbar. It may have to be whole, or strictly above ``low``."""

    def __init__(
        self,
        default: float,
        low: float = -np.inf,
        high: float = np.inf,
        *,
        is_strict: bool = False,
        is_whole: bool = False,
    ) -> None:
        super().__init__(default, low, high)
        self._is_strict, self._is_whole = is_strict, is_whole

    def check(self, component: Owner, value: object) -> Array:
        """A value as an array, if the hardware can have it."""
        assert isinstance(component, Part)
        what, array = f"{self.name} of {component!r}", super().check(component, value)
        if array.ndim:
            raise checks.refuse(what, "one number", value)
        if self._is_strict and array == self.low:
            raise checks.refuse(what, f"above {self.low}", float(array))
        if self._is_whole and array % 1:
            raise checks.refuse(what, "a whole number", float(array))
        if array != self.default and (need := component._lacks_for(self.name)):
            raise SettingError(f"{what} needs {need}; give that too, or leave {self.name} out")
        return array


def positive(default: float) -> Number:
    """A number above zero."""
    return Number(default, 0, is_strict=True)


class Part(Function):
    """A crossbar, or a part of one. Its numbers are parameters, and its options stay as given.

    Args:
        **given: Its parameters and options by name. Each parameter is one number.
    """

    def __init__(self, **given: Any) -> None:
        super().__init__(None, **given)
        vars(self)["_is_made"] = True

    def __setattr__(self, name: str, value: object) -> None:
        # Stored state follows from the options, and they were checked together.
        if name in self.settings and "_is_made" in vars(self):
            raise SettingError(f"{name} of {self!r} cannot be changed; make a new Crossbar")
        super().__setattr__(name, value)

    def _lacks_for(self, name: str) -> str | None:
        """The option without which a parameter would have no effect, if it lacks that."""
        return None

    def own_parts(self) -> dict[str, "Part"]:
        """The parts that it holds itself, by the names of its options."""
        options = {name: getattr(self, name) for name in self.settings}
        return {name: part for name, part in options.items() if isinstance(part, Part)}

    def parts(self) -> Iterator[Function]:
        """This part, and all within it."""
        yield self
        for part in self.own_parts().values():
            yield from part.parts()

    def numbers(self, scope: Scope) -> Any:
        """Its parameters in ``scope``, as attributes."""
        return SimpleNamespace(**scope.parameters(self))

    def _copy(self) -> Self:
        twin = super()._copy()
        for name, part in self.own_parts().items():
            vars(twin)[name] = part.copy_for(twin)
        return twin

    def copy_for(self, owner: Any) -> Self:
        """A copy that belongs to ``owner``, so that one description can serve many."""
        twin = self._copy()
        twin.parent, twin._alone = owner, None
        return twin


class Holds(Option[Any]):
    """An option that is a part. Its owner keeps a copy, which is named after the option."""

    def __init__(self, kind: type[Part], default: Callable[[], Part]) -> None:
        super().__init__(None, lambda _, part: part)
        self._kind, self._make = kind, default

    def __set__(self, owner: object, value: object) -> None:
        part = self._make() if value is None else value
        if not isinstance(part, self._kind):
            raise checks.refuse(f"{self._name} of {owner!r}", f"a {self._kind.__name__}", value)
        part = part.copy_for(owner)
        part.name = self._name
        super().__set__(owner, part)


class Tile(NamedTuple):
    """A block of the matrix with converters of its own, and the inputs that it gets."""

    inputs: slice
    rows: slice
    columns: slice

    @property
    def height(self) -> int:
        """The number of its rows."""
        return int(self.rows.stop - self.rows.start)

    def row_of(self, table: Node, row: Node) -> Node:
        """Its part of one of its rows, in a table of the whole matrix's shape."""
        return ir.gather(table, row + self.rows.start)[self.columns]

    def with_row(self, table: Node, row: Node, values: Node) -> Node:
        """The table with that part replaced."""
        old, start, stop = ir.gather(table, row + self.rows.start), *self.span
        before, after = [old[:start]] if start else [], [old[stop:]] if stop < len(old) else []
        return ir.scatter(table, row + self.rows.start, ir.concatenate([*before, values, *after]))

    @property
    def span(self) -> tuple[int, int]:
        """Where its columns start and stop."""
        return self.columns.start, self.columns.stop


def ceiling(x: Operand) -> Node:
    """The next whole number upwards."""
    return -ir.apply(ir.Op.FLOOR, -x)


def repeat(
    times: Operand, act: Callable[[Node, list[Node]], list[Node]], state: list[Node]
) -> list[Node]:
    """Apply ``state = act(number, state)`` for a number of times that only the run knows."""

    def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
        number, *rest = carries
        return number + 1 < times, [number + 1, *act(number, rest)]

    zero = ir.constant(0)
    return ir.while_loop(trip, zero < times, [zero, *state], limit=2**62)[1][1:]


def each_flagged(
    flags: Node, act: Callable[[Node, list[Node]], list[Node]], state: list[Node]
) -> list[Node]:
    """Apply ``state = act(position, state)`` for each flag that is set, the last one first."""
    positions = ir.where(flags, np.arange(len(flags), dtype=float), -1.0)

    def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
        position, *rest = carries
        following = ir.where(positions < position, positions, -1.0).max()
        return following >= 0, [following, *act(ir.cast(position, Kind.INT), rest)]

    last = positions.max()
    return ir.while_loop(trip, last >= 0, [last, *state], limit=len(flags))[1][1:]
