"""Calling a function on numbers, outside any composition."""

import copy
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import current_arguments
from ranvier.component import Component, ContextKey, Scope, Slot, State, evaluate
from ranvier.errors import ProgramError, SettingError
from ranvier.functions.errors import FunctionError
from ranvier.ir import Array, Node, Operand

__all__ = ["FunctionOutputType"]

Items: TypeAlias = Node | list[Node]
"""A tensor, or vectors that differ in width."""
Formula: TypeAlias = Callable[[Any, Items, Scope], Items]

_MODULATED_BY_DEFAULT = {
    kw.MULTIPLICATIVE: (
        *("slope", "gain", "drift_rate", "storage_prob", "duration", "rate", "variance"),
        *("standard_deviation", "p", "beta", "scale"),
    ),
    kw.ADDITIVE: (
        *("intercept", "bias", "increment", "rest", "mean", "dist_shape", "offset"),
        *("starting_value", "noise"),
    ),
}
"""Each of these aliases stands for the first of its parameters that a function has."""


class FunctionOutputType(IntEnum):
    """The number of axes that the result of a call is given."""

    NP_0D_ARRAY = 0
    NP_1D_ARRAY = 1
    NP_2D_ARRAY = 2
    DEFAULT = 3


class Standalone(Component):
    """The part of a function that lets it be called by itself."""

    settings: ClassVar[dict[str, object]]
    is_elementwise: ClassVar[bool]

    componentName: ClassVar[str]  # noqa: N815
    """The name of its kind, as PsyNeuLink writes it: "Linear Function"."""
    output_type = FunctionOutputType.DEFAULT
    """What a call's result is converted to, while ``enable_output_type_conversion`` is set."""
    enable_output_type_conversion = False

    _has_slopes: ClassVar[bool] = False
    """Whether each unit of the variable reaches only one unit of the result."""
    _default_variable: object = None
    _seeded_calls: tuple[int | None, int] = (None, 0)
    """Its own seed at the latest call, and the number of calls under that seed."""

    if TYPE_CHECKING:

        def apply(self, x: Node, scope: Scope) -> Node:
            """The result for a tensor."""

        def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
            """The items of the result for some vectors."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.componentName = f"{cls.__name__.removesuffix('Function')} Function"

    def _take_arguments(self, default_variable: object, given: dict[str, Any]) -> None:
        """Take the arguments of the constructor."""
        self._default_variable = copy.deepcopy(default_variable)
        params, self.prefs = given.pop("params", None), given.pop("prefs", None)
        for name, value in {**self.settings, **self._merged_arguments(given, params)}.items():
            if value is not None or name in self.settings:
                setattr(self, name, value)
        self._check_arguments()

    def _merged_arguments(self, given: Mapping[str, Any], *tables: object) -> dict[str, Any]:
        """Parameters and options by name. Those in ``params=`` overrule the others."""
        for table in tables:
            if not isinstance(table, Mapping | None):
                raise checks.refuse(f"params of {self!r}", "a dict of values by name", table)
            given = {**given, **(table or {})}
        for alias, name in self._aliases().items():
            if alias in given and given.get(name) is not None:
                raise FunctionError(f"{self!r} got both {name}= and its alias {alias}=; give one")
            if alias in given:
                given = {name if key == alias else key: value for key, value in given.items()}
        offered = [name for name in given if isinstance(name, str) and self.offers(name)]
        known = dict.fromkeys([*self.specs, *offered, *self.settings])
        return current_arguments(self.name, given, known)

    def _check_arguments(self) -> None:
        """Refuse arguments of the constructor that are wrong together."""

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter.

        Args:
            name: The parameter's name.
            value: Its new value.
            context: The context to set it in. None sets it for all that have no value of their own.
        """
        try:
            super().assign(name, value, context)
        except SettingError as error:
            raise FunctionError(str(error)) from None

    def state_alone(self) -> State:
        """The state for running outside any composition."""
        # A state asks its origin for a ``starting_value``, which here may be a parameter's name.
        if self.parent is None and self._alone is None:
            self._alone = State(None, Component())
        return super().state_alone()

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        return {
            alias: name
            for alias, names in _MODULATED_BY_DEFAULT.items()
            for name in reversed(names)
            if name in cls.specs
        }

    @classmethod
    def _class_starts(cls) -> dict[str, Any]:
        return {**cls.settings, kw.VARIABLE: np.zeros(1)}

    def _starts(self) -> dict[str, Any]:
        is_open = self._default_variable is None
        given = self.parent._variable_for_functions() if self.parent and is_open else None
        return {kw.VARIABLE: _joined(self._read_variable(given))}

    def _default_of(self, name: str) -> Any:
        if name != kw.VALUE:
            return super()._default_of(name)

        def at_rest(function: Standalone, x: Items, scope: Scope) -> Items:
            return function._apply_alone(x, scope.at_rest())

        return self._evaluate(at_rest, self._starts()[kw.VARIABLE], State(None, Component()), {})[0]

    def _set_default(self, name: str, value: object) -> None:
        if name == kw.VARIABLE:
            self._default_variable = self._read_variable(value)
        else:
            super()._set_default(name, value)

    def __call__(
        self,
        variable: ArrayLike | None = None,
        context: ContextKey = None,
        params: Mapping[str, object] | None = None,
        *,
        runtime_params: Mapping[str, object] | None = None,
        **given: object,
    ) -> Array:
        """Apply the function to some numbers. A function with state takes one step.

        Args:
            variable: An array, or a list of vectors that differ in width. None is its
                ``default_variable``, or else zeros.
            context: The context whose parameters and state are used. None is the one most recently
                used. Outside a composition there is only one.
            params: Parameters and options by name, for this call alone.
            runtime_params: More of those, which overrule ``params``.
            **given: More of those, which both dicts overrule.
        """
        changes = self._merged_arguments(given, params, runtime_params)
        result, written = self._evaluate(type(self)._apply_alone, variable, context, changes)
        self._state_of_call(context).values.update(written)
        return self.convert_output_type(result) if self.enable_output_type_conversion else result

    function = execute = __call__

    def derivative(
        self,
        input: ArrayLike | None = None,
        output: ArrayLike | None = None,
        context: ContextKey = None,
    ) -> Array:
        """The derivative of the function's result with respect to its variable.

        It has the shape of the variable if each unit reaches only one unit of the result. Otherwise
        it is the Jacobian, with the axes of the result first.

        Args:
            input: The variable at which it is taken. By default that is the ``default_variable``.
            output: The result at which it is taken, if there is no ``input``. Only a function whose
                result determines its slope takes this, as ``Logistic`` does.
            context: The context whose parameters are used. None is the one most recently used.
        """
        if input is None and output is not None:
            return self._evaluate(type(self)._derivative_at_result, output, context, {})[0]
        return self._evaluate(type(self)._derivative, input, context, {})[0]

    def convert_output_type(
        self, value: ArrayLike, output_type: FunctionOutputType | None = None
    ) -> Array:
        """``value`` with as many axes as ``output_type`` says, by default the function's own."""
        wanted = self.output_type if output_type is None else output_type
        axes = checks.one_of(f"output_type of {self!r}", wanted, list(FunctionOutputType))
        array = checks.real_array(f"the result of {self!r}", value, error=FunctionError)
        if axes in (FunctionOutputType.DEFAULT, array.ndim):
            return array
        if array.squeeze().ndim > axes:
            raise FunctionError(f"{self!r} cannot make the shape {array.shape} an {axes.name}")
        return np.array(array.squeeze(), ndmin=axes)

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        if isinstance(x, Node):
            return self.apply(x, scope)
        items = self.apply_to_ports(x, scope)
        return items[0] if len(items) == 1 else items

    def _derivative(self, x: Items, scope: Scope) -> Items:
        y = self._apply_alone(x, scope)
        if self.is_elementwise or self._has_slopes:
            results = [y] if isinstance(y, Node) else y
            ones = [ir.full(result.type, 1) for result in results]
            slopes = ir.gradients(results, ones, [x] if isinstance(x, Node) else x)
            return slopes[0] if isinstance(x, Node) else slopes
        if not (isinstance(x, Node) and isinstance(y, Node)):
            raise FunctionError(f"{self!r} has a Jacobian only for items of one width")
        return jacobian(y, x, y.shape).reshape((*y.shape, *x.shape))

    def _derivative_at_result(self, y: Items, scope: Scope) -> Items:
        raise FunctionError(f"the result of {self!r} does not tell its derivative; give input=")

    def _read_variable(self, variable: object) -> Array | list[Array]:
        """A variable as an array, or as vectors that differ in width."""
        variable = self._default_variable if variable is None else variable
        what = f"the variable of {self!r}"
        if variable is None:
            return self._zero_variable()
        try:
            return np.array(checks.real_array(what, variable, error=FunctionError))
        except FunctionError:
            if not isinstance(variable, list | tuple | np.ndarray):
                raise
            return [checks.real_array(what, row, error=FunctionError).flatten() for row in variable]

    def _zero_variable(self) -> Array:
        """The variable of a function that was given none."""
        return np.zeros(1)

    def _evaluate(
        self, formula: Formula, variable: object, context: ContextKey, changes: Mapping[str, object]
    ) -> tuple[Array, dict[Slot, Array]]:
        """The result of a method on numbers, and the slots that it wrote."""
        x, state = self._read_variable(variable), self._state_of_call(context)
        function, values = self._with_changes(changes, state)
        calls = self._count_call() if formula is type(self)._apply_alone else 0
        is_tensor = True

        def traced(scope: Scope, arguments: list[Node]) -> list[Node]:
            nonlocal is_tensor
            scope.position = ir.constant(calls)
            scope.max_iterations = getattr(self.root, "max_iterations", scope.max_iterations)
            scope.modulators = {Slot(function, name): [override(v)] for name, v in values.items()}
            items = arguments if isinstance(x, list) else arguments[0]
            result = formula(function, items, scope)
            is_tensor = isinstance(result, Node)
            return [result] if isinstance(result, Node) else result

        try:
            results, written = evaluate(
                traced, state, x if isinstance(x, list) else [x], owner=self
            )
        except ProgramError as error:
            cause = f"the parameters of {self!r} do not fit its variable: {error}"
            raise FunctionError(cause) from None
        result = np.array(results[0]) if is_tensor else _joined(results)
        return result, written if function is self else {}

    def _state_of_call(self, context: ContextKey) -> State:
        # Outside a composition there is only one state, whatever it is called.
        return self.state_in(context if any(True for _ in self.all_hosts()) else None)

    def _with_changes(
        self, changes: Mapping[str, object], state: State
    ) -> tuple[Self, dict[str, Array]]:
        """The function for one call, and the values that take the place of its parameters."""
        if not changes:
            return self, {}
        # A copy that belongs to nothing checks the changes, as the constructor would.
        twin = copy.copy(self)
        twin.parent = None
        twin.declared = {name: state.read(Slot(self, name)) for name in self.declared}
        for name, value in changes.items():
            if value is not None or name in self.settings:
                setattr(twin, name, value)
        values, twin.declared = twin.declared, {}
        is_same = all(getattr(twin, name) is getattr(self, name) for name in self.settings)
        return self if is_same else twin, values

    def _count_call(self) -> int:
        """The number of earlier calls. It selects a seed's draws, and a new seed resets it."""
        seed = vars(self).get("seed")
        calls = self._seeded_calls[1] if self._seeded_calls[0] == seed else 0
        self._seeded_calls = seed, calls + 1
        return calls


def override(value: Array) -> Callable[[Operand, Scope], Operand]:
    """A modulator that puts a value in the place of a parameter."""
    return lambda *_: ir.constant(value)


def jacobian(y: Node, x: Node, shape: ir.Shape) -> Node:
    """A gradient of ``y`` for each unit of its last axes, which have some shape, stacked."""

    def row(_: list[Node], seeds: list[Node]) -> tuple[list[Node], list[Node]]:
        return [], ir.gradients([y], [ir.full(y.type) + seeds[0]], [x])

    seeds = np.eye(int(np.prod(shape))).reshape(-1, *shape)
    return ir.scan(row, [], [ir.constant(seeds)])[1][0]


def _joined(items: Array | list[Array]) -> Array:
    """One array: of numbers, or of vectors if they differ in width."""
    if not isinstance(items, list) or len({item.shape for item in items}) == 1:
        return np.array(items)
    return np.fromiter(map(np.array, items), object, len(items))
