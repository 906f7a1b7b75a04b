"""Attributes that check what they are given: numbers that are data, and settings that are code."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar, overload

import numpy as np

from ranvier import checks
from ranvier.component import modulation
from ranvier.component.assignment import ReadOnlyError
from ranvier.component.state import ContextKey, Slot, State
from ranvier.errors import NotFoundError, SettingError
from ranvier.ir import Array, Shape

T = TypeVar("T")


class Owner(Protocol):
    """A component, as its parameters see it."""

    specs: dict[str, Parameter]
    declared: dict[str, Array]
    recent: State | None

    @property
    def observables(self) -> tuple[str, ...]:
        """What running produces."""

    @property
    def root(self) -> Owner:
        """The mechanism or projection that it is part of."""

    def offers(self, name: str) -> bool:
        """Whether it has a parameter of some name."""

    def handle(self, name: str) -> Handle:
        """The handle of a parameter or an observable."""

    def initial(self, slot: Slot) -> Array:
        """What one of its slots starts as."""

    def state_in(self, context: ContextKey = None, *, create: bool = False) -> State:
        """The state that a ``context=`` selects."""

    def observe(self, name: str, state: State) -> Any:
        """A parameter or an observable, as users see it."""

    def modulated(self, name: str, state: State) -> Any:
        """A parameter under its control signals."""

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter."""

    @property
    def parameters(self) -> Any:
        """Its handles by name."""

    def _aliases(self) -> dict[str, str]: ...

    def _default_of(self, name: str) -> Any: ...

    def _set_default(self, name: str, value: object) -> None: ...

    def _overwrite(self, name: str, value: object, context: ContextKey) -> None: ...

    def _records_of(self, handle: Handle) -> Any: ...

    def _edited(self, *, is_code: bool = True) -> None: ...

    def _check_shapes(self) -> None: ...


