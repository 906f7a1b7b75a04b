"""The tasks on which searched rules are judged. No search or funnel sees them, or data like theirs.

Each has cosine decay. Three fifths of its data train, a fifth tunes the rate, and a fifth tests.
"""

import functools
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets

import ranvier as rv
from ranvier.functions import effects
from ranvier.search import suite

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import fashion_mnist


class HeldOut(NamedTuple):
    network: suite.Perceptron
    inputs: np.ndarray
    targets: np.ndarray

    def parts(self):
        """The data for training, for tuning and for the test."""
        order = np.random.default_rng(0).permutation(len(self.inputs))
        fifth, batch = len(order) // 5, self.network.minibatch_size
        rows = order[: 3 * fifth // batch * batch], order[3 * fifth : 4 * fifth], order[-fifth:]
        return [(self.inputs[part], self.targets[part]) for part in rows]

    def tasks(self):
        """The task that is scored on the data for tuning, and the one for the test."""
        training, *scored = self.parts()
        return [self.network.task(training, data) for data in scored]


def analog_weights():
    return [effects.Clamp(), effects.ReducePrecision(precision=8), effects.GaussianNoise(std=0.05)]


def standardised(table):
    table = table.reshape(len(table), -1)
    return (table - table.mean(0)) / table.std(0)


def digits():
    images, labels = datasets.load_digits(return_X_y=True)
    return images / 16, labels


def photo_patches():
    photo = datasets.load_sample_image("china.jpg").mean(axis=2)[:426, :636] / 255
    patches = photo.reshape(71, 6, 106, 6).swapaxes(1, 2).reshape(-1, 36)
    patches = (patches - patches.mean()) / patches.std()
    return patches, patches


def robot_arm(count=4000, joints=5):
    """The angles of a planar arm's joints, and where its hand is, measured with noise."""
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1, 1, (count, joints))
    hand = np.exp(1.2j * angles.cumsum(axis=1)) @ np.linspace(1, 0.4, joints)
    places = np.column_stack([hand.real, hand.imag])
    return angles, standardised(places) + rng.normal(0, 0.03, places.shape)


def garments(count=10_000):
    """Fashion-MNIST at half its resolution."""
    images, labels = (array[:count] for array in fashion_mnist.load()[:2])
    return images.reshape(count, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(count, -1), labels


def held_out_tasks():
    """Each task in turn, so that only the data that is needed is loaded."""
    network = functools.partial(suite.Perceptron, schedule="cosine")
    yield HeldOut(network("Digits", [64], rv.ReLU, 400), *digits())
    yield HeldOut(network("Noisy digits", [32], rv.Tanh, 600, 16, analog_weights), *digits())
    yield HeldOut(network("Robot arm", [32, 32], rv.ReLU, 1000, 32), *robot_arm())
    yield HeldOut(network("Photo autoencoder", [32, 12, 32], rv.Tanh, 800), *photo_patches())
    convolution = network("Garments", [4], rv.ReLU, 600, 32, has_biases=True, image=(1, 14, 14))
    yield HeldOut(convolution, *garments())


def spirals(count=2000):
    rng = np.random.default_rng(0)
    angles, arms = rng.uniform(0, 3 * np.pi, count), rng.integers(3, size=count)
    points = angles * np.exp(1j * (angles + 2.09 * arms)) / 5
    return np.column_stack([points.real, points.imag]) + rng.normal(0, 0.12, (count, 2)), arms


def further_tasks():
    """Tasks that were chosen after the searches, to differ more from theirs."""
    network = functools.partial(suite.Perceptron, schedule="cosine", has_biases=True)

    def labelled(perceptron, data):
        return HeldOut(perceptron, standardised(data[0]), data[1])

    def regression(perceptron, data):
        return HeldOut(perceptron, *map(standardised, data))

    cancer = datasets.load_breast_cancer(return_X_y=True)
    yield labelled(network("Breast cancer", [16], rv.Tanh, 300), cancer)
    diabetes = datasets.load_diabetes(return_X_y=True)
    yield regression(network("Diabetes", [16], rv.ReLU, 300), diabetes)
    first = datasets.make_friedman1(4000, noise=0.3, random_state=0)
    yield regression(network("Friedman #1", [32, 32], rv.Tanh, 2000, 32), first)
    third = datasets.make_friedman3(3000, noise=0.02, random_state=0)
    yield regression(network("Friedman #3", [24], rv.Logistic, 1000, 8), third)
    yield HeldOut(network("Spirals", [24, 24], rv.ReLU, 1000, 32), *spirals())
    images = digits()[0]
    yield HeldOut(network("Digit autoencoder", [16], rv.Logistic, 600, 32), images, images)
    blobs = datasets.make_classification(4000, 20, n_informative=10, n_classes=4, random_state=0)
    yield labelled(network("Four classes", [32], rv.ReLU, 500, 32), blobs)
    linear = datasets.make_regression(
        1000, 20, n_targets=3, effective_rank=8, noise=0.5, random_state=0
    )
    yield regression(network("Linear", [], rv.Linear, 200), linear)
