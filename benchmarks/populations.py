"""Time a swarm's move beside Nytorch and a PGPE generation beside EvoTorch, then ten times more."""

import argparse
import logging
import tracemalloc
import warnings

import harness
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import ranvier as rv
from ranvier import particles

INERTIA, PULL = 0.7298, 1.49618
SIGMA = 0.1


def layers():
    return nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))


def composition():
    """The same network, with bias nodes in place of the layers' biases."""
    example = torch.zeros(1, 64)
    return rv.from_torch(layers(), example, loss_spec=rv.Loss.CROSS_ENTROPY)


def digits(count):
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images[:count] / 16).float(), torch.tensor(labels[:count])


def moved(place, speed, own_best, best, shares):
    """One move, in operators that particles, products and populations all have."""
    speed = INERTIA * speed + shares[0] * (own_best - place) + shares[1] * (best - place)
    return place + speed, speed


def operator_mover(start):
    """A move of a whole population by its operators. It gives the new weights."""
    state, random = [start, 0 * start], np.random.default_rng(0)

    def move():
        state[:] = moved(*state, start, start[:1], PULL * random.random(2))
        return state[0].weights

    return move


def nytorch_mover(start, as_products):
    """The same move, with two random numbers in all: the least work that a swarm can do."""
    import nytorch

    class Particle(nytorch.NytoModule):
        def __init__(self, body):
            super().__init__()
            self.body = body

    founder = Particle(layers())
    bests = [founder.clone_from(Particle(member)) for member in start]
    bests = [best.product() for best in bests] if as_products else bests
    states, random = [(best, 0 * best) for best in bests], np.random.default_rng(0)

    def move():
        shares = (PULL * random.random(2)).tolist()
        states[:] = [moved(*s, own, bests[0], shares) for s, own in zip(states, bests, strict=True)]

    reference = operator_mover(start)
    for _ in range(2):
        move()
        wanted = reference()
    modules = [place.module() if as_products else place for place, _ in states]
    found = torch.stack([nn.utils.parameters_to_vector(m.parameters()).detach() for m in modules])
    harness.require_close("Nytorch's move", [found], [wanted], 1e-5)
    return move


def swarm_mover(start):
    """A whole ask and tell, which draws two random numbers for every weight and keeps the bests."""
    search, random = particles.ParticleSwarm(start), np.random.default_rng(0)

    def move():
        search.ask()
        search.tell(random.random(len(start)))

    return move


def pgpe_stepper(net, size, images, labels):
    if isinstance(net, nn.Module):
        fitness = particles.Supervised(images, labels, cross_entropy)
    else:
        fitness = particles.Supervised(images.numpy(), np.eye(10)[labels])
    search = particles.PGPE(particles.Population(net, size, spread=SIGMA, seed=0))

    first = search.ask()[:2]
    modules = [m if isinstance(m, nn.Module) else m.to_torch() for m in first]
    wanted = [cross_entropy(m(images).reshape(-1, 10), labels).item() for m in modules]
    harness.require_close("ranvier's losses", [fitness(first)], [wanted], 1e-5)
    return lambda: search.tell(fitness(search.ask()))


def evotorch_stepper(size, images, labels):
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import SupervisedNE

    logging.getLogger("evotorch").setLevel(logging.ERROR)

    class Problem(SupervisedNE):
        def get_minibatch(self):
            return images, labels  # A DataLoader would collate them again in each generation.

    problem = Problem(
        torch.utils.data.TensorDataset(images, labels),
        layers,
        cross_entropy,
        minibatch_size=len(images),
        common_minibatch=True,
    )
    ours, theirs = particles.Population(layers(), 4, seed=0), problem.generate_batch(4)
    theirs.set_values(ours.weights)
    problem.evaluate(theirs)
    wanted = ours.losses(images, labels, cross_entropy)
    harness.require_close("EvoTorch's losses", [theirs.evals[:, 0]], [wanted], 1e-5)
    rates = {"center_learning_rate": 0.01, "stdev_learning_rate": 0.1}
    return PGPE(problem, popsize=size, stdev_init=SIGMA, **rates).step


def peak_bytes(make):
    """The most that NumPy holds while a search is built and takes two steps."""
    tracemalloc.start()
    step = make()
    step()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["nytorch", "evotorch"])
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check the script")
    options = parser.parse_args()
    size, patterns, rounds, calls = (8, 16, 1, 1) if options.smoke else (256, 256, 7, 5)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = digits(patterns)

    def race(title, steps, subject="ranvier"):
        repeated = {
            name: (lambda step=step: [step() for _ in range(calls)], calls)
            for name, step in steps.items()
        }
        harness.report(title, harness.race(repeated, rounds), subject)

    def start(count):
        return particles.Population(layers(), count, spread=SIGMA, seed=0)

    moves = {"ranvier": swarm_mover(start(size)), "ranvier, operators": operator_mover(start(size))}
    if "nytorch" in options.peers:
        moves["Nytorch, products"] = nytorch_mover(start(size), as_products=True)
        moves["Nytorch, modules"] = nytorch_mover(start(size), as_products=False)
    race(f"One swarm move of {size} networks of 64-32-10, float32", moves)

    generations = {
        "ranvier": pgpe_stepper(composition(), size, *data),
        "ranvier, torch module": pgpe_stepper(layers(), size, *data),
    }
    if "evotorch" in options.peers:
        generations["EvoTorch SupervisedNE"] = evotorch_stepper(size, *data)
    race(f"One PGPE generation of {size} such networks on {patterns} digits", generations)

    for title, make in {
        "A swarm move": lambda count: swarm_mover(start(count)),
        "A PGPE generation": lambda count: pgpe_stepper(composition(), count, *data),
    }.items():
        steps = {f"{count} members": make(count) for count in (size, 10 * size)}
        race(f"{title}, at ten times the population", steps, f"{size} members")
        small, large = (peak_bytes(lambda n=n, make=make: make(n)) for n in (size, 10 * size))
        print(
            f"  peak memory: {small / 2**20:.1f} and {large / 2**20:.1f} MiB, {large / small:.2f} x"
        )


if __name__ == "__main__":
    main()
