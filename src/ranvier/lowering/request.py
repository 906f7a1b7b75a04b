"""What a call asks of a network, and the slots through which its data and records pass."""

from enum import Enum, auto
from typing import NamedTuple

from ranvier.component import Component, Slot
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.timing import Timing
from ranvier.graph.weights import NUMBER
from ranvier.ir import Program
from ranvier.updates.operations import SCHEDULE_SIGNALS

# Names of slots that a call fills. Those of ports hold a table with one row for each pattern.
INPUT, TARGET, ORDER, CLOCK, RESET_TO = "input", "target", "order", "clock", "reset to"

# Names of the tables that hold one number for each pattern.
MASK, REWARD, STARTS = "target mask", "reward", "sequence start"

RATE_FACTOR, MAX_GRAD_NORM = "factor of the schedule", "max_grad_norm"
"""What multiplies every rate at a step, and the length to which gradients are clipped."""
OF_SCHEDULE = (RATE_FACTOR, *SCHEDULE_SIGNALS)
"""The slots that a schedule fills with a number for each step."""

SIMULATION_SEED = "seed of the simulation"

# Names of what each step records.
RESULTS, SAMPLES, TARGETS, LOSS, OVERRUN = "results", "samples", "targets", "loss", "overrun"
TALLY = "tally"
"""For each trial, what a journal needs of it, unless every trial is alike."""
TERMS = "loss terms"
"""For each objective: its loss times the number of trials that it averages, and that number."""


class Edge(Enum):
    """The parts of a trial before its first pass and after its last."""

    OPENING = auto()
    CLOSING = auto()


class Reset(NamedTuple):
    """A mechanism that starts again at the trials where a condition holds."""

    mechanism: Mechanism
    condition: Condition
    has_start: bool = False


class Request(NamedTuple):
    """Everything about a call that shapes its program. Equal requests share one."""

    trains: bool = False
    is_learning: bool = False
    """Whether functions such as Dropout behave as in training."""
    is_simulation: bool = False
    """Whether draws follow ``SIMULATION_SEED``, apart from those that last for all trials."""
    batch: int = 1
    short_batch: int = 0
    """The size of an epoch's last minibatch, if that is smaller."""
    sequences: int = 0
    """So many sequences run side by side, each in an equal part of the ``batch``."""
    has_gaps: bool = False
    """Whether some sequence is shorter than its part, or missing."""
    repeats: int = 1
    """How many steps each minibatch gets."""
    occasional: tuple[tuple[Mechanism, tuple[int, ...]], ...] = ()
    """The mechanisms that run in only some of those steps, each with their numbers."""
    defers: bool = True
    """Whether nodes that are excluded from the gradient wait until after the update."""
    clamps: tuple[tuple[Mechanism, str], ...] = ()
    """The INPUT mechanisms that do not simply add their input, each with its ``clamp_input``."""
    is_uneven: bool = False
    """Whether minibatches may differ in how many targets they hold, so that ``TERMS`` is needed."""
    is_scheduled: bool = False
    clips_gradients: bool = False
    quantizes_activity: bool = True
    """Whether what a trial leaves for the next is rounded, so that it never becomes subnormal."""
    scored: int = 0
    """In place of steps, so many trials that are scored together."""
    metrics: tuple[tuple[str, Program | None], ...] = ()
    """By name, programs of all scored outputs and targets. None stands for the accuracy."""
    stacked: tuple[Slot, ...] = ()
    """The slots of which a score takes a stack, to score the network in each of those states."""
    outputs: tuple[OutputPort, ...] = ()
    """The ports whose values are the results, if not the network's output ports."""
    records: frozenset[str] = frozenset({RESULTS})
    frozen: frozenset[MappingProjection] = frozenset()
    untrained: frozenset[Component] = frozenset()
    """Ports that have no targets, and so no loss."""
    ending: Timing | None = None
    resets: tuple[Reset, ...] = ()
    overrides: tuple[tuple[Slot, Condition], ...] = ()
    """Parameters that have another value while a condition holds."""
    part: Edge | tuple[Component, ...] | None = None
    """Only this much of a trial: an edge, or the nodes of one time step."""
    columns: tuple[Slot, ...] = ()
    """The tables of masks, rewards and the like that the data has."""
    reward: OutputPort | None = None
    """The port whose value is the reward, if that is not data."""

    @property
    def is_padded(self) -> bool:
        """Whether a minibatch may be filled up with patterns of -1, which are no trials."""
        return self.has_gaps or bool(self.short_batch)


def rate_slot(projection: MappingProjection) -> Slot:
    """Where a call puts a projection's learning rate."""
    return Slot(projection, "learning rate", NUMBER)


def metric_slot(root: Component, name: str) -> Slot:
    """Where a score records a metric."""
    return Slot(root, f"metric {name}")


def override_slot(parameter: Slot, position: int) -> Slot:
    """Where a call puts the value of the override at some position in its request."""
    return Slot(parameter.owner, f"{parameter.name} for this call", position)
