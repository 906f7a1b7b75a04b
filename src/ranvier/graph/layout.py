"""The ports of a mechanism, from the several arguments that can describe them."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, modulation
from ranvier.errors import RanvierError, SettingError
from ranvier.functions.stateful import require_plain
from ranvier.graph import connections, ports
from ranvier.graph.named import Named
from ranvier.graph.port_base import P, Ports, PortsLike
from ranvier.graph.ports import InputPort, OutputPort, Owner, Port, listed
from ranvier.ir import Array

MOST_PORTS = 1 << 16
"""The most input ports, or output ports, of one mechanism."""
MOST_UNITS_IN_ALL = 1 << 27
"""The most units in all the input ports of one mechanism."""


def default_variable(owner: Component, variable: Any, shapes: object) -> list[Array]:
    """A vector for each input port, or none if neither argument was given."""
    defaults = _vectors(f"input_shapes of {owner!r}", _widths(shapes), ports.zeros)
    if variable is None:
        return defaults
    what = f"default_variable of {owner!r}"
    given = _vectors(what, _rows(what, variable), ports.units)
    if any(row.ndim != 1 for row in given):
        raise checks.refuse(what, "one vector, or one for each port", variable)
    if defaults and [len(row) for row in defaults] != [len(row) for row in given]:
        raise SettingError(f"{what} does not have the widths {shapes} of input_shapes; give one")
    return given


def input_ports(owner: Component, specs: object, defaults: list[Array]) -> Named[InputPort]:
    """The input ports, attached. One with no width takes that of its first matrix or sender."""
    what = f"input_ports of {owner!r}"
    made = [port for spec in _specs(what, specs) for port in _as_input_ports(what, spec)]
    made = made or [InputPort() for _ in range(len(defaults) or 1)]
    if defaults and len(defaults) != len(made):
        raise SettingError(
            f"{owner!r} has {len(made)} input_ports, but the widths of {len(defaults)}; "
            "give default_variable or input_shapes one item for each port"
        )
    for index, port in enumerate(made):
        _attach_input(owner, port, index, defaults[index] if defaults else None)
    return distinct(owner, made, "input port")


def _attach_input(owner: Component, port: InputPort, index: int, default: Array | None) -> None:
    port.attach(owner, f"InputPort-{index}")
    port.index = index
    if default is not None:
        port.settle(default)
    elif not port.width:
        port.settle(np.zeros(connections.implied_width(port)))
    if port.function is not None:
        port.receive([ir.placeholder(ir.Type((port.width,)))], Scope())


def output_ports(owner: Component, specs: object) -> list[OutputPort]:
    """The output ports that were asked for, not yet attached."""
    what = f"output_ports of {owner!r}"
    return [_as_output_port(what, spec) for spec in _specs(what, specs)]


def attach_output(owner: Owner, port: OutputPort, index: int, *, has_own_item: bool) -> None:
    """Make a port part of a mechanism. By default it reads its own item, or else the first.

    One without a name takes any that was given to the input port for its item.
    """
    count, name = len(owner.widths), f"OutputPort-{index}"
    if port.item is None:
        port.item = index if has_own_item and port.summary is None else 0
    is_paired = 1 < count == len(owner.input_ports) and port.item == index < count
    if is_paired and type(port) is OutputPort and not port.sources:
        name = owner.input_ports[index].name.replace(f"InputPort-{index}", name)
    port.attach(owner, name)
    if port.item not in range(count):
        raise SettingError(
            f"{port!r} must read one of the {count} items of the value; "
            f"give it variable=(OWNER_VALUE, i), with i below {count}"
        )
    port.width = port.send(scope := Scope()).size
    require_plain(port.function, scope)


def add_ports(self: Owner, ports: PortsLike) -> dict[str, list[Any]]:
    """Add ``ports``: objects, classes, or dicts with a PORT_TYPE. It gives them by their kind.

    Input ports can be added until the mechanism first runs. If one does not fit, none is added.
    """
    made = [_as_port(f"the ports added to {self!r}", spec) for spec in listed(ports)]
    inputs = [port for port in made if isinstance(port, InputPort)]
    outputs = [port for port in made if isinstance(port, OutputPort)]
    if inputs and self.recent is not None:
        raise SettingError(f"{self!r} has already run, so it can get no more input ports")
    counts, widths = (len(self.input_ports), len(self.output_ports)), self.widths
    try:
        _extend(self, inputs, outputs)
        links = connections.own_projections(self)
    except RanvierError:
        del self.input_ports[counts[0] :], self.output_ports[counts[1] :]
        self.widths = widths
        for port in (port for port in made if port.parent is self):
            port.parent = None
        self.function = self.function  # Its state goes back to the shapes that it had.
        raise
    self.own_projections += links
    self._edited()
    for host, link in itertools.product(self.compositions, links):
        if host.holds(link.sender) and host.holds(link.receiver):
            host.add_projection(link)
    return {kw.INPUT_PORTS: inputs, kw.OUTPUT_PORTS: outputs}


def _extend(owner: Owner, inputs: list[InputPort], outputs: list[OutputPort]) -> None:
    for index, port in enumerate(inputs, len(owner.input_ports)):
        _attach_input(owner, port, index, None)
        owner.input_ports.append(port)
    if inputs:
        _, widths = owner.take_function(f"function of {owner!r}", owner.function)
        if widths[: len(owner.widths)] != owner.widths:
            raise SettingError(
                f"with more input ports, the value of {owner!r} would have the widths {widths}, "
                f"and not begin with {owner.widths}; give them to the constructor"
            )
        owner.widths = widths
        owner._check_shapes()
    for index, output in enumerate(outputs, len(owner.output_ports)):
        attach_output(owner, output, index, has_own_item=False)
        owner.output_ports.append(output)
    distinct(owner, owner.input_ports, "input port")
    distinct(owner, owner.output_ports, "output port")


def _as_port(what: str, spec: Any) -> InputPort | OutputPort:
    kind = spec.get(kw.PORT_TYPE) if isinstance(spec, dict) else spec
    if isinstance(spec, InputPort) or _is_default(kind, InputPort):
        return _as_input_port(what, spec)
    if type(spec) is OutputPort or _is_default(kind, OutputPort):
        return _as_output_port(what, spec)
    raise checks.refuse(what, "input or output ports, or dicts with a PORT_TYPE", spec)


def weigh_ports(owner: Owner) -> None:
    """Hand the weights and exponents of a mechanism's input ports to its function."""
    for name, parameter in ((kw.WEIGHT, "weights"), (kw.EXPONENT, "exponents")):
        given = [getattr(port, name) for port in owner.input_ports]
        if checks.are_none(given):
            continue
        if not owner.function.offers(parameter):
            raise SettingError(
                f"an input port of {owner!r} has a {name}, which only a LinearCombination uses; "
                "give the mechanism that function, or the port a function of its own"
            )
        if parameter in owner.function.declared:
            raise SettingError(
                f"{owner!r} has {parameter} both in its ports and in its function; give one"
            )
        owner.function.assign(parameter, [[1.0 if x is None else x] for x in given])


