"""The likelihood of observed trials, from a kernel density of simulated ones.

The kernels and their grid follow the observed data alone, and all settings meet the same noise, so
the likelihood changes smoothly with the parameters.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ranvier.fitting.outcomes import Outcome, category
from ranvier.ir import Array

# Silverman's rule suits a smooth hill, and would blur the steep edge at which responses begin.
_SHARPENING = 0.6
# A little of each kernel is wide, so that an outcome far in a tail still has a gradient.
_WIDE_SHARE, _WIDENING = 0.01, 5
_BINS_PER_BANDWIDTH, _MOST_BINS = 2, 1 << 16
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class _Axis:
    """Where the values of one continuous outcome lie on the grid. Times go by their logarithm."""

    def __init__(self, outcome: Outcome, observed: Array, repeats: int, dimensions: int) -> None:
        self._is_logarithmic = outcome.is_positive
        # Values on a lattice are spread evenly over its steps, which would show as ripples.
        self._dither = outcome.step * (np.arange(repeats) * _GOLDEN_RATIO % 1 - 0.5)[:, None]
        scaled = self._scaled(observed)
        spreads = scaled.std(), np.subtract(*np.percentile(scaled, (75, 25))) / 1.34
        spread = min((x for x in spreads if x > 1e-9), default=0.1 * max(1, abs(scaled[0])))
        bandwidth = _SHARPENING * 0.9 * spread * repeats ** (-1 / (dimensions + 4))
        margin = 3 * _WIDENING * bandwidth
        self._start, length = scaled.min() - margin, np.ptp(scaled) + 2 * margin
        most = int(_MOST_BINS ** (1 / dimensions))
        self.width = max(bandwidth / _BINS_PER_BANDWIDTH, length / most)
        self.size, self.sigma = int(length / self.width) + 2, bandwidth / self.width
        self.extent = np.ptp(observed) or spread
        """The range of the observed values, over which lapses are spread."""

    def _scaled(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(values) if self._is_logarithmic else values

    def places(self, values: Array, *, is_simulated: bool = False) -> Array:
        """Positions in bins. Simulated values are (repeats, conditions)."""
        scaled = self._scaled(values + self._dither if is_simulated else values)
        places: Array = (scaled - self._start) / self.width
        return places

    def bin_widths(self, values: Array) -> Array:
        """In the outcome's own unit, at each value."""
        return np.asarray(self.width * (values if self._is_logarithmic else np.ones_like(values)))


class Likelihood:
    """Scores each observed trial by so many simulated repeats of its condition.

    ``observed`` is (trials, outcomes), with NaN in a trial that did not finish. A share ``lapse``
    of trials is taken to be guesses, which are uniform over the categories and the observed range.
    """

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        observed: Array,
        conditions: Array,
        repeats: int,
        lapse: float,
    ) -> None:
        self._outcomes, self._conditions, self._repeats = outcomes, conditions, repeats
        self._is_finished = ~np.isnan(observed[:, 0])
        finished = observed[self._is_finished]
        self._categories = math.prod(len(o.levels) for o in outcomes if o.is_categorical)
        continuous = [at for at, outcome in enumerate(outcomes) if not outcome.is_categorical]
        self._axes = {
            at: _Axis(outcomes[at], finished[:, at], repeats, len(continuous)) for at in continuous
        }
        # Only the pairs of condition and category that were observed get a density.
        pairs = conditions[self._is_finished] * self._categories + self._category(finished)
        seen, cells = np.unique(pairs, return_inverse=True)
        self._cells = np.full((conditions.max() + 1) * self._categories + 1, -1)
        self._cells[seen] = np.arange(len(seen))
        self._shape = (len(seen), *(axis.size for axis in self._axes.values()))
        self._places = [cells, *(axis.places(finished[:, at]) for at, axis in self._axes.items())]
        self._volumes = math.prod(a.bin_widths(finished[:, at]) for at, a in self._axes.items())
        self._guess = 1 / (self._categories * math.prod(a.extent for a in self._axes.values()))
        # An outcome that no repeat came near counts as half a repeat's worth of guessing.
        self._lapse = max(lapse, 0.5 / (repeats + 1))

    def __call__(self, simulated: Array) -> Array:
        """The log likelihood of each trial, given (repeats, conditions, outcomes)."""
        counts = self._counts(simulated)
        if self._axes:
            sigmas = np.array([0, *(axis.sigma for axis in self._axes.values())])
            narrow, wide = (
                ndimage.gaussian_filter(counts, scale * sigmas, mode="constant")
                for scale in (1, _WIDENING)
            )
            counts = (1 - _WIDE_SHARE) * narrow + _WIDE_SHARE * wide
        # Repeats that did not finish stay in the denominator.
        shares = ndimage.map_coordinates(counts, self._places, order=1) / self._repeats
        found = np.empty(len(self._conditions))
        found[self._is_finished] = (1 - self._lapse) * shares / self._volumes
        found[self._is_finished] += self._lapse * self._guess
        if not self._is_finished.all():
            endless = (np.isnan(simulated[..., 0]).sum(0) + 0.5) / (self._repeats + 1)
            found[~self._is_finished] = endless[self._conditions[~self._is_finished]]
            found[~self._is_finished] *= 1 - self._lapse
        return np.log(found)

    def _category(self, values: Array) -> Array:
        """One number for all categorical outcomes together, or -1."""
        joint = np.zeros(values.shape[:-1], int)
        for at, outcome in enumerate(self._outcomes):
            if outcome.is_categorical:
                codes = category(outcome.levels, values[..., at])
                joint = np.where((joint | codes) < 0, -1, joint * len(outcome.levels) + codes)
        return joint

    def _counts(self, simulated: Array) -> Array:
        """The repeats on the grid, each shared between the bins around it."""
        joint = self._category(simulated)
        firsts = np.arange(simulated.shape[1]) * self._categories
        cells = self._cells[np.where(joint < 0, -1, firsts + joint)]
        places = [a.places(simulated[..., at], is_simulated=True) for at, a in self._axes.items()]
        is_inside = cells >= 0
        for place, size in zip(places, self._shape[1:], strict=True):
            is_inside &= (place >= 0) & (place < size - 1)
        cells, parts = cells[is_inside], [np.modf(place[is_inside]) for place in places]
        counts = np.zeros(math.prod(self._shape))
        for corner in itertools.product((0, 1), repeat=len(parts)):
            bins, weights = cells, np.ones(len(cells))
            for (fraction, whole), is_upper, size in zip(
                parts, corner, self._shape[1:], strict=True
            ):
                bins = bins * size + whole.astype(int) + is_upper
                weights *= fraction if is_upper else 1 - fraction
            counts += np.bincount(bins, weights, len(counts))
        return counts.reshape(self._shape)
