"""Short calls in a loop take a shorter path, which must leave no trace."""

import copy
import random

import numpy as np
import pytest
from support import stored
from support.networks import T, X, by_torch, chain, close, layer

import ranvier as rv
from ranvier.training import cache


@pytest.fixture
def repeated(monkeypatch):
    """For each call after the first of its kind, whether the cache spared it all checks."""
    taken, recall = [], cache.recall

    def watched(runtime, *args, learns):
        call = recall(runtime, *args, learns=learns)
        taken.extend([call is not None] * (learns in runtime.calls))
        return call

    monkeypatch.setattr(cache, "recall", watched)
    return taken


def test_trials_learned_one_call_each_give_the_weights_of_torch(repeated, mode):
    built, wanted, x, t = chain(), by_torch(), np.empty(2), np.empty(3)
    for x[:], t[:] in zip(X, T, strict=True):  # The same arrays, with other numbers.
        output = built.learn(x, t, execution_mode=mode)
    assert repeated == [True] * 4
    close(built.weights(), wanted.weights)
    close(output, wanted.outputs[-1:])
    close(np.reshape(built.net.torch_targets, T.shape), T)


def spellings(built, x, t):
    first, last, target = built.first, built.last, built.net.target_nodes[0]
    return {
        "bare": (x, t),
        "lists": ({first: x.tolist()}, {last: t.tolist()}),
        "target node": ({target: t, first: x},),
        "packed": ({"inputs": {first: x}, "targets": {last: t}, "epochs": 1},),
    }


@pytest.mark.parametrize("spelling", ["bare", "lists", "target node", "packed"])
def test_each_plain_spelling_is_repeated(spelling, repeated):
    built = chain()
    for x, t in zip(X, T, strict=True):
        built.net.learn(*spellings(built, x, t)[spelling])
    assert repeated == [True] * 4
    close(built.weights(), by_torch().weights)


def test_labels_are_repeated(repeated):
    one, all_at_once = (chain(last=rv.Linear, loss_spec=rv.Loss.CROSS_ENTROPY) for _ in range(2))
    labels = [0, 2, 1, 1, 0]
    for x, label in zip(X, labels, strict=True):
        one.learn(x, [label])
    assert repeated == [True] * 4
    all_at_once.learn(X, labels)
    close(one.weights(), all_at_once.weights())


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([np.nan, 0], rv.DataError, "inputs for .* must be finite"),
        ([1, 2, 3], rv.DataError, "inputs for .* must have the shape"),
        ([1e300, 1e300], rv.DivergenceError, "at step 1"),
    ],
)
def test_a_bad_call_among_good_ones_gets_its_error_and_changes_nothing(x, error, message, repeated):
    built = chain(layer(4), rv.Linear, 0.01)
    for _ in range(2):
        built.learn(X[0], T[0])
    before = stored.snapshot(built.net)
    with pytest.raises(error, match=message):
        built.learn(x, T[0])
    assert repeated == [True, error is rv.DivergenceError]
    assert stored.snapshot(built.net) == before


@pytest.mark.parametrize("kind", [int, np.int64])
def test_epochs_among_the_data_count_in_each_call(kind):
    built = chain()
    for epochs in (1, 1, 1, 2, 2, 2, 3):
        built.net.learn({"inputs": X[0], "targets": T[0], "epochs": kind(epochs)})
    assert len(built.net.torch_losses) == 12


def test_a_rate_of_false_is_not_taken_for_zero():
    moments = []
    for rates in ([0.0, 0.0, False, 0.1], [0.0, 0.0, 0.0, 0.1]):
        built = chain(optimizer_type="adam")
        for x, rate in zip(X, rates, strict=False):
            built.learn(x, T[0], learning_rate={built.links[0]: rate})
        moments.append(built.weights()[0])
    assert np.abs(moments[0] - moments[1]).max() > 1e-4


