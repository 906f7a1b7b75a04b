"""A small network with biases, as a composition and as torch layers, to try rules on."""

import functools

import numpy as np
import torch

import ranvier as rv
from ranvier import search

RNG = np.random.default_rng(0)
INPUTS, TARGETS = RNG.normal(size=(24, 3)), RNG.normal(size=(24, 2))
MATRICES = [RNG.normal(0, 0.5, (3, 5)), RNG.normal(0, 0.5, (5, 2))]
BATCH = 8


def composition(rule, **options):
    first, last = rv.ProcessingMechanism(input_shapes=3), rv.ProcessingMechanism(input_shapes=2)
    hidden = rv.ProcessingMechanism(input_shapes=5, function=rv.Tanh())
    into, out = (
        rv.MappingProjection(matrix=matrix, bias=True, name=name)
        for matrix, name in zip(MATRICES, ("into", "out"), strict=True)
    )
    options = {"seed": 0} | options
    return rv.AutodiffComposition([first, into, hidden, out, last], optimizer_type=rule, **options)


def learn(net, steps, **options):
    net.learn(INPUTS, TARGETS, steps=steps, minibatch_size=BATCH, **options)
    return weights(net)


def weights(net):
    links = [net.projections[name] for name in ("into", "out")]
    return np.concatenate([x.base.ravel() for p in links for x in (p.matrix, p.bias)])


def layers():
    linear = [torch.nn.Linear(*matrix.shape, dtype=torch.float64) for matrix in MATRICES]
    for layer, matrix in zip(linear, MATRICES, strict=True):
        layer.load_state_dict({"weight": torch.tensor(matrix.T), "bias": 0 * layer.bias})
    return torch.nn.Sequential(linear[0], torch.nn.Tanh(), linear[1])


def descend(model, optimizer, steps, before=lambda step: None):
    batches = [*zip(*(torch.tensor(x).split(BATCH) for x in (INPUTS, TARGETS)), strict=True)]
    for step in range(steps):
        before(step)
        x, target = batches[step % len(batches)]
        optimizer.zero_grad()
        (model(x).reshape(target.shape) - target).square().mean().backward()
        optimizer.step()


def weights_of(model):
    return np.concatenate([p.detach().numpy().T.ravel() for p in model.parameters()])


def moved(make, gradients, start=None):
    """A tensor after an optimizer has had some gradients for it."""
    parameter = torch.zeros_like(gradients[0]) if start is None else start.clone()
    optimizer = make([parameter])
    for gradient in gradients:
        parameter.grad = gradient.clone()
        optimizer.step()
    return parameter


@functools.cache
def task():
    """Nine steps of ``learn``, for ``search.evaluate``."""
    return search.Task(composition("sgd"), INPUTS, TARGETS, steps=9, minibatch_size=BATCH)
