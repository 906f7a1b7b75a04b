"""Classify Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), read from a folder of IDX files.

Debian's package dataset-fashion-mnist puts them in the default folder.
"""

import argparse
import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

import ranvier as rv

DEFAULT_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(folder, name):
    """An IDX file of bytes, gzipped or not."""
    paths = [path for path in (Path(folder, name), Path(folder, f"{name}.gz")) if path.is_file()]
    if not paths:
        raise SystemExit(f"{folder} has no {name}; give the folder with Fashion-MNIST's IDX files")
    try:
        data = paths[0].read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, rank = struct.unpack_from(">3sB", data)
        shape = struct.unpack_from(f">{rank}I", data, 4)
        if magic != b"\0\0\x08" or len(data) != 4 + 4 * rank + math.prod(shape):
            raise ValueError("its header does not fit its contents")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise SystemExit(f"{paths[0]} is not a whole IDX file of bytes: {error}") from None
    return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(shape)


def load(folder=DEFAULT_FOLDER):
    """Training images and labels, then test images and labels. Images are rows from 0 to 1."""
    arrays = []
    for part in ("train", "t10k"):
        images = read_idx(folder, f"{part}-images-idx3-ubyte")
        arrays.append(images.reshape(len(images), -1) / np.float32(255))
        arrays.append(read_idx(folder, f"{part}-labels-idx1-ubyte").astype(int))
    return tuple(arrays)


def main(folder=DEFAULT_FOLDER, epochs=8):
    train_images, train_labels, test_images, test_labels = load(folder)

    pixels = rv.TransferMechanism(input_shapes=784, name="pixels")
    hidden = rv.TransferMechanism(input_shapes=128, function=rv.ReLU, name="hidden")
    garment = rv.TransferMechanism(input_shapes=10, function=rv.SoftMax, name="garment")
    net = rv.AutodiffComposition(
        [pixels, rv.KaimingMatrix(), hidden, rv.XavierMatrix(), garment],
        optimizer_type="adam",
        loss_spec=rv.Loss.CROSS_ENTROPY,
        minibatch_size=64,
        dtype="float32",
        seed=0,
    )
    bias = rv.ProcessingMechanism(default_variable=[1], name="bias")
    net.add_node(bias, required_roles=rv.NodeRole.BIAS)
    for layer in (hidden, garment):
        net.add_projection(rv.ZEROS_MATRIX, bias, layer)

    data = {"inputs": {pixels: train_images}, "targets": {garment: train_labels}}
    for rate in np.linspace(0.002, 0, epochs, endpoint=False):
        net.learn(data, learning_rate=rate, randomize_minibatches=True)

    net.run({pixels: test_images})
    guesses = net.results[-len(test_labels) :, 0].argmax(axis=1)
    accuracy = (guesses == test_labels).mean()
    print(f"Test accuracy after {epochs} epochs: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--epochs", type=int, default=8)
    main(**vars(parser.parse_args()))
