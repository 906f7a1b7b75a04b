"""Format 1 kept optimizer state under bare names, and drew fixed random weights on every use.

The sample is an Adam network inside one with momentum SGD. Each has trained for one epoch, in a
context of its own. Its first matrix started as ``START[0]``, and its second is random and fixed.
"""

from pathlib import Path

import pytest
from support.networks import START, T, X, by_torch, close

import ranvier as rv

SAMPLE = Path(__file__).parents[1] / "fixtures" / "two-optimizers-v1.checkpoint"
OPTIMIZERS = {"adam": {"optimizer": "Adam"}, "sgd": {"optimizer": "SGD", "momentum": 0.9}}


@pytest.mark.parametrize("after", OPTIMIZERS)
@pytest.mark.parametrize("before", OPTIMIZERS)
def test_each_rule_gets_back_its_own_state_and_no_other(before, after, tmp_path):
    outer = rv.restore(rv.restore(SAMPLE).checkpoint(tmp_path / "present format"))
    inner, context = outer.nodes["inner"], f"by {before}"
    trained, fixed = (link.matrix.get(context).copy() for link in inner.projections)
    data = {"inputs": X, "targets": T}
    outer.learn({inner: data} if after == "adam" else data, context=context)
    start, epochs = (START[0], 2) if before == after else (trained, 1)
    wanted = by_torch(start=[start, fixed], epochs=epochs, rates=(0.01, 0), **OPTIMIZERS[after])
    close(inner.projections["trained"].matrix.get(context), wanted.weights[0])


def test_fixed_random_weights_that_were_used_outlast_a_new_seed():
    outer = rv.restore(SAMPLE)
    fixed = outer.nodes["inner"].projections["fixed"].matrix
    before = fixed.get("by sgd").copy()
    outer.seed = 1
    close(fixed.get("by sgd"), before, 0)
