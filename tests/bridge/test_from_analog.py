"""Analog models become compositions, with their effects and their backward passes."""

import pickle

import numpy as np
import pytest
import torch
from support.bridged import assert_learns_alike
from torch import nn

import ranvier as rv
from ranvier import analog


class Spike(analog.Layer, analog.BackwardModule):
    def forward(self, x):
        return (x > 0).to(x.dtype)

    def backward(self, gradient):
        return gradient / (1 + self.inputs.abs()) ** 2


def layered():
    effects = [analog.Clamp(), analog.ReducePrecision(precision=16)]
    model = analog.FullSequential(
        nn.Flatten(), *effects, analog.Linear(4, 5), analog.GeLU(), *effects, analog.Linear(5, 2)
    )
    for linear in (part for part in list(model.modules()) if isinstance(part, analog.Linear)):
        chain = analog.FullSequential(analog.Clamp(), analog.ReducePrecision(precision=32))
        analog.PseudoParameter.parameterize(linear, "weight", chain)
    return model


def converted():
    return analog.convert(nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), precision=16)


class Residual(analog.Model):
    def __init__(self):
        super().__init__()
        self.linear, self.levels = analog.Linear(4, 4), analog.ReducePrecision(precision=8)
        graph = self.forward_graph
        graph.add_connection(graph.INPUT, self.linear, self.levels, torch.add, graph.OUTPUT)
        graph.add_edge(graph.INPUT, torch.add)
        self.compile()


def spiking():
    return analog.Sequential(analog.Linear(4, 5), Spike(), analog.Linear(5, 2))


@pytest.mark.parametrize("make", [layered, converted, spiking, Residual])
def test_an_analog_model_learns_natively_what_it_learns_in_torch(make):
    assert_learns_alike(make(), (4,), mode=rv.ExecutionMode.LLVMRun)


@pytest.mark.parametrize("make", [layered, Residual])
def test_a_model_keeps_nothing_of_being_traced(make):
    model, x = make(), torch.ones(2, 4)
    modes = [part.training for part in model.modules()]
    rv.from_torch(model, x)
    assert [part.training for part in model.modules()] == modes
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x), model(x))


def test_noise_keeps_its_strength():
    noise = analog.GaussianNoise(std=0.3, precision=4)
    model = analog.Sequential(analog.Linear(1, 2000, bias=False), noise)
    net = rv.from_torch(model, torch.zeros(1, 1), seed=0)
    output = net.run({net.nodes["input"]: [0]}, execution_mode=rv.ExecutionMode.Python)
    assert np.std(output) == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: analog.Conv2d(1, 1, 1), r"'1' \(Conv2d\)"),
        (analog.L2NormW, r"'1' \(L2NormW\): it mixes the samples"),
    ],
)
def test_a_layer_that_cannot_be_taken_is_named_and_the_classes_are_left_as_they_were(make, message):
    call = analog.Layer.__call__
    with pytest.raises(rv.TraceError, match=message):
        rv.from_torch(nn.Sequential(analog.Linear(4, 4), make()), torch.ones(2, 4))
    assert analog.Layer.__call__ is call
