"""A score is what ordinary learning with the same rule ends with."""

import pickle

import numpy as np
import pytest
from support.tasks import INPUTS, TARGETS, loss_of, network, task, trained_loss

import ranvier as rv
from ranvier import rules, search
from ranvier.backends import compile_program
from ranvier.errors import RanvierError
from ranvier.functions import effects
from ranvier.updates.catalogue import CATALOGUE

PYTHON = rv.ExecutionMode.Python


def bold(param, grad, loss, prev_loss, step, gain):
    gain = np.where(step == 1, 0.1, gain * np.where(loss <= prev_loss, 1.1, 0.7))
    return {"param": param - gain * grad, "gain": gain}


def test_scores_are_those_of_ordinary_learning():
    given = [*(make(learning_rate=0.03) for make in CATALOGUE.values()), rules.Rule(bold, ["gain"])]
    np.testing.assert_allclose(search.evaluate(given, task()), [*map(trained_loss, given)], 1e-9)


def test_the_mode_does_not_change_a_score(mode):
    rule = rules.lamb(0.05)
    (score,) = search.evaluate([rule], task(steps=4, execution_mode=mode))
    assert score == pytest.approx(trained_loss(rule, steps=4), 1e-9)


@pytest.mark.parametrize(("loss", "terms"), [(rv.Loss.MSE, 1), (rv.Loss.SSE, TARGETS.size)])
def test_noise_shuffling_and_a_short_minibatch_are_those_of_learning(loss, terms):
    def noisy(rule):
        chain = [effects.Clamp(), effects.ReducePrecision(16), effects.GaussianNoise(std=0.05)]
        weights = rv.MappingProjection(matrix=rv.XavierMatrix(), transformation=chain)
        first, last = (rv.TransferMechanism(input_shapes=n) for n in (5, 3))
        return rv.AutodiffComposition([first, weights, last], rule, loss, weight_decay=0.1, seed=4)

    rule, options = rules.adam(0.05), {"minibatch_size": 5, "randomize_minibatches": True}
    problem = task(noisy("sgd"), **options)
    scores = [*search.evaluate([rule], problem), *search.evaluate([rules.sgd(), rule], problem)[1:]]
    wanted = terms * trained_loss(rule, noisy(rule), **options)
    assert scores[0] == scores[1] == pytest.approx(wanted, 1e-9)


def test_validation_data_is_scored_and_not_trained_on():
    rule, held = rules.adam(0.05), (INPUTS[:9] + 1, TARGETS[:9])
    trained_loss(rule, net := network(rule))
    (score,) = search.evaluate([rule], task(validation=held, execution_mode=PYTHON))
    assert score == pytest.approx(loss_of(net, *held), 1e-9)


def test_a_rules_rate_is_that_of_the_call_and_a_projections_own_stays():
    def make(rule="sgd"):
        net = network(rule, learning_rate=0.2)
        net.projections[0].learning_rate = 0.01
        return net

    found = search.evaluate([rules.sgd(0.05), "sgd"], task(make()))
    wanted = [trained_loss(None, make(), learning_rate=0.05), trained_loss(None, make())]
    np.testing.assert_allclose(found, wanted, 1e-9)


def test_a_task_keeps_its_start_and_leaves_the_composition_alone():
    net, inputs = network(), INPUTS.copy()
    net.learn(INPUTS, TARGETS, learning_rate=0.05, execution_mode=PYTHON)
    weights = net.projections[0].matrix.base.copy()
    problem = search.Task(net, inputs, TARGETS, steps=24, minibatch_size=8)
    (before,) = search.evaluate([rules.sgd(0.1)], problem)
    np.testing.assert_array_equal(net.projections[0].matrix.base, weights)
    assert before == pytest.approx(trained_loss(None, net, learning_rate=0.1), 1e-9)
    inputs[:] = 0
    for same in (problem, pickle.loads(pickle.dumps(problem))):
        assert search.evaluate([rules.sgd(0.1)], same) == [before]


def test_nothing_compiles_for_a_candidate():
    problem = task()
    search.evaluate(["adam"], problem)
    before = compile_program.cache_info()
    scores = search.evaluate(
        [search.mutate(rules.adam(0.03), seed) for seed in range(100)], problem
    )
    assert compile_program.cache_info() == before
    assert len(set(scores)) > 50


