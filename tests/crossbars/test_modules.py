"""Torch modules on crossbars, and the optimizer that pulses them."""

import copy
import pickle

import pytest
import torch
from torch import nn

import ranvier as rv
from ranvier import analog
from ranvier.analog import AnalogSGD, Crossbar, IOParameters
from ranvier.errors import RanvierError

CLEAN = dict.fromkeys(("dw_min_dtod", "dw_min_std", "up_down_dtod", "w_max_dtod", "w_min_dtod"), 0)
PERFECT = dict.fromkeys(("forward", "backward"), IOParameters(is_perfect=True))
X = torch.linspace(-1, 1, 12).reshape(3, 4)


def model(device=None, seed=0):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))
    return analog.convert(plain, crossbar=Crossbar(device), seed=seed)


def trained(net, steps=3):
    optimizer = AnalogSGD(net.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        net(X).square().sum().backward()
        optimizer.step()
    return torch.cat([p.detach().ravel() for p in net.parameters()])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(10, 6), (2, 3, 10)),
        (lambda: nn.Conv1d(2, 3, 2, padding="same", padding_mode="reflect"), (2, 5)),
        (
            lambda: nn.Conv2d(4, 2, (3, 2), stride=2, padding=1, dilation=(1, 2), groups=2),
            (2, 4, 5, 4),
        ),
        (lambda: nn.Conv3d(1, 2, 2), (1, 1, 3, 3, 2)),
    ],
)
def test_ideal_tiles_equal_the_plain_layer(make, shape):
    torch.manual_seed(0)
    plain, x = make().double(), torch.randn(shape, dtype=torch.float64, requires_grad=True)
    device = analog.ConstantStepDevice(**CLEAN, dw_min=1e-6, w_max=9, w_min=-9)
    chip = Crossbar(device, update=analog.UpdateParameters(desired_bl=10**6), size=4, **PERFECT)
    found, start = [], plain.weight.detach().clone()
    for layer in (analog.convert(plain, crossbar=chip), plain):
        (y := layer(x)).square().sum().backward()
        AnalogSGD(layer.parameters(), lr=0.01).step()
        found.append((y, x.grad, layer.bias, layer.weight - start))
        x.grad = None
    torch.testing.assert_close(found[0][:3], found[1][:3])
    assert 0 < (found[0][3] - found[1][3]).norm() < 0.03 * found[1][3].norm()


@pytest.mark.parametrize("seed", [None, 0])
def test_seeds_fix_devices_reads_and_pulses(seed):
    assert torch.equal(trained(model(seed=seed)), trained(model(seed=seed)))
    assert not torch.equal(trained(model(seed=seed)), trained(model(seed=1)))


@pytest.mark.parametrize("device", [analog.TransferCompound(), analog.MixedPrecisionCompound()])
def test_training_goes_on_from_a_state_dict_or_a_copy(device):
    trained(net := model(device))
    (loaded := model(device, seed=1)).load_state_dict(net.state_dict())
    others = [loaded, copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    expected = trained(net)
    assert all(torch.equal(trained(other), expected) for other in others)


def test_weights_are_clipped_however_they_come():
    plain, held = nn.Linear(2, 1, bias=False), torch.tensor([[0.1, -0.05]])
    plain.weight.data = wanted = torch.tensor([[0.5, -0.05]])
    chip = Crossbar(analog.ConstantStepDevice(**CLEAN, w_max=0.1, w_min=-0.1), **PERFECT)
    layer = analog.convert(plain, crossbar=chip)
    assert torch.equal(layer.weight, held)
    layer.set_weights(wanted)
    assert torch.equal(layer.weight, held)
    layer.load_state_dict(plain.state_dict(), strict=False)
    assert torch.equal(layer.weight, held)
    nn.init.constant_(layer.weight, 7)
    assert layer(torch.ones(2)).item() == pytest.approx(0.2)


def test_the_rate_comes_from_the_group_at_each_step():
    chip = Crossbar(analog.ConstantStepDevice(**CLEAN), **PERFECT)
    layer = analog.convert(nn.Linear(100, 100, bias=False), crossbar=chip, seed=0)
    optimizer = AnalogSGD(layer.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, [1, 2, 100, 0].__getitem__)
    for change in (-0.0025, -0.005, -0.031):
        layer.set_weights(torch.zeros(100, 100))
        (0.5 * layer(torch.full((100,), 0.5))).sum().backward()
        optimizer.step()
        schedule.step()
        assert layer.weight.mean().item() == pytest.approx(change, rel=0.08)


@pytest.mark.parametrize("to_none", [False, True])
def test_only_samples_that_are_in_the_gradient_are_pulsed(to_none):
    net, x = model(), X.clone().requires_grad_()
    before, optimizer = net[0].weight.clone(), AnalogSGD(net.parameters(), lr=0.1)
    net(x).sum().backward()
    net.zero_grad(to_none)
    torch.autograd.grad(net(x).sum(), x)
    (0 * net(x)).sum().backward()
    optimizer.step()
    assert torch.equal(net[0].weight, before)


def test_what_pulses_cannot_follow_is_refused():
    net = model()
    net(X).sum().backward()
    for option in ("momentum", "weight_decay"):
        with pytest.raises(RanvierError, match=option):
            AnalogSGD(net.parameters(), lr=0.1, **{option: 0.5}).step()
    nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    with pytest.raises(RanvierError, match="clip_grad_norm_"):
        AnalogSGD(net.parameters(), lr=0.1).step()
    net.zero_grad()
    (net(X).sum() + net[0].weight.square().sum()).backward()
    with pytest.raises(RanvierError, match="penalty"):
        AnalogSGD(net.parameters(), lr=0.1).step()
    torch.optim.Adam(net.parameters()).step()
    with pytest.warns(UserWarning, match="AnalogSGD"):
        net(X)


def test_layers_that_no_crossbar_holds_are_refused():
    net = nn.ModuleDict({"first": nn.Linear(2, 2), "memory": nn.LSTM(2, 2)})
    with pytest.raises(RanvierError, match="'memory' is a LSTM"):
        analog.convert(net, crossbar=Crossbar())
    with pytest.raises(RanvierError, match="both"):
        analog.convert(net, crossbar=Crossbar(), precision=4)
    with pytest.raises(RanvierError, match="analog already"):
        analog.convert(model(), precision=4)
    with pytest.raises(RanvierError, match=r"hook|Crossbar"):
        rv.from_torch(model(), X)
