"""The function of a mechanism, or the transformation of a matrix."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.component import Component, Scope, Setting, fresh_seed
from ranvier.errors import ProgramError, SettingError
from ranvier.functions.calling import Standalone
from ranvier.functions.traced import formula_of
from ranvier.ir import Node

FunctionLike: TypeAlias = Callable[..., Any] | Sequence[Callable[..., Any]] | str | None
"""A ``Function`` or its class, NumPy code, a list of those, or an expression of ``variable``."""


class Function(Standalone):
    """The base of all functions: a formula with parameters, for a mechanism or a projection.

    A function can also be called on numbers. A subclass declares each ``Parameter``, which becomes
    a keyword argument, and writes ``formula``. Unless a function says otherwise, a parameter is one
    number or one for each unit.

    Examples:
        >>> class Softsign(Function):
        ...     gain = Parameter(1.0)
        ...     def formula(self, x, gain):
        ...         return gain * x / (1 + abs(gain * x))

    Args:
        default_variable: What a call with no variable uses. In a mechanism, a function takes its
            shape from its owner instead.
        **given: Its parameters and options by name, where None keeps the default. ``params`` is a
            dict of more of them, which overrules the others.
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

    def __init__(self, default_variable: ArrayLike | None = None, **given: Any) -> None:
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
        """The function's result, written as NumPy code. It is traced, so it has a gradient.

        Args:
            x: The variable. Its last axis runs over units.
            *args: Further tensors, which only some kinds of function get, such as an effect's
                draws.
            **parameters: The value of each declared ``Parameter``, by name.
        """
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, x, ...)")

    def apply(self, x: Node, scope: Scope) -> Node:
        """Trace the function on one tensor. A function that draws or loops overrides this.

        Args:
            x: The variable. Its last axis runs over units.
            scope: Gives the parameters, the state and the random keys while a program is traced.
        """
        return ir.cast(formula_of(self.formula, x, **scope.parameters(self)), ir.Kind.FLOAT)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """Trace the function in a mechanism, and give the items of the mechanism's value.

        Args:
            ports: The vector at each input port.
            scope: Gives the parameters, the state and the random keys while a program is traced.
        """
        if len(ports) > 1 and len({port.shape for port in ports}) == 1:
            return list(self._keeping_shape(ir.stack(ports), scope))
        return [self._keeping_shape(x, scope.at_port(port)) for port, x in enumerate(ports)]

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node] | None:
        """What goes into the function's final softmax, or None if it does not end in one.

        ``ports`` and ``scope`` are as in ``apply_to_ports``.
        """
        return None

    def parts(self) -> Iterator["Function"]:
        """This function, and any that it is made of."""
        yield self

    def owned_by(self, owner: Component) -> Self:
        """This function as part of ``owner``; a copy, if it is already part of another."""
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


def split(whole: Node, widths: Iterable[int]) -> list[Node]:
    """A vector, cut into items of some widths."""
    bounds = itertools.accumulate(widths, initial=0)
    return [whole[start:stop] for start, stop in itertools.pairwise(bounds)]


def is_constant(parameter: object, value: float) -> bool:
    """Whether a parameter is known, while tracing, to have a value."""
    return not isinstance(parameter, Node) and bool(np.all(parameter == value))
