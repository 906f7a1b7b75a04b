"""A projection's bias learns as that of a torch layer, and goes wherever its matrix goes."""

import numpy as np
import pytest
import torch
from support.networks import START, T, X, close, integrator, layer, normal
from torch import nn

import ranvier as rv
from ranvier import particles, rules, search

BIAS = normal(3, 4)


def biased(bias=BIAS, **options):
    lower = rv.MappingProjection(matrix=START[0], bias=bias, name="lower")
    upper = rv.MappingProjection(matrix=START[1], bias=bias is not False, name="upper")
    pathway = [layer(2), lower, layer(4, rv.Tanh), upper, layer(3, rv.Logistic)]
    return rv.AutodiffComposition(pathway, **{"learning_rate": 0.1, **options})


def weights(net):
    return [np.array(part) for link in net.projections for part in (link.matrix, link.bias)]


def in_torch(optimizer="SGD", epochs=1, batch=1, **settings):
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3), nn.Sigmoid()).double()
    starts = [START[0].T, BIAS, START[1].T, np.zeros(3)]
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, starts), strict=True)))
    return trained(model, getattr(torch.optim, optimizer), epochs, batch, **settings)


def trained(model, optimizer=torch.optim.SGD, epochs=1, batch=1, **settings):
    stepper = optimizer(model.parameters(), lr=0.1, **settings)
    batches = [*zip(torch.tensor(X).split(batch), torch.tensor(T).split(batch), strict=True)]
    for x, t in batches * epochs:
        stepper.zero_grad()
        nn.functional.mse_loss(model(x), t).backward()
        stepper.step()
    return model


def weights_in(model):
    return [parameter.detach().numpy().T for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("optimizer", "options", "batch"),
    [
        ("SGD", {"weight_decay": 0.05}, 1),
        ("Adam", {"optimizer_type": "adam", "weight_decay": 0.05}, 2),
        ("AdamW", {"optimizer_type": rules.adamw(weight_decay=0.05)}, 2),
    ],
)
def test_biases_learn_as_in_torch(optimizer, options, batch, mode):
    net = biased(**options)
    net.learn(X, T, epochs=3, minibatch_size=batch, execution_mode=mode)
    close(weights(net), weights_in(in_torch(optimizer, 3, batch, weight_decay=0.05)))


def test_a_bias_follows_the_rate_of_its_projection_and_has_contexts():
    net = biased()
    lower, upper = net.projections
    net.learn(X, T, learning_rate={lower: False}, context="a")
    close(lower.parameters.bias.get("a"), BIAS, 0)
    assert upper.bias.base.all()
    close(upper.value, upper.variable @ upper.matrix.base + upper.bias.base)
    close(upper.parameters.bias.get(net), np.zeros(3), 0)
    outer = rv.Composition([net])
    close(outer.run(X, context="a"), net.run(X, context="a"))


@pytest.mark.parametrize(
    ("last", "rule"),
    [
        (lambda: integrator(3, rv.Tanh), None),
        (lambda: integrator(3, rv.Tanh, [0.2, 0.5, 0.7]), None),
        (lambda: layer(3, rv.Tanh), "oja"),
    ],
    ids=["trace", "trace for each unit", "local rule"],
)
def test_a_bias_is_a_projection_from_a_unit_that_sends_one(last, rule, mode):
    matrix, bias, options = normal(4, 2, 3), normal(5, 3), {"learning_rule": rule}
    link = rv.MappingProjection(matrix=matrix, bias=bias, **options)
    joined = rv.MappingProjection(matrix=np.vstack([matrix, bias]), **options)
    for projection, x in ((link, X), (joined, np.c_[X, np.ones(5)])):
        net = rv.AutodiffComposition([layer(x.shape[1]), projection, last()], learning_rate=0.1)
        for _ in range(2):
            net.learn(x, T, minibatch_size=2, execution_mode=mode)
            net.reset()
    close(np.vstack([link.matrix.base, link.bias.base]), joined.matrix.base)


