"""Weights that are scaled for each output unit, so that each unit uses the devices' whole range."""

from typing import Any

import torch
from torch import Tensor, nn

from ranvier.analog.sequential import Sequential
from ranvier.analog.tracing import function_of
from ranvier.functions.base import Function
from ranvier.functions.custom import ColumnScaledChain


class ColumnScaled(Sequential):
    """Effects on weights whose largest, for each output unit, was brought to 1 and is restored.

    The first axis of the weights runs over the output units. With ``input_groups`` it runs over
    that many groups of inputs, and the second over the units of a group.
    """

    def __init__(self, *effects: nn.Module, input_groups: int | None = None) -> None:
        super().__init__(*effects)
        self.input_groups = input_groups

    def forward(self, weights: Tensor) -> Any:
        """The weights as they are read."""
        shares, peaks = self.shares(weights)
        return super().forward(shares) * peaks

    def shares(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each weight over the largest magnitude among those of its unit, and that magnitude."""
        sizes, groups = weights.abs(), self.input_groups
        if groups is None:
            peaks = sizes.amax(tuple(range(1, sizes.ndim)), keepdim=True)
        else:
            grouped = sizes.reshape(groups, -1, *sizes.shape[1:])
            peaks = grouped.amax((1, *range(3, grouped.ndim)), keepdim=True)
            peaks = peaks.squeeze(1).repeat_interleave(len(weights) // groups, 0)
        return weights / torch.where(peaks == 0, 1, peaks), peaks

    def as_function(self) -> Function:
        """The same for a projection's matrix, which has a column for each unit."""
        return ColumnScaledChain([function_of(layer) for layer in self])
