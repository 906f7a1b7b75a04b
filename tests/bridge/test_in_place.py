"""What a module changes in place comes out of ``from_torch`` as in torch, or is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ranvier as rv

X = torch.tensor(np.random.default_rng(0).normal(size=(1, 4)))


class Changing(nn.Module):
    def __init__(self, text):
        super().__init__()
        self.text, self.a, self.b = text, nn.Linear(4, 4).double(), nn.Linear(4, 4).double()

    def forward(self, x):
        names = {"torch": torch, "relu": functional.relu, "x": x, "h": self.a(x), "b": self.b}
        exec(self.text, names)
        return names["h"]


@pytest.mark.parametrize(
    "text",
    [
        "h += x",
        "g = h; g *= 2",
        "g = h; g += b(x); h = h * g",
        "g = b(h); k = h; k -= 1; h = h + g",
        "g = h.view(-1, 4); g /= 3",
        "g = h * 2; g += h; h = h + g",
        "g = h + 1; relu(g, inplace=True); h = g",
        "h = h[:, :2]; h *= 2",
    ],
)
def test_a_change_to_a_whole_tensor_reaches_its_other_names(text):
    module = Changing(text)
    np.testing.assert_allclose(rv.from_torch(module, X).run(X), module(X).detach())


@pytest.mark.parametrize(
    "text",
    [
        "g = h[:, :2]; g *= 2",
        "relu(h[:, :2], inplace=True)",
        "g = h[:, :2]; h += 1; h = g",
        "g, k = h.chunk(2, 1); relu(g, inplace=True)",
        "h[:, :2] += 1",
    ],
)
def test_a_change_that_a_slice_would_share_is_refused(text):
    with pytest.raises(rv.TraceError, match="from_torch cannot take"):
        rv.from_torch(Changing(text), X)
