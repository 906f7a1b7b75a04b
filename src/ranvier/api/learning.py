"""The public names of learning pathways and their functions."""

# ruff: noqa: F403
from ranvier.models.gru_weights import *
