"""The graph of a composition, and the edits that build it. An edit that fails changes nothing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component, Host, Setting, Version
from ranvier.errors import CompositionError, NotFoundError
from ranvier.functions.base import choice
from ranvier.graph import matrices
from ranvier.graph.control import ControlMechanism
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.named import Named, checked_name
from ranvier.graph.ports import InputPort, OutputPort, listed
from ranvier.graph.projections import MappingProjection, receiving_port, sending_port
from ranvier.graph.scheduler import Scheduler
from ranvier.graph.structure import NodeRole, Structure

_REQUIRABLE = (NodeRole.INPUT, NodeRole.OUTPUT, NodeRole.BIAS)


def _role_names(what: str, value: Any) -> dict[Component, list[str]]:
    excludable = (NodeRole.INPUT.name, NodeRole.OUTPUT.name)
    return {node: [checks.one_of(what, n, excludable) for n in value[node]] for node in value}


class Graph(Member):
    """Nodes, which are mechanisms or other graphs, and the projections between them."""

    enable_controller = Setting(checks.flag)
    excluded_roles = Setting(_role_names)
    controller_mode = choice(kw.AFTER, kw.BEFORE)

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__(name, default_name)
        self._version = Version()
        self.members: dict[Any, int] = {}
        self.links: dict[MappingProjection, int] = {}
        """Nodes and projections each keep a number for good, which selects their random stream."""
        self.required_roles: dict[Component, set[NodeRole]] = {}
        self.excluded_roles = {}
        self.feedback: set[MappingProjection] = set()
        self._controller: ControlMechanism | None = None
        self.enable_controller, self.controller_mode = True, kw.AFTER
        self.scheduler = Scheduler(self)
        self.waiting: list[MappingProjection] = []
        """Projections that came with a node, and whose senders are not here yet."""
        self.numbers_used = 0
        self._structure: tuple[int, Structure] | None = None
        self._undo: list[Callable[[], object]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_structure": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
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
        return Named(self.structure.input_ports, "input port")

    @property
    def output_ports(self) -> Named[OutputPort]:
        """The ports, at any depth, whose values are the results."""
        return Named(self.structure.output_ports, "output port")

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
        """A mechanism itself, or all those in a composition at any depth."""
        if isinstance(node, Graph):
            for member in node.own_nodes():
                yield from node.mechanisms_in(member)
        else:
            yield cast(Mechanism, node)

    @staticmethod
    def ports_of(node: Any) -> tuple[list[InputPort], list[OutputPort]]:
        """The ports through which a node can take inputs and give results."""
        takes = [port for port in node.input_ports if not port.internal_only]
        return takes, list(node.output_ports)

    @property
    def mechanisms(self) -> Named[Mechanism]:
        """The nodes that are mechanisms."""
        return Named((node for node in self.members if isinstance(node, Mechanism)), "mechanism")

    def holds(self, member: Component) -> bool:
        """Whether a node or projection is here, at any depth."""
        return any(host is cast(Host, self) for host in member.all_hosts())

    def require_node(self, node: object) -> Any:
        """One of this composition's own nodes, or the one with some name."""
        if isinstance(node, str):
            return self.nodes[node]
        if not isinstance(node, Component) or node not in self.members:
            raise NotFoundError(f"{checks.shown(node)} is not a node of {self!r}; add it first")
        return node

    def get_roles_by_node(self, node: object) -> list[NodeRole]:
        """The roles that a node has here."""
        if node is not None and node is self.controller:
            return [NodeRole.CONTROLLER]
        roles = self.structure.roles[self.require_node(node)]
        return [role for role in NodeRole if role in roles]

    def get_required_roles_by_node(self, node: object) -> list[NodeRole]:
        """The roles that were required of a node."""
        return [role for role in NodeRole if role in self.required_roles[self.require_node(node)]]

    def asked_roles(self, node: Component) -> tuple[set[NodeRole], set[NodeRole]]:
        """The roles that a node has whatever its place, and those that it never has."""
        excluded = {NodeRole[name] for name in self.excluded_roles.get(node, ())}
        return self.required_roles[node] - excluded, excluded

    def get_nodes_by_role(self, role: NodeRole) -> list[Any]:
        """The nodes that have a role, in the order that they were added."""
        checks.one_of("role", role, list(NodeRole))
        return [node for node in self.own_nodes() if role in self.get_roles_by_node(node)]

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
        """Add a mechanism or a composition, unless it is here, and require any roles of it."""
        what = f"a required role of {checks.shown(node)}"
        roles = {checks.one_of(what, role, _REQUIRABLE) for role in listed(required_roles)}
        if not isinstance(node, Mechanism | Graph):
            raise CompositionError(
                f"a node of {self!r} must be a mechanism or a composition, not {checks.shown(node)}"
            )
        with self.editing() as on_failure:
            if node not in self.members and (roles or not self.holds(node)):
                self._admit(node)
                self.members[node], self.required_roles[node] = self._next_number(), set()
                on_failure(lambda: (self.members.pop(node), self.required_roles.pop(node)))
                self._add_own_projections(node)
            if roles:
                before = self.required_roles[node]
                self.required_roles[node] = roles = before | roles
                on_failure(lambda: self.required_roles.update({node: before}))
            if NodeRole.BIAS in roles and (len(roles) > 1 or isinstance(node, Graph)):
                raise CompositionError(
                    f"{node!r} cannot be a BIAS: that is a mechanism with no other role"
                )

    @ported
    def add_nodes(self, nodes: Iterable[Any], required_roles: object = None) -> None:
        """Add several nodes. An item may be a pair of a node and its required roles."""
        with self.editing():
            for item in nodes if isinstance(nodes, list | tuple | set) else [nodes]:
                node, roles = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
                self.add_node(node, [*listed(roles), *listed(required_roles)])

    def require_node_roles(self, node: object, roles: object) -> None:
        """Require roles of a node that is here."""
        self.add_node(self.require_node(node), roles)

    def exclude_node_roles(self, node: object, roles: object) -> None:
        """Keep a node from taking inputs (INPUT), or from being in the results (OUTPUT)."""
        member = self.require_node(node)
        names = [getattr(role, "name", role) for role in listed(roles)]
        before = self.excluded_roles
        self.excluded_roles = {**before, member: [*before.get(member, ()), *names]}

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
        """Run a ControlMechanism after each trial, or before it if ``controller_mode`` says so."""
        if not isinstance(controller, ControlMechanism):
            raise checks.refuse(f"controller of {self!r}", "a ControlMechanism", controller)
        if self.controller is not None:
            raise CompositionError(f"{self!r} already has the controller {self.controller!r}")
        with self.editing() as on_failure:
            self._admit(controller)
            self._controller = controller
            on_failure(lambda: setattr(self, "_controller", None))
            self._add_own_projections(controller)

    @ported
    def add_projection(
        self,
        projection: object = None,
        sender: object = None,
        receiver: object = None,
        feedback: bool | str = False,
        name: str | None = None,
        *,
        default_matrix: object = None,
    ) -> MappingProjection:
        """Add a projection, or make one from a matrix or from nothing, and add its ends too.

        With ``feedback=True`` the receiver does not wait for the sender, and gets its last value.
        """
        is_feedback = checks.one_of("feedback", feedback, (False, True, None, kw.FEEDBACK))
        with self.editing() as on_failure:
            for end in (sender, receiver):
                if isinstance(end, Graph):
                    self.add_node(end)
            if isinstance(projection, MappingProjection):
                link, ends = projection, projection.ends
            elif (known := self._declared(sender, receiver, projection)) is not None:
                link, ends = known, known.ends
            else:
                matrix = default_matrix if projection is None else projection
                link = MappingProjection(matrix=matrix)
                ends = (None, None)
            if None in ends:
                on_failure(lambda: link.disconnect(ends))
            link.connect(self._end(sender, ends[0]), self._end(receiver, ends[1]))
            if None in link.ends:
                raise CompositionError(
                    f"{link!r} needs a sender and a receiver to be added to {self!r}"
                )
            if name is not None:
                link.name, link.has_own_name = checked_name("projection", name), True
            if not self.holds(link):
                self._link(link)
            if is_feedback and link not in self.feedback:
                self.feedback.add(link)
                on_failure(lambda: self.feedback.discard(link))
        return link

    def add_projections(self, projections: Iterable[Any]) -> None:
        """Add projections that know their ends. An item may be ``(projection, FEEDBACK)``."""
        with self.editing():
            for item in listed(projections):
                projection, feedback = item if isinstance(item, tuple) else (item, False)
                self.add_projection(projection, feedback=feedback)

    def remove_projection(self, projection: MappingProjection | str) -> None:
        """Take a projection out. All other weights stay as they are."""
        link = self.projections[projection]
        del self.links[link]
        self.feedback.discard(link)
        link.leave(cast(Host, self))
        if next(link.all_hosts(), None) is None:
            link.disconnect(link.ends)
        self._edited()

    def remove_node(self, node: object) -> None:
        """Take a node out, with its projections and its condition. All other weights stay."""
        member = self.require_node(node)
        gone = set(self.mechanisms_in(member))
        for graph in (self, *cast(Iterator[Graph], self.all_hosts())):
            for link in list(graph.links):
                if link.sender.owner in gone or link.receiver.owner in gone:
                    graph.remove_projection(link)
        self.waiting = [link for link in self.waiting if link.receiver.owner not in gone]
        self.scheduler.remove_condition(member)
        del self.members[member], self.required_roles[member]
        self.excluded_roles.pop(member, None)
        member.leave(self)
        self._edited()

    def remove_nodes(self, nodes: Iterable[object]) -> None:
        """Take several nodes out."""
        for node in dict.fromkeys([self.require_node(node) for node in listed(nodes)]):
            self.remove_node(node)

    def _next_number(self) -> int:
        self.numbers_used += 1
        return self.numbers_used

    def _admit(self, node: Mechanism | Graph) -> None:
        if node is self or (isinstance(node, Graph) and node.holds(self)):
            raise CompositionError(f"{node!r} cannot be a node of {self!r}, which it is or holds")
        for mechanism in self.mechanisms_in(node):
            if self.holds(mechanism):
                raise CompositionError(
                    f"{mechanism!r} is already in {self!r}, and can be there only once"
                )
        self._take_in(node, Graph.own_nodes)

    def _take_in(self, member: Member, peers: Callable[[Graph], Iterable[Member]]) -> None:
        """Join a member to this composition, under a name that none of its peers has."""
        is_first = next(member.all_hosts(), None) is None
        rival = next((peer for peer in peers(self) if peer.name == member.name), None)
        if rival is not None and rival.has_own_name and member.has_own_name:
            raise CompositionError(f"{self!r} already has {rival!r}; give the new one another name")
        with self.editing() as on_failure:
            member.join(cast(Host, self))
            on_failure(lambda: member.leave(cast(Host, self)))
            needs_number = is_first and isinstance(member, Mechanism) and not member.has_own_name
            if rival is None and not needs_number:
                return
            renamed = rival if rival is not None and member.has_own_name else member
            hosts = cast(Iterator[Graph], renamed.all_hosts())
            taken = {member.name, *(peer.name for host in hosts for peer in peers(host))}
            numbers = itertools.count(0 if isinstance(renamed, Mechanism) else 1)
            names = (f"{renamed.default_name}-{number}" for number in numbers)
            old, renamed.name = renamed.name, next(name for name in names if name not in taken)
            on_failure(lambda: setattr(renamed, "name", old))

    def _add_own_projections(self, node: Mechanism | Graph) -> None:
        with self.editing() as on_failure:
            before = self.waiting
            on_failure(lambda: setattr(self, "waiting", before))
            candidates = [*before, *(node.own_projections if isinstance(node, Mechanism) else ())]
            self.waiting = [link for link in candidates if not self.holds(link.sender)]
            for link in candidates:
                if link not in self.waiting and not self.holds(link):
                    self._link(link)

    def _declared(
        self, sender: object, receiver: object, matrix: object
    ) -> MappingProjection | None:
        """The projection between two ends that is here, or else the latest that was declared.

        Given a matrix, only one that is here and has that matrix will do.
        """
        if sender is None or receiver is None:
            return None
        start = sending_port(sender)
        between = [link for link in receiving_port(receiver).links if link.sender is start]
        if matrix is not None:
            spec = matrices.as_spec("a matrix in a pathway", matrix)
            between = [p for p in between if self.holds(p) and matrices.are_same(p.spec, spec)]
        return max(reversed(between), key=self.holds, default=None)

    @staticmethod
    def _end(given: object, own: InputPort | OutputPort | None) -> object:
        """A node that is given for an end says nothing more, if the end is one of its ports."""
        if isinstance(given, Mechanism | Graph) and own is not None:
            return None if own.owner in Graph.mechanisms_in(given) else given
        return given

    def _link(self, link: MappingProjection) -> None:
        with self.editing() as on_failure:
            for port in (link.sender, link.receiver):
                self.add_node(port.owner)
            if self.holds(link):
                return  # It came with its receiver.
            for other in link.receiver.links:
                if other is not link and other.sender is link.sender and self.holds(other):
                    raise CompositionError(
                        f"{self!r} already has {other!r} between the same ports; "
                        "remove it, or set its matrix"
                    )
            link.connect(None, None)  # Its default name follows those that its ends now have.
            self._take_in(link, lambda graph: graph.links)
            self.links[link] = self._next_number()
            on_failure(lambda: self.links.pop(link))
