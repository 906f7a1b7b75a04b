"""Conditions: when a node runs, and when a trial or a run ends."""

from ranvier.graph.clock import TimeScale
from ranvier.graph.conditions import base, counts, logic, values
from ranvier.graph.conditions.base import *  # noqa: F403
from ranvier.graph.conditions.base import as_condition as as_condition
from ranvier.graph.conditions.counts import *  # noqa: F403
from ranvier.graph.conditions.logic import *  # noqa: F403
from ranvier.graph.conditions.values import *  # noqa: F403

__all__ = ["TimeScale"]
__all__ += base.__all__
__all__ += counts.__all__
__all__ += logic.__all__
__all__ += values.__all__
