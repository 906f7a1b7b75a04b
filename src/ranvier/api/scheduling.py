"""The public names of schedulers, conditions and time."""

# ruff: noqa: F403
from ranvier.graph.clock import *
from ranvier.graph.conditions.base import *
from ranvier.graph.conditions.counts import *
from ranvier.graph.conditions.logic import *
from ranvier.graph.conditions.order import *
from ranvier.graph.conditions.sets import *
from ranvier.graph.conditions.values import *
from ranvier.graph.scheduler import *
