"""What draws has the right distribution, and the diffusion process the right solution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv

stats = pytest.importorskip("scipy.stats")
integrate = pytest.importorskip("scipy.integrate")

DRAWS = [
    ("UniformToNormalDist", {"mean": 1, "standard_deviation": 2}, stats.norm(1, 2)),
    ("ExponentialDist", {"beta": 3}, stats.expon(scale=3)),
    ("GammaDist", {"dist_shape": 0.3, "scale": 2}, stats.gamma(0.3, scale=2)),
    ("GammaDist", {}, stats.gamma(1)),
    ("GammaDist", {"dist_shape": 7.5}, stats.gamma(7.5)),
    ("WaldDist", {"mean": 2, "scale": 5}, stats.invgauss(2 / 5, scale=5)),
    ("GaussianDistort", {"variance": 4, "bias": 1, "scale": 2, "offset": 3}, stats.norm(5, 8)),
]


@pytest.mark.parametrize(("kind", "arguments", "distribution"), DRAWS)
def test_draws_have_their_distribution(kind, arguments, distribution):
    draws = getattr(rv, kind)(seed=0, **arguments)(np.zeros(20_000))
    assert stats.kstest(draws, distribution.cdf).pvalue > 0.01


def test_units_are_drawn_by_their_probabilities():
    shares = np.array([0.2, 0.5, 0.3])
    x = np.tile(np.log(shares), (20_000, 1))
    assert_allclose(rv.SoftMax(output=rv.PROB_INDICATOR, seed=0)(x).mean(0), shares, atol=0.01)
    assert_allclose(rv.SoftMax(output=rv.PROB, seed=0)(x).mean(0) / x[0], shares, atol=0.01)
    assert_allclose(rv.BinomialDistort(p=0.2, seed=0)(np.ones(20_000)).mean(), 0.8, atol=0.01)
    assert_array_equal(rv.OneHot(mode=rv.PROB)([[4, 5, 6], [0, 1, 0]]), [0, 5, 0])


def test_a_random_tie_goes_to_each_of_the_tied():
    node = rv.ProcessingMechanism(input_shapes=4, function=rv.OneHot(tie=rv.RANDOM, indicator=True))
    net = rv.Composition(nodes=[node], seed=0)
    net.run([[2, 1, 2, 2]], num_trials=3000)
    assert_allclose(np.mean(net.results, 0)[0], [1 / 3, 0, 1 / 3, 1 / 3], atol=0.03)


def test_a_seed_gives_a_sequence_of_calls():
    one, other = rv.NormalDist(seed=1), rv.NormalDist(seed=1)
    draws = [float(one()) for _ in range(3)]
    assert draws == [float(other()) for _ in range(3)]
    assert len(set(draws)) == 3
    node = rv.ProcessingMechanism(function=rv.NormalDist(seed=1))
    assert node.execute([0]) != node.execute([0])


def test_every_mode_draws_alike_and_an_own_seed_overrules_the_composition(mode):
    def results(mode, seed):
        functions = [getattr(rv, kind)(seed=1, **arguments) for kind, arguments, _ in DRAWS]
        functions += [rv.SoftMax(output=rv.PROB, seed=1), rv.BinomialDistort(seed=1)]
        nodes = [rv.ProcessingMechanism([1, 2, 3], function=function) for function in functions]
        net = rv.Composition(nodes=nodes, seed=seed)
        net.run({node: [[1, 2, 3]] for node in nodes}, num_trials=3, execution_mode=mode)
        return np.array(net.results)

    assert_allclose(results(mode, 0), results(rv.ExecutionMode.Python, 5), rtol=1e-9)


def by_integration(drift, bound, start, noise):
    """The probability of the lower threshold, and the mean, variance and skew of the time there."""
    v, a, w = drift / noise, 2 * bound / noise, (start + bound) / (2 * bound)
    t, k = np.geomspace(1e-4, 60, 4001), np.arange(-40, 41)[:, None]
    images = ((w + 2 * k) * np.exp(-((w + 2 * k) ** 2) * a * a / (2 * t))).sum(0)
    density = a / np.sqrt(2 * np.pi * t**3) * np.exp(-v * a * w - v * v * t / 2) * images
    total = integrate.simpson(density, x=t)
    mean = integrate.simpson(density * t, x=t) / total
    second, third = (integrate.simpson(density * (t - mean) ** n, x=t) / total for n in (2, 3))
    return total, [mean, second, third / second**1.5]


@pytest.mark.parametrize("drift", [0.0, 1e-7, 0.003, 0.3, -0.5, 4.0])
def test_the_diffusion_process_is_solved_at_any_drift(drift):
    lower, at_lower = by_integration(drift, 0.8, 0.2, 0.7)
    upper, at_upper = by_integration(-drift, 0.8, -0.2, 0.7)
    time = lower * at_lower[0] + upper * at_upper[0]
    function = rv.DriftDiffusionAnalytical(
        threshold=0.8, starting_value=0.2, noise=0.7, non_decision_time=0
    )
    assert_allclose(function(drift), [time, lower, *at_upper, *at_lower], rtol=1e-6)
    slopes = (function(drift + 1e-5) - function(drift - 1e-5)) / 2e-5
    assert_allclose(function.derivative(drift), slopes, rtol=1e-5, atol=1e-8)


def test_the_diffusion_process_does_not_overflow():
    function = rv.DriftDiffusionAnalytical(drift_rate=30, threshold=8, noise=0.1)
    assert_allclose(function([1, -1])[:2], [[0.2 + 8 / 30] * 2, [0, 1]])
    assert_allclose(rv.DriftDiffusionAnalytical(starting_value=2)(1)[:2], [0.2, 0])
