"""How a call of ``learn`` trains, and the request and the pace that follow from that."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ranvier.component import Slot
from ranvier.errors import AutodiffCompositionError, DataError
from ranvier.graph.learning import Rates
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array
from ranvier.keywords import TRAINING_SET
from ranvier.lowering.network import Network
from ranvier.lowering.request import REWARD, TARGET, Request, rate_slot
from ranvier.training.courses import Course, courses
from ranvier.training.data import Dataset
from ranvier.training.history import History
from ranvier.training.options import Options
from ranvier.training.pace import Pace
from ranvier.training.rates import check_rates, rate_of
from ranvier.training.retention import Scales
from ranvier.training.runner import Runner


class Regime(NamedTuple):
    """The checked arguments of ``learn`` that say how to train."""

    epochs: int | None
    steps: int | None
    num_trials: int | None
    batch: int | str
    repeats: int
    shuffles: bool
    patience: int | None
    min_delta: float
    rates: Rates
    scales: Scales
    refreshes: bool = False
    """Whether the losses of earlier calls are forgotten."""
    reward: OutputPort | None = None
    """The port whose value is the reward, if that is not data."""

    def courses(self, runner: Runner, inputs: Any, targets: Any) -> Iterator[Course]:
        """The courses in some data, once the network, the arguments and the first are checked."""
        self._check(runner.network)
        series = courses(runner, inputs, targets, self.num_trials, self.batch)
        first = next(series, None)
        if first is None:
            raise DataError(f"the inputs of {runner!r} must have at least one trial, but are empty")
        self._check_first(first)
        return itertools.chain([first], series)

    def _check(self, network: Network) -> None:
        root = network.root
        network.check()
        if not root.enable_learning:
            raise AutodiffCompositionError(
                f"{root!r} has enable_learning=False; set it to True to learn"
            )
        if not (network.objectives or network.learns_locally):
            raise AutodiffCompositionError(
                f"{root!r} has nothing to train; use an AutodiffComposition with an OUTPUT node, "
                "add_backpropagation_learning_pathway(), or a projection with a learning_rule"
            )
        if self.reward is not None and (self.reward.width != 1 or not root.holds(self.reward)):
            raise DataError(
                f"rewards come from {self.reward!r}, so it must be one unit of {root!r}"
            )
        check_rates(network, self.rates)

    def _check_first(self, course: Course) -> None:
        if isinstance(self.batch, int) and self.batch > course.trials:
            raise DataError(
                f"minibatch_size is {self.batch}, but there are only {course.trials} trials; "
                "lower it"
            )
        if course.epochs and self.epochs not in (None, 1, course.epochs):
            raise DataError(
                f"epochs is {course.epochs} in the inputs, but {self.epochs} in the call; "
                "give it once"
            )

    def pace(self, course: Course, seed: int | None) -> Pace:
        """The order of a course's patterns. Shuffling, by a seed, keeps each sequence whole."""
        batch = course.trials if self.batch == TRAINING_SET else min(int(self.batch), course.trials)
        if not self.shuffles:
            return Pace(course.patterns, course.trials, batch, self.repeats, None)
        starts = None
        if isinstance(course.source, Dataset) and (flags := course.source.starts) is not None:
            starts = np.union1d([0], np.flatnonzero(np.resize(flags, course.trials)))
        return Pace(course.patterns, course.trials, batch, self.repeats, seed, starts)

    def span(self, history: History, course: Course, pace: Pace, done: int = 0) -> range:
        """The steps to take in a course, counted over all epochs, after ``done`` in this call."""
        cursor, length, epochs = history.cursor, pace.epoch_steps, course.epochs or self.epochs
        first = history.epochs * length
        if cursor and cursor.pace == pace.signature and cursor.settled().data == course.digest():
            first += cursor.step
        end = (history.epochs + (epochs or 1)) * length
        if self.steps is None:
            return range(first, end)
        # With steps= alone, data that is not a stream lasts for as many epochs as that takes.
        is_endless = epochs is None and not course.is_streamed
        last = first + self.steps - done
        return range(first, last if is_endless else min(last, end))

    def request(
        self, network: Network, options: Options, pace: Pace, dataset: Dataset
    ) -> tuple[Request, dict[Slot, Array]]:
        """What to compile, and all that the call gives to it: data, rates and parameters."""
        if self.shuffles and pace.starts is None and dataset.starts is not None:
            raise DataError(
                "sequences from a function cannot be shuffled, as their starts are not known "
                "beforehand; give the data as arrays, or drop randomize_minibatches"
            )
        given, frozen = options.given | dataset.tables, []
        for projection in network.trainers:
            rate = rate_of(network, projection, self.rates)
            given[rate_slot(projection)] = np.asarray(rate)
            if rate is False:
                frozen.append(projection)
        untrained = [port for port in network.taught if Slot(port, TARGET) not in given]
        if self.patience is not None and len(untrained) == len(network.objectives):
            raise AutodiffCompositionError("patience watches the loss, so it needs targets")
        if self.reward is not None or Slot(network.root, REWARD) in given:
            rules = map(network.rule_of, network.trainers)
            if not any("reward" in rule.asks for rule in rules):
                raise DataError(f"no learning_rule in {network.root!r} asks for the rewards given")
        shared = options.request
        request = Request(
            trains=True,
            is_learning=True,
            batch=pace.batch,
            repeats=self.repeats,
            short_batch=pace.trials % pace.batch,
            records=self.scales.records,
            frozen=frozenset(frozen),
            untrained=frozenset(untrained),
            ending=shared.ending,
            resets=shared.resets,
            overrides=shared.overrides,
            columns=dataset.columns,
            reward=self.reward,
        )
        return request, given


class Patience(NamedTuple):
    """The best mean loss of an epoch so far, and how many epochs since have not beaten it."""

    best: float = math.inf
    waited: int = 0

    def after(self, means: Array, regime: Regime) -> tuple["Patience", int | None]:
        """The state after some epochs, and how many of them it takes to run out, if it does."""
        if regime.patience is None:
            return self, None
        best, waited = self
        for count, mean in enumerate(means.tolist(), 1):
            best, waited = (mean, 0) if mean < best - regime.min_delta else (best, waited + 1)
            if waited >= max(regime.patience, 1):
                return Patience(best, waited), count
        return Patience(best, waited), None
