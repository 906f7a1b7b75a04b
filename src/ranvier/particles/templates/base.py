"""What a population needs to know of its members, whatever they are."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ranvier import checks
from ranvier.errors import ArgumentError, SettingError
from ranvier.ir import Array, Shape
from ranvier.parallel import Ensemble
from ranvier.particles.errors import SpeciesError
from ranvier.schedules import Schedule


class Descent(NamedTuple):
    """Some gradient steps. None leaves a choice to the network."""

    steps: int
    learning_rate: float | None
    minibatch_size: int | None
    start: int = 0
    """The number of the first minibatch."""
    schedule: Schedule | None = None
    max_grad_norm: float | None = None
    sequences_per_minibatch: int | None = None
    bounds: tuple[Array, Array] | None = None
    """The two rows to which each step's weights are clipped."""


class Job(Protocol):
    """A network with data, for any rows of weights. Threads share one, and workers unpickle one."""

    block: int
    """Rows are split only at multiples of this, so that the split never changes a result."""

    def outputs(self, weights: Array) -> Array:
        """Each member's output for all the patterns."""

    def losses(self, weights: Array, generation: int = 0) -> Array:
        """Each member's loss over all the patterns. Each generation has noise of its own."""

    def descend(self, weights: Array, descent: Descent) -> Array:
        """New weights. A member that diverges keeps those that it had."""


class Template(ABC):
    """The pattern of a population's members: which weights a row holds, and all the rest."""

    title: str
    shapes: dict[str, Shape]
    """The arrays that lie end to end in a row, by name."""
    start: Array
    """The row of the member that this was made from."""

    @abstractmethod
    def member(self, row: Array) -> Any:
        """A new member with a copy of these weights."""

    @abstractmethod
    def row_of(self, member: object) -> Array | None:
        """A member's weights, or None if it is not this kind of thing at all."""

    @abstractmethod
    def job(self, inputs: object, targets: object, loss: object, size: int) -> Job:
        """Check data, and make it ready for a population of some size."""

    @abstractmethod
    def respond(self, weights: Array, observations: object) -> Array:
        """Each member's output for an input of its own."""

    @abstractmethod
    def advance(self, weights: Array, observations: object, states: Any) -> tuple[Array, Any]:
        """As ``respond``, from the states that the last call gave, or None. Gives the next too."""

    @abstractmethod
    def restarted(self, states: Any, members: Array) -> Any:
        """The states, with the members at some positions back at their start."""

    @abstractmethod
    def ensemble(self, inputs: int) -> tuple[Ensemble, Array | slice]:
        """The members as compositions of so many inputs, and the columns that make their rows."""

    def columns(self) -> dict[str, slice]:
        """Where in a row each array lies."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()]).tolist()
        return dict(zip(self.shapes, map(slice, [0, *ends], ends), strict=False))

    def require_like(self, other: "Template") -> None:
        """Refuse a template whose rows mean something else."""
        if other is not self:
            if type(other) is not type(self):
                raise SpeciesError(f"members like {self.title} do not combine with {other.title}")
            self.require_shapes(other.title, other.shapes)

    def require_shapes(self, title: str, shapes: dict[str, Shape]) -> None:
        """Refuse weights that are laid out in another way."""
        if list(shapes.items()) != list(self.shapes.items()):
            raise SpeciesError(
                f"{title} has the weights {checks.shown(list(shapes.items()))}, but the members "
                f"of this population have {checks.shown(list(self.shapes.items()))}"
            )


class VectorTemplate(Template):
    """Members that are plain tensors, for objectives that involve no network."""

    def __init__(self, vector: object) -> None:
        try:
            start = checks.finite_array("a member", vector)
        except SettingError:
            start = np.zeros(())
        if not start.ndim:
            wanted = "a torch module, a composition or an array of finite numbers"
            raise checks.refuse("the first argument of Population", wanted, vector)
        is_single = getattr(vector, "dtype", None) in (torch.float32, np.dtype("float32"))
        self.start = start.ravel().astype("float32" if is_single else "float64")
        self.title, self.shapes = f"an array of shape {start.shape}", {"values": start.shape}

    def member(self, row: Array) -> torch.Tensor:
        """A tensor in the shape of the first."""
        return torch.from_numpy(row.reshape(self.shapes["values"]).copy())

    def row_of(self, member: object) -> Array | None:
        """The elements of an array in the members' shape."""
        if not isinstance(member, torch.Tensor | np.ndarray | list):
            return None
        array = checks.real_array("a member", member, self.start.dtype.name)
        self.require_shapes("that array", {"values": array.shape})
        return array.ravel()

    def job(self, inputs: object, targets: object, loss: object, size: int) -> Job:
        """Refuse: there is nothing to run."""
        raise self._runs_nothing()

    def respond(self, weights: Array, observations: object) -> Array:
        """Refuse: there is nothing to run."""
        raise self._runs_nothing()

    def advance(self, weights: Array, observations: object, states: Any) -> tuple[Array, Any]:
        """Refuse: there is nothing to run."""
        raise self._runs_nothing()

    def restarted(self, states: Any, members: Array) -> Any:
        """Refuse: there is nothing to run."""
        raise self._runs_nothing()

    def ensemble(self, inputs: int) -> tuple[Ensemble, Array | slice]:
        """Refuse: there is nothing to run."""
        raise self._runs_nothing()

    def _runs_nothing(self) -> ArgumentError:
        return ArgumentError(
            f"each member of this population is {self.title}, which takes no inputs; "
            "compute the fitness from population.weights"
        )
