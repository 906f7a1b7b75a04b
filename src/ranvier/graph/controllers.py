"""How a composition gets a controller, and how that gets the signals that nodes ask for."""

from __future__ import annotations

from typing import Any, TypeAlias

from ranvier import checks
from ranvier.component import Slot
from ranvier.component.modulation import ControlProjection, requests_of, slot_of
from ranvier.errors import CompositionError
from ranvier.graph.control import ControlMechanism, asked_for
from ranvier.graph.edges import EdgeType
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import checked_name
from ranvier.graph.ports import Port
from ranvier.graph.signals import ControlSignal, as_signal
from ranvier.graph.wiring import OnFailure

# A graph is built by these functions, so its class cannot be named here.
Graph: TypeAlias = Any


def supply_signals(graph: Graph, node: Mechanism | Graph, on_failure: OnFailure) -> None:
    """Give the nearest controller a signal for each parameter in a node that asks for one."""
    for mechanism in graph.mechanisms_in(node):
        for slot in asked_for(mechanism):
            hosts: list[Graph] = [h for h in mechanism.all_hosts() if _is_in_line(h, graph)]
            controller = next((host.controller for host in hosts if host.controller), None)
            if controller is not None:
                _supply(controller, slot, on_failure)


def _supply(controller: ControlMechanism, slot: Slot, on_failure: OnFailure) -> None:
    request = requests_of(slot.owner)[slot.name]
    if any(slot in signal.targets for signal in controller.control_signals):
        return  # What the controller itself says of a parameter holds.
    signal = request.sender or as_signal(controller.signal_type, request.control_signal_params)
    if slot not in signal.targets:  # It has no sender, or else this is a copy of its function.
        is_port = isinstance(slot.owner, Port)
        signal.carry(request.copy_to(slot.owner if is_port else slot.owner.handle(slot.name)))
    if signal.parent is None:
        controller.add_signal(signal)
        on_failure(controller.drop_signal)


def withdraw_signals(graph: Graph, node: Mechanism | Graph) -> None:
    """Let the controllers around a node that leaves stop acting on what it asked them to."""
    asked = {slot for mechanism in graph.mechanisms_in(node) for slot in asked_for(mechanism)}
    for host in (graph, *graph.all_hosts()) if asked else ():
        for link in host.controller.control_projections if host.controller else ():
            if slot_of(link.receiver) in asked:
                link.sender.drop(link)


def _is_in_line(one: Graph, other: Graph) -> bool:
    """Whether two compositions are the same, or one is in the other."""
    return bool(one is other or one.holds(other) or other.holds(one))


def add_projection(
    graph: Graph,
    link: ControlProjection,
    sender: Any,
    receiver: Any,
    kind: EdgeType,
    name: str | None,
) -> Any:
    """Give a control projection the ends that it lacks and any name, and add their nodes."""
    if name is not None:
        link._name = checked_name("projection", name)
    link.receiver, sender = link.receiver or receiver, link.sender or sender
    if link.receiver is None or not isinstance(sender, ControlMechanism | ControlSignal):
        raise CompositionError(f"{link!r} needs a receiver, and a control signal as its sender")
    link.feedback |= kind is EdgeType.FEEDBACK
    sender.carry(link)
    graph.add_nodes([link.sender.root, slot_of(link.receiver).owner.root])
    return link


def dismiss(graph: Graph, old: ControlMechanism, new: ControlMechanism) -> None:
    """Remove a controller that another has replaced, with its projections and its objective."""
    for link in (*old.path_afferents, *old.efferents):
        if link in graph.links:
            graph.remove_projection(link)
    graph.waiting.forget([old])
    objective = old.objective_mechanism
    if objective in graph.members and objective is not new.objective_mechanism:
        graph.remove_node(objective)
    old.leave(graph)
    checks.warn(f"{new!r} takes the place of {old!r} as the controller of {graph!r}")


def warn_of_doubts(graph: Graph, controller: ControlMechanism) -> None:
    """Warn of a new controller that is shared, has nothing to do, or acts on absent nodes."""
    for host in controller._direct_hosts():
        if host is not graph and host.controller is controller:
            checks.warn(
                f"{controller!r} is also the controller of {host!r}, and sends the same signals in "
                f"both; make another for {graph!r}"
            )
    owners = (slot.owner.root for signal in controller.control_signals for slot in signal.targets)
    if absent := [owner for owner in dict.fromkeys(owners) if not graph.holds(owner)]:
        checks.warn(
            f"{controller!r} acts on {checks.shown(absent)}, which {graph!r} does not hold yet; "
            "add that before running"
        )
    if not (controller.control_signals or controller.path_afferents):
        checks.warn(
            f"{controller!r} monitors nothing and has no signal yet; give it monitor_for_control= "
            "and control_signals="
        )