def test_rules_that_fail_score_infinity_wherever_they_stand():
    dividing = rules.Rule(lambda param, grad: {"param": param - grad / (grad - grad)})
    rooting = rules.Rule(lambda param, grad: {"param": np.sqrt(param - grad)})
    good = [rules.adam(0.03), rules.sgd(0.1)]
    scores = search.evaluate([dividing, good[0], rules.sgd(1e30), good[1], rooting], task())
    assert scores[::2].tolist() == [np.inf] * 3
    assert scores[1::2].tolist() == search.evaluate(good, task()).tolist()
    assert search.evaluate([], task()).shape == (0,)


@pytest.mark.parametrize("batch", [1, 4])
def test_local_rules_score_as_they_learn(batch):
    def make(rule):
        first, last = rv.TransferMechanism(input_shapes=5), rv.TransferMechanism(input_shapes=3)
        weights = rv.MappingProjection(matrix=rv.XavierMatrix(), learning_rule=rule, name="w")
        return rv.Composition([first, weights, last], seed=1)

    def score(weights, outputs):
        return np.sum(np.sin(weights["w"])) + outputs.std()

    options = {"steps": 12, "minibatch_size": batch}
    given = [rules.reward_hebbian(0.02, 0.5), rules.oja(0.02), rules.bcm(0.01), rules.kohonen(0.2)]
    fixed = rules.Rule(lambda param, pre: {"param": param + pre})
    problem = search.Task(make(fixed), INPUTS, rewards=TARGETS[:, 0], score=score, **options)
    for rule, found in zip(given, search.evaluate(given, problem), strict=True):
        net, rewards = make(rule), TARGETS[:, 0] if "reward" in rule.asks else None
        net.learn(INPUTS, rewards=rewards, execution_mode=PYTHON, **options)
        weights = net.projections[0].matrix.base
        assert found == pytest.approx(score({"w": weights}, INPUTS @ weights), 1e-9)


def test_sequences_and_masks_are_those_of_learning():
    def make(rule="sgd"):
        layers = [rv.TransferMechanism(input_shapes=n) for n in (5, 3)]
        loop = rv.RecurrentTransferMechanism(input_shapes=4, function=rv.Tanh, matrix=np.eye(4) / 2)
        pathway = [layers[0], rv.XavierMatrix(), loop, rv.XavierMatrix(), layers[1]]
        return rv.AutodiffComposition(pathway, rule, seed=0)

    rule, mask = rules.adam(0.05), np.arange(32) % 16 > 9
    data = {"inputs": INPUTS, "targets": TARGETS, "sequence_length": 8, "target_mask": mask}
    options = {"steps": 6, "minibatch_size": 8, "execution_mode": PYTHON}
    (score,) = search.evaluate([rule], search.Task(make(), data, **options))
    (net := make(rule)).learn(data, **options)
    net.run({"inputs": INPUTS, "sequence_length": 8}, execution_mode=PYTHON)
    errors = np.array(net.results)[-32:, 0] - TARGETS
    assert score == pytest.approx(np.mean(errors[mask] ** 2), 1e-9)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: search.Task("net", INPUTS, TARGETS), "a composition"),
        (lambda: task(steps=0), "steps"),
        (lambda: task(steps=10**15), "lower steps"),
        (lambda: task(minibatch_size=33), "only 32 trials"),
        (lambda: task(validation=INPUTS), "a pair"),
        (lambda: task(validation=(INPUTS, None)), "no loss to score"),
        (lambda: task(score=3), "a function"),
        (lambda: search.Task(network(), INPUTS), "needs targets"),
        (lambda: search.Task(network(), lambda n: {}), "must repeat"),
        (lambda: search.Task(network(), {"inputs": INPUTS, "epochs": 2}, TARGETS), "drop epochs"),
        (lambda: search.evaluate(rules.adam(), task()), "a list of rules"),
        (lambda: search.evaluate(["adan"], task()), "Did you mean 'adam'"),
        (lambda: search.evaluate([rules.oja()], task()), "local learning_rule"),
        (lambda: search.evaluate(["adam"], network()), "a Task"),
        (lambda: search.evaluate(["sgd"], task(score=lambda _, y: y)), "one number"),
    ],
)
def test_bad_input_is_refused_with_the_reason(act, words):
    with pytest.raises(RanvierError, match=words):
        act()
