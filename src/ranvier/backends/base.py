"""What every back end offers: a program turned into a function of NumPy arrays."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.errors import ProgramError
from ranvier.ir import ANY, Array, Program, Shape


class Passes(NamedTuple):
    """Which optimisations run. None of them changes the answer, and tests hold them to that."""

    simplify: bool = True
    prune: bool = True
    fuse: bool = True
    epilogues: bool = True
    in_place: bool = True
    defer: bool = True


ALL_PASSES = Passes()

# A single trial costs mostly Python, so loops over the arguments are left to map.
shape_of = operator.attrgetter("shape")
_ROW_MAJOR: Iterator[Any] = itertools.repeat("C")


class Executable(ABC):
    """A compiled program. A call never changes its arguments, and returns arrays of its own."""

    def __init__(self, program: Program, precision: str) -> None:
        self.program, self.precision = program, precision
        self._dtypes = [node.kind.dtype(precision) for node in program.inputs]
        self._shapes = [node.shape for node in program.inputs]
        self._fitting: list[Shape] | None = None
        """The shapes of the last arguments, which need no second check."""

    def __call__(self, *args: Array) -> list[Array]:
        """Run the program. Arguments of another dtype or layout are converted."""
        if len(args) != len(self._shapes):
            raise ProgramError(f"the program takes {len(self._shapes)} arrays, but got {len(args)}")
        arrays = [*map(np.asarray, args, self._dtypes, _ROW_MAJOR)]
        if (shapes := [*map(shape_of, arrays)]) != self._fitting:
            self._require_shapes(shapes)
            self._fitting = shapes
        return self._run(arrays)

    def flushing(self) -> Self:
        """One that may round subnormal results to zero, if its back end gains by that."""
        return self

    def _require_shapes(self, shapes: Sequence[Shape]) -> None:
        for at, (found, wanted) in enumerate(zip(shapes, self._shapes, strict=True)):
            is_open = wanted[:1] == (ANY,) and found and all(found)
            if found != wanted and not (is_open and found[1:] == wanted[1:]):
                expected = self.program.inputs[at].type
                raise ProgramError(f"argument {at} must be {expected}, not {found}")

    @abstractmethod
    def _run(self, args: Sequence[Array]) -> list[Array]:
        """Run on contiguous arrays of the right types."""


def common_length(lengths: Sequence[int]) -> int:
    """The number of steps in a scan over sequences of these lengths."""
    if len(set(lengths)) > 1:
        raise ProgramError(f"the sequences of one scan have different lengths: {list(lengths)}")
    return lengths[0]
