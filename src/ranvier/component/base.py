"""The base class of all that has parameters, and how it finds their values in each context."""

from __future__ import annotations

import itertools
import secrets
import weakref
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from ranvier import checks, ir
from ranvier.compatibility import absent_attribute
from ranvier.component import pickles
from ranvier.component.assignment import Guarded
from ranvier.component.parameter import Handle, Parameter
from ranvier.component.preferences import Preference, Preferences
from ranvier.component.state import ContextKey, Slot, State, Version
from ranvier.component.views import (
    AlsoOfClass,
    Defaults,
    Handles,
    class_defaults,
    class_parameters,
)
from ranvier.errors import ArgumentError, NotFoundError, SettingError
from ranvier.ir import Array

_serials = itertools.count()

_handles: weakref.WeakValueDictionary[tuple[int, str], Handle] = weakref.WeakValueDictionary()
"""Those in use, so that a parameter has one handle however it is reached."""


class Host(Protocol):
    """A composition, as its members see it."""

    name: str
    _version: Version

    def state_for(self, context: ContextKey, *, create: bool) -> State | None:
        """The state that a ``context=`` argument selects."""

    def all_states(self) -> Iterator[State]:
        """The state of each of its contexts."""

    def all_hosts(self) -> Iterator[Host]:
        """The compositions around this one, at any depth."""


