"""The function of a mechanism, or the transformation of a matrix."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ranvier import checks, ir
from ranvier.component import Component, Scope, Setting, fresh_seed
from ranvier.errors import ProgramError, SettingError
from ranvier.functions.calling import Standalone
from ranvier.functions.traced import formula_of
from ranvier.ir import Node


class Function(Standalone):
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
        # In a mechanism a function takes its shape from its owner, whatever its default_variable.
        super().__init__()
        self.name = type(self).__name__
        self._take_arguments(default_variable, given)

    def __repr__(self) -> str:
        return self.name if self.parent is None else f"{self.name} of {self.root!r}"

    @property
    def owner(self) -> Component | None:
        """The mechanism or projection that has this function."""
        return None if self.parent is None else self.root

    def formula(self, x: Node, *args: Any, **parameters: Any) -> Any:
        """The result for a tensor whose last axis runs over units. Parameters come by name."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, x, ...)")

    def apply(self, x: Node, scope: Scope) -> Node:
        """The result for a tensor. A function that draws or loops overrides this."""
        return ir.cast(formula_of(self.formula, x, **scope.parameters(self)), ir.Kind.FLOAT)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The items of a mechanism's value, from the vectors at its input ports."""
        if len(ports) > 1 and len({port.shape for port in ports}) == 1:
            return list(self._keeping_shape(ir.stack(ports), scope))
        return [self._keeping_shape(x, scope.at_port(port)) for port, x in enumerate(ports)]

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
        twin.declared, twin.identity = copy.deepcopy(self.declared), fresh_seed()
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
