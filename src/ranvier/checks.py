"""Check what users hand in. Each message names the owner, what was wanted and what came."""

import difflib
import importlib
import inspect
import itertools
import numbers
import operator
import reprlib
import warnings
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ranvier import containers
from ranvier.errors import MissingDependencyError, RanvierError, SettingError

T = TypeVar("T")


def shown(value: object) -> str:
    """A value, short enough for a message."""
    if isinstance(value, np.ndarray) and value.size > 6:
        return f"an array of shape {value.shape}"
    short = reprlib.Repr()
    short.maxother = short.maxstring = 80
    return short.repr(value)


_TORCH_NAMES = {"lr": "learning_rate", "batch_size": "minibatch_size"}


def suggestion(name: object, known: Iterable[object]) -> str:
    """A question that offers the known name which is closest, if one is close."""
    names = [str(other) for other in known]
    usual = _TORCH_NAMES.get(str(name))
    close = [usual] if usual in names else difflib.get_close_matches(str(name), names, 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def refuse(what: str, wanted: str, value: object) -> SettingError:
    """The error for a setting with a wrong value."""
    return SettingError(f"{what} must be {wanted}, but it is {shown(value)}")


def warn(message: str) -> None:
    """Warn of doubtful input, at the line of the user's code that gave it."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("ranvier."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def real_array(
    what: object, value: Any, dtype: str = "float64", error: type[RanvierError] = SettingError
) -> NDArray[Any]:
    """Numbers in any container as an array of floats. It may share the container's memory.

    What a masked array hides, and what is missing from a pandas object, becomes NaN.
    """
    if (array := containers.plain_array(value, dtype)) is not None:
        return array
    hidden: list[float] = []
    try:
        array = containers.as_floats(containers.unwrapped(value, hidden), dtype)
    except containers.NoNumberError as cause:
        raise error(f"{what} must be real numbers, but {_no_number(cause, value)}") from None
    except (ValueError, TypeError, RuntimeError, OverflowError) as cause:
        reason = "its rows differ in length" if "inhomogeneous" in str(cause) else cause
        raise error(f"{what} must be real numbers in a regular shape, but {reason}") from None
    if hidden:
        warn(
            f"{what}: some rows are masked arrays, and the numbers under their masks, such as "
            f"{hidden[0]:g}, are used as data; fill them in, or leave those rows out"
        )
    return array


def _no_number(error: containers.NoNumberError, whole: Any) -> str:
    """What an entry is, where it is in the outermost container, and what to do about it."""
    entry, position = error.entry, error.position
    found, fix = f"the {type(entry).__name__} {shown(entry)}", ""
    if isinstance(entry, str | bytes):
        found = f"the text {shown(entry)}"
        fix = "; convert text to numbers, and categories to codes or one-hot rows"
    elif isinstance(entry, Iterator):
        found, fix = "a generator or an iterator", "; put its items in a list"
    elif isinstance(entry, np.void):
        found, fix = f"the record {entry}", "; make a pandas frame of the records"
    elif entry is None:
        found = "None"
    if not position:
        return f"it is {found}{fix}"
    if len(position) == 2 and hasattr(whole, "iloc") and hasattr(whole, "columns"):
        return f"row {position[0]} of column {whole.columns[position[1]]!r} is {found}{fix}"
    return f"item {position} is {found}{fix}"


def is_finite(array: NDArray[Any]) -> bool:
    """Whether an array is free of NaN and infinities."""
    # A large one is summed first, which needs no array of flags as large as itself.
    if array.size > 4096:
        with np.errstate(all="ignore"):
            if np.isfinite(array.sum()):
                return True
    return 0 not in np.isfinite(array).tobytes()  # For a few numbers, far quicker than all().


def finite_array(what: str, value: object) -> NDArray[Any]:
    """A copy of some finite numbers, in float64."""
    array = np.array(real_array(what, value))
    if not array.size or not np.isfinite(array).all():
        raise refuse(what, "finite numbers", value)
    return array


def number(what: str, value: Any, low: float = -np.inf, high: float = np.inf) -> float:
    """One finite number within closed bounds."""
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and low <= value <= high and abs(value) < np.inf):
        bounds = f" of at least {low:g}" if high == np.inf else f" from {low:g} to {high:g}"
        raise refuse(what, f"a finite number{bounds if low > -np.inf else ''}", value)
    return float(value)


def whole(what: str, value: object, least: int = 1) -> int:
    """One integer, not below a bound."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise refuse(what, f"a whole number of at least {least}", value)
    return int(value)


def count(what: str, value: object, least: int = 1) -> int:
    """A number of trials, steps or epochs, which fits in the 63 bits that they are counted in."""
    if (checked := whole(what, value, least)) >= 2**63:
        raise refuse(what, "below 2**63", value)
    return checked


def seed(what: str, value: object) -> int | None:
    """A seed, which fits in 63 bits, or None."""
    return None if value is None else count(what, value, 0)


def flag(what: str, value: object) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise refuse(what, "True or False", value)
    return bool(value)


def one_of(what: str, value: object, choices: Collection[T]) -> T:
    """The choice that equals a value."""
    for choice in choices:
        if choice is value or (isinstance(value, str) and choice == value):
            return choice
    names = ", ".join(repr(str(c)) if isinstance(c, str) else str(c) for c in choices)
    raise SettingError(
        f"{what} must be one of {names}, but it is {shown(value)}.{suggestion(value, choices)}"
    )


def are_none(values: Iterable[object]) -> bool:
    """Whether nothing was given."""
    return are_all(values, None)


def are_all(values: Iterable[object], default: object) -> bool:
    """Whether each is one object. It compares by identity, so an array among them does no harm."""
    return not any(map(operator.is_not, values, itertools.repeat(default)))


def callback(what: str, value: T) -> T:
    """A function, or None."""
    if value is not None and not callable(value):
        raise refuse(what, "a function", value)
    return value


def optional_module(name: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import a package that only some features need."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = package or name.partition(".")[0]
        raise MissingDependencyError(
            f"{purpose} needs {package}, which is not installed; run: pip install {package}"
        ) from error


def require_torch(purpose: str) -> None:
    """Import torch, or say how to get it. On some platforms ranvier installs without it."""
    try:
        importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f'{purpose} needs torch, which is not installed; run: pip install "torch>=2.6". PyPI '
            "has none for Intel Macs or Windows on ARM; there, try conda-forge or pytorch.org"
        ) from error