class Component(Guarded):
    """The base class of mechanisms, projections, ports, functions and compositions.

    A component declares its parameters as ``Parameter`` class attributes. What changes as it runs
    is kept in a context, under a ``Slot``, and not in the component.
    """

    specs: dict[str, Parameter] = {}  # noqa: RUF012 - replaced for each class, never changed
    observables: ClassVar[tuple[str, ...]] = ()
    """What running produces, and ``parameters`` also offers by context."""
    inherited: ClassVar[tuple[str, ...]] = ()
    """The slots that keep what a composition has learned when it is nested in another."""

    name: str

    _shared_arguments: ClassVar[tuple[str, ...]] = ("prefs", "function_params")
    """What each ``ported`` constructor takes without naming it, and hands to ``_take_shared``."""

    # Every value is checked and every warning is given, whatever these two say.
    paramValidationPref = Preference(True, False)  # noqa: N815
    verbosePref = Preference(False, True)  # noqa: N815

    def __init_subclass__(cls) -> None:
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        cls.specs = {name: spec for name, spec in members.items() if isinstance(spec, Parameter)}

    def __init__(self) -> None:
        self.declared: dict[str, Array] = {}
        """The parameters that have left their defaults, and so are inputs of the program."""
        self.parent: Component | None = None
        self.serial = next(_serials)
        self.identity = secrets.randbits(63)
        """Copies keep this, so a copy of a network takes data keyed by its original's nodes."""
        self.recent: State | None = None
        self._alone: State | None = None
        self._hosts: list[weakref.ref[Host]] = []
        self._layout = pickles.LAYOUT

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_layout" not in state:
            pickles.upgrade(self)

    def __getstate__(self) -> dict[str, Any]:
        # A composition restores these for its members.
        return {**vars(self), "recent": None, "_alone": None, "_hosts": []}

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # A property failed, and its own error says more.
                return object.__getattribute__(self, name)
            raise absent_attribute(self, name)

    def _take_shared(self, prefs: object = None, function_params: object = None) -> None:
        """Take the arguments that every constructor has, once it has run."""
        if function_params is not None:
            function = getattr(self, "function", None)
            if not isinstance(function, Component) or not isinstance(function_params, Mapping):
                wanted = "a dict of the parameters of its function"
                raise checks.refuse(f"function_params of {self!r}", wanted, function_params)
            for name in function_params.keys() - dir(function.parameters):
                hint = checks.suggestion(name, dir(function.parameters))
                raise ArgumentError(f"{function!r} has no parameter {name!r}.{hint}")
            for name, value in function_params.items():
                setattr(function, function._aliases().get(name, str(name)), value)
        self.prefs = prefs

    @property
    def prefs(self) -> Any:
        """Its preferences, such as ``reportOutputPref``. Assign a dict to set several."""
        return Preferences(self)

    @prefs.setter
    def prefs(self, prefs: object) -> None:
        if prefs is not None:
            Preferences(self)._update(prefs)

    def _defaults(self) -> SimpleNamespace:
        """The values that a new context starts from, by name. Those of parameters can be set."""
        parameters = {name: self._default_of(name) for name in self.specs}
        return Defaults(self, parameters | self._starts())

    def _parameters(self) -> Handles:
        """Every parameter, each with ``get(context)`` and ``set(value, context)``."""
        return Handles(self)

    defaults = AlsoOfClass(_defaults, class_defaults)
    class_defaults = AlsoOfClass(lambda self: class_defaults(type(self)), class_defaults)
    parameters = AlsoOfClass(_parameters, class_parameters)
    class_parameters = AlsoOfClass(lambda self: class_parameters(type(self)), class_parameters)

    def _starts(self) -> dict[str, Any]:
        """The defaults of what is not a parameter, such as the variable and the value."""
        return {}

    def _variable_for_functions(self) -> Array | None:
        """The default variable that its functions get, if it gives them one."""
        return None

    @classmethod
    def _class_starts(cls) -> dict[str, Any]:
        """What ``_starts`` gives for a component that is made with no arguments."""
        return {}

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        """Other names for parameters, each with the parameter's own."""
        return {}

    def _default_of(self, name: str) -> Any:
        if name in self.specs:
            return np.array(self.initial(Slot(self, name)))[()]
        starts = self._starts()
        if name not in (*starts, *self.observables):
            raise absent_attribute(self, name)
        return starts[name] if name in starts else self.observe(name, State(None, Component()))

    def _set_default(self, name: str, value: object) -> None:
        if name not in self.specs:
            raise SettingError(f"the default {name} of {self!r} is computed, and cannot be set")
        self.assign(name, value)

    def _overwrite(self, name: str, value: object, context: ContextKey) -> None:
        """Replace something that running computes, until it is computed again."""
        raise SettingError(f"{name} of {self!r} is computed, and cannot be set")

    def _records_of(self, handle: Handle) -> Any:
        """The log and the history of one of its own handles, or of a part's."""
        raise SettingError(f"{self!r} has no log, since it is part of no mechanism or projection")

    def offers(self, name: str) -> bool:
        """Whether it has a parameter called ``name``."""
        return name in self.specs

    @property
    def compositions(self) -> list[Any]:
        """The compositions that hold it, at any depth."""
        return [*dict.fromkeys(self.all_hosts())]

    @property
    def most_recent_context(self) -> State:
        """The context that attributes such as ``value`` and ``matrix.base`` show."""
        return self.state_in()

    @property
    def root(self) -> Component:
        """The mechanism or projection that this is part of, or else itself."""
        return self if self.parent is None else self.parent.root

    def join(self, host: Host) -> None:
        """Record that the composition ``host`` holds this component."""
        self._hosts = [ref for ref in self._hosts if ref() not in (None, host)] + [
            weakref.ref(host)
        ]

    def leave(self, host: Host) -> None:
        """Record that the composition ``host`` no longer holds this component."""
        self._hosts = [ref for ref in self._hosts if ref() is not host]

    def all_hosts(self) -> Iterator[Host]:
        """The compositions that hold this component at any depth, the latest first."""
        for ref in reversed(self.root._hosts):
            if (host := ref()) is not None:
                yield host
                yield from host.all_hosts()

    def _edited(self, *, is_code: bool = True) -> None:
        """Tell the compositions around this component that it has changed, and no others."""
        for host in self.all_hosts():
            host._version.advance(is_code=is_code)

    def _check_shapes(self) -> None:
        """Refuse parameters, of this or of its parts, whose shapes do not fit its formula."""

    def state_alone(self) -> State:
        """The state for running outside any composition."""
        root = self.root
        root._alone = root._alone or State(None, root)
        return root._alone

    def state_in(self, context: ContextKey = None, *, create: bool = False) -> State:
        """The state that a ``context=`` selects: by default, the one most recently used."""
        recent = self.root.recent
        if isinstance(context, State):
            return context
        if context is None and recent is not None:
            return recent
        latest: object = recent and recent.origin
        # Failing that, an outermost one: its seed and its context are those that running will use.
        hosts = sorted(self.all_hosts(), key=lambda h: (h is not latest, any(h.all_hosts())))
        if context is None and not hosts:
            return self.state_alone()
        for is_new in (False, True)[: 1 + create]:
            for host in hosts:
                if (state := host.state_for(context, create=is_new)) is not None:
                    return state
        raise NotFoundError(
            f"{self!r} has not run in the context {checks.shown(context)}; give a composition that "
            "holds it, or a context that was passed to run() or learn()"
        )

    def starting_value(self, slot: Slot, state: State) -> Array:
        """What a ``slot`` holds if it is empty in ``state``, the state for running alone."""
        array: Array = slot.owner.initial_in(slot, state)
        return array

    def initial_in(self, slot: Slot, state: State) -> Array:
        """What one ``slot`` of this component starts as, given the parameters in a ``state``."""
        return self.initial(slot)

    def _random_slots(self) -> list[Slot]:
        """The inherited slots whose start is drawn at random."""
        return []

    def initial_by(self, slot: Slot, entropy: tuple[int, ...] | None) -> Array:
        """What an ``inherited`` ``slot`` starts as.

        ``entropy`` is the integers from a composition's seed that fix a random start, or None.
        """
        return self.initial(slot)

    def initial(self, slot: Slot) -> Array:
        """What one ``slot`` of this component holds before anything has run."""
        if slot.name in self.declared:
            return self.declared[slot.name]
        return np.asarray(self.specs[slot.name].default, float)

    def type_of(self, slot: Slot) -> ir.Type:
        """The shape and the kind of number of one ``slot`` of this component."""
        array = self.initial(slot)
        return ir.Type(array.shape, ir.Kind.INT if array.dtype.kind == "i" else ir.Kind.FLOAT)

    def handle(self, name: str) -> Handle:
        """The object with ``get`` and ``set`` for the parameter or computed value ``name``."""
        return _handles.setdefault((id(self), name), Handle(self, name))

    def observe(self, name: str, state: State) -> Any:
        """A parameter or an observable, as users see it."""
        array = state.read(Slot(self, name))
        return array.item() if array.ndim == 0 else state.show(Slot(self, name))

    def modulated(self, name: str, state: State) -> Any:
        """The parameter ``name`` under the control signals in a ``state``."""
        return state.origin.modulated_value(Slot(self, name), state)

    def modulated_value(self, slot: Slot, state: State) -> Array:
        """The parameter in a ``slot`` of ``state``, unchanged: nothing controls what runs alone."""
        return np.array(state.read(slot), ndmin=1)

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter.

        Args:
            name: The name of the parameter.
            value: A number, or an array with one for each unit.
            context: The composition or context to set it in. None sets it for the one most recently
                used, and for all that have no value of their own.
        """
        self.specs[name].assign(self, value, context)
