"""Making any torch model analog."""

import pytest
import torch
from support.hardware import gradients, random
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog


def levels(x):
    return (x.clamp(-1, 1) * 8).round() / 8


def convolutional():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3)).double()


def test_a_converted_model_computes_on_levels_and_leaves_its_source_alone():
    plain, x = convolutional(), random(5, 1, 4, 4)
    before = plain(x)
    model = analog.convert(plain, precision=8)
    hidden = levels(functional.conv2d(levels(x), levels(plain[0].weight), plain[0].bias))
    wanted = levels(functional.linear(hidden.flatten(1), levels(plain[2].weight), plain[2].bias))
    assert_close(model(x), wanted)
    assert_close(model.state_dict(), plain.state_dict())
    assert torch.equal(plain(x), before)


def test_effects_go_only_where_they_are_asked_for():
    plain = convolutional()
    model = analog.convert(plain, biases=[analog.ReducePrecision(8)], skip=["0"])
    assert_close(model[2].bias, levels(plain[2].bias))
    assert_close([model[2].weight, model[0].bias], [plain[2].weight, plain[0].bias])


def test_converting_in_place_keeps_an_optimizer_working():
    model = convolutional()
    optimizer, before = torch.optim.SGD(model.parameters(), 1.0), model[2].weight.clone()
    analog.convert(model, weights=analog.ReducePrecision(8), inplace=True)
    model(random(5, 1, 4, 4)).sum().backward()
    optimizer.step()
    assert_close(model[2].weight, analog.reduce_precision(before - gradients(model)[2], 8))


def test_tied_weights_are_one_array_of_devices_and_others_have_their_own():
    plain = nn.Sequential(nn.Embedding(4, 4), *(nn.Linear(4, 4, bias=False) for _ in range(3)))
    plain[1].weight = plain[2].weight = plain[0].weight
    plain[3].weight.data.copy_(plain[0].weight)
    model = analog.convert(plain, weights=analog.PhaseChangeMemory(read_noise=0, seed=3)).eval()
    assert len(list(model.parameters())) == 2
    assert next(model[1].parameters()) is model[0].weight
    assert torch.equal(model[1].weight, model[2].weight)
    assert not torch.equal(model[1].weight, model[3].weight)


def test_a_transformer_is_analog_on_its_fused_path_too():
    torch.manual_seed(0)
    plain = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True).double()
    model, x = analog.convert(plain, precision=8), random(2, 3, 4)
    assert_close(model.self_attn.in_proj_weight, levels(plain.self_attn.in_proj_weight))
    in_training = model(x)
    with torch.no_grad():
        assert_close(model.eval()(x), in_training)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (convolutional, {}, "needs effects"),
        (convolutional, {"leakage": 0.5}, "without precision"),
        (convolutional, {"precision": 4, "skip": ["9"]}, "skip names '9'"),
        (convolutional, {"weights": torch.tanh}, "weights of convert"),
        (nn.ReLU, {"precision": 4}, "no linear or convolution layer"),
        (lambda: nn.Sequential(nn.Linear(2, 2), nn.LazyLinear(2)), {"precision": 4}, "'1' has no"),
        (lambda: analog.convert(convolutional(), precision=4), {"precision": 4}, "analog already"),
    ],
)
def test_a_refused_conversion_changes_nothing(make, options, message):
    model = make()
    before = repr(model)
    with pytest.raises(rv.RanvierError, match=message):
        analog.convert(model, inplace=True, **options)
    assert repr(model) == before


def test_skip_may_be_a_generator():
    model = analog.convert(convolutional(), precision=8, skip=(name for name in ["0"]))
    x = random(2, 1, 4, 4)
    assert torch.equal(model[0](x), convolutional()[0](x))


def test_resetting_a_layer_draws_its_stored_weights_anew():
    plain, model = convolutional(), analog.convert(convolutional(), precision=8)
    for layer in (plain[2], model[2]):
        torch.manual_seed(5)
        layer.reset_parameters()
    assert_close(model.state_dict(), plain.state_dict())


def test_a_seeded_model_takes_plain_weights_and_other_types():
    def seeded():
        return analog.convert(convolutional(), precision=8, leakage=0.5, seed=2**40 + 1)

    model, x = seeded(), random(2, 1, 4, 4)
    model.load_state_dict(convolutional().state_dict())
    assert torch.equal(model.type(torch.float64)(x), seeded()(x))
    assert model.to("meta")(x.to("meta")).shape == (2, 3)


def test_an_encoder_with_padding_infers_as_it_trains():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    model = analog.convert(nn.TransformerEncoder(layer, 2).double(), precision=16)
    x, padding = random(2, 3, 4), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()
    wanted = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        assert_close(model.eval()(x, src_key_padding_mask=padding), wanted)
