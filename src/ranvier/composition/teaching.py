"""Learning pathways of every kind, and the components that learning has."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import Component, ContextKey
from ranvier.composition.arguments import LossLike
from ranvier.errors import ArgumentError, CompositionError
from ranvier.functions.base import FunctionLike
from ranvier.functions.learning import BackPropagation, Reinforcement, TDLearning
from ranvier.graph import targets
from ranvier.graph.learning import Learner
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.named import Named
from ranvier.graph.pathways import Pathway, PathwayLike
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection, Rate, as_rate, sending_port
from ranvier.graph.roles import NodeRole
from ranvier.graph.targets import (
    ComparatorNode,
    LossNode,
    StandIn,
    TargetNode,
    UpdateNode,
    is_updating,
    learned_by,
)
from ranvier.training.rates import rate_of
from ranvier.training.runtime import runtime_of

S = TypeVar("S", bound=StandIn)

_ROLES_OF_STAND_INS = {TargetNode: [NodeRole.TARGET], LossNode: [NodeRole.LEARNING_OBJECTIVE]}


class _Nodes(Named[Any]):
    """The nodes of a composition. Stand-ins for targets and losses are found by name too."""

    def __init__(self, nodes: Iterable[Any], others: Callable[[], list[Any]]) -> None:
        super().__init__(nodes, "node")
        self._others = others

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | StandIn) and key not in self:
            others = Named(self._others())
            if key in others:
                return others[key]
        return super().__getitem__(key)


class Teaching(Learner):
    """The part of ``Composition`` that adds learning pathways, and lists what they consist of."""

    # Adding

    @ported
    def add_linear_learning_pathway(
        self,
        pathway: PathwayLike,
        learning_function: Any = None,
        loss_spec: LossLike | None = None,
        learning_rate: Rate = None,
        error_function: FunctionLike = None,
        learning_update: bool | str = kw.AFTER,
        default_projection_matrix: MatrixLike = None,
        name: str | None = None,
    ) -> Pathway:
        """Add a pathway that learns from targets for its last node, and return the ``Pathway``.

        Args:
            pathway: A list of nodes. A projection or a matrix may stand between two of them.
            learning_function: ``BackPropagation``; or, for a pathway of two nodes,
                ``Reinforcement``, ``TDLearning``, or any function that a ``LearningMechanism``
                takes.
            loss_spec: For backpropagation, the loss: a member of ``Loss``, or a function of
                (output, target). None uses the composition's.
            learning_rate: The rate of its projections, unless they or a call of ``learn`` have
                their own. None uses the composition's.
            error_function: The function that compares the output with the target. None uses the
                usual one for the kind of learning. Backpropagation takes none.
            learning_update: False keeps the weights fixed. ``ONLINE`` and ``AFTER`` both let them
                learn, and do not differ.
            default_projection_matrix: The matrix between two nodes that are given no projection.
            name: The name under which ``pathways`` has it.
        """
        template = Pathway(pathway, name, default_projection_matrix)
        function = learning_function or template.learning_function
        if function is None or template.learning_function not in (None, function):
            raise CompositionError(
                f"a learning pathway of {self!r} needs one learning_function, but it has "
                f"{checks.shown(learning_function)} and {checks.shown(template.learning_function)}"
            )
        template.learning_function = function
        rate = as_rate("learning_rate of a learning pathway", learning_rate)
        rate = rate if is_updating("learning_update", learning_update) else False
        if function is BackPropagation or isinstance(function, BackPropagation):
            if error_function is not None or function is not BackPropagation:
                raise ArgumentError(
                    "a backpropagation pathway takes the class BackPropagation, and no "
                    "error_function; give it a loss_spec and a learning_rate"
                )
            return self._add_by_gradient(template, rate, loss_spec)
        if loss_spec is not None:
            raise ArgumentError("loss_spec is for BackPropagation; give an error_function instead")
        from ranvier.composition.learning_nodes import add_by_signal

        return add_by_signal(self, template, rate, error_function)

    @ported
    def add_backpropagation_learning_pathway(
        self,
        pathway: PathwayLike,
        learning_rate: Rate = None,
        loss_spec: LossLike | None = None,
        default_projection_matrix: MatrixLike = None,
        name: str | None = None,
        *,
        learning_update: bool | str = kw.AFTER,
    ) -> Pathway:
        """Add a pathway that learns by backpropagation, and return the ``Pathway``.

        Give ``learn`` the targets under the last node, or under the pathway's ``target``.

        Args:
            pathway: A list of nodes. A projection or a matrix may stand between two of them.
            learning_rate: The rate of its projections, unless they or a call of ``learn`` have
                their own. None uses the composition's.
            loss_spec: A member of ``Loss``, or a function of (output, target). None uses the
                composition's loss.
            default_projection_matrix: The matrix between two nodes that are given no projection.
            name: The name under which ``pathways`` has it.
            learning_update: False keeps the weights fixed. ``ONLINE`` and ``AFTER`` both let them
                learn, and do not differ.
        """
        options = (learning_rate, None, learning_update, default_projection_matrix, name)
        return self.add_linear_learning_pathway(pathway, BackPropagation, loss_spec, *options)

    @ported
    def add_reinforcement_learning_pathway(
        self,
        pathway: PathwayLike,
        learning_rate: Rate = None,
        error_function: FunctionLike = None,
        learning_update: bool | str = kw.ONLINE,
        default_projection_matrix: MatrixLike = None,
        name: str | None = None,
    ) -> Pathway:
        """Add a pathway that learns by reinforcement, and return the ``Pathway``.

        Its second node chooses one unit, and learns the reward that this choice brings. Give
        ``learn`` that reward as the pathway's target.

        Args:
            pathway: A list of two nodes. A projection or a matrix may stand between them.
            learning_rate: The rate of its projections, unless they or a call of ``learn`` have
                their own. None uses the composition's.
            error_function: The function that compares the output with the target. None uses the
                usual one.
            learning_update: False keeps the weights fixed. ``ONLINE`` and ``AFTER`` both let them
                learn, and do not differ.
            default_projection_matrix: The matrix between two nodes that are given no projection.
            name: The name under which ``pathways`` has it.
        """
        options = (learning_rate, error_function, learning_update, default_projection_matrix, name)
        return self.add_linear_learning_pathway(pathway, Reinforcement, None, *options)

    @ported
    def add_td_learning_pathway(
        self,
        pathway: PathwayLike,
        learning_rate: Rate = None,
        error_function: FunctionLike = None,
        learning_update: bool | str = kw.ONLINE,
        default_projection_matrix: MatrixLike = None,
        name: str | None = None,
    ) -> Pathway:
        """Add a pathway that learns by temporal differences, and return the ``Pathway``.

        Both nodes have a unit for each moment of a trial. The target is the reward at each moment,
        and the second node learns to predict the reward still to come.

        Args:
            pathway: A list of two nodes. A projection or a matrix may stand between them.
            learning_rate: The rate of its projections, unless they or a call of ``learn`` have
                their own. None uses the composition's.
            error_function: The function that compares the output with the target. None uses the
                usual one.
            learning_update: False keeps the weights fixed. ``ONLINE`` and ``AFTER`` both let them
                learn, and do not differ.
            default_projection_matrix: The matrix between two nodes that are given no projection.
            name: The name under which ``pathways`` has it.
        """
        options = (learning_rate, error_function, learning_update, default_projection_matrix, name)
        return self.add_linear_learning_pathway(pathway, TDLearning, None, *options)

    def _add(self, pathway: Pathway) -> Pathway:
        return (
            self.add_linear_learning_pathway(pathway) if pathway.learns else super()._add(pathway)
        )

    # Roles

    def asked_roles(self, node: Component) -> tuple[set[NodeRole], set[NodeRole]]:
        """The roles that a ``node`` is required to have, and those that it is excluded from.

        A node that only serves learning is no OUTPUT node, unless that was required.
        """
        required, excluded = super().asked_roles(node)
        if learned_by(node):
            required |= {NodeRole.LEARNING}
        if NodeRole.LEARNING in required:
            excluded |= {NodeRole.OUTPUT} - required
        return required, excluded

    def get_roles_by_node(self, node: object, scope: str | None = None) -> list[NodeRole]:
        """The roles of a ``node``. With ``scope=ALL``, it may be in a nested composition."""
        if not isinstance(node, StandIn):
            return super().get_roles_by_node(node, scope)
        own = (roles for kind, roles in _ROLES_OF_STAND_INS.items() if isinstance(node, kind))
        return [*next(own, ()), NodeRole.LEARNING]

    def get_nodes_by_role(self, role: NodeRole, scope: str | None = None) -> list[Any]:
        """The nodes with a ``role``, in the order added. ``scope=ALL`` includes nested nodes."""
        if role is NodeRole.TARGET:
            return self.target_nodes
        if role in (NodeRole.LEARNING, NodeRole.LEARNING_OBJECTIVE):
            return [
                x for x in self.learning_components if role in self.get_roles_by_node(x, kw.ALL)
            ]
        if role is NodeRole.SAMPLE:
            return list(dict.fromkeys(port.owner for port in self.sample_port_to_target_port_map))
        if role is NodeRole.TARGET_INTERNAL:
            return self.target_internal_mechanisms
        return super().get_nodes_by_role(role, scope)

    # Looking

    @property
    def nodes(self) -> Named[Any]:
        """The nodes in the order that they were added, by position or name."""
        listed = (
            [node for node in self.target_nodes if node not in self.members]
            if self.lists_targets
            else []
        )
        return _Nodes([*self.members, *listed], lambda: self.learning_components)

    @property
    def target_nodes(self) -> list[Any]:
        """For each trained output port, the node under which its targets may be given."""
        stand_ins = [self.target_node(o.port) for o in self._trained() if o.teacher is None]
        return [*stand_ins, *self._helpers(NodeRole.TARGET)]

    target_mechanisms = target_nodes

    @property
    def target_input_mechanisms(self) -> list[Any]:
        """The ``target_nodes``, but for those of nodes that no projection reaches."""
        return [
            node
            for node in self.target_nodes
            if any(self.holds(link) for link in node.port.owner.path_afferents)
        ]

    def get_target_input_mechs(
        self, execution_mode: object = None, context: ContextKey = None
    ) -> list[Any]:
        """Return ``target_input_mechanisms``, whatever the ``execution_mode`` and ``context``."""
        return self.target_input_mechanisms

    @property
    def target_internal_mechanisms(self) -> list[Any]:
        """The nodes whose values are the targets of others."""
        return list(dict.fromkeys(o.teacher.owner for o in self._trained() if o.teacher))

    @property
    def loss_mechanisms(self) -> list[Any]:
        """For each port that is trained by gradient, the node that stands for its loss."""
        given = {node.sample: node for node in self._helpers() if hasattr(node, "loss")}
        ports = [objective.port for objective in self._trained()]
        return [given.get(port) or self._loss_node(port, at) for at, port in enumerate(ports)]

    @property
    def sample_port_to_target_port_map(self) -> dict[OutputPort, Any]:
        """For each port that is trained, the port that gives its targets."""
        taught = {node.port: node.output_port for node in self.target_nodes}
        return taught | {o.port: o.teacher for o in self._trained() if o.teacher}

    @property
    def target_port_to_sample_port_map(self) -> dict[Any, OutputPort]:
        """For each port that gives targets, the port that is trained on them."""
        return {target: port for port, target in self.sample_port_to_target_port_map.items()}

    @property
    def learning_components(self) -> list[Any]:
        """The targets, errors, losses and learning mechanisms of all that is trained."""
        by_pathway = [pathway.learning_components for pathway in self.pathways if pathway.learns]
        found = [
            node
            for parts in by_pathway
            for node in (
                parts[kw.TARGET_MECHANISM],
                parts[kw.OBJECTIVE_MECHANISM],
                *parts[kw.LEARNING_MECHANISMS],
            )
        ]
        found += [*self.loss_mechanisms, *self.target_nodes, *self._helpers()]
        return [node for node in dict.fromkeys(found) if node is not None]

    @property
    def learned_components(self) -> list[Any]:
        """The mechanisms at the ends of the projections that learn, and then those projections."""
        links = runtime_of(self).network.trainers
        ends = (port.owner for link in links for port in (link.sender, link.receiver))
        return [*dict.fromkeys(ends), *links]

    def _helpers(self, role: NodeRole = NodeRole.LEARNING) -> list[Any]:
        """The nodes at any depth that run only while learning, or those with one of their roles."""
        nodes = ((graph, node) for graph in self._graphs() for node in graph.members)
        return [node for graph, node in nodes if role in graph.asked_roles(node)[0]]

    def _stand_in(self, key: Hashable, make: Callable[[], S]) -> S:
        made: dict[Hashable, S] = vars(self).setdefault("_stand_ins", {})
        return made.get(key) or made.setdefault(key, make())

    def _loss_node(self, port: OutputPort, number: int) -> LossNode:
        if self.trains_everything:
            kind, name = LossNode, f"LOSS for {targets.label(port)}"
        else:
            kind, name = ComparatorNode, f"Comparator-{number}" if number else "Comparator"
        return self._stand_in(port, lambda: kind(name, self, port))

    def _components_of(self, pathway: Pathway) -> dict[str, Any]:
        """The ``learning_components`` of one of its learning pathways."""
        links, error = pathway.projections, None
        if pathway.learning_function is BackPropagation:
            port = sending_port(pathway.output)
            target: Any = self.target_node(port)
            error = next((node for node in self.loss_mechanisms if node.sample is port), None)
            learners: list[Any] = [
                self._stand_in(link, lambda link=link: UpdateNode(link))  # type: ignore[misc]
                for link in reversed(links)
            ]
        else:
            learners = [x for x in self._helpers() if links[0] in learned_by(x)]
            error = next((_sender(x.input_ports[-1]) for x in learners), None)
            target = error and _sender(error.input_ports[-1])
        return {
            kw.SAMPLE_MECHANISM: pathway.output,
            kw.TARGET_MECHANISM: target,
            kw.OBJECTIVE_MECHANISM: error,
            kw.LEARNING_MECHANISMS: learners,
            kw.LEARNED_PROJECTIONS: links,
            kw.LEARNING_FUNCTION: pathway.learning_function,
        }

    def _rate_of(self, projection: MappingProjection) -> Rate:
        network = runtime_of(self).network
        return projection in network.trainers and rate_of(network, projection, {})


def _sender(port: InputPort) -> Any:
    return next((link.sender.owner for link in port.links), None)
