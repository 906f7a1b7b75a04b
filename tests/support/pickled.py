"""Objects to pickle, and how each goes on. Run this file to add a version's samples.

It uses only what the first release offered, so that release can write them.
"""

import gzip
import pickle
import sys

import numpy as np
import torch

import ranvier as rv
from ranvier import analog, particles, rules, search
from support import drivers, stored
from support.drivers import FIXTURES, X, Y

NUMPY = {"execution_mode": rv.ExecutionMode.Python}
SHUFFLED = {"minibatch_size": 3, "randomize_minibatches": True, **NUMPY}
INPUTS = torch.tensor(X)


def learns(net, context=None):
    seen = [net.torch_losses, *stored.weights(net).values()]
    options = {} if context is None else {"context": context}
    # The first release numbered shuffled trials by their patterns, which conditions notice.
    stored.train(net, 3, shuffles=net.name != "controlled", **NUMPY, **options)
    net.run(stored.data(net)["inputs"], **NUMPY, **options)
    return [*seen, *stored.weights(net).values(), net.torch_losses, np.hstack(net.results[-1])]


def trained(build):
    return lambda: stored.train(build(seed=1), 6, **NUMPY)


def with_contexts():
    """Its context and a node come first, and it has a note, a shown matrix and kept samples."""
    net = stored.plain(seed=1, retain_torch_targets=rv.MINIBATCH)
    stored.train(net, 8, **NUMPY)
    stored.train(net, 2, context="other", **NUMPY)
    net.projections["first"].matrix.get("other")[0, 0] = 0.5
    vars(net)["note"] = 7
    return net.most_recent_context, net.nodes["hidden"], net


def in_contexts(parts):
    context, hidden, net = parts
    assert net.nodes["hidden"] is hidden
    assert net.most_recent_context is context
    targets = net.parameters.torch_targets.get(net)
    return [net.note, *targets, *learns(net, "other"), *learns(net), net.learning_results]


def unfinished():
    """Loose parts, and a node that waits for its sender."""
    first = stored.layer("first", 2, rv.SoftMax, noise=rv.UniformDist(), integrator_mode=True)
    port = rv.InputPort(projections=[first])
    net = rv.Composition(seed=0)
    net.add_node(last := rv.TransferMechanism(input_ports=[port], function=rv.Tanh))
    return (
        net,
        first,
        last,
        rv.MappingProjection(matrix=[[1], [2]]),
        rv.Pathway([stored.layer("end", 1)]),
    )


def finishes(parts):
    net, first, last, link, pathway = parts
    net.add_node(first)
    net.add_linear_processing_pathway([last, link, pathway.pathway[0]])
    net.run([[1, 2], [3, 5]], **NUMPY)
    return [net.results]


def sweep(**options):
    net = drivers.interrupted(drivers.noisy, **NUMPY)
    runs = net.sweep(X, Y, steps=6, seeds=[0, 1], learning_rate=[0.01, 0.1], **SHUFFLED, **options)
    runs[1].learn(X, Y, steps=1, **SHUFFLED)
    return runs


def members(runs):
    seen = [runs.losses, runs.epoch_losses, runs.final_losses, runs.steps, runs.best]
    for net in runs:
        seen.append(net.torch_losses)
        net.learn(X, Y, steps=4, **SHUFFLED)
        seen += [drivers.weights(net), net.torch_losses]
    return seen


def task():
    net = drivers.interrupted(drivers.noisy, **NUMPY)
    return search.Task(net, X, Y, steps=7, validation=(X[:5], Y[:5]), **SHUFFLED)


def strategy():
    method, fitness = drivers.strategy("population-v1.safetensors"), particles.Supervised(X, Y)
    return method, fitness, method.minimize(fitness, generations=2)


def minimizes(parts):
    method, fitness, before = parts
    after = method.minimize(fitness, generations=4)
    return [drivers.weights(before.best), drivers.weights(after.best), method.ask()(X)]


def candidates(found):
    task = search.Task(drivers.plain(), X, Y, steps=3, **NUMPY)
    return [[each.loss for each in found.front], search.evaluate([found.best], task)]


def optimized(module):
    module(INPUTS).square().sum().backward()
    optimizer = drivers.own_rule().optimizer(module.parameters())
    optimizer.step()
    return module, optimizer


def steps(parts):
    module, optimizer = parts
    torch.manual_seed(0)
    optimizer.zero_grad()
    (outputs := module(INPUTS)).square().sum().backward()
    optimizer.step()
    return [tensor.detach() for tensor in (outputs, *module.parameters())]


def hardware():
    torch.manual_seed(0)
    effects = analog.Clamp(), analog.ReducePrecision(precision=16)
    noise = analog.GaussianNoise(leakage=0.5, precision=16)
    model = analog.FullSequential(*effects, analog.Linear(3, 2), noise, analog.ELU()).double()
    analog.PseudoParameter.parametrize_module(model, transformation=analog.Clamp())
    return optimized(model.compile(device="cpu"))


SAMPLES = {
    **{name: (trained(build), learns) for name, build in stored.NETWORKS.items()},
    "contexts": (with_contexts, in_contexts),
    "unfinished": (unfinished, finishes),
    "sweep": (sweep, members),
    "sweep by run": (lambda: sweep(retain_torch_losses=rv.RUN), members),
    "task": (task, lambda task: [search.evaluate([rules.adam(0.03), drivers.own_rule()], task)]),
    "strategy": (strategy, minimizes),
    "search": (lambda: drivers.evolve(48), candidates),
    "module": (lambda: optimized(drivers.recurrent().to_torch()), steps),
    "hardware": (hardware, steps),
}


def path_of(version):
    return FIXTURES / f"pickles-v{version}.pickle.gz"


def numbers(name, thing):
    """All that an object gives as it goes on."""
    return np.concatenate([np.ravel(part) for part in SAMPLES[name][1](thing)]).astype(float)


def add_samples(version):
    """Store each object's pickle, with what it gave after it was loaded."""
    pickles = {name: pickle.dumps(make()) for name, (make, _) in SAMPLES.items()}
    found = {name: (data, numbers(name, pickle.loads(data))) for name, data in pickles.items()}
    with path_of(version).open("xb") as file:
        file.write(gzip.compress(pickle.dumps(found)))


if __name__ == "__main__":
    print("Recording with", rv.__file__, file=sys.stderr)
    add_samples(int(sys.argv[1]))
