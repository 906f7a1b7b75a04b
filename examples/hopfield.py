"""A Hopfield network (1982) stores patterns by Hebb's rule, and restores corrupted ones."""

import argparse

import numpy as np
from matplotlib import pyplot

import ranvier as rv

SIDE = 16


def pictures():
    """Five patterns of -1 and 1."""
    y, x = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    shapes = [
        np.hypot(x, y) < 6.4,
        abs(abs(x) - abs(y)) < 2.5,
        (x // 4 + y // 4) % 2 == 0,
        y // 2 % 2 == 0,
        x + y / 3 > 0,
    ]
    return np.where(shapes, 1.0, -1.0).reshape(len(shapes), -1)


def main(plot="hopfield.png", corruption=0.25):
    patterns = pictures()
    cue = rv.TransferMechanism(input_shapes=SIDE**2, name="cue")
    units = rv.RecurrentTransferMechanism(
        input_shapes=SIDE**2,
        function=np.sign,
        matrix=rv.ZEROS_MATRIX,
        enable_learning=True,
        learning_rate=1 / SIDE**2,
        name="units",
    )
    net = rv.Composition([cue, units])
    # Each pattern is a sequence of its own, so the units show nothing but that pattern.
    net.learn({cue: patterns}, sequence_length=1)

    flipped = np.random.default_rng(0).random(patterns.shape) < corruption
    corrupted = np.where(flipped, -patterns, patterns)
    # The cue is shown on the first pass only. The units then settle by themselves.
    net.run(
        {cue: corrupted},
        sequence_length=1,
        runtime_params={cue: {rv.SLOPE: (0, rv.AfterPass(0))}},
        termination_processing={rv.TimeScale.TRIAL: rv.AfterNPasses(10)},
    )
    restored = net.results[-len(patterns) :, 0]
    before, after = ((shown == patterns).mean() for shown in (corrupted, restored))
    print(f"Units that are right: {before:.1%} in the cues, {after:.1%} after settling")

    figure, axes = pyplot.subplots(3, len(patterns), figsize=(8, 5), layout="constrained")
    rows = {"stored": patterns, "cue": corrupted, "restored": restored}
    for row, (label, images) in zip(axes, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for ax, image in zip(row, images, strict=True):
            ax.imshow(image.reshape(SIDE, SIDE), cmap="Greys")
            ax.set(xticks=[], yticks=[])
    figure.savefig(plot, dpi=120)
    pyplot.close(figure)
    return before, after


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="hopfield.png")
    main(**vars(parser.parse_args()))
