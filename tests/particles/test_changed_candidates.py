"""Searches whose candidates are replaced or clamped, and whose fitness is noisy."""

import numpy as np
import pytest
import torch

import ranvier as rv
from ranvier import analog, particles, rules
from ranvier.particles import CMAES, PGPE, Population

LAWS = [PGPE, CMAES, lambda population: CMAES(population, diagonal=True)]


def sphere(candidates):
    return candidates.weights.square().sum(dim=1)


@pytest.mark.parametrize("method", LAWS)
def test_a_poor_guess_does_not_move_a_converged_centre(method):
    search = method(Population(np.full(4, 5.0), 12, spread=2, seed=0))
    search.minimize(sphere, generations=120)
    search.ask()[0] = np.full(4, 100.0)
    search.tell(sphere(search.ask()))
    assert search.center.abs().max() < 0.01


@pytest.mark.parametrize("method", LAWS)
def test_clamping_the_candidates_finds_the_minimum_in_the_box(method):
    goal = torch.tensor([3, 0.2, -0.3, -2])

    def fitness(candidates):
        return (candidates.weights.clamp_(-1, 1) - goal).square().sum(dim=1)

    search = method(Population(np.zeros(4), 16, seed=1))
    assert search.minimize(fitness, 200).fitness == pytest.approx(5, abs=1e-3)
    np.testing.assert_allclose(search.center, goal.clamp(-1, 1), atol=0.05)


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("descent", [{}, {"gradient_steps": 2, "learning_rate": 0.1}])
def test_each_generation_meets_noise_of_its_own(is_native, descent):
    x, y = torch.eye(3), torch.ones(3, 1)
    model = analog.convert(torch.nn.Linear(3, 1), weights=analog.GaussianNoise(0.3), seed=0)
    member, fitness = (
        rv.from_torch(model, x) if is_native else model,
        particles.Supervised(x, y, **descent),
    )

    def scored(generation):
        population = Population(member, 2, spread=0, seed=0)
        population.generation = generation
        return fitness(population), population.weights

    (first, start), (second, later), (again, _) = map(scored, (0, 1, 1))
    assert first[0] == first[1] != second[0] == again[0]
    assert torch.equal(start, later) == (not descent)


@pytest.mark.parametrize("key", ["weight_decay", "betas", "rule", "learning_rate"])
def test_a_setting_that_is_written_into_a_group_later_is_refused(key):
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = rules.adamw(learning_rate=0.1).optimizer([weight])
    weight.grad, optimizer.param_groups[0][key] = torch.ones(1), 0.5
    with pytest.raises(rv.RanvierError, match="parameter group"):
        optimizer.step()
    assert weight.item() == 1
