"""A convolutional network that classifies Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import argparse
import math
from pathlib import Path

import fashion_mnist

import ranvier as rv


def pooled(name, image):
    function = [rv.ReLU(), rv.MaxPool(image, kernel_size=2)]
    return rv.TransferMechanism(input_shapes=math.prod(image), function=function, name=name)


def network(channels=(16, 32), hidden=128):
    first, second = channels
    pathway = [
        rv.TransferMechanism(input_shapes=28 * 28, name="pixels"),
        rv.ConvolutionProjection(image=(1, 28, 28), filters=first, kernel_size=3, padding="same"),
        pooled("edges", (first, 28, 28)),
        rv.ConvolutionProjection(filters=second, kernel_size=3, padding="same"),
        pooled("parts", (second, 14, 14)),
        rv.MappingProjection(matrix=rv.KaimingMatrix(), bias=True),
        rv.TransferMechanism(input_shapes=hidden, function=rv.ReLU, name="hidden"),
        rv.MappingProjection(matrix=rv.XavierMatrix(), bias=True),
        rv.TransferMechanism(input_shapes=10, function=rv.SoftMax, name="garment"),
    ]
    return rv.AutodiffComposition(
        pathway,
        optimizer_type="adam",
        learning_rate=0.003,
        loss_spec=rv.Loss.CROSS_ENTROPY,
        minibatch_size=32,
        dtype="float32",
        seed=0,
    )


def main(folder=fashion_mnist.DEFAULT_FOLDER, epochs=4, images=60_000):
    train_images, train_labels, *test = fashion_mnist.load(folder)
    net, training = network(), (train_images[:images], train_labels[:images])
    net.learn(*training, epochs=epochs, schedule="cosine", randomize_minibatches=True)
    accuracy = net.score(*test, metrics=["accuracy"])["accuracy"]
    print(f"Test accuracy after {epochs} epochs: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=fashion_mnist.DEFAULT_FOLDER)
    parser.add_argument("--epochs", type=int, default=4)
    main(**vars(parser.parse_args()))