class Parameter:
    """Declares a numeric parameter of a component class, which can be set, controlled and swept.

    Its value is a number, or one for each unit. At its default it is a constant, so ``gain * x``
    costs nothing. Once it has had another value it is an input of the program, and changing it
    compiles nothing.

    Args:
        default: The value in a component that is given none.
        low: The least value allowed.
        high: The greatest value allowed.
    """

    def __init__(self, default: float, low: float = -np.inf, high: float = np.inf) -> None:
        self.default, self.low, self.high = default, low, high
        self.name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def default_value(self) -> float:
        """The value in a component that is given none."""
        return self.default

    @overload
    def __get__(self, component: None, owner: type) -> Self: ...
    @overload
    def __get__(self, component: Owner, owner: type) -> Handle: ...
    def __get__(self, component: Owner | None, owner: type) -> Self | Handle:
        return self if component is None else component.handle(self.name)

    def __set__(self, component: Owner, value: object) -> None:
        base, spec = modulation.split(value)
        if spec is None or base is not None:
            component.assign(self.name, base)
        if spec is not None:
            modulation.request(component.handle(self.name), spec)

    def check(self, component: Owner, value: object) -> Array:
        """A ``value`` as an array, if it is finite and in range. Errors name the ``component``."""
        what = f"{self.name} of {component!r}"
        array = checks.finite_array(what, value)
        for extreme in (array.min(), array.max()):
            checks.number(what, extreme, self.low, self.high)
        return array

    def vary(self, component: Owner) -> None:
        """Make it an input of the program for one ``component``, even while it has its default."""
        if self.name not in component.declared:
            component.declared[self.name] = np.asarray(self.default, float)
            component._edited()

    def get(self, component: Owner, context: ContextKey) -> Any:
        """Its value for a ``component`` in a ``context``. Editing the elements sets it."""
        state, declared = component.state_in(context), component.declared.get(self.name)
        is_shared = context is None and not state.holds(Slot(component, self.name))
        if is_shared and declared is not None and declared.ndim:
            return declared
        return component.observe(self.name, state)

    def fitted(self, component: Owner, value: object) -> Array:
        """A ``value`` for one context or call of a ``component``, in the shape that is compiled."""
        array = self.check(component, value)
        declared = component.declared.get(self.name, np.asarray(self.default, float))
        if declared.size == 1 and array.size > 1:
            self._widen(component, np.full(array.shape, declared.item()))
            return array
        array = self._in_shape(component, array, declared.shape)
        self.vary(component)
        return array

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Set the parameter.

        Args:
            component: The component whose parameter it is.
            value: A number, or an array with one for each unit.
            context: The composition or context to set it in. None sets the value that contexts
                start from, and drops that of the one most recently used.
        """
        slot = Slot(component, self.name)
        if context is not None:
            array = self.fitted(component, value)
            component.state_in(context, create=True).write(slot, array)
            return
        array, old = self.check(component, value), component.declared.get(self.name)
        if old is not None and old.shape != array.shape and _has_own_vector(slot):
            array = self._in_shape(component, array, old.shape)
        if old is not None or array.ndim or array != self.default:
            component.declared[self.name] = array
            if old is None or old.shape != array.shape:
                component._edited()
        if (recent := component.root.recent) is not None:
            recent.write(slot, None)

    def _in_shape(self, component: Owner, array: Array, shape: Shape) -> Array:
        try:
            return np.broadcast_to(array.squeeze(), shape).copy()
        except ValueError:
            what = f"{self.name} of {component!r}"
            raise checks.refuse(what, f"of shape {shape}", array) from None

    def _widen(self, component: Owner, declared: Array) -> None:
        """Give the program a number for each unit. All contexts share it, so it must fit."""
        before = component.declared
        component.declared = before | {self.name: declared}
        try:
            component.root._check_shapes()
        except BaseException:
            component.declared = before
            raise
        component._edited()


def _has_own_vector(slot: Slot) -> bool:
    """Whether a context other than the most recent has a number for each unit in a slot."""
    root = slot.owner.root
    states = (state for host in root.all_hosts() for state in host.all_states())
    return any(s is not root.recent and s.holds(slot) and s.read(slot).size > 1 for s in states)


class Setting(Generic[T]):
    """An attribute that shapes the program. ``check(what, value)`` gives the value to keep."""

    def __init__(self, check: Callable[[str, Any], T], *, is_code: bool = True) -> None:
        self._check, self._is_code = check, is_code

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    # With no __get__, reading finds the value in the instance itself, and calls nothing.
    if TYPE_CHECKING:

        @overload
        def __get__(self, component: None, owner: type) -> Self: ...
        @overload
        def __get__(self, component: object, owner: type) -> T: ...
        def __get__(self, component: object, owner: type) -> Self | T: ...

    def __set__(self, component: object, value: object) -> None:
        vars(component)[self._name] = self._check(f"{self._name} of {component!r}", value)
        if (edited := getattr(component, "_edited", None)) is not None:
            edited(is_code=self._is_code)


class Fixed:
    """An argument of a constructor that is no attribute. Assigning it would change nothing."""

    def __init__(self, remedy: str = "give it to the constructor") -> None:
        self._remedy = remedy

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, component: object, owner: type) -> Any:
        if component is not None and self._name not in vars(component):
            raise AttributeError(f"{self._name} of {component!r} is an argument, and is not kept")
        return self if component is None else vars(component)[self._name]

    def __set__(self, component: object, value: object) -> None:
        # A user's subclass may keep something of its own under the name.
        if type(component).__module__.startswith("ranvier."):
            raise SettingError(f"{self._name} of {component!r} cannot be changed; {self._remedy}")
        vars(component)[self._name] = value


class Once(Generic[T]):
    """An attribute that only the constructor can set, since other things were made from it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    if TYPE_CHECKING:

        def __get__(self, component: object, owner: type) -> T: ...

    def __set__(self, component: object, value: T) -> None:
        if self._name in vars(component):
            raise SettingError(
                f"{self._name} of {component!r} cannot be changed; give it to the constructor"
            )
        vars(component)[self._name] = value


