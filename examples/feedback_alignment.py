"""Feedback alignment (Lillicrap et al., 2016) beside backpropagation, on scikit-learn's digits.

The error goes back through a fixed random matrix, and the forward weights come to agree with it.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ranvier as rv

HIDDEN = 64
FEEDBACK = np.random.default_rng(0).normal(0, HIDDEN**-0.5, (HIDDEN, 10))
WAYS = {
    "backpropagation": {},
    "feedback alignment": {"backward_matrix": FEEDBACK},
    "no feedback": {"backward_matrix": np.zeros_like(FEEDBACK)},
}


def degrees_between(first, second):
    cosine = np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)
    return np.degrees(np.arccos(cosine))


def course(options, data, epochs):
    """Before each epoch and after the last: the test accuracy, and the angle to the feedback."""
    train_images, test_images, train_labels, test_labels = data
    pixels = rv.TransferMechanism(input_shapes=64, name="pixels")
    hidden = rv.TransferMechanism(input_shapes=HIDDEN, function=rv.Tanh, name="hidden")
    digit = rv.TransferMechanism(input_shapes=10, function=rv.SoftMax, name="digit")
    readout = rv.MappingProjection(matrix=rv.XavierMatrix(), **options)
    net = rv.AutodiffComposition(
        [pixels, rv.XavierMatrix(), hidden, readout, digit],
        loss_spec=rv.Loss.CROSS_ENTROPY,
        learning_rate=0.1,
        minibatch_size=16,
        seed=0,
    )
    accuracies, angles = [], []
    for epoch in range(epochs + 1):
        if epoch:
            net.learn(inputs=train_images, targets=train_labels, randomize_minibatches=True)
        net.run({pixels: test_images})
        guesses = net.results[-len(test_labels) :, 0].argmax(axis=1)
        accuracies.append((guesses == test_labels).mean())
        angles.append(degrees_between(readout.matrix.base, FEEDBACK))
    return np.array(accuracies), np.array(angles)


def plot(courses, path):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, (accuracies, angles) in courses.items():
        left.plot(range(1, len(accuracies)), 100 * accuracies[1:], label=name)
        right.plot(angles)
    left.set(xlabel="epoch", ylabel="test accuracy on digits (%)")
    right.set(xlabel="epoch", ylabel="readout weights to feedback matrix (degrees)")
    left.legend(frameon=False)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main(output, epochs=30):
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images / 16, labels, random_state=0, stratify=labels)
    courses = {name: course(options, data, epochs) for name, options in WAYS.items()}
    for name, (accuracies, angles) in courses.items():
        print(f"{name:20}{accuracies[-1]:7.1%}, {angles[-1]:.0f} degrees from the feedback matrix")
    plot(courses, output)
    return courses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("feedback_alignment.png"))
    parser.add_argument("--epochs", type=int, default=30)
    main(**vars(parser.parse_args()))