def _specs(what: str, specs: Any) -> Sequence[Any]:
    """A specification for each port. A dict of dicts has their names as its keys."""
    is_dict = isinstance(specs, dict) and specs and kw.PARAMS not in specs
    if is_dict and all(isinstance(spec, dict) for spec in specs.values()):
        return [{kw.NAME: name, **spec} for name, spec in specs.items()]
    several = [specs] if connections.is_connection(specs) else listed(specs)
    _check_count(what, len(several))
    return several


def _as_input_ports(what: str, spec: Any) -> list[InputPort]:
    """One port, or for ``{SHADOW_INPUTS: ...}`` one for each that it names."""
    if not (isinstance(spec, dict) and spec.keys() == {kw.SHADOW_INPUTS}):
        return [_as_input_port(what, spec)]
    shadowed = listed(spec[kw.SHADOW_INPUTS])
    several = [port for item in shadowed for port in getattr(item, "input_ports", [item])]
    return [InputPort(shadow_inputs=port) for port in several]


def _gated(port: P, request: object) -> P:
    modulation.request(port, request)
    return port


def _as_input_port(what: str, spec: Any) -> InputPort:
    base, request = modulation.split(spec)
    match spec:
        case tuple() | type() if request is not None:
            return _gated(InputPort(variable=base), request)
        case tuple((source, None)):
            return _as_input_port(what, source)
        case InputPort():
            return spec if spec.parent is None else InputPort(shadow_inputs=spec)
        case dict():
            arguments = _arguments(what, spec, InputPort, kw.OUTPUT_PORTS)
            if kw.VALUE in arguments:
                arguments["reference_value"] = arguments.pop(kw.VALUE)
            return InputPort(**arguments)
        case _ if _is_default(spec, InputPort):
            return InputPort()
        case str():
            return InputPort(name=spec)
        case int() | np.integer():
            return InputPort(input_shapes=int(spec))
        case tuple((source, weight, exponent, *rest)) if connections.is_connection(spec):
            if _names_ends(source):
                sent = [(source, None, None, *rest)]
                return InputPort(projections=sent, weight=weight, exponent=exponent)
            return InputPort(variable=source, projections=rest, weight=weight, exponent=exponent)
        case tuple((source, Component() as sender)) if not _names_ends(spec):
            return InputPort(variable=source, projections=sender)
        case _ if _names_ends(spec):
            return InputPort(projections=[spec] if isinstance(spec, tuple) else spec)
    return InputPort(variable=ports.units(what, spec))


