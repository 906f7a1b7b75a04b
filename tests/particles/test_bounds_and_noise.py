"""Searches within bounds and under noise, on problems whose optimum is known."""

import numpy as np
import pytest
import torch
from torch import nn

import ranvier as rv
from ranvier import particles
from ranvier.errors import DataError, FileError, SettingError
from ranvier.particles import Population

METHODS = [
    particles.ParticleSwarm,
    particles.PGPE,
    particles.CMAES,
    particles.GeneticAlgorithm,
    particles.DifferentialEvolution,
]
GOAL = np.array([3.0, -3.0, 0.25, 0.9, 5.0])
LOW, HIGH = np.array([-1, -0.1, -1, -np.inf, 0.5]), np.array([0.7, 1, 1, 1, 0.5])


def distance(candidates):
    return ((candidates.weights.numpy() - GOAL) ** 2).sum(axis=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [np.zeros(5), np.full(5, 50, np.float32)])
def test_the_bounded_optimum_is_found_from_within(method, start):
    def fitness(candidates):
        rows = candidates.weights.numpy().astype(float)
        assert ((rows >= LOW) & (rows <= HIGH)).all()
        return distance(candidates)

    options = {"mutation_rate": 0.2} if method is particles.GeneticAlgorithm else {}
    search = method(Population(start, 30, seed=0), bounds=(LOW, HIGH), **options)
    best = search.minimize(fitness, 120, reevaluations=2).best
    np.testing.assert_allclose(best, np.clip(GOAL, LOW, HIGH), atol=0.02)


def test_bounds_in_each_form():
    def read(bounds, member=(0.0, 0.0, 0.0)):
        return np.array(particles.PGPE(Population(member, 4), bounds=bounds).bounds).tolist()

    inf = np.inf
    assert read((0, None)) == read([0, inf]) == [[0, 0, 0], [inf, inf, inf]]
    assert read([(0, 1), (None, 2), (3, 4)]) == [[0, -inf, 3], [1, 2, 4]]
    assert read((torch.zeros(3), [1, 2, 3])) == [[0, 0, 0], [1, 2, 3]]
    assert read({"weight": (0, [1, 2])}, nn.Linear(2, 1)) == [[0, 0, -inf], [1, 2, inf]]
    assert read(((0, 1), (None, 2), (3, 4))) == [[0, -inf, 3], [1, 2, 4]]
    assert read([(0, 1), (5, 6)], [0.0, 0.0]) == read(([0, 5], [1, 6]), [0.0, 0.0])
    with pytest.raises(SettingError, match="could be a pair for each"):
        read(((-5, 5), (-5, 5)), [0.0, 0.0])
    earlier = particles.PGPE(Population(np.eye(2), 4), bounds=(0, [1, 2])).bounds
    assert read(earlier, np.eye(2)) == [[0, 0, 0, 0], [1, 2, 1, 2]]
    for bad in (1, (1, 0), (0, np.nan), (0, 1, 2), (0, [1, 2]), {"weights": (0, 1)}, np.array(1)):
        with pytest.raises(SettingError, match="bounds"):
            read(bad)


@pytest.mark.parametrize("is_module", [False, True])
def test_gradient_steps_end_within_bounds(is_module):
    nodes = [rv.TransferMechanism(input_shapes=1) for _ in range(2)]
    net = nn.Linear(1, 1, bias=False) if is_module else rv.AutodiffComposition(nodes, seed=0)
    population = Population(net, 4, seed=0)
    search = particles.ParticleSwarm(
        population, bounds=dict.fromkeys(population.named_weights(), (0, 1))
    )
    fitness = particles.Supervised([[1.0]], [[3.0]], gradient_steps=20, learning_rate=0.2)
    assert search.minimize(fitness, 2).fitness == pytest.approx((3 - 1) ** 2)
    search.ask().weights[0] = 2
    with pytest.raises(DataError, match="out of its bounds"):
        search.tell(np.zeros(4))


@pytest.mark.parametrize("method", METHODS)
def test_bounds_and_the_chosen_member_survive_a_checkpoint(method, tmp_path):
    population, path = Population(np.zeros(5), 8, seed=0), tmp_path / "search"
    whole = method(population, bounds=(LOW, HIGH)).minimize(distance, 6)
    half = method(population, bounds=(LOW, HIGH))
    half.minimize(distance, 3, checkpoint=path, reevaluations=4)
    for bounds in (None, (LOW, HIGH)):
        resumed = method(population, bounds=bounds).load(path)
        assert torch.equal(resumed.best, half.best)
        assert resumed.minimize(distance, 3).history == whole.history
    with pytest.raises(FileError, match="other bounds"):
        method(population, bounds=(-1, 1)).load(path)


@pytest.mark.parametrize("is_module", [False, True])
def test_each_gradient_step_is_clipped(is_module):
    nodes = [rv.TransferMechanism(input_shapes=width) for width in (2, 1)]
    net = nn.Linear(2, 1, bias=False) if is_module else rv.AutodiffComposition(nodes, seed=0)
    population = Population(net, 2, seed=0)
    candidates = particles.ParticleSwarm(population, bounds=[(0, 0.25), (None, None)]).ask()
    # Clipped only at the end, the free weight would not make up for the other.
    candidates.learn([[1.0, 1.0]], [[3.0]], steps=40, learning_rate=0.2)
    np.testing.assert_allclose(candidates.weights, [[0.25, 2.75]] * 2, atol=1e-5)


def noisy(seed):
    random = np.random.default_rng(seed)
    return lambda c: (c.weights.numpy() ** 2).sum(axis=1) + random.normal(size=len(c))


@pytest.mark.parametrize("method", METHODS)
def test_evaluating_again_picks_truly_better_members_and_scores_them_fairly(method):
    errors, biases = np.zeros((2, 12)), np.zeros((2, 12))
    for seed in range(12):
        search = method(Population(np.ones(5), 24, seed=seed))
        fitness = noisy(seed)
        for at, result in enumerate(
            [search.minimize(fitness, 20), search.minimize(fitness, 0, reevaluations=32)]
        ):
            errors[at, seed] = (result.best**2).sum()
            biases[at, seed] = result.fitness - errors[at, seed]
    assert errors[1].mean() < 0.75 * errors[0].mean()
    assert biases[0].mean() < -2
    assert abs(biases[1].mean()) < 0.1


def test_a_lucky_score_reaches_no_target():
    def search(**options):
        method = particles.PGPE(Population(np.zeros(5), 24, seed=0))
        return method.minimize(noisy(0), 10, **options)

    assert "reached" in search(target=-1).message
    assert "ran all" in search(target=-1, reevaluations=8).message
    assert "reached" in search(target=1, reevaluations=8).message
