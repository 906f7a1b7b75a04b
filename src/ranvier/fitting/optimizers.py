"""Searches for the highest score in the unit cube. A simulated score is slightly rough."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from ranvier import checks
from ranvier.ir import Array

Score = Callable[[Array], Array]
"""From (points, dimensions) to a score for each. The points may be scored at the same time."""

_POINTS_PER_DIMENSION = 8
_MOST_ROUNDS, _FIRST_RADIUS, _LARGEST_RADIUS, _TRUSTED_RADII = 8, 0.02, 0.15, 2.0


def spread_points(dimensions: int, seed: int, least: int = 0) -> Array:
    """Points all over the cube."""
    power = int(np.ceil(np.log2(max(least, _POINTS_PER_DIMENSION * dimensions))))
    points: Array = qmc.Sobol(dimensions, seed=seed).random_base2(power)
    return points


def nelder_mead(score: Score, start: Array, seed: int, tolerance: float) -> Array:
    """SciPy's simplex method. It starts once more where it ends, since a simplex can collapse."""
    for size in (0.2, 0.05):
        simplex = np.vstack([start, start + np.diag(np.where(start < 0.5, size, -size))])
        options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": np.inf}
        options |= {"maxfev": 150 * len(start), "adaptive": len(start) > 3}
        # A point past a bound is reflected. Clipping it would flatten the simplex on that bound.
        start = _reflected(
            optimize.minimize(
                lambda x: -score(_reflected(x)[None])[0],
                start,
                method="Nelder-Mead",
                options=options,
            ).x
        )
    return start


def differential_evolution(score: Score, start: Array, seed: int, tolerance: float) -> Array:
    """SciPy's differential evolution, until its population has drawn together."""
    found: Array = optimize.differential_evolution(
        lambda points: -score(points.T),
        [(0, 1)] * len(start),
        x0=start,
        popsize=10,
        maxiter=200,
        tol=0,
        seed=np.random.default_rng(seed),
        callback=lambda intermediate_result: (
            intermediate_result.population.std(0).max() < 2 * tolerance
        ),
        polish=False,
        updating="deferred",
        vectorized=True,
    ).x
    return found


def cmaes(score: Score, start: Array, seed: int, tolerance: float) -> Array:
    """CMA-ES from the package ``cmaes``, until its samples have drawn together."""
    package = checks.optional_module("cmaes", 'optimizer="cmaes"')
    # The package needs two dimensions, so a lone one gets a companion that nothing reads.
    mean = np.resize(start, max(2, len(start)))
    search = package.CMA(mean, 0.15, np.tile([0.0, 1.0], (len(mean), 1)), seed=seed % 2**32)
    for _ in range(200):
        points = np.array([search.ask() for _ in range(search.population_size)])
        search.tell([*zip(points, -score(points[:, : len(start)]), strict=True)])
        if points[:, : len(start)].std(0).max() < 2 * tolerance or search.should_stop():
            break
    found: Array = search.mean[: len(start)]
    return found


OPTIMIZERS = {
    "nelder-mead": nelder_mead,
    "differential_evolution": differential_evolution,
    "cmaes": cmaes,
}


def _reflected(points: Array) -> Array:
    return np.asarray(1 - abs(1 - points % 2))


class Surface(NamedTuple):
    """Points around a centre, through whose scores a quadratic is laid to average out roughness."""

    centre: Array
    axes: Array
    """Its columns are the half axes of the ellipsoid in which the points lie."""
    points: Array

    def quadratic(self, scores: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian at the centre, along the axes, by least squares."""
        local, size = np.linalg.solve(self.axes, (self.points - self.centre).T).T, len(self.centre)
        rows, columns = np.triu_indices(size)
        basis = np.hstack([np.ones((len(local), 1)), local, local[:, rows] * local[:, columns]])
        terms, upper = np.linalg.lstsq(basis, scores)[0], np.zeros((size, size))
        upper[rows, columns] = terms[1 + size :]
        return terms[1 : 1 + size], upper + upper.T

    def peak(self, scores: Array, curved_as: Array | None = None) -> Array:
        """The quadratic's highest point near the centre. Other scores may give its curvature."""
        gradient, hessian = self.quadratic(scores)
        hessian = hessian if curved_as is None else self.quadratic(curved_as)[1]
        scale = max(abs(gradient).max(), abs(hessian).max(), 1e-300)
        found = optimize.minimize(
            lambda z: -(gradient @ z + z @ hessian @ z / 2) / scale,
            np.zeros(len(gradient)),
            jac=lambda z: -(gradient + hessian @ z) / scale,
            method="SLSQP",
            bounds=[(-_TRUSTED_RADII, _TRUSTED_RADII)] * len(gradient),
            constraints=optimize.LinearConstraint(self.axes, -self.centre, 1 - self.centre),
            tol=1e-10,
        )
        return np.asarray(self.centre + self.axes @ found.x).clip(0, 1)


def refined(score: Score, start: Array, seed: int, drop: float) -> tuple[Array, Surface]:
    """The peak near a start, and the surface around it, at whose edge scores fall by ``drop``."""
    rng, size = np.random.default_rng(seed), len(start)
    centre, axes = start, _FIRST_RADIUS * np.eye(size)
    pairs = 4 + (size + 1) * (size + 2) * 3 // 4
    for _ in range(_MOST_ROUNDS):
        directions = rng.normal(size=(pairs, size))
        directions *= rng.uniform(0.4, 1, (pairs, 1)) / np.linalg.norm(directions, axis=1)[:, None]
        offsets = np.vstack([directions, -directions]) @ axes.T
        surface = Surface(centre, axes, _reflected(centre + offsets))
        scores = score(surface.points)
        centre = surface.peak(scores)
        curvatures, turn = np.linalg.eigh(-surface.quadratic(scores)[1])
        stretch = np.sqrt(2 * drop / np.clip(curvatures, drop / 8, 32 * drop))
        left, radii, _ = np.linalg.svd(axes @ turn * stretch)
        axes = left * np.minimum(radii, _LARGEST_RADIUS)
        changes = np.linalg.svd(np.linalg.solve(surface.axes, axes), compute_uv=False)
        moved = np.linalg.norm(np.linalg.solve(surface.axes, centre - surface.centre))
        if moved < 0.5 and abs(np.log2(changes)).max() < 0.6:
            break
    # With few trials, the scores may be far from a quadratic.
    candidates = np.vstack([start, surface.points[scores.argmax()], centre])
    return candidates[(score(candidates) + np.array([0, 0, drop / 5])).argmax()], surface
