"""The public names of integrators, decision mechanisms and competitive layers."""

# ruff: noqa: F403
from ranvier.functions.dynamics import *
from ranvier.functions.integrating import *
from ranvier.functions.integrators import *
from ranvier.functions.sphere import *
from ranvier.functions.timers import *
from ranvier.graph.autoassociation import *
from ranvier.graph.recurrent import *
from ranvier.mechanisms.competition import *
from ranvier.mechanisms.ddm import *
from ranvier.mechanisms.integrator import *
from ranvier.mechanisms.timer import *
