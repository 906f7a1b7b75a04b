"""Small compositions, and the torch loop that they are compared with."""

from typing import NamedTuple

import numpy as np

import ranvier as rv


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.7, shape)


def close(found, wanted, tolerance=1e-9):
    """Assert that two arrays, or lists of them, have the same shapes and numbers."""
    if isinstance(wanted, list) and wanted and isinstance(wanted[0], np.ndarray):
        for pair in zip(found, wanted, strict=True):
            close(*pair, tolerance)
        return
    found, wanted = np.asarray(found, float), np.asarray(wanted, float)
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)


def layer(width=1, function=None, **options):
    return rv.TransferMechanism(input_shapes=width, function=function, **options)


def integrator(width=1, function=None, rate=0.5, **options):
    return layer(width, function, integrator_mode=True, integration_rate=rate, **options)


X, T = normal(10, 5, 2), np.random.default_rng(11).uniform(0.1, 0.9, (5, 3))
START = [normal(1, 2, 4), normal(2, 4, 3)]


class Chain(NamedTuple):
    """A 2-4-3 network that starts from ``START``, and learns ``T`` from ``X`` unless told."""

    net: rv.AutodiffComposition
    first: rv.Mechanism
    hidden: rv.Mechanism
    last: rv.Mechanism
    links: list

    def learn(self, x=X, t=T, **options):
        return self.net.learn({self.first: x}, {self.last: t}, **options)

    def run(self, x=X, **options):
        return self.net.run({self.first: x}, **options)

    def weights(self, context=None):
        return [np.array(link.parameters.matrix.get(context)) for link in self.links]


def chain(hidden=None, last=rv.Logistic, learning_rate=0.3, **options):
    nodes = [layer(2), hidden or layer(4, rv.Tanh), layer(3, last)]
    links = [rv.MappingProjection(matrix=matrix) for matrix in START]
    pathway = [nodes[0], links[0], nodes[1], links[1], nodes[2]]
    net = rv.AutodiffComposition(pathway, learning_rate=learning_rate, **options)
    return Chain(net, *nodes, links)


class Trained(NamedTuple):
    weights: list
    losses: np.ndarray
    outputs: np.ndarray


def by_torch(
    hidden=None, last=None, loss=None, *, epochs=1, batch=1, repeats=1, rates=(0.3, 0.3),
    optimizer="SGD", start=START, x=X, t=T, **settings,
):  # fmt: skip
    """What a plain torch loop makes of that network."""
    import torch

    hidden, last = hidden or torch.tanh, last or torch.sigmoid
    weights = [torch.tensor(matrix, requires_grad=True) for matrix in start]
    groups = [{"params": [w], "lr": rate} for w, rate in zip(weights, rates, strict=True)]
    stepper, losses, outputs = getattr(torch.optim, optimizer)(groups, **settings), [], []
    batches = list(zip(torch.tensor(x).split(batch), torch.tensor(t).split(batch), strict=True))
    for inputs, targets in [pair for pair in batches for _ in range(repeats)] * epochs:
        output = last(hidden(inputs @ weights[0]) @ weights[1])
        value = (loss or torch.nn.functional.mse_loss)(output, targets)
        stepper.zero_grad()
        value.backward()
        stepper.step()
        losses.append(value.item())
        outputs.append(output.detach().numpy())
    return Trained([w.detach().numpy() for w in weights], np.array(losses), np.concatenate(outputs))
