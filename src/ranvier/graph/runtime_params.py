"""The ``runtime_params`` of one mechanism: nested dicts of values and their conditions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Slot
from ranvier.errors import NotFoundError, SettingError
from ranvier.graph.conditions import All, Condition
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.ir import Array

_SIGNALS = (kw.VARIABLE, kw.VALUE)
"""What passes through a port or a projection. Those are replaced as a parameter would be."""


class Override(NamedTuple):
    """A value in place of a slot's own, while a condition holds, or with None, throughout."""

    slot: Slot
    value: Array
    condition: Condition | None


def is_signal(slot: Slot) -> bool:
    """Whether a slot stands for what passes through a port or a projection."""
    return slot.name in _SIGNALS


def type_of(slot: Slot) -> ir.Type:
    """The type of the value that overrides a slot."""
    owner = slot.owner
    if is_signal(slot) and not isinstance(owner, Port):
        return ir.Type(((owner.sender if slot.name == kw.VARIABLE else owner.receiver).width,))
    of: ir.Type = owner.type_of(slot)
    return of


def mechanism_of(slot: Slot) -> Any:
    """The mechanism whose execution reads a slot."""
    return getattr(slot.owner.root, "receiver", slot.owner).root


def read_overrides(mechanism: Any, spec: object) -> list[Override]:
    """All that a dict says. Of two for one slot, the later is the more specific, and holds."""
    found, named = [], []
    ports = (*mechanism.input_ports, *mechanism.output_ports)
    kinds = {
        kw.INPUT_PORT_PARAMS: mechanism.input_ports,
        kw.OUTPUT_PORT_PARAMS: mechanism.output_ports,
    }
    for key, value, when in _entries(mechanism, spec, None):
        if key in kinds:
            found += _of_several(mechanism, [*kinds[key]], value, when)
        elif key in (kw.FUNCTION_PARAMS, kw.PARAMETER_PORT_PARAMS):
            entries = _entries(mechanism, value, when)
            found += [_of_mechanism(mechanism, *entry) for entry in entries]
        elif _is_dict(value) and (port := _named(ports, key)) is not None:
            named += _of_several(mechanism, [port], value, when)
        else:
            found.append(_of_mechanism(mechanism, key, value, when))
    return found + named


def _is_dict(value: object) -> bool:
    return isinstance(value, Mapping)


def _entries(
    owner: object, spec: object, outer: Condition | None
) -> Iterator[tuple[Any, Any, Condition | None]]:
    """Keys and values. One in a dict that has a condition needs that as well as its own."""
    if not isinstance(spec, Mapping):
        raise checks.refuse(f"runtime_params of {owner!r}", "a dict by parameter name", spec)
    for key, value in spec.items():
        match value:
            case tuple((inner, Condition() as own)):
                yield key, inner, own if outer is None else All(outer, own)
            case _:
                yield key, value, outer


def _named(parts: Any, key: object) -> Any:
    return next((part for part in parts if key is part or key == part.name), None)


def _of_mechanism(mechanism: Any, name: Any, value: object, when: Condition | None) -> Override:
    if _is_dict(value):
        raise NotFoundError(
            f"runtime_params of {mechanism!r} has a dict under {name!r}, which is none of its "
            "ports; to replace a control signal, give its own mechanism runtime_params"
        )
    return _parameter(mechanism.find_parameter(name), value, when)


def _parameter(slot: Slot, value: object, when: Condition | None) -> Override:
    return Override(slot, slot.owner.specs[slot.name].fitted(slot.owner, value), when)


def _of_several(
    mechanism: Any, parts: list[Any], spec: object, outer: Condition | None
) -> list[Override]:
    """For some ports, or some projections: what is said of all, and then of each."""
    shared, named = [], []
    links = [link for port in parts if isinstance(port, InputPort) for link in port.links]
    for key, value, when in _entries(mechanism, spec, outer):
        if key == kw.FUNCTION_PARAMS:
            shared += _of_several(mechanism, parts, value, when)
        elif key == kw.MAPPING_PROJECTION_PARAMS:
            shared += _of_several(mechanism, links, value, when)
        elif not _is_dict(value):
            shared += [_of_part(part, key, value, when) for part in parts]
        elif (part := _named((*parts, *links), key)) is not None:
            named += _of_several(mechanism, [part], value, when)
        else:
            known = [part.name for part in (*parts, *links)]
            raise NotFoundError(
                f"runtime_params of {mechanism!r} has a dict under {key!r}, but it has {known}"
            )
    return shared + named


def _of_part(part: Any, name: str, value: object, when: Condition | None) -> Override:
    if isinstance(part, OutputPort) and (name in _SIGNALS or when is not None):
        raise SettingError(
            f"runtime_params can give {part!r} only parameters of its function, with no condition; "
            "for the rest, give the projections out of it a value, under INPUT_PORT_PARAMS"
        )
    function = part.function if isinstance(part, InputPort | OutputPort) else None
    if name in _SIGNALS:
        slot, what = Slot(part, name), f"the {name} of {part!r} in runtime_params"
        if name == kw.VARIABLE and function is not None and len(part.links) > 1:
            raise SettingError(f"{what} has no row for each projection; give those a value each")
        (width,), array = type_of(slot).shape, checks.finite_array(what, value).ravel()
        if array.size not in (1, width):
            raise checks.refuse(what, f"one number, or {width}", value)
        return Override(slot, array + np.zeros(width), when)
    for owner in function.parts() if function is not None else ():
        if owner.offers(name):
            return _parameter(Slot(owner, name), value, when)
    raise NotFoundError(
        f"{part!r} has no {name!r} for runtime_params; it has a variable and a value, and a port "
        "has the parameters of the function= that it was made with"
    )
