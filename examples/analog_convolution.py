"""Accuracy against bit precision and noise, in one sweep of a convolutional network.

This is the kind of experiment that AnalogVNN was made for: signals and
weights are clamped, rounded and noisy, in training and in the test alike.
"""

import argparse
from pathlib import Path

import fashion_mnist
import numpy as np
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import analog

BITS, NOISES = (2, 3, 4, 6), (0.0, 0.02, 0.05, 0.1, 0.2)


class Hardware:
    """Makes the effects for each place, and collects their parameters so that all move together."""

    def __init__(self):
        self.precisions, self.noises = [], []

    def effects(self):
        rounding = analog.StochasticReducePrecision(precision=4).as_function()
        noise = analog.GaussianNoise(std=0.1, precision=4).as_function()
        self.precisions.append(rounding.precision)
        self.noises.append(noise.std)
        return [analog.Clamp(), rounding, noise]


def network(chip):
    def stage(name, channels, side):
        function = [rv.ReLU(), rv.MaxPool((channels, side, side), 2), *chip.effects()]
        return [
            rv.ConvolutionProjection(
                image=(1, 28, 28) if name == "edges" else None,
                filters=channels,
                kernel_size=5,
                transformation=chip.effects(),
            ),
            rv.TransferMechanism(input_shapes=channels * side**2, function=function, name=name),
        ]

    pathway = [
        rv.TransferMechanism(input_shapes=28 * 28, function=chip.effects(), name="pixels"),
        *stage("edges", 8, 24),
        *stage("parts", 16, 8),
        rv.MappingProjection(matrix=rv.XavierMatrix(), bias=True, transformation=chip.effects()),
        rv.TransferMechanism(input_shapes=10, function=rv.SoftMax, name="garment"),
    ]
    options = {"optimizer_type": "adam", "loss_spec": rv.Loss.CROSS_ENTROPY, "dtype": "float32"}
    return rv.AutodiffComposition(pathway, learning_rate=0.01, minibatch_size=32, seed=0, **options)


def plot(accuracies, bits, noises, path):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for count, row in zip(bits, accuracies, strict=True):
        axes.plot(noises, 100 * row, marker="o", label=f"{count} bits")
    axes.set(xlabel="standard deviation of the noise", ylabel="test accuracy on Fashion-MNIST (%)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main(output, folder=fashion_mnist.DEFAULT_FOLDER, images=60_000, bits=BITS, noises=NOISES):
    train_images, train_labels, test_images, test_labels = fashion_mnist.load(folder)
    chip = Hardware()
    net = network(chip)
    runs = net.sweep(
        train_images[:images],
        train_labels[:images],
        # A precision counts the levels from 0 to 1, and the sign takes one bit.
        parameters={(*chip.precisions,): [2 ** (n - 1) for n in bits], (*chip.noises,): noises},
        schedule="cosine",
        validation=(test_images[:images], test_labels[:images]),
        metrics=["accuracy"],
    )
    accuracies = np.reshape(runs.curves["validation_accuracy"][:, -1], (len(bits), len(noises)))
    print("bits " + "".join(f"{noise:8}" for noise in noises))
    for count, row in zip(bits, accuracies, strict=True):
        print(f"{count:4} " + "".join(f"{accuracy:8.1%}" for accuracy in row))
    plot(accuracies, bits, noises, output)
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("analog_convolution.png"))
    parser.add_argument("--folder", type=Path, default=fashion_mnist.DEFAULT_FOLDER)
    parser.add_argument("--images", type=int, default=60_000)
    main(**vars(parser.parse_args()))
