"""Find a projection at any depth of a composition, and get or set its matrix."""

from typing import Any

from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.component import ContextKey
from ranvier.errors import AutodiffCompositionError
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.training.runtime import runtime_of


def get_weights(
    self: Learner, pnl_proj: MappingProjection | str, context: ContextKey = None
) -> Array:
    """Return a copy of a projection's matrix, as (sender, receiver).

    Args:
        pnl_proj: A projection at any depth, or its name.
        context: The context to use. None is the one that was used most recently.
    """
    matrix: Array = find_projection(self, pnl_proj).matrix.get(context).copy()
    return matrix


def set_weights(
    self: Learner, pnl_proj: MappingProjection | str, weights: ArrayLike, context: ContextKey = None
) -> None:
    """Set a projection's matrix.

    Args:
        pnl_proj: A projection at any depth, or its name.
        weights: The new matrix, as (sender, receiver).
        context: The context to set it in, as for ``projection.matrix.set``.
    """
    find_projection(self, pnl_proj).matrix.set(weights, context)


def find_projection(composition: Learner, spec: object) -> MappingProjection:
    """A projection at any depth, from itself, its path or its name."""
    network = runtime_of(composition).network
    paths = distinct_names(network, network.projections)
    if isinstance(spec, str):
        found = [p for p in paths if paths[p] == spec] or [p for p in paths if p.name == spec]
    else:
        found = [p for p in paths if p is spec]
    if len(found) > 1:
        raise AutodiffCompositionError(
            f"{composition!r} has several projections called {spec!r}; "
            f"give one of {[paths[p] for p in found]}"
        )
    if not found:
        raise AutodiffCompositionError(
            f"{checks.shown(spec)} is not a projection of {composition!r}, or the name of one."
            f"{checks.suggestion(spec, paths.values())}"
        )
    projection: MappingProjection = found[0]
    return projection


def distinct_names(network: Network, members: list[Any]) -> dict[Any, str]:
    """The path of each member. Names with a slash can make two alike, and then one is extended."""
    names: dict[Mechanism | MappingProjection, str] = {}
    taken: set[str] = set()
    for member in members:
        name = network.path_name(member)
        while name in taken:
            name += "_"
        names[member] = name
        taken.add(name)
    return names
