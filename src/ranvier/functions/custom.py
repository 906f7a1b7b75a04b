"""Functions that users put together: from Python code, or from a list of other functions."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Self

from ranvier import checks, ir
from ranvier.component import Scope
from ranvier.functions.base import Function
from ranvier.functions.user_defined import UserDefinedFunction
from ranvier.ir import Node

__all__ = ["Chain", "UserDefinedFunction", "as_function", "unbound"]


class Chain(Function):
    """Functions applied one after another. A list given as a function becomes one."""

    def __init__(self, functions: Sequence[object]) -> None:
        super().__init__()
        self.functions: list[Function] = []
        for spec in functions:
            function = as_function("each function in a list", spec)
            is_repeat = function in self.functions
            self.functions.append((function._copy() if is_repeat else function).owned_by(self))

    def __getitem__(self, position: int) -> Function:
        return self.functions[position]

    def apply(self, x: Node, scope: Scope) -> Node:
        """Each function of the one before."""
        for position, function in enumerate(self.functions):
            x = function.apply(x, scope.at(position))
        return x

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """Each function of the one before."""
        return self._through(self.functions, ports, scope)

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node] | None:
        """What goes into the last function's softmax, if it has one."""
        *earlier, last = self.functions
        scope = scope.branch()  # The earlier functions execute for the value, and not again here.
        return last.logits(self._through(earlier, ports, scope), scope.at(len(earlier)))

    def parts(self) -> Iterator[Function]:
        """The functions of the chain."""
        for function in self.functions:
            yield from function.parts()

    def _copy(self) -> Self:
        return type(self)(self.functions)

    @staticmethod
    def _through(functions: Sequence[Function], ports: Sequence[Node], scope: Scope) -> list[Node]:
        for position, function in enumerate(functions):
            ports = function.apply_to_ports(ports, scope.at(position))
        return list(ports)


class ColumnScaledChain(Chain):
    """Functions of a matrix, each of whose columns is brought to a peak of 1 and then restored."""

    def apply(self, x: Node, scope: Scope) -> Node:
        """The matrix as it is read. The gradient passes straight through."""
        matrix = ir.stop_gradient(x)
        peaks = abs(matrix).max(0, keepdims=True)
        read = super().apply(matrix / ir.where(peaks == 0, 1.0, peaks), scope) * peaks
        return ir.custom_gradient(read, [x], lambda gradient, *_: [gradient])


def unbound(spec: Any) -> Any:
    """The function that ``Logistic().function``, an older spelling, stands for."""
    is_bound = inspect.ismethod(spec) and spec.__func__ is Function.function
    return spec.__self__ if is_bound else spec


_MOST_NESTED = 16


def as_function(what: str, spec: Any) -> Function:
    """A function from a class, an instance, a list, NumPy code, or a layer that offers one."""
    if isinstance(spec, type) and (issubclass(spec, Function) or hasattr(spec, "as_function")):
        spec = spec()
    if isinstance(spec := unbound(spec), Function):
        return spec
    if hasattr(spec, "as_function"):
        return as_function(what, spec.as_function())
    if isinstance(spec, list | tuple) and spec:
        level = spec
        for _ in range(_MOST_NESTED):
            level = [item for inner in level if isinstance(inner, list | tuple) for item in inner]
        if level:
            raise checks.refuse(what, f"lists of functions at most {_MOST_NESTED} deep", spec)
        return Chain(spec)
    if callable(spec) and str(getattr(spec, "__module__", "")).partition(".")[0] == "torch":
        wanted = "ranvier's own, such as rv.Tanh, or NumPy code (rv.from_torch takes torch modules)"
        raise checks.refuse(what, wanted, spec)
    is_expression = isinstance(spec, str) and (spec == "variable" or not spec.isidentifier())
    if is_expression or (callable(spec) and not isinstance(spec, type)):
        return UserDefinedFunction(spec)
    raise checks.refuse(what, "a function such as Logistic, a list of them, or NumPy code", spec)
