"""Edits of a composition that are made of simpler ones: importing another, and starting loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import ContextKey
from ranvier.composition.arguments import Nodes
from ranvier.errors import CompositionError
from ranvier.graph.graph import Graph
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import listed
from ranvier.graph.roles import NodeRole

_CARRYING = {NodeRole.CYCLE, NodeRole.FEEDBACK_SENDER}


@ported
def import_composition(
    self: Graph,
    composition: Graph,
    nodes: Nodes | str = kw.ALL,
    get_input_from: Mapping[Any, Any] | None = None,
    send_output_to: Mapping[Any, Any] | None = None,
    transfer_required_roles: bool = True,
    transfer_excluded_roles: bool = True,
) -> None:
    """Add the nodes of another composition, and the projections between them, without nesting.

    Args:
        composition: The composition to take them from. The two then share those nodes.
        nodes: A list of the nodes to take, or ``ALL``.
        get_input_from: ``{node here: imported node}``. Each pair gets a projection.
        send_output_to: ``{imported node: node here}``. Each pair gets a projection.
        transfer_required_roles: Whether the nodes keep the roles that were required of them.
        transfer_excluded_roles: Whether the nodes stay excluded from the roles that they were
            excluded from.
    """
    if not isinstance(composition, Graph) or composition is self:
        raise checks.refuse(f"what {self!r} imports", "another composition", composition)
    is_all = isinstance(nodes, str) and nodes == kw.ALL
    taken = [*map(composition.require_node, composition.members if is_all else listed(nodes))]
    inside = {mechanism for node in taken for mechanism in Graph.mechanisms_in(node)}
    keeps_required = checks.flag("transfer_required_roles", transfer_required_roles)
    keeps_excluded = checks.flag("transfer_excluded_roles", transfer_excluded_roles)
    incoming = _joins("get_input_from", get_input_from, self, composition)
    outgoing = _joins("send_output_to", send_output_to, composition, self)
    for node in {*incoming.values(), *outgoing} - {*taken}:
        raise CompositionError(f"{node!r} is to be joined to {self!r}, so nodes must include it")
    with self.editing():
        for node in taken:
            self.add_node(node, composition.required_roles[node] if keeps_required else None)
        for link in composition.links:
            if {link.sender.owner, link.receiver.owner} <= inside:
                self.add_projection(link, feedback=composition._edge_type(link) or False)
        for sender, receiver in (*incoming.items(), *outgoing.items()):
            self.add_projection(sender=sender, receiver=receiver)
        for node in composition.excluded_roles.keys() & taken if keeps_excluded else ():
            self.exclude_node_roles(node, composition.excluded_roles[node])


def _joins(what: str, pairs: object, start: Graph, end: Graph) -> dict[Any, Any]:
    if pairs is None:
        return {}
    if not isinstance(pairs, Mapping):
        raise checks.refuse(what, "a dict from senders to receivers", pairs)
    return {start.require_node(key): end.require_node(value) for key, value in pairs.items()}


@ported
def initialize(
    self: Graph,
    values: Mapping[Mechanism, object] | None = None,
    include_unspecified_nodes: bool = True,
    context: ContextKey = None,
) -> None:
    """Set the values that loops and feedback carry into the next trial.

    Args:
        values: ``{mechanism: value}``, for mechanisms at any depth. ``DEFAULT`` stands for a
            mechanism's default value.
        include_unspecified_nodes: Whether the other mechanisms in loops go back to their default
            values.
        context: The context to use. None is the one that was used most recently.
    """
    given = {} if values is None else values
    if not isinstance(given, Mapping):
        raise checks.refuse(f"the values of {self!r}", "a dict by mechanism", values)
    carrying = dict.fromkeys(
        mechanism
        for role in _CARRYING
        for node in self.get_nodes_by_role(role, kw.ALL)
        for mechanism in Graph.mechanisms_in(node)
    )
    includes_all = checks.flag("include_unspecified_nodes", include_unspecified_nodes)
    starts = {mechanism: _default(mechanism) for mechanism in carrying if includes_all}
    for node, value in given.items():
        if not isinstance(node, Mechanism) or not self.holds(node):
            raise CompositionError(
                f"{checks.shown(node)} is not a mechanism in {self!r}, so it cannot be initialized"
            )
        is_default = isinstance(value, str) and value == kw.DEFAULT
        what = f"the value of {node!r}"
        starts[node] = _default(node) if is_default else node.one_trial(what, value, node.widths)
    for node in given.keys() - carrying.keys():
        checks.warn(
            f"{node!r} is in no loop of {self!r}, so by default it runs before its value is read"
        )
    state = self.state_in(context, create=True)
    for mechanism, start in starts.items():
        mechanism.initialize(start, state)


def _default(mechanism: Mechanism) -> object:
    return list(mechanism.defaults.value)
