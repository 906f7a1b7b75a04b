"""The public names of objectives, controllers and gating."""

# ruff: noqa: F403
from ranvier.graph.objective import *
from ranvier.mechanisms.comparator import *
