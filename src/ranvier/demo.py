"""The demonstration: train on scikit-learn's handwritten digits, and say how well and how fast."""

import time
from pathlib import Path

from ranvier import checks
from ranvier.composition import AutodiffComposition
from ranvier.functions.losses import Loss
from ranvier.functions.transfer import ReLU, SoftMax
from ranvier.graph.matrices import KaimingMatrix, XavierMatrix
from ranvier.graph.transfer import TransferMechanism

_HIDDEN, _MINIBATCH = 64, 16


def train_on_digits(epochs: int, plot: Path) -> None:
    """Train, print the accuracy on held-out digits and the measured speed, and save the losses."""
    datasets, selection = (
        checks.optional_module(f"sklearn.{name}", "The demo", "scikit-learn")
        for name in ("datasets", "model_selection")
    )
    images, labels = datasets.load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = selection.train_test_split(
        images / 16, labels, test_size=0.25, random_state=0, stratify=labels
    )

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
        name="Handwritten digits",
    )
    data = {"inputs": {pixels: train_images}, "targets": {digit: train_labels}}

    def timed(epochs: int, context: str | None) -> float:
        start = time.perf_counter()
        net.learn(data, epochs=epochs, randomize_minibatches=True, context=context)
        return time.perf_counter() - start

    compiling, training = timed(1, context="warm-up"), timed(epochs, context=None)
    steps = len(net.torch_losses)
    net.run({pixels: test_images})
    guesses = net.results[-len(test_labels) :, 0].argmax(axis=1)
    net.plot_losses(plot)

    print(f"Network   64-{_HIDDEN}-10, Adam, minibatches of {_MINIBATCH}, {net.dtype}")
    print(f"Compiled  in {compiling:.2f} s, for {net.last_execution_mode}")
    print(f"Trained   {steps:,} steps in {training:.3f} s: {1e6 * training / steps:.1f} us a step")
    print(f"Accuracy  {(guesses == test_labels).mean():.1%} on {len(test_labels)} held-out digits")
    print(f"Losses    {plot}")
