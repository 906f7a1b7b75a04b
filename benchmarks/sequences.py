"""Time an Elman network's window of 20 trials, beside a PyTorch loop and a tuned JAX scan."""

import functools

import harness
import jax
import jax.numpy as jnp
import numpy as np
import torch
from training import epochs_for

import ranvier as rv

ENDS, HIDDEN, WINDOW, WINDOWS, RATE = 7, 32, 20, 50, 0.05
RNG = np.random.default_rng(0)
SHAPES = [(ENDS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, ENDS)]
WEIGHTS = [RNG.normal(0, 0.7 * shape[0] ** -0.5, shape) for shape in SHAPES]
INPUTS, TARGETS = RNG.uniform(size=(2, WINDOWS, WINDOW, ENDS))


def elman():
    """The network, and its projections in the order of the weights."""
    hidden = rv.RecurrentTransferMechanism(input_shapes=HIDDEN, function=rv.Tanh, matrix=WEIGHTS[1])
    first = rv.TransferMechanism(input_shapes=ENDS)
    last = rv.TransferMechanism(input_shapes=ENDS, function=rv.Logistic)
    into, out = (rv.MappingProjection(matrix=WEIGHTS[position]) for position in (0, 2))
    net = rv.AutodiffComposition([first, into, hidden, out, last], learning_rate=RATE)
    return net, (into, hidden.recurrent_projection, out)


def ranvier_trainer():
    net, links = elman()
    inputs, targets = INPUTS.reshape(-1, ENDS), TARGETS.reshape(-1, ENDS)

    def train(epochs):
        net.learn(inputs, targets, epochs=epochs, minibatch_size=WINDOW)
        return [link.matrix.base for link in links]

    return train


def torch_trainer():
    torch.set_num_threads(1)
    weights = [torch.tensor(matrix, requires_grad=True) for matrix in WEIGHTS]
    optimizer, hidden = torch.optim.SGD(weights, RATE), torch.zeros(HIDDEN, dtype=torch.float64)
    data = list(zip(torch.tensor(INPUTS), torch.tensor(TARGETS), strict=True))

    def train(epochs):
        nonlocal hidden
        for inputs, targets in data * epochs:
            hidden, states = hidden.detach(), []
            # Only the recurrent product has to be in the loop.
            for drive in inputs @ weights[0]:
                hidden = torch.tanh(drive + hidden @ weights[1])
                states.append(hidden)
            outputs = torch.sigmoid(torch.stack(states) @ weights[2])
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(outputs, targets).backward()
            optimizer.step()
        return [matrix.detach().numpy() for matrix in weights]

    return train


def jax_trainer(unroll):
    jax.config.update("jax_enable_x64", True)

    def loss(weights, hidden, inputs, targets):
        def trial(hidden, drive):
            return (jnp.tanh(drive + hidden @ weights[1]),) * 2

        hidden, states = jax.lax.scan(trial, hidden, inputs @ weights[0], unroll=unroll)
        return jnp.mean((jax.nn.sigmoid(states @ weights[2]) - targets) ** 2), hidden

    def window(state, data):
        slopes, hidden = jax.grad(loss, has_aux=True)(*state, *data)
        return ([w - RATE * g for w, g in zip(state[0], slopes, strict=True)], hidden), None

    @functools.partial(jax.jit, static_argnums=2)
    def run(state, data, epochs):
        return jax.lax.scan(lambda s, _: jax.lax.scan(window, s, data), state, length=epochs)[0]

    state = ([jnp.array(matrix) for matrix in WEIGHTS], jnp.zeros(HIDDEN))
    data = (jnp.array(INPUTS), jnp.array(TARGETS))

    def train(epochs):
        nonlocal state
        state = jax.block_until_ready(run(state, data, epochs))
        return state[0]

    return train


def main():
    trainers = {"ranvier": ranvier_trainer(), "PyTorch loop": torch_trainer()}
    trainers |= {f"JAX scan, unroll {n}": jax_trainer(n) for n in (1, 4, WINDOW)}
    wanted, contenders = ranvier_trainer()(1), {}
    for name, train in trainers.items():
        harness.require_close(name, train(1), wanted, 1e-9)
        epochs = epochs_for(train)
        contenders[name] = (functools.partial(train, epochs), epochs * WINDOWS)
    harness.report(f"Elman {ENDS}-{HIDDEN}-{ENDS}, float64: one window", harness.race(contenders))


if __name__ == "__main__":
    main()
