"""Small tasks on made-up data, for a search that is given none."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.composition import AutodiffComposition
from ranvier.functions.effects import Clamp, GaussianNoise, ReducePrecision
from ranvier.functions.losses import Loss
from ranvier.functions.transfer import Linear, ReLU, Tanh
from ranvier.graph.matrices import KaimingMatrix
from ranvier.graph.projections import MappingProjection
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array
from ranvier.search.task import Task

Data = tuple[Array, Array]


class Perceptron(NamedTuple):
    """A feed-forward network, and how long it trains. Whole targets are class labels."""

    name: str
    hidden: Sequence[int]
    function: type
    steps: int
    minibatch_size: int = 16
    transformation: Callable[[], object] | None = None
    """Makes what each matrix passes through."""
    is_summed: bool = False
    """Whether squared errors add up, which makes gradients far larger than their mean does."""

    def task(self, training: Data, validation: Data, seed: int = 0) -> Task:
        """The task of learning some data. Each input gets a 1, whose weights are biases."""
        inputs, targets = training
        has_labels = targets.dtype.kind == "i"
        width = int(targets.max()) + 1 if has_labels else targets.shape[1]
        layers = [
            TransferMechanism(input_shapes=inputs.shape[1] + 1),
            *(TransferMechanism(input_shapes=n, function=self.function) for n in self.hidden),
            TransferMechanism(input_shapes=width, function=Linear),
        ]
        pathway: list[object] = [layers[0]]
        for layer in layers[1:]:
            effects = self.transformation and self.transformation()
            weights = KaimingMatrix(gain=2.0 if self.function is ReLU else 1.0)
            pathway += [MappingProjection(matrix=weights, transformation=effects), layer]
        loss = Loss.CROSS_ENTROPY if has_labels else Loss.SSE if self.is_summed else Loss.MSE
        net = AutodiffComposition(pathway, loss_spec=loss, dtype="float32", seed=seed)
        return Task(
            net,
            *_with_ones(training),
            steps=self.steps,
            minibatch_size=self.minibatch_size,
            randomize_minibatches=True,
            validation=_with_ones(validation),
            name=self.name,
        )


def _with_ones(data: Data) -> Data:
    return np.column_stack([data[0], np.ones(len(data[0]))]), data[1]


def _teacher(rng: np.random.Generator, count: int, widths: Sequence[int]) -> Data:
    """The outputs of a random network, with noise. Inputs differ in scale."""
    inputs = outputs = rng.normal(size=(count, widths[0])) * np.geomspace(1.5, 0.3, widths[0])
    for rows, columns in itertools.pairwise(widths):
        outputs = np.tanh(outputs @ rng.normal(0, 1.5 / np.sqrt(rows), (rows, columns)))
    return inputs, outputs / outputs.std(axis=0) + rng.normal(0, 0.1, outputs.shape)


def _clusters(rng: np.random.Generator, count: int, width: int, classes: int) -> Data:
    """Three clusters to a class, seen through correlated sensors that give values from 0 to 1."""
    centres = rng.normal(size=(3 * classes, 10))
    chosen = rng.integers(len(centres), size=count)
    causes = centres[chosen] + rng.normal(0, 0.55, (count, 10))
    sensed = causes @ rng.normal(0, 0.12, (10, width)) + rng.normal(0.3, 0.08, (count, width))
    return sensed.clip(0, 1), chosen % classes


def _subspace(rng: np.random.Generator, count: int, width: int) -> Data:
    """Points near a curved surface, which are their own targets."""
    causes = rng.normal(size=(count, width // 4)) * np.geomspace(1, 0.2, width // 4)
    points = np.tanh(causes @ rng.normal(0, 0.5, (width // 4, width)) + rng.normal(0, 0.4, width))
    points += rng.normal(0, 0.05, points.shape)
    return points, points


def _imprecise() -> object:
    return [Clamp(), ReducePrecision(precision=16), GaussianNoise(std=0.02)]


def _made(network: Perceptron, data: Data) -> Task:
    """A fifth of the data is for validation."""
    inputs, targets = data
    cut = len(inputs) * 4 // 5
    return network.task((inputs[:cut], targets[:cut]), (inputs[cut:], targets[cut:]))


def small_tasks() -> list[Task]:
    """Four tasks of a few milliseconds, which differ in data, network, noise and length.

    So does the size of their gradients, or rules would rely on it and diverge elsewhere.
    """
    rng = np.random.default_rng(0)
    return [
        _made(
            Perceptron("regression", [16, 16], Tanh, 300, is_summed=True),
            _teacher(rng, 1280, [7, 12, 4]),
        ),
        _made(Perceptron("clusters", [32], ReLU, 300), _clusters(rng, 2560, 23, 8)),
        _made(Perceptron("autoencoder", [16, 8, 16], ReLU, 400), _subspace(rng, 1280, 15)),
        _made(
            Perceptron("noisy clusters", [16], Tanh, 500, 8, _imprecise),
            _clusters(rng, 2560, 15, 6),
        ),
    ]


def larger_tasks() -> list[Task]:
    """A funnel for ``small_tasks``: wider networks, other data and more steps."""
    rng = np.random.default_rng(1)
    return [
        _made(Perceptron("wide clusters", [64], ReLU, 600, 32), _clusters(rng, 5120, 63, 10)),
        _made(Perceptron("wide autoencoder", [48, 12, 48], Tanh, 800), _subspace(rng, 2560, 47)),
        _made(
            Perceptron("deep regression", [48] * 3, ReLU, 1000), _teacher(rng, 5120, [15, 24, 8])
        ),
    ]
