"""The types of the arguments that several methods of a composition share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from ranvier.functions.losses import Loss
from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.training.adjustments import Node

if TYPE_CHECKING:
    from torch.utils.data import Dataset

Trials: TypeAlias = ArrayLike | Mapping[Any, Any] | None
"""An array with a row for each trial, or a dict of those by node."""
Inputs: TypeAlias = "Trials | Iterable[Any] | Callable[..., Any] | Dataset[Any]"

Clamp = str | Mapping[Node, str]
Ending = Mapping[TimeScale, Condition] | None
LossLike = Loss | str | Callable[..., Any]
"""A member of ``Loss``, a NumPy function of (output, target), or a torch loss."""
Nodes = Member | Collection[Any] | None
"""A node or a list of nodes, each of which may come in a pair with its roles."""
Projections = MappingProjection | Collection[Any] | None
LearningRate = Rate | Mapping[Any, Rate]
ResetWhen = Condition | Mapping[Mechanism, Condition] | None
RuntimeParams = Mapping[Mechanism, Mapping[str, object]] | None
