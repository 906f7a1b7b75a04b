"""A user's Python code as a function: traced where it can be, and called back where not."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.compatibility import absent_attribute, current_arguments
from ranvier.component import ContextKey, Fixed, Handle, Once, Parameter, Scope, Slot
from ranvier.errors import ArgumentError, SettingError, TraceError
from ranvier.functions.arguments import Expression, arguments_of, uses
from ranvier.functions.base import Function
from ranvier.functions.traced import Adapter, Traced, Types
from ranvier.functions.untraced import PythonFunction, Untraced
from ranvier.ir import Kind, Node
from ranvier.ir.build import holds_nodes

_MODULATED = ("additive_param", "multiplicative_param")


class UserDefinedFunction(Function):
    """Your own Python code as the function of a mechanism or a port.

    NumPy code is traced, so it runs natively and has a gradient. Code that cannot be traced, has
    side effects or draws random numbers runs as Python instead.

    Examples:
        >>> UserDefinedFunction(lambda x, power=2: x**power, power=3)([2.0])
        array([8.])

    Args:
        custom_function: The code. In a mechanism it gets the variable as a (ports, width) array, or
            as a list of vectors if the ports differ in width. It may ask for ``self``, ``owner``,
            ``context`` and ``params``. It may also be an expression in ``variable``, as text.
        default_variable: What a call with no variable uses.
        backward: A function of ``(grad, x)`` that replaces the gradient.
        **parameters: Are passed on to the code. Those that are numbers are parameters that can be
            set and controlled, as are the code's own arguments with numbers as defaults. An
            argument with neither a value nor a default gets None. The parameter that
            ``stateful_parameter`` names takes each result as its next value. ``params`` is a dict
            of more of them, which may also name an ``additive_param`` and a
            ``multiplicative_param``.
    """

    custom_function = Fixed()
    stateful_parameter = Once[str | None]()
    additive_param, multiplicative_param = Once[str | None](), Once[str | None]()

    def __init__(
        self,
        custom_function: Callable[..., Any] | str,
        default_variable: ArrayLike | None = None,
        *,
        backward: Callable[..., Any] | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__(default_variable)
        what = f"custom_function of {self!r}"
        if isinstance(custom_function, str):
            custom_function = Expression(what, custom_function, parameters)
        if not callable(custom_function):
            raise checks.refuse(what, "a function", custom_function)
        self.forward, self.backward = Traced(custom_function), backward
        self._options: dict[str, object] = {}
        """The arguments that are not numbers, and so are part of the code."""
        self._whole: set[str] = set()
        """The parameters that were given as ints, which Python code gets as ints while they are."""
        self._untraced: dict[Types, Untraced] = {}
        self._python: dict[Types, PythonFunction] = {}
        self.specs = {}
        self._take_code_arguments(custom_function, parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_python": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled a function without these.
        vars(self).update(_default_variable=None, _options={}, _whole=set(), _untraced={})
        vars(self).update({"_python": {}, "stateful_parameter": None, **state})

    def _copy(self) -> Self:
        twin = super()._copy()
        twin.forward, twin._untraced = copy.copy(self.forward), dict(self._untraced)
        return twin

    # Arguments

    def _take_code_arguments(self, code: Callable[..., Any], given: dict[str, Any]) -> None:
        defaults, required, _ = arguments_of(code)
        if isinstance(given.get("params"), Mapping | None):
            given.update(given.pop("params", None) or {})
        current_arguments(
            self.name, {k: given.pop(k) for k in ("owner", "prefs") if k in given}, ()
        )
        self.name = given.pop("name", None) or self.name
        roles = defaults["params"] if isinstance(defaults.get("params"), Mapping) else {}
        named = {role: given.pop(role, roles.get(role)) for role in _MODULATED}
        named["stateful_parameter"] = given.pop("stateful_parameter", None)
        for name in required:
            if name not in given and isinstance(code, Expression):
                raise ArgumentError(
                    f"{self.forward.name!r} needs a value for {name!r}; write "
                    f"UserDefinedFunction(..., {name}=...)"
                )
            given.setdefault(name, None)
        for name, value in given.items():
            self._adopt(name, value)
        for name, default in defaults.items():
            is_numbers = _is_numeric(default) and not isinstance(default, bool | tuple)
            if is_numbers and name not in given and not self._is_taken(name):
                self._declare(name, default)
        for role, name in named.items():
            if name is not None:
                checks.one_of(f"{role} of {self!r}", name, self.specs)
            setattr(self, role, name)
        if self.stateful_parameter is not None:
            self.specs[self.stateful_parameter].vary(self)

    def _is_taken(self, name: str) -> bool:
        return name in vars(self) or hasattr(type(self), name)

    def _declare(self, name: str, default: Any) -> None:
        spec = Parameter(default)
        spec.name = name
        self.specs = {**self.specs, name: spec}
        if isinstance(default, int):
            self._whole = {*self._whole, name}

    def _adopt(self, name: str, value: object) -> None:
        if self._is_taken(name):
            raise ArgumentError(f"{self!r} uses the name {name!r} itself; rename the parameter")
        # A number may come in a pair with the control signal that acts on it.
        is_pair = isinstance(value, tuple) and len(value) == 2 and not _is_numeric(value)
        if _is_numeric(start := value[0] if is_pair else value):  # type: ignore[index]
            self._declare(name, copy.deepcopy(start))
            self.assign(name, value)
        else:
            self._options = {**self._options, name: value}

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter, which makes it an input of the program even at its default."""
        spec = self.specs[name]
        if _is_numeric(value):
            spec.check(self, value)
        spec.vary(self)
        super().assign(name, value, context)

    def offers(self, name: str) -> bool:
        """Whether the code has a numeric argument called ``name``."""
        return name in self.specs

    @property
    def cust_fct_params(self) -> dict[str, object]:
        """The arguments that the code gets besides its variable, as they now are."""
        return {**{name: self.handle(name).get() for name in self.specs}, **self._options}

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("specs", ()):
            return self.handle(name)
        if name in vars(self).get("_options", ()):
            return self._options[name]
        raise absent_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("specs", ()):
            self.assign(name, value)
        elif name in vars(self).get("_options", ()):
            if self.forward.function is None:
                raise self.forward.missing(self.root, f"{name!r} is part of that code")
            self._options = {**self._options, name: value}
            vars(self)["forward"] = Traced(self.forward.function, self.forward.name)
            self._untraced, self._python = {}, {}
            self._edited()
        else:
            super().__setattr__(name, value)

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

    # Running

    @property
    def has_effects(self) -> bool:
        """Whether it keeps state or runs as Python, so that one call cannot stand for another."""
        return bool(self._untraced) or self.stateful_parameter is not None

    def apply(self, x: Node, scope: Scope) -> Node:
        """The user's function of one tensor."""
        result, *others = self._call([x], scope)
        if others:
            raise SettingError(f"{self!r} must return one array here, not several of other shapes")
        return self._with_backward(result, x)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The user's function of the whole variable, split into items."""
        if len({port.shape for port in ports}) > 1:
            if self.backward is not None:
                raise SettingError(f"{self!r} has a backward function, so needs ports of one width")
            return _items(self._call(ports, scope))
        x = ir.stack(ports)
        items = _items(self._call([x], scope))
        return items if self.backward is None else list(self._with_backward(ir.stack(items), x))

    def _call(self, variables: Sequence[Node], scope: Scope) -> list[Node]:
        # A parameter that is neither set nor controlled is left to the code's own default.
        for name, spec in self.specs.items():
            if Slot(self, name) in scope.modulators:
                spec.vary(self)
        names = tuple(self.declared)
        args = [*variables, *(ir.as_node(scope.parameter(self, name)) for name in names)]
        types, adapt = tuple(arg.type for arg in args), self._adapter(len(variables), names)
        if types not in self.forward.programs and types not in self._untraced:
            self._examine(types, len(variables), adapt)
        has_code = self.forward.function is not None
        if types in self._untraced and (has_code or types not in self.forward.programs):
            results = self._as_python(types, adapt)(scope, args, self._untraced[types])
        else:
            results = self.forward(self.root, args, adapt)
        if self.stateful_parameter is not None:
            self._keep(self.stateful_parameter, results, scope)
        return results

    def _examine(self, types: Types, count: int, adapt: Adapter) -> None:
        """Trace the code for some types, or else find out what it gives as Python."""
        code = self.forward.function
        standard = arguments_of(code).standard if code else []
        live = [name for name in standard if name not in ("params", *self.specs, *self._options)]
        asked = [name for name in live if code and uses(code, name)]
        if asked:
            obstacle: str | None = f"it reads its argument {asked[0]!r}"
        else:
            obstacle = self.forward.attempt(self.root, types, adapt, self._options)
        if obstacle is not None:
            python = self._as_python(types, adapt)
            values = zip(self.declared.values(), types[count:], strict=True)
            parameters = [np.resize(value, of.shape) for value, of in values]
            self._untraced[types] = python.describe(obstacle, types[:count], parameters)

    def _as_python(self, types: Types, adapt: Adapter) -> PythonFunction:
        if types not in self._python:
            self._python[types] = PythonFunction(self, self.forward, adapt, self._options)
        return self._python[types]

    def _adapter(self, count: int, names: Sequence[str]) -> Adapter:
        """Calls the code on ``count`` variables and some parameters: traced ones, or arrays."""
        code = self.forward.function
        defaults, _, standard = arguments_of(code) if code else ({}, [], [])

        def adapt(function: Callable[..., Any], *args: Any) -> list[Any]:
            pairs = zip(names, args[count:], strict=True)
            given = {name: _number(x, name in self._whole) for name, x in pairs} | self._options
            for name in standard:
                if name not in given and (name != "params" or name not in defaults):
                    given[name] = self._standard(name, given)
            return _tensors(function(args[0] if count == 1 else list(args[:count]), **given))

        return adapt

    def _standard(self, name: str, given: Mapping[str, object]) -> object:
        if name == "params":
            return {key: given.get(key, spec.default) for key, spec in self.specs.items()}
        if name == "context":
            return self.root.recent or self.state_alone()
        return self if name == "self" else self.owner

    def _keep(self, name: str, results: Sequence[Node], scope: Scope) -> None:
        """Make the result the next value of a parameter."""
        value, start = ir.concatenate(x.ravel() for x in results), self.declared[name]
        if start.size == 1 and value.size > 1:
            self.assign(name, np.full(value.shape, start.item()))
        elif start.size != value.size:
            raise SettingError(
                f"{self!r} gives {value.size} numbers, but its stateful_parameter {name!r} has "
                f"{start.size}; start that at one number, or at one for each"
            )
        scope.write(Slot(self, name), value.reshape(self.declared[name].shape))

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


