"""Training data in any of its formats, as a series of courses: data with a number of epochs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Slot
from ranvier.errors import DataError
from ranvier.ir import Array
from ranvier.keywords import TRAINING_SET
from ranvier.lowering.request import PATTERN
from ranvier.training import data
from ranvier.training.data import Dataset
from ranvier.training.runner import Runner


class Course(NamedTuple):
    """Patterns to go through for some epochs: a data set, or a function of their number."""

    source: Dataset | Callable[[int], Dataset]
    patterns: int
    trials: int
    epochs: int | None
    is_streamed: bool = False

    def digest(self) -> int:
        """A checksum of the data. What a function will give cannot be known."""
        return self.source.digest() if isinstance(self.source, Dataset) else 0

    def fetch(self, order: Array) -> tuple[Dataset, Array]:
        """Tables that hold the patterns of some steps, and those steps' rows in the tables."""
        if isinstance(self.source, Dataset):
            return self.source, order
        # A function is asked for one minibatch at a time.
        is_real = order[0] >= 0
        dataset = data.joined([self.source(trial) for trial in order[0, is_real].tolist()])
        return dataset, np.broadcast_to(
            np.where(is_real, np.arange(order.shape[1]), -1), order.shape
        )


def courses(
    runner: Runner, inputs: Any, targets: Any, num_trials: int | None, batch: int | str
) -> Iterator[Course]:
    """The courses in a dict, a function of the trial number, or a generator of dicts."""

    def read(item: Any, targets: Any, numbers: range | None) -> tuple[Dataset, int | None]:
        dataset = data.parse(runner.network, item, targets, is_learning=True, numbers=numbers)
        epochs = item.get("epochs") if data.is_packed(item) else None
        return dataset, None if epochs is None else checks.whole("epochs", epochs)

    def course(dataset: Dataset, epochs: int | None) -> Course:
        return Course(dataset, dataset.size, num_trials or dataset.size, epochs)

    stream = data.as_stream(inputs)
    if stream is None and not callable(inputs):
        yield course(*read(inputs, targets, None if num_trials is None else range(num_trials)))
        return
    if targets is not None:
        raise DataError(
            'with inputs from a function or generator, give {"inputs": ..., "targets": ...} from it'
        )
    if stream is None:
        if num_trials is None:
            raise DataError(
                "with inputs from a function, learn() needs num_trials=, the trials in an epoch"
            )

        def one_trial(number: int) -> Dataset:
            dataset, epochs = read(inputs(number), None, range(number, number + 1))
            if dataset.size != 1 or epochs is not None:
                raise DataError(
                    "a function of inputs must give one trial and no epochs, but gives "
                    f"{dataset.size} for trial {number}"
                )
            # Rows of the tables no longer tell which pattern they are.
            slot = Slot(runner, PATTERN)
            tables = {**dataset.tables, slot: np.array([[number]], float)}
            return Dataset(tables, 1, (*dataset.columns, slot))

        yield Course(one_trial, num_trials, num_trials, None)
        return
    # Items smaller than a minibatch are pooled until they fill one.
    pool: list[Dataset] = []
    done, pooled, pool_epochs, left = 0, 0, None, num_trials
    for item in stream:
        dataset, epochs = read(item, None, range(done, done + 1))
        done += dataset.size
        if pool and epochs != pool_epochs:
            yield Course(data.joined(pool), pooled, pooled, pool_epochs, True)
            pool, pooled = [], 0
        size = dataset.size if left is None else min(dataset.size, left)
        pool.append(dataset.head(size))
        pooled, pool_epochs, left = pooled + size, epochs, None if left is None else left - size
        if left == 0:
            break
        if batch == TRAINING_SET or pooled >= int(batch):
            yield Course(data.joined(pool), pooled, pooled, epochs, True)
            pool, pooled = [], 0
    if pool:
        yield Course(data.joined(pool), pooled, pooled, pool_epochs, True)
