"""Analog hardware as torch layers, each of which may have a backward pass of its own."""

# ruff: noqa: E402
from importlib import metadata
from typing import TYPE_CHECKING

from ranvier import checks as _checks

_checks.require_torch("ranvier.analog")

from ranvier.analog.absent import absent
from ranvier.analog.activations import (
    ELU,
    SELU,
    Activation,
    BinaryStep,
    Gaussian,
    GeLU,
    Identity,
    InitImplement,
    LeakyReLU,
    Logistic,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
)
from ranvier.analog.autograd_pictures import (
    get_autograd_dot_from_module,
    get_autograd_dot_from_outputs,
    save_autograd_graph_from_module,
    save_autograd_graph_from_outputs,
)
from ranvier.analog.backward import (
    BackwardFunction,
    BackwardIdentity,
    BackwardModule,
    BackwardUsingForward,
)
from ranvier.analog.calibration import Noise
from ranvier.analog.conversion import convert
from ranvier.analog.devices import CPUCuda, is_cpu_cuda
from ranvier.analog.edges import GraphEnum
from ranvier.analog.effect import EffectLayer, RandomLayer, noise_off, set_noise
from ranvier.analog.graphs import BackwardGraph, ForwardGraph, ModelGraph, to_graphviz_digraph
from ranvier.analog.inspecting import get_model_summaries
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
from ranvier.analog.pulsed import AnalogSGD
from ranvier.analog.sequential import FullSequential, Sequential
from ranvier.analog.tensorboard import TensorboardModelLog
from ranvier.analog.utilities import TENSOR_CALLABLE as TENSOR_CALLABLE
from ranvier.analog.utilities import TENSOR_OPERABLE as TENSOR_OPERABLE
from ranvier.analog.utilities import TENSORS as TENSORS
from ranvier.analog.utilities import (
    gaussian_dirac_delta,
    to_float_tensor,
    to_matrix,
    to_nongrad_parameter,
)
from ranvier.analog.values import ArgsKwargs, InputOutput
from ranvier.functions.crossbars import (
    BoundManagementType,
    ChoppedTransferCompound,
    ConstantStepDevice,
    Crossbar,
    ExpStepDevice,
    IOParameters,
    LinearStepDevice,
    MixedPrecisionCompound,
    NoiseManagementType,
    PulsedDevice,
    SoftBoundsDevice,
    TransferCompound,
    UpdateParameters,
    WeightNoiseType,
)
from ranvier.functions.effects import Draw, Effect, RandomEffect

__all__ = [
    "ELU",
    "SELU",
    "Activation",
    "AnalogSGD",
    "ArgsKwargs",
    "BackwardFunction",
    "BackwardGraph",
    "BackwardIdentity",
    "BackwardModule",
    "BackwardUsingForward",
    "BinaryStep",
    "BoundManagementType",
    "CPUCuda",
    "ChoppedTransferCompound",
    "Clamp",
    "Clamp01",
    "ConstantStepDevice",
    "Conv2d",
    "Crossbar",
    "Draw",
    "Effect",
    "EffectLayer",
    "ExpStepDevice",
    "ForwardGraph",
    "FullSequential",
    "Gaussian",
    "GaussianNoise",
    "GeLU",
    "GraphEnum",
    "IOParameters",
    "Identity",
    "InitImplement",
    "InputOutput",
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
    "LinearStepDevice",
    "Logistic",
    "MixedPrecisionCompound",
    "Model",
    "ModelGraph",
    "Noise",
    "NoiseManagementType",
    "Normalize",
    "PReLU",
    "PhaseChangeMemory",
    "PoissonNoise",
    "Precision",
    "PseudoParameter",
    "PulsedDevice",
    "RandomEffect",
    "RandomLayer",
    "ReLU",
    "ReducePrecision",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SoftBoundsDevice",
    "StochasticReducePrecision",
    "Tanh",
    "TensorboardModelLog",
    "TransferCompound",
    "UniformNoise",
    "UpdateParameters",
    "WeightNoiseType",
    "convert",
    "gaussian_dirac_delta",
    "get_autograd_dot_from_module",
    "get_autograd_dot_from_outputs",
    "get_model_summaries",
    "is_cpu_cuda",
    "noise_off",
    "reduce_precision",
    "save_autograd_graph_from_module",
    "save_autograd_graph_from_outputs",
    "set_noise",
    "stochastic_reduce_precision",
    "to_float_tensor",
    "to_graphviz_digraph",
    "to_matrix",
    "to_nongrad_parameter",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return metadata.version("ranvier")
        raise absent(name, __all__)
