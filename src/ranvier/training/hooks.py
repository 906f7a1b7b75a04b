"""A user's callbacks, and the reports that ride on them."""

import inspect
import itertools
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Slot, State
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.lowering.network import Network

Callback = Callable[..., object] | None


class ReportOutput(Enum):
    """What to print after each trial: the inputs and outputs (TERSE), or every node (FULL)."""

    OFF = 0
    TERSE = ON = 1
    FULL = 2


class ReportParams(Enum):
    """Which parameters to print with each node: those under control, or all."""

    OFF = 0
    MODULATED = CONTROLLED = 1
    ALL = 2


class Hooks(NamedTuple):
    """Functions of no arguments, or of ``context``, to call at each span of a call."""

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
        return self is not NO_HOOKS and not checks.are_none(self[4:])

    @property
    def watch_trials(self) -> bool:
        """Whether any is called for each trial, or more often."""
        return self is not NO_HOOKS and not checks.are_none(self[2:])

    def bound(self) -> "Hooks":
        """The hooks as functions of the state."""
        if checks.are_none(self):
            return NO_HOOKS
        return Hooks(
            *(_bound(f"call_{name}", hook) for name, hook in zip(self._fields, self, strict=True))
        )


NO_HOOKS = Hooks()


def _bound(what: str, hook: Callback) -> Callback:
    if hook is None:
        return None
    checks.callback(what, hook)
    try:
        signature = inspect.signature(hook)
    except ValueError:  # Some built-ins have none.
        return lambda state: hook()
    takes_context = "context" in signature.parameters
    try:
        signature.bind(**({"context": None} if takes_context else {}))
    except TypeError:
        raise checks.refuse(what, "a function of no arguments, or of context", hook) from None
    return (lambda state: hook(context=state)) if takes_context else lambda state: hook()


def with_report(
    hooks: Hooks, root: Learner, network: Callable[[], Network], output: object, params: object
) -> Hooks:
    """Bound hooks that also print each trial, if that was asked for."""
    output = checks.one_of("report_output", output, (*ReportOutput, True, False, None))
    params = checks.one_of("report_params", params, (*ReportParams, True, False, None))
    shown = ReportParams.ALL if params is True else params or ReportParams.OFF
    if output in (ReportOutput.OFF, False, None) and shown is ReportParams.OFF:
        return hooks
    is_full = output is ReportOutput.FULL or shown is not ReportParams.OFF
    trials = itertools.count()

    def after_trial(state: State) -> None:
        print(
            f"{root!r}, trial {next(trials)}", *_lines(network(), state, is_full, shown), sep="\n  "
        )
        if hooks.after_trial is not None:
            hooks.after_trial(state)

    return hooks._replace(after_trial=after_trial)


def _lines(network: Network, state: State, is_full: bool, shown: object) -> list[str]:
    def text(mechanism: Mechanism, name: str) -> str:
        vectors = map(state.read, mechanism.slots(name))
        return " ".join(np.array2string(vector, precision=4) for vector in vectors)

    lines = [
        f"input of {m.name!r}: {text(m, 'variable')}"
        for m in dict.fromkeys(p.owner for p in network.input_ports)
    ]
    for mechanism in network.mechanisms if is_full else ():
        lines.append(
            f"{mechanism.name!r}: {text(mechanism, 'variable')} -> {text(mechanism, 'value')}"
        )
        for owner in (mechanism, *mechanism.functions()) if shown is not ReportParams.OFF else ():
            for name in owner.specs:
                signals = network.signals.get(Slot(owner, name), ())
                if signals or shown is ReportParams.ALL:
                    control = "".join(
                        f", under a signal of {s.observe('value', state)}" for s in signals
                    )
                    lines.append(f"  {name}: {state.read(Slot(owner, name))}{control}")
    return lines + [
        f"output of {p.full_name!r}: {np.array2string(p.observe('value', state), precision=4)}"
        for p in network.output_ports
    ]
