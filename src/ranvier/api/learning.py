"""The public names of learning pathways and their functions."""

# ruff: noqa: F403
from ranvier.functions.learning import *
from ranvier.mechanisms.learning import *
from ranvier.models.gru_weights import *