def _as_output_port(what: str, spec: Any) -> OutputPort:
    _, request = modulation.split(spec)
    match spec:
        case tuple() | type() if request is not None:
            return _gated(OutputPort(), request)
        case OutputPort() if spec.parent is None or not connections.is_gating(spec):
            return spec
        case dict():
            return OutputPort(**_arguments(what, spec, OutputPort, kw.INPUT_PORTS))
        case _ if _is_default(spec, OutputPort):
            return OutputPort()
        case str():
            return OutputPort(name=spec)
        case tuple((ends, None | str(kw.OWNER_VALUE) | (str(), _) as variable, *rest)) if (
            _names_ends(ends) and len(rest) < 2
        ):
            return OutputPort(variable=variable, projections=[(ends, None, None, *rest)])
        case _ if _names_ends(spec):
            return OutputPort(projections=[spec] if isinstance(spec, tuple) else spec)
        case tuple():
            return OutputPort(variable=spec)
    raise checks.refuse(what, "names, dicts, OutputPorts or what they project to", spec)


def _is_default(spec: object, kind: type[Port]) -> bool:
    """Whether it is the class of a port, or the keyword for that."""
    return spec is kind or (isinstance(spec, str) and spec == kind.__name__)


def _names_ends(spec: object) -> bool:
    """Whether it begins with a mechanism, a port or a projection, and so is not numbers."""
    for _ in range(3):
        if isinstance(spec, Component) or connections.names_ports(spec):
            return True
        spec = spec[0] if isinstance(spec, list | tuple) and spec else None
    return isinstance(spec, Component)


def _arguments(what: str, spec: Mapping[Any, Any], kind: type[Port], ends: str) -> dict[str, Any]:
    """The arguments of a port in a dict. ``ends`` is the key for the ports of its MECHANISM."""
    arguments, params = dict(spec), spec.get(kw.PARAMS)
    if isinstance(params, Mapping):
        arguments |= arguments.pop(kw.PARAMS)
    if not all(isinstance(key, str) for key in arguments):
        raise checks.refuse(f"each key in {what}", "a keyword, such as NAME", spec)
    for name in [key for key, value in arguments.items() if _is_named_list(kind, key, value)][:1]:
        arguments = {kw.NAME: name, kw.PROJECTIONS: arguments.pop(name), **arguments}
    if not _is_default(given := arguments.pop(kw.PORT_TYPE, kind), kind):
        raise checks.refuse(f"PORT_TYPE in {what}", kind.__name__, given)
    if kw.MECHANISM in arguments:
        other, names = arguments.pop(kw.MECHANISM), listed(arguments.pop(ends, None))
        named = [(name, other) if isinstance(name, str) else name for name in names]
        given = arguments.get(kw.PROJECTIONS)
        others = [given] if connections.is_connection(given) else listed(given)
        arguments[kw.PROJECTIONS] = [*(named or [other]), *others]
    return arguments


def _is_named_list(kind: type[Port], key: str, value: object) -> bool:
    """Whether an entry of a port's dict is its name, with a list of its projections."""
    keywords = (*inspect.signature(kind).parameters, kw.MECHANISM, kw.INPUT_PORTS, kw.OUTPUT_PORTS)
    return key not in keywords and isinstance(value, list) and _names_ends(value)


def distinct(owner: Component, made: list[P], kind: str) -> Named[P]:
    """Ports by name, which each must have to itself."""
    named = Ports(made, kind)
    if len(set(named.names)) < len(named):
        raise SettingError(f"each {kind} of {owner!r} needs its own name, not {named.names}")
    return named


def _check_count(what: str, count: int) -> None:
    if count > MOST_PORTS:
        raise SettingError(f"{what} asks for {count} ports, and the limit is {MOST_PORTS}")


def _vectors(what: str, specs: Sequence[Any], read: Callable[[str, Any], Array]) -> list[Array]:
    """A vector for each port. It stops as soon as they pass a limit."""
    _check_count(what, len(specs))
    vectors, total = [], 0
    for spec in specs:
        vectors.append(read(what, spec))
        if (total := total + vectors[-1].size) > MOST_UNITS_IN_ALL:
            raise SettingError(f"{what} asks for more units than the limit of {MOST_UNITS_IN_ALL}")
    return vectors


def _rows(what: str, variable: Any) -> Any:
    """The vectors of a default variable, which may differ in width."""
    vectors = (list, tuple, np.ndarray)
    if isinstance(variable, vectors) and np.iterable(variable) and len(variable):
        first_rows = variable[: MOST_PORTS + 1]
        if all(isinstance(row, vectors) and np.iterable(row) for row in first_rows):
            return variable
    return np.atleast_2d(ports.units(what, variable))


def _widths(shapes: Any) -> Sequence[object]:
    if shapes is None:
        return []
    shapes = shapes.tolist() if isinstance(shapes, np.ndarray) else shapes
    return shapes if isinstance(shapes, list | tuple) and shapes else [shapes]
