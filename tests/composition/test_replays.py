"""Long native training keeps how to get its outputs again, which must leave no trace."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from support import stored
from support.networks import T, X, by_torch, chain, close, integrator, layer, normal

import ranvier as rv
from ranvier.training import plan, replay


@pytest.fixture
def small(monkeypatch):
    """Limits under which a tiny network is replayed, in slices that end within epochs."""
    monkeypatch.setattr(replay, "_FEWEST_BYTES", 1)
    monkeypatch.setattr(replay, "_LEAST_SAVING", 0)
    monkeypatch.setattr(plan, "_MOST_RECORDED_BYTES", 700)


def history(built):
    return built.net.history(built.net.state_in())


def outputs(net):
    return [net.results, *net.torch_sample_values, *net.torch_targets]


def test_outputs_are_those_of_torch_whatever_changed_since(small):
    built, wanted, x, t = chain(), by_torch(epochs=12), X.copy(), T.copy()
    built.learn(x, t, epochs=6)
    held = built.links[0].matrix.base
    built.learn(x, t, epochs=6)
    x[:], t[:], held[:], built.links[1].matrix.base[:] = 0, 0, 0, 0
    built.net.learning_rate, built.last.function = 9.0, rv.Tanh
    close(built.net.learning_results[:, 0], wanted.outputs[-5:])
    assert not history(built).is_read
    close(built.net.results[:, 0], wanted.outputs)
    assert history(built).is_read
    close(np.reshape(built.net.torch_sample_values, (-1, 3)), wanted.outputs)
    close(np.reshape(built.net.torch_targets, (-1, 3)), np.tile(T, (12, 1)))


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 30, "minibatch_size": 2, "randomize_minibatches": True},
        {"epochs": 30, "minibatch_size": 3, "optimizations_per_minibatch": 2},
        {"epochs": 30, "num_trials": 7},
        {"steps": 93},
        {"epochs": 90, "patience": 9, "min_delta": 0.1},
        {"epochs": 30, "retain_torch_sample_values": rv.EPOCH, "retain_torch_targets": rv.RUN},
    ],
    ids=str,
)
def test_a_replay_gives_the_bits_that_would_have_been_kept(small, options):
    def trained(is_read):
        hidden = integrator(4, rv.Tanh, noise=rv.NormalDist())
        built = chain(hidden, optimizer_type="adam", seed=3)
        history(built).is_read = is_read
        return built, built.learn(**options)

    (kept, wanted), (replayed, found) = trained(True), trained(False)
    assert np.array_equal(found, wanted)
    assert np.array_equal(replayed.net.learning_results, kept.net.learning_results)
    for pair in zip(outputs(replayed.net), outputs(kept.net), strict=True):
        assert np.array_equal(*pair)
    assert history(replayed).is_read


def through_a_checkpoint(net, path):
    net.checkpoint(path)
    return rv.restore(path)


@pytest.mark.parametrize(
    "carry",
    [
        lambda net, _: copy.deepcopy(net),
        lambda net, _: pickle.loads(pickle.dumps(net)),
        through_a_checkpoint,
    ],
    ids=["copy", "pickle", "checkpoint"],
)
def test_copies_and_files_hold_the_outputs_themselves(small, carry, tmp_path):
    built = chain()
    built.learn(epochs=12)
    twin = carry(built.net, tmp_path / "net.ranvier")
    close(twin.results[:, 0], by_torch(epochs=12).outputs)
    close(outputs(twin), outputs(built.net))
    assert stored.snapshot(twin) == stored.snapshot(built.net)


def test_outputs_before_a_divergence_are_kept(small):
    nets = [chain(layer(4), rv.Linear, learning_rate=3) for _ in range(2)]
    history(nets[0]).is_read = True
    for built in nets:
        with pytest.raises(rv.DivergenceError):
            built.learn(epochs=500)
    assert np.array_equal(nets[1].net.results, nets[0].net.results)
    assert history(nets[1]).is_read


def test_training_that_is_not_read_takes_far_less_memory_than_its_outputs():
    first, last = layer(3), layer(50, rv.Logistic)
    net = rv.AutodiffComposition([first, last])
    data = {first: normal(0, 64, 3)}, {last: normal(1, 64, 50)}
    net.learn(*data, minibatch_size=16)

    def held_after(epochs):
        tracemalloc.start()
        net.learn(*data, minibatch_size=16, epochs=epochs)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held

    size = 2000 * 64 * 50 * 8
    assert held_after(2000) < size / 10
    assert net.results.shape == (2001 * 64, 1, 50)
    # Who has read results once will do so again, and should not wait for each replay.
    assert held_after(2000) > size


def test_a_sweep_and_its_members_replay_nothing_until_they_are_read(small):
    built = chain()
    built.learn(epochs=12)
    member = built.net.sweep(X, T, learning_rate=[0.1, 0.2])[1]
    assert not history(built).is_read
    close(member.results[:, 0], by_torch(epochs=12).outputs)
