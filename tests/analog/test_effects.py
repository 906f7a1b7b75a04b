"""Noise, rounding and devices, against their formulas and their statistics."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support.hardware import noisy_model, random, slope, tensor
from torch import nn
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog, ir
from ranvier.backends.torch import TorchFunction
from ranvier.functions.effects.noise import poisson_quantile

COUNT = 100_000
YEAR = 365 * 86400.0


def constant(value, count=COUNT):
    return torch.full((count,), value, dtype=torch.float64)


@given(st.integers(-4096, 4096), st.sampled_from([1, 3, 16]), st.sampled_from([0, 0.25, 0.5, 0.75]))
def test_rounding_follows_its_formula_in_exact_arithmetic(numerator, precision, divide):
    x = Fraction(numerator, 1024)
    wanted = math.copysign(math.ceil(abs(x * precision) - Fraction(divide)), x) / precision
    assert analog.reduce_precision(float(x), precision, divide).item() == wanted


def test_rounding_keeps_what_is_not_finite():
    x = tensor([math.nan, math.inf, -math.inf])
    assert_close(analog.ReducePrecision(4)(x), x, equal_nan=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (4,), (2, 3, 2)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64])
def test_layers_keep_any_shape_and_float_type(shape, dtype):
    x = torch.ones(shape, dtype=dtype)
    for layer in (analog.Clamp(), analog.L2NormM(), analog.GaussianNoise(0.1, precision=4, seed=0)):
        y = layer(x)
        assert (y.shape, y.dtype) == (shape, dtype if dtype.is_floating_point else torch.float32)


def test_norms_treat_all_but_the_first_axis_as_one_sample():
    x = random(2, 3, 4)
    assert_close(analog.LPNorm(3)(x), x / x.abs().pow(3).sum((1, 2), keepdim=True) ** (1 / 3))
    assert_close(analog.L1Norm()(tensor([1e-6, 0.0])), tensor([1e-2, 0.0]))


def test_leakage_is_the_share_of_values_that_change_level():
    noise = analog.GaussianNoise(leakage=0.2, precision=4, seed=0)
    assert noise.std == pytest.approx(0.09754, abs=5e-6)
    moved = analog.reduce_precision(noise(constant(0.5)), 4) != 0.5
    assert moved.double().mean().item() == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize(
    ("noise", "reference"),
    [
        (analog.GaussianNoise(0.3, precision=4, seed=0), stats.norm(0, 0.3)),
        (analog.LaplacianNoise(0.3, precision=4, seed=0), stats.laplace(0, 0.3)),
        (analog.UniformNoise(-0.1, 0.4, precision=4, seed=0), stats.uniform(-0.1, 0.5)),
    ],
)
def test_noise_has_its_distribution_in_torch_and_in_the_ir(noise, reference):
    mechanism = rv.ProcessingMechanism(input_shapes=20_000, function=noise)
    in_ir = rv.Composition(nodes=[mechanism], seed=0).run({mechanism: np.zeros(20_000)})
    for draws in (noise(constant(0.0, 20_000)).numpy(), np.ravel(in_ir)):
        assert stats.kstest(draws, reference.cdf).pvalue > 0.001
    points = np.linspace(-1, 1, 8)
    assert_close(noise.pdf(points).numpy(), reference.pdf(points))
    assert_close(noise.cdf(points).numpy(), reference.cdf(points))
    assert noise.variance == pytest.approx(reference.var())


@pytest.mark.parametrize("mean", [0.01, 1.0, 9.99, 10.0, 30.0, 1e4])
def test_poisson_counts_have_the_poisson_distribution(mean):
    quantiles = (np.arange(COUNT) + 0.5) / COUNT
    count = TorchFunction(ir.trace(poisson_quantile, ir.Type(), ir.Type()))
    (counts,) = count(constant(mean), torch.from_numpy(special.ndtri(quantiles)))
    values, sizes = np.unique(counts.numpy(), return_counts=True)
    assert np.abs(np.cumsum(sizes) / COUNT - stats.poisson.cdf(values, mean)).max() < 1e-4


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: analog.GaussianNoise(0.1, 0.2, 4), "GaussianNoise takes exactly two"),
        (lambda: analog.UniformNoise(low=-1, precision=4), "UniformNoise takes exactly two"),
        (lambda: analog.UniformNoise(1, -1, precision=4), "high of UniformNoise must be above"),
        (lambda: analog.GaussianNoise(-0.1, precision=4), "std of GaussianNoise"),
        (lambda: analog.GaussianNoise(0, 0.2), "no precision gives GaussianNoise"),
        (lambda: analog.LaplacianNoise(0.1, precision=0), "precision of LaplacianNoise"),
        (lambda: analog.PoissonNoise(None, 0.99, 2), "no scale gives PoissonNoise"),
        (lambda: analog.GaussianNoise(1, precision=1, seed=-1), "seed of GaussianNoise"),
        (lambda: analog.GaussianNoise(1, precision=1, enabled="train"), "'training'"),
        (lambda: analog.PhaseChangeMemory(-1), "time of PhaseChangeMemory"),
        (lambda: analog.ReducePrecision(2.5), "precision of ReducePrecision must be a whole"),
    ],
)
def test_bad_settings_name_the_layer(action, message):
    with pytest.raises(rv.SettingError, match=message):
        action()


def test_settings_stay_in_step_and_a_refused_one_changes_nothing():
    noise = analog.GaussianNoise(leakage=0.5, precision=4, seed=0)
    std = noise.std
    noise.precision = 8
    assert (noise.leakage, noise.std) == (0.5, pytest.approx(std / 2))
    noise.std = std
    assert (noise.precision, noise.leakage) == (8, analog.GaussianNoise.calc_leakage(std, 8))
    with pytest.raises(rv.SettingError):
        noise.leakage = 2
    assert noise(constant(0.0)).std().item() == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize("enabled", [True, False, "training", "evaluation"])
def test_noise_is_switched_apart_from_train_and_eval(enabled):
    model, x = noisy_model(), random(50, 3)
    analog.set_noise(model, enabled)
    for training, phase in ((True, "training"), (False, "evaluation")):
        model.train(training)
        assert torch.equal(model(x), model(x)) == (enabled not in (True, phase))


def test_noise_off_puts_each_switch_back():
    model = nn.Sequential(analog.StochasticReducePrecision(4, enabled="training"))
    with analog.noise_off(model):
        assert model(constant(0.3, 99)).unique().tolist() == [0.25]
    assert model[0].enabled == "training"


def test_a_seed_replays_the_noise_and_spares_the_global_generator():
    first, again, other = noisy_model(1), noisy_model(1), noisy_model(2)
    state, x = torch.get_rng_state(), random(50, 3)
    assert torch.equal(first(x), again(x))
    assert not torch.equal(first(x), other(x))
    assert torch.equal(torch.get_rng_state(), state)


def test_neither_evaluating_nor_a_restart_alters_a_training_run():
    def train(model, steps, evaluates=False):
        for _ in range(steps):
            model.loss_function = nn.MSELoss()
            model.optimizer = torch.optim.SGD(model.parameters(), 0.1)
            batches = [(random(8, 3), random(8, 2))]
            model.fit(batches, batches) if evaluates else model.train_on(batches)
        return model

    restarted = noisy_model()
    restarted.load_state_dict(train(noisy_model(), 2, evaluates=True).state_dict())
    found, wanted = train(restarted, 2), train(noisy_model(), 4)
    assert_close(list(found.parameters()), list(wanted.parameters()), rtol=0, atol=0)


def test_subclasses_can_bring_their_own_backward_pass():
    class Leaky(analog.Clamp):
        def backward(self, gradient):
            return gradient * 0.1

    assert slope(Leaky(), tensor([5.0])).item() == 0.1


@pytest.mark.parametrize(
    ("kind", "bound"),
    [
        (analog.Logistic, math.sqrt(6 / 300)),
        (analog.Tanh, 5 / 3 * math.sqrt(6 / 300)),
        (analog.ELU, 3 / 4 * math.sqrt(6 / 300)),
        (analog.ReLU, math.sqrt(6 / 100)),
        (analog.LeakyReLU, math.sqrt(1 / 100)),
    ],
)
def test_starting_weights_fill_their_range(kind, bound):
    torch.manual_seed(0)
    assert kind.initialise_(torch.empty(200, 100)).abs().max() == pytest.approx(bound, rel=0.01)


class Stuck(analog.RandomEffect):
    share = rv.Parameter(0.0, low=0, high=1)
    draws = (analog.Draw("uniform"),)

    def formula(self, x, chance, share):
        return np.where(chance < share, abs(x).max(-1, keepdims=True), x)


class Centred(analog.Effect):
    def formula(self, x):
        return x - x.mean(-1, keepdims=True)


def test_an_effect_from_outside_becomes_a_layer():
    layer, x = analog.RandomLayer(Stuck(share=0.25), seed=0), random(4, 5000)
    assert (layer(x) != x).double().mean().item() == pytest.approx(0.25, abs=0.02)
    assert slope(layer, x).unique().tolist() == [1]
    layer.share = 1
    assert_close(copy.deepcopy(layer)(x), x.abs().amax(1, keepdim=True).expand_as(x))
    assert_close(analog.EffectLayer(rv.Tanh(gain=2))(x), (2 * x).tanh())


@pytest.mark.parametrize(("effect", "message"), [(Centred, "the shape"), (Stuck, "RandomLayer")])
def test_an_effect_that_a_layer_would_get_wrong_is_refused(effect, message):
    with pytest.raises(rv.TraceError, match=f"{effect.__name__}.*{message}"):
        analog.EffectLayer(effect())


class TestPhaseChangeMemory:
    @staticmethod
    def read(level, **options):
        """Many equal weights, beside one that sets the largest conductance."""
        quiet = {"programming_noise": 0, "drift": 0, "read_noise": 0, "compensate": False}
        memory = analog.PhaseChangeMemory(seed=0, **quiet | options)
        return memory(3 * torch.cat([tensor([1.0]), constant(level, 40_000)]))[1:].numpy() / 3

    @pytest.mark.parametrize("level", [0.2, -0.5, 1.0])
    def test_programming_noise(self, level):
        found, size = self.read(level, programming_noise=1), abs(level)
        spread, idle = (0.26348 + 1.9650 * size - 1.1731 * size**2) / 25, 0.26348 / 25
        # The idle device of the pair has noise too, of which the negative half is clipped.
        idle_mean, idle_variance = idle / math.sqrt(2 * math.pi), idle**2 * (0.5 - 0.5 / math.pi)
        assert abs(found.mean()) == pytest.approx(size - idle_mean, abs=7e-4)
        assert found.var() == pytest.approx(spread**2 + idle_variance, rel=0.03)

    @pytest.mark.parametrize(
        ("level", "mean", "spread"),
        [(0.9, 0.049, 0.008), (0.1, 0.06009, 0.02288), (0.002, 0.1, 0.045)],
    )
    def test_drift(self, level, mean, spread):
        found = self.read(level, drift=1, time=3600)
        exponents = -np.log(found / level) / math.log(3620 / 20)
        folded = stats.foldnorm(mean / spread, scale=spread)
        assert stats.kstest(exponents, folded.cdf).pvalue > 0.001

    @pytest.mark.parametrize(("level", "time"), [(0.8, 0), (0.2, YEAR)])
    def test_read_noise(self, level, time):
        spread = 0.0088 / level**0.65 * math.sqrt(math.log((time + 20 + 250e-9) / 500e-9))
        found = self.read(level, read_noise=1, time=time) / level
        assert stats.kstest(found, stats.norm(1, spread).cdf).pvalue > 0.001

    def test_compensation_restores_the_summed_magnitude(self):
        weights = random(60, 60)
        fresh, drifted, restored = (
            analog.PhaseChangeMemory(time, read_noise=0, compensate=on, seed=0).eval()(weights)
            for time, on in ((0, False), (YEAR, False), (YEAR, True))
        )
        assert drifted.abs().sum() < 0.55 * fresh.abs().sum()
        assert_close(restored, drifted * fresh.abs().sum() / drifted.abs().sum())

    def test_devices_keep_their_state_in_eval_and_are_programmed_anew_in_training(self):
        memory, weights = analog.PhaseChangeMemory(100, read_noise=0), random(5, 5)
        assert not torch.equal(memory(weights), memory(weights))
        assert torch.equal(memory.eval()(weights), copy.deepcopy(memory)(weights))
        memory.read_noise = 1
        assert not torch.equal(memory(weights), memory(weights))

    def test_zeros_stay_finite(self):
        assert analog.PhaseChangeMemory(YEAR)(torch.zeros(3, 3)).isfinite().all()


def test_rounding_keeps_its_bits_and_passes_gradients_of_any_order():
    layer = analog.ReducePrecision(precision=4)
    x = torch.linspace(-2, 2, 7, dtype=torch.float64)
    x[0] = torch.inf
    with torch.no_grad():
        wanted = layer(x)
    y = layer(x.requires_grad_())
    assert torch.equal(y, wanted)
    (first,) = torch.autograd.grad(y[1:].square().sum(), x, create_graph=True)
    assert torch.equal(first[1:], 2 * wanted[1:])
    (second,) = torch.autograd.grad(first.sum(), x)
    assert second[1:].unique().tolist() == [2]
    by_func = torch.func.vmap(torch.func.grad(lambda row: layer(row).square().sum()))
    assert torch.equal(by_func(x.detach()[1:].reshape(3, -1)).ravel(), 2 * wanted[1:])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Forward mode calls torch.jit.
def test_forward_mode_is_refused_without_gradients_too():
    with torch.no_grad(), pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jacfwd(analog.ReducePrecision(4))(random(3))


def test_an_effect_that_gives_a_plain_number_is_named():
    class Mute(analog.RandomEffect):
        draws = (analog.Draw("normal"),)

        def formula(self, x, normal):
            return x + normal

        def when_off(self, x):
            return 0.0

    with pytest.raises(rv.SettingError, match="computed from its input"):
        analog.RandomLayer(Mute())
