"""The public names of objectives, controllers and gating."""

# ruff: noqa: F403
from ranvier.functions.costs import *
from ranvier.functions.optimization import *
from ranvier.functions.samples import *
from ranvier.graph.objective import *
from ranvier.mechanisms.comparator import *
from ranvier.mechanisms.control_keywords import *
from ranvier.mechanisms.gating import *
from ranvier.mechanisms.locus_coeruleus import *
from ranvier.mechanisms.optimization import *
