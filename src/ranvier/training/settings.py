"""All that a call was told, once that has been checked."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from ranvier.backends import ExecutionMode
from ranvier.component import Slot
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import Rate
from ranvier.graph.scales import Scales
from ranvier.graph.timing import Timing
from ranvier.ir import Array
from ranvier.lowering.request import Request, Reset
from ranvier.schedules import Schedule
from ranvier.training.callbacks import NO_CALLBACKS, Callbacks
from ranvier.training.data import Dataset

Arguments = Mapping[str, Any]
"""Options of ``run`` or ``learn``, under the names that they have there. Any may be left out."""

_EMPTY: Mapping[Any, Any] = {}

Metric = Callable[[Array, Array], ArrayLike]
"""From outputs and targets of (trials, width) to one number, or to one for each trial."""


class Scoring(NamedTuple):
    """Some data, and what to compute on it."""

    dataset: Dataset
    request: Request
    metrics: Mapping[str, Metric | None] = _EMPTY
    """By name. Those that the request computes are None, and the others run in Python."""


class Checks(NamedTuple):
    """What training looks at after each interval."""

    validation: Scoring | None = None
    probes: Mapping[str, Scoring] = _EMPTY
    restores_best: bool = False


class Interval(NamedTuple):
    """The distance between the points of a call's curves: so many epochs, or steps."""

    length: int = 1
    counts_steps: bool = False


class Settings(NamedTuple):
    """How a call runs and, if it learns, how it trains. The defaults are those of a plain run."""

    mode: ExecutionMode | None = None
    progress: bool | None = None
    callbacks: Callbacks = NO_CALLBACKS
    num_trials: int | None = None
    ending: Timing | None = None
    resets: tuple[Reset, ...] = ()
    overrides: tuple[tuple[Slot, Condition], ...] = ()
    """Parameters that have another value while a condition holds."""
    given: Mapping[Slot, Array] = _EMPTY
    """Values that stand in for the state's own during the call."""
    starts: Mapping[Mechanism, list[Array]] = _EMPTY
    """The mechanisms to reset before the first trial, each with where it starts."""
    cycle_values: Mapping[Mechanism, list[Array]] = _EMPTY
    """The values that some mechanisms have before the first trial."""
    is_run: bool = True
    """Whether the end of the call ends a run. The trial of ``execute`` is only part of one."""
    starts_logs: bool = False
    """Whether every mechanism logs its value and variable from this call on."""
    scales: Scales = Scales()
    clamps: tuple[tuple[Mechanism, str], ...] = ()
    batches_results: bool = False
    """Whether each minibatch is one entry of the results."""

    learns: bool = False
    epochs: int | None = None
    steps: int | None = None
    batch: int | str = 1
    sequences: int | None = None
    """In place of ``batch``, so many whole sequences."""
    repeats: int = 1
    """How many steps each minibatch gets."""
    occasional: tuple[tuple[Mechanism, tuple[int, ...]], ...] = ()
    defers: bool = True
    is_by_sequence: bool = False
    """Whether only the last trial of each sequence gives a result."""
    shuffles: bool = False
    patience: int | None = None
    min_delta: float = 0.0
    rates: Mapping[object, Rate] = _EMPTY
    schedule: Schedule | None = None
    schedule_steps: int | None = None
    max_grad_norm: float | None = None
    interval: Interval | None = None
    """None if the call keeps no curves."""
    checks: Checks | None = None
    refreshes: bool = False
    """Whether the losses of earlier calls are forgotten."""
    reward: OutputPort | None = None
    """The port whose value is the reward, if that is not data."""
