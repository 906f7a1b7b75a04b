"""The same layers inside compositions, in every mode, against training in torch."""

import pickle

import numpy as np
import pytest
import torch
from support.hardware import Cube, Halve, Spike, noisy_model, random, skipping_model
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog

X, TARGET = random(8, 3), random(8, 2, seed=1)
FIRST, SECOND, FEEDBACK = random(3, 4, seed=2), random(4, 2, seed=3), random(4, 2, seed=4)


def network(function=rv.Linear, first=None, second=None):
    nodes = [
        rv.TransferMechanism(input_shapes=width, function=f)
        for width, f in ((3, rv.Linear), (4, function), (2, rv.Linear))
    ]
    links = [
        rv.MappingProjection(matrix=FIRST.numpy(), **first or {}),
        rv.MappingProjection(matrix=SECOND.numpy(), **second or {}),
    ]
    path = [nodes[0], links[0], nodes[1], links[1], nodes[2]]
    return rv.AutodiffComposition(path, learning_rate=0.05, minibatch_size=4, seed=0), links


def learned(net, links, mode):
    net.learn(inputs=X.numpy(), targets=TARGET.numpy(), epochs=2, execution_mode=mode)
    return [torch.tensor(link.matrix.base) for link in links]


def in_torch(forward, weights=None):
    weights = weights or [FIRST.clone().requires_grad_(), SECOND.clone().requires_grad_()]
    optimizer = torch.optim.SGD(weights, 0.05)
    for x, target in list(zip(X.split(4), TARGET.split(4), strict=True)) * 2:
        optimizer.zero_grad()
        functional.mse_loss(forward(x, *weights), target).backward()
        optimizer.step()
    return [w.detach() for w in weights]


def with_slope(value, stand_in):
    return value.detach() + (stand_in - stand_in.detach())


def levels(x):
    return with_slope((x * 4).round() / 4, x)


def spike(x):
    return with_slope((x > 0).double(), functional.softsign(x))


def agree(found, wanted):
    assert_close(found, wanted, rtol=1e-9, atol=1e-9)


def test_the_gradient_of_a_transformed_weight_goes_to_the_stored_one(mode):
    chain = [analog.Clamp(), analog.ReducePrecision(4)]
    found = learned(*network(first={"transformation": chain}), mode)
    agree(found, in_torch(lambda x, a, b: x @ with_slope(levels(a.clamp(-1, 1)), a) @ b))


def test_a_backward_matrix_carries_the_error(mode):
    def forward(x, a, b):
        hidden = (x @ a).tanh()
        return hidden.detach() @ b + with_slope(torch.zeros(()), hidden @ FEEDBACK)

    found = learned(*network(analog.Tanh, second={"backward_matrix": FEEDBACK}), mode)
    agree(found, in_torch(forward))


class Soft(analog.Layer):
    def forward(self, x):
        y = functional.softplus(x) * torch.sigmoid(x.flip(-1))
        return y.sub_(y.mean(-1, keepdim=True)).clamp(max=0.8)


def halved(x):
    return with_slope(x, x / 2)


