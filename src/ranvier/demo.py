"""The demonstration: train on digits that it draws itself, and say how well and how fast."""

import time
from pathlib import Path

import numpy as np

from ranvier.composition import AutodiffComposition
from ranvier.functions.losses import Loss
from ranvier.functions.transfer import ReLU, SoftMax
from ranvier.graph.matrices import KaimingMatrix, XavierMatrix
from ranvier.graph.transfer import TransferMechanism
from ranvier.ir import Array

_HIDDEN, _MINIBATCH = 64, 16
# Each digit is one stroke, through points "xy" of a grid that is 5 wide and 7 high.
_STROKES = (
    "20 01 05 26 45 41 20",
    "11 20 26",
    "01 20 41 42 06 46",
    "00 30 41 23 44 36 06",
    "36 30 04 44",
    "40 00 03 33 45 26 06",
    "30 12 05 26 45 33 04",
    "00 40 16",
    "20 01 45 26 05 41 20",
    "42 13 01 20 41 44 26",
)


def _draw_digits(count: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Flat images of 8 by 8 pixels, and their labels. Each is bent, slanted, moved and speckled."""
    pixels = np.indices((8, 8))[::-1].reshape(2, -1).T - 3.5
    images, labels = [], np.arange(count) % 10
    for label in labels:
        corners = np.array([[*map(int, point)] for point in _STROKES[label].split()]) - (2, 3)
        corners = corners + generator.normal(0, 0.2, corners.shape)
        corners = corners @ generator.normal(np.eye(2), 0.1) + generator.normal(0, 0.35, 2)
        points = np.linspace(corners[:-1], corners[1:], 12).reshape(-1, 1, 2)
        squared_distances = np.square(points - pixels).sum(axis=2).min(axis=0)
        images.append(np.exp(-2 * squared_distances) + generator.normal(0, 0.1, len(pixels)))
    return np.array(images), labels


def train_on_digits(epochs: int, plot: Path) -> None:
    """Train, print the accuracy on validation digits and the speed, and save the losses' curves."""
    generator = np.random.default_rng(0)
    train_images, train_labels = _draw_digits(1350, generator)
    test_images, test_labels = _draw_digits(450, generator)

    pixels = TransferMechanism(input_shapes=64, name="pixels")
    hidden = TransferMechanism(input_shapes=_HIDDEN, function=ReLU, name="hidden")
    digit = TransferMechanism(input_shapes=10, function=SoftMax, name="digit")
    net = AutodiffComposition(
        [pixels, KaimingMatrix(), hidden, XavierMatrix(), digit],
        optimizer_type="adam",
        loss_spec=Loss.CROSS_ENTROPY,
        learning_rate=0.002,
        minibatch_size=_MINIBATCH,
        dtype="float32",
        seed=0,
        name="Digits",
    )
    data = {"inputs": {pixels: train_images}, "targets": {digit: train_labels}}

    def timed(epochs: int, context: str | None) -> float:
        start = time.perf_counter()
        net.learn(
            data,
            epochs=epochs,
            randomize_minibatches=True,
            validation=(test_images, test_labels),
            metrics=["accuracy"],
            context=context,
        )
        return time.perf_counter() - start

    compiling, training = timed(1, context="warm-up"), timed(epochs, context=None)
    steps, curves = len(net.torch_losses), net.curves
    accuracy, loss = curves["validation_accuracy"][-1], curves["validation_loss"][-1]
    curves.plot(plot)

    print(f"Data      {len(train_labels):,} synthetic digits of 8 by 8 pixels, distorted at random")
    print(f"Network   64-{_HIDDEN}-10, Adam, minibatches of {_MINIBATCH}, {net.dtype}")
    print(f"Compiled  in {compiling:.2f} s, for {net.last_execution_mode}")
    print(f"Trained   {steps:,} steps in {training:.3f} s, with a check after each epoch")
    print(
        f"Accuracy  {accuracy:.1%} on {len(test_labels)} validation digits, at a loss of {loss:.3f}"
    )
    print(f"Losses    {plot}")
