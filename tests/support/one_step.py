"""Each driver as a function that takes one step on all of some data, and gives the next loss."""

import ranvier as rv
from ranvier import particles, rules, search

MODE = {"execution_mode": rv.ExecutionMode.PyTorch}
WHOLE = {"minibatch_size": rv.TRAINING_SET, **MODE}


def learn(net, inputs, targets):
    net.learn(inputs, targets, epochs=2, **WHOLE)
    return net.torch_losses[-1].item()


def sweep(net, inputs, targets):
    rates = [net.learning_rate]
    return net.sweep(inputs, targets, learning_rate=rates, epochs=2, **WHOLE).final_losses.item()


def population(net, inputs, targets):
    fitness = particles.Supervised(inputs, targets, gradient_steps=1)
    return fitness(particles.Population.of([net])).item()


def task(net, inputs, targets):
    task = search.Task(net, inputs, targets, steps=1, **WHOLE)
    return search.evaluate([rules.sgd(net.learning_rate)], task).item()


DRIVERS = {driver.__name__: driver for driver in (learn, sweep, population, task)}
