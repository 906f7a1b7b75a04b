"""Seeded programs for each driver, whose results a release fixed. Run this file to add new ones.

It uses only what the first release offered, so that release can record them.
"""

import json
import sys
from pathlib import Path

import numpy as np

import ranvier as rv
from ranvier import analog, particles, rules, search

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD = FIXTURES / "drivers.json"

_rng = np.random.default_rng(0)
X, Y = _rng.normal(size=(8, 3)), _rng.random((8, 2))


def network(hidden=None, transformation=None, **options):
    first = rv.TransferMechanism(input_shapes=3, name="in")
    middle = hidden or rv.TransferMechanism(input_shapes=4, function=rv.Tanh, name="hidden")
    last = rv.TransferMechanism(input_shapes=2, function=rv.Logistic, name="out")
    lower = rv.MappingProjection(matrix=rv.XavierMatrix(), transformation=transformation, name="a")
    upper = rv.MappingProjection(matrix=rv.XavierMatrix(), name="b")
    options = {"seed": 0, "learning_rate": 0.1, **options}
    return rv.AutodiffComposition([first, lower, middle, upper, last], **options)


def plain():
    return network()


def noisy():
    hidden = rv.TransferMechanism(
        input_shapes=4,
        function=[rv.Tanh(), rv.Dropout(p=0.2)],
        noise=rv.NormalDist(standard_deviation=0.1),
        integrator_mode=True,
        name="hidden",
    )
    return network(hidden, optimizer_type="adam", learning_rate=0.02)


def recurrent():
    hidden = rv.RecurrentTransferMechanism(
        input_shapes=4, function=rv.Tanh, matrix=rv.XavierMatrix(), name="hidden"
    )
    return network(hidden, optimizer_type=rules.sgd(momentum=0.9), weight_decay=0.01)


def noisy_weights():
    return network(transformation=analog.GaussianNoise(leakage=0.5, precision=16))


def weights(net):
    return np.concatenate([link.matrix.base.ravel() for link in net.projections])


def run(net, mode):
    net.run(X, num_trials=11, execution_mode=mode)
    net.run(X, sequence_length=4, execution_mode=mode)
    return [net.results]


def learn(net, mode):
    options = {"randomize_minibatches": True, "execution_mode": mode}
    net.learn(X, Y, steps=5, minibatch_size=3, **options)
    net.learn(X, Y, epochs=2, minibatch_size=3, **options)
    net.learn(X, Y, minibatch_size=4, optimizations_per_minibatch=2, sequence_length=4, **options)
    net.learn(X, Y, epochs=50, patience=2, min_delta=0.01, **options)
    return [weights(net), net.torch_losses, net.learning_results]


def sweep(net, mode):
    grid = {"seeds": [1, 2], "learning_rate": [0.01, 0.1]}
    options = {"minibatch_size": 2, "randomize_minibatches": True, "execution_mode": mode}
    runs = net.sweep(X, Y, epochs=3, **grid, **options)
    return [runs.losses, runs.final_losses, weights(runs[3])]


def population(net, mode):
    members = particles.Population(net, 3, seed=1)
    before = [members(X), members.losses(X, Y)]
    return [*before, members.learn(X, Y, steps=3, minibatch_size=3), members.weights]


def task(net, mode):
    options = {"minibatch_size": 3, "randomize_minibatches": True, "execution_mode": mode}
    problem = search.Task(net, X, Y, steps=7, validation=(X[:5], Y[:5]), **options)
    return [search.evaluate([rules.adam(0.03), rules.sgd(0.1), rules.lion(0.01)], problem)]


PROGRAMS = {
    f"{driver.__name__} {build.__name__}": (driver, build)
    for driver in (run, learn, sweep, population, task)
    for build in (plain, noisy, recurrent, noisy_weights)
    # The first release drew a population's weight noise once, where a member draws for each trial.
    if (driver, build) != (population, noisy_weights)
}


def results(name, mode):
    driver, build = PROGRAMS[name]
    return np.concatenate([np.ravel(part) for part in driver(build(), mode)])


def own_rule():
    def signum(param, grad, learning_rate, m):
        m = 0.9 * m + 0.1 * grad / (1 + abs(grad).mean(axis=0, keepdims=True))
        return {"param": param - learning_rate * np.tanh(m), "m": m}

    return rules.Rule(signum, state=["m"], learning_rate=0.05)


def evolve(evaluations, **options):
    tasks = [
        search.Task(plain(), X, Y, steps=12, minibatch_size=3, name="plain"),
        search.Task(noisy(), X, Y, steps=12, randomize_minibatches=True, name="noisy"),
    ]
    return search.evolve(tasks, evaluations=evaluations, population_size=16, seed=0, **options)


POPULATION_FILES = {
    "population-v1.safetensors": particles.PGPE,
    "swarm-v1.safetensors": particles.ParticleSwarm,
    "genetic-v1.safetensors": particles.GeneticAlgorithm,
    "differential-v1.safetensors": particles.DifferentialEvolution,
    "covariance-v1.safetensors": particles.CMAES,
}


def strategy(name):
    return POPULATION_FILES[name](particles.Population(plain(), 6, seed=2))


def minimize(method, generations, **options):
    return method.minimize(particles.Supervised(X, Y), generations=generations, **options)


def interrupted(build, **options):
    """A network in the middle of an epoch, with moments."""
    net = build()
    net.learn(X, Y, steps=4, minibatch_size=3, randomize_minibatches=True, **options)
    return net


def add_files():
    writers = {
        "interrupted-v1.checkpoint": lambda path: interrupted(noisy).checkpoint(path),
        "interrupted-v1.pnl": lambda path: interrupted(noisy).save(path),
        "rule-v1.json": own_rule().save,
        "search-v1.json": lambda path: evolve(96, checkpoint=path),
        **dict.fromkeys(
            POPULATION_FILES, lambda path: minimize(strategy(path.name), 2, checkpoint=path)
        ),
    }
    for name, write in writers.items():
        if not (FIXTURES / name).exists():
            write(FIXTURES / name)


def add_results():
    record = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    for name in PROGRAMS.keys() - record.keys():
        record[name] = {mode.name: results(name, mode).tolist() for mode in rv.ExecutionMode}
    RECORD.write_text(json.dumps(record, sort_keys=True) + "\n", "utf-8")


if __name__ == "__main__":
    print("Recording with", rv.__file__, file=sys.stderr)
    add_files()
    add_results()
