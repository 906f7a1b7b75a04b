"""Convolutional networks in every driver, against the same networks in torch."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ranvier as rv
from ranvier import analog, particles, rules, search
from ranvier.errors import RanvierError

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(10, 2, 7, 8)), RNG.uniform(size=(10, 3))


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, 1e-9, 1e-10)


def layer(width, function=None, **options):
    return rv.TransferMechanism(input_shapes=width, function=function, **options)


def network(first=None, **options):
    convolutions = [
        rv.ConvolutionProjection(
            image=(2, 7, 8), filters=4, kernel_size=3, padding=1, **first or {}
        ),
        rv.ConvolutionProjection(filters=6, kernel_size=(2, 3), groups=2, name="second"),
    ]
    pooled = layer(4 * 7 * 8, [rv.ReLU(), rv.MaxPool(image=(4, 7, 8), kernel_size=2)])
    pathway = [layer(112), convolutions[0], pooled, convolutions[1], layer(24, rv.Tanh)]
    pathway += [rv.XavierMatrix(), layer(3)]
    return rv.AutodiffComposition(pathway, **{"learning_rate": 0.1, "seed": 0, **options})


def twin_of(net):
    module = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, (2, 3), groups=2), nn.Tanh(), nn.Flatten(), nn.Linear(24, 3, bias=False)),
    ).double()
    for link, at in zip(net.projections, (0, 3, 6), strict=True):
        net.copy_projection_matrix_to_torch_param(link, module[at].weight)
        if link.bias is not None:
            module[at].bias.data[:] = torch.tensor(link.bias.base)
    return module


def train(module, optimizer, x, t, batch):
    for start in range(0, len(x), batch):
        optimizer.zero_grad()
        inputs, targets = (torch.tensor(a[start : start + batch]) for a in (x, t))
        functional.mse_loss(module(inputs), targets).backward()
        optimizer.step()


def outputs(module, x=X):
    return module(torch.tensor(x)).detach().numpy().reshape(len(x), 1, -1)


@pytest.mark.parametrize(("batch", "optimizer"), [(1, "sgd"), (4, "adam"), (10, "sgd")])
def test_training_gives_the_weights_of_torch(mode, batch, optimizer):
    net = network(optimizer_type=optimizer, weight_decay=0.01)
    module, kind = twin_of(net), {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer]
    net.learn(X, T, minibatch_size=batch, execution_mode=mode)
    train(module, kind(module.parameters(), 0.1, weight_decay=0.01), X, T, batch)
    close(net.projections[1].matrix.base, module[3].weight.detach())
    close(net.projections[0].bias.base, module[0].bias.detach())
    close(net.predict(X, execution_mode=mode), outputs(module))


@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (rv.MaxPool((1, 4), 3, 1, 1), [-1, -2, -3, -4], [-1, -1, -2, -3]),
        (rv.AveragePool((1, 5), 2), [1, 2, 3, 4, 5], [1.5, 3.5]),
        (rv.AveragePool((1, 5), 2, ceil_mode=True), [1, 2, 3, 4, 5], [1.5, 3.5, 5]),
    ],
)
def test_the_edges_of_pooling(function, x, wanted, mode):
    close(rv.Composition([layer(len(x), function)]).run([x], execution_mode=mode), [wanted])


@pytest.mark.parametrize(
    ("x", "stride", "wanted"), [([2, 2, 1, 1], 2, [1, 0, 1, 0]), ([1, 3, 2], 1, [0, 2, 0])]
)
def test_the_first_of_tied_maxima_gets_the_gradient(x, stride, wanted):
    module = rv.Composition([layer(len(x), rv.MaxPool((1, len(x)), 2, stride))]).to_torch()
    inputs = torch.tensor([x], dtype=torch.float64, requires_grad=True)
    module(inputs).sum().backward()
    close(inputs.grad, [wanted])


def test_same_padding_puts_the_odd_zero_last(mode):
    options = {"image": (1, 4), "filters": 1, "kernel_size": 2, "padding": "same"}
    link = rv.ConvolutionProjection(matrix=[[[1, 10]]], **options)
    net = rv.Composition([layer(4), link, layer(4)])
    close(net.run([1, 2, 3, 4], execution_mode=mode), [[21, 32, 43, 4]])
    close(link.value, [21, 32, 43, 4])


def test_kernels_are_read_set_and_edited_in_the_shape_of_torch():
    net = network()
    net.learn(X, T)
    link, kernels = net.projections[1], RNG.normal(size=(6, 2, 2, 3))
    link.matrix.base = kernels
    link.matrix.base[5, 1, 0, 2] = kernels[5, 1, 0, 2] = 7
    close(link.matrix.base, kernels)
    close(net.predict(X), outputs(twin_of(net)))
    with pytest.raises(RanvierError, match=r"shape \(6, 2, 2, 3\)"):
        link.matrix.base = kernels.swapaxes(2, 3)


def test_data_may_be_flat_or_in_the_shape_of_an_image():
    net, wanted = network(), outputs(twin_of(network()))
    for data in (X, X.tolist(), torch.tensor(X), X.reshape(10, -1), [*X]):
        close(net.predict(data), wanted)
    close(net.run(X[3]), wanted[3])
    with pytest.raises(RanvierError, match="channels first"):
        net.run(np.moveaxis(X, 1, -1))


def test_backward_kernels_change_only_what_goes_back(mode):
    forward, backward = RNG.normal(size=(2, 2, 1, 2))
    options = {"image": (1, 3), "filters": 2, "kernel_size": 2, "bias": False}
    link = rv.ConvolutionProjection(matrix=forward, backward_matrix=backward, **options)
    first = rv.MappingProjection(matrix=np.ones((1, 3)))
    net = rv.AutodiffComposition([layer(1), first, layer(3), link, layer(4)], learning_rate=1)
    net.learn([[1]], np.zeros((1, 4)), execution_mode=mode)
    errors = np.repeat(forward.sum(-1), 2, 1) / 2
    sent = sum(np.convolve(e, k[0]) for e, k in zip(errors, backward, strict=True))
    close(first.matrix.base, [1 - sent])
    close(link.matrix.base, forward - errors.sum(1)[:, None, None])


def test_copies_files_and_modules_go_on_alike(tmp_path):
    net = network({"transformation": analog.ReducePrecision(precision=8)}, optimizer_type="adam")
    net.learn(X, T, minibatch_size=5)
    twins = [copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    twins.append(rv.restore(net.checkpoint(tmp_path / "net")))
    fresh = network({"transformation": analog.ReducePrecision(precision=8)}, seed=1)
    fresh.load(net.save(tmp_path / "net.pnl"))
    close(fresh.predict(X), net.predict(X))
    close(outputs(net.to_torch(), X.reshape(10, -1)), net.predict(X))
    for each in (net, *twins):
        each.learn(X, T, minibatch_size=5)
    for twin in twins:
        np.testing.assert_array_equal(twin.predict(X), net.predict(X))
    assert "6 \N{MULTIPLICATION SIGN} 2" in net.show_graph(
        show_dimensions=True, output_fmt="source"
    )


def test_a_sweep_a_population_and_a_search_do_what_one_network_does():
    alone = network(seed=1, learning_rate=0.05)
    loss = alone.score(X, T)["loss"]
    population = particles.Population(alone, 3, spread=0, seed=0)
    close(population.losses(X, T), [loss] * 3)
    task = search.Task(alone, X, T, steps=4, minibatch_size=5)
    assert np.isfinite(search.evaluate([rules.sgd(0.05)], task)).all()
    runs = network().sweep(X, T, learning_rate=[0.2, 0.05], seeds=[0, 1], minibatch_size=5)
    alone.learn(X, T, minibatch_size=5)
    close(runs[3].predict(X), alone.predict(X))
    close(alone.simulate(X, 9)[alone.nodes[-1]][0, 8], alone.predict(X)[:, 0])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 2, 3, padding="same"), nn.BatchNorm2d(2)
        self.second, self.out = nn.Conv2d(4, 3, 2, stride=2, dilation=(1, 2)), nn.Linear(3, 3)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = functional.relu(x + self.norm(self.first(x)))
        y = self.second(torch.cat([y, x], 1))
        return self.out(functional.adaptive_avg_pool2d(y, 1).view(x.size(0), -1))


MODULES = {
    "residual": Residual,
    "one axis": lambda: nn.Sequential(
        *(nn.Flatten(), nn.Unflatten(1, (4, 28)), nn.Conv1d(4, 2, 5, 2, 1), nn.MaxPool1d(3, 2, 1)),
        *(nn.AvgPool1d(2, ceil_mode=True), nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 3)),
    ),
    "norms": lambda: nn.Sequential(
        *(nn.AvgPool2d(2), nn.LayerNorm((2, 3, 4)), nn.Conv2d(2, 3, (3, 4), bias=False)),
        *(nn.Flatten(), nn.BatchNorm1d(3), nn.LayerNorm(3, elementwise_affine=False)),
    ),
    "analog": lambda: analog.convert(
        nn.Sequential(nn.Conv2d(2, 3, (7, 8)), nn.Flatten()),
        weights=analog.ReducePrecision(precision=64),
        biases=analog.ReducePrecision(precision=32),
        inputs=analog.Clamp(),
    ),
}


@pytest.mark.parametrize("bias_nodes", [True, False])
@pytest.mark.parametrize("name", MODULES)
def test_a_module_from_torch_learns_as_it_would(name, bias_nodes):
    torch.manual_seed(0)
    module = MODULES[name]().double().eval()
    net = rv.from_torch(module, X, bias_nodes=bias_nodes, learning_rate=0.1)
    close(net.predict(X), outputs(module))
    net.learn(X, T, minibatch_size=5)
    train(module, torch.optim.SGD(module.parameters(), 0.1), X, T, 5)
    close(net.predict(X), outputs(module))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (nn.BatchNorm2d(2), "call eval"),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), "padding_mode"),
        (nn.Conv2d(3, 2, 3), r"shape \(2, 2, 3, 3\)"),
        (nn.Conv1d(2, 2, 3), "channels, length"),
        (nn.ConvTranspose2d(2, 2, 3), "nothing like it"),
        (nn.MaxPool2d(2, dilation=2), "dilation"),
        (nn.AdaptiveAvgPool2d(3), "must divide"),
        (nn.LayerNorm(8), "shared within samples"),
    ],
)
def test_other_layers_are_refused_by_name(part, message):
    with pytest.raises(RanvierError, match=f"'1' .{type(part).__name__}.*{message}"):
        rv.from_torch(nn.Sequential(nn.Tanh(), part), X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": (1, 5, 5)}, r"image of \(1, 5, 5\), which is 25 units, but .* has 36"),
        ({"image": None}, "give it image="),
        ({"image": 36}, "channels, height, width"),
        ({"filters": 3}, r"sends an image of \(3, 4, 4\), which is 48 units, but .* has 32"),
        ({"kernel_size": 7}, r"spans \(7, 7\), but its image with the padding is only \(6, 6\)"),
        ({"image": (1, 36), "kernel_size": (3, 3)}, "has one axis"),
        ({"groups": 2}, "must divide both its 1 channels"),
        ({"stride": 0}, "stride"),
        ({"padding": "same", "stride": 2}, "needs a stride of 1"),
        ({"padding": "full"}, "padding"),
        ({"padding": 10**6}, "the limit is"),
        ({"matrix": np.ones((1, 2, 3, 3))}, r"shape \(2, 1, 3, 3\)"),
        ({"bias": np.ones(32)}, "each of the 2"),
        ({"learning_rule": rules.oja()}, "local rule"),
    ],
)
def test_shapes_that_do_not_fit_are_refused_when_declared(options, message):
    options = {"image": (1, 6, 6), "filters": 2, "kernel_size": 3, **options}
    with pytest.raises(RanvierError, match=message):
        rv.ConvolutionProjection(layer(36), layer(32), **options)


def test_pooling_that_does_not_fit_is_refused_when_declared():
    with pytest.raises(RanvierError, match=r"16 units, but it is given 20"):
        layer(20, rv.MaxPool((1, 4, 4), 2))
    with pytest.raises(RanvierError, match="at most half"):
        rv.MaxPool((1, 4, 4), 2, padding=2)
    with pytest.raises(RanvierError, match="give it to the constructor"):
        rv.MaxPool((1, 4, 4), 2).stride = 1