FUNCTIONS = {
    "list": (
        lambda: [rv.Tanh(), analog.ReducePrecision(4), analog.Clamp01(), analog.L2Norm()],
        lambda x: with_slope(functional.normalize(y := levels(x.tanh()).clamp(0, 1), eps=1e-4), y),
    ),
    "sequence": (
        lambda: analog.Sequential(analog.SELU(), nn.Softsign(), analog.Gaussian()),
        lambda x: torch.exp(-(functional.softsign(functional.selu(x)) ** 2)),
    ),
    "numpy": (
        lambda: rv.UserDefinedFunction(
            lambda x: (x > 0) * 1.0, backward=lambda grad, x: grad / (1 + abs(x)) ** 2
        ),
        spike,
    ),
    "own layer": (Spike, spike),
    "own forward": (Soft, Soft().forward),
    "given backward": (
        lambda: [analog.Tanh(), Cube().set_backward_function(Halve)],
        lambda x: with_slope(x.tanh() ** 3, x.tanh() / 2),
    ),
    "built-ins given backward": (
        lambda: [
            analog.Clamp().set_backward_function(analog.BackwardIdentity),
            analog.ReducePrecision(4).set_backward_function(Halve),
        ],
        lambda x: halved(levels(with_slope(x.clamp(-1, 1), x))),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_layers_as_the_function_of_a_mechanism(name, mode):
    make, reference = FUNCTIONS[name]
    agree(learned(*network(make()), mode), in_torch(lambda x, a, b: reference(x @ a) @ b))


def noisy_network():
    on_signals = [
        analog.GaussianNoise(0.1, precision=4).set_backward_function(analog.BackwardUsingForward),
        analog.UniformNoise(leakage=0.3, precision=8).set_backward_function(Halve),
        analog.LaplacianNoise(0.1, precision=4, seed=5),
        analog.PoissonNoise(scale=4, precision=4),
    ]
    first = {"transformation": analog.PhaseChangeMemory(1e4)}
    return network(on_signals, first, {"transformation": analog.StochasticReducePrecision(16)})


def test_noise_is_the_same_in_every_mode_and_only_effects_are_held(mode):
    net, links = noisy_network()
    found = learned(net, links, mode)
    agree(found, learned(*noisy_network(), rv.ExecutionMode.Python))
    assert not torch.allclose(found[0], learned(*network(), mode)[0], atol=0.01)
    assert b"ranvier.analog" not in pickle.dumps(net)


def test_a_composition_follows_the_layer_s_settings(mode):
    noise, rounding = analog.GaussianNoise(0.5, precision=4), analog.ReducePrecision(4)
    net, _ = network([noise, rounding])

    def run():
        return torch.tensor(np.ravel(net.run(X[:1].numpy(), execution_mode=mode)))

    assert not torch.equal(run(), run())
    noise.enabled, rounding.precision = False, 2
    agree(run(), (X[0] @ FIRST * 2).round() / 2 @ SECOND)


def test_devices_keep_their_state_from_trial_to_trial(mode):
    memory = analog.PhaseChangeMemory(100, read_noise=0)
    net, _ = network(first={"transformation": memory})
    first, second = (np.ravel(net.run(X[:1].numpy(), execution_mode=mode)) for _ in range(2))
    assert np.array_equal(first, second)
    assert not np.allclose(first, X[0] @ FIRST @ SECOND, atol=1e-3)


def test_an_analog_model_trains_natively_as_it_does_in_torch(mode):
    torch.manual_seed(0)
    plain = analog.FullSequential(analog.Linear(3, 4), Spike(), nn.Linear(4, 2)).double()
    weights = [analog.L2Norm(), nn.Softmax(1), analog.ReducePrecision(64)]
    model = analog.convert(plain, precision=16, weights=weights, biases=analog.L1Norm())
    net = rv.from_torch(model, X)
    options = {"epochs": 2, "minibatch_size": 4, "learning_rate": 0.05, "execution_mode": mode}
    net.learn(inputs=X.numpy(), targets=TARGET.numpy(), **options)
    in_torch(lambda x, *_: model(x), list(model.parameters()))
    for name, parameter in model.named_parameters():
        agree(torch.tensor(net.projections[name].matrix.base).T.squeeze(1), parameter.detach())


def test_a_model_that_branches_is_carried_over():
    model, layer, spiking = analog.Model(), analog.Linear(3, 3).double(), Spike()
    ends = model.graphs
    model.forward_graph.add_connection(ends.INPUT, layer, spiking, torch.add, ends.OUTPUT)
    model.forward_graph.add_edge(ends.INPUT, torch.add)
    net = rv.from_torch(model.compile(), X)
    agree(torch.tensor(np.ravel(net.run(X.numpy()))), model(X)[-1].detach())


def test_a_noisy_model_survives_a_checkpoint(tmp_path):
    net = rv.from_torch(noisy_model(), X)
    net.checkpoint(tmp_path / "net.safetensors")
    restored = rv.restore(tmp_path / "net.safetensors")
    assert np.array_equal(net.run(X.numpy()), restored.run(X.numpy()))


class Restless(analog.Layer):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: network(analog.Linear(4, 4)), "Linear has trainable parameters"),
        (lambda: learned(*network(Restless()), None), "Restless.*randn"),
        (lambda: rv.from_torch(skipping_model(), X), "does not retrace its forward graph"),
        (
            lambda: learned(*network(Cube().set_backward_function(lambda g: g.sum())), None),
            "backward function of Cube must return a gradient of shape",
        ),
    ],
)
def test_what_a_composition_cannot_follow_is_refused(action, message):
    with pytest.raises(rv.RanvierError, match=message):
        action()
