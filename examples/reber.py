"""An Elman network learns to predict the next letter of strings from Reber's grammar (1967)."""

import argparse

import numpy as np
from matplotlib import pyplot

import ranvier as rv

LETTERS = "BTSXPVE"
# From each state, the letters that may come next and the states that they lead to.
GRAMMAR = [
    {"B": 1},
    {"T": 2, "P": 3},
    {"S": 2, "X": 4},
    {"T": 3, "V": 5},
    {"X": 3, "S": 6},
    {"P": 4, "V": 6},
    {"E": 0},
]


def strings(count, rng):
    """Strings end to end: each letter, the one after it, and all that the grammar allowed there."""
    letters, allowed, state = [], [], 0
    while count:
        letter = rng.choice(list(GRAMMAR[state]))
        state = GRAMMAR[state][letter]
        letters.append(LETTERS.index(letter))
        allowed.append([option in GRAMMAR[state] for option in LETTERS])
        count -= state == 0
    return np.array(letters), np.roll(letters, -1), np.array(allowed)


def main(plot="reber.png", epochs=30):
    rng = np.random.default_rng(0)
    letter = rv.TransferMechanism(input_shapes=7, name="letter")
    context = rv.RecurrentTransferMechanism(
        input_shapes=12, function=rv.Tanh, matrix=rv.XavierMatrix(), name="context"
    )
    guess = rv.TransferMechanism(input_shapes=7, function=rv.SoftMax, name="guess")
    net = rv.AutodiffComposition(
        [letter, rv.XavierMatrix(), context, rv.XavierMatrix(), guess],
        optimizer_type="adam",
        loss_spec=rv.Loss.CROSS_ENTROPY,
        learning_rate=0.003,
        seed=0,
        name="Reber grammar",
    )
    seen, following, _ = strings(500, rng)
    net.learn(
        inputs={letter: np.eye(7)[seen]},
        targets={guess: following},
        sequence_starts=seen == 0,
        epochs=epochs,
        minibatch_size=20,
        randomize_minibatches=True,
    )

    seen, _, allowed = strings(200, rng)
    net.run({letter: np.eye(7)[seen]}, sequence_starts=seen == 0)
    guesses = net.results[-len(seen) :, 0]
    exact = ((guesses > 0.2) == allowed).all(axis=1).mean()
    print(f"It expects exactly the letters that may follow after {exact:.1%} of new letters")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 3.5), layout="constrained")
    net.plot_losses(ax=left)
    figure.colorbar(right.imshow(guesses[:20].T, vmin=0, vmax=1, cmap="Blues", aspect="auto"))
    right.set_xticks(range(20), [LETTERS[number] for number in seen[:20]])
    right.set_yticks(range(7), LETTERS)
    right.set(xlabel="letter seen", ylabel="letter expected next", title="Probabilities")
    figure.savefig(plot, dpi=120)
    pyplot.close(figure)
    return exact


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="reber.png")
    main(**vars(parser.parse_args()))
