"""A Kohonen map lays scikit-learn's handwritten digits out on a grid, with no labels."""

import argparse

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

import ranvier as rv
from ranvier import rules

SIDE = 10


def main(plot="self_organising_map.png", epochs=12):
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    pixels = rv.TransferMechanism(input_shapes=64, name="pixels")
    grid = rv.TransferMechanism(input_shapes=SIDE**2, name="map")
    rule = rules.kohonen(0.4, radius=4, map_width=SIDE, half_life=epochs * len(images) / 3)
    link = rv.MappingProjection(matrix=rv.RandomMatrix(0.3, 0.2), learning_rule=rule)
    net = rv.Composition([pixels, link, grid], seed=0)
    net.learn({pixels: images}, epochs=epochs, randomize_minibatches=True)

    prototypes = link.matrix.base.T
    distances = np.linalg.norm(images[:, None] - prototypes, axis=2)
    best, second = distances.argsort(axis=1)[:, :2].T
    votes = np.zeros((SIDE**2, 10))
    np.add.at(votes, (best, labels), 1)
    purity = votes.max(axis=1).sum() / len(labels)
    apart = np.abs(np.subtract(divmod(best, SIDE), divmod(second, SIDE))).max(axis=0)
    ordered = (apart == 1).mean()
    print(f"{purity:.1%} of digits land on a unit whose commonest digit is the same")
    print(f"For {ordered:.1%}, the two closest units are neighbours on the map")

    figure, ax = pyplot.subplots(figsize=(6, 6), layout="constrained")
    tiles = np.pad(prototypes.reshape(SIDE, SIDE, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    ax.imshow(np.block([list(row) for row in tiles]), cmap="Greys")
    ax.set(xticks=[], yticks=[], title="The weights of each unit")
    figure.savefig(plot, dpi=120)
    pyplot.close(figure)
    return purity, ordered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="self_organising_map.png")
    main(**vars(parser.parse_args()))
