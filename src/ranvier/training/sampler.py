"""Which patterns each step gets. That depends on the step's number alone, however steps are cut."""

from typing import Any, TypeVar

import numpy as np

from ranvier.ir import Array
from ranvier.memory import require_memory

Steps = TypeVar("Steps", int, Array)

# Up to this many trials, it is quicker to write out whole epochs than to work out each step's.
_MOST_WRITTEN_OUT = 1 << 20


class Sampler:
    """Epochs of ``trials`` trials over ``patterns`` patterns, in minibatches that each get
    ``repeats`` steps. A ``seed`` shuffles each epoch. Steps are counted over all epochs.
    """

    def __init__(
        self, patterns: int, trials: int, batch: int, repeats: int = 1, seed: int | None = None
    ) -> None:
        self.patterns, self.trials, self.batch, self.repeats = patterns, trials, batch, repeats
        self.seed = seed
        self.starts: Array | None = None
        """The first trial of each sequence. Shuffling moves whole sequences."""
        self.batches = -(-trials // batch)
        """The minibatches in an epoch."""
        self.epoch_steps = self.batches * repeats
        self._written: tuple[range, Array] | None = None
        if trials > _MOST_WRITTEN_OUT:
            held = batch if seed is None else trials
            advice = "lower num_trials or minibatch_size, and train for more epochs"
            require_memory(f"the order of {held} trials", 32 * held, advice)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_written": None}

    @property
    def signature(self) -> tuple[int, ...]:
        """What must be the same for a call to go on within an epoch where another stopped."""
        return self.patterns, self.trials, self.batch, self.repeats, int(self.seed is not None)

    def trials_before(self, step: Steps) -> Steps:
        """How many trials of its epoch come before a step's minibatch."""
        trials: Steps = step % self.epoch_steps // self.repeats * self.batch
        return trials

    def order(self, first: int, count: int) -> Array:
        """A row of patterns for each of some steps, with -1 where a minibatch is short."""
        epoch, start = divmod(first, self.epoch_steps)
        if self.seed is None:
            stop = (start + count) * self.batch
            if self.repeats == 1 and stop <= self.trials and stop <= self.patterns:
                return np.arange(start * self.batch, stop).reshape(count, -1)
            if self.trials > _MOST_WRITTEN_OUT:
                batches = self._minibatches(start, count) % self.batches
                trials = batches[:, None] * self.batch + np.arange(self.batch)
                return np.where(trials < self.trials, trials % self.patterns, -1)
        epochs, rows = self._epochs(range(epoch, (first + count - 1) // self.epoch_steps + 1))
        start = first - epochs[0] * self.epoch_steps
        if self.repeats == 1:
            return rows[start : start + count]
        repeated: Array = rows[self._minibatches(start, count)]
        return repeated

    def _minibatches(self, start: int, count: int) -> Array:
        batch, repeat = divmod(start, self.repeats)
        numbers: Array = batch + (repeat + np.arange(count)) // self.repeats
        return numbers

    def _epochs(self, wanted: range) -> tuple[range, Array]:
        """The minibatches of some epochs, and perhaps of more around them."""
        written = self._written  # Threads may share a sampler, so this is read once.
        if written is None or wanted[0] not in written[0] or wanted[-1] not in written[0]:
            trials = np.arange(self.trials) if self.seed is None else self._shuffled(wanted)
            rows = np.empty((len(wanted), self.batches * self.batch), np.int64)
            rows[:, : self.trials] = (
                trials % self.patterns if self.trials > self.patterns else trials
            )
            rows[:, self.trials :] = -1
            written = self._written = wanted, rows.reshape(-1, self.batch)
        return written

    def _shuffled(self, epochs: range) -> Array:
        # Sorting random keys shuffles many short epochs at once.
        count = self.trials if self.starts is None else len(self.starts)
        bits = np.random.PCG64(self.seed).advance(epochs[0] * count)
        chosen = np.asarray(bits.random_raw((len(epochs), count))).argsort(axis=1)
        if self.starts is None:
            return chosen
        lengths = np.diff(self.starts, append=self.trials)[chosen].ravel()
        shifts = self.starts[chosen].ravel() - (lengths.cumsum() - lengths)
        trials: Array = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return trials.reshape(len(epochs), -1)