class Handle:
    """Reads and sets one parameter of a component, or one thing that it computes, by context.

    Get one as ``mechanism.parameters.noise``, or ``function.gain``.

    Args:
        component: The component that has the parameter.
        name: The name of the parameter.
    """

    def __init__(self, component: Owner, name: str) -> None:
        self.component, self.name = component, name

    def get(self, context: ContextKey = None) -> Any:
        """The value in a ``context`` or a composition. None means the one most recently used."""
        if (parameter := self.component.specs.get(self.name)) is not None:
            return parameter.get(self.component, context)
        return self.component.observe(self.name, self.component.state_in(context))

    def set(self, value: object, context: ContextKey = None, override: bool = False) -> None:
        """Change the value, from the next step on.

        Args:
            value: The new value.
            context: The composition or context to set it in. None sets it for the one most recently
                used, and for all that have no value of their own; weights that have been used are
                set in that one only. A setting that shapes the program, such as ``clip``, is the
                same in all contexts.
            override: Must be True to replace something that running computes, such as ``value``.
        """
        self._assign(value, context, checks.flag("override", override))

    def _assign(self, value: object, context: ContextKey, override: bool) -> None:
        if self.name not in self.component.observables:
            self.component.assign(self.name, value, context)
        elif override:
            self.component._overwrite(self.name, value, context)
        else:
            raise SettingError(f"{self.name} of {self.component!r} is computed, and cannot be set")

    @property
    def base(self) -> Any:
        """The value before any control signal acts on it."""
        return self.get()

    @base.setter
    def base(self, value: object) -> None:
        self.set(value)

    @property
    def modulated(self) -> Any:
        """The value under the control signals as they now are."""
        return self.component.modulated(self.name, self.component.state_in())

    @modulated.setter
    def modulated(self, value: object) -> None:
        raise ReadOnlyError(f"{self.name} of {self.component!r} is modulated by control; set base")

    value = modulated

    @property
    def parameters(self) -> SimpleNamespace:
        """As those of a parameter's port: ``value.get(context)`` is its value under control."""

        def get(context: ContextKey = None) -> Any:
            return self.component.modulated(self.name, self.component.state_in(context))

        return SimpleNamespace(value=SimpleNamespace(get=get))

    @property
    def default_value(self) -> Any:
        """The value that a new context starts from."""
        return self.component._default_of(self.name)

    @default_value.setter
    def default_value(self, value: object) -> None:
        self.component._set_default(self.name, value)

    @property
    def source(self) -> Handle:
        """The handle under the parameter's own name."""
        return getattr(self.component.parameters, self.name)  # type: ignore[no-any-return]

    @property
    def owner(self) -> Any:
        """The mechanism or projection that the parameter is part of."""
        return self.component.root

    @property
    def full_name(self) -> str:
        """``mechanism[parameter]``."""
        return f"{self.owner.name}[{self.name}]"

    @property
    def mod_afferents(self) -> list[modulation.ControlProjection]:
        """The control projections to it."""
        return modulation.afferents(self.component, self.name)

    @property
    def log_condition(self) -> Any:
        """When the value is recorded in the log of its mechanism or projection."""
        return self._records.condition

    @log_condition.setter
    def log_condition(self, condition: object) -> None:
        self._records.condition = condition

    @property
    def log(self) -> dict[Any, list[Any]]:
        """The entries that were recorded, by context."""
        return dict(self._records.entries())

    def clear_log(self, contexts: object = None) -> None:
        """Delete its log entries in one or a list of ``contexts``. None means all."""
        self._records.clear(contexts)

    @property
    def history_max_length(self) -> int:
        """How many earlier values ``get_previous`` reaches."""
        return int(self._records.reach)

    @history_max_length.setter
    def history_max_length(self, length: int) -> None:
        self._records.reach = checks.count("history_max_length", length, 0)

    def get_previous(
        self,
        context: ContextKey = None,
        start: int | None = 0,
        stop: int | None = None,
        step: int | None = None,
    ) -> Any:
        """An earlier value, or a list of them with the latest first.

        Within a composition they come from the log, so set ``log_condition`` before running.
        ``history_max_length`` says how far back they go.

        Args:
            context: The composition or context to look in. None means the one most recently used.
            start: How many executions further back to go. 0 is the value before the present one.
            stop: With this, it gives the slice ``[start:stop:step]`` of the earlier values.
            step: The step of that slice.
        """
        earlier = self._records.earlier(self.component.state_in(context))
        start = checks.whole("start", start or 0, 0)
        if len(earlier) < max(start + 1, stop or 0):
            raise NotFoundError(
                f"{self.name} of {self.component!r} has {len(earlier)} earlier values here; set "
                "its log_condition and history_max_length before running"
            )
        return earlier[start] if stop is None and step is None else earlier[start:stop:step]

    def get_delta(self, context: ContextKey = None) -> Any:
        """The present value less the one before, in a ``context``: by default the latest used."""
        return self.get(context) - self.get_previous(context)

    @property
    def _records(self) -> Any:
        return self.component.root._records_of(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle):
            return NotImplemented
        return other.component is self.component and other.name == self.name

    def __hash__(self) -> int:
        return hash((id(self.component), self.name))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.base, dtype)

    def __float__(self) -> float:
        return float(self.base)

    def __repr__(self) -> str:
        return f"<{self.name} of {self.component!r}: {checks.shown(self.base)}>"
