"""Small layers and models for the tests of ``ranvier.analog``. Here, they can be pickled."""

import torch
from torch import nn

from ranvier import analog


def tensor(values, grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=grad)


def random(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def slope(layer, x, gradient=None):
    """The gradient that autograd gives the input of a layer."""
    x = x.detach().requires_grad_()
    y = layer(x)
    return torch.autograd.grad(y, x, torch.ones_like(y) if gradient is None else gradient)[0]


def gradients(module):
    return [None if p.grad is None else p.grad.clone() for p in module.parameters()]


class Cube(analog.Layer):
    def forward(self, x):
        return x**3


class Spike(analog.Layer, analog.BackwardModule):
    """A step, with the slope of a fast sigmoid."""

    def forward(self, x):
        return (x > 0).to(x.dtype)

    def backward(self, gradient):
        return gradient / (1 + self.inputs.abs()) ** 2


class ByHand(analog.BackwardModule):
    """The true backward pass of a linear layer."""

    def backward(self, gradient):
        self.set_grad_of(self.weight, gradient.T @ self.inputs)
        self.set_grad_of(self.bias, gradient.sum(0))
        return gradient @ self.weight


class Halve(analog.BackwardModule):
    def backward(self, gradient):
        return gradient / 2


def noisy_model(seed=0):
    """Seeded noise on the signals and on the weights."""
    torch.manual_seed(0)
    plain = analog.FullSequential(analog.Linear(3, 4), analog.GeLU(), nn.Linear(4, 2))
    return analog.convert(plain.double(), precision=16, leakage=0.3, seed=seed)


def skipping_model():
    """Its backward graph leaves out a step, and halves the gradient there."""
    torch.manual_seed(0)
    first, last = analog.Linear(3, 4), analog.Linear(4, 2)
    model = analog.Sequential(first, analog.BinaryStep(), last)
    model.backward_graph.add_connection(
        model.graphs.OUTPUT, last, Halve(), first, model.graphs.INPUT
    )
    return model.double().compile()


def spiking_model():
    torch.manual_seed(0)
    return analog.Sequential(analog.Linear(3, 4), Spike(), analog.Linear(4, 2)).double()


def by_hand_model():
    torch.manual_seed(0)
    first = analog.Linear(3, 4).set_backward_function(ByHand)
    analog.PseudoParameter.parameterize(first, "weight", analog.ReducePrecision(4))
    return analog.Sequential(first, analog.Tanh(), analog.Linear(4, 2)).double()


MODELS = [noisy_model, skipping_model, spiking_model, by_hand_model]
