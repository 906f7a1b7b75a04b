"""Rows of weights give what compositions with those weights give."""

import pickle

import numpy as np
import pytest
from support.sweeps import network, patterns, weights

import ranvier as rv
from ranvier.errors import DataError, SettingError
from ranvier.parallel import Ensemble

WIDTHS = (3, 5, 2)
ROWS = np.random.default_rng(0).normal(size=(6, 25))
DATA = patterns(7, WIDTHS)


def by_hand(row, x):
    hidden = 1 / (1 + np.exp(-x @ row[:15].reshape(3, 5)))
    return 1 / (1 + np.exp(-hidden @ row[15:].reshape(5, 2)))


def test_outputs_and_losses(mode):
    problem = Ensemble(network(WIDTHS)).on(**DATA, execution_mode=mode)
    wanted = np.array([by_hand(row, DATA["inputs"]["in"]) for row in ROWS])
    np.testing.assert_allclose(problem.outputs(ROWS), wanted, 1e-12)
    losses = ((wanted - DATA["targets"]["out"]) ** 2).mean((1, 2))
    np.testing.assert_allclose(problem.losses(ROWS), losses, 1e-12)
    twin = pickle.loads(pickle.dumps(problem))
    np.testing.assert_array_equal(twin.losses(ROWS[2:3]), problem.losses(ROWS)[2:3])


@pytest.mark.parametrize("shape", [(6, 3), (6, 4, 3)])
def test_each_member_responds_to_its_own_observations(shape):
    seen = np.random.default_rng(1).normal(size=shape)
    found = Ensemble(network(WIDTHS)).respond(ROWS, seen)
    np.testing.assert_allclose(found, list(map(by_hand, ROWS, seen)), 1e-12)


def test_every_member_starts_from_the_same_state():
    hidden = rv.TransferMechanism(input_shapes=5, integrator_mode=True, name="hidden")
    ensemble = Ensemble(network(WIDTHS, hidden))
    member = ensemble.member(ROWS[4])
    member.run(DATA["inputs"])
    found = ensemble.on(DATA["inputs"]).outputs(ROWS)
    np.testing.assert_allclose(found[4], member.results[:, 0], 1e-12)


def test_descent_is_learning_and_a_member_that_diverges_stays():
    ensemble = Ensemble(network(WIDTHS, optimizer_type="adam"))
    rows = ROWS.copy()
    rows[0, 0] = np.nan
    found = ensemble.on(**DATA).descend(rows, 5, learning_rate=0.1, minibatch_size=3)
    member = ensemble.member(rows[3])
    member.learn(**DATA, steps=5, learning_rate=0.1, minibatch_size=3)
    np.testing.assert_allclose(found[3], weights(member), 1e-12)
    np.testing.assert_array_equal(found[0], rows[0])


def test_vectors_follow_the_composition_and_its_seeds():
    net = network(WIDTHS)
    net.learn(**DATA)
    ensemble, trained = Ensemble(net), weights(net)
    net.learn(**DATA)
    np.testing.assert_array_equal(ensemble.vector(), trained)
    np.testing.assert_array_equal(ensemble.vector(3), weights(network(WIDTHS, seed=3)))


def test_bad_input_is_refused():
    ensemble = Ensemble(network(WIDTHS))
    with pytest.raises(SettingError, match=r"\(members, 25\)"):
        ensemble.on(**DATA).losses(ROWS[:, 1:])
    with pytest.raises(DataError, match="needs targets"):
        ensemble.on(DATA["inputs"]).losses(ROWS)
    with pytest.raises(DataError, match=r"shape \(6, 3\)"):
        ensemble.respond(ROWS, np.zeros((5, 3)))
