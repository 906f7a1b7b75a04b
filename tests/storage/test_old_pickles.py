"""Pickles that each release wrote open with ``pickle.load``, and go on with the same numbers."""

import functools
import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import drivers, pickled, stored
from support.drivers import X, Y

import ranvier as rv
from ranvier.component.pickles import LAYOUT


@functools.cache
def samples(version):
    return pickle.loads(gzip.decompress(pickled.path_of(version).read_bytes()))


def check(name, thing, wanted):
    tolerance = 1e-5 if name == "custom" else 1e-9  # That one has single precision.
    np.testing.assert_allclose(pickled.numbers(name, thing), wanted, 0, tolerance)


@pytest.mark.parametrize("version", range(1, LAYOUT + 1))
@pytest.mark.parametrize("name", pickled.SAMPLES)
def test_a_pickle_goes_on_as_it_did_in_its_release(name, version):
    data, wanted = samples(version)[name]
    check(name, pickle.loads(data), wanted)


@pytest.mark.parametrize("name", pickled.SAMPLES)
def test_an_old_pickle_can_be_pickled_again(name):
    data, wanted = samples(1)[name]
    again = pickle.dumps(pickle.loads(data))
    assert b"old_pickles" not in again
    check(name, pickle.loads(again), wanted)


@pytest.mark.parametrize("name", ["plain", "nested", "controlled", "models"])
def test_an_old_pickle_can_become_a_checkpoint(name, tmp_path):
    data, wanted = samples(1)[name]
    check(name, rv.restore(pickle.loads(data).checkpoint(tmp_path / name)), wanted)


@pytest.mark.parametrize("reduction", [np.sum, np.mean])
def test_a_loss_without_its_code_needs_only_the_sizes_that_it_was_stored_for(reduction, tmp_path):
    net = drivers.network(loss_spec=lambda y, t: reduction((y - t) ** 2))
    restored = rv.restore(net.checkpoint(tmp_path / "net"))  # For 40 trials, but not for 80.
    for each in (net, restored):
        each.learn(X.repeat(6, 0), Y.repeat(6, 0), minibatch_size=40, **pickled.NUMPY)
    np.testing.assert_array_equal(restored.curves["loss"], net.curves["loss"])


def parts(net):
    for graph in net.network.graphs:
        yield from (graph, *graph.pathways)
    for member in (*net.network.mechanisms, *net.network.projections):
        yield from (member, *member.functions())
        yield from (*getattr(member, "input_ports", ()), *getattr(member, "output_ports", ()))


@pytest.mark.parametrize("version", range(1, LAYOUT + 1))
@pytest.mark.parametrize("name", stored.NETWORKS)
def test_no_part_lacks_an_attribute_of_today(name, version):
    """If this fails, give the new attribute a default on its class, or migrate it."""
    old, new = pickle.loads(samples(version)[name][0]), stored.NETWORKS[name](seed=1)
    for before, now in zip(parts(old), parts(new), strict=True):
        assert type(before) is type(now)
        lacking = vars(now).keys() - {"_layout", "_afferents"}
        assert [attribute for attribute in lacking if not hasattr(before, attribute)] == [], now


def test_the_migration_loads_only_for_an_old_pickle():
    code = """
import pickle, sys
import ranvier as rv
pickle.loads(pickle.dumps(rv.Composition([rv.TransferMechanism()])))
assert "ranvier.composition.old_pickles" not in sys.modules
assert len(pickle.load(sys.stdin.buffer)[0].results) > 0
"""
    subprocess.run([sys.executable, "-c", code], input=samples(1)["sweep"][0], check=True)
