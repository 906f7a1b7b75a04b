"""Time a swarm's move beside Nytorch, PGPE beside EvoTorch, and CartPole's episodes beside JAX."""

import argparse
import logging
import runpy
import tracemalloc
import warnings
from pathlib import Path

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
CartPole = runpy.run_path(Path(__file__).parents[1] / "examples/cartpole.py")["CartPole"]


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


def pole_policies(size, dtype, are_good):
    """Policies of 4-8-1 tanh units: random ones, or small changes to one that lasts."""
    widths_and_functions = [(4, rv.Linear), (8, rv.Tanh), (1, rv.Linear)]
    nodes = [rv.TransferMechanism(input_shapes=n, function=f) for n, f in widths_and_functions]
    net = rv.AutodiffComposition(nodes, dtype=dtype, seed=0)
    population = particles.Population(net, size, seed=0).randn()
    if are_good:
        balancing = np.concatenate([np.repeat([0.1, 0.3, 2.0, 1.0], 8), np.ones(8)])
        population.weights = balancing + 0.02 * population.weights.numpy()
    return population


def jax_players(population, starts):
    """CartPole under jit, vmap and scan, in several layouts, of which the fastest is the peer."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    first, second = (w.numpy() for w in population.named_weights().values())
    first, second = (np.repeat(w, len(starts), axis=0) for w in (first, second[..., 0]))
    starts = np.tile(starts, (len(population), 1))

    def episode(first, second, start, unroll):
        def step(carry, _):
            (place, speed, angle, spin), is_up, total = carry
            # Written out, the products fuse with the rest. As dots they are batched, and slower.
            hidden = jnp.tanh(sum(x * row for x, row in zip(carry[0], first, strict=True)))
            action = sum(x * weight for x, weight in zip(hidden, second, strict=True))
            sine, cosine = jnp.sin(angle), jnp.cos(angle)
            drive = jnp.where(action > 0, 10 / 1.1, -10 / 1.1) + 0.05 / 1.1 * spin**2 * sine
            turning = (9.8 * sine - cosine * drive) / (0.5 * (4 / 3 - 0.1 / 1.1 * cosine**2))
            moving = drive - 0.05 / 1.1 * turning * cosine
            place, angle = place + 0.02 * speed, angle + 0.02 * spin
            state = place, speed + 0.02 * moving, angle, spin + 0.02 * turning
            stays_up = is_up & (abs(place) <= 2.4) & (abs(angle) <= float(np.radians(12)))
            return (state, stays_up, total + is_up), None

        carry = tuple(start), True, jnp.zeros((), start.dtype)
        return jax.lax.scan(step, carry, length=CartPole.max_steps, unroll=unroll)[0][2]

    def player(axis, unroll):
        arrays = [jnp.asarray(np.moveaxis(x, 0, axis)) for x in (first, second, starts)]
        play = jax.jit(jax.vmap(lambda *own: episode(*own, unroll), in_axes=axis))
        return lambda: np.asarray(play(*arrays))

    return {
        "JAX, episodes first": player(0, 1),
        "JAX, episodes last": player(-1, 1),
        "JAX, episodes last, unrolled": player(-1, 2),
    }


def pole_players(population, episodes, with_jax):
    """Each contender gives the returns of the same policies from the same starts."""
    fitness = particles.Episodes(CartPole(), episodes, seed=0)
    players = {"ranvier": lambda: fitness.returns(population).numpy().ravel()}
    if with_jax:
        member = population[0]
        starts = np.stack([fitness.replay(member, at).states[0] for at in range(episodes)])
        players |= jax_players(population, starts)
    ours = players["ranvier"]()
    for name, play in players.items():
        # Rounding can tip a push the other way, and so change a few episodes.
        if np.mean(play() == ours) < 0.95:
            raise SystemExit(f"{name} plays other episodes, so its time would mean nothing")
    return players, ours.mean()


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
    parser.add_argument("--peers", nargs="*", default=["nytorch", "evotorch", "jax"])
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

    for dtype in ("float32",) if options.smoke else ("float32", "float64"):
        for are_good in (False, True):
            population = pole_policies(size, dtype, are_good)
            players, steps = pole_players(population, 4, "jax" in options.peers)
            title = f"4 CartPole episodes for each of {size} policies of 4-8-1, {dtype}"
            race(f"{title}, which last {steps:.0f} of 500 steps on average", players)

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
