"""Members that are compositions, which run in native code."""

import numpy as np

from ranvier.composition import Composition
from ranvier.errors import ArgumentError
from ranvier.ir import Array
from ranvier.parallel import Ensemble, Problem
from ranvier.particles.templates.base import Descent, Template


class CompositionJob:
    """A ``Problem``, as the job of a population."""

    block = 1

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def outputs(self, weights: Array) -> Array:
        """(members, patterns, all output ports end to end)."""
        return self._problem.outputs(weights)

    def losses(self, weights: Array, generation: int = 0) -> Array:
        """The composition's own loss, with all the patterns as one minibatch."""
        return self._problem.losses(weights, generation)

    def descend(self, weights: Array, descent: Descent) -> Array:
        """Steps of the composition's own optimizer."""
        return self._problem.descend(weights, *descent)


class CompositionTemplate(Template):
    """A row holds the matrices and biases of the projections that learn."""

    def __init__(self, net: Composition) -> None:
        self._ensemble = Ensemble(net)
        self.title, self.start = repr(net), self._ensemble.vector()
        self.shapes = _shapes(self._ensemble)

    def member(self, row: Array) -> Composition:
        """A new composition."""
        member: Composition = self._ensemble.member(np.array(row))
        return member

    def row_of(self, member: object) -> Array | None:
        """The present weights of a composition with the same projections."""
        if not isinstance(member, Composition):
            return None
        ensemble = Ensemble(member)
        self.require_shapes(repr(member), _shapes(ensemble))
        return ensemble.vector().astype(self.start.dtype)

    def job(self, inputs: object, targets: object, loss: object, size: int) -> CompositionJob:
        """Parse data as ``learn`` does."""
        if loss is not None:
            raise ArgumentError(f"loss is for torch modules; set the loss_spec of {self.title}")
        return CompositionJob(self._ensemble.on(inputs, targets))

    def respond(self, weights: Array, observations: object) -> Array:
        """Observations are (members, width) or (members, patterns, width)."""
        return self._ensemble.respond(weights, observations)

    def advance(
        self, weights: Array, observations: object, states: list[Array] | None
    ) -> tuple[Array, list[Array]]:
        """The states are arrays with a row for each member."""
        return self._ensemble.advance(weights, observations, states)

    def restarted(self, states: list[Array], members: Array) -> list[Array]:
        """Those members go back to the state of the original."""
        return self._ensemble.restarted(states, members)

    def ensemble(self, inputs: int) -> tuple[Ensemble, slice]:
        """The members as they are."""
        return self._ensemble, slice(None)


def _shapes(ensemble: Ensemble) -> dict[str, tuple[int, ...]]:
    return dict(zip(ensemble.names, map(tuple, ensemble.shapes), strict=True))
