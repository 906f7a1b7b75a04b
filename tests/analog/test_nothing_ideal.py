"""A converted model has its effects everywhere, or says where not, and is used as a plain one."""

import copy
import pickle

import pytest
import torch
from support.hardware import random
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog


def levels(x):
    return (x.clamp(-1, 1) * 8).round() / 8


def rounded_copy(module):
    twin = copy.deepcopy(module)
    for name, parameter in twin.named_parameters():
        parameter.data = levels(parameter.data) if "weight" in name else parameter.data
    return twin


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4),
        lambda: nn.RNN(3, 4, bias=False),
        lambda: nn.LSTMCell(3, 4),
        lambda: nn.GRUCell(3, 4),
    ],
)
def test_recurrent_weights_have_their_effects_and_learn(make):
    plain, x = make().double(), random(5, 3)
    model, wanted = analog.convert(plain, weights=analog.ReducePrecision(8)), rounded_copy(plain)
    for module in (model, wanted):
        first(module(x)).sum().backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in wanted.parameters()])
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(first(twin(x)), first(wanted(x)))
    assert first(model.to("meta")(x.to("meta"))).shape == first(wanted(x)).shape


def test_signals_that_are_out_of_reach_are_named():
    patched = nn.Linear(2, 2)
    patched.forward = torch.tanh
    plain = nn.ModuleDict({"memory": nn.GRU(2, 2), "head": nn.Linear(2, 2), "patched": patched})
    with pytest.warns(UserWarning, match="signals inside these layers ideal: 'memory', 'patched'"):
        analog.convert(plain, precision=8)


def test_matrices_that_stay_ideal_are_named_unless_they_are_skipped():
    plain = nn.Sequential(nn.Embedding(4, 4), nn.LayerNorm((4, 4)), nn.Linear(4, 4))
    plain.mixing = nn.Parameter(torch.eye(4))
    with pytest.warns(UserWarning, match=r"weights ideal: 'mixing', '0\.weight'\. "):
        analog.convert(plain, precision=8)
    model = analog.convert(plain, precision=8, skip=["0", "mixing", "2.weight"])
    assert torch.equal(model[2].weight, plain[2].weight)


def test_every_way_of_calling_a_layer_has_the_effects_once():
    plain, x = nn.Linear(3, 2).double(), random(4, 3)
    layer = analog.convert(plain, precision=8, inputs=[analog.Tanh()])
    wanted = levels(rounded_copy(plain)(x.tanh()))
    assert_close([layer(x), layer.forward(x), layer(input=x)], [wanted] * 3)
    for product in (lambda w: functional.linear(x, w), lambda w: x @ w.T):
        with pytest.warns(UserWarning, match="signals of that product stay ideal"):
            assert_close(product(layer.weight), product(levels(plain.weight)))


def test_a_bilinear_layer_has_effects_on_both_inputs():
    plain, x, y = nn.Bilinear(3, 2, 4).double(), random(5, 3), random(5, 2)
    wanted = levels(rounded_copy(plain)(levels(x), levels(y)))
    assert_close(analog.convert(plain, precision=8)(x, input2=y), wanted)


def test_attention_has_effects_around_each_projection():
    plain, x = nn.MultiheadAttention(4, 1, batch_first=True).double(), random(2, 3, 4)
    nn.init.normal_(plain.in_proj_bias, std=0.1)
    weights = rounded_copy(plain)
    projected = functional.linear(levels(x), weights.in_proj_weight, weights.in_proj_bias)
    mixed = functional.scaled_dot_product_attention(*levels(projected).chunk(3, -1))
    wanted = levels(weights.out_proj(levels(mixed)))
    assert_close(analog.convert(plain, precision=8)(x, x, x)[0], wanted)


@pytest.mark.parametrize("options", [{}, {"kdim": 2, "add_bias_kv": True, "add_zero_attn": True}])
def test_attention_keeps_its_options(options):
    plain = nn.MultiheadAttention(4, 2, **options).double()
    signals = random(3, 2, 4), random(5, 2, plain.kdim, seed=1), random(5, 2, 4, seed=2)
    masks = {"key_padding_mask": torch.eye(2, 5).bool(), "attn_mask": torch.eye(3, 5).bool()}
    model = analog.convert(plain, outputs=analog.Identity())
    assert_close(model(*signals, **masks), plain(*signals, **masks))


