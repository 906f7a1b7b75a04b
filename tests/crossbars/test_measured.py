"""Reads and writes against what aihwkit 1.2.0 was measured to do, and against closed forms."""

import numpy as np
import pytest
import torch
from torch import nn

import ranvier as rv
from ranvier import analog
from ranvier.analog import Crossbar, IOParameters, UpdateParameters

CLEAN = dict.fromkeys(("dw_min_dtod", "dw_min_std", "up_down_dtod", "w_max_dtod", "w_min_dtod"), 0)
WIDE = {**CLEAN, "w_min": -1, "w_max": 1}
EXACT = {"inp_res": -1, "out_res": -1, "out_noise": 0}


def mounted(weights, device=None, **parts):
    weights = torch.tensor(np.array(weights, float))
    layer = nn.Linear(*weights.shape[::-1], bias=False, dtype=torch.float64)
    layer.weight.data.copy_(weights)
    device = device or analog.ConstantStepDevice(**WIDE)
    return analog.convert(layer, crossbar=Crossbar(device, **parts), seed=0)


def read(weights, x, times=1, **io):
    layer = mounted(weights, forward=IOParameters(**io))
    return layer(torch.tensor([x] * times, dtype=torch.float64)).detach().numpy()


def pulse(layer, x, errors, rate):
    """The weights after one minibatch of inputs and errors."""
    layer.zero_grad()
    layer(torch.tensor(np.array(x, float))).backward(torch.tensor(np.array(errors, float)))
    analog.AnalogSGD(layer.parameters(), lr=rate).step()
    return layer.weight.detach().numpy().copy()


def forced(layer, directions):
    """One certain step for each direction."""
    outputs, inputs = layer.weight.shape
    errors = -np.outer(directions, np.ones(outputs))
    return pulse(layer, np.ones((len(errors), inputs)), errors, layer.crossbar.device.dw_min.base)


def test_converters_round_and_clip():
    x = [1, 0.3, -0.1, 0.007]
    found = read(np.eye(4), x, out_noise=0, out_res=-1), read(np.eye(4), x, out_noise=0)
    assert found[0][0] == pytest.approx([1, 0.301587, -0.095238, 0], abs=1e-6)
    assert found[1][0] == pytest.approx([0.988235, 0.282353, -0.094118, 0], abs=1e-6)


@pytest.mark.parametrize("resolution", [1 / 8, 8])
def test_ties_go_to_even(resolution):
    io = {**EXACT, "inp_res": resolution, "noise_management": "NONE"}
    assert read(np.eye(4), [0.125, 0.375, 0.625, 1.7], **io).tolist() == [[0, 0.5, 0.5, 1]]


@pytest.mark.parametrize(
    ("size", "mean", "spread"), [(1, 0.4997, 0.0618), (4, 2.001, 0.2455), (0, 0, 0)]
)
def test_output_noise_follows_the_largest_input(size, mean, spread):
    y = read([[0.5, 0.25]], [size, 0], 30_000)
    assert (y.mean(), y.std()) == pytest.approx((mean, spread), rel=0.015)


@pytest.mark.parametrize(
    ("io", "spread"),
    [
        ({"inp_noise": 0.1}, 0.113),
        ({"w_noise": 0.1, "w_noise_type": analog.WeightNoiseType.ADDITIVE_CONSTANT}, 0.223),
        ({"w_noise": 0.1, "w_noise_type": "PCM_READ"}, 0.150),
    ],
)
def test_noise_on_inputs_and_weights(io, spread):
    y = read([[0.5, -0.25]], [2, 1], 30_000, **EXACT, **io)
    assert (y.mean(), y.std()) == pytest.approx((0.75, spread), rel=0.02)


def test_clipped_reads_are_repeated():
    weights, x = np.full((1, 64), 0.5), [1] * 64
    assert read(weights, x, out_noise=0).item() == pytest.approx(32.56471, abs=1e-5)
    assert read(weights, x, out_noise=0, bound_management="NONE").item() == 12
    y = read(weights, x, 20_000)
    assert (y.mean(), y.std()) == pytest.approx((32.507, 0.245), rel=0.015)
    assert read(np.ones((1, 512)), [1] * 512).item() == 192
    # The worst case is 64 * 0.6 / 12, at which one retry is enough.
    worst = read(weights, x, out_noise=0, out_res=-1, bound_management="ITERATIVE_WORST_CASE")
    assert worst.item() == pytest.approx(32 * 3.2 * round(63 / 3.2) / 63)


def test_the_backward_read_is_noisy_and_does_not_manage_bounds():
    x = torch.ones(4000, 2, dtype=torch.float64, requires_grad=True)
    mounted([[0.5, 0.0]] * 64)(x).sum().backward()
    assert x.grad[:, 0].unique().tolist() == [12]
    assert x.grad[:, 1].std().item() == pytest.approx(0.0615, rel=0.04)


