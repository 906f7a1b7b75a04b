"""The graph of a composition, and the edits that build it. An edit that fails changes nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component, Host, Setting, Version
from ranvier.component.modulation import ControlProjection
from ranvier.component.rows import by_port
from ranvier.errors import CompositionError, NodeRoleError, NotFoundError
from ranvier.functions.base import choice
from ranvier.graph import controllers, joining, wiring
from ranvier.graph import roles as node_roles
from ranvier.graph.conditions import Condition, TimeScale, as_condition
from ranvier.graph.control import ControlMechanism
from ranvier.graph.edges import EdgeType, as_edge_type
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member, NameIndex
from ranvier.graph.named import Named, checked_name
from ranvier.graph.port_base import Ports
from ranvier.graph.ports import InputPort, OutputPort, listed
from ranvier.graph.projections import MappingProjection, Receiver, Sender
from ranvier.graph.roles import NodeRole
from ranvier.graph.scheduler import Scheduler, SchedulerAttribute
from ranvier.graph.structure import Structure

_LATER_SETTINGS = {
    "reset_stateful_functions_when": None,
    "controller_condition": None,
    "controller_time_scale": None,
    "retain_old_simulation_data": False,
}


def _condition(what: str, value: object) -> Condition | None:
    return None if value is None else as_condition(what, value)


class Graph(Member):
    """Nodes, which are mechanisms or other graphs, and the projections between them."""

    enable_controller = Setting(checks.flag)
    excluded_roles = Setting(node_roles.excluded_names)
    controller_mode = choice(kw.AFTER, kw.BEFORE)
    scheduler = SchedulerAttribute()
    reset_stateful_functions_when = Setting(_condition)
    """When to reset those of its mechanisms that have no such condition of their own."""
    controller_condition = Setting(_condition)
    controller_time_scale = choice(None, *TimeScale)
    retain_old_simulation_data = Setting(checks.flag)

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__(name, default_name)
        self._version = Version()
        self.members: dict[Any, int] = {}
        self.links: dict[MappingProjection, int] = {}
        """Nodes and projections each keep a number for good, which selects their random stream."""
        self.required_roles: dict[Component, set[NodeRole]] = {}
        self.excluded_roles = {}
        self.feedback: set[MappingProjection] = set()
        self.flexible: set[MappingProjection] = set()
        """The projections that are feedback only if they close a loop."""
        self._controller: ControlMechanism | None = None
        self.enable_controller, self.controller_mode = True, kw.AFTER
        vars(self).update(_LATER_SETTINGS)
        self.scheduler = Scheduler(self)
        self.waiting = wiring.Waiting()
        self._companions: deque[object] | None = None
        """While the ``aux_components`` of a node are being added, those that are left."""
        self._indexes: dict[bool, NameIndex] = {}
        self.numbers_used = 0
        self._structure: tuple[int, Structure] | None = None
        self._undo: list[Callable[[], object]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A mechanism refers only to older ones, so with those first, a copy never recurses far.
        oldest_first = sorted(self.mechanisms_in(self), key=lambda mechanism: mechanism.serial)
        first = {"_first": [*oldest_first, *self._graphs()[:0:-1]]}
        return first | super().__getstate__() | {"_structure": None, "_indexes": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_LATER_SETTINGS)  # The first release pickled none of these.
        super().__setstate__({name: value for name, value in state.items() if name != "_first"})
        for member in (*self.own_nodes(), *self.links):
            member.join(cast(Host, self))
        for projection in self.links:
            projection.connect(None, None)

    # Looking

    @property
    def structure(self) -> Structure:
        """The order and roles of the nodes, as they now are."""
        if self._structure is None or self._structure[0] != self._version.program:
            self._structure = (self._version.program, Structure(self))
        return self._structure[1]

    @property
    def nodes(self) -> Named[Any]:
        """The nodes in the order that they were added, by position or name."""
        return Named(self.members, "node")

    @property
    def projections(self) -> Named[MappingProjection]:
        """This composition's own projections, by position or name."""
        return Named(self.links, "projection")

    @property
    def input_ports(self) -> Named[InputPort]:
        """The ports, at any depth, that take inputs."""
        return Ports(self.structure.input_ports, "input port")

    @property
    def output_ports(self) -> Named[OutputPort]:
        """The ports, at any depth, whose values are the results."""
        return Ports(self.structure.output_ports, "output port")

    @property
    def input_port(self) -> InputPort:
        """The first input port."""
        return self.input_ports[0]

    @property
    def output_port(self) -> OutputPort:
        """The first output port."""
        return self.output_ports[0]

    def own_nodes(self) -> list[Any]:
        """The nodes, and the controller if there is one."""
        return [*self.members, *([self.controller] if self.controller else [])]

    @staticmethod
    def mechanisms_in(node: Component) -> Iterator[Mechanism]:
        """The mechanisms in a ``node``: itself, or all those in a composition at any depth."""
        pending = [node]
        while pending:
            if isinstance(member := pending.pop(), Graph):
                pending += reversed(member.own_nodes())
            else:
                yield cast(Mechanism, member)

    def _graphs(self, scope: object = kw.ALL) -> list[Graph]:
        """This composition, and for the scope ALL those in it, the outer ones first."""
        graphs = [self]
        for graph in graphs if checks.one_of("scope", scope, (None, kw.ALL)) else ():
            graphs += [node for node in graph.members if isinstance(node, Graph)]
        return graphs

    def _holder(self, node: object, scope: object) -> Graph:
        """The composition within a scope that has a node, or else this one."""
        graphs = self._graphs(scope)
        return next((g for g in graphs if isinstance(node, Component) and node in g.members), self)

    @staticmethod
    def ports_of(node: Any) -> tuple[list[InputPort], list[OutputPort]]:
        """The ports through which a ``node`` can take inputs, and those that can give results."""
        takes = [port for port in node.input_ports if not port.internal_only]
        return takes, list(node.output_ports)

    @property
    def mechanisms(self) -> Named[Mechanism]:
        """The nodes that are mechanisms."""
        return Named((node for node in self.members if isinstance(node, Mechanism)), "mechanism")

    def holds(self, member: Component) -> bool:
        """Whether a ``member``, a node or a projection, is in this composition at any depth."""
        return any(host is cast(Host, self) for host in member.all_hosts())

    def require_node(self, node: object) -> Any:
        """One of this composition's own nodes, given as ``node`` or by name. Any other fails."""
        if isinstance(node, str):
            found = self._index_for(self).find(node)
            return found if found in self.members else self.nodes[node]
        if not isinstance(node, Component) or node not in self.members:
            raise NotFoundError(f"{checks.shown(node)} is not a node of {self!r}; add it first")
        return node

    def _edge_type(self, link: MappingProjection) -> EdgeType | None:
        """A projection's own ``feedback``, or else what it was added with, if anything."""
        if link.feedback is not None or link in self.feedback:
            return EdgeType(link.feedback is None or link.feedback)
        return EdgeType.FLEXIBLE if link in self.flexible else None

    def get_roles_by_node(self, node: object, scope: str | None = None) -> list[NodeRole]:
        """The roles that a ``node`` has here. With ``scope=ALL``, it may be a nested one."""
        if node is not None and node is self.controller:
            return [NodeRole.CONTROLLER]
        graph = self._holder(node, scope)
        roles = graph.structure.roles[graph.require_node(node)]
        return [role for role in NodeRole if role in roles]

    def get_required_roles_by_node(self, node: object) -> list[NodeRole]:
        """The roles that were required of a ``node``, which may be given by name."""
        return [role for role in NodeRole if role in self.required_roles[self.require_node(node)]]

    def asked_roles(self, node: Component) -> tuple[set[NodeRole], set[NodeRole]]:
        """The roles that are required of a ``node``, and those that it is excluded from."""
        excluded = {NodeRole[name] for name in self.excluded_roles.get(node, ())}
        return self.required_roles[node] - excluded, excluded

    def get_nodes_by_role(self, role: NodeRole, scope: str | None = None) -> list[Any]:
        """The nodes with a ``role``, in the order added. ``scope=ALL`` includes nested ones."""
        node_roles.checked("role", role, list(NodeRole))
        nodes = ((graph, node) for graph in self._graphs(scope) for node in graph.own_nodes())
        return [node for graph, node in nodes if role in graph.get_roles_by_node(node)]

    # Editing

    def _edited(self, *, is_code: bool = True) -> None:
        self._version.advance(is_code=is_code)
        super()._edited(is_code=is_code)

    @contextmanager
    def editing(self) -> Iterator[Callable[[Callable[[], object]], None]]:
        """Group edits, so that all are undone if one fails. It gives a function to note an undo."""
        is_outermost, undo = self._undo is None, [] if self._undo is None else self._undo
        self._undo, numbers_used = undo, self.numbers_used
        try:
            yield undo.append
        except BaseException:
            if is_outermost:
                for action in reversed(undo):
                    action()
                self.numbers_used = numbers_used
            raise
        finally:
            self._undo = None if is_outermost else undo
            self._edited()

    @ported
    def add_node(self, node: Any, required_roles: object = None) -> None:
        """Add a mechanism or a composition as a node, unless it is here already.

        Projections that were given with its ports are added as soon as their other ends are here.

        Args:
            node: The mechanism, or the composition to nest.
            required_roles: A role or a list of them that it has wherever it stands:
                ``NodeRole.INPUT`` to take inputs, ``NodeRole.OUTPUT`` to be in the results, or
                ``NodeRole.BIAS`` to send its default variable.
        """
        roles = node_roles.required(node, required_roles)
        if not isinstance(node, Mechanism | Graph):
            raise CompositionError(
                f"a node of {self!r} must be a mechanism or a composition, not {checks.shown(node)}"
            )
        with self.editing() as on_failure:
            if node not in self.members and (roles or not self.holds(node)):
                joining.admit(self, node, on_failure)
                self.members[node], self.required_roles[node] = self._next_number(), set()
                on_failure(lambda: (self.members.pop(node), self.required_roles.pop(node)))
                joining.bring_along(self, node, on_failure)
            if roles:
                before = self.required_roles[node]
                self.required_roles[node] = roles = before | roles
                on_failure(lambda: self.required_roles.update({node: before}))
            if NodeRole.BIAS in roles and (len(roles) > 1 or isinstance(node, Graph)):
                raise NodeRoleError(
                    f"{node!r} cannot be a BIAS: that is a mechanism with no other role"
                )

    @ported
    def add_nodes(self, nodes: Iterable[Any], required_roles: object = None) -> None:
        """Add several nodes. If one cannot be added, none is.

        Args:
            nodes: A list, tuple or set of mechanisms and compositions, or just one. An item may be
                a pair of a node and its required roles.
            required_roles: Roles to require of all of them, as ``add_node`` takes them.
        """
        with self.editing():
            is_one = not isinstance(nodes, list | tuple | set) or node_roles.is_pair(nodes)
            for item in [nodes] if is_one else listed(nodes):
                node, roles = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
                self.add_node(node, [*listed(roles), *listed(required_roles)])

    def require_node_roles(self, node: object, roles: object, scope: str | None = None) -> None:
        """Give a node some roles, wherever it stands in the graph.

        Args:
            node: A node that was added, or its name.
            roles: ``NodeRole.INPUT``, ``NodeRole.OUTPUT`` or ``NodeRole.BIAS``, or a list of them.
            scope: With ``ALL``, the node may be in a nested composition, and the roles are those
                that it has there. None means this composition's own nodes.
        """
        graph = self._holder(node, scope)
        graph.add_node(graph.require_node(node), roles)

    def exclude_node_roles(self, node: object, roles: object, scope: str | None = None) -> None:
        """Keep a node from taking inputs, or from being in the results.

        Args:
            node: A node that was added, or its name.
            roles: ``NodeRole.INPUT``, ``NodeRole.OUTPUT``, or a list of both.
            scope: With ``ALL``, the node may be in a nested composition, and the roles are those
                that it has there. None means this composition's own nodes.
        """
        graph = self._holder(node, scope)
        member, before = graph.require_node(node), graph.excluded_roles
        names = [getattr(role, "name", role) for role in listed(roles)]
        graph.excluded_roles = {**before, member: [*before.get(member, ()), *names]}

    @property
    def controller(self) -> ControlMechanism | None:
        """The ControlMechanism that runs around each trial. Assigning one adds it."""
        return self._controller

    @controller.setter
    def controller(self, controller: ControlMechanism | None) -> None:
        if controller is self._controller:
            return
        if controller is None:
            raise CompositionError(f"{self!r} keeps its controller; set enable_controller=False")
        self.add_controller(controller)

    def add_controller(self, controller: ControlMechanism) -> None:
        """Make a ``ControlMechanism`` the ``controller``, in place of any that there was.

        It runs after each trial, unless ``controller_mode``, ``controller_time_scale`` or
        ``controller_condition`` says otherwise.
        """
        if not isinstance(controller, ControlMechanism):
            raise checks.refuse(f"controller of {self!r}", "a ControlMechanism", controller)
        if (old := self._controller) is controller:
            checks.warn(f"{controller!r} is already the controller of {self!r}")
            return
        with self.editing() as on_failure:
            if old is not None:
                self._index_for(old).remove(old)
                on_failure(lambda: self._index_for(old).enter(old))
            joining.admit(self, controller, on_failure)
            self._controller = controller
            on_failure(lambda: setattr(self, "_controller", old))
            joining.bring_along(self, controller, on_failure)
        if old is not None:
            controllers.dismiss(self, old, controller)
        controllers.warn_of_doubts(self, controller)

    @property
    def simulation_results(self) -> Any:
        """What each simulation of its controller gave, if ``retain_old_simulation_data`` is set."""
        if not getattr(self.controller, "retains_results", False):
            return []
        rows = cast(Any, self.controller).results_of_simulations(self.state_in())
        ends = np.cumsum([port.width for port in self.output_ports])
        return np.array([by_port(np.split(row, ends[:-1])) for row in rows])

    @ported
    def add_projection(
        self,
        projection: MappingProjection | ControlProjection | MatrixLike | type = None,
        sender: Sender = None,
        receiver: Receiver = None,
        feedback: bool | str | EdgeType = False,
        name: str | None = None,
        *,
        default_matrix: MatrixLike = None,
    ) -> MappingProjection:
        """Connect two nodes, and return the projection. Ends that are not here yet are added.

        Args:
            projection: A ``MappingProjection``, a ``ControlProjection``, or a matrix to make a
                projection from. None means the one that was already made between the ends, or else
                a new one.
            sender: An output port, or a mechanism or composition for its first one. It may be left
                out if the projection has it.
            receiver: An input port, or a mechanism or composition for its first one. It may be left
                out too.
            feedback: With True, the receiver does not wait for the sender, and gets its previous
                value. ``EdgeType.FLEXIBLE`` does that only if it closes a loop, which is how a
                ``ControlProjection`` acts by default.
            name: A name for the projection. None keeps the one that it has.
            default_matrix: The matrix of a new projection, if ``projection`` is None. None means
                the identity between equal widths, and all ones otherwise.

        Examples:
            >>> import ranvier as rv
            >>> a, b = rv.ProcessingMechanism(input_shapes=2), rv.ProcessingMechanism()
            >>> network = rv.Composition()
            >>> link = network.add_projection([[1], [2]], sender=a, receiver=b)
            >>> network.run({a: [3, 4]}).tolist()
            [[11.0]]
        """
        kind = as_edge_type("feedback", feedback)
        if isinstance(projection, ControlProjection):
            if default_matrix is not None:
                raise CompositionError(f"{projection!r} has no matrix; drop default_matrix")
            return controllers.add_projection(self, projection, sender, receiver, kind, name)  # type: ignore[no-any-return]
        projection = None if projection is MappingProjection else projection
        with self.editing() as on_failure:
            for end in (sender, receiver):
                if isinstance(end, Graph):
                    self.add_node(end)
            if isinstance(projection, MappingProjection):
                link, ends = projection, projection.ends
            elif (known := wiring.declared(self, sender, receiver, projection)) is not None:
                link, ends = known, known.ends
            else:
                matrix = default_matrix if projection is None else projection
                link = MappingProjection(matrix=matrix)
                ends = (None, None)
            if None in ends:
                on_failure(lambda: link.disconnect(ends))
            link.connect(wiring.end(self, sender, ends[0]), wiring.end(self, receiver, ends[1]))
            if None in link.ends:
                raise CompositionError(
                    f"{link!r} needs a sender and a receiver to be added to {self!r}"
                )
            if name is not None:
                link.name, link.has_own_name = checked_name("projection", name), True
            if not self.holds(link):
                self._link(link)
            for each in (link, *wiring.mirrors(link)):
                joining.mark(self, each, kind, on_failure)
        return link

    def add_projections(self, projections: Iterable[Any]) -> None:
        """Add a list of ``projections`` that have both their ends. If one fails, none is added.

        An item may be a pair, ``(projection, FEEDBACK)``.
        """
        with self.editing():
            for item in listed(projections):
                projection, feedback = item if isinstance(item, tuple) else (item, False)
                self.add_projection(projection, feedback=feedback)

    def remove_projection(self, projection: MappingProjection | str) -> None:
        """Remove a ``projection``, which may be given by name. All other weights stay."""
        is_own = isinstance(projection, MappingProjection) and projection in self.links
        link = cast(MappingProjection, projection) if is_own else self.projections[projection]
        for mirror in wiring.mirrors(link):
            if mirror in self.links:
                self.remove_projection(mirror)
        self._index_for(link).remove(link)
        del self.links[link]
        self.feedback.discard(link)
        self.flexible.discard(link)
        link.leave(cast(Host, self))
        if next(link.all_hosts(), None) is None:
            link.disconnect(link.ends)
        self._edited()

    def remove_node(self, node: object) -> None:
        """Remove a ``node``, with its projections and its condition. All other weights stay."""
        member = self.require_node(node)
        graphs = (self, *cast(Iterator[Graph], self.all_hosts()))
        for link in wiring.links_of(self.mechanisms_in(member)):
            for graph in graphs:
                if link in graph.links:
                    graph.remove_projection(link)
        self.waiting.forget(self.mechanisms_in(member))
        controllers.withdraw_signals(self, member)
        self._index_for(member).remove(member)
        self.scheduler.remove_condition(member)
        del self.members[member], self.required_roles[member]
        self.excluded_roles.pop(member, None)
        member.leave(self)
        self._edited()

    def remove_nodes(self, nodes: Iterable[object]) -> None:
        """Remove a list of ``nodes``, each given as itself or by name."""
        for node in dict.fromkeys([self.require_node(node) for node in listed(nodes)]):
            self.remove_node(node)

    def _next_number(self) -> int:
        self.numbers_used += 1
        return self.numbers_used

    def _index_for(self, member: Member) -> NameIndex:
        """The names of the projections for a projection, and of the nodes for a node."""
        is_link = isinstance(member, MappingProjection)
        if is_link not in self._indexes:
            self._indexes[is_link] = NameIndex(self.links if is_link else self.own_nodes())
        return self._indexes[is_link]

    def _link(self, link: MappingProjection) -> None:
        with self.editing() as on_failure:
            for port in (link.sender, link.receiver):
                self.add_node(port.owner)
            if self.holds(link):
                return  # It came with one of its ends.
            for other in wiring.held_between(self, link.sender, link.receiver):
                raise CompositionError(
                    f"{self!r} already has {other!r} between the same ports; "
                    "remove it, or set its matrix"
                )
            link.connect(None, None)  # Its default name follows those that its ends now have.
            joining.take_in(self, link, on_failure)
            self.links[link] = self._next_number()
            on_failure(lambda: self.links.pop(link))
            joining.mirror(self, link)
