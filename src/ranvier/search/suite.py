"""Small tasks on made-up data, for a search that is given none."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.composition import AutodiffComposition
from ranvier.functions.base import FunctionLike
from ranvier.functions.crossbars import Crossbar
from ranvier.functions.effects import Clamp, GaussianNoise, ReducePrecision
from ranvier.functions.losses import Loss
from ranvier.functions.pooling import MaxPool
from ranvier.functions.transfer import Linear, Logistic, ReLU, Tanh
from ranvier.graph.convolution import ConvolutionProjection
from ranvier.graph.matrices import KaimingMatrix
from ranvier.graph.projections import MappingProjection
from ranvier.graph.recurrent import RecurrentTransferMechanism
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array
from ranvier.search.task import Task

Data = tuple[Array, Array]


class Perceptron(NamedTuple):
    """A small network, and how long it trains. Whole targets are class labels."""

    name: str
    hidden: Sequence[int]
    function: type
    steps: int
    minibatch_size: int = 16
    transformation: Callable[[], FunctionLike] | None = None
    """Makes what each matrix passes through."""
    is_summed: bool = False
    """Whether squared errors add up, which makes gradients far larger than their mean does."""
    schedule: str | None = None
    has_biases: bool = False
    """Whether each layer has a bias. Otherwise each input gets a 1, for the first layer's."""
    image: tuple[int, int, int] | None = None
    """If the inputs are images, the first hidden layer is so many filters of 3 by 3, pooled."""
    is_recurrent: bool = False
    """Whether the first hidden layer feeds itself, and each minibatch is one sequence."""
    crossbar: Crossbar | None = None
    """What holds each matrix."""

    def _layers(self, width: int, outputs: int) -> list[object]:
        """The pathway between so many inputs and outputs."""
        gain, hidden = 2.0 if self.function is ReLU else 1.0, [*self.hidden]
        pathway: list[object] = [TransferMechanism(input_shapes=width)]
        if self.image is not None:
            maps = (hidden.pop(0), self.image[1] - 2, self.image[2] - 2)
            function = [self.function(), MaxPool(maps, kernel_size=2)]
            pathway += [
                ConvolutionProjection(image=self.image, filters=maps[0], kernel_size=3),
                TransferMechanism(input_shapes=math.prod(maps), function=function),
            ]
        layers = [TransferMechanism(input_shapes=n, function=self.function) for n in hidden]
        if self.is_recurrent:
            layers[0] = RecurrentTransferMechanism(
                input_shapes=hidden[0], function=self.function, matrix=KaimingMatrix(gain=0.5)
            )
        for layer in (*layers, TransferMechanism(input_shapes=outputs, function=Linear)):
            projection = MappingProjection(
                matrix=KaimingMatrix(gain=gain),
                transformation=self.transformation and self.transformation(),
                bias=self.has_biases,
                crossbar=self.crossbar,
            )
            pathway += [projection, layer]
        return pathway

    @property
    def options(self) -> dict[str, Any]:
        """How it trains, as arguments of ``learn`` or of ``Task``."""
        return {
            "steps": self.steps,
            "minibatch_size": self.minibatch_size,
            "randomize_minibatches": True,
            "sequence_length": self.minibatch_size if self.is_recurrent else None,
            "schedule": self.schedule,
        }

    def fed(self, data: Data) -> Data:
        """Some data as the network takes it."""
        inputs, targets = data
        return (
            data if self.has_biases else (np.column_stack([inputs, np.ones(len(inputs))]), targets)
        )

    def composition(self, data: Data, seed: int = 0) -> AutodiffComposition:
        """The network for some data."""
        inputs, targets = self.fed(data)
        has_labels = targets.dtype.kind == "i"
        width = int(targets.max()) + 1 if has_labels else targets.shape[1]
        loss = Loss.CROSS_ENTROPY if has_labels else Loss.SSE if self.is_summed else Loss.MSE
        pathway = self._layers(inputs.shape[1], width)
        return AutodiffComposition(pathway, loss_spec=loss, dtype="float32", seed=seed)

    def task(self, training: Data, validation: Data, seed: int = 0) -> Task:
        """The task of learning some data, scored on other data."""
        net, scored = self.composition(training, seed), self.fed(validation)
        return Task(net, *self.fed(training), **self.options, validation=scored, name=self.name)


def teacher(rng: np.random.Generator, count: int, widths: Sequence[int]) -> Data:
    """The outputs of a random network, with noise. Inputs differ in scale."""
    inputs = outputs = rng.normal(size=(count, widths[0])) * np.geomspace(1.5, 0.3, widths[0])
    for rows, columns in itertools.pairwise(widths):
        outputs = np.tanh(outputs @ rng.normal(0, 1.5 / np.sqrt(rows), (rows, columns)))
    return inputs, outputs / outputs.std(axis=0) + rng.normal(0, 0.1, outputs.shape)


def clusters(rng: np.random.Generator, count: int, width: int, classes: int) -> Data:
    """Three clusters to a class, seen through correlated sensors that give values from 0 to 1."""
    centres = rng.normal(size=(3 * classes, 10))
    chosen = rng.integers(len(centres), size=count)
    causes = centres[chosen] + rng.normal(0, 0.55, (count, 10))
    sensed = causes @ rng.normal(0, 0.12, (10, width)) + rng.normal(0.3, 0.08, (count, width))
    return sensed.clip(0, 1), chosen % classes


