"""One small task, which the tests of the search share so that it compiles once."""

import numpy as np

import ranvier as rv
from ranvier import search

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(32, 5))
TARGETS = np.tanh(INPUTS @ RNG.normal(size=(5, 3)))


def network(rule="sgd", **options):
    layers = [
        rv.TransferMechanism(input_shapes=5),
        rv.TransferMechanism(input_shapes=5, function=rv.Tanh),
        rv.TransferMechanism(input_shapes=3),
    ]
    pathway = [layers[0], rv.XavierMatrix(), layers[1], rv.XavierMatrix(), layers[2]]
    return rv.AutodiffComposition(pathway, optimizer_type=rule, **{"seed": 0} | options)


def task(net=None, **options):
    return search.Task(
        net or network(), INPUTS, TARGETS, **{"steps": 24, "minibatch_size": 8} | options
    )


def loss_of(net, inputs=INPUTS, targets=TARGETS):
    """The mean squared error, by ordinary running."""
    net.run(inputs, execution_mode=rv.ExecutionMode.Python)
    return np.mean((np.array(net.results)[-len(inputs) :, 0] - targets) ** 2)


def trained_loss(rule, net=None, **options):
    """What ``task`` should score, by ordinary learning."""
    net = net or network(rule)
    options = {"steps": 24, "minibatch_size": 8} | options
    net.learn(INPUTS, TARGETS, execution_mode=rv.ExecutionMode.Python, **options)
    return loss_of(net)
