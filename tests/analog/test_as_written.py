"""Effects as people write them: alone, as subclasses, in sweeps and from checkpoints."""

import math

import numpy as np
import pytest
import torch
from support.hardware import random
from torch import nn
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog
from ranvier.functions import effects

X, TARGET = random(16, 3), random(16, 2, seed=1)


def plain():
    torch.manual_seed(0)
    return nn.Linear(3, 2).double()


def noisy(kind=analog.GaussianNoise, leakage=0.5, precision=4):
    noise = kind(leakage=leakage, precision=precision)
    chain = [analog.ReducePrecision(precision), noise]
    return rv.from_torch(analog.convert(plain(), weights=chain), X, seed=0)


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (lambda kind: kind(-12, 12), -12, 12),
        (lambda kind: kind(high=6), -1, 6),
        (lambda kind: kind(min=-2, max=3), -2, 3),
        (lambda kind: kind(min=0), 0, None),
        (lambda kind: kind(None, 2), None, 2),
        (lambda kind: kind(0, math.inf), 0, None),
    ],
)
def test_a_clamp_takes_its_bounds(make, low, high):
    x = torch.linspace(-20, 20, 9, dtype=torch.float64)
    assert_close(make(analog.Clamp)(x), x.clamp(low, high))
    assert_close(torch.tensor(make(effects.Clamp)(x.numpy())), x.clamp(low, high))


def test_the_bounds_of_a_clamp_can_be_assigned_but_not_crossed():
    clamp = analog.Clamp()
    clamp.high = 3
    for cross in (lambda: setattr(clamp, "low", 4), lambda: analog.Clamp(12)):
        with pytest.raises(rv.RanvierError, match="high of Clamp must be at least low"):
            cross()
    assert clamp(torch.tensor([-5.0, 5.0])).tolist() == [-1, 3]


@pytest.mark.parametrize(
    ("kind", "width"),
    [
        (analog.GaussianNoise, {"std": 0.1}),
        (analog.LaplacianNoise, {"scale": 0.1}),
        (analog.UniformNoise, {"low": -0.1, "high": 0.3}),
    ],
)
def test_a_width_can_be_given_alone(kind, width):
    alone, whole = kind(**width, seed=0), kind(**width, precision=4, seed=0)
    assert torch.equal(alone(X), whole(X))
    assert alone.leakage is alone.precision is None
    alone.precision = 4
    assert alone.leakage == whole.leakage


@pytest.mark.parametrize("kind", [analog.GaussianNoise, analog.LaplacianNoise, analog.UniformNoise])
def test_leakage_is_an_axis_at_the_precision_of_each_member(kind):
    axes = {"weight.leakage": [0.1, 0.7], "weight.precision": [2, 16]}
    runs = noisy(kind).sweep(X, TARGET, parameters=axes)
    assert runs.settings(1) == {"weight.leakage": 0.1, "weight.precision": 16}
    wanted = [noisy(kind, *runs.settings(n).values()).sweep(X, TARGET, seeds=[0]) for n in range(4)]
    np.testing.assert_allclose(runs.final_losses, [run.final_losses[0] for run in wanted])


def test_leakage_has_several_keys_and_is_checked():
    net = noisy()
    keys = ("leakage", net.projections["weight"].transformation[1].leakage, ("weight.leakage",))
    losses = [net.sweep(X, TARGET, parameters={key: [0, 0.9]}).final_losses for key in keys]
    assert np.ptp(losses, 0).max() == 0 < np.ptp(losses)
    for axes, message in [
        ({"leakage": [1.0]}, "below 1"),
        ({"bias.leakage": [0.1]}, "weight.leakage"),
        ({"leakage": [0.1], "weight.std": [0.1]}, "swept twice"),
    ]:
        with pytest.raises(rv.RanvierError, match=message):
            net.sweep(X, TARGET, parameters=axes)


def test_seeded_noise_follows_the_seeds_of_a_sweep():
    def carried(**options):
        return rv.from_torch(
            analog.convert(plain(), precision=4, leakage=0.8, seed=0), X, **options
        )

    one, other = (carried().sweep(X, TARGET, seeds=range(3)).final_losses for _ in range(2))
    assert len(set(one)) == 3
    assert np.array_equal(one, other)
    assert np.array_equal(carried().run(X.numpy()), carried(seed=7).run(X.numpy()))


def test_carrying_a_model_over_leaves_its_noise_in_training():
    model = analog.convert(plain(), weights=analog.GaussianNoise(0.1, enabled="training"))
    rv.from_torch(model, X)
    assert not torch.equal(model(X), model(X))


def test_noise_that_cannot_follow_the_seeds_is_named():
    net = noisy()
    net.projections["weight"].transformation[1].seed = 3
    with pytest.warns(UserWarning, match="same noise from GaussianNoise"):
        net.sweep(X, TARGET, seeds=range(2))


@pytest.mark.parametrize("seed", [None, 5])
def test_a_checkpoint_brings_its_streams_to_a_model_with_any_seed(seed):
    trained, fresh = (analog.convert(plain(), precision=8, leakage=0.5, seed=s) for s in (0, seed))
    trained(X)
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(X), trained(X))
    assert np.array_equal(*(rv.from_torch(m, X).run(X.numpy()) for m in (fresh, trained)))


@pytest.mark.parametrize("compensate", [True, False])
def test_devices_read_weights_of_zero_as_zero(compensate):
    assert not analog.PhaseChangeMemory(3600, compensate=compensate)(torch.zeros(4, 4)).any()


class Doubled(analog.BackwardModule):
    def forward(self, x):
        return 2 * self.layer.forward(x)

    def backward(self, gradient):
        return gradient


def test_the_forward_of_a_backward_module_takes_over_between_the_effects():
    layer = analog.Linear(3, 2).double()
    wanted = 2 * layer(X.tanh())
    assert_close(layer.set_backward_function(Doubled)(X.tanh()), wanted)
    assert_close(analog.convert(layer, inputs=analog.Tanh())(X), wanted)
    rounding = analog.ReducePrecision(4).set_backward_function(Doubled)
    found = rv.TransferMechanism(input_shapes=3, function=rounding).execute(X[0].numpy())
    assert_close(torch.tensor(found[0]), (X[0] * 4).round() / 2)


class Sign(analog.Activation):
    def forward(self, x):
        return x.sign()

    def backward(self, gradient):
        return gradient


class Tripled(analog.Activation):
    def forward(self, x):
        return 3 * x


class Rounded(analog.GaussianNoise):
    def forward(self, x):
        return super().forward(x).round()


class Stepped(analog.Clamp):
    def forward(self, x):
        return super().forward(x).round()


@pytest.mark.parametrize(
    ("layer", "slopes"),
    [(Sign(), [1, 1]), (Tripled(), [3, 3]), (Rounded(0.1), [1, 1]), (Stepped(), [1, 0])],
)
def test_a_subclass_has_the_backward_pass_that_it_defines_or_inherits(layer, slopes):
    model = analog.FullSequential(layer)
    y = model(torch.tensor([0.4, -2.0], requires_grad=True))
    assert model.backward(torch.ones_like(y)).tolist() == slopes
