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
    """Train, print the accuracy on validation digits and the speed, and save the losses' curves."""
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

    print(f"Network   64-{_HIDDEN}-10, Adam, minibatches of {_MINIBATCH}, {net.dtype}")
    print(f"Compiled  in {compiling:.2f} s, for {net.last_execution_mode}")
    print(f"Trained   {steps:,} steps in {training:.3f} s, with a check after each epoch")
    print(
        f"Accuracy  {accuracy:.1%} on {len(test_labels)} validation digits, at a loss of {loss:.3f}"
    )
    print(f"Losses    {plot}")
