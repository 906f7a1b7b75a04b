"""What analog hardware does to signals and weights. ``ranvier.analog`` wraps these as layers."""

from ranvier.functions.effects.activations import SELU, Bell, BinaryStep, PReLU
from ranvier.functions.effects.base import Draw, Effect, RandomEffect
from ranvier.functions.effects.memory import PhaseChangeMemory
from ranvier.functions.effects.noise import (
    GaussianNoise,
    LaplacianNoise,
    PoissonNoise,
    UniformNoise,
)
from ranvier.functions.effects.normalization import Clamp, LPNorm
from ranvier.functions.effects.precision import ReducePrecision, StochasticReducePrecision

__all__ = [
    "SELU",
    "Bell",
    "BinaryStep",
    "Clamp",
    "Draw",
    "Effect",
    "GaussianNoise",
    "LPNorm",
    "LaplacianNoise",
    "PReLU",
    "PhaseChangeMemory",
    "PoissonNoise",
    "RandomEffect",
    "ReducePrecision",
    "StochasticReducePrecision",
    "UniformNoise",
]
