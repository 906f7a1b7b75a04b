"""The function of a mechanism, or the transformation of a matrix."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ranvier import checks, ir
from ranvier.compatibility import current_arguments
from ranvier.component import Component, Scope, Setting, evaluate, fresh_seed
from ranvier.errors import ProgramError, SettingError
from ranvier.functions.traced import formula_of
from ranvier.ir import Array, Node


class Function(Component):
    """A formula with parameters. A subclass declares them and writes ``formula``.

    >>> class Softsign(Function):
    ...     gain = Parameter(1.0)
    ...     def formula(self, x, gain):
    ...         return gain * x / (1 + abs(gain * x))
    """

    settings: ClassVar[dict[str, object]] = {}
    """The default of each ``Setting`` that the constructor takes."""

    is_elementwise: ClassVar[bool] = False
    """Whether each unit of the result is known to depend on the same unit alone."""

    __signature__: ClassVar[inspect.Signature | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        defaults = {**{name: spec.default for name, spec in cls.specs.items()}, **cls.settings}
        kind = inspect.Parameter.KEYWORD_ONLY
        arguments = [inspect.Parameter(name, kind, default=v) for name, v in defaults.items()]
        signature = inspect.Signature(arguments) if cls.__init__ is Function.__init__ else None
        cls.__signature__ = signature

    def __init__(self, default_variable: object = None, **given: Any) -> None:
        # A function takes its shape from its owner, so default_variable cannot change a result.
        super().__init__()
        self.name = type(self).__name__
        given = current_arguments(self.name, given, [*self.specs, *self.settings])
        for name, value in {**self.settings, **given}.items():
            if value is not None or name in self.settings:
                setattr(self, name, value)

    def __repr__(self) -> str:
        return self.name if self.parent is None else f"{self.name} of {self.root!r}"

    def __call__(self, variable: object) -> Array:
        """The function of some numbers."""
        return self._evaluate(variable, self.apply)

    function = execute = __call__

    def derivative(self, input: object) -> Array:
        """The slope at some numbers, for a function that treats each unit on its own."""

        def slope(x: Node, scope: Scope) -> Node:
            return ir.gradients([self.apply(x, scope).sum()], [ir.constant(1.0)], [x])[0]

        if not self.is_elementwise:
            raise SettingError(f"{self!r} mixes its units, so it has no derivative for each one")
        return self._evaluate(input, slope)

    def _evaluate(self, variable: object, formula: Callable[[Node, Scope], Node]) -> Array:
        x = checks.real_array(f"the variable of {self!r}", variable)
        (result,), _ = evaluate(lambda scope, xs: [formula(xs[0], scope)], self.state_in(), [x])
        return np.array(result)

    @property
    def owner(self) -> Component | None:
        """The mechanism or projection that has this function."""
        return None if self.parent is None else self.root

    def formula(self, x: Node, *args: Any, **parameters: Any) -> Any:
        """The result for a tensor whose last axis runs over units. Parameters come by name."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, x, ...)")

    def apply(self, x: Node, scope: Scope) -> Node:
        """The result for a tensor. A function that draws or keeps state overrides this."""
        return ir.cast(formula_of(self.formula, x, **scope.parameters(self)), ir.Kind.FLOAT)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The items of a mechanism's value, from the vectors at its input ports."""
        if len(ports) > 1 and len({port.shape for port in ports}) == 1:
            return list(self._keeping_shape(ir.stack(ports), scope))
        return [self._keeping_shape(port, scope.at(item)) for item, port in enumerate(ports)]

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node] | None:
        """What goes into the softmax, if that is how the function ends."""
        return None

    def parts(self) -> Iterator["Function"]:
        """This function, and any that it is made of."""
        yield self

    def owned_by(self, owner: Component) -> Self:
        """This function as part of a component; a copy, if it is already part of another."""
        function = self if self.parent in (None, owner) else self._copy()
        function.parent = owner
        return function

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin.declared, twin.identity = dict(self.declared), fresh_seed()
        return twin

    def _keeping_shape(self, x: Node, scope: Scope) -> Node:
        try:
            result = self.apply(x, scope)
        except ProgramError:
            if not any(value.size > 1 for value in self.declared.values()):
                raise
            result = None
        if result is None or result.size != x.size:
            shapes = {name: value.shape for name, value in self.declared.items() if value.size > 1}
            raise SettingError(
                f"{self!r} must keep the shape {x.shape} of its variable, so each parameter must "
                f"be one number or one for each unit; their shapes are {shapes}"
            )
        return result.reshape(x.shape)


def choice(*options: object) -> Setting[Any]:
    """A setting that takes one of a few values."""
    return Setting(lambda what, value: checks.one_of(what, value, options))


def is_constant(parameter: object, value: float) -> bool:
    """Whether a parameter is known, while tracing, to have a value."""
    return not isinstance(parameter, Node) and bool(np.all(parameter == value))
