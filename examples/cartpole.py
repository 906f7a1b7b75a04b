"""Evolve a controller that balances a pole on a cart.

The environment is NumPy code, so the episodes of all members run as one native program. It has the
equations and constants of Gymnasium's CartPole-v1.
"""

import argparse

import numpy as np

import ranvier as rv
from ranvier.particles import PGPE, Environment, Episodes, Population


class CartPole(Environment):
    """The state is the cart's place and speed, and the pole's angle and spin."""

    max_steps = 500
    gravity, cart_mass, pole_mass, half_length, force, time_step = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02

    def reset(self, random):
        return random.uniform(-0.05, 0.05, size=4)

    def step(self, state, action, random):
        _, speed, angle, spin = state
        mass, sine, cosine = self.cart_mass + self.pole_mass, np.sin(angle), np.cos(angle)
        share = self.pole_mass / mass
        push = np.where(action[0] > 0, self.force / mass, -self.force / mass)
        drive = push + share * self.half_length * spin**2 * sine
        inertia = self.half_length * (4 / 3 - share * cosine**2)
        turning = (self.gravity * sine - cosine * drive) / inertia
        moving = drive - share * self.half_length * turning * cosine
        state = state + self.time_step * np.stack([speed, moving, spin, turning])
        return state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > np.radians(12))


def controller():
    senses = rv.TransferMechanism(input_shapes=4, name="senses")
    hidden = rv.TransferMechanism(input_shapes=8, function=rv.Tanh, name="hidden")
    push = rv.TransferMechanism(input_shapes=1, name="push")
    pathway = [senses, rv.XavierMatrix(), hidden, rv.XavierMatrix(), push]
    return rv.AutodiffComposition(pathway, seed=0)


def main(size=64, generations=20, path=None):
    search = PGPE(Population(controller(), size, seed=0))
    result = search.minimize(Episodes(CartPole(), episodes=4, seed=0), generations)

    steps = Episodes(CartPole(), episodes=100, seed=1).lengths(Population.of([result.best]))
    steps = steps.numpy().mean()
    print(f"The pole stays up for {steps:.0f} of 500 steps, on average over 100 new episodes")
    if path:
        from matplotlib import pyplot

        axes = result.plot()
        axes.set(ylabel="minus the mean return", title="CartPole by PGPE")
        axes.figure.savefig(path, dpi=150)
        pyplot.close(axes.figure)
    return steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="where to save a picture")
    main(path=parser.parse_args().path)
