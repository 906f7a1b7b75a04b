"""Train neural networks declared as graphs, by any learning rule, at native speed."""

# ruff: noqa: F403
import importlib as _importlib
import types as _types
import typing as _typing
from importlib.util import find_spec as _find_spec

from ranvier import compatibility as _compatibility
from ranvier import keywords as _keywords
from ranvier.api import core as _core
from ranvier.api.core import *
from ranvier.functions.transfer import *  # Nearly every program needs one of this family.
from ranvier.keywords import *

if _typing.TYPE_CHECKING:
    from ranvier.api.families import *

__version__ = "0.1.0"

# These load torch, or are seldom needed, so even ``import *`` leaves them until they are used.
_PARTS = ("analog", "fitting", "particles", "rules", "schedules", "search")
_LAZY = {
    "Curves": "ranvier.composition.curves",
    "PECOptimizationFunction": "ranvier.fitting.estimation_search",
    "ParameterEstimationComposition": "ranvier.fitting.estimation",
    "ParameterEstimationCompositionError": "ranvier.fitting.estimation",
    "PytorchCompositionWrapper": "ranvier.composition.bridge.module",
    "PytorchMechanismWrapper": "ranvier.composition.bridge.members",
    "Simulations": "ranvier.composition.simulations",
    "PytorchProjectionWrapper": "ranvier.composition.bridge.members",
    "PytorchGRUCompositionWrapper": "ranvier.models.gru_torch",
    "Sweep": "ranvier.composition.results",
}


def _public(module: _types.ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _is_module(name: str) -> bool:
    return name.isidentifier() and name.islower() and _find_spec(f"ranvier.{name}") is not None


def _load_families() -> list[str]:
    """Bring in the names of every family. Gives all public names, which become ``__all__``."""
    if "__all__" not in globals():
        found = _public(_importlib.import_module("ranvier.api.families"))
        globals().update(found, __all__=sorted({*_core.__all__, *_public(_keywords), *found}))
    return list(globals()["__all__"])


def __dir__() -> list[str]:
    return [*_load_families(), *_PARTS, *_LAZY, "__version__"]


def __getattr__(name: str) -> _typing.Any:
    if name in _PARTS:
        return _importlib.import_module(f"ranvier.{name}")
    if name in _LAZY:
        return getattr(_importlib.import_module(_LAZY[name]), name)
    # Python asks here before ``from ranvier import module`` imports it, even from within a family.
    if name != "__all__" and (name.startswith("_") or _is_module(name)):
        raise AttributeError(f"module 'ranvier' has no attribute {name!r}")
    if name in (*_load_families(), "__all__"):
        return globals()[name]
    raise _compatibility.absent_name(name, __dir__())
