"""Older spellings, and what the libraries that ranvier follows have and it lacks. All are here."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ranvier import checks
from ranvier.checks import warn as warn
from ranvier.errors import ArgumentError

P = ParamSpec("P")
T = TypeVar("T")

GUIDE = "see docs/porting.md"


class Renamed(NamedTuple):
    """The present name of an argument, and how its old values convert."""

    name: str
    convert: Callable[[Any], Any] = lambda value: value


OLD_ARGUMENTS = {
    "size": Renamed("input_shapes"),
    "disable_learning": Renamed(
        "enable_learning", lambda v: not checks.flag("disable_learning", v)
    ),
    "retain_torch_trained_outputs": Renamed("retain_torch_sample_values"),
    "optimizer_params": Renamed("learning_rate"),
    "runtime_optimizer_params": Renamed("learning_rate"),
    "control": Renamed("control_signals"),
    "projections": Renamed("modulates"),
    "modulatory_signals": Renamed("control_signals"),
    "monitor_for_modulation": Renamed("monitor_for_control"),
    "features": Renamed("state_features"),
    "feature_function": Renamed("state_feature_function"),
    "reinitialize_mechanisms_when": Renamed("reset_stateful_functions_when"),
    "reinitialize_nodes_when": Renamed("reset_stateful_functions_when"),
    "reinitialize_values": Renamed("reset_stateful_functions_to"),
    "reinitialize_when": Renamed("reset_stateful_function_when"),
}


class Alias:
    """An attribute under the older spelling that ``OLD_ARGUMENTS`` lists, to read and to set."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._present = OLD_ARGUMENTS[name]

    def __get__(self, component: object, owner: type) -> Any:
        if component is None:
            return self
        return self._present.convert(getattr(component, self._present.name))

    def __set__(self, component: object, value: object) -> None:
        setattr(component, self._present.name, self._present.convert(value))


OLD_ATTRIBUTES = {
    "reinitialize_when": "reset_stateful_function_when",
    "losses": "torch_losses",
    "torch_trained_outputs": "torch_sample_values",
    "retain_torch_trained_outputs": "retain_torch_sample_values",
}

# PsyNeuLink's arguments that ranvier lacks, each with its default, which alone is accepted.
# An entry counts only where a signature lacks the name, so adding an argument needs no edit here.
ABSENT_ARGUMENTS: dict[str, object] = {
    # Any component
    **dict.fromkeys(("params", "prefs", "owner")),
    # Ports, projections and functions
    **dict.fromkeys(("reference_value", "weight", "exponent", "index", "assign", "function")),
    "seed": None,
    # Building
    **dict.fromkeys(("show_graph_attributes", "error_function")),
    **dict.fromkeys(("include_probes_in_output", "full_sequence_mode"), False),
    **dict.fromkeys(("allow_duplicates", "is_learning_projection"), False),
    "allow_probes": True,
    "learning_update": "after",
    # Running and learning
    **dict.fromkeys(("scheduling_mode", "default_absolute_time_unit", "base_context")),
    **dict.fromkeys(("execute_in_additional_optimizations", "report_to_devices")),
    **dict.fromkeys(("skip_initialization", "skip_analyze_graph", "batched_results"), False),
    **dict.fromkeys(("animate", "report_simulations"), False),
    "clamp_input": "soft_clamp",
    "initialize_cycle_values": None,
    "log": False,
    # Pictures
    **dict.fromkeys(("show_cim", "show_projections_not_in_composition"), False),
    "show_headers": True,
    "show_nested_args": "all",
    # Logs
    **dict.fromkeys(("owner_name", "report_all_executions", "exclude_sims", "confirm"), False),
    "delete_entry": True,
    "quotes": "'",
}


