"""The classes that a checkpoint may name. A name in a file is looked up, and never imported."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from ranvier import checks, functions, mechanisms
from ranvier.errors import SettingError

T = TypeVar("T", bound=type)

_REGISTERED: dict[str, type] = {}


def storable(name: str) -> Callable[[T], T]:
    """Let checkpoints hold a subclass of a mechanism, composition or function, under a name.

    A function is made again as ``cls(**parameters, **settings)``. A mechanism or composition is
    set up by the constructor of its base in ranvier, not by its own. It then gets back each
    ``Parameter`` and ``Setting``, and each attribute that the class lists in ``checkpointed``.

    Args:
        name: What files call the class. It has a dot, as in "package.Class".
    """
    if not isinstance(name, str) or "." not in name:
        raise checks.refuse("the name of a storable class", 'like "package.Class"', name)

    def register(cls: T) -> T:
        rival = _REGISTERED.get(name, cls)
        # A notebook cell that runs again defines the same class anew.
        if (rival.__module__, rival.__qualname__) != (cls.__module__, cls.__qualname__):
            raise SettingError(f"{name!r} already stands for {rival!r}; choose another name")
        _REGISTERED[name] = cls
        cls._stored_as = name  # type: ignore[attr-defined]
        return cls

    return register


def name_of(cls: type) -> str | None:
    """The name of a class in a checkpoint, if it is one of ranvier's or was registered."""
    return cls.__name__ if _is_ours(cls) else vars(cls).get("_stored_as")


def nearest_named(cls: type) -> type:
    """The class itself if it has a name in checkpoints, or else its first base that has."""
    return next(base for base in cls.__mro__ if name_of(base))


class Kinds:
    """The subclasses of one class, by their names in checkpoints."""

    def __init__(self, base: type) -> None:
        _import_families()
        self._base = base
        self._classes = {name: cls for name, cls in _REGISTERED.items() if issubclass(cls, base)}
        waiting = [base]
        while waiting:
            cls = waiting.pop()
            waiting += type.__subclasses__(cls)
            if _is_ours(cls):
                self._classes[cls.__name__] = cls

    def __getitem__(self, name: str) -> Any:
        if name not in self._classes:
            fix = "import the module that registers it" if "." in name else "upgrade ranvier"
            raise ValueError(
                f"it has a {self._base.__name__} of the unknown kind {checks.shown(name)}; {fix}"
            )
        return self._classes[name]


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("ranvier.")


@functools.cache
def _import_families() -> None:
    """Families load when they are first used, and a file may name any of their classes."""
    for package in (functions, mechanisms):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
