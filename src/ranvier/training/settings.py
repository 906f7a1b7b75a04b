"""All that a call was told, once that has been checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ranvier.backends import ExecutionMode
from ranvier.component import Slot
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import Rate
from ranvier.graph.scales import Scales
from ranvier.ir import Array
from ranvier.lowering.request import Reset
from ranvier.training.callbacks import NO_CALLBACKS, Callbacks

Arguments = Mapping[str, Any]
"""Options of ``run`` or ``learn``, under the names that they have there. Any may be left out."""

_EMPTY: Mapping[Any, Any] = {}


class Settings(NamedTuple):
    """How a call runs and, if it learns, how it trains. The defaults are those of a plain run."""

    mode: ExecutionMode | None = None
    progress: bool | None = None
    callbacks: Callbacks = NO_CALLBACKS
    num_trials: int | None = None
    ending: Condition | None = None
    resets: tuple[Reset, ...] = ()
    overrides: tuple[tuple[Slot, Condition], ...] = ()
    """Parameters that have another value while a condition holds."""
    given: Mapping[Slot, Array] = _EMPTY
    """Values that stand in for the state's own during the call."""
    starts: Mapping[Mechanism, list[Array]] = _EMPTY
    """The mechanisms to reset before the first trial, each with where it starts."""
    cycle_values: Mapping[Mechanism, list[Array]] = _EMPTY
    """The values that some mechanisms have before the first trial."""
    starts_logs: bool = False
    """Whether every mechanism logs its value and variable from this call on."""
    scales: Scales = Scales()

    learns: bool = False
    epochs: int | None = None
    steps: int | None = None
    batch: int | str = 1
    repeats: int = 1
    """How many steps each minibatch gets."""
    shuffles: bool = False
    patience: int | None = None
    min_delta: float = 0.0
    rates: Mapping[object, Rate] = _EMPTY
    refreshes: bool = False
    """Whether the losses of earlier calls are forgotten."""
    reward: OutputPort | None = None
    """The port whose value is the reward, if that is not data."""
