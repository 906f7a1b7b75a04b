"""Time one large network on one core and on several, beside a JAX scan on the same several."""

import argparse
from functools import partial

import harness

# isort: split
import convolution
import numpy as np
from training import WORKLOADS, epochs_for, tuned_jax
from workloads import Workload, ranvier_trainer

import ranvier as rv


def on_threads(count, train, epochs):
    rv.set_num_threads(count)
    return train(epochs)


def contenders_of(make, steps, cores):
    """ranvier on many threads and on one, once they have given the same bits."""
    trainers = {"ranvier": partial(on_threads, cores, make())}
    trainers["ranvier, one thread"] = partial(on_threads, 1, make())
    shared, alone = (np.concatenate([*map(np.ravel, train(1))]) for train in trainers.values())
    harness.require_close(f"ranvier on {cores} threads", [shared], [alone], 0)
    epochs = epochs_for(trainers["ranvier"])
    return {name: (partial(train, epochs), epochs * steps) for name, train in trainers.items()}


def dense(work, cores, rounds):
    contenders = contenders_of(partial(ranvier_trainer, work), work.steps, cores)
    contenders |= tuned_jax(work, (1, 2))
    harness.report(f"{work}, {cores} cores: one step", harness.race(contenders, rounds))


def convolutional(work, cores, rounds):
    given = work, convolution.module_of(work), *convolution.data_of(work)
    make, peer = partial(convolution.ranvier_trainer, *given), convolution.jax_trainer(*given)
    harness.require_close("JAX", [peer(1)], [make()(1)], 2e-3)
    contenders, epochs = contenders_of(make, work.steps, cores), epochs_for(peer)
    contenders["JAX scan"] = partial(peer, epochs), epochs * work.steps
    title = f"{work.name}, batch {work.batch}, {cores} cores: one step"
    harness.report(title, harness.race(contenders, rounds))


def main():
    parts = {"adam": (dense, WORKLOADS[4]), "online": (dense, WORKLOADS[2])}
    parts |= {"lenet": (convolutional, convolution.WORKS[2])}
    parts |= {"convolution": (convolutional, convolution.WORKS[3])}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=[*parts])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it runs")
    options = parser.parse_args()
    harness.let_jax_use(options.cores)
    if options.smoke:
        dense(Workload((128, 96, 10), 64, "adam", "float32", patterns=128), options.cores, 1)
        convolutional(convolution.WORKS[0], options.cores, 1)
        return
    for time_it, work in map(parts.get, options.only):
        time_it(work, options.cores, 7)


if __name__ == "__main__":
    main()
