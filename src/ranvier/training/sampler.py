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

    sequences = 0
    has_gaps = False

    def __init__(
        self, patterns: int, trials: int, batch: int, repeats: int = 1, seed: int | None = None
    ) -> None:
        self.patterns, self.trials, self.batch, self.repeats = patterns, trials, batch, repeats
        self.seed = seed
        self.starts: Array | None = None
        """The first trial of each sequence. Shuffling moves whole sequences."""
        self.batches = -(-trials // batch)
        """The minibatches in an epoch."""
        self.epoch_steps, self.short_batch = self.batches * repeats, trials % batch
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

    @property
    def is_uneven(self) -> bool:
        """Whether minibatches differ in how many trials they hold."""
        return self.has_gaps or bool(self.short_batch)

    def trials_before(self, step: Steps) -> Steps:
        """How many trials of its epoch come before a step's minibatch."""
        trials: Steps = step % self.epoch_steps // self.repeats * self.batch
        return trials

    def order(self, first: int, count: int) -> Array:
        """A row of patterns for each of some steps, with -1 where a minibatch is short."""
        epoch, start = divmod(first, self.epoch_steps)
        if self.seed is None and not self.sequences:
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
            written = self._written = wanted, self._rows(wanted).reshape(-1, self.batch)
        return written

    def _rows(self, epochs: range) -> Array:
        """The patterns of some epochs, end to end."""
        trials = np.arange(self.trials) if self.seed is None else self._shuffled(epochs)
        rows = np.empty((len(epochs), self.batches * self.batch), np.int64)
        rows[:, : self.trials] = trials % self.patterns if self.trials > self.patterns else trials
        rows[:, self.trials :] = -1
        return rows

    def _permutations(self, epochs: range, count: int) -> Array:
        # Sorting random keys shuffles many short epochs at once.
        bits = np.random.PCG64(self.seed).advance(epochs[0] * count)
        return np.asarray(bits.random_raw((len(epochs), count))).argsort(axis=1)

    def _shuffled(self, epochs: range) -> Array:
        if self.starts is None:
            return self._permutations(epochs, self.trials)
        chosen = self._permutations(epochs, len(self.starts))
        lengths = np.diff(self.starts, append=self.trials)[chosen].ravel()
        shifts = self.starts[chosen].ravel() - (lengths.cumsum() - lengths)
        trials: Array = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return trials.reshape(len(epochs), -1)


class SequenceSampler(Sampler):
    """Minibatches of so many whole ``sequences``, which begin at the trials in ``starts``.

    Each has a part of the minibatch that is as long as the longest, and is filled up with -1.
    """

    def __init__(
        self,
        patterns: int,
        trials: int,
        starts: Array,
        sequences: int,
        repeats: int,
        seed: int | None,
    ) -> None:
        lengths = np.diff(starts, append=trials)
        longest, count = int(lengths.max()), -(-len(starts) // sequences) * sequences
        advice = "cut the longest sequence into several"
        require_memory(f"the order of {count} sequences of {longest}", 32 * count * longest, advice)
        super().__init__(patterns, count * longest, sequences * longest, repeats, seed)
        self.starts, self.sequences, self.has_gaps = starts, sequences, count * longest > trials
        times, self._table = np.arange(longest), np.full((count, longest), -1)
        is_trial = times < lengths[:, None]
        self._table[: len(starts)] = np.where(is_trial, (starts[:, None] + times) % patterns, -1)

    @property
    def signature(self) -> tuple[int, ...]:
        """What must be the same for a call to go on within an epoch where another stopped."""
        return *super().signature, self.sequences

    def _rows(self, epochs: range) -> Array:
        assert self.starts is not None
        chosen = np.tile(np.arange(len(self._table)), (len(epochs), 1))
        if self.seed is not None:
            chosen[:, : len(self.starts)] = self._permutations(epochs, len(self.starts))
        rows: Array = self._table[chosen]
        return rows
