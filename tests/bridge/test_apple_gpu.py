"""Apple's GPUs have no float64, which is the default."""

import pytest

import ranvier as rv

DATA = {"inputs": [[0, 1]], "targets": [[1, 0]]}


@pytest.mark.parametrize(
    "use",
    [
        lambda net: net.run(inputs=DATA["inputs"]),
        lambda net: net.learn(**DATA),
        lambda net: net.sweep(**DATA, learning_rate=[0.1, 0.2]),
        lambda net: net.simulate(inputs=DATA["inputs"], repeats=2),
        lambda net: net.to_torch(),
    ],
)
def test_float64_is_refused_with_the_fix(use):
    layers = [rv.TransferMechanism(input_shapes=2) for _ in range(2)]
    with pytest.raises(rv.RanvierError, match='lack; give the composition dtype="float32"'):
        use(rv.AutodiffComposition(layers, device="mps"))
