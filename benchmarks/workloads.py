"""One feed-forward training job, written for ranvier and for each of its peers.

Each trainer is a function of the number of epochs, which goes on from where it last stopped and
gives the weights.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

import ranvier as rv


@dataclass
class Workload:
    """Layers in order, of which the first is the input and the last the output, on MSE."""

    widths: tuple
    batch: int = 1
    optimizer: str = "sgd"
    dtype: str = "float64"
    patterns: int = 1024
    functions: tuple = ()
    skips: tuple = ()

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.functions = self.functions or ("Logistic",) * (len(self.widths) - 1)
        self.edges = [*itertools.pairwise(range(len(self.widths))), *self.skips]
        shapes = [(self.widths[start], self.widths[end]) for start, end in self.edges]
        self.weights = [rng.normal(0, s[0] ** -0.5, s).astype(self.dtype) for s in shapes]
        self.inputs = rng.normal(size=(self.patterns, self.widths[0])).astype(self.dtype)
        self.targets = rng.uniform(size=(self.patterns, self.widths[-1])).astype(self.dtype)
        self.rate = 0.05 if self.optimizer == "sgd" else 0.001
        self.steps = self.patterns // self.batch

    def __str__(self):
        skips = f" and {len(self.skips)} skips" if self.skips else ""
        layers = "-".join(map(str, self.widths))
        return f"{layers}{skips}, batch {self.batch}, {self.optimizer}, {self.dtype}"

    @property
    def multiplications(self):
        """A step's: forward, for the weights' gradients, and back through all but the first."""
        sizes = [weights.size for weights in self.weights]
        return self.batch * (3 * sum(sizes) - sizes[0])

    def forward(self, weights, x, functions):
        values = [x]
        for layer, name in enumerate(self.functions, 1):
            edges = zip(self.edges, weights, strict=True)
            terms = [values[start] @ w for (start, end), w in edges if end == layer]
            values.append(functions[name](sum(terms[1:], terms[0])))
        return values[-1]


def composition(work, lib=rv, **options):
    """The network, with its inputs, targets and projections. ``lib`` may be PsyNeuLink."""
    nodes = [
        lib.TransferMechanism(input_shapes=width, function=getattr(lib, name))
        for width, name in zip(work.widths, ("Linear", *work.functions), strict=True)
    ]
    net = lib.AutodiffComposition(optimizer_type=work.optimizer, learning_rate=work.rate, **options)
    net.add_nodes(nodes)
    links = [lib.MappingProjection(matrix=np.array(w, float)) for w in work.weights]
    for link, (start, end) in zip(links, work.edges, strict=True):
        net.add_projection(link, nodes[start], nodes[end])
    return net, {"inputs": {nodes[0]: work.inputs}, "targets": {nodes[-1]: work.targets}}, links


def ranvier_trainer(work, mode=None, reads_results=False, **options):
    net, data, links = composition(work, dtype=work.dtype, **options)

    def train(epochs):
        net.learn(**data, epochs=epochs, minibatch_size=work.batch, execution_mode=mode)
        if reads_results and len(net.results):
            net.reset(clear_results=True)
        return [link.matrix.base for link in links]

    return train


def psyneulink_trainer(work, mode="LLVMRun"):
    import psyneulink

    net, data, links = composition(work, psyneulink)

    def train(epochs):
        net.learn(**data, epochs=epochs, execution_mode=psyneulink.ExecutionMode[mode])
        if mode == "Python":  # Its last update waits for the next trial.
            net.run(inputs={node: rows[:1] for node, rows in data["inputs"].items()})
        return [link.parameters.matrix.get(net) for link in links]

    return train


def torch_trainer(work, **options):
    import torch

    torch.set_num_threads(1)
    functions = {"Logistic": torch.sigmoid, "Tanh": torch.tanh, "ReLU": torch.relu}
    weights = [torch.tensor(w, requires_grad=True) for w in work.weights]
    kind = torch.optim.SGD if work.optimizer == "sgd" else torch.optim.Adam
    optimizer = kind(weights, lr=work.rate, **options)
    inputs, targets = (torch.tensor(x).split(work.batch) for x in (work.inputs, work.targets))

    def train(epochs):
        for _ in range(epochs):
            for x, t in zip(inputs, targets, strict=True):
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(work.forward(weights, x, functions), t).backward()
                optimizer.step()
        return [w.detach().numpy() for w in weights]

    return train


def jax_trainer(work, unroll=1):
    """One jitted scan over epochs and patterns. Unlike ranvier, it records nothing."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    functions = {"Logistic": jax.nn.sigmoid, "Tanh": jnp.tanh, "ReLU": jax.nn.relu}
    # Vectors are faster than matrices of one row.
    rows = (work.steps, work.batch, -1) if work.batch > 1 else (work.steps, -1)
    data = [jnp.asarray(x.reshape(rows)) for x in (work.inputs, work.targets)]
    slope = jax.grad(lambda ws, x, t: jnp.mean((work.forward(ws, x, functions) - t) ** 2))

    def sgd(weights, batch):
        pairs = zip(weights, slope(weights, *batch), strict=True)
        return [w - work.rate * g for w, g in pairs], None

    def adam(state, batch):
        weights, ms, vs, count = state
        grads, count = slope(weights, *batch), count + 1
        ms = [0.9 * m + (1 - 0.9) * g for m, g in zip(ms, grads, strict=True)]
        vs = [0.999 * v + (1 - 0.999) * g * g for v, g in zip(vs, grads, strict=True)]
        rate, unbias = work.rate / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
        triples = zip(weights, ms, vs, strict=True)
        weights = [w - rate * m / (jnp.sqrt(v) * unbias + 1e-8) for w, m, v in triples]
        return (weights, ms, vs, count), None

    @functools.partial(jax.jit, donate_argnums=0, static_argnums=2)
    def run(state, data, epochs):
        step = sgd if work.optimizer == "sgd" else adam

        def epoch(state, _):
            return jax.lax.scan(step, state, data, unroll=unroll)

        return jax.lax.scan(epoch, state, length=epochs)[0]

    state = [jnp.array(w) for w in work.weights]
    if work.optimizer == "adam":
        ms, vs = ([jnp.zeros_like(w) for w in state] for _ in range(2))
        state = (state, ms, vs, jnp.zeros((), work.dtype))

    def train(epochs):
        nonlocal state
        state = jax.block_until_ready(run(state, data, epochs))
        return state if work.optimizer == "sgd" else state[0]

    return train
