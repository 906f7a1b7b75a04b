"""Functions that users put together: from NumPy code, or from a list of other functions."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from ranvier import checks, ir
from ranvier.compatibility import absent_attribute
from ranvier.component import Fixed, Parameter, Scope
from ranvier.errors import ArgumentError, SettingError, TraceError
from ranvier.functions.base import Function
from ranvier.functions.traced import Traced
from ranvier.ir import Kind, Node


class UserDefinedFunction(Function):
    """Plain NumPy code, traced so that it runs in every mode and has a gradient.

    The function gets the variable as a (ports, width) array, or as a list of vectors if the ports
    differ in width. ``backward(grad, x)`` replaces its gradient. Further keyword arguments are
    passed on to it, and are parameters that can be set and controlled. So are the function's own
    arguments that have numbers as defaults.
    """

    custom_function = Fixed()

    def __init__(
        self,
        custom_function: Callable[..., Any],
        default_variable: object = None,
        *,
        backward: Callable[..., Any] | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__(default_variable)
        if not callable(custom_function):
            raise checks.refuse(f"custom_function of {self!r}", "a function", custom_function)
        self.forward, self.backward = Traced(custom_function), backward
        self.specs = {}
        for name, value in parameters.items():
            self._adopt(name, value)

    @property
    def backward(self) -> Traced | None:
        """What replaces the gradient. A function of (grad, x) can be assigned."""
        return self._backward

    @backward.setter
    def backward(self, code: Callable[..., Any] | Traced | None) -> None:
        if not (code is None or isinstance(code, Traced) or callable(code)):
            raise checks.refuse(f"backward of {self!r}", "a function of (grad, x)", code)
        self._backward = code if code is None or isinstance(code, Traced) else Traced(code)
        self._edited()

    def _adopt(self, name: str, value: object) -> None:
        if name in vars(self) or hasattr(type(self), name):
            raise ArgumentError(f"{self!r} uses the name {name!r} itself; rename the parameter")
        spec = Parameter(0.0)
        spec.name = name
        self.declared[name] = spec.check(self, value)
        self.specs = {**self.specs, name: spec}

    def offers(self, name: str) -> bool:
        """An argument with a number as its default becomes a parameter once it is asked for."""
        code = self.forward.function
        if name not in self.specs and inspect.isfunction(code):
            argument = inspect.signature(code).parameters.get(name)
            if argument is not None and type(argument.default) in (int, float):
                self._adopt(name, argument.default)
                self._edited()
        return name in self.specs

    def __getattr__(self, name: str) -> Any:
        if "specs" in vars(self) and self.offers(name):
            return self.handle(name)
        raise absent_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if "specs" in vars(self) and name not in vars(self) and self.offers(name):
            self.assign(name, value)
        else:
            super().__setattr__(name, value)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The user's function of one tensor."""
        return self._with_backward(self._call([x], scope, lambda xs: xs[0], _one_tensor)[0], x)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The user's function of the whole variable, split into items."""
        if len({port.shape for port in ports}) > 1:
            if self.backward is not None:
                raise SettingError(f"{self!r} has a backward function, so needs ports of one width")
            return self._call(ports, scope, list, _items)
        x = ir.stack(ports)
        items = self._call([x], scope, lambda xs: xs[0], _items)
        return items if self.backward is None else list(self._with_backward(ir.stack(items), x))

    def _call(
        self,
        arrays: Sequence[Node],
        scope: Scope,
        pack: Callable[[Sequence[Node]], Any],
        unpack: Callable[[Any], list[Node]],
    ) -> list[Node]:
        def adapt(function: Callable[..., Any], *args: Node) -> list[Node]:
            parameters = dict(zip(self.specs, args[len(arrays) :], strict=True))
            result = function(pack(args[: len(arrays)]), **parameters)
            if result is None:
                raise TraceError("it returns nothing")
            return [ir.cast(item, Kind.FLOAT) for item in unpack(result)]

        parameters = map(ir.as_node, scope.parameters(self).values())
        return self.forward(self.root, [*arrays, *parameters], adapt)

    def _with_backward(self, y: Node, x: Node) -> Node:
        traced = self.backward
        if traced is None:
            return y

        def backward(gradient: Node, _: Node, x: Node) -> list[Node]:
            found = traced(self.root, [gradient, x])
            if len(found) != 1 or found[0].size != x.size:
                raise SettingError(
                    f"the backward function of {self!r} must return one array of shape {x.shape}, "
                    f"but it returns {[part.shape for part in found]}"
                )
            return [ir.cast(found[0], Kind.FLOAT).reshape(x.shape)]

        return ir.custom_gradient(y, [x], backward)


def _one_tensor(result: Any) -> list[Node]:
    return [ir.as_node(result)]


def _items(result: Any) -> list[Node]:
    """A result as vectors: a matrix by rows, a list of vectors as it is, else as one."""
    if isinstance(result, list | tuple) and all(ir.as_node(item).ndim for item in result):
        return [ir.as_node(item).ravel() for item in result]
    value = ir.as_node(result)
    if value.ndim > 2:
        raise TraceError(f"it must return (ports, width) or less, but returns {value.shape}")
    return list(value) if value.ndim == 2 else [value.ravel()]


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
    if callable(spec) and not isinstance(spec, type):
        return UserDefinedFunction(spec)
    raise checks.refuse(what, "a function such as Logistic, a list of them, or NumPy code", spec)
