"""Layers with weights."""

import torch
from torch import nn

from ranvier import checks
from ranvier.analog.layer import Layer
from ranvier.analog.pseudo import stored, transformation_of


class _Weighted(Layer):
    """Starts with Xavier-uniform weights, and biases within one over the root of the fan-in."""

    def reset_parameters(self) -> None:
        """Draw the stored weights and biases anew."""
        weight = nn.init.xavier_uniform_(stored(self, "weight"))
        if self._parameters["bias"] is not None:
            bound = weight[0].numel() ** -0.5
            nn.init.uniform_(stored(self, "bias"), -bound, bound)


class Linear(_Weighted, nn.Linear):
    """``x @ weight.T + bias``, for an input with any leading dimensions."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        in_features = checks.whole("in_features of Linear", in_features)
        out_features = checks.whole("out_features of Linear", out_features)
        super().__init__(in_features, out_features, bias, device, dtype)

    forward = nn.Linear.forward
    transformation_of = transformation_of


class Conv2d(_Weighted, nn.Conv2d):
    """A convolution, with the arguments of ``torch.nn.Conv2d``."""

    forward = nn.Conv2d.forward
    transformation_of = transformation_of
