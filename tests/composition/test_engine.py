"""What the one engine keeps track of: epochs, their losses, trial numbers, patience and edits."""

import copy

import numpy as np
import pytest
from support.networks import T, X, chain, close, integrator, layer

import ranvier as rv
from ranvier import particles, rules, search
from ranvier.training import runtime


def still(**options):
    """One unit that passes its input on, and learns nothing."""
    return rv.AutodiffComposition([layer(), layer()], learning_rate=0.0, seed=0, **options)


@pytest.mark.parametrize("scale", [rv.EPOCH, rv.RUN])
@pytest.mark.parametrize(("batch", "shuffles"), [(1, False), (2, False), (2, True), (3, False)])
@pytest.mark.parametrize("is_function", [False, True])
def test_a_short_minibatch_counts_for_its_trials(scale, batch, shuffles, is_function, mode):
    net, targets = still(retain_torch_losses=scale), np.array([1.0, 1, 2])
    data = {"inputs": np.zeros(3), "targets": targets}
    data = (lambda at: {"inputs": [0], "targets": targets[at]}) if is_function else data
    options = {"minibatch_size": batch, "randomize_minibatches": shuffles, "execution_mode": mode}
    net.learn(data, epochs=4, num_trials=3, **options)
    close(net.torch_losses.ravel(), np.full(4 if scale is rv.EPOCH else 1, 2))


@pytest.mark.parametrize("batch", [1, 4, 5, 10])
def test_each_port_has_the_mean_loss_of_its_own_targets(batch):
    first, near, far = layer(), layer(), layer()
    paths = [[first, near], [first, far]]
    net = rv.AutodiffComposition(paths, learning_rate=0.0, retain_torch_losses=rv.EPOCH)
    masks = {near: np.arange(20) % 10 == 9, far: np.arange(20) < 7}
    data = {"inputs": np.zeros(20), "targets": {near: np.ones(20), far: np.full(20, 2)}}
    runs = net.sweep(**data, target_mask=masks, minibatch_size=batch, learning_rate=[0.0, 0.0])
    net.learn(**data, target_mask=masks, minibatch_size=batch)
    close([net.torch_losses.item(), *runs.final_losses, *runs.epoch_losses[:, 0]], np.full(5, 5))


@pytest.mark.parametrize("carry", ["itself", "checkpoint", "sweep"])
def test_the_loss_of_an_epoch_that_two_calls_share(carry, tmp_path):
    net, data = still(retain_torch_losses=rv.EPOCH), (np.zeros(5), np.array([1.0, 1, 1, 1, 4]))
    if carry == "sweep":
        net = net.sweep(*data, steps=2, minibatch_size=2, learning_rate=[0.0])[0]
    else:
        net.learn(*data, steps=2, minibatch_size=2)
        net = net if carry == "itself" else rv.restore(net.checkpoint(tmp_path / "net"))
    net.learn(*data, minibatch_size=2)
    close(net.torch_losses, [[4]])
    close(net.trial_losses, [1, 1, 16])


@pytest.mark.parametrize("shuffles", [False, True])
def test_data_sets_in_turn_each_keep_their_place(shuffles, tmp_path):
    net, sets = still(), [np.arange(8.0), 10 + np.arange(8.0)]
    for _ in range(4):
        for targets in sets:
            net.learn(np.zeros(8), targets, steps=2, randomize_minibatches=shuffles)
        net = rv.restore(net.checkpoint(tmp_path / "net"))
    assert sorted(np.ravel(net.torch_targets)) == [*sets[0], *sets[1]]


