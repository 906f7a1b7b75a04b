"""The ways to build a composition from pathways, and to name what it trains."""

from collections.abc import Iterable
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.composition.inspection import Inspected
from ranvier.errors import CompositionError
from ranvier.functions.losses import Criterion
from ranvier.graph.learning import Objective, TargetNode
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.named import Named
from ranvier.graph.pathways import Pathway, as_pathways
from ranvier.graph.projections import as_rate, sending_port
from ranvier.graph.structure import NodeRole


class Built(Inspected):
    """A composition with pathways and target nodes."""

    def __init__(self, name: str | None, default_name: str | None = None) -> None:
        super().__init__(name, default_name)
        self._pathways: list[Pathway] = []
        self.lists_targets = False

    def _build(self, nodes: Any, projections: Any, pathways: object, controller: Any) -> None:
        with self.editing():
            self.add_nodes([] if nodes is None else nodes)
            self.add_projections(projections)
            self.add_pathways(pathways)
            if controller is not None:
                self.add_controller(controller)

    @property
    def nodes(self) -> Named[Any]:
        """The nodes in the order that they were added, by position or name."""
        return Named([*self.members, *(self.target_nodes if self.lists_targets else ())], "node")

    @property
    def pathways(self) -> Named[Pathway]:
        """The pathways that were added, by position or name."""
        return Named(self._pathways, "pathway")

    @pathways.setter
    def pathways(self, pathways: Iterable[Pathway]) -> None:
        self._pathways = list(pathways)

    @property
    def target_nodes(self) -> list[TargetNode]:
        """A handle for the targets of each trained output port."""
        return [self.target_node(o.port) for o in self.network.objectives if o.teacher is None]

    target_mechanisms = target_nodes

    def get_roles_by_node(self, node: object) -> list[NodeRole]:
        """The roles that a node has here."""
        return (
            [NodeRole.TARGET] if isinstance(node, TargetNode) else super().get_roles_by_node(node)
        )

    def get_nodes_by_role(self, role: NodeRole) -> list[Any]:
        """The nodes that have a role, in the order that they were added."""
        return self.target_nodes if role is NodeRole.TARGET else super().get_nodes_by_role(role)

    def add_pathways(self, pathways: object) -> list[Pathway]:
        """Add one pathway, or a list of them."""
        with self.editing():
            return [self._add(pathway) for pathway in as_pathways(pathways)]

    def add_pathway(self, pathway: object) -> Pathway:
        """Add one pathway: a list of nodes, or such a list paired with ``BackPropagation``."""
        if len(several := as_pathways(pathway)) != 1:
            raise checks.refuse("pathway", "one pathway; add_pathways() takes several", pathway)
        return self.add_pathways(several)[0]

    def _add(self, pathway: Pathway) -> Pathway:
        if pathway.learns:
            return self.add_backpropagation_learning_pathway(pathway)
        return self._keep(pathway.added_to(self))

    def _keep(self, added: Pathway) -> Pathway:
        with self.editing() as on_failure:
            self._pathways.append(added)
            on_failure(self._pathways.pop)
        return added

    @ported
    def add_linear_processing_pathway(
        self, pathway: object, default_projection_matrix: object = None, name: str | None = None
    ) -> Pathway:
        """Add nodes in a row. Between each two goes a projection, a matrix, or nothing."""
        if not isinstance(pathway, Pathway):
            pathway = Pathway(pathway, name, default_projection_matrix)
        return self.add_pathways(pathway)[0]

    @ported
    def add_backpropagation_learning_pathway(
        self,
        pathway: object,
        learning_rate: float | bool | None = None,
        loss_spec: object = None,
        default_projection_matrix: object = None,
        name: str | None = None,
    ) -> Pathway:
        """Add a pathway whose projections learn, towards targets for its last node.

        Give those by that node, or by the result's ``target``. The loss is by default the
        composition's own.
        """
        rate = as_rate("learning_rate of a learning pathway", learning_rate)
        criterion = self.criterion
        if loss_spec is not None:
            criterion = Criterion("loss_spec of a learning pathway", loss_spec)
        if not isinstance(pathway, Pathway):
            pathway = Pathway(pathway, name, default_projection_matrix)
        with self.editing() as on_failure:
            before = {"objectives": list(self.objectives), "pathway_rates": self.pathway_rates}
            on_failure(lambda: vars(self).update(before))
            added = pathway.added_to(self)
            if not added.projections:
                raise CompositionError(f"a learning pathway of {self!r} needs at least two nodes")
            port = sending_port(added.output)
            if not self.trains_everything or loss_spec is not None:
                self.add_objective(Objective(port, criterion))
            self.pathway_rates = self.pathway_rates | dict.fromkeys(added.projections, rate)
            self.objectives = [o for o in self.objectives if not self._goes_on(o.port.owner)]
            added.learning_components = {
                kw.TARGET_MECHANISM: self.target_node(port),
                kw.LEARNED_PROJECTIONS: added.projections,
            }
            return self._keep(added)

    def _goes_on(self, node: Mechanism) -> bool:
        """Whether a learning pathway leaves a node, which is then trained through that pathway."""
        if NodeRole.OUTPUT in self.required_roles.get(node, ()):
            return False
        onward = (link for link in self.pathway_rates if link not in self.feedback)
        return any(link.sender.owner is node for link in onward)
