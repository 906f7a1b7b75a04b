"""Evolve a controller that balances Gymnasium's CartPole.

Each member of the population plays in an environment of its own, and one native call gives the
actions of all of them.
"""

import argparse

import numpy as np

import ranvier as rv
from ranvier import checks
from ranvier.particles import PGPE, Population

gymnasium = checks.optional_module("gymnasium", "The CartPole example")


def controller():
    senses = rv.TransferMechanism(input_shapes=4, name="senses")
    hidden = rv.TransferMechanism(input_shapes=8, function=rv.Tanh, name="hidden")
    push = rv.TransferMechanism(input_shapes=1, name="push")
    pathway = [senses, rv.XavierMatrix(), hidden, rv.XavierMatrix(), push]
    return rv.AutodiffComposition(pathway, seed=0)


def play(population, seed):
    """For how many steps, of at most 500, each member keeps its pole up."""
    games = gymnasium.make_vec("CartPole-v1", len(population), "vector_entry_point")
    observations, _ = games.reset(seed=seed)
    steps, is_playing = np.zeros(len(population)), np.ones(len(population), bool)
    while is_playing.any():
        actions = (population.respond(observations)[:, 0] > 0).long().numpy()
        observations, _, has_fallen, is_out_of_time, _ = games.step(actions)
        steps += is_playing
        is_playing &= ~(has_fallen | is_out_of_time)
    games.close()
    return steps


def main(size=64, generations=20, path=None):
    search = PGPE(Population(controller(), size, seed=0))
    result = search.minimize(
        lambda candidates: 500 - play(candidates, candidates.generation), generations
    )

    # One episode is a noisy test, so the best score was partly luck. The centre is the safer pick.
    steps = play(Population(search.center, 100, spread=0), seed=generations).mean()
    print(f"The pole stays up for {steps:.0f} of 500 steps, on average over 100 new episodes")
    if path:
        from matplotlib import pyplot

        axes = result.plot()
        axes.set(ylabel="steps short of 500", title="CartPole by PGPE")
        axes.figure.savefig(path, dpi=150)
        pyplot.close(axes.figure)
    return steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="where to save a picture")
    main(path=parser.parse_args().path)
