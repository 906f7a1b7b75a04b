"""Time SGD on one-hot inputs of growing width, beside the dense way and a JAX scan that gathers."""

import argparse
import functools

import harness
import numpy as np
from training import timed
from workloads import Workload, ranvier_trainer


def one_hot(width, batch, patterns):
    work = Workload((width, 32, 10), batch, patterns=patterns)
    work.units = np.random.default_rng(0).integers(width, size=patterns)
    work.inputs[...] = np.arange(width) == work.units[:, None]
    return work


def dense_trainer(work):
    """The same work, but for inputs so slight that they change nothing, and are yet not zero."""
    dense = one_hot(work.widths[0], work.batch, work.patterns)
    dense.inputs += 1e-30
    return ranvier_trainer(dense)


def gathering_trainer(work, unroll):
    """One jitted scan that is given the numbers of the units, and updates their rows in place."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    steps = (work.steps, work.batch) if work.batch > 1 else (work.steps,)
    data = jnp.asarray(work.units.reshape(steps)), jnp.asarray(work.targets.reshape(*steps, -1))

    def loss(rows, upper, targets):
        return jnp.mean((jax.nn.sigmoid(jax.nn.sigmoid(rows) @ upper) - targets) ** 2)

    def step(weights, batch):
        (lower, upper), (units, targets) = weights, batch
        of_rows, of_upper = jax.grad(loss, (0, 1))(lower[units], upper, targets)
        return (lower.at[units].add(-work.rate * of_rows), upper - work.rate * of_upper), None

    @functools.partial(jax.jit, donate_argnums=0, static_argnums=2)
    def run(weights, data, epochs):
        def epoch(weights, _):
            return jax.lax.scan(step, weights, data, unroll=unroll)

        return jax.lax.scan(epoch, weights, length=epochs)[0]

    weights = tuple(map(jnp.array, work.weights))

    def train(epochs):
        nonlocal weights
        weights = jax.block_until_ready(run(weights, data, epochs))
        return weights

    return train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    is_smoke = parser.parse_args().smoke
    widths, patterns, rounds = ([100], 32, 1) if is_smoke else ([100, 1000, 10_000], 1024, 7)
    for work in (one_hot(width, batch, patterns) for batch in (1, 16) for width in widths):
        trainers = {"ranvier": ranvier_trainer(work), "ranvier, dense": dense_trainer(work)}
        for unroll in (1,) if is_smoke else (1, 4):
            trainers[f"JAX gather, unroll={unroll}"] = gathering_trainer(work, unroll)
        wanted = ranvier_trainer(work)(1)
        for name, train in trainers.items():
            harness.require_close(f"{name} on {work}", train(1), wanted, 1e-9)
        # A call reads its table once, so short calls would time that and not the steps.
        epochs = {"ranvier": 1 if is_smoke else 1000}
        contenders = {
            name: timed(train, work, epochs.get(name)) for name, train in trainers.items()
        }
        harness.report(f"{work}: one step", harness.race(contenders, rounds))


if __name__ == "__main__":
    main()
