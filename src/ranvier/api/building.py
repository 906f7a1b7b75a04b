"""The public names of ports, projections, parameters and logs."""

# ruff: noqa: F403
from ranvier.component.preferences import *
from ranvier.graph.bases import *
from ranvier.graph.log import *
from ranvier.graph.masked import *
from ranvier.graph.matrices import *