def test_voltage_drop():
    y = read(np.full((1, 512), 0.5), [1] * 512, **EXACT, ir_drop=1, out_bound=1000)
    assert y.item() == pytest.approx(238.1457, abs=1e-3)


def test_inputs_that_are_all_negative_survive_scaling_by_the_maximum():
    assert read([[0.5, 0.25]], [-2, -1], **EXACT, noise_management="MAX").item() == -1.25


def steps_taken(rate, trials=3000, **update):
    """Each group of a convolution is a tile of its own, and so a trial."""
    layer = nn.Conv1d(2 * 10, 2 * 10, 1, groups=10, bias=False, dtype=torch.float64)
    chip = Crossbar(analog.ConstantStepDevice(**WIDE), update=UpdateParameters(**update))
    layer, found = analog.convert(layer, crossbar=chip, seed=0), []
    for _ in range(trials // 10):
        layer.weight.data.zero_()
        x, errors = (np.tile(v, 10).reshape(1, -1, 1) for v in ([1, 0.3], [0.45, -0.1]))
        found.append(-1000 * pulse(layer, x, errors, rate).reshape(10, 4))
    return np.concatenate(found).round(6)


@pytest.mark.parametrize(
    ("rate", "means", "spreads", "most"),
    [
        (0.01, [4.5, 1.35, -0.99, -0.3], [0.67, 0.98, 0.89, 0.53], 5),
        (0.1, [31, 9.3, -10, -3.01], [0, 2.56, 2.61, 1.65], 31),
    ],
)
def test_the_distribution_of_pulses(rate, means, spreads, most):
    steps = steps_taken(rate)
    assert steps.mean(0) == pytest.approx(means, rel=0.03, abs=0.04)
    assert steps.std(0) == pytest.approx(spreads, rel=0.06)
    assert abs(steps).max() == most


def test_a_line_shares_its_train():
    steps = steps_taken(0.01)
    # The second input fires for both outputs at once: 5 slots of p = 0.2846, 0.9487 and 0.2108.
    assert np.cov(steps[:, 1], steps[:, 3])[0, 1] == pytest.approx(-0.2036, abs=0.04)


@pytest.mark.parametrize(
    ("rate", "update", "length"),
    [(0.01, {}, 31), (0.01, {"update_management": False}, 31), (0.1, {"fixed_bl": False}, 100)],
)
def test_trains_of_unmanaged_length(rate, update, length):
    steps, mean = steps_taken(rate, 1500, update_bl_management=False, **update)[:, 0], 450 * rate
    assert steps.mean() == pytest.approx(mean, rel=0.04)
    assert steps.var() == pytest.approx(mean * (1 - mean / length), rel=0.12)


@pytest.mark.parametrize(
    ("count", "mean", "spread"), [(1, 0.001001, 0.000433), (100, 0.0997, 0.0302)]
)
def test_default_devices_vary(count, mean, spread):
    weights = forced(mounted(np.zeros((300, 300)), analog.ConstantStepDevice()), [1] * count)
    assert (weights.mean(), weights.std()) == pytest.approx((mean, spread), rel=0.015)


def test_soft_bounds():
    device = analog.SoftBoundsDevice(**CLEAN, dw_min=0.01)
    found = [forced(mounted([[0]], device), [1] * n).item() for n in (1, 60, 100, 1000)]
    assert found == pytest.approx([0.01, 0.381125, 0.488255, 0.599998], abs=3e-6)


@pytest.mark.parametrize("start", [-0.5, 0.5])
def test_the_symmetry_point(start):
    layer = mounted([[start]], analog.SoftBoundsDevice(**CLEAN, dw_min=0.01, up_down=0.2))
    assert forced(layer, [1, -1] * 2000).item() == pytest.approx(0.062687, abs=2e-6)
    assert forced(layer, [1]).item() == pytest.approx(0.071642, abs=2e-6)


@pytest.mark.parametrize("first", [-1, 1])
def test_a_minibatch_pulses_sample_after_sample(first):
    layer = mounted([[0]], analog.SoftBoundsDevice(**WIDE, dw_min=0.125))
    assert forced(layer, [first, -first]).item() == -first * 0.015625


def test_linear_and_exponential_steps():
    slopes = {"gamma_up": 0.5, "gamma_down": 0.25, "gamma_up_dtod": 0, "gamma_down_dtod": 0}
    z = 2 * 0.244 * -0.3 / 1.2 + 0.2425
    for device, up, down in (
        (analog.LinearStepDevice(**CLEAN, **slopes), 1.25, 0.875),
        (
            analog.ExpStepDevice(**CLEAN),
            1 - 0.00081 * np.exp(12.44625 * z),
            1 - 0.36833 * np.exp(-12.78785 * z),
        ),
    ):
        found = [forced(mounted([[-0.3]], device), [way]).item() for way in (1, -1)]
        assert found == pytest.approx([-0.3 + up / 1000, -0.3 - down / 1000], abs=1e-12)


SOFT = analog.SoftBoundsDevice(**CLEAN, dw_min=0.01)
PERFECT = IOParameters(is_perfect=True)


@pytest.mark.parametrize(
    ("device", "mean", "spread"),
    [
        (SOFT, 0.128, 0.006),
        (analog.TransferCompound([SOFT, SOFT], transfer_forward=PERFECT), 0.266, 0.015),
        (analog.ConstantStepDevice(**CLEAN, dw_min=0.01), 0.299, 0.015),
    ],
)
def test_tiki_taka_undoes_the_pull_of_asymmetric_devices(device, mean, spread):
    ends, chip = [rv.TransferMechanism() for _ in range(2)], Crossbar(device, forward=PERFECT)
    link = rv.MappingProjection(matrix=[[0.0]], crossbar=chip)
    # The squared error has twice the slope, so the rate is half of 0.01.
    net = rv.AutodiffComposition([ends[0], link, ends[1]], learning_rate=0.005, seed=0)
    targets = 0.3 + np.random.default_rng(0).standard_normal((40, 10_000, 1))
    found = []
    for run, noisy in enumerate(targets):
        net.learn(np.ones_like(noisy), noisy, context=run + 1)
        found.append(np.mean(net.parameters.results.get(run + 1)[5000:]))
    assert np.mean(found) == pytest.approx(mean, abs=0.6 * spread)
    assert np.std(found) == pytest.approx(spread, rel=0.4)


def test_a_transfer_takes_rows_in_turn_and_counts_each_array_by_its_own_step():
    fast, slow = (analog.ConstantStepDevice(**WIDE, dw_min=step) for step in (0.125, 2**-9))
    parts = {"transfer_forward": PERFECT, "transfer_every": 2, "transfer_lr": 0.25}
    layer = mounted([[0, 0]], analog.TransferCompound([fast, slow], **parts))
    found = [pulse(layer, [[1, 1]], [[-1]], 0.125)[0].tolist() for _ in range(4)]
    assert found == [[0, 0], [2**-7, 0], [2**-7, 0], [2**-7, 2**-6]]
    layer = mounted([[0, 0]], analog.TransferCompound([fast, slow], gamma=0.5, **parts))
    found = [pulse(layer, [[1, 1]], [[-1]], 0.125)[0].tolist() for _ in range(2)]
    assert found == [[2**-4, 2**-4], [2**-3 + 2**-7, 2**-3]]


@pytest.mark.parametrize(("chance", "expected"), [(0, [0, 1, 1, 2]), (1, [0, 0, 0, 0])])
def test_a_buffer_sends_single_pulses(chance, expected):
    device = analog.ConstantStepDevice(**WIDE, dw_min=0.125)
    parts = {"transfer_forward": PERFECT, "fast_lr": 0.125, "in_chop_prob": chance}
    layer = mounted([[0]], analog.ChoppedTransferCompound([device, device], **parts))
    # Unchopped, the fast device climbs to 2 steps and stays. Chopped, its second pulse undoes one.
    found = [pulse(layer, [[1]], [[error]], 0.375).item() for error in (-1, -1, 0, 0)]
    assert found == [0.125 * steps for steps in expected]


def test_mixed_precision_sends_every_whole_step_at_once():
    layer = mounted([[0]], analog.MixedPrecisionCompound(analog.ConstantStepDevice(**WIDE)))
    assert pulse(layer, [[1]], [[-0.2006]], 1).item() == pytest.approx(0.2)
    assert pulse(layer, [[1]], [[-0.0003]], 1).item() == pytest.approx(0.2)
    assert pulse(layer, [[1]], [[-0.0003]], 1).item() == pytest.approx(0.201)


def test_mixed_precision_saturates_at_once_when_far_too_many_steps_are_due():
    device = analog.ConstantStepDevice(**WIDE | {"dw_min": 0.1, "w_min": -1, "w_max": 1})
    layer = mounted([[0]], analog.MixedPrecisionCompound(device))
    assert pulse(layer, [[1]], [[-1]], 1e12).item() == pytest.approx(1)


def test_mixed_precision_rounds_inputs_to_bins():
    layer = mounted([[0, 0]], analog.MixedPrecisionCompound(n_x_bins=5))
    pulse(layer, [[1, 0.4]], [[-1]], 0.0001)
    assert layer.tiles.remainder.ravel().tolist() == pytest.approx([0.0001, 0.00005])
