"""The projections from control signals, and how the value of a parameter can ask for one."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component.state import Slot

_CONTROL_WORDS = (kw.CONTROL, kw.CONTROL_SIGNAL, kw.CONTROL_PROJECTION)
_GATING_WORDS = (kw.GATE, kw.GATING_SIGNAL, kw.GATING_PROJECTION)


class Modulating:
    """A control mechanism, signal or projection. It or its class may be a parameter's value."""

    gates: ClassVar[bool] = False
    """Whether it is of the gating kind, which waits for no controller."""

    def carry(self, projection: ControlProjection) -> None:
        """Become the sender of a control ``projection``."""
        raise NotImplementedError


class ControlProjection(Modulating):
    """The connection from a control signal to the parameter or port that it modulates.

    With no ends, it can be part of a parameter's value, as in ``slope=(2, ControlProjection())``.
    The composition's controller then makes a signal for that parameter.

    Args:
        sender: A control signal, or a control mechanism for its first one.
        receiver: A port, or one of a mechanism's ``parameter_ports``.
        function: What is applied to the signal on the way. None leaves it unchanged.
        control_signal_params: A dict of arguments for the ``ControlSignal`` that a controller makes
            for it, such as its ``allocation_samples``.
        name: Its name. None means one after its receiver.
    """

    @ported
    def __init__(
        self,
        sender: object = None,
        receiver: object = None,
        function: object = None,
        control_signal_params: Mapping[str, object] | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(control_signal_params, Mapping | None):
            wanted = "a dict of a ControlSignal's arguments"
            raise checks.refuse("control_signal_params", wanted, control_signal_params)
        self.sender: Any = None
        self.receiver: Any = receiver
        self.function: Any = function
        self.control_signal_params = dict(control_signal_params or {})
        self.feedback = False
        """Whether it was added as feedback, so that its receiver does not wait for the signal."""
        self._name = name
        if isinstance(sender, Modulating) and not isinstance(sender, ControlProjection):
            sender.carry(self)
        elif sender is not None:
            raise checks.refuse(f"the sender of {self!r}", "a control signal or mechanism", sender)

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    @property
    def name(self) -> str:
        """The name that it was given, or else one after its receiver."""
        owner = getattr(self.receiver, "component", self.receiver)
        if self._name is not None or not hasattr(owner, "root"):
            return self._name or type(self).__name__
        return f"{type(self).__name__} for {owner.root.name}[{self.receiver.name}]"

    def copy_to(self, receiver: object) -> ControlProjection:
        """A projection like this one, with another ``receiver`` and no sender."""
        return type(self)(None, receiver, self.function, self.control_signal_params)


class GatingProjection(ControlProjection):
    """The connection from a gating signal to the port that it modulates.

    Its arguments are those of a ``ControlProjection``.
    """

    gates = True


def is_request(spec: object) -> bool:
    """Whether it is a keyword, a class or an object that asks for control."""
    if isinstance(spec, str):
        return spec in (*_CONTROL_WORDS, *_GATING_WORDS)
    return issubclass(spec if isinstance(spec, type) else type(spec), Modulating)


def split(value: object) -> tuple[object, object]:
    """The base and the request in a value such as ``(2, CONTROL)``. Either may be None."""
    if isinstance(value, tuple) and len(value) == 2 and is_request(value[1]):
        return value[0], value[1]
    return (None, value) if is_request(value) else (value, None)


def request(receiver: Any, spec: Any) -> None:
    """Put a parameter's handle, or a port, under the control that a request asks for."""
    if isinstance(spec, ControlProjection):
        projection = spec if spec.receiver is None else spec.copy_to(None)
        projection.receiver, sender = receiver, spec.sender
    else:
        gates = spec in _GATING_WORDS if isinstance(spec, str) else spec.gates
        projection = (GatingProjection if gates else ControlProjection)(receiver=receiver)
        sender = spec if isinstance(spec, Modulating) else None
    if sender is not None:
        sender.carry(projection)
    owner, name, _ = slot_of(receiver)
    # Copies of a function share what they held when they were made, so nothing is edited in place.
    vars(owner)["_requests"] = {**requests_of(owner), name: projection}


def slot_of(receiver: Any) -> Slot:
    """The slot of a parameter's handle, or of the value of a port."""
    if hasattr(receiver, "component"):
        return Slot(receiver.component, receiver.name)
    return Slot(receiver, kw.VALUE)


def requests_of(owner: object) -> Mapping[str, ControlProjection]:
    """The projections that the values of a component's parameters asked for, by parameter."""
    requests: Mapping[str, ControlProjection] = vars(owner).get("_requests", {})
    return requests


class _Afferents(list[weakref.ref[ControlProjection]]):
    """A component neither keeps its controllers alive, nor takes them along into a copy."""

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[()]]:
        return _Afferents, ()


def announce(projection: ControlProjection) -> None:
    """Let the receiver of a projection list it."""
    known = vars(slot_of(projection.receiver).owner).setdefault("_afferents", _Afferents())
    known[:] = [*(ref for ref in known if ref() not in (None, projection)), weakref.ref(projection)]


def afferents(owner: object, name: str = kw.VALUE) -> list[ControlProjection]:
    """The projections to one parameter of a component, or else the one that it waits for."""
    found = [
        projection
        for ref in vars(owner).get("_afferents", ())
        if (projection := ref()) is not None and projection.sender is not None
        if slot_of(projection.receiver) == Slot(owner, name)
    ]
    waiting = requests_of(owner).get(name)
    return found or ([] if waiting is None else [waiting])
