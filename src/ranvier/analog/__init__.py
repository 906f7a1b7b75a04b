"""Analog hardware as torch layers, each of which may have a backward pass of its own."""

from ranvier.analog.activations import (
    ELU,
    SELU,
    Activation,
    BinaryStep,
    Gaussian,
    GeLU,
    Identity,
    LeakyReLU,
    Logistic,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
)
from ranvier.analog.backward import (
    BackwardFunction,
    BackwardIdentity,
    BackwardModule,
    BackwardUsingForward,
)
from ranvier.analog.calibration import Noise
from ranvier.analog.conversion import convert
from ranvier.analog.edges import GraphEnum
from ranvier.analog.effect import EffectLayer, RandomLayer, noise_off, set_noise
from ranvier.analog.graphs import BackwardGraph, ForwardGraph, ModelGraph
from ranvier.analog.layer import Layer
from ranvier.analog.linear import Conv2d, Linear
from ranvier.analog.memory import PhaseChangeMemory
from ranvier.analog.model import Model
from ranvier.analog.noise import GaussianNoise, LaplacianNoise, PoissonNoise, UniformNoise
from ranvier.analog.normalization import (
    Clamp,
    Clamp01,
    L1Norm,
    L1NormM,
    L1NormW,
    L1NormWM,
    L2Norm,
    L2NormM,
    L2NormW,
    L2NormWM,
    LPNorm,
    LPNormW,
    Normalize,
)
from ranvier.analog.precision import (
    Precision,
    ReducePrecision,
    StochasticReducePrecision,
    reduce_precision,
    stochastic_reduce_precision,
)
from ranvier.analog.pseudo import PseudoParameter
from ranvier.analog.sequential import FullSequential, Sequential
from ranvier.analog.values import ArgsKwargs
from ranvier.functions.effects import Draw, Effect, RandomEffect

__all__ = [
    "ELU",
    "SELU",
    "Activation",
    "ArgsKwargs",
    "BackwardFunction",
    "BackwardGraph",
    "BackwardIdentity",
    "BackwardModule",
    "BackwardUsingForward",
    "BinaryStep",
    "Clamp",
    "Clamp01",
    "Conv2d",
    "Draw",
    "Effect",
    "EffectLayer",
    "ForwardGraph",
    "FullSequential",
    "Gaussian",
    "GaussianNoise",
    "GeLU",
    "GraphEnum",
    "Identity",
    "L1Norm",
    "L1NormM",
    "L1NormW",
    "L1NormWM",
    "L2Norm",
    "L2NormM",
    "L2NormW",
    "L2NormWM",
    "LPNorm",
    "LPNormW",
    "LaplacianNoise",
    "Layer",
    "LeakyReLU",
    "Linear",
    "Logistic",
    "Model",
    "ModelGraph",
    "Noise",
    "Normalize",
    "PReLU",
    "PhaseChangeMemory",
    "PoissonNoise",
    "Precision",
    "PseudoParameter",
    "RandomEffect",
    "RandomLayer",
    "ReLU",
    "ReducePrecision",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "StochasticReducePrecision",
    "Tanh",
    "UniformNoise",
    "convert",
    "noise_off",
    "reduce_precision",
    "set_noise",
    "stochastic_reduce_precision",
]
