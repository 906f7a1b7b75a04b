"""Some platforms install ranvier without torch. Most of it works there, and the rest says why."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.child import run_in_child

import ranvier as rv

X, Y = [[0.0, 1.0], [1.0, 0.0]], [[1.0], [0.0]]


class NoTorch:
    """An import hook. SciPy would stumble over a None in ``sys.modules``."""

    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def network(**options):
    layers = [rv.ProcessingMechanism(input_shapes=width) for width in (2, 3, 1)]
    return rv.AutodiffComposition(layers, learning_rate=0.1, **options)


def use_what_needs_no_torch(folder):
    net = network(optimizer_type=rv.rules.muon())
    before = net.predict(X)
    net.learn(X, Y, epochs=2)
    assert not np.allclose(net.predict(X), before)
    net.checkpoint(folder / "net")
    np.testing.assert_array_equal(rv.restore(folder / "net").predict(X), net.predict(X))
    for name in (*rv.__all__, "fitting", "schedules", "search", "ParameterEstimationComposition"):
        getattr(rv, name)


def ask_for_what_needs_torch(folder):
    net = network()
    (folder / "given.pnl").touch()
    for use in (
        lambda: net.learn(X, Y, execution_mode=rv.ExecutionMode.PyTorch),
        lambda: network(device="cuda").learn(X, Y),
        lambda: network(cuda_index=0),
        net.to_torch,
        lambda: net.pytorch_representation,
        lambda: net.copy_weights_from_torch(None),
        lambda: rv.from_torch(None, X),
        lambda: net.save(folder / "weights.pnl"),
        lambda: net.load(folder / "given.pnl"),
        lambda: rv.GRUComposition().to_torch(),
        lambda: rv.PytorchCompositionWrapper,
        lambda: rv.PytorchGRUCompositionWrapper,
        lambda: rv.analog,
        lambda: rv.particles,
        lambda: rv.rules.RuleOptimizer,
        lambda: rv.rules.adam().optimizer([]),
        lambda: rv.rules.Rule.from_graph_dict({}),
    ):
        with pytest.raises(rv.MissingDependencyError, match=r'pip install "torch>=2\.6"'):
            use()


def without_torch(folder):
    assert "torch" not in sys.modules
    sys.meta_path.insert(0, NoTorch())
    use_what_needs_no_torch(Path(folder))
    ask_for_what_needs_torch(Path(folder))


def test_features_work_without_torch_or_say_how_to_get_it(tmp_path):
    run_in_child(without_torch, tmp_path)