def subspace(rng: np.random.Generator, count: int, width: int) -> Data:
    """Points near a curved surface, which are their own targets."""
    causes = rng.normal(size=(count, width // 4)) * np.geomspace(1, 0.2, width // 4)
    points = np.tanh(causes @ rng.normal(0, 0.5, (width // 4, width)) + rng.normal(0, 0.4, width))
    points += rng.normal(0, 0.05, points.shape)
    return points, points


def waves(rng: np.random.Generator, count: int) -> Data:
    """The height of a surface that is a sum of waves, at points of a square."""
    points = rng.uniform(-1, 1, (count, 3))
    heights = np.sin(points @ rng.normal(0, 1.8, (3, 6)) + rng.uniform(0, 6, 6)).sum(axis=1)
    return points, heights[:, None] / heights.std() + rng.normal(0, 0.08, (count, 1))


def motifs(rng: np.random.Generator, count: int, side: int, classes: int) -> Data:
    """Noisy images, each with its class's pattern of 4 by 4 somewhere. Some labels are wrong."""
    motifs, labels = rng.random((classes, 4, 4)) < 0.5, rng.integers(classes, size=count)
    images = rng.normal(-0.1, 0.15, (count, side, side))
    for image, label, (top, left) in zip(
        images, labels, rng.integers(side - 3, size=(count, 2)), strict=True
    ):
        image[top : top + 4, left : left + 4] += motifs[label]
    return images.reshape(count, -1), np.where(rng.random(count) < 0.1, labels[::-1], labels)


def echoes(rng: np.random.Generator, sequences: int, length: int) -> Data:
    """The outputs of a random recurrent network, for sequences that are laid end to end."""
    inputs, state = rng.normal(size=(sequences, length, 4)), np.zeros((sequences, 8))
    feeding, feedback = rng.normal(0, 0.4, (4, 8)), np.linalg.qr(rng.normal(size=(8, 8)))[0]
    states = [state := np.tanh(x @ feeding + state @ feedback) for x in inputs.swapaxes(0, 1)]
    outputs = np.stack(states, axis=1).reshape(-1, 8) @ rng.normal(0, 0.6, (8, 3))
    return inputs.reshape(-1, 4), outputs + rng.normal(0, 0.1, outputs.shape)


def features(rng: np.random.Generator, count: int, width: int, classes: int) -> Data:
    """Sparse binary features, which are their class's with some of them missing or added."""
    prototypes, chosen = (
        rng.random((2 * classes, width)) < 0.3,
        rng.integers(2 * classes, size=count),
    )
    flips = rng.random((count, width)) < 0.1
    return 1.0 * (prototypes[chosen] ^ flips), chosen % classes


def _imprecise() -> FunctionLike:
    return [Clamp(), ReducePrecision(precision=16), GaussianNoise(std=0.02)]


def task_of(network: Perceptron, data: Data, cut: int | None = None) -> Task:
    """The data after a cut is for validation: by default, its last fifth."""
    inputs, targets = data
    cut = cut or len(inputs) * 4 // 5
    return network.task((inputs[:cut], targets[:cut]), (inputs[cut:], targets[cut:]))


def small_tasks() -> list[Task]:
    """Four tasks of a few milliseconds, which differ in data, network, noise and length.

    So does the size of their gradients, or rules would rely on it and diverge elsewhere.
    """
    rng = np.random.default_rng(0)
    return [
        task_of(
            Perceptron("regression", [16, 16], Tanh, 300, is_summed=True),
            teacher(rng, 1280, [7, 12, 4]),
        ),
        task_of(Perceptron("clusters", [32], ReLU, 300), clusters(rng, 2560, 23, 8)),
        task_of(Perceptron("autoencoder", [16, 8, 16], ReLU, 400), subspace(rng, 1280, 15)),
        task_of(
            Perceptron("noisy clusters", [16], Tanh, 500, 8, _imprecise),
            clusters(rng, 2560, 15, 6),
        ),
    ]


def scheduled_tasks() -> list[Task]:
    """Eight tasks with cosine decay, for the search on islands.

    Beside what differs in ``small_tasks``, some have biases, a convolution, a recurrent layer, or
    so little data that a rule must not fit it too closely.
    """
    rng, network = np.random.default_rng(2), functools.partial(Perceptron, schedule="cosine")
    return [
        task_of(
            network("regression", [16, 16], Tanh, 192, is_summed=True),
            teacher(rng, 1280, [7, 12, 4]),
        ),
        task_of(network("few clusters", [32], ReLU, 320), clusters(rng, 2176, 23, 8), 640),
        task_of(network("autoencoder", [16, 6, 16], Tanh, 384), subspace(rng, 1280, 15)),
        task_of(
            network("noisy clusters", [16], Tanh, 512, 8, _imprecise), clusters(rng, 3840, 15, 6)
        ),
        task_of(network("echoes", [16], Tanh, 320, 12, is_recurrent=True), echoes(rng, 200, 12)),
        task_of(network("features", [16], Logistic, 640, 4), features(rng, 2048, 31, 8), 768),
        task_of(
            network("motifs", [8], ReLU, 256, has_biases=True, image=(1, 8, 8)),
            motifs(rng, 2560, 8, 6),
        ),
        task_of(network("waves", [32, 32], ReLU, 448, 32, has_biases=True), waves(rng, 2560)),
    ]


def larger_tasks(schedule: str | None = None) -> list[Task]:
    """A funnel for the smaller tasks: wider networks, other data and more steps."""
    rng, network = np.random.default_rng(1), functools.partial(Perceptron, schedule=schedule)
    return [
        task_of(network("wide clusters", [64], ReLU, 600, 32), clusters(rng, 5120, 63, 10)),
        task_of(network("wide autoencoder", [48, 12, 48], Tanh, 800), subspace(rng, 2560, 47)),
        task_of(network("deep regression", [48] * 3, ReLU, 1000), teacher(rng, 5120, [15, 24, 8])),
    ]
