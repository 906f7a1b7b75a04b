"""Search for a rule that suits a noisy crossbar, and set it beside SGD and Tiki-Taka.

The devices have soft bounds and coarse, uneven steps, and are read through noise both ways. SGD and
Tiki-Taka pulse them directly. Every other rule works on the digital gradient, and its steps become
pulses through a ``MixedPrecisionCompound``. The search sees only made-up data. On the held-out
tasks every contender has cosine decay and a rate that is tuned on three seeds of its own.
"""

import argparse
import functools
import itertools
from pathlib import Path

import harness  # isort: skip

import numpy as np
from discovery import TUNING_SEEDS, compete, print_table
from held_out import HeldOut, digits, photo_patches

import ranvier as rv
from ranvier import analog, rules, search
from ranvier.errors import DivergenceError
from ranvier.search import suite, tuning

DEVICE = analog.SoftBoundsDevice(dw_min=0.02, w_min=-1, w_max=1, up_down_dtod=0.1)
MIXED = analog.Crossbar(analog.MixedPrecisionCompound(DEVICE))
network = functools.partial(suite.Perceptron, schedule="cosine", crossbar=MIXED)


def tiki_taka(fast_lr, transfer_lr):
    compound = analog.TransferCompound(
        [DEVICE] * 2, fast_lr=fast_lr, transfer_lr=transfer_lr, units_in_mbatch=False
    )
    return analog.Crossbar(compound)


def search_tasks():
    rng = np.random.default_rng(3)
    return [
        suite.task_of(network("clusters", [16], rv.Tanh, 300, 8), suite.clusters(rng, 2560, 15, 6)),
        suite.task_of(
            network("regression", [16], rv.Tanh, 300, 8), suite.teacher(rng, 1280, [15, 8, 6])
        ),
    ]


def pulsed_loss(held_out, crossbar, scored, seed, rate):
    """The loss after gradient descent by pulses, on the data for tuning (1) or for the test (2)."""
    perceptron, parts = held_out.network._replace(crossbar=crossbar), held_out.parts()
    net, options = perceptron.composition(parts[0], seed), perceptron.options
    try:
        net.learn(*perceptron.fed(parts[0]), learning_rate=rate, **options)
    except DivergenceError:
        return np.inf
    return net.score(*perceptron.fed(parts[scored]))["loss"]


def pulsed(held_out, crossbars, seeds):
    """The test losses on the best of some crossbars, at its best rate."""

    def tuned(crossbar):
        @functools.cache
        def loss_at(rate):
            losses = [pulsed_loss(held_out, crossbar, 1, seed, rate) for seed in TUNING_SEEDS]
            return np.exp(np.log(losses).mean())

        return tuning.scan(loss_at, 0.03), crossbar

    best, crossbar = min(map(tuned, crossbars), key=lambda pair: pair[0].loss)
    return np.log([pulsed_loss(held_out, crossbar, 2, seed, best.rate) for seed in range(seeds)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, default="crossbar_rule.json")
    options = parser.parse_args()
    harness.use_cores(2)
    result = search.evolve(search_tasks(), options.evaluations)
    result.best.save(options.output)
    print(result, end="\n\n", flush=True)

    hand_made = {
        "SGD": rules.sgd(0.03),
        "AdamW": rules.adamw(),
        "Muon": rules.muon(),
        "SOAP": rules.soap(),
    }
    digital = {
        f"Mixed precision, {name}": rule
        for name, rule in (hand_made | {"searched": result.best}).items()
    }
    transfers = [tiki_taka(*rates) for rates in itertools.product((1, 4), (0.25, 1))]
    outcomes = {}
    for task in (
        HeldOut(network("Digits", [32], rv.Tanh, 1200, 8), *digits()),
        HeldOut(network("Photo autoencoder", [12], rv.Tanh, 1200, 8), *photo_patches()),
    ):
        outcomes[task.network.name] = {
            "Pulsed SGD": pulsed(task, [analog.Crossbar(DEVICE)], options.seeds),
            "Tiki-Taka": pulsed(task, transfers, options.seeds),
            **compete(task, digital, options.seeds),
        }
    names = next(iter(outcomes.values()))
    print_table(
        "Test loss", outcomes, {name: [task[name] for task in outcomes.values()] for name in names}
    )


if __name__ == "__main__":
    main()
