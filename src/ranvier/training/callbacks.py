"""The functions that a user has called at the start and the end of each span of a call."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ranvier import checks

Callback = Callable[..., object] | None


class Callbacks(NamedTuple):
    """Functions of the state."""

    before_minibatch: Callback = None
    after_minibatch: Callback = None
    before_trial: Callback = None
    after_trial: Callback = None
    before_pass: Callback = None
    after_pass: Callback = None
    before_time_step: Callback = None
    after_time_step: Callback = None

    @property
    def enter_trials(self) -> bool:
        """Whether any is called within a trial, which must then go one time step at a time."""
        return not checks.are_none(self[4:])

    @property
    def watch_trials(self) -> bool:
        """Whether any is called for each trial, or more often."""
        return not checks.are_none(self[2:])


NO_CALLBACKS = Callbacks()

CALLBACK_NAMES = tuple(f"call_{name}" for name in Callbacks._fields)


def read_callbacks(arguments: Mapping[str, Any]) -> Callbacks:
    """The callbacks among the arguments of a call: functions of nothing, or of ``context``."""
    given = [*map(arguments.get, CALLBACK_NAMES)]
    return (
        NO_CALLBACKS if checks.are_none(given) else Callbacks(*map(_bound, CALLBACK_NAMES, given))
    )


def _bound(what: str, function: Callback) -> Callback:
    if function is None:
        return None
    checks.callback(what, function)
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins have none.
        return lambda state: function()
    takes_context = "context" in signature.parameters
    try:
        signature.bind(**({"context": None} if takes_context else {}))
    except TypeError:
        raise checks.refuse(what, "a function of no arguments, or of context", function) from None
    return (lambda state: function(context=state)) if takes_context else lambda state: function()
