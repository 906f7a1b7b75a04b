"""The data of a call, in any of its formats, as a series of sources of trials."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import DataError
from ranvier.keywords import TRAINING_SET
from ranvier.training import data, loaders
from ranvier.training.data import Dataset
from ranvier.training.loaders import Batches
from ranvier.training.runtime import Runtime
from ranvier.training.sampler import Sampler, SequenceSampler
from ranvier.training.settings import Settings

Read = Callable[[Any, range | None], tuple[Dataset, int | None]]
"""From an item of data, and the trials that it stands for, to its tables and its epochs."""

_MOST_UNCOUNTED = 10_000


class Source(NamedTuple):
    """Patterns to go through for some epochs: a data set, or a function of their numbers."""

    data: Dataset | Callable[[Sequence[int]], Dataset]
    patterns: int
    trials: int
    """How many make an epoch."""
    epochs: int | None = None
    is_streamed: bool = False
    """Whether more sources may follow."""
    steps: int | None = None
    """If they may, how many steps all of them take together, where that is known."""

    @property
    def dataset(self) -> Dataset:
        """The data, which the caller knows to be no function."""
        assert isinstance(self.data, Dataset)
        return self.data

    def sampler(self, settings: Settings, seed: int) -> Sampler:
        """The order of the patterns. Shuffling, which the seed is for, keeps sequences whole."""
        trials, repeats, starts = self.trials, settings.repeats, None
        if isinstance(self.data, Batches):
            return Sampler(trials, trials, 1, repeats)
        if isinstance(self.data, Dataset) and (flags := self.data.starts) is not None:
            is_needed = settings.shuffles or settings.sequences
            starts = (
                np.union1d([0], np.flatnonzero(np.resize(flags, trials))) if is_needed else None
            )
        shuffle = seed if settings.shuffles else None
        if settings.sequences:
            if starts is None:
                raise DataError(
                    "sequences_per_minibatch needs to know the sequences beforehand; give the data "
                    "as arrays, with sequence_length or sequence_starts"
                )
            count = min(settings.sequences, len(starts))
            return SequenceSampler(self.patterns, trials, starts, count, repeats, shuffle)
        batch = trials if isinstance(settings.batch, str) else min(settings.batch, trials)
        sampler = Sampler(self.patterns, trials, batch, repeats, shuffle)
        sampler.starts = starts
        return sampler


def read_sources(
    runtime: Runtime, inputs: Any, targets: Any, settings: Settings
) -> tuple[Source, Iterator[Source]]:
    """The first source, which has been checked, and the rest, which are read as they are needed."""
    sources = _sources(runtime, inputs, targets, settings)
    if (first := next(sources, None)) is None:
        raise DataError(
            f"the inputs of {runtime.graph!r} must have at least one trial, but they are empty"
        )
    if settings.sequences and (found := first.sampler(settings, 0).sequences) < settings.sequences:
        raise DataError(
            f"sequences_per_minibatch is {settings.sequences}, but there are only {found} "
            "sequences; lower it"
        )
    if isinstance(first.data, Batches):
        return first, sources
    if isinstance(settings.batch, int) and settings.batch > first.trials:
        raise DataError(
            f"minibatch_size is {settings.batch}, but there are only {first.trials} trials; "
            "lower it"
        )
    if first.epochs and settings.epochs not in (None, 1, first.epochs):
        raise DataError(
            f"epochs is {first.epochs} in the inputs, but {settings.epochs} in the call; "
            "give it once"
        )
    return first, sources


def _sources(runtime: Runtime, inputs: Any, targets: Any, settings: Settings) -> Iterator[Source]:
    count, stream = settings.num_trials, data.as_stream(inputs)

    def read(item: Any, numbers: range | None) -> tuple[Dataset, int | None]:
        learns = settings.learns
        dataset = data.parse(runtime.network, item, targets, is_learning=learns, numbers=numbers)
        epochs = item.get("epochs") if data.is_packed(item) else None
        return dataset, None if epochs is None else checks.whole("epochs", epochs)

    if loaders.is_dataset(inputs) or loaders.is_loader(inputs):
        if targets is not None:
            raise DataError(f"a {type(inputs).__name__} gives its own targets; drop targets=")
        yield from _from_torch(inputs, read, settings)
    elif stream is None and not callable(inputs):
        dataset, epochs = read(inputs, None if count is None else range(count))
        yield Source(dataset, dataset.size, count or dataset.size, epochs)
    elif targets is not None:
        raise DataError(
            'with inputs from a function or generator, give {"inputs": ..., "targets": ...} from it'
        )
    elif stream is not None or not settings.learns:
        items = map(inputs, range(count or 1)) if stream is None else stream
        yield from _streamed(items, read, count or (1 if stream is None else None), settings.batch)
    else:

        def one_trial(number: int, item: Any) -> Dataset:
            dataset, epochs = read(item, range(number, number + 1))
            if dataset.size != 1 or epochs is not None:
                raise DataError(
                    "a function of inputs must give one trial and no epochs, but gives "
                    f"{dataset.size} for trial {number}"
                )
            return dataset.copy()  # The function may fill the same array for the next trial.

        if count is None:
            trials = [one_trial(*numbered) for numbered in enumerate(_until_out(inputs))]
            yield Source(data.joined(trials), len(trials), len(trials))
            return
        yield Source(lambda ns: data.joined([one_trial(n, inputs(n)) for n in ns]), count, count)


def _from_torch(inputs: Any, read: Read, settings: Settings) -> Iterator[Source]:
    """A data set that can be indexed is one source, and each epoch of a loader is one."""
    if not settings.learns:
        yield from _streamed(loaders.items(inputs, has_targets=False), read, settings.num_trials, 1)
        return

    def parse(batch: Any) -> Dataset:
        return read(batch, None)[0]

    if loaders.is_indexed(inputs):
        if size := len(inputs):
            parse(loaders.picked(inputs, [0]))  # What is wrong with it shows before any step.
            trials = settings.num_trials or size
            yield Source(lambda numbers: parse(loaders.picked(inputs, numbers)), size, trials)
        return
    if isinstance(batch := settings.batch, str):
        raise DataError("an IterableDataset cannot be one minibatch; give minibatch_size a number")
    epochs, length = (
        settings.epochs or (None if settings.steps else 1),
        loaders.length_of(inputs, batch),
    )
    if epochs not in (1, None):
        loaders.require_repeatable(inputs)
    steps = length and epochs and length * epochs * settings.repeats
    can_resume = loaders.is_indexed(getattr(inputs, "dataset", None))
    for epoch in itertools.islice(itertools.count(), epochs):
        each = loaders.items(inputs, has_targets=True, batch=batch)
        if (batches := Batches(each, parse, can_resume=can_resume)).next is None:
            if epoch:
                raise loaders.spent(inputs)
            return
        size = length or loaders.UNKNOWN_LENGTH
        yield Source(batches, size, size, 1, is_streamed=True, steps=steps)


def _until_out(function: Callable[[int], Any]) -> Iterator[Any]:
    """The trials of a function, until it raises IndexError or StopIteration, or gives nothing."""
    for number in range(_MOST_UNCOUNTED + 1):
        try:
            item = function(number)
        except (IndexError, StopIteration):
            break
        if item is None or (isinstance(item, dict) and not item):
            break
        yield item
    if number in (0, _MOST_UNCOUNTED):
        raise DataError(
            "with inputs from a function, learn() needs num_trials=, the trials in an epoch, "
            f"unless the function gives some and runs out before {_MOST_UNCOUNTED}"
        )


def _streamed(
    items: Iterator[Any],
    read: Read,
    most: int | None,
    batch: int | str,
) -> Iterator[Source]:
    """Items are read as the trials go by, so that they can answer what the network did.

    Those that are smaller than a minibatch are pooled until they fill one.
    """
    pool: list[Dataset] = []
    done, pooled, pool_epochs = 0, 0, None
    for item in items:
        dataset, epochs = read(item, range(done, done + 1))
        if pool and epochs != pool_epochs:
            yield Source(data.joined(pool), pooled, pooled, pool_epochs, True)
            pool, pooled = [], 0
        dataset = dataset if most is None else dataset.head(most - done)
        pool.append(dataset.copy())  # The stream may fill the same array for its next item.
        done, pooled, pool_epochs = done + dataset.size, pooled + dataset.size, epochs
        if done == most:
            break
        if batch == TRAINING_SET or pooled >= int(batch):
            yield Source(data.joined(pool), pooled, pooled, epochs, True)
            pool, pooled = [], 0
    if pool:
        yield Source(data.joined(pool), pooled, pooled, pool_epochs, True)
