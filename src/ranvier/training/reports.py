"""Reports that are printed after each trial."""

import itertools
from collections.abc import Mapping
from enum import Enum

import numpy as np

from ranvier import checks
from ranvier.component import Slot, State
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.reporting import ReportOutput, is_reported
from ranvier.lowering.network import Network
from ranvier.training.callbacks import Callbacks
from ranvier.training.runtime import Runtime

__all__ = ["ReportOutput", "ReportParams", "with_report"]


class ReportParams(Enum):
    """Which parameters to print with each node: those under control, or all."""

    OFF = 0
    MODULATED = CONTROLLED = 1
    ALL = 2


_OUTPUTS, _PARAMS = (*ReportOutput, True, False, None), (*ReportParams, True, False, None)


def with_report(
    callbacks: Callbacks, runtime: Runtime, arguments: Mapping[str, object]
) -> Callbacks:
    """Callbacks that also print each trial, if the arguments of a call ask for that."""
    output = checks.one_of("report_output", arguments.get("report_output"), _OUTPUTS)
    params = checks.one_of("report_params", arguments.get("report_params"), _PARAMS)
    shown = ReportParams.ALL if params is True else params or ReportParams.OFF
    if output in (ReportOutput.OFF, False, None) and shown is ReportParams.OFF:
        return callbacks
    is_full = output is ReportOutput.FULL or shown is not ReportParams.OFF
    trials = itertools.count()
    if output is ReportOutput.USE_PREFS:
        mechanisms = [m for m in runtime.network.mechanisms if _is_asked_for(m, runtime.network)]
        if not (mechanisms or is_reported(runtime.graph)):
            return callbacks
    else:
        mechanisms = [*runtime.network.mechanisms] if is_full else []

    def after_trial(state: State) -> None:
        lines = _lines(runtime.network, state, mechanisms, shown)
        print(f"{runtime.graph!r}, trial {next(trials)}", *lines, sep="\n  ")
        if callbacks.after_trial is not None:
            callbacks.after_trial(state)

    return callbacks._replace(after_trial=after_trial)


def _is_asked_for(mechanism: Mechanism, network: Network) -> bool:
    """Whether its own preference asks for a report, or that of a composition around it for all."""
    around = network.lineage[mechanism]
    return is_reported(mechanism) or any(g.reportOutputPref is ReportOutput.FULL for g in around)


def _lines(network: Network, state: State, mechanisms: list[Mechanism], shown: object) -> list[str]:
    def text(mechanism: Mechanism, name: str) -> str:
        vectors = map(state.read, mechanism.slots(name))
        return " ".join(np.array2string(vector, precision=4) for vector in vectors)

    lines = [
        f"input of {m.name!r}: {text(m, 'variable')}"
        for m in dict.fromkeys(p.owner for p in network.input_ports)
    ]
    for mechanism in mechanisms:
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