def current_arguments(
    owner: str, given: Mapping[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Keyword arguments under their present names. One that would be ignored is refused."""
    arguments = {name: value for name, value in given.items() if name in known}
    for name, value in given.items():
        if name in known:
            continue
        if name in OLD_ARGUMENTS and OLD_ARGUMENTS[name].name in known:
            if value is not None or name.startswith("retain"):
                present, convert = OLD_ARGUMENTS[name]
                arguments[present] = _merged(owner, name, convert(value), present, arguments)
        elif name not in ABSENT_ARGUMENTS:
            hint = checks.suggestion(name, known) or f" It takes: {', '.join(known)}."
            raise ArgumentError(f"{owner} has no argument {name!r}.{hint}")
        elif not _is_default(value, ABSENT_ARGUMENTS[name]):
            hint = checks.suggestion(name, known)
            raise ArgumentError(f"{owner} does not support PsyNeuLink's {name}=; {GUIDE}.{hint}")
    return arguments


def _is_default(value: object, default: object) -> bool:
    return value is default or (isinstance(value, str | int) and value == default)


def _merged(owner: str, old: str, value: Any, present: str, arguments: dict[str, Any]) -> Any:
    other = arguments.get(present)
    if other is None:
        return value
    if present == "learning_rate" and isinstance(value, dict) and not isinstance(other, dict):
        return {"default_learning_rate": other, **value}
    raise ArgumentError(f"{owner} got both {present}= and its older spelling {old}=; give one")


def ported(function: Callable[P, T]) -> Callable[P, T]:
    """Let a method take older spellings, and refuse unknown arguments with a clear error.

    The constructor of a component also takes ``params``, and its class's ``_shared_arguments``.
    """
    known = dict.fromkeys(list(inspect.signature(function).parameters)[1:]).keys()
    suffix = "" if function.__name__ == "__init__" else f".{function.__name__}()"

    @functools.wraps(function)
    def checked(*args: Any, **given: Any) -> T:
        if given.keys() <= known:
            return function(*args, **given)
        owner = type(args[0]).__name__ + suffix
        shared = () if suffix else getattr(args[0], "_shared_arguments", ())
        if shared and "params" not in known:
            given = _with_params(owner, given, [*known][: len(args) - 1])
        given = current_arguments(owner, given, dict.fromkeys([*known, *shared]))
        later = {name: given.pop(name) for name in shared if name in given and name not in known}
        result = function(*args, **given)
        if later:
            args[0]._take_shared(**later)
        return result

    return checked


def _with_params(owner: str, given: dict[str, Any], positional: list[str]) -> dict[str, Any]:
    """Keyword arguments, overridden by those in their ``params``."""
    if (params := given.pop("params", None)) is None:
        return given
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise checks.refuse(f"params of {owner}", "a dict of arguments by name", params)
    for name in params.keys() & positional:
        raise ArgumentError(f"{owner} got {name} both by position and in params; give it once")
    return {**given, **params}


def is_own(module: object) -> bool:
    """Whether the name of a module is that of one of ranvier's."""
    return str(module).partition(".")[0] == "ranvier"


def absent_name(name: str, known: Collection[str]) -> AttributeError:
    """The error for a name that the package does not have."""
    return AttributeError(
        f"ranvier has no {name!r}.{checks.suggestion(name, known)} "
        f"If it is one of PsyNeuLink's names, {GUIDE} for what to use."
    )


class _Absence:
    """The message for a missing attribute. Its suggestion is slow to find, and seldom read."""

    def __init__(self, kind: type, own: Collection[str], name: str) -> None:
        self._kind, self._own, self._name = kind, own, name

    def __str__(self) -> str:
        known = (other for other in (*self._own, *dir(self._kind)) if not other.startswith("_"))
        return (
            f"{self._kind.__name__} has no attribute {self._name!r}."
            f"{checks.suggestion(self._name, known)} If it is one of PsyNeuLink's, {GUIDE}."
        )

    def __repr__(self) -> str:
        return repr(str(self))


def absent_attribute(owner: object, name: str) -> AttributeError:
    """The error for an attribute that a component does not have."""
    if name.startswith("_"):
        return AttributeError(name)
    return AttributeError(_Absence(type(owner), [*vars(owner)], name))


def cuda_device(device: object, disable_cuda: bool | None, cuda_index: int | None) -> str:
    """The name of a device, from itself or from the two older arguments."""
    disable_cuda = None if disable_cuda is None else checks.flag("disable_cuda", disable_cuda)
    if device is not None:
        if not re.fullmatch(r"[a-z]+(:\d+)?", str(device)):
            raise checks.refuse("device", 'a torch device, such as "cpu" or "cuda:0"', device)
        is_cuda = str(device).startswith("cuda")
        if cuda_index is not None or (disable_cuda and is_cuda):
            raise ArgumentError(
                f"device={device!r} conflicts with disable_cuda or cuda_index; give one"
            )
        return str(device)
    if disable_cuda or (disable_cuda is None and cuda_index is None):
        return "cpu"
    checks.require_torch("choosing a GPU by disable_cuda or cuda_index")
    import torch

    if cuda_index is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    index = checks.whole("cuda_index", cuda_index, 0)
    return f"cuda:{index}" if torch.cuda.is_available() else "cpu"
