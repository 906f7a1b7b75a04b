"""Time an Elman network on 16 whole sequences a minibatch, beside JAX's vmap and its own batching.

Sequences of unequal length are padded and masked in JAX, as ranvier does by itself.
"""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np
from sequences import ENDS, HIDDEN, RATE, WEIGHTS, elman
from training import epochs_for

SEQUENCES, LONGEST, MINIBATCHES = 16, 20, 20
RNG = np.random.default_rng(0)
INPUTS, TARGETS = RNG.uniform(size=(2, MINIBATCHES, SEQUENCES, LONGEST, ENDS))


def ranvier_trainer(is_trial):
    net, links = elman()
    starts = np.broadcast_to(np.arange(LONGEST) == 0, is_trial.shape)[is_trial]
    data = {"inputs": INPUTS[is_trial], "targets": TARGETS[is_trial], "sequence_starts": starts}

    def train(epochs):
        net.learn(data, epochs=epochs, sequences_per_minibatch=SEQUENCES)
        return [link.matrix.base for link in links]

    return train


def jax_trainer(is_trial, unroll, is_mapped):
    jax.config.update("jax_enable_x64", True)

    def outputs(weights, inputs):
        def trial(hidden, drive):
            return (jnp.tanh(drive + hidden @ weights[1]),) * 2

        start = jnp.zeros((*inputs.shape[1:-1], HIDDEN))
        _, states = jax.lax.scan(trial, start, inputs @ weights[0], unroll=unroll)
        return jax.nn.sigmoid(states @ weights[2])

    def loss(weights, inputs, targets, mask):
        forward = jax.vmap(outputs, (None, 0)) if is_mapped else outputs
        return (((forward(weights, inputs) - targets) ** 2).mean(-1) * mask).sum() / mask.sum()

    def step(weights, batch):
        slopes = jax.grad(loss)(weights, *batch)
        return [w - RATE * g for w, g in zip(weights, slopes, strict=True)], None

    @functools.partial(jax.jit, static_argnums=2)
    def run(weights, data, epochs):
        return jax.lax.scan(lambda w, _: jax.lax.scan(step, w, data), weights, length=epochs)[0]

    weights, data = [*map(jnp.array, WEIGHTS)], (INPUTS, TARGETS, 1.0 * is_trial)
    data = [jnp.array(x if is_mapped else x.swapaxes(1, 2)) for x in data]

    def train(epochs):
        nonlocal weights
        weights = jax.block_until_ready(run(weights, data, epochs))
        return weights

    return train


def main():
    for shortest in (LONGEST, LONGEST // 2):
        lengths = RNG.integers(shortest, LONGEST + 1, (MINIBATCHES, SEQUENCES, 1))
        is_trial = np.arange(LONGEST) < lengths
        trainers = {"ranvier": ranvier_trainer(is_trial)}
        for unroll in (1, 4, LONGEST):
            trainers[f"JAX vmap, unroll {unroll}"] = jax_trainer(is_trial, unroll, True)
            trainers[f"JAX by time, unroll {unroll}"] = jax_trainer(is_trial, unroll, False)
        wanted, contenders = ranvier_trainer(is_trial)(1), {}
        for name, train in trainers.items():
            harness.require_close(name, train(1), wanted, 1e-9)
            epochs = epochs_for(train)
            contenders[name] = (functools.partial(train, epochs), epochs * MINIBATCHES)
        title = f"Elman {ENDS}-{HIDDEN}-{ENDS}, {SEQUENCES} sequences of {shortest} to {LONGEST}"
        harness.report(f"{title}, float64: one step", harness.race(contenders))


if __name__ == "__main__":
    main()
