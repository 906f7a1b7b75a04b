"""Train a network of step functions, which have no gradient, with a particle swarm.

The network must tell the points inside a ring from those in its hole and around it.
"""

import argparse

import numpy as np
import torch
from torch import nn

from ranvier.particles import NytoModule, ParticleSwarm, Population, Supervised

INNER, OUTER = 0.4, 0.85


class StepNetwork(NytoModule):
    """Each hidden unit fires or is silent, so backpropagation cannot reach the first layer."""

    def __init__(self, hidden):
        super().__init__()
        self.first, self.last = nn.Linear(2, hidden), nn.Linear(hidden, 1)

    def forward(self, points):
        return self.last((self.first(points) > 0).float())


def ring(count, seed):
    points = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    radius = points.norm(dim=1, keepdim=True)
    return points, ((radius > INNER) & (radius < OUTER)).float()


def draw(net, points, labels, result, path):
    from matplotlib import pyplot

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 4), layout="constrained")
    axis = torch.linspace(-1, 1, 300)
    answers = net(torch.cartesian_prod(axis, axis)).reshape(300, 300).T.numpy() > 0
    left.imshow(answers, extent=(-1, 1, -1, 1), origin="lower", cmap="Blues", vmax=4)
    colours = np.where(labels.numpy().ravel(), "C0", "C1")
    left.scatter(*points.numpy().T, c=colours, s=8)
    left.set_title("Shaded: where the network says ring")
    result.plot(ax=right)
    figure.savefig(path, dpi=150)
    pyplot.close(figure)


def main(size=200, generations=600, hidden=16, path=None):
    points, labels = ring(600, seed=0)
    fitness = Supervised(points, labels, nn.functional.binary_cross_entropy_with_logits)
    population = Population(0 * StepNetwork(hidden), size, spread=1, seed=0)
    result = ParticleSwarm(population, max_speed=0.5).minimize(fitness, generations)

    net = result.best.requires_grad_(False)
    unseen, answers = ring(2000, seed=1)
    accuracy = ((net(unseen) > 0) == answers).float().mean().item()
    print(f"loss {result.fitness:.3f}; {accuracy:.1%} of new points are right")
    if path:
        draw(net, points, labels, result, path)
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="where to save a picture")
    main(path=parser.parse_args().path)
