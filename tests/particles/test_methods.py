"""Every search method, on standard problems and through failures, interruptions and files."""

import json
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch
from matplotlib import pyplot
from support.particles import XOR_INPUTS, XOR_TARGETS, xor_composition, xor_module

from ranvier.errors import (
    DataError,
    DivergenceError,
    FileError,
    MissingDependencyError,
    SettingError,
)
from ranvier.particles import (
    CMAES,
    PGPE,
    DifferentialEvolution,
    GeneticAlgorithm,
    ParticleSwarm,
    Population,
    Supervised,
)
from ranvier.particles.methods.differential import distinct_others
from ranvier.storage.reading import POPULATION


def diagonal_cmaes(population, **options):
    return CMAES(population, diagonal=True, **options)


METHODS = [ParticleSwarm, GeneticAlgorithm, DifferentialEvolution, PGPE, CMAES, diagonal_cmaes]


@pytest.fixture(params=METHODS, ids=lambda method: method.__name__)
def method(request):
    return request.param


def points(size=12, width=3, seed=0):
    return Population(np.zeros(width), size, spread=2, seed=seed)


def sphere(population):
    return (population.weights - 1).square().sum(dim=1)


def rosenbrock(population):
    x = population.weights
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(dim=1)


def ackley(population):
    x = population.weights - 1
    bowl = -20 * torch.exp(-0.2 * x.square().mean(dim=1).sqrt())
    return bowl - torch.exp(torch.cos(2 * np.pi * x).mean(dim=1)) + 20 + np.e


@pytest.mark.parametrize(
    ("problem", "width", "target", "distance"),
    [(sphere, 10, 1e-3, 0.04), (ackley, 5, 0.05, 0.03), (rosenbrock, 2, 0.05, 0.5)],
)
def test_standard_problems(method, problem, width, target, distance):
    result = method(points(40, width)).minimize(problem, 400, target=target)
    assert result.message.endswith("reached its target")
    assert result.fitness == problem(Population.of([result.best])).item()
    assert (result.best - 1).abs().max() < distance


@pytest.mark.parametrize("make", [xor_module, xor_composition])
def test_xor(method, make):
    search = method(Population(make(), 40, seed=0))
    result = search.minimize(Supervised(XOR_INPUTS, XOR_TARGETS), 300, target=0.02)
    outputs = Population.of([result.best])(XOR_INPUTS)[0]
    assert outputs.round().tolist() == XOR_TARGETS.tolist()


def test_gradient_steps_between_generations_help(method):
    def final(**descent):
        search = method(Population(xor_composition(), 12, seed=0))
        return search.minimize(Supervised(XOR_INPUTS, XOR_TARGETS, **descent), 12).fitness

    assert final(gradient_steps=30, learning_rate=0.2) < final() / 10


def test_changes_to_the_candidates_are_inherited(method):
    search = method(points())
    candidates = search.ask()
    candidates += 100
    search.tell(sphere(candidates))
    assert search.ask().weights.mean().item() == pytest.approx(100, abs=5)


def test_ten_generations_equal_five_a_restore_and_five(method, tmp_path):
    whole, half = method(points()), method(points())
    wanted = whole.minimize(rosenbrock, 10)
    half.minimize(rosenbrock, 5)
    half.ask()
    half.save(tmp_path / "search")
    restored = method(points(seed=99)).load(str(tmp_path / "search"))
    found = restored.minimize(rosenbrock, 5)
    assert found.history == wanted.history
    assert [row.number for row in found.history] == list(range(1, 11))
    assert (found.generations, found.evaluations) == (10, 120)
    assert torch.equal(found.best, wanted.best)
    assert restored.ask().generation == 10
    assert torch.equal(restored.ask().weights, whole.ask().weights)


def test_an_interrupted_search_is_saved_and_goes_on_exactly(method, tmp_path):
    search = method(points())

    def interrupted(candidates):
        if search.generation == 3:
            candidates += 5
            raise KeyboardInterrupt
        return sphere(candidates)

    with pytest.raises(KeyboardInterrupt):
        search.minimize(interrupted, 6, checkpoint=tmp_path / "search")
    wanted = method(points()).minimize(sphere, 6).history
    assert method(points()).load(tmp_path / "search").minimize(sphere, 3).history == wanted
    assert search.minimize(sphere, 3).history == wanted


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_fitness_that_is_not_finite_ranks_last(method, bad):
    def failing(value):
        return lambda candidates: sphere(candidates).index_fill(0, torch.tensor([0, 5, 11]), value)

    found, worst = method(points()), method(points())
    result = found.minimize(failing(bad), 40)
    assert [row.failed for row in result.history] == [3] * 40
    assert 0 <= result.fitness < result.history[0].best
    assert result.fitness == sphere(Population.of([result.best])).item()
    if method in (PGPE, CMAES, diagonal_cmaes):  # These learn from the rank of every member.
        assert worst.minimize(failing(1e300), 40).fitness == result.fitness


