"""Fixtures for the tests of control."""

import copy
import pickle

import pytest

import ranvier as rv


@pytest.fixture
def twins(tmp_path):
    """A function that gives a composition's copy, its pickle, its checkpoint and itself."""

    def of(net):
        restored = rv.restore(net.checkpoint(tmp_path / "net.checkpoint"))
        return [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), restored, net]

    return of