ONES = np.ones((4, 1))
SPELLINGS = {
    "arrays": lambda net: net.learn(ONES, ONES),
    "minibatches": lambda net: net.learn(ONES, ONES, minibatch_size=3),
    "generator": lambda net: net.learn({"inputs": [1], "targets": [1]} for _ in ONES),
    "pairs": lambda net: net.learn({"inputs": [1, 1], "targets": [1, 1]} for _ in range(2)),
    "function": lambda net: net.learn(lambda _: {"inputs": [1], "targets": [1]}, num_trials=4),
    "num_trials": lambda net: net.learn([1], [1], num_trials=4),
    "shuffled": lambda net: net.learn(ONES, ONES, randomize_minibatches=True),
    "watched": lambda net: net.learn(ONES, ONES, minibatch_size=2, call_after_pass=lambda: None),
    "two calls": lambda net: [net.learn(ONES, ONES, steps=2) for _ in range(2)],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_conditions_count_the_trials_of_an_epoch(spelling):
    unit = integrator(reset_stateful_function_when=rv.AtTrial(2))
    net = rv.AutodiffComposition([layer(), unit], learning_rate=0, seed=1)
    SPELLINGS[spelling](net)
    close(net.results.ravel(), [0.5, 0.75, 0.5, 0.75])


def test_a_buffer_that_is_filled_again_trains_as_the_data_itself():
    x, t = np.zeros(2), np.zeros(3)

    def trial(at):
        x[:], t[:] = X[at], T[at]
        return {"inputs": x, "targets": t}

    wanted = chain()
    wanted.learn(minibatch_size=2)
    for data in (trial, (trial(at) for at in range(5))):
        built = chain()
        built.net.learn(data, minibatch_size=2, num_trials=5)
        close(built.weights(), wanted.weights())


PATIENT = {"patience": 6, "min_delta": 0.02}


def epochs_until_stopped():
    built = chain()
    built.learn(epochs=100, **PATIENT)
    return len(built.net.torch_losses) // 5


@pytest.mark.parametrize("cut", ["between calls", "in a callback", "sweep"])
def test_patience_survives_a_checkpoint(cut, tmp_path):
    net, total, path = chain().net, epochs_until_stopped(), tmp_path / "net"
    if cut == "in a callback":
        steps = iter(range(1, 500))

        def keep():
            if next(steps) == 5 * total - 12:
                net.checkpoint(path)

        net.learn(X, T, epochs=100, call_after_minibatch=keep, **PATIENT)
    elif cut == "sweep":
        net.sweep(X, T, epochs=total - 2, learning_rate=[0.3], **PATIENT)[0].checkpoint(path)
    else:
        net.learn(X, T, epochs=total - 2, **PATIENT)
        net.checkpoint(path)
    for net in (rv.restore(path), rv.restore(path).sweep(X, T, epochs=100, **PATIENT)[0]):
        if len(net.torch_losses) < 5 * total:
            net.learn(X, T, epochs=100, **PATIENT)
        assert len(net.torch_losses) == 5 * total


@pytest.mark.parametrize("change", ["data", "weights", "ran out"])
def test_patience_starts_afresh(change):
    built, total = chain(), epochs_until_stopped()
    built.learn(epochs=total if change == "ran out" else total - 1, **PATIENT)
    built.net.clear_losses()
    built.links[0].matrix.base[0, 0] += 1e-9 * (change == "weights")
    built.learn(t=T + 1e-9 * (change == "data"), epochs=100, **PATIENT)
    assert len(built.net.torch_losses) >= 5 * 7


def test_an_edit_elsewhere_lowers_nothing(monkeypatch):
    built, other = chain(), chain()
    built.learn(), built.run()
    monkeypatch.delattr(runtime, "Network")
    rv.Logistic(gain=2), other.net.add_node(layer()), setattr(other.hidden, "function", rv.ReLU)
    built.learn(), built.run()
    built.hidden.function.gain = 2
    with pytest.raises(NameError):
        built.run()


def test_an_edit_deep_inside_reaches_every_composition_around_it():
    unit = layer()
    inner = rv.Composition([unit])
    nets = [inner, rv.Composition([rv.Composition([inner])]), rv.Composition([unit])]
    assert [net.run([1]).item() for net in nets] == [1, 1, 1]
    unit.function.slope = 3
    assert [net.run([1]).item() for net in nets] == [3, 3, 3]


def test_a_step_of_a_huge_epoch_needs_no_room_for_the_rest():
    built, wanted = chain(), chain()
    built.learn(num_trials=10**12, steps=7, minibatch_size=2)
    wanted.learn(num_trials=14, minibatch_size=2)
    close(built.weights(), wanted.weights())


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 10**30, "patience": 1},
        {"steps": 2**63},
        {"num_trials": 10**30},
        {"optimizations_per_minibatch": 10**30},
        {"num_trials": 10**14, "randomize_minibatches": True},
        {"num_trials": 10**14, "minibatch_size": rv.TRAINING_SET},
    ],
    ids=str,
)
def test_counts_past_the_limit_are_refused(options):
    with pytest.raises(rv.RanvierError, match=r"below 2\*\*63|of memory"):
        chain().learn(**options)


def test_results_keep_their_precision_when_the_dtype_changes():
    built = chain(dtype="float32")
    built.run(), built.net.results
    built.net.dtype = "float64"
    assert np.array_equal(built.run(), built.net.results[-1])


def test_a_refused_call_trains_no_nested_composition_and_starts_no_log():
    first, second = chain(name="first"), chain(name="second", minibatch_size=100)
    outer = rv.Composition(nodes=[first.net, second.net])
    with pytest.raises(rv.DataError, match="minibatch_size"):
        outer.learn({each.net: {"inputs": X, "targets": T} for each in (first, second)})
    close(first.weights(outer), chain().weights())
    alone = chain(device="cuda")
    with pytest.raises(rv.ModeError):
        alone.run(log=True, execution_mode=rv.ExecutionMode.LLVMRun)
    assert not alone.hidden.logged_items


def test_a_subnormal_probability_trains_in_every_driver():
    last = layer(3, [rv.SoftMax(), lambda x: np.log(x)])
    path, x, t = [layer(), np.array([[-1.0, 0, 0]]), last], [[92.0]], [[0, 1, 0]]
    net = rv.AutodiffComposition(path, loss_spec=rv.Loss.NLL, dtype="float32", learning_rate=1e-6)
    alone, members = copy.deepcopy(net), particles.Population(net, 2, seed=0)
    alone.learn(x, t), members.learn(x, t, steps=1)
    runs = net.sweep(x, t, learning_rate=[1e-6, 1e-5])
    assert runs.status.tolist() == ["finished"] * 2
    for other in (runs[0], members[0]):
        close(other.projections[0].matrix.base, alone.projections[0].matrix.base, 1e-7)
    assert np.isfinite(search.evaluate([rules.sgd(1e-6)], search.Task(net, x, t, steps=2))).all()
