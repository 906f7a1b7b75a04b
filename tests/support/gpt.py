"""A linear layer that stores its weights as (in, out), under the name that GPT-2's has."""

from torch import nn


class Conv1D(nn.Module):
    __module__ = "transformers.pytorch_utils"

    def __init__(self, linear):
        super().__init__()
        self.weight = nn.Parameter(linear.weight.detach().T.clone())
        self.bias = nn.Parameter(linear.bias.detach().clone())

    def forward(self, x):
        return x @ self.weight + self.bias
