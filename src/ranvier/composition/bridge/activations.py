"""The functions of torch that a mechanism can have, under torch's names and with its arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from ranvier import ir
from ranvier.functions.custom import UserDefinedFunction
from ranvier.functions.transfer import (
    ELU,
    GELU,
    Dropout,
    Exponential,
    Linear,
    Logistic,
    ReLU,
    SiLU,
    SoftMax,
    Tanh,
    below_peak,
)
from ranvier.ir import Node


class UnsupportedError(Exception):
    """Why a layer cannot be taken. The reader adds which layer it is."""


def require_last_axis(dim: object) -> None:
    """Refuse any axis but that of the units."""
    if dim not in (1, -1):
        raise UnsupportedError(f"it works along dim={dim}, but only the last axis is supported")


def _log_softmax(x: Node) -> Node:
    shifted = below_peak(x)
    return shifted - ir.log(ir.exp(shifted).sum(-1, keepdims=True))


def _softplus(x: Node, beta: Node, threshold: Node) -> Node:
    z = x * beta
    return ir.where(z > threshold, x, np.log1p(ir.exp(ir.clip(z, None, threshold))) / beta)


def _softsign(x: Node) -> Node:
    return x / (1 + abs(x))


def _gelu_by_tanh(x: Node) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _hardtanh(x: Node, low: Node, high: Node) -> Node:
    """Unlike a clamp, it has no slope at its bounds."""
    return ir.where(x <= low, low, ir.where(x >= high, high, x))


def _clamp(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    return ir.clip(x, low, high)


def _power(x: Node, exponent: Node) -> Node:
    return x**exponent


def columns(x: Node, part: slice) -> Node:
    """Some of the units."""
    return x[..., part]


def _leaky_relu(negative_slope: float = 0.01) -> ReLU:
    if negative_slope > 1:
        raise UnsupportedError(f"its negative_slope is {negative_slope}, which is above 1")
    return ReLU(leak=negative_slope)


def _along_units(function: Any) -> Callable[..., Any]:
    def make(dim: int | None = None, _stacklevel: int = 3, dtype: object = None) -> Any:
        require_last_axis(-1 if dim is None else dim)
        if dtype is not None:
            raise UnsupportedError("it changes the dtype")
        return function

    return make


def _clamped(min: float | None = None, max: float | None = None) -> UserDefinedFunction:
    given = {"low": min, "high": max}
    bounds: dict[str, Any] = {
        name: x for name, x in given.items() if x is not None and math.isfinite(x)
    }
    return UserDefinedFunction(_clamp, **bounds)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda: Logistic,
    "tanh": lambda: Tanh,
    "relu": lambda: ReLU,
    "leaky_relu": _leaky_relu,
    "elu": lambda alpha=1.0: ELU(alpha=alpha),
    "gelu": lambda approximate="none": GELU if approximate == "none" else _gelu_by_tanh,
    "silu": lambda: SiLU,
    "softplus": lambda beta=1.0, threshold=20.0: UserDefinedFunction(
        _softplus, beta=beta, threshold=threshold
    ),
    "softsign": lambda: _softsign,
    "hardtanh": lambda min_val=-1.0, max_val=1.0: UserDefinedFunction(
        _hardtanh, low=min_val, high=max_val
    ),
    "relu6": lambda: UserDefinedFunction(_hardtanh, low=0.0, high=6.0),
    "softmax": _along_units(SoftMax),
    "log_softmax": _along_units(_log_softmax),
    "dropout": lambda p=0.5, training=True: Dropout(p=p if training else 0.0),
    "clamp": _clamped,
    "clip": _clamped,
    "pow": lambda exponent: UserDefinedFunction(_power, exponent=exponent),
    "exp": lambda: Exponential,
    "neg": lambda: Linear(slope=-1.0),
    "abs": lambda: np.abs,
    "log": lambda: np.log,
    "sqrt": lambda: np.sqrt,
    "square": lambda: np.square,
    "sin": lambda: np.sin,
    "cos": lambda: np.cos,
}
"""What makes a mechanism's function, from the arguments of a torch function after its input."""

MODULES: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Sigmoid: ("sigmoid",),
    nn.Tanh: ("tanh",),
    nn.ReLU: ("relu",),
    nn.LeakyReLU: ("leaky_relu", "negative_slope"),
    nn.ELU: ("elu", "alpha"),
    nn.GELU: ("gelu", "approximate"),
    nn.SiLU: ("silu",),
    nn.Softplus: ("softplus", "beta", "threshold"),
    nn.Softsign: ("softsign",),
    nn.Hardtanh: ("hardtanh", "min_val", "max_val"),
    nn.ReLU6: ("relu6",),
    nn.Softmax: ("softmax", "dim"),
    nn.LogSoftmax: ("log_softmax", "dim"),
    nn.Dropout: ("dropout", "p"),
    nn.Identity: ("contiguous",),
    nn.Flatten: ("flatten", "start_dim", "end_dim"),
}
"""The function that each type of module calls, and the attributes that it passes."""
