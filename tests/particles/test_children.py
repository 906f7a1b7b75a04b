"""Analog layers and converted compositions, as children of particles and members of populations."""

import pickle

import numpy as np
import pytest
import torch
from support.particles import XOR_INPUTS, XOR_TARGETS, Holder, flat, seeded, xor_composition
from torch import nn

from ranvier import analog
from ranvier.particles import NytoModule, ParticleModule, Population

X, Y = torch.tensor(XOR_INPUTS).float(), torch.tensor(XOR_TARGETS).float()


def rounding_weights():
    layer = analog.Linear(2, 1)
    analog.PseudoParameter.parameterize(layer, "weight", analog.ReducePrecision(precision=8))
    return layer


ANALOG = {
    "linear": lambda: analog.Linear(2, 1),
    "rounded outputs": lambda: nn.Sequential(nn.Linear(2, 1), analog.ReducePrecision(precision=8)),
    "rounded weights": rounding_weights,
    "sequential": lambda: analog.FullSequential(
        analog.Linear(2, 3),
        analog.Clamp(),
        analog.ReducePrecision(precision=8),
        analog.Linear(3, 1),
    ).compile(device=torch.device("cpu")),
}


def scaled_by_hand(make, factor):
    module = seeded(make)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.mul_(factor)
    return module


@pytest.mark.parametrize("make", ANALOG.values(), ids=ANALOG)
class TestAnalogLayers:
    def test_a_result_computes_with_its_own_weights_and_the_same_precision(self, make):
        a = Holder(body=seeded(make))
        before = a(X)
        assert not (a * 0)(X).any()
        torch.testing.assert_close((0.5 * a)(X), scaled_by_hand(make, 0.5)(X))
        torch.testing.assert_close(
            (pickle.loads(pickle.dumps(a)) + a)(X), scaled_by_hand(make, 2)(X)
        )
        torch.testing.assert_close(a(X), before)

    def test_gradients_reach_the_result_alone(self, make):
        a = Holder(body=seeded(make))
        b, reference = 0.5 * a, scaled_by_hand(make, 0.5)
        for module in (b, reference):
            (module(X) - Y).square().sum().backward()
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (b, reference)))
        assert all(parameter.grad is None for parameter in a.parameters())

    def test_a_layer_added_later_reaches_relatives(self, make):
        a = Holder()
        b = a.clone()
        a.body = seeded(make)
        b *= 2
        torch.testing.assert_close(b(X), scaled_by_hand(make, 2)(X))
        torch.testing.assert_close(a(X), seeded(make)(X))

    def test_in_a_population(self, make):
        population = Population(Holder(body=seeded(make)), 3, seed=0)
        torch.testing.assert_close(population(X), torch.stack([m(X) for m in population]))
        member = population[1]
        nn.functional.mse_loss(member(X), Y).backward()
        torch.optim.SGD(member.parameters(), lr=0.1).step()
        population.learn(X, Y, learning_rate=0.1)
        assert flat(population[1]) == pytest.approx(flat(member), abs=1e-6)


def test_members_draw_noise_of_their_own():
    module = nn.Sequential(nn.Linear(2, 1), analog.GaussianNoise(std=0.1, precision=8))
    outputs = Population(module, 130, spread=0)(X)
    assert len(outputs.unique()) > 0.99 * outputs.numel()
    assert outputs.std(dim=0).mean().item() == pytest.approx(0.1, rel=0.2)


def test_a_converted_composition_is_a_child_like_any_other():
    net, x = xor_composition(), torch.tensor(XOR_INPUTS)
    a = Holder(body=net.to_torch())
    before, b = a(x), pickle.loads(pickle.dumps(0.5 * a + 0.1))
    population = Population(net, 1)
    wanted = (1.5 * population + 0.1)(XOR_INPUTS)[0]
    np.testing.assert_allclose((a + b)(x).detach().reshape(4, 1), wanted, atol=1e-12)
    torch.testing.assert_close(a(x), before)
    torch.testing.assert_close(Population(a, 3, seed=0)(x)[0], before)
    net.copy_weights_from_torch((a + b).body)
    np.testing.assert_allclose(Population(net, 1)(XOR_INPUTS)[0], wanted, atol=1e-12)


def test_weights_that_are_made_analog_later_are_so_in_relatives():
    a = Holder(body=seeded(lambda: analog.Linear(2, 1)))
    b = a * 2
    analog.PseudoParameter.parameterize(a.body, "weight", analog.ReducePrecision(precision=8))
    a.touch()
    torch.testing.assert_close(b.touch()(X), scaled_by_hand(rounding_weights, 2)(X))


class Small(NytoModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
        self.kept = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.body(x)


@pytest.mark.parametrize("wrap", [lambda net: net, nn.Sequential, ParticleModule])
def test_a_converted_particle_leaves_its_species_plain(wrap):
    original = Small()
    original.set_param_config(operational=False, name="kept")
    wanted = original(X)
    chip = analog.convert(wrap(original.clone()), precision=2)
    chip = chip[0] if isinstance(chip, nn.Sequential) else chip
    twin = chip * 2 - chip
    assert torch.equal(twin(X), chip(X))
    assert [p.item() for name, p in (chip * 2).named_parameters() if "kept" in name] == [1]
    assert torch.equal(original.touch()(X), wanted)
    assert not torch.equal(chip(X), wanted)


def test_members_meet_the_seeded_devices_that_they_have_alone():
    devices = analog.PhaseChangeMemory(read_noise=0)
    chip = analog.convert(Small().body, weights=devices, seed=0).eval()
    population = Population(chip, 5, seed=0)
    alone = [nn.functional.mse_loss(member(X), Y).item() for member in population]
    np.testing.assert_allclose(population.losses(X, Y), alone, rtol=1e-5)


def test_gradient_steps_are_refused_in_inference_mode():
    population = Population(nn.Linear(2, 1), 3)
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        population.learn(X, Y, steps=2, learning_rate=0.1)