def test_to_torch_and_back():
    net, wanted = biased(), weights_in(in_torch())
    module = trained(net.to_torch())
    assert list(module.state_dict()) == ["lower", "lower_bias", "upper", "upper_bias"]
    assert module.projections_map["upper"].bias is module.upper_bias
    close(weights(rv.from_torch(module, X)), wanted)
    net.copy_weights_from_torch(module)
    close(weights(net), wanted)
    with pytest.raises(rv.AutodiffCompositionError, match="'lower' has a bias in only one"):
        net.copy_weights_from_torch(biased(False).to_torch())


def test_from_torch_can_put_biases_into_projections():
    net = rv.from_torch(in_torch(epochs=0), X, bias_nodes=False, learning_rate=0.1)
    assert net.projections.names == ["0.weight", "2.weight"]
    net.learn(X, T)
    close(weights(net), weights_in(in_torch()))


def test_a_fixed_bias_of_a_layer_that_learns_keeps_its_node():
    model = in_torch(epochs=0)
    model[0].bias.requires_grad = False
    net = rv.from_torch(model, X, bias_nodes=False)
    assert net.projections.names == ["0.weight", "0.bias", "2.weight"]
    close(net.run(X)[0], model(torch.tensor(X))[-1].detach())


def test_a_sweep_trains_biases_and_varies_their_start():
    runs = biased(True).sweep(X, T, parameters={"lower.bias": [0.5, BIAS]})
    close(weights(runs[1]), weights_in(in_torch()))
    alone = biased([0.5] * 4)
    alone.learn(X, T)
    close(weights(runs[0]), weights(alone))


def test_a_population_holds_biases():
    population = particles.Population(biased(), 2, seed=0)
    assert population.weights.shape == (2, 8 + 4 + 12 + 3)
    alone = population[1]
    assert not np.allclose(alone.projections[0].bias.base, BIAS)
    population.learn(X, T, steps=2)
    alone.learn(X, T, epochs=2, minibatch_size=5)
    close(weights(population[1]), weights(alone))


def test_a_search_trains_biases():
    def score(found, _):
        return found["lower.bias"].sum() + found["upper.bias"].sum()

    task = search.Task(biased(), X, T, steps=5, score=score)
    wanted = sum(bias.sum() for bias in weights_in(in_torch("Adam"))[1::2])
    close(np.ravel(search.evaluate([rules.adam(0.1)], task)), [wanted])


def test_files_hold_biases(tmp_path):
    net, other = biased(optimizer_type="adam"), biased(True)
    net.learn(X, T)
    other.load(net.save(tmp_path / "w.pnl"))
    close(weights(other), weights(net), 0)
    twin = rv.restore(net.checkpoint(tmp_path / "c"))
    twin.learn(X, T)
    close(weights(twin), weights_in(in_torch("Adam", epochs=2)))
    close(twin.projections[0].defaults.bias, BIAS, 0)


def test_a_file_must_have_the_biases_of_its_network(tmp_path):
    plain, net = biased(False), biased()
    assert list(torch.load(plain.save(tmp_path / "a"), weights_only=False)) == ["lower", "upper"]
    with pytest.raises(rv.FileError, match=r"no bias named 'lower\.bias'"):
        net.load(tmp_path / "a")
    with pytest.raises(rv.FileError, match=r"lower\.bias"):
        plain.load(net.save(tmp_path / "b"))


def test_a_drawing_shows_biases():
    assert biased().show_graph(output_fmt="source").count("+ bias") == 2


@pytest.mark.parametrize(
    "bias", [[1, 2], [1], np.ones((2, 4)), [0, 0, 0, np.nan], [], "zeros", rv.XavierMatrix()]
)
def test_a_bad_bias_is_refused(bias):
    with pytest.raises(rv.SettingError, match="bias of MappingProjection 'lower'"):
        biased(bias)
    link = biased().projections["lower"]
    with pytest.raises(rv.SettingError, match="bias of MappingProjection 'lower'"):
        link.parameters.bias.set(bias)
    close(link.bias.base, BIAS, 0)


def test_a_bias_cannot_be_added_or_removed_later():
    without, with_one = (biased(bias).projections["lower"] for bias in (False, True))
    assert without.bias is None
    assert without.parameters.bias.get() is None
    with pytest.raises(rv.SettingError, match="bias=True"):
        without.bias = np.ones(4)
    with pytest.raises(rv.SettingError, match="bias of"):
        with_one.bias = None