def live(net, seed):
    """Bursts of like calls, with an edit or other arguments between. Gives all that was seen."""
    rng, numbers, seen = random.Random(seed), np.random.default_rng(seed), []
    link, first, last = next(iter(net.network.trainers)), net.nodes["in"], net.nodes["out"]
    edits = [
        lambda: setattr(net, "learning_rate", rng.random() / 10),
        lambda: setattr(link, "learning_rate", rng.choice([None, False, 0.02])),
        lambda: setattr(net, "optimizations_per_minibatch", rng.randint(1, 2)),
        lambda: setattr(net, "retain_torch_losses", rng.choice([rv.MINIBATCH, rv.EPOCH, None])),
        lambda: setattr(net, "retain_torch_targets", rng.choice([rv.TRIAL, rv.RUN, None])),
        lambda: setattr(net, "refresh_losses", rng.random() < 0.3),
        lambda: setattr(net, "weight_decay", rng.random() / 10),
        lambda: link.matrix.base.__imul__(0.9),
        lambda: last.set_log_conditions(rv.VALUE),
        lambda: net.reset(clear_results=True),
        lambda: stored.train(net, 1),
    ]
    choices = [{"epochs": 2}, {"context": "other"}, {"learning_rate": 0.03}, {"num_trials": 3}]
    choices += [{"minibatch_size": rv.TRAINING_SET}, {"randomize_minibatches": True}, {}, {}]
    for _ in range(8):
        trials, options = rng.randint(1, 2), rng.choice(choices)
        shared = {name: options[name] for name in options.keys() & {"context", "num_trials"}}
        for _ in range(6):
            inputs = {first: numbers.normal(size=(trials, 3))}
            seen.append(net.learn(inputs, {last: numbers.random((trials, 2))}, **options).tolist())
            seen.append(net.run(inputs, **shared).tolist())
            if rng.random() < 0.2:
                rng.choice(edits)()
        seen.append(stored.snapshot(net))
    return seen


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", stored.NETWORKS)
@pytest.mark.filterwarnings("ignore:.*refresh_losses")
def test_repeating_changes_nothing_that_can_be_seen(name, seed, repeated, monkeypatch):
    net = stored.NETWORKS[name]()
    twin = copy.deepcopy(net)
    found = live(net, seed)
    assert any(repeated)
    monkeypatch.setattr(cache, "remember", lambda *_: None)
    assert found == live(twin, seed)


def test_a_bad_option_is_named_after_a_remembered_call():
    built = chain()
    built.learn(X[0], T[0])
    with pytest.raises(rv.SettingError, match="report_progress"):
        built.learn(X[0], T[0], report_progress=np.ones(2))


def test_a_dict_of_rates_may_be_edited_between_calls(repeated):
    built, twin, rates = chain(), chain(), {}
    for x, t, rate in zip(X, T, [0.1, 0.1, 0.5, 0.5, 0.2], strict=True):
        rates[built.links[0]] = rate
        built.learn(x, t, learning_rate=rates)
        twin.learn(x, t, learning_rate={twin.links[0].name: rate})
    assert repeated == [True, False] * 2
    close(built.weights(), twin.weights())


def test_a_rate_in_an_array_may_be_edited_between_calls():
    built, twin, rate = chain(), chain(), np.zeros(())
    for x, t, rate[()] in zip(X, T, [0.1, 0.1, 0.5, 0.5, 0.2], strict=True):
        built.learn(x, t, learning_rate=rate)
        twin.learn(x, t, learning_rate=float(rate))
    close(built.weights(), twin.weights())


def test_a_call_within_a_call_lends_it_nothing():
    def trials():
        built.learn(X[0], T[0], learning_rate=np.array(0.0))
        built.learn(X[0], T[0], learning_rate=0.0)
        yield {"inputs": X[0], "targets": T[0]}

    built = chain()
    built.net.learn(trials())
    for x, t in zip(X[1:], T[1:], strict=True):
        built.learn(x, t)
    close(built.weights(), by_torch().weights)


def test_an_equal_argument_of_another_type_is_checked():
    built = chain()
    for _ in range(2):
        built.learn(X[0], T[0], epochs=1)
    with pytest.raises(rv.SettingError, match="epochs"):
        built.learn(X[0], T[0], epochs=True)
