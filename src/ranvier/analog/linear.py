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
    """A fully connected layer, ``x @ weight.T + bias``, for an input with any leading axes.

    Args:
        in_features: The length of the input's last axis.
        out_features: The length of the output's last axis.
        bias: Whether it has a bias.
        device: Where the parameters are made. None is torch's default.
        dtype: The type of the parameters. None is torch's default.
    """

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
    """A two-dimensional convolution, as ``torch.nn.Conv2d`` is, but with Xavier-uniform weights.

    Each size is one number, or a pair of (height, width).

    Args:
        in_channels: The number of channels in the input.
        out_channels: The number of filters.
        kernel_size: The size of each filter.
        stride: The distance between the places of a filter.
        padding: How much is added on each side of the input, or "valid" or "same".
        dilation: The distance between the elements of a filter.
        groups: The number of groups of channels, each of which has filters of its own.
        bias: Whether each filter has a bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        device: Where the parameters are made. None is torch's default.
        dtype: The type of the parameters. None is torch's default.
    """

    forward = nn.Conv2d.forward
    transformation_of = transformation_of
