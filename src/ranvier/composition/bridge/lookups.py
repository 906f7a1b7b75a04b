"""What a composition's module can tell of its members, under PsyNeuLink's names."""

from torch import nn

from ranvier.composition.bridge.members import (
    ByMember,
    Origin,
    PytorchMechanismWrapper,
    PytorchProjectionWrapper,
)
from ranvier.composition.weights import find_projection
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection
from ranvier.training.rates import rate_of
from ranvier.training.runtime import runtime_of


class Lookups(nn.Module):
    """The base of ``PytorchCompositionWrapper``. All of it covers nested compositions too."""

    nodes_map: ByMember[PytorchMechanismWrapper]
    projections_map: ByMember[PytorchProjectionWrapper]
    _origin: Origin[Learner]

    def __getattr__(self, name: str) -> Learner:  # type: ignore[override]
        # A property would keep a subclass from having a ``composition`` of its own.
        is_asked = name == "composition" and "_origin" in vars(self)
        return self._origin.component if is_asked else super().__getattr__(name)  # type: ignore[return-value]

    @property
    def node_wrappers(self) -> list[PytorchMechanismWrapper]:
        """The module of each mechanism."""
        return list(self.nodes_map.values())

    @property
    def output_nodes(self) -> list[PytorchMechanismWrapper]:
        """The module of each mechanism that gives an output."""
        owners = dict.fromkeys(port.owner for port in self._origin.component.output_ports)
        return [self.nodes_map[owner] for owner in owners]

    @property
    def projection_wrappers(self) -> list[PytorchProjectionWrapper]:
        """The wrapper of each projection."""
        return list(self.projections_map.values())

    @property
    def wrapped_projections(self) -> list[MappingProjection]:
        """The projections that the module has parameters for."""
        return [wrapper.projection for wrapper in self.projection_wrappers]

    def get_all_learnable_projection_wrappers(self) -> list[PytorchProjectionWrapper]:
        """The wrappers whose matrix needs a gradient."""
        return [wrapper for wrapper in self.projection_wrappers if wrapper.matrix.requires_grad]

    def projections_with_learnable_torch_params(self) -> list[MappingProjection]:
        """The projections whose matrix needs a gradient."""
        return [wrapper.projection for wrapper in self.get_all_learnable_projection_wrappers()]

    def projections_to_torch_params(self) -> dict[MappingProjection, nn.Parameter]:
        """The parameter that holds each projection's matrix."""
        return {wrapper.projection: wrapper.matrix for wrapper in self.projection_wrappers}

    def torch_params_to_projections(self) -> dict[nn.Parameter, MappingProjection]:
        """The projection whose matrix each parameter holds."""
        return {wrapper.matrix: wrapper.projection for wrapper in self.projection_wrappers}

    def get_torch_param_for_projection(self, projection: MappingProjection | str) -> nn.Parameter:
        """The parameter that holds the matrix of a projection, which may be given by name."""
        return self.projections_map[find_projection(self._origin.component, projection)].matrix

    def get_torch_learning_rate_for_projection(
        self, projection: MappingProjection | str
    ) -> float | bool:
        """A projection's rate in the latest ``learn``, or in a first one that gives no rates.

        It is False for one that does not learn. A name may be that of a group, as in a GRU.
        """
        composition = self._origin.component
        network = runtime_of(composition).network
        grouped = [p for p in network.projections if projection in network.groups_of(p)]
        link = grouped[0] if grouped else find_projection(composition, projection)
        given = runtime_of(composition).latest_rates
        return link in network.trainers and rate_of(network, link, given)
