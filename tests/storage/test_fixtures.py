"""Sample files that every later version must keep opening. Never write them again.

Run as a script, this module adds the samples that the present format version lacks.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support.stored import NETWORKS, nested, train, weights

import ranvier as rv
from ranvier.storage.reading import CHECKPOINT

FIXTURES = Path(__file__).parents[1] / "fixtures"
NUMPY = rv.ExecutionMode.Python


def carried_on(net):
    """The weights now, and after three more steps."""
    now = {name: matrix.tolist() for name, matrix in weights(net).items()}
    # Version 1 numbered shuffled trials by their patterns, which this network's conditions notice.
    later = weights(train(net, 3, shuffles=net.name != "controlled", execution_mode=NUMPY))
    return {"now": now, "later": {name: matrix.tolist() for name, matrix in later.items()}}


@pytest.mark.parametrize("version", range(1, CHECKPOINT.version + 1))
@pytest.mark.parametrize("name", NETWORKS)
def test_old_checkpoints_open_and_go_on_as_their_networks_did(name, version):
    path = FIXTURES / f"{name}-v{version}.checkpoint"
    net, expected = rv.restore(path), json.loads(path.with_suffix(".json").read_text("utf-8"))
    found = carried_on(net)
    assert found["now"] == expected["now"]
    tolerance = 1e-5 if net.dtype == "float32" else 1e-9
    for key, matrix in expected["later"].items():
        np.testing.assert_allclose(found["later"][key], matrix, rtol=0, atol=tolerance)


def test_old_weights_load():
    net = nested()
    net.load(FIXTURES / "nested-v1.pnl")
    expected = json.loads((FIXTURES / "nested-v1.json").read_text("utf-8"))["now"]
    assert {name: matrix.tolist() for name, matrix in weights(net).items()} == expected


def as_in_psyneulink():
    pathway = [
        rv.TransferMechanism(name="input", input_shapes=2),
        rv.ProcessingMechanism(name="hidden", input_shapes=3, function=rv.Logistic),
        rv.TransferMechanism(name="output", input_shapes=1, function=rv.Logistic),
    ]
    return rv.AutodiffComposition(pathway)


def test_weights_that_psyneulink_trained_give_its_output():
    """The file also holds the matrices into PsyNeuLink's loss node."""
    net = as_in_psyneulink()
    net.load(FIXTURES / "psyneulink-0.21.pnl")
    assert net.run([[1, 1]]).item() == pytest.approx(0.5683257340393525, abs=1e-12)


def test_weights_from_the_second_network_of_a_psyneulink_session_load():
    """There the nodes had become "input-1", "hidden-1" and "output-1"."""
    net = as_in_psyneulink()
    net.load(FIXTURES / "psyneulink-0.21-renumbered.pnl")
    assert net.projections[0].matrix.base.tolist() == [[0, 0.1, 0.2], [0.3, 0.4, 0.5]]


def add_samples():
    for name, build in NETWORKS.items():
        path = FIXTURES / f"{name}-v{CHECKPOINT.version}.checkpoint"
        if not path.exists():
            net = train(build(), 6, execution_mode=NUMPY)
            net.checkpoint(path)
            if build is nested:
                net.save(path.with_suffix(".pnl"))
            path.with_suffix(".json").write_text(json.dumps(carried_on(net)) + "\n", "utf-8")


if __name__ == "__main__":
    add_samples()
