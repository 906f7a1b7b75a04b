"""What the first release computed and wrote, which must hold in every later one."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import drivers
from support.drivers import FIXTURES, X, Y

import ranvier as rv
from ranvier import rules

RECORDED = json.loads(drivers.RECORD.read_text("utf-8"))


@pytest.mark.parametrize("name", drivers.PROGRAMS)
def test_seeded_results_of_each_driver(name, mode):
    np.testing.assert_allclose(drivers.results(name, mode), RECORDED[name][mode.name], 0, 1e-9)


def test_a_checkpoint_within_an_epoch_goes_on_with_its_moments():
    nets = rv.restore(FIXTURES / "interrupted-v1.checkpoint"), drivers.interrupted(drivers.noisy)
    for net in nets:
        net.learn(X, Y, epochs=2, minibatch_size=3, randomize_minibatches=True)
    np.testing.assert_allclose(*map(drivers.weights, nets), 0, 1e-9)
    np.testing.assert_allclose(*(net.torch_losses for net in nets), 0, 1e-9)


def test_weights_load():
    net = drivers.noisy()
    net.load(FIXTURES / "interrupted-v1.pnl")
    wanted = drivers.weights(drivers.interrupted(drivers.noisy))
    np.testing.assert_allclose(drivers.weights(net), wanted, 0, 1e-9)


def test_a_rule_loads():
    assert rules.Rule.load(FIXTURES / "rule-v1.json") == drivers.own_rule()


def test_a_search_resumes(tmp_path):
    path = shutil.copy(FIXTURES / "search-v1.json", tmp_path)
    resumed, whole = drivers.evolve(112, checkpoint=path, resume=True), drivers.evolve(112)
    assert resumed.best == whole.best
    assert resumed.loss == pytest.approx(whole.loss, abs=1e-9)


COVARIANCE = "covariance-v1.safetensors"


def test_cmaes_resumes_with_all_that_was_stored(tmp_path):
    # Its draws follow eigenvectors of equal eigenvalues, which differ between builds of BLAS. So
    # only the first generation repeats on every machine.
    method = drivers.strategy(COVARIANCE).load(FIXTURES / COVARIANCE)
    method.save(tmp_path / COVARIANCE)
    stored, again = load_file(FIXTURES / COVARIANCE), load_file(tmp_path / COVARIANCE)
    for name, array in stored.items():
        np.testing.assert_array_equal(again[name], array, name)
    history = drivers.minimize(method, 2).history
    first = drivers.minimize(drivers.strategy(COVARIANCE), 1).history
    assert len(history) == 4
    np.testing.assert_allclose(history[:1], first, 0, 1e-9)


@pytest.mark.parametrize("name", sorted(drivers.POPULATION_FILES.keys() - {COVARIANCE}))
def test_a_population_resumes(name):
    resumed = drivers.minimize(drivers.strategy(name).load(FIXTURES / name), 2)
    whole = drivers.minimize(drivers.strategy(name), 4)
    np.testing.assert_allclose(resumed.history, whole.history, 0, 1e-9)
