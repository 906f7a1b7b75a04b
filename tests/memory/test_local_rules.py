"""Local rules, against their formulas in NumPy and values from PsyNeuLink."""

import numpy as np
import pytest

import ranvier as rv
from ranvier import rules

RNG = np.random.default_rng(0)
X, W, REWARDS = RNG.normal(size=(11, 4)), RNG.normal(0, 0.4, (4, 6)), RNG.normal(size=11)
RATE = 0.05


def network(rule, function=rv.Tanh, **options):
    sender = rv.TransferMechanism(input_shapes=4)
    receiver = rv.TransferMechanism(input_shapes=6, function=function)
    link = rv.MappingProjection(matrix=W, learning_rule=rule)
    return rv.Composition([sender, link, receiver], **options), link


def bcm(w, x, y, trial, memory):
    threshold = memory.get("threshold", 0)
    memory["threshold"] = 0.75 * threshold + 0.25 * y**2
    return np.outer(x, y * (y - threshold))


def kohonen(w, x, y, trial, memory):
    grid = np.array([divmod(unit, 3) for unit in range(6)])
    winner, shrunk = np.linalg.norm(x[:, None] - w, axis=0).argmin(), 0.5 ** (trial / 8)
    nearness = np.exp(-((grid - grid[winner]) ** 2).sum(1) / (2 * (1.5 * shrunk) ** 2))
    return shrunk * nearness * (x[:, None] - w)


def rewarded(w, x, y, trial, memory):
    memory["trace"] = 0.5 * memory.get("trace", 0) + np.outer(x, y)
    return REWARDS[trial] * memory["trace"]


CASES = {
    "hebbian": (lambda: "hebbian", lambda w, x, y, *_: np.outer(x, y)),
    "oja": (rules.oja, lambda w, x, y, *_: np.outer(x, y) - w * y**2),
    "bcm": (lambda: rules.bcm(time_constant=4), bcm),
    "kohonen": (lambda: rules.kohonen(radius=1.5, map_width=3, half_life=8), kohonen),
    "reward": (lambda: rules.reward_hebbian(trace_decay=0.5), rewarded),
}


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", CASES)
def test_shipped_rule(name, batch, mode):
    make, change = CASES[name]
    net, link = network(make())
    rewards = REWARDS if name == "reward" else None
    net.learn(X, minibatch_size=batch, rewards=rewards, execution_mode=mode)
    w, memory = W, {}
    for first in range(0, len(X), batch):
        for trial, y in enumerate(np.tanh(X[first : first + batch] @ w), first):
            w = w + RATE * change(w, X[trial], y, trial, memory)
    np.testing.assert_allclose(link.matrix.base, w, atol=1e-12)
    assert len(net.results) == len(X)
    assert len(net.torch_losses) == 0


def test_a_hebbian_recurrent_layer_matches_psyneulink(mode):
    layer = rv.RecurrentTransferMechanism(
        input_shapes=4, matrix=np.full((4, 4), 0.1), enable_learning=True
    )
    net, pattern = rv.Composition([layer]), {layer: [1, 1, 0, 0]}
    net.run(pattern, num_trials=2, execution_mode=mode)
    net.learn(pattern, execution_mode=mode)
    np.testing.assert_allclose(layer.value, [[1.28, 1.28, 0.28, 0.28]])
    wanted = [[0.1, 0.18192, 0.11792, 0.11792], [0.11792, 0.11792, 0.1, 0.10392]]
    np.testing.assert_allclose(layer.matrix.base[[0, 2]], wanted)


def test_local_rules_learn_beside_backpropagation(mode):
    net, local = network(rules.oja(learning_rate=0.02))
    v, targets = RNG.normal(size=(6, 2)), RNG.normal(size=(11, 2))
    readout = rv.MappingProjection(matrix=v)
    outer = rv.AutodiffComposition(
        [net, readout, rv.TransferMechanism(input_shapes=2)], learning_rate=0.1
    )
    outer.learn(X, targets, execution_mode=mode)
    w = W
    for x, t in zip(X, targets, strict=True):
        y = np.tanh(x @ w)
        w, v = w + 0.02 * (np.outer(x, y) - w * y**2), v - 0.1 * np.outer(y, y @ v - t)
    np.testing.assert_allclose(local.matrix.base, w, atol=1e-12)
    np.testing.assert_allclose(readout.matrix.base, v, atol=1e-12)


def test_a_node_can_compute_the_reward(mode):
    net, link = network(rules.reward_hebbian())
    critic = rv.ProcessingMechanism()
    net.add_projection(sender=link.receiver.owner, receiver=critic)
    net.learn(X, rewards=critic, execution_mode=mode)
    w = W
    for x in X:
        y = np.tanh(x @ w)
        w = w + RATE * y.sum() * np.outer(x, y)
    np.testing.assert_allclose(link.matrix.base, w, atol=1e-12)


def test_a_projection_can_have_an_optimizer_of_its_own():
    def trained(optimizer, rule):
        _, link = network(rule)
        pathway = [link.sender.owner, link, link.receiver.owner]
        rv.AutodiffComposition(pathway, optimizer, learning_rate=0.1).learn(X, np.zeros(6))
        return link.matrix.base

    np.testing.assert_array_equal(trained("sgd", "adam"), trained("adam", None))
    assert not np.allclose(trained("sgd", "adam"), trained("sgd", None))


def test_runaway_hebbian_growth_raises_and_leaves_finite_weights(mode):
    net, link = network(rules.hebbian(1e30), rv.Linear)
    with pytest.raises(rv.DivergenceError, match="matrix of"):
        net.learn(X, epochs=3, execution_mode=mode)
    assert np.isfinite(link.matrix.base).all()


def test_what_a_rule_lacks_is_named():
    with pytest.raises(rv.RanvierError, match="rewards="):
        network(rules.reward_hebbian())[0].learn(X)
    with pytest.raises(rv.RanvierError, match="patience"):
        network("oja")[0].learn(X, patience=2)
    with pytest.raises(rv.RanvierError, match="learnable=False"):
        rv.MappingProjection(learnable=False, learning_rule="oja")
