"""Which patterns each step gets. That depends on the step's number alone, however steps are cut."""

from dataclasses import dataclass, field

import numpy as np

from ranvier.ir import Array


@dataclass
class Pace:
    """Epochs of ``trials`` trials over ``patterns`` patterns, in repeated minibatches."""

    patterns: int
    trials: int
    batch: int
    repeats: int
    shuffle_seed: int | None
    starts: Array | None = None
    """The first trial of each sequence. Shuffling moves whole sequences."""
    _built: tuple[range, Array] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.batches = -(-self.trials // self.batch)
        """The minibatches in an epoch."""
        self.epoch_steps = self.batches * self.repeats

    @property
    def signature(self) -> tuple[int, ...]:
        """What must be the same for a call to go on within an epoch where another stopped."""
        return self.patterns, self.trials, self.batch, self.repeats, self.shuffle_seed is not None

    def order(self, first: int, count: int) -> Array:
        """A row of patterns for each of some steps, with -1 where a minibatch is short."""
        start = first % self.epoch_steps
        is_plain = self.shuffle_seed is None and self.repeats == 1 and self.trials <= self.patterns
        if is_plain and (start + count) * self.batch <= self.trials:
            return np.arange(start * self.batch, (start + count) * self.batch).reshape(count, -1)
        epochs = range(first // self.epoch_steps, (first + count - 1) // self.epoch_steps + 1)
        if (
            self._built is None
            or epochs[0] not in self._built[0]
            or epochs[-1] not in self._built[0]
        ):
            self._built = epochs, self._minibatches(epochs)
        built, rows = self._built
        start = first - built[0] * self.epoch_steps
        if self.repeats == 1:
            return rows[start : start + count]
        return rows[np.arange(start, start + count) // self.repeats]

    def _minibatches(self, epochs: range) -> Array:
        trials = np.arange(self.trials) if self.shuffle_seed is None else self._shuffled(epochs)
        rows = np.empty((len(epochs), self.batches * self.batch), np.int64)
        rows[:, : self.trials] = trials % self.patterns if self.trials > self.patterns else trials
        rows[:, self.trials :] = -1
        return rows.reshape(-1, self.batch)

    def _shuffled(self, epochs: range) -> Array:
        # Sorting random keys shuffles many short epochs at once.
        count = self.trials if self.starts is None else len(self.starts)
        bits = np.random.PCG64(self.shuffle_seed).advance(epochs[0] * count)
        chosen = np.asarray(bits.random_raw((len(epochs), count))).argsort(axis=1)
        if self.starts is None:
            return chosen
        lengths = np.diff(self.starts, append=self.trials)[chosen].ravel()
        shifts = self.starts[chosen].ravel() - (lengths.cumsum() - lengths)
        trials: Array = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return trials.reshape(len(epochs), -1)
