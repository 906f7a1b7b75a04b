"""What happens when a user assigns an attribute that nothing checks."""

import sys
from types import FrameType
from typing import TYPE_CHECKING

from ranvier import checks
from ranvier.compatibility import GUIDE, OLD_ATTRIBUTES, is_own, warn
from ranvier.errors import SettingError


class ReadOnlyError(SettingError, AttributeError):
    """An attribute that is computed was assigned."""


class Guarded:
    """An object on which an assignment takes effect, is refused, or is warned of.

    Its own methods, and the rest of ranvier, assign as on any object.
    """

    def _edited(self, *, is_code: bool = True) -> None:
        raise NotImplementedError

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            if name.startswith("_") or _is_inside(self, sys._getframe(1)):
                object.__setattr__(self, name, value)
            else:
                self._assign_attribute(name, value)

    def _assign_attribute(self, name: str, value: object) -> None:
        kind = type(self)
        if not hasattr(kind, name) and hasattr(kind, OLD_ATTRIBUTES.get(name, name)):
            name = OLD_ATTRIBUTES[name]
        declared = getattr(kind, name, None)
        if isinstance(declared, property) and declared.fset is None:
            raise ReadOnlyError(f"{name} of {self!r} is computed, and cannot be set")
        # A user's subclass may have attributes that ranvier knows nothing of.
        is_known = hasattr(kind, name) or (name in vars(self) and not is_own(kind.__module__))
        if not (is_known or name in ("name", *getattr(self, "checkpointed", ()))):
            warn(self._doubt(name))
        object.__setattr__(self, name, value)
        if is_known and name != "name" and not hasattr(declared, "__set__"):
            self._edited()

    def _doubt(self, name: str) -> str:
        if name in vars(self):
            return (
                f"{name} of {self!r} is not a setting, so assigning it is not checked and may "
                "have no effect on how it runs"
            )
        known = [other for other in dir(self) if not other.startswith("_")]
        return (
            f"{self!r} has no attribute {name!r}, so assigning it changes nothing in how it runs."
            f"{checks.suggestion(name, known)} If it is one of PsyNeuLink's, {GUIDE}."
        )


def _is_inside(target: object, frame: FrameType) -> bool:
    """Whether an assignment is made by ranvier, or by a method of the object itself."""
    while frame.f_code.co_name == "__setattr__" and frame.f_back is not None:
        frame = frame.f_back
    if is_own(frame.f_globals.get("__name__")):
        return True
    code = frame.f_code
    return code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") is target
