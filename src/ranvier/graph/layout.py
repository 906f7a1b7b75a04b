"""The input ports of a mechanism, from the several arguments that can describe them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ranvier import checks
from ranvier.component import Component
from ranvier.errors import SettingError
from ranvier.graph import ports
from ranvier.graph.named import Named
from ranvier.graph.ports import InputPort, Port
from ranvier.graph.projections import sending_port
from ranvier.ir import Array

P = TypeVar("P", bound=Port)


def default_variable(owner: Component, variable: Any, shapes: object) -> list[Array]:
    """A vector for each input port, or none if neither argument was given."""
    defaults = [ports.zeros(f"input_shapes of {owner!r}", width) for width in _widths(shapes)]
    if variable is None:
        return defaults
    what = f"default_variable of {owner!r}"
    given = [checks.finite_array(what, row) for row in _rows(what, variable)]
    if any(row.ndim != 1 for row in given):
        raise checks.refuse(what, "one vector, or one for each port", variable)
    if defaults and [len(row) for row in defaults] != [len(row) for row in given]:
        raise SettingError(f"{what} does not have the widths {shapes} of input_shapes; give one")
    return given


def input_ports(owner: Component, specs: object, defaults: list[Array]) -> Named[InputPort]:
    """The input ports, attached. One with no width takes that of its first sender."""
    made = [ports.as_input_port(f"input_ports of {owner!r}", spec) for spec in ports.listed(specs)]
    made = made or [InputPort() for _ in range(len(defaults) or 1)]
    if defaults and len(defaults) != len(made):
        raise SettingError(
            f"{owner!r} has {len(made)} input_ports, but the widths of {len(defaults)}; "
            "give default_variable or input_shapes one item for each port"
        )
    for index, port in enumerate(made):
        port.attach(owner, f"InputPort-{index}")
        port.index = index
        if defaults:
            port.settle(defaults[index])
        elif not port.width:
            port.settle(np.zeros(sending_port(port.sources[0]).width if port.sources else 1))
    return distinct(owner, made, "input port")


def distinct(owner: Component, made: list[P], kind: str) -> Named[P]:
    """Ports by name, which each must have to itself."""
    named = Named(made, kind)
    if len(set(named.names)) < len(named):
        raise SettingError(f"each {kind} of {owner!r} needs its own name, not {named.names}")
    return named


def _rows(what: str, variable: Any) -> Any:
    """The vectors of a default variable, which may differ in width."""
    vectors = (list, tuple, np.ndarray)
    rows = list(variable) if isinstance(variable, vectors) and np.iterable(variable) else []
    if rows and all(isinstance(row, vectors) and np.iterable(row) for row in rows):
        return rows
    return np.atleast_2d(checks.finite_array(what, variable))


def _widths(shapes: Any) -> Sequence[object]:
    if shapes is None:
        return []
    shapes = shapes.tolist() if isinstance(shapes, np.ndarray) else shapes
    return shapes if isinstance(shapes, list | tuple) and shapes else [shapes]
