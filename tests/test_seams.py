"""What one part makes, the others take."""

import copy

import numpy as np
import pytest
import torch

import ranvier as rv
from ranvier import analog, particles, rules, search

X, Y = (np.random.default_rng(seed).normal(size=(8, n)) for seed, n in enumerate((3, 2)))


def network(transformation=None, **options):
    a, b, c = (rv.TransferMechanism(input_shapes=n, function=rv.Tanh) for n in (3, 4, 2))
    link = rv.MappingProjection(matrix=rv.XavierMatrix(), transformation=transformation)
    return rv.AutodiffComposition([a, link, b, rv.XavierMatrix(), c], seed=0, **options)


def outputs(net, **options):
    net.run(X, **options)
    return net.results[-len(X) :, 0]


def test_copies_of_a_named_context_run_trained():
    net = network(learning_rate=0.2)
    net.learn(X, Y, epochs=5, context="subject")
    swept = net.sweep(inputs=X, targets=Y, learning_rate=[0.0], context="subject")[0]
    member = particles.Population(net, 2)[0]
    wanted = outputs(net, context="subject")
    assert not np.allclose(wanted, outputs(net), atol=0.01)
    for twin in (swept, member):
        np.testing.assert_allclose(outputs(twin), wanted, atol=1e-12)


def test_a_module_comes_back_from_torch_with_its_new_weights():
    net = network([analog.ReducePrecision(precision=64)])
    before, module = outputs(net), net.to_torch()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter *= 2
        wanted = module(torch.tensor(X)).numpy()
    back = rv.from_torch(module, torch.tensor(X), learning_rate=0.3)
    np.testing.assert_allclose(outputs(back), wanted, atol=1e-12)
    np.testing.assert_array_equal(outputs(net), before)
    assert back.learning_rate == 0.3
    with pytest.raises(rv.TraceError, match="copy_weights_from_torch"):
        rv.from_torch(copy.deepcopy(module), torch.tensor(X))


def test_noise_cannot_be_switched_in_a_compiled_module():
    module = network([analog.GaussianNoise(std=0.1, precision=8)]).to_torch()
    with pytest.raises(rv.RanvierError, match="to_torch"):
        analog.set_noise(module, False)


def test_a_rule_that_is_assigned_trains_as_it_scored():
    net, rule = network(learning_rate=0.5), rules.adam(learning_rate=0.01)
    (score,) = search.evaluate([rule], search.Task(net, X, Y, steps=24))
    net.optimizer_type = rule
    net.learn(X, Y, steps=24)
    assert np.mean((outputs(net) - Y) ** 2) == pytest.approx(score, rel=1e-9)


def test_weights_beyond_float32_are_refused():
    net = network(dtype="float32")
    net.projections[0].matrix.base = np.full((3, 4), 1e300)
    with pytest.raises(rv.RanvierError, match="float32"):
        net.run(X)


def test_a_callback_that_adds_an_input_gets_a_clear_error():
    net = network()
    with pytest.raises(rv.CompositionError, match="changed during"):
        net.learn(X, Y, call_after_minibatch=lambda: net.add_node(rv.TransferMechanism()))
    assert len(net.torch_losses) == 1


def test_what_was_learned_while_nested_can_be_taken_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inner = network()
    outer = rv.AutodiffComposition([inner], learning_rate=0.3)
    outer.learn(X, Y)
    wanted = outputs(outer)
    assert not np.allclose(outputs(inner), wanted, atol=0.01)
    inner.load(inner.save(context=outer), context=inner)
    np.testing.assert_allclose(outputs(inner), wanted, atol=1e-12)
