"""PsyNeuLink's preferences: what a component logs and prints."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from ranvier import checks
from ranvier.errors import SettingError

__all__ = [
    "LOG_PREF",
    "PARAM_VALIDATION_PREF",
    "REPORT_OUTPUT_PREF",
    "VERBOSE_PREF",
    "PreferenceEntry",
    "PreferenceLevel",
]

LOG_PREF = "_log_pref"
PARAM_VALIDATION_PREF = "_param_validation_pref"
REPORT_OUTPUT_PREF = "_report_output_pref"
VERBOSE_PREF = "_verbose_pref"

_ATTRIBUTES = {
    LOG_PREF: "logPref",
    PARAM_VALIDATION_PREF: "paramValidationPref",
    REPORT_OUTPUT_PREF: "reportOutputPref",
    VERBOSE_PREF: "verbosePref",
}


class PreferenceLevel(IntEnum):
    """Whose preference it is. Nothing is shared across a process, so only INSTANCE is taken."""

    NONE = 0
    INSTANCE = 1
    SUBTYPE = 2
    TYPE = 3
    CATEGORY = 4
    COMPOSITION = 5


class PreferenceEntry(NamedTuple):
    """The ``setting`` of a preference, with its ``level``."""

    setting: object
    level: PreferenceLevel = PreferenceLevel.INSTANCE


def setting_of(what: str, value: object) -> object:
    """A preference, which may come in a ``PreferenceEntry``."""
    if not isinstance(value, PreferenceEntry):
        return value
    if value.level != PreferenceLevel.INSTANCE:
        raise SettingError(
            f"{what} must have PreferenceLevel.INSTANCE; give it to each component that needs it"
        )
    return value.setting


class Preference:
    """An attribute for a preference that is one of some values, the first by default."""

    def __init__(self, *choices: object) -> None:
        self._choices = choices

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, component: object, owner: type) -> Any:
        return self if component is None else vars(component).get(self._name, self._choices[0])

    def __set__(self, component: object, value: object) -> None:
        what = f"{self._name} of {component!r}"
        vars(component)[self._name] = checks.one_of(what, setting_of(what, value), self._choices)


class Preferences:
    """The ``prefs`` of a component. Each is also an attribute of the component itself."""

    _component: object

    def __init__(self, component: object) -> None:
        vars(self)["_component"] = component

    def __dir__(self) -> list[str]:
        return [name for name in _ATTRIBUTES.values() if hasattr(type(self._component), name)]

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES.values():
            raise AttributeError(f"there is no preference {name!r}")
        return getattr(self._component, name)

    def __setattr__(self, name: str, value: object) -> None:
        known = checks.one_of(f"a preference of {self._component!r}", name, dir(self))
        setattr(self._component, known, value)

    def _update(self, prefs: object) -> None:
        if isinstance(prefs, Preferences):
            prefs = {name: getattr(prefs, name) for name in dir(prefs)}
        if not isinstance(prefs, Mapping):
            raise checks.refuse(f"prefs of {self._component!r}", "a dict by keyword", prefs)
        for key, value in prefs.items():
            setattr(self, _ATTRIBUTES.get(key, str(key)), value)
