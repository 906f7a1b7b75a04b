"""The types of arguments that ``run``, ``execute`` and ``learn`` share."""

from collections.abc import Mapping

from ranvier.graph.conditions import Condition, TimeScale
from ranvier.training.adjustments import Node

Ending = Mapping[TimeScale, Condition] | None
Clamp = str | Mapping[Node, str]