@pytest.mark.parametrize(
    "edit",
    [
        lambda layer: nn.init.constant_(layer.weight, 0.3),
        lambda layer: nn.init.xavier_normal_(layer.weight),
        lambda layer: nn.init.kaiming_uniform_(layer.weight),
        lambda layer: nn.init.trunc_normal_(layer.weight),
        lambda layer: nn.init.orthogonal_(layer.weight, 2),
        lambda layer: nn.init.eye_(layer.weight),
        lambda layer: nn.init.sparse_(layer.weight, 0.5),
        lambda layer: layer.weight.data.mul_(2).add_(1),
        lambda layer: layer.weight.data[1:, 0].zero_(),
        lambda layer: layer.weight.detach().T.__setitem__(0, 0.3),
        lambda layer: [part.fill_(0.3) for part in layer.weight.data.chunk(2)[1:]],
        lambda layer: setattr(layer.weight, "data", torch.ones(4, 3) / 3),
        lambda layer: setattr(layer.weight, "requires_grad", False),
        lambda layer: layer.weight.requires_grad_(False),
    ],
)
def test_editing_a_weight_edits_the_stored_one(edit):
    plain = nn.Linear(3, 4)
    model = analog.convert(plain, precision=8)
    for layer in (plain, model):
        torch.manual_seed(1)
        edit(layer)
    assert_close(model.state_dict(), plain.state_dict())
    assert_close(model.weight, levels(plain.weight))
    assert next(model.parameters()).requires_grad == plain.weight.requires_grad


def test_a_step_by_hand_follows_the_gradient_of_the_weight():
    plain = nn.Linear(3, 4)
    model = analog.convert(plain, weights=analog.ReducePrecision(8))
    for layer in (plain, model):
        (layer(torch.ones(3)).sum() + layer.weight.sum()).backward()
        layer.weight.data -= 0.1 * layer.weight.grad
        with torch.no_grad():
            layer.weight -= 0.1 * layer.weight.grad
    assert_close(model.state_dict(), plain.state_dict())
    assert_close(pickle.loads(pickle.dumps(model.weight)), copy.deepcopy(model.weight))


@pytest.mark.parametrize(
    ("make", "of_unit"),
    [
        (lambda: nn.Linear(5, 4), lambda w, unit: w[unit]),
        (lambda: nn.Conv2d(4, 4, 2, groups=2), lambda w, unit: w[unit]),
        (lambda: nn.ConvTranspose1d(3, 4, 2), lambda w, unit: w[:, unit]),
        (
            lambda: nn.ConvTranspose2d(6, 4, 2, groups=2),
            lambda w, unit: w.chunk(2)[unit // 2][:, unit % 2],
        ),
    ],
)
def test_each_output_unit_has_a_scale_of_its_own(make, of_unit):
    plain = make().double()
    for unit, size in enumerate((100, 1, 0.01, 0)):
        of_unit(plain.weight.data, unit).mul_(size)
    read = analog.convert(plain, precision=8, scale="column").weight
    for unit in range(4):
        weights = of_unit(plain.weight, unit)
        peak = weights.abs().max().clamp_min(1e-30)
        assert_close(of_unit(read, unit), levels(weights / peak) * peak)


def test_scaled_columns_train_natively_and_survive_a_checkpoint(mode, tmp_path):
    model = analog.convert(nn.Linear(3, 2).double(), precision=8, scale="column")
    x, target = random(4, 3), random(4, 2, seed=1)
    rv.from_torch(model, x).checkpoint(tmp_path / "net.safetensors")
    net = rv.restore(tmp_path / "net.safetensors")
    net.learn(inputs=x, targets=target, minibatch_size=4, learning_rate=1, execution_mode=mode)
    functional.mse_loss(model(x), target).backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert_close(
        torch.tensor(net.projections["weight"].matrix.base).T, model.state_dict()["weight"]
    )


def test_a_convolution_with_scaled_columns_is_carried_over():
    plain = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten()).double()
    model, x = analog.convert(plain, precision=8, scale="column"), random(1, 2, 3, 3)
    assert_close(
        torch.tensor(rv.from_torch(model, x).run(x.flatten(1).numpy())).ravel(), model(x)[0]
    )


@pytest.mark.parametrize("options", [{"scale": "row", "precision": 4}, {"scale": "column"}])
def test_a_scale_that_cannot_act_is_refused(options):
    with pytest.raises(rv.RanvierError, match="scale"):
        analog.convert(nn.Linear(2, 2), inputs=analog.Clamp(), **options)
