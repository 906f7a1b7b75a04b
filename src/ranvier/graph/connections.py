"""Projections that are named by their ends, or in the specification of a port."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Component, modulation
from ranvier.errors import RanvierError
from ranvier.graph import matrices
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort, Owner, listed
from ranvier.graph.projections import MappingProjection, receiving_port, sending_port

_SETTINGS = (
    "learnable",
    "learning_rate",
    "learning_rule",
    "transformation",
    "backward_matrix",
    "feedback",
    "exclude_in_autodiff",
    "crossbar",
)
"""What can be set on every kind of projection, whatever its constructor takes."""


class Connection(NamedTuple):
    """One projection of a port: its other end, and itself or its matrix. Either may be None."""

    end: Any
    projection: Any


def between(sender: OutputPort, receiver: InputPort) -> list[MappingProjection]:
    """The projections from one port to another, in the order that they were connected."""
    fewer = min(sender.links, receiver.links, key=len)
    return [link for link in fewer if link.ends == (sender, receiver)]


def names_ports(spec: object) -> bool:
    """Whether it is ``(name, mechanism)`` or ``([names], mechanism)``."""
    match spec:
        case tuple((str() | [str(), *_], Member() as owner)):
            return not isinstance(owner, MappingProjection)
    return False


def is_connection(spec: object) -> bool:
    """Whether a tuple is about the projections of one port, and is not a row of several things."""
    match spec:
        case tuple((names, owner)) if names_ports(spec):
            known = {*owner.input_ports.names, *owner.output_ports.names}
            return not isinstance(names, str) or names in known
        case tuple((ends, MappingProjection())):
            return not isinstance(ends, MappingProjection | str)
        case tuple((Component() | [Component() | tuple(), *_] | (_, Member()), matrix)):
            is_table = isinstance(matrix, list | np.ndarray) and np.ndim(matrix) == 2
            is_keyword = isinstance(matrix, str) and matrix.endswith("Matrix")
            return is_table or is_keyword or isinstance(matrix, matrices.Initializer)
        case tuple((Component() | list() | tuple(), weight, exponent, *rest)) if len(rest) < 2:
            return all(x is None or isinstance(x, Real) for x in (weight, exponent))
    return False


def is_gating(spec: object) -> bool:
    """Whether it is a gating mechanism, signal or projection."""
    return isinstance(spec, modulation.Modulating) and spec.gates


def _given(port: InputPort | OutputPort) -> Sequence[Any]:
    return [port.connections] if is_connection(port.connections) else listed(port.connections)


def connections(port: InputPort | OutputPort) -> Iterator[Connection]:
    """The mapping projections that were given with a port."""
    for spec in _given(port):
        if spec is None or is_gating(spec):
            continue
        match spec:
            case tuple((ends, projection)) if not names_ports(spec):
                pass
            case tuple((ends, None, None, *rest)) if len(rest) < 2:
                projection = rest[0] if rest else None
            case _:
                ends, projection = spec, None
        if isinstance(ends, dict):
            ends = _from_dict(port, ends)
        if isinstance(projection, dict):
            projection = _from_dict(port, projection)
        elif _is_default(projection):
            projection = None
        for end in ends if isinstance(ends, list) else [ends]:
            if isinstance(end, MappingProjection) and projection is None:
                yield Connection(end.ends[isinstance(port, OutputPort)], end)
            else:
                yield from (Connection(other, projection) for other in _other_ends(port, end))


def _is_default(projection: object) -> bool:
    """Whether it only names the kind of a projection, or of its port."""
    if isinstance(projection, str):
        return projection == kw.MAPPING_PROJECTION
    return any(projection is kind for kind in (MappingProjection, InputPort, OutputPort))


def _from_dict(port: InputPort | OutputPort, spec: dict[str, Any]) -> MappingProjection:
    """A projection from the arguments of its constructor."""
    arguments = dict(spec)
    if not _is_default(kind := arguments.pop(kw.PROJECTION_TYPE, MappingProjection)):
        raise checks.refuse(f"PROJECTION_TYPE in {port!r}", "MAPPING_PROJECTION", kind)
    return MappingProjection(**arguments)


def _other_ends(port: InputPort | OutputPort, spec: Any) -> list[Any]:
    is_input = isinstance(port, InputPort)
    if isinstance(spec, tuple) and names_ports(spec):
        names, owner = spec
        return [(owner.output_ports if is_input else owner.input_ports)[n] for n in listed(names)]
    return [sending_port(spec) if is_input else receiving_port(spec)]


def implied_width(port: InputPort) -> int:
    """The width of a port that was given none: that of its first matrix or sender, or else 1."""
    for sender, projection in connections(port):
        is_made = isinstance(projection, MappingProjection)
        spec = projection.spec if is_made else matrices.as_spec(f"a matrix of {port!r}", projection)
        if isinstance(spec, np.ndarray):
            return int(spec.shape[1])
        if sender is not None:
            return int(sender.width)
    return 1


def own_projections(mechanism: Owner) -> list[MappingProjection]:
    """Make the projections that were given with a mechanism's ports. A failure leaves none."""
    made: list[tuple[MappingProjection, Any]] = []
    ports = (*mechanism.input_ports, *mechanism.output_ports)
    try:
        for port in ports:
            for end, spec in connections(port):
                is_made = isinstance(spec, MappingProjection)
                link = spec if is_made else MappingProjection(matrix=spec)
                before = link.ends
                link.connect(*((end, port) if isinstance(port, InputPort) else (port, end)))
                made.append((link, before))
        for port in ports:
            for gate in filter(is_gating, _given(port)):
                modulation.request(port, gate)
    except RanvierError:
        for link, before in made:
            link.disconnect(before)
        raise
    for port in ports:
        port.connections = None
    # One that still lacks an end is added to a composition together with that end.
    return [link for link, _ in made if None not in link.ends]


def copy_of(template: MappingProjection) -> MappingProjection:
    """A projection with no ends, and with the class, the weights and the settings of another."""
    twin = type(template)(**template._fixed_arguments())
    for name in _SETTINGS:
        setattr(twin, name, getattr(template, name))
    return twin
