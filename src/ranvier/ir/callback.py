"""Calls from a program back into Python, for code that cannot be traced.

A call takes its number from the one before it, and gives the next. That chain keeps calls in order
and apart, and inside their loops. A run of a program answers each number once, so a gradient may
compute a call's node again without Python seeing it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from ranvier.errors import TraceError
from ranvier.ir import build
from ranvier.ir.build import Operand
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import Array, Kind, Op, Type

UNNUMBERED = -1
"""The number of a call that has no effects, and so may be made any number of times."""

_answers: ContextVar[dict[tuple["Callback", int], list[Array]]] = ContextVar("answers")


@dataclass(eq=False)
class Callback:
    """A Python function of arrays that gives one array for each of ``types``.

    ``name`` and ``reason`` say, in messages, whose code it is and why it is not traced.
    """

    function: Callable[..., Sequence[object]]
    types: tuple[Type, ...]
    name: str
    reason: str
    is_announced: bool = False
    """Whether the user has been told that it slows a program down."""

    def __repr__(self) -> str:
        return self.name

    def answer(self, precision: str, number: Array, is_due: Array, *args: Array) -> list[Array]:
        """What a back end gives for the node: the next number, and then the results."""
        if not is_due:
            results = [np.zeros(of.shape) for of in self.types]
        elif number == UNNUMBERED:
            results = self._call(args)
        else:
            answers, key = _answers.get(), (self, int(number))
            if key not in answers:
                answers[key] = self._call(args)
            results = answers[key]
        pairs = zip(results, self.types, strict=True)
        return [np.array(number + 1), *(x.astype(of.kind.dtype(precision)) for x, of in pairs)]

    def _call(self, args: Sequence[Array]) -> list[Array]:
        copies = [np.array(x, float if x.dtype.kind == "f" else None) for x in args]
        try:
            results = [np.array(result) for result in self.function(*copies)]
        except Exception as error:
            error.add_note(f"It was raised by {self.name}.")
            raise
        if [x.size for x in results] != [np.prod(of.shape) for of in self.types]:
            raise TraceError(
                f"{self.name} returned the shapes {[x.shape for x in results]}, not "
                f"{[of.shape for of in self.types]}; it must give the same shapes for every input"
            )
        return [x.reshape(of.shape) for x, of in zip(results, self.types, strict=True)]


def call_back(
    callback: Callback, args: Sequence[Node], number: Operand = UNNUMBERED, when: Operand = True
) -> tuple[Node, list[Node]]:
    """The number for the next call, and this one's results: zeros, unless ``when`` holds.

    The last number must become an output of the program, or the calls are dropped as unused.
    """
    operands = (build.as_node(number), build.cast(when, Kind.BOOL), *args)
    attr = (callback, (Type((), Kind.INT), *callback.types))
    following, *results = Node(Op.CALLBACK, operands, attr).results()
    return following, results


def callbacks(program: Program) -> list[Callback]:
    """The Python code that a program calls. With any, a step must not be taken a second time."""
    return [*{node.attr[0]: None for node in program.all_nodes() if node.op is Op.CALLBACK}]


@contextmanager
def one_run() -> Iterator[None]:
    """Keep the answers of callbacks while a back end runs a program once."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)
