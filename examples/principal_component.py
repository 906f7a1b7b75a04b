"""From plain Hebbian learning, search for a local rule that extracts the first principal component.

Hebbian weights do turn towards that component, but they grow without bound. The search is told only
the angle and the length that they end with. Oja's rule, which it is never shown, is the reference.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import rules, search


def cloud(width, seed, count=400):
    """Points with one long axis, and their first principal component."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(width, width)))[0]
    spreads = rng.uniform(1, 1.6) * np.array([1, *np.geomspace(0.6, 0.1, width - 1)])
    points = rng.normal(size=(count, width)) * spreads @ axes
    return points, np.linalg.svd(points, full_matrices=False)[2][0]


def neuron(width, rule, seed):
    """One linear unit, and its weights."""
    senses, unit = rv.TransferMechanism(input_shapes=width), rv.TransferMechanism(input_shapes=1)
    synapses = rv.MappingProjection(matrix=rv.XavierMatrix(gain=0.3), learning_rule=rule)
    return rv.Composition([senses, synapses, unit], seed=seed), synapses


def distance(weights, component):
    """How far weights are from the unit vector, which has no sign."""
    return min(np.linalg.norm(weights.ravel() - sign * component) for sign in (1, -1))


def misfit(weights, component):
    """Mostly the angle to the component, or else learning nothing would beat growing too much."""
    length = np.linalg.norm(weights)
    # The floor keeps luck on one cloud from outweighing failure on another.
    return 0.01 + distance(weights / length, component) + 0.1 * abs(np.log(length))


def task(width, seed, steps):
    points, component = cloud(width, seed)
    return search.Task(
        neuron(width, rules.hebbian(), seed)[0],
        points,
        steps=steps,
        score=lambda weights, _: misfit(*weights.values(), component),
        name=f"{width} inputs, {steps} trials",
    )


def course(rule, width, seed, epochs):
    """The distance after each epoch of ordinary learning."""
    points, component = cloud(width, seed)
    net, synapses = neuron(width, rule, seed)
    distances = [distance(synapses.matrix.base, component)]
    for _ in range(epochs):
        net.learn(points)
        distances.append(distance(synapses.matrix.base, component))
    return distances


def main(output="principal_component.png", evaluations=4000, seed=0):
    tasks = [task(3, 1, 1200), task(3, 2, 2400), task(16, 3, 1200), task(16, 4, 2400)]
    result = search.evolve(tasks, evaluations, seed, population_size=64)
    print(result.report())

    # The front goes from the lowest loss to the lowest cost.
    found = [member.rule for member in result.front if member.loss <= 1.25 * result.loss][-1]
    print(f"\nThe simplest rule that is nearly as good:\n{found}")

    contenders = {"Hebb": rules.hebbian(0.002), "Oja": rules.oja(0.002), "found": found}
    courses = {name: course(rule, 8, seed=9, epochs=10) for name, rule in contenders.items()}
    figure = Figure(figsize=(11, 4), layout="constrained")
    history, test = figure.subplots(1, 2)
    result.plot(history).set(title="The search", ylabel="misfit")
    for name, distances in courses.items():
        test.semilogy(distances, label=name)
    test.set(title="New data, with 8 inputs", xlabel="epoch", ylim=(1e-3, 10))
    test.set_ylabel("distance from the unit component")
    test.spines[["top", "right"]].set_visible(False)
    test.legend(frameon=False)
    figure.savefig(output)
    return {name: float(distances[-1]) for name, distances in courses.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default="principal_component.png")
    parser.add_argument("--evaluations", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    print(main(**vars(parser.parse_args())))
