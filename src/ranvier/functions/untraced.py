"""Run a user's function as Python, where no formula can take its place."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier import ir
from ranvier.component import Component, Scope, Slot
from ranvier.component.python import PythonCall
from ranvier.errors import GradientError, TraceError
from ranvier.functions.surroundings import Surroundings
from ranvier.functions.traced import Adapter, Traced, Types
from ranvier.ir import Array, Node, Program


class Untraced(NamedTuple):
    """Why a function runs as Python for some types of arguments, and what it gives for them."""

    reason: str
    results: Types


class PythonFunction:
    """The function of a component, for one set of types.

    ``adapt`` passes it the objects in ``given``, and turns its result into a list of arrays.
    """

    def __init__(
        self, owner: Component, traced: Traced, adapt: Adapter, given: Mapping[str, object]
    ) -> None:
        self._owner, self._traced, self._adapt, self._given = owner, traced, adapt, given
        self._rehearsed: dict[bytes, list[Array]] = {}
        self._call: PythonCall | None = None

    def __repr__(self) -> str:
        return f"{self._traced.name!r} in {self._owner.root!r}"

    def describe(self, reason: str, types: Types, parameters: Sequence[Array]) -> Untraced:
        """Find the types of the results, by trying the function on variables of some types."""
        failures = []
        for variables in _samples(types):
            try:
                results = self._rehearse(*variables, *parameters)
            except Exception as error:
                failures.append(error)
                continue
            if all(result.size for result in results):
                return Untraced(reason, tuple(ir.Type(result.shape) for result in results))
            failures.append(TraceError("it returns an empty array"))
        shapes = ", ".join(str(of.shape) for of in types)
        raise TraceError(
            f"{self} can be neither traced ({reason}) nor run on arrays of shape {shapes}: "
            f"{type(failures[0]).__name__}: {failures[0]}"
        ) from failures[0]

    def __call__(self, scope: Scope, args: Sequence[Node], untraced: Untraced) -> list[Node]:
        """The results, as nodes."""
        watched = self._watched()
        if self._call is None or self._call.watched != watched:
            self._call = PythonCall(
                self._execute,
                untraced.results,
                repr(self),
                untraced.reason,
                watched=watched,
                rehearse=self._rehearse,
            )
        results = self._call(scope, args)
        formula = self._traced.programs.get(tuple(arg.type for arg in args))
        return results if formula is None else self._with_slopes(formula, args, results)

    def _execute(self, *args: Array) -> list[Array]:
        if self._traced.function is None:
            raise self._traced.missing(self._owner.root, "it cannot be traced")
        results: list[Array] = self._adapt(self._traced.function, *args)
        return results

    def _rehearse(self, *args: Array) -> list[Array]:
        """The results, with the function's effects undone. Some cannot be, so it is asked once."""
        key = b"".join(arg.tobytes() for arg in args)
        if key not in self._rehearsed:
            with self._surroundings().kept(), np.errstate(all="ignore"):
                self._rehearsed = {key: [*map(np.array, self._execute(*map(np.array, args)))]}
        return self._rehearsed[key]

    def _surroundings(self) -> Surroundings:
        return Surroundings(self._traced.function, self._given)

    def _watched(self) -> tuple[Slot, ...]:
        """What the mechanisms compute that it reads, if they run in a composition with it."""
        hosts = set(self._owner.all_hosts())
        observed = self._surroundings().observed if hosts else []
        return tuple(
            slot
            for component in dict.fromkeys(part.root for part in observed)
            if hasattr(component, "slots") and not hosts.isdisjoint(component.all_hosts())
            for name in ("value", "variable")
            for slot in component.slots(name)
        )

    def _with_slopes(
        self, formula: Program, args: Sequence[Node], results: Sequence[Node]
    ) -> list[Node]:
        """Code that runs as Python for its side effects alone has its formula's gradient."""

        def check(gradient: Array, result: Array, expected: Array) -> list[Array]:
            if not np.allclose(result, expected, rtol=1e-3, atol=1e-5, equal_nan=True):
                raise GradientError(
                    f"a gradient cannot pass through {self}, whose formula has changed since it "
                    "was traced; give UserDefinedFunction a backward function"
                )
            return [gradient]

        def with_slope(position: int, result: Node) -> Node:
            checking = ir.Callback(check, (result.type,), repr(self), "it has side effects", True)

            def backward(gradient: Node, value: Node, *inputs: Node) -> list[Node]:
                expected = formula(*inputs)[position]
                checked = ir.call_back(checking, [gradient, value, expected])[1]
                return ir.gradients([expected], checked, inputs)

            return ir.custom_gradient(result, args, backward)

        return [with_slope(position, result) for position, result in enumerate(results)]


def _samples(types: Types) -> Iterator[list[Array]]:
    """Zeros, which most variables start as, and then numbers that suit more functions."""
    yield [np.zeros(of.shape) for of in types]
    yield [np.random.default_rng(0).uniform(0.1, 0.9, of.shape) for of in types]
    yield [np.ones(of.shape) for of in types]
