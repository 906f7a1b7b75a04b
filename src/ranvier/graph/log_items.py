"""The items in the log of a mechanism."""

from typing import Any

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Handle, Scope, Slot
from ranvier.graph.log import MODULATED, OF_FUNCTION
from ranvier.graph.ports import Port
from ranvier.ir import Node


def log_widths(self: Any) -> dict[str, tuple[int, ...]]:
    """The value, the variable, each port, and each parameter with and without control."""
    widths: dict[str, tuple[int, ...]] = {
        item: (handle.component.initial(Slot(handle.component, handle.name)).size,)
        for item, handle in _parameters(self).items()
    }
    widths |= {port.name: (port.width,) for port in self.ports}
    return widths | {kw.VALUE: self.widths, kw.VARIABLE: tuple(self.input_shapes)}


def logged_parts(self: Any, item: str, scope: Scope) -> list[Node]:
    """The vectors that a log records for an ``item``, from the ``scope`` after an execution."""
    if item in self.observables:
        return [scope.read(slot) for slot in self.slots(item)]
    if item in self.output_ports.names:
        return [self.output_ports[item].send(scope)]
    if item in self.input_ports.names:
        return [scope.read(Slot(self, kw.VARIABLE, self.input_ports[item].index))]
    handle = _parameters(self)[item]
    if not item.startswith(MODULATED):
        scope = scope.branch()
        scope.modulators = {}
    return [ir.cast(scope.parameter(handle.component, handle.name), ir.Kind.FLOAT)]  # type: ignore[arg-type]


def item_for(self: Any, handle: Handle) -> str:
    """What the log calls a handle of the mechanism, of a port or of a function."""
    if isinstance(handle.component, Port):
        return handle.component.name
    items = (item for item, other in _parameters(self).items() if other == handle)
    return next(items, handle.name if handle.component is self else OF_FUNCTION + handle.name)


def _parameters(mechanism: Any) -> dict[str, Handle]:
    by_name = mechanism.parameter_ports.items()
    bases = {name if h.component is mechanism else OF_FUNCTION + name: h for name, h in by_name}
    return bases | {MODULATED + name: handle for name, handle in by_name}
