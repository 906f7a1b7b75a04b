"""Compositions pickle and deep-copy after compiling."""

import copy
import pickle

import numpy as np
import pytest
from support.stored import NETWORKS, data, layer, plain, snapshot, train

import ranvier as rv

NUMPY = rv.ExecutionMode.Python
COPIERS = pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))],
    ids=["copy", "pickle"],
)


@COPIERS
@pytest.mark.parametrize("build", NETWORKS.values())
def test_a_copy_goes_on_alike_and_apart(duplicate, build):
    net = train(build(), 6, execution_mode=NUMPY)
    before, twin = snapshot(net), duplicate(net)
    assert snapshot(twin) == before
    train(twin, 3, execution_mode=NUMPY).run(data(twin)["inputs"], execution_mode=NUMPY)
    assert snapshot(net) == before
    train(net, 3, execution_mode=NUMPY).run(data(net)["inputs"], execution_mode=NUMPY)
    assert snapshot(twin) == snapshot(net)


@COPIERS
def test_compiled_code_is_no_obstacle(duplicate, mode):
    net = train(plain(), 2, execution_mode=mode)
    twin = duplicate(net)
    assert snapshot(train(twin, 3, execution_mode=mode)) == snapshot(
        train(net, 3, execution_mode=mode)
    )


def test_a_chain_of_a_thousand(tmp_path):
    net = rv.Composition([layer(f"n{i}", 2, rv.Identity) for i in range(1000)])
    net.projections[500].matrix = [[0, 1], [1, 0]]
    net.run([[1.0, 2.0]], execution_mode=NUMPY)
    stored = rv.restore(net.checkpoint(tmp_path / "chain"))
    twin = copy.deepcopy(pickle.loads(pickle.dumps(stored)))
    twin.run([[3.0, 4.0]], execution_mode=NUMPY)
    np.testing.assert_array_equal(twin.results, [[[2, 1]], [[4, 3]]])
