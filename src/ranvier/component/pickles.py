"""Lets ``pickle`` find what an earlier release wrote. The migration loads only if it is needed."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

LAYOUT = 2
"""The version of a component's attributes. Those of the first release carry none."""

_MIGRATION = "ranvier.composition.old_pickles"
_FORMER_NAMES = {
    "ranvier.composition.runs": ("Sweep",),
    "ranvier.graph.transfer": ("RecurrentTransferMechanism",),
    "ranvier.parallel.crew": ("Crew",),
    "ranvier.parallel.ledger": ("Ledger",),
    "ranvier.parallel.recipe": ("Recipe",),
    "ranvier.training.courses": ("Course",),
    "ranvier.training.history": ("Cursor",),
    "ranvier.training.hooks": ("Hooks", "ReportOutput", "ReportParams"),
    "ranvier.training.options": ("Options",),
    "ranvier.training.regime": ("Regime",),
    "ranvier.training.retention": ("Scales", "_picked"),
}


def upgrade(old: object) -> None:
    """Bring an object that has just been given the first release's attributes up to date."""
    importlib.import_module(f"{_MIGRATION}.upgrades").upgrade(old)


def former_names(module: str) -> Callable[[str], Any]:
    """A ``__getattr__`` for a ``module``, which finds the classes that it used to have."""

    def find(name: str) -> Any:
        if name not in _FORMER_NAMES[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{_MIGRATION}.classes"), name)

    return find


class _FormerModules:
    """Imports the modules that no longer exist. Python asks it last, when it has found no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _FORMER_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_names(module.__name__)


sys.meta_path.append(_FormerModules())
