"""The types of the arguments that several methods of a composition share."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from ranvier.graph.conditions import Condition, TimeScale
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import Rate
from ranvier.training.adjustments import Node
from ranvier.training.progress import ReportProgress

if TYPE_CHECKING:
    from torch.utils.data import Dataset

Trials: TypeAlias = ArrayLike | Mapping[Any, Any] | None
"""An array with a row for each trial, or a dict of those by node."""
Inputs: TypeAlias = "Trials | Iterable[Any] | Callable[..., Any] | Dataset[Any]"

Clamp = str | Mapping[Node, str]
ContextKey = Hashable
"""The name of a context, a ``Context``, a composition for its default one, or None."""
Ending = Mapping[TimeScale, Condition] | None
LearningRate = Rate | Mapping[Any, Rate]
ResetWhen = Condition | Mapping[Mechanism, Condition] | None
RuntimeParams = Mapping[Mechanism, Mapping[str, object]] | None
ShowProgress = ReportProgress | bool | None
