"""Weights go both ways between projections and torch."""

import numpy as np
import pytest
import torch
from support import bridged
from torch import nn

import ranvier as rv


@pytest.mark.parametrize(
    "name_it", [lambda m: (m.weight,), lambda m: ("weight", m), lambda m: (0, m)]
)
def test_a_weight_goes_both_ways_transposed(name_it, mode):
    net, source, copy = bridged.plain(), nn.Linear(3, 4), nn.Linear(3, 4)
    matrix = net.copy_torch_param_to_projection_matrix("first", *name_it(source))
    np.testing.assert_array_equal(matrix, source.weight.detach().T)
    net.run({net.nodes["in"]: [1, 0, 0]}, execution_mode=mode)
    np.testing.assert_allclose(net.nodes["hidden"].variable[0], matrix[0])
    tensor = net.copy_projection_matrix_to_torch_param(net.projections[0], *name_it(copy))
    torch.testing.assert_close([tensor, copy.weight], [source.weight] * 2)


def test_slices_and_biases_of_a_recurrent_layer_fit():
    net, gru = bridged.chain(bridged.layer(1), bridged.layer(4)), nn.GRU(3, 4)
    before, (link,) = gru.bias_ih_l0.detach().clone(), net.projections
    net.copy_torch_param_to_projection_matrix(link, "bias_ih_l0", gru, slice(4, 8))
    np.testing.assert_array_equal(link.matrix.base, before[None, 4:8])
    net.copy_projection_matrix_to_torch_param(link, gru.bias_ih_l0, torch_slice=slice(4))
    torch.testing.assert_close(gru.bias_ih_l0, torch.cat([before[4:8], before[4:]]))


def test_a_copy_reaches_one_context_and_any_depth():
    net = bridged.nested()
    link = net.nodes["inner"].nodes["core"].projections[0]
    before = link.parameters.matrix.get(net).copy()
    net.copy_torch_param_to_projection_matrix(link, torch.ones(3, 2), context="other")
    assert link.parameters.matrix.get("other").sum() == 6
    np.testing.assert_array_equal(link.parameters.matrix.get(net), before)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["frist", torch.ones(4, 3)], "Did you mean 'first'"),
        ([rv.MappingProjection(), torch.ones(4, 3)], "not a projection of"),
        (["first", torch.ones(3, 4)], r"\(4, 3\), but it holds torch.float32 of \(3, 4\)"),
        (["first", torch.ones(4, 3).long()], "must hold floats"),
        (["first", nn.Linear(3, 4)], "torch_param must be a tensor"),
        (["first", "weight"], "needs the nn.Module"),
        (["first", "weights", nn.Linear(3, 4)], "no parameter 'weights'"),
        (["first", 2, nn.Linear(3, 4)], "no parameter 2"),
        (["first", torch.ones(4, 3), None, 2], "must be a slice"),
        (["first", torch.ones(4, 3), None, slice(None, None, -1)], "torch_slice cannot be"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(args, message):
    net = bridged.plain()
    for copy in (
        net.copy_torch_param_to_projection_matrix,
        net.copy_projection_matrix_to_torch_param,
    ):
        with pytest.raises(rv.AutodiffCompositionError, match=message):
            copy(*args)


def test_a_whole_module_is_taken_over_or_none_of_it():
    net = bridged.plain()
    module, first = net.to_torch(), net.projections["first"]
    before = first.matrix.base.copy()
    nn.init.ones_(module.first)
    nn.init.constant_(module.second, torch.nan)
    with pytest.raises(rv.SettingError, match=r"'second' must be finite"):
        net.copy_weights_from_torch(module)
    with pytest.raises(rv.AutodiffCompositionError, match="has no matrix"):
        net.copy_weights_from_torch(bridged.nested().to_torch())
    with pytest.raises(rv.AutodiffCompositionError, match="must come from to_torch"):
        net.copy_weights_from_torch(nn.Linear(3, 4))
    np.testing.assert_array_equal(first.matrix.base, before)
    nn.init.zeros_(module.second)
    for taker in (net, bridged.plain()):
        taker.copy_weights_from_torch(module)
        assert [link.matrix.base.sum() for link in taker.projections] == [12, 0]
