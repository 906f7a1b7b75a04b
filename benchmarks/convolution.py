"""Time a step of SGD on convolutional networks, beside torch in both layouts and a JAX scan."""

import argparse
import copy
import functools
import math
import time
from typing import NamedTuple

import harness
import numpy as np
import torch
from peak import at_peak
from torch import nn
from training import epochs_for

import ranvier as rv

RATE, CLASSES = 0.01, 10


class Work(NamedTuple):
    """Each convolution is (filters, kernel, padding, pooling), and is followed by a ReLU."""

    name: str
    image: tuple
    convolutions: list
    hidden: list
    batch: int
    steps: int


LENET = ((1, 28, 28), [(6, 5, 2, 2), (16, 5, 0, 2)], [120, 84])
WORKS = [
    Work("8 x 8 digits, 8 channels", (1, 8, 8), [(8, 3, 1, 2)], [], 16, 64),
    Work("LeNet-5", *LENET, 1, 256),
    Work("LeNet-5", *LENET, 32, 16),
    Work(
        "32-64-64, then 128-64-10",
        (1, 28, 28),
        [(32, 3, 0, 2), (64, 3, 0, 2), (64, 3, 0, 1)],
        [128, 64],
        128,
        4,
    ),
    Work("odd sizes", (3, 19, 23), [(7, 3, 1, 2), (13, 4, 0, 1)], [33], 21, 16),
    Work("odd sizes", (3, 19, 23), [(7, 3, 1, 2), (13, 4, 0, 1)], [33], 3, 64),
]


def module_of(work):
    torch.manual_seed(0)
    layers, channels = [], work.image[0]
    for filters, kernel, padding, pooling in work.convolutions:
        layers += [nn.Conv2d(channels, filters, kernel, padding=padding), nn.ReLU()]
        layers += [nn.MaxPool2d(pooling)] * (pooling > 1)
        channels = filters
    layers.append(nn.Flatten())
    width = nn.Sequential(*layers)(torch.zeros(1, *work.image)).shape[1]
    for size in work.hidden:
        layers += [nn.Linear(width, width := size), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, CLASSES))


def data_of(work):
    rng, count = np.random.default_rng(0), work.batch * work.steps
    return rng.random((count, *work.image), "float32"), rng.integers(CLASSES, size=count)


def ranvier_trainer(work, module, images, labels):
    options = {"loss_spec": rv.Loss.CROSS_ENTROPY, "learning_rate": RATE, "bias_nodes": False}
    net = rv.from_torch(module, images[:1], **options)

    def train(epochs):
        net.learn(images, labels, epochs=epochs, minibatch_size=work.batch)
        return net.projections[0].matrix.base

    return train


def torch_trainer(work, module, images, labels, layout):
    module = copy.deepcopy(module).to(memory_format=layout)
    optimizer = torch.optim.SGD(module.parameters(), RATE, fused=layout == torch.contiguous_format)
    inputs = [x.contiguous(memory_format=layout) for x in torch.tensor(images).split(work.batch)]
    batches = [*zip(inputs, torch.tensor(labels).split(work.batch), strict=True)]

    def train(epochs):
        for x, t in batches * epochs:
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), t).backward()
            optimizer.step()
        return module[0].weight.detach()

    return train


def jax_trainer(work, module, images, labels):
    import jax
    import jax.numpy as jnp

    layout, count = ("NHWC", "HWIO", "NHWC"), len(work.convolutions)
    tensors = [p.detach().numpy() for p in module.parameters()]
    weights = [jnp.array(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T) for w in tensors]

    def loss(weights, x, t):
        for at, (_, _, padding, size) in enumerate(work.convolutions):
            w, b = weights[2 * at : 2 * at + 2]
            x = jax.lax.conv_general_dilated(x, w, (1, 1), [(padding,) * 2] * 2, None, None, layout)
            x, window = jax.nn.relu(x + b), (1, size, size, 1)
            if size > 1:
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        for at in range(2 * count, len(weights), 2):
            x = (jax.nn.relu(x) if at > 2 * count else x) @ weights[at] + weights[at + 1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x), t[:, None], 1).mean()

    def step(weights, batch):
        slopes = jax.grad(loss)(weights, *batch)
        return [w - RATE * g for w, g in zip(weights, slopes, strict=True)], None

    epoch = jax.jit(lambda weights, data: jax.lax.scan(step, weights, data)[0])
    arrays = images.transpose(0, 2, 3, 1), labels
    data = [jnp.array(x.reshape(work.steps, work.batch, *x.shape[1:])) for x in arrays]

    def train(epochs):
        nonlocal weights
        for _ in range(epochs):
            weights = epoch(weights, data)
        return np.asarray(weights[0]).transpose(3, 2, 0, 1)

    return train


def limits(work, module, side=768):
    """A step's multiplications, at the speed of a large product in BLAS and at the core's peak."""
    x, counts = torch.zeros(1, *work.image), []
    for layer in module:
        x = layer(x)
        counts += (
            [layer.weight.numel() * math.prod(x.shape[2:])] if hasattr(layer, "weight") else []
        )
    left, right, result = np.ones((3, side, side), "float32")
    products = work.batch * (3 * sum(counts) - counts[0])
    blas = functools.partial(np.matmul, left, right, result), side**3 / products
    return {"arithmetic limit": blas, **at_peak(products, "float32")}


def main():
    makers = {
        "torch": functools.partial(torch_trainer, layout=torch.contiguous_format),
        "torch, channels last": functools.partial(torch_trainer, layout=torch.channels_last),
        "JAX scan": jax_trainer,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=[*makers], choices=makers)
    parser.add_argument("--workloads", nargs="*", type=int, default=range(len(WORKS)))
    options = parser.parse_args()
    torch.set_num_threads(1)
    for work in (WORKS[number] for number in options.workloads):
        given = work, module_of(work), *data_of(work)
        trainers, start = {"ranvier": ranvier_trainer(*given)}, time.perf_counter()
        wanted, first = trainers["ranvier"](1).copy(), time.perf_counter() - start
        for name in options.peers:
            trainers[name] = makers[name](*given)
            harness.require_close(name, [trainers[name](1)], [wanted], 2e-3)
        contenders = {
            name: (functools.partial(train, epochs), epochs * work.steps)
            for name, train in trainers.items()
            for epochs in [epochs_for(train)]
        }
        contenders |= limits(work, given[1])
        title = f"{work.name}, batch {work.batch} (the first call took {first:.2f} s): one step"
        harness.report(title, harness.race(contenders))


if __name__ == "__main__":
    main()