def _is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, Handle) or np.asarray(value).dtype.kind in "biuf"


def _number(value: Any, is_whole: bool) -> Any:
    """A parameter as Python code gets it. One that is traced stays as it is."""
    if not isinstance(value, np.ndarray) or value.ndim:
        return value
    return int(value) if is_whole and float(value).is_integer() else value[()]


def _tensor(value: Any) -> Any:
    if holds_nodes(value):
        return ir.cast(value, Kind.FLOAT)
    if np.asarray(value).dtype.kind not in "biuf":
        raise TraceError(f"it must return real numbers, but returns {checks.shown(value)}")
    return np.asarray(value, float)


def _tensors(result: Any) -> list[Any]:
    """A result as one tensor, or as one for each item if those differ in shape."""
    if result is None:
        raise TraceError("it returns nothing")
    if isinstance(result, list | tuple) or getattr(result, "dtype", None) == np.dtype(object):
        items = [*map(_tensor, result)]
        return items if len({item.shape for item in items}) > 1 else [_tensor(items)]
    return [_tensor(result)]


def _items(results: Sequence[Node]) -> list[Node]:
    """Results as vectors: one for each, or one for each row of a single one."""
    is_table = len(results) == 1 and results[0].ndim > 1
    return [item.ravel() for item in (results[0] if is_table else results)]