def test_weights_that_are_not_finite_never_spread(method):
    search = method(points())
    for _ in range(3):
        candidates = search.ask()
        assert candidates.weights.isfinite().all()
        fitness = sphere(candidates)
        candidates.weights[2], fitness[2] = np.nan, -1
        search.tell(fitness)
    assert search.best_fitness > 0
    assert search.history[-1].failed == 1


def test_when_all_fail_the_result_says_so_and_the_search_can_go_on(method):
    search = method(points())
    result = search.minimize(lambda candidates: [np.nan] * len(candidates), 3)
    assert result.has_failed
    assert (result.best, result.fitness) == (None, np.inf)
    assert "no member with a finite fitness" in result.message
    assert search.minimize(sphere, 60).fitness < 0.5


def test_the_seed_decides_and_the_population_is_left_alone(method):
    population = points()
    runs = [method(population, seed=seed).minimize(sphere, 4).history for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert torch.equal(population.weights, points().weights)


def test_an_odd_size_and_a_single_weight(method):
    assert method(points(size=9, width=1)).minimize(sphere, 80).fitness < 1e-2


@pytest.mark.parametrize("kind", [m for m in METHODS if m is not CMAES], ids=lambda m: m.__name__)
def test_memory_is_linear_and_within_what_the_guard_counts(kind):
    peaks = []
    for size in (50, 500):
        population = points(size, width=1000)
        kind(points())
        tracemalloc.start()
        search = kind(population)
        search.minimize(lambda candidates: candidates.weights[:, 0], 3)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 10.5 * peaks[0]
    assert peaks[1] < 1.05 * search.copies * population.weights.nbytes


def test_a_swarm_s_move_follows_its_formula():
    search = ParticleSwarm(
        Population.of([[0.0] * 4000, [1.0] * 4000]), inertia=0.5, social=2, cognitive=0, seed=0
    )
    search.ask()
    search.tell([0, 1])
    first = search.ask().weights
    assert not first[0].any()
    assert (first[1].min(), first[1].max()) == pytest.approx((-1, 1), abs=0.01)
    assert first[1].std().item() == pytest.approx(2 / 12**0.5, rel=0.03)
    search.social, search.max_speed = 0, 0.75
    search.tell([0, 1])
    wanted = first[1] + (0.5 * (first[1] - 1)).clamp(-0.75, 0.75)
    torch.testing.assert_close(search.ask().weights[1], wanted)


def test_elites_keep_their_ids_and_no_id_is_used_again(tmp_path):
    owners, scores = {}, []
    search = GeneticAlgorithm(points(), elites=2)
    for generation in range(10):
        if generation == 5:
            search.save(tmp_path / "search")
            search = GeneticAlgorithm(points(), elites=2).load(tmp_path / "search")
        candidates, ids = search.ask(), search.ids.tolist()
        assert len(set(ids)) == len(candidates) == 12
        for number, row in zip(ids, candidates.weights.tolist(), strict=True):
            assert owners.setdefault(number, row) == row
        search.tell(sphere(candidates))
        scores.append(search.history[-1].best)
    assert len(owners) == 12 + 9 * 10
    assert scores == sorted(scores, reverse=True)


def test_differential_evolution_draws_distinct_partners_evenly():
    random = np.random.default_rng(0)
    draws = np.array([distinct_others(random, 5, 3) for _ in range(1000)])
    assert all(len({member, *draw[:, member]}) == 4 for draw in draws for member in range(5))
    assert np.bincount(draws[:, 2, 0])[1:] == pytest.approx([250] * 4, rel=0.2)
    greedy = DifferentialEvolution(points(30), strategy="current-to-best")
    assert greedy.minimize(sphere, 60).fitness < 1e-6


def test_cmaes_matches_the_package_used_directly():
    import cmaes

    population = points()
    search = CMAES(population, sigma=0.7)
    reference = cmaes.CMA(population.weights.numpy().mean(axis=0), 0.7, population_size=12)
    for _ in range(20):
        candidates = search.ask()
        fitness = rosenbrock(candidates)
        search.tell(fitness)
        reference.tell(list(zip(candidates.weights.numpy(), fitness.tolist(), strict=True)))
    np.testing.assert_allclose(search.center, reference.mean, rtol=1e-9)


def test_cmaes_limits(monkeypatch):
    with pytest.raises(MemoryError, match=r"CMAES on 12 members .* needs 2\.\d+ TiB"):
        CMAES(points(width=100_000), diagonal=False)
    with pytest.raises(DivergenceError, match="no minimum"):
        CMAES(points()).minimize(lambda candidates: candidates.weights[:, 0], 2000)
    monkeypatch.setitem(sys.modules, "cmaes", None)
    with pytest.raises(MissingDependencyError, match="pip install cmaes"):
        CMAES(points())


def test_callback_progress_and_plot(capsys, tmp_path):
    search = PGPE(points())
    result = search.minimize(sphere, 9, callback=lambda s: s.generation == 4, report_progress=True)
    assert (result.generations, result.message) == (4, "PGPE was stopped by its callback")
    assert "4/9" in capsys.readouterr().err
    axes = result.plot(tmp_path / "curve.png")
    assert axes.lines[1].get_ydata().tolist() == [row.best_so_far for row in result.history]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    pyplot.close(axes.figure)


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    path, search = tmp_path / "search", PGPE(points())
    search.minimize(sphere, 2, checkpoint=path)
    good = path.read_bytes()
    with safetensors.safe_open(path, "np") as file:
        header = json.loads(file.metadata()[POPULATION.key])

    def with_header(**changes):
        metadata = {POPULATION.key: json.dumps(header | changes)}
        return safetensors.numpy.save(safetensors.numpy.load(good), metadata)

    for other, message in [
        (ParticleSwarm(points()), "method 'PGPE'"),
        (PGPE(points(size=8)), "size 12"),
        (PGPE(points(width=4)), "weights"),
        (PGPE(points(), momentum=0.1), "momentum 0.7"),
    ]:
        with pytest.raises(FileError, match=message):
            other.load(path)
    search.minimize(sphere, 1)
    before = search.history, search.ask().weights.tolist()
    for data, message in [
        (b"", "empty"),
        (good[:-9], "damaged"),
        (good[:-1] + bytes([good[-1] ^ 1]), "damaged"),
        (safetensors.numpy.save({"x": np.ones(1)}), "has no 'ranvier.particles.search'"),
        (with_header(search=[]), "malformed"),
        (with_header(seed=5), "damaged"),
        (with_header(version=2), "version 2"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FileError, match=message):
            search.load(path)
    for absent in (tmp_path / "absent", tmp_path):
        with pytest.raises(FileError, match="cannot be read"):
            search.load(absent)
    with pytest.raises(FileError, match="cannot be written"):
        search.minimize(sphere, 1, checkpoint=tmp_path / "absent" / "search")
    assert (search.history, search.ask().weights.tolist()) == before


def test_telling_out_of_turn_or_the_wrong_number_loses_nothing():
    search = ParticleSwarm(points())
    with pytest.raises(SettingError, match=r"call ask\(\)"):
        search.tell([0] * 12)
    candidates = search.ask()
    for fitness in (1.0, [0] * 11, np.zeros((3, 4)), ["a"] * 12, None):
        with pytest.raises(DataError, match="fitness"):
            search.tell(fitness)
    assert search.ask() is candidates
    search.tell(np.arange(12), candidates * 0 + 4)
    assert search.best.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("message", "action"),
    [
        ("a Population", lambda: PGPE(xor_module())),
        ("at least 4", lambda: DifferentialEvolution(points(size=3))),
        ("inertia of ParticleSwarm", lambda: ParticleSwarm(points(), inertia=2)),
        ("Did you mean 'rand'", lambda: DifferentialEvolution(points(), strategy="rnd")),
        ("too few for elites=12", lambda: GeneticAlgorithm(points(), elites=12)),
        ("above 0", lambda: CMAES(points(), sigma=0)),
        ("all alike", lambda: PGPE(points() * 0 + 0.1)),
        ("all alike", lambda: ParticleSwarm(points() * 0)),
        ("all alike", lambda: DifferentialEvolution(points() * 0)),
        ("not finite", lambda: PGPE(points() / 0)),
        ("without checkpoint", lambda: PGPE(points()).minimize(sphere, 1, checkpoint_every=2)),
    ],
)
def test_bad_settings(message, action):
    with pytest.raises(SettingError, match=message):
        action()
