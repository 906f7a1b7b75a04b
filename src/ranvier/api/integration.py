"""The public names of integrators, decision mechanisms and competitive layers."""

# ruff: noqa: F403
from ranvier.functions.dynamics import *
from ranvier.functions.integrators import *
from ranvier.mechanisms.integrator import *
