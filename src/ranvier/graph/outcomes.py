"""How what a control mechanism monitors reaches its input ports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.errors import SettingError
from ranvier.functions.base import FunctionLike
from ranvier.graph import connections, layout
from ranvier.graph.objective import ObjectiveMechanism
from ranvier.graph.ports import InputPort, listed
from ranvier.graph.projections import sending_port

SEPARATE, CONCATENATE = "separate", "concatenate"
OPTIONS = (SEPARATE, CONCATENATE, kw.COMBINE)


def monitored(what: str, specs: object) -> list[Any]:
    """A specification for each thing that is monitored."""
    several = [specs] if connections.is_connection(specs) else list(listed(specs))
    for spec in several:
        if spec is ObjectiveMechanism or isinstance(spec, ObjectiveMechanism):
            raise SettingError(f"{what} has {spec!r}; give that alone, as objective_mechanism=")
    return several


def objective_for(
    owner: str, spec: object, monitors: Sequence[Any], function: FunctionLike
) -> ObjectiveMechanism | None:
    """The objective mechanism that was given, or that a list or True asks for."""
    what = f"objective_mechanism of {owner}"
    if isinstance(spec, list) and len(spec) == 1 and isinstance(spec[0], ObjectiveMechanism):
        (spec,) = spec
    if isinstance(spec, ObjectiveMechanism):
        if monitors:
            spec.add_to_monitor(monitors)
        return spec
    if not isinstance(spec, bool | list | None):
        raise checks.refuse(what, "an ObjectiveMechanism, a list of what to monitor, or True", spec)
    monitors = [*monitors, *monitored(what, spec if isinstance(spec, list) else None)]
    if not (spec and monitors):
        return None
    objective = ObjectiveMechanism(monitors, function=function)
    objective.name = objective.default_name = f"{owner}_ObjectiveMechanism"
    return objective


def outcome_ports(what: str, monitors: Sequence[Any], option: str) -> list[InputPort]:
    """A port for each thing that is monitored, or one that joins or adds them."""
    if not monitors:
        return []
    if option == SEPARATE:
        return [layout._as_input_port(what, spec) for spec in monitors]
    pairs = ((spec, connections.names_ports(spec)) for spec in monitors)
    senders = [sending_port(x[1].output_ports[x[0]] if is_named else x) for x, is_named in pairs]
    if option == kw.COMBINE or len(senders) == 1:
        return [InputPort(name=kw.OUTCOME, projections=senders)]
    ends = np.cumsum([sender.width for sender in senders])
    places = np.split(np.eye(ends[-1]), ends[:-1])
    return [InputPort(name=kw.OUTCOME, projections=[*zip(senders, places, strict=True)])]
