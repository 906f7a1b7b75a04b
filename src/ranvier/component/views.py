"""A component's ``parameters`` and ``defaults``, which offer all that it has by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import OLD_ATTRIBUTES
from ranvier.component.assignment import Guarded, ReadOnlyError
from ranvier.component.parameter import Handle, Once, Owner, Setting
from ranvier.component.state import ContextKey

T = TypeVar("T")


class AlsoOfClass(Generic[T]):
    """A read-only property that has a value for the class too."""

    def __init__(self, of_component: Callable[[Any], T], of_class: Callable[[Any], Any]) -> None:
        self._of_component, self._of_class = of_component, of_class
        self.__doc__ = of_component.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, component: object, owner: type) -> T:
        found: T = self._of_class(owner) if component is None else self._of_component(component)
        return found

    def __set__(self, component: object, value: object) -> None:
        raise ReadOnlyError(f"{self._name} of {component!r} cannot be replaced; set its items")


class _SettingHandle(Handle):
    """A setting is the same in every context."""

    def get(self, context: ContextKey = None) -> Any:
        return getattr(self.component, self.name)

    def _assign(self, value: object, context: ContextKey, override: bool) -> None:
        setattr(self.component, self.name, value)

    @property
    def default_value(self) -> Any:
        return self.get()

    @default_value.setter
    def default_value(self, value: object) -> None:
        self.set(value)


class _ComputedHandle(_SettingHandle):
    """A property, which describes the context most recently used unless it is asked for another."""

    def get(self, context: ContextKey = None) -> Any:
        root = self.component.root
        recent = root.recent
        root.recent = recent if context is None else self.component.state_in(context)
        try:
            return super().get()
        finally:
            root.recent = recent


class Handles:
    """The ``parameters`` of a component. Iterating gives the handle of each."""

    def __init__(self, component: Owner) -> None:
        self._component = component

    def names(self) -> list[str]:
        """The names of the parameters, of what running produces, and of the settings."""
        component = self._component
        names = [*component.specs, *component.observables, *_settings(type(component))]
        return sorted(set(names))

    def __dir__(self) -> list[str]:
        return [*self.names(), *self._component._aliases()]

    def __iter__(self) -> Iterator[Handle]:
        return (getattr(self, name) for name in self.names())

    def __contains__(self, key: object) -> bool:
        if isinstance(key, Handle):
            return key.component is self._component
        return isinstance(key, str) and hasattr(self, key)

    def __getattr__(self, name: str) -> Handle:
        if name.startswith("_"):
            raise AttributeError(name)
        component, name = self._component, OLD_ATTRIBUTES.get(name, name)
        if component.offers(name) or name in component.observables:
            return component.handle(name)
        if name in (aliases := component._aliases()):
            return component.handle(aliases[name])
        attribute = getattr(type(component), name, None)
        if isinstance(attribute, property) and attribute.fset is None:
            found = getattr(component, name)
            return found if isinstance(found, Handle) else _ComputedHandle(component, name)
        if isinstance(attribute, Setting | Once | property):
            return _SettingHandle(component, name)
        if name in (of_parts := getattr(component, "parameter_ports", {})):
            return cast(Handle, of_parts[name])
        hint = checks.suggestion(name, dir(self))
        raise AttributeError(f"{component!r} has no parameter {name!r}.{hint}")


def _settings(kind: type) -> list[str]:
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    return [n for n, value in members.items() if isinstance(value, Setting) and n[0] != "_"]


class Defaults(Guarded, SimpleNamespace):
    """The values that a new context starts from. Assigning one changes the component."""

    __slots__ = ("_component",)

    def __init__(self, component: Owner, starts: Mapping[str, object]) -> None:
        super().__init__(**starts)
        self._component = component

    def __reduce__(self) -> tuple[Any, ...]:
        return Defaults, (self._component, vars(self))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == kw.VALUE:  # A function runs for it, so it is not worked out in advance.
                return self._component._default_of(name)
            return self._handle(name).default_value

    def _assign_attribute(self, name: str, value: object) -> None:
        is_listed = name in vars(self)
        handle = Handle(self._component, name) if is_listed else self._handle(name)
        handle.default_value = value
        vars(self)[handle.name] = handle.default_value

    def _handle(self, name: str) -> Handle:
        return Handles(self._component).__getattr__(name)


class ClassDefaults(SimpleNamespace):
    """What a class gives a component whose constructor is told nothing. They cannot be set."""

    def __setattr__(self, name: str, value: object) -> None:
        raise ReadOnlyError(f"the default {name} of a class is fixed; give it to each component")


def class_defaults(kind: Any) -> ClassDefaults:
    """The defaults of a class's arguments and parameters."""
    arguments = inspect.signature(kind.__init__).parameters.values()
    starts = {a.name: a.default for a in arguments if a.default is not a.empty}
    starts |= {name: spec.default for name, spec in kind.specs.items()} | kind._class_starts()
    return ClassDefaults(**starts | {a: starts[name] for a, name in kind._aliases().items()})


def class_parameters(kind: Any) -> SimpleNamespace:
    """The parameters that a class declares."""
    aliases = {alias: kind.specs[name] for alias, name in kind._aliases().items()}
    return SimpleNamespace(**kind.specs, **aliases)
