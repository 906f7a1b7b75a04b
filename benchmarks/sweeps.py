"""Time a sweep of many small networks beside JAX's vmap of scan, on two threads, and as it grows.

ranvier's time is that of whole warm calls: copying and lowering the network, drawing each member's
weights from its seed, training, and keeping every step's loss. JAX gets its weights ready made, and
records nothing.
"""

import argparse
import itertools
import tracemalloc
from functools import partial

import harness
import numpy as np
from peak import at_peak
from workloads import Workload, composition

import ranvier as rv
from ranvier.parallel import TooLargeError, set_num_threads

RATES = (0.05, 0.1, 0.2, 0.4)


class Grid:
    """Seeds by learning rates, for one workload."""

    def __init__(self, work, members, epochs):
        self.work, self.epochs = work, epochs
        self.seeds = range(members // len(RATES))
        self.units = len(RATES) * len(self.seeds) * epochs * work.steps
        self.net, self.data, _ = self.network(None)

    def network(self, seed):
        net, data, links = composition(self.work, dtype=self.work.dtype, seed=seed)
        for link in links:
            link.matrix = rv.XavierMatrix()
        return net, data, links

    def sweep(self, threads=1, epochs=None, **options):
        harness.use_cores(threads)
        set_num_threads(threads)
        grid = {"learning_rate": RATES, "seeds": self.seeds}
        return self.net.sweep(**self.data, **grid, epochs=epochs or self.epochs, **options)

    def starting_weights(self):
        """Each matrix, with a first axis over members."""
        by_seed = [[link.matrix.base for link in self.network(seed)[2]] for seed in self.seeds]
        return [np.array(matrices * len(RATES)) for matrices in zip(*by_seed, strict=True)]


def jax_sweep(grid, starts, axis, unroll):
    """A function of the epochs that gives all weights. Members lie along the first or last axis."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    work, functions = grid.work, {"Logistic": jax.nn.sigmoid}
    data = [jnp.asarray(x) for x in (work.inputs, work.targets)]
    slope = jax.grad(lambda ws, x, t: jnp.mean((work.forward(ws, x, functions) - t) ** 2))

    def train(weights, rate, data, epochs):
        def step(ws, pattern):
            return [w - rate * g for w, g in zip(ws, slope(ws, *pattern), strict=True)], None

        def epoch(ws, _):
            return jax.lax.scan(step, ws, data, unroll=unroll)

        return jax.lax.scan(epoch, weights, length=epochs)[0]

    run = jax.jit(jax.vmap(train, (axis, 0, None, None), 0), static_argnums=3)
    weights = [jnp.asarray(np.moveaxis(w, 0, axis)) for w in starts]
    rates = jnp.asarray(np.repeat(RATES, len(grid.seeds)))
    return lambda epochs: jax.block_until_ready(run(weights, rates, data, epochs))


def speed(grid, rounds, unrolls):
    runs, starts = grid.sweep(epochs=1), grid.starting_weights()
    chosen = [0, len(runs) // 3, len(runs) - 1]
    by_member = [[link.matrix.base for link in runs[at].projections] for at in chosen]
    wanted = [np.array(matrices) for matrices in zip(*by_member, strict=True)]
    peers = {}
    for axis, unroll in itertools.product((0, 2), unrolls):
        name = f"JAX vmap on axis {axis}, unroll {unroll}"
        peers[name] = jax_sweep(grid, starts, axis, unroll)
        harness.require_close(name, [np.asarray(w)[chosen] for w in peers[name](1)], wanted, 1e-9)
    trials = harness.race({name: (partial(run, 1), 1) for name, run in peers.items()}, rounds=3)
    best = min(trials, key=lambda name: trials[name].seconds)
    contenders = {
        "ranvier": (grid.sweep, grid.units),
        "reading every step's loss": (lambda: grid.sweep().losses, grid.units),
        "keeping a loss an epoch": (partial(grid.sweep, retain_torch_losses=rv.EPOCH), grid.units),
        best: (partial(peers[best], grid.epochs), grid.units),
        **at_peak(grid.work.multiplications, grid.work.dtype),
    }
    title = f"{len(runs)} networks of {grid.work}, {runs.steps[0] * grid.epochs} steps"
    harness.report(f"{title}: one member's step", harness.race(contenders, rounds))


def checks(grid, rounds):
    """What a check after each epoch adds, on 64 patterns, with and without the best weights."""
    held_out = {"validation": (grid.work.inputs[:64], grid.work.targets[:64])}
    every = {**held_out, "metrics": ["accuracy"], "restore_best": True}
    options = {"no checks": {}, "validation loss": held_out, "and accuracy, restore_best": every}
    contenders = {name: (partial(grid.sweep, **each), grid.units) for name, each in options.items()}
    harness.report("One member's step", harness.race(contenders, 3 * rounds), "no checks")


def threads(grid, rounds):
    harness.require_close("two threads", [grid.sweep(2, 1).losses], [grid.sweep(1, 1).losses], 0)
    contenders = {
        "two threads": (partial(grid.sweep, 2), grid.units),
        "one thread": (partial(grid.sweep, 1), grid.units),
    }
    harness.report("One member's step", harness.race(contenders, rounds), "two threads")


def growth(work, members, epochs, rounds):
    grids = {f"{n} members": Grid(work, n, epochs) for n in (members, 10 * members)}
    timings = harness.race({name: (grid.sweep, 1) for name, grid in grids.items()}, rounds)
    harness.report("A whole sweep", timings, next(iter(grids)))
    for name, grid in grids.items():
        tracemalloc.start()
        grid.sweep()
        print(f"  {name:34}{tracemalloc.get_traced_memory()[1] / 2**20:14.1f} MiB at the peak")
        tracemalloc.stop()


def refusal(work, rounds):
    grid, messages = Grid(work, 10**12, 10), []

    def refused():
        try:
            grid.sweep()
        except TooLargeError as error:
            messages.append(str(error))

    timings = harness.race({"ranvier": (refused, 1)}, rounds)
    harness.report(f"Refusing: {messages[0]}", timings)


def main():
    parts = ("speed", "checks", "threads", "growth", "refusal")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--widths", nargs="*", type=int, default=(2, 10, 1))
    parser.add_argument("--members", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=20, help="of 1,024 patterns")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that it runs")
    options = parser.parse_args()
    work = Workload(tuple(options.widths), patterns=8 if options.smoke else 1024)
    members, epochs, rounds = (32, 2, 1) if options.smoke else (options.members, options.epochs, 5)
    if "speed" in options.only:
        speed(Grid(work, members, epochs), rounds, (1,) if options.smoke else (1, 2, 4))
    if "checks" in options.only:
        checks(Grid(work, members, epochs), rounds)
    if "threads" in options.only:
        threads(Grid(work, members, epochs), rounds)
    if "growth" in options.only:
        growth(work, members, max(1, epochs // 5), rounds)
    if "refusal" in options.only:
        refusal(work, rounds)


if __name__ == "__main__":
    main()
