"""Where a call of learning takes up what earlier calls, or a checkpoint, left unfinished."""

import zlib
from typing import NamedTuple

from ranvier.component import State
from ranvier.errors import SettingError
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.training.data import Dataset
from ranvier.training.history import Epoch, Fingerprint, History, Waiting
from ranvier.training.sampler import Sampler
from ranvier.training.settings import Settings
from ranvier.training.sources import Source
from ranvier.training.tracker import Tracker


class Span(NamedTuple):
    """The steps to take on one source, counted over all epochs."""

    steps: range
    data: Fingerprint
    resumed: Epoch | None
    """The epoch that they go on with, if they do not start one."""

    @property
    def earlier(self) -> Array | None:
        """The table of losses of that epoch."""
        return None if self.resumed is None else self.resumed.table()


def span_of(
    history: History, settings: Settings, source: Source, sampler: Sampler, done: int = 0
) -> Span:
    """The steps on a source, when a call has taken ``done`` on others."""
    # What a function will give cannot be known.
    data = Fingerprint(sampler.signature, source.data if isinstance(source.data, Dataset) else 0)
    number, within, resumed = history.epochs, 0, history.resumed(data)
    if resumed is not None and resumed.data is not None:
        number, within, data = resumed.number, resumed.steps, resumed.data
    epochs, length = source.epochs or settings.epochs, sampler.epoch_steps
    first, stop = number * length + within, (number + (epochs or 1)) * length
    if settings.steps is not None:
        # With steps= alone, data that is not a stream lasts for as many epochs as that takes.
        last = first + settings.steps - done
        stop = last if epochs is None and not source.is_streamed else min(last, stop)
    return Span(range(first, stop), data, resumed)


def steps_of(settings: Settings, source: Source, span: Span) -> int | None:
    """How many steps a call takes that starts on a source, or None if that cannot be known."""
    if not source.is_streamed:
        return span.steps.stop - span.steps.start
    known = source.steps and source.steps - (0 if span.resumed is None else span.resumed.steps)
    return min(filter(None, (settings.steps, known)), default=None)


def require_check(tracker: Tracker, steps: int | None) -> None:
    """Refuse a call of so many steps that asks for checks, if it would end before the first."""
    interval = tracker.settings.interval
    if interval and tracker.settings.checks and steps and steps < tracker.next_check()[0]:
        unit = "steps" if interval.counts_steps else "epochs"
        raise SettingError(
            f"the first check comes after {interval.length} {unit}, but the call ends before that; "
            "lower check_every"
        )


def waiting_at_start(
    network: Network, state: State, history: History, settings: Settings, source: Source, span: Span
) -> Waiting:
    """The patience that a call starts with: that of the call before, if nothing has changed."""
    data = () if source.is_streamed else (*span.data.signature, span.data.digest())
    if settings.checks and settings.checks.validation and settings.interval:
        data = (*data, settings.checks.validation.dataset.digest(), *map(int, settings.interval))
    task, left = (settings.patience or 0, *data), history.waiting
    if left and left.task == task and left.weights in (None, weights_digest(network, state)):
        return left._replace(weights=None)
    return Waiting(task, float("inf"), 0)


def weights_digest(network: Network, state: State) -> int:
    """A checksum of the weights that learn."""
    checksum = 0
    for projection in network.trainers:
        for slot in projection.weight_slots:
            checksum = zlib.crc32(state.read(slot).tobytes(), checksum)
    return checksum
