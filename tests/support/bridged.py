"""Small compositions, one for each feature of a torch module; and a check of the way back."""

import itertools

import numpy as np
import torch
from torch.nn import functional

import ranvier as rv


def layer(width, name=None, function=rv.Tanh, kind=rv.TransferMechanism, **options):
    return kind(input_shapes=width, function=function, name=name, **options)


def link(sender=None, receiver=None, **options):
    return rv.MappingProjection(sender, receiver, rv.RandomMatrix(0, 2), **options)


def chain(*nodes, **options):
    pathway = [nodes[0], *itertools.chain.from_iterable((link(), node) for node in nodes[1:])]
    return rv.AutodiffComposition(pathway, learning_rate=0.1, seed=0, **options)


def plain():
    start, hidden, end = layer(3, "in", rv.Linear), layer(4, "hidden"), layer(2, "out", rv.Logistic)
    pathway = [start, link(name="first"), hidden, link(name="second"), end]
    return rv.AutodiffComposition(pathway, learning_rate=0.1, seed=0)


def nested():
    inner = chain(layer(4, "a"), chain(layer(2, "a"), layer(3, "b"), name="core"), name="inner")
    return chain(layer(3, "a"), inner, layer(2, "b"))


def ragged():
    start = layer([2, 3], "in", kind=rv.ProcessingMechanism)
    gate = rv.ProcessingMechanism(input_ports=[{rv.VARIABLE: [0] * 4, rv.COMBINE: rv.PRODUCT}])
    end = layer([1, 2], "out", rv.Logistic(gain=1.5), rv.ProcessingMechanism)
    bias = rv.ProcessingMechanism(default_variable=[0.7])
    net = rv.AutodiffComposition(nodes=[start, gate, end], learning_rate=0.1, seed=0)
    net.add_node(bias, rv.NodeRole.BIAS)
    net.add_projections([link(port, gate) for port in start.output_ports])
    net.add_projections([link(node, port) for node in (gate, bias) for port in end.input_ports])
    return net


def controlled():
    net = plain()
    demand = layer(1, "demand", rv.Logistic)
    signals = [(rv.GAIN, net.nodes["hidden"])]
    net.add_nodes(
        [demand, rv.ControlMechanism(monitor_for_control=demand, control_signals=signals)]
    )
    return net


def integrating():
    hidden = layer(4, "hidden", integrator_mode=True, integration_rate=0.3, initial_value=0.2)
    return chain(layer(3, "in"), hidden, layer(2, "out", clip=(-0.5, 0.5)))


def recurrent():
    hidden = layer(4, "hidden", rv.Logistic, rv.RecurrentTransferMechanism, hetero=-0.4)
    net = chain(layer(3, "in"), hidden, layer(2, "out"))
    net.add_projection(link(net.nodes["out"], hidden), feedback=True)
    return net


def scheduled(calls=3):
    net = integrating()
    net.scheduler.add_condition(net.nodes["out"], rv.EveryNCalls(net.nodes["hidden"], calls))
    return net


def looping():
    return scheduled(12)


def alternating():
    net = plain()
    net.scheduler.add_condition(net.nodes["hidden"], rv.Any(rv.AtTrial(1), rv.AtPass(1)))
    return net


def settling():
    total = layer(1, "total", rv.Linear, integrator_mode=True, integration_rate=0.2, noise=1.0)
    net = chain(layer(3, "in"), total)
    ending = rv.Threshold(total, rv.VALUE, 1.5, ">=", (0, 0))
    net.termination_processing = {rv.TimeScale.TRIAL: ending}
    return net


def noisy():
    hidden = layer(4, function=[rv.Tanh(), rv.Dropout(p=0.3)], noise=rv.NormalDist())
    return chain(layer(3), hidden, layer(2))


def transformed():
    spike = rv.UserDefinedFunction(
        lambda x: (x > 0) * 1.0, backward=lambda grad, x: grad / (1 + abs(x)) ** 2
    )
    rounded = link(transformation=lambda w: np.round(w * 8) / 8)
    aligned = link(backward_matrix=np.arange(8.0).reshape(4, 2) / 8)
    pathway = [layer(3), rounded, layer(4, function=spike), aligned, layer(2, function=rv.SoftMax)]
    return rv.AutodiffComposition(pathway, learning_rate=0.1, seed=0)


FIXED = [plain, nested, ragged, controlled, integrating, recurrent, scheduled, looping, noisy]
FIXED += [transformed]
"""Those whose trials all have the same time steps."""

ALL = [*FIXED, alternating, settling]


def table(ports, trials, seed=0):
    """Random numbers for each of some ports."""
    rng = np.random.default_rng(seed)
    return {port: rng.normal(size=(trials, port.width)) for port in ports}


def assert_learns_alike(module, *shapes, mode=rv.ExecutionMode.Python):
    """A module and the composition made from it give the same outputs, and take the same step."""
    module, inputs = module.double(), [torch.randn(6, *shape).double() * 2 for shape in shapes]
    net = rv.from_torch(module, tuple(inputs), learning_rate=0.1)
    outputs = module(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    targets = [torch.randn_like(y) for y in outputs]
    net.learn(
        dict(zip(net.input_ports, (x.flatten(1) for x in inputs), strict=True)),
        dict(zip(net.output_ports, targets, strict=True)),
        minibatch_size=6,
        execution_mode=mode,
    )
    found = np.array([np.concatenate(list(trial)) for trial in net.results])
    np.testing.assert_allclose(found, torch.cat(outputs, 1).detach(), atol=1e-10)
    sum(map(functional.mse_loss, outputs, targets)).backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    for name, weights in module.named_parameters():
        if weights.grad is not None:
            wanted = weights.detach().numpy().T if name.endswith("weight") else weights.detach()
            found = net.projections[name].matrix.base
            np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-10)
