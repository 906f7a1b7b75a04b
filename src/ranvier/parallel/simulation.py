"""Repeats of a composition's trials, in blocks of lanes. Each starts from one context."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.backends import ExecutionMode, optimize
from ranvier.component import Slot, State
from ranvier.graph.learning import RUN_TRIALS, SEED, TRIAL_NUMBER, Learner
from ranvier.graph.ports import OutputPort
from ranvier.ir import ANY, Array, Program, Shape
from ranvier.ir.ops import CALLS
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.request import OVERRUN, RESULTS, SIMULATION_SEED
from ranvier.parallel.differences import started_by
from ranvier.parallel.local import Local
from ranvier.parallel.threads import pulse
from ranvier.training.data import Dataset
from ranvier.training.executor import Executor
from ranvier.training.plan import Plan
from ranvier.training.requests import run_request
from ranvier.training.runtime import runtime_of
from ranvier.training.sampler import Sampler
from ranvier.training.settings import Settings
from ranvier.training.tracker import Tracker

Values = Mapping[Slot, Array]

MOST_REPEATS, MOST_TRIALS = 1 << 30, 1 << 32
"""A trial's random stream is selected by one 63-bit count, in which both must have room."""

_UNFINISHED = "did not finish"

# Few widths, so that another number of repeats seldom needs another program.
_WIDTHS = (8, 64, 256, 2048, 8192)
_MOST_IDLE_SHARE = 0.5
# The numbers that all lanes together may have in one tensor.
_LARGEST_TENSOR = 1 << 16


class Block(NamedTuple):
    """Some repeats that run side by side, through so many trials of some data."""

    dataset: Dataset
    trials: int
    repeats: Array
    """Their numbers, which select their noise."""
    starts: Sequence[Values]
    """What ``Simulator.start_for`` gave, for all of them or for each."""
    changes: Sequence[tuple[int, Values]] = ()
    """Other values of the parameters for all of them, each from some trial on."""
    first_trial: int = 0
    """The number of the trial whose noise they start with."""


class Outcomes(NamedTuple):
    """What the recorded ports sent, as (repeats, trials, width). It is NaN in an endless trial."""

    values: Array
    finished: Array
    mode: ExecutionMode


class Simulator:
    """Runs blocks of repeats on a private composition. It is compiled where it runs.

    The ``varied`` parameters get their values from each block. With no ``seed``, repeat 0 draws
    what ``run`` would.
    """

    def __init__(
        self,
        net: Learner,
        state: State,
        settings: Settings,
        dataset: Dataset,
        ports: Sequence[OutputPort],
        varied: Collection[Slot],
        seed: int | None,
    ) -> None:
        self.net, self.state, self.settings, self.ports = net, state, settings, tuple(ports)
        request = run_request(settings, dataset)
        self._request = request._replace(is_simulation=True, outputs=self.ports)
        for mechanism, start in settings.starts.items():
            mechanism.reset(start, state)
        self._counter = Slot(net, RUN_TRIALS)
        self._first = int(state.read(self._counter)) if seed is None else 0
        self.seed = int(state.read(Slot(net, SEED))) if seed is None else seed
        self._single: Local[Lowered] = Local()
        self._plans: Local[tuple[Plan, Values]] = Local(2 * len(_WIDTHS))
        program, reads, _, _ = self._lowered()
        self._shapes: dict[Slot, Shape] = {
            slot: x.shape for slot, x in zip(reads, program.inputs, strict=True)
        }
        self._fresh = [
            s for s, shape in self._shapes.items() if ANY not in shape and not state.holds(s)
        ]
        self._varied = [*{slot: None for each in varied for slot in self.reached_by(each)}]

    def reached_by(self, parameter: Slot) -> set[Slot]:
        """The program's inputs that a parameter changes: itself, and state that starts at it."""
        return {parameter}.intersection(self._shapes) | started_by([parameter], self._fresh)

    def start_for(self, parameters: Values) -> Values:
        """The program's inputs that depend on the varied parameters, for some values of those."""
        state = State(self.state.execution_id, self.net)
        state.values = {**self.state.values, **parameters}
        return {s: np.broadcast_to(state.read(s), self._shapes[s]) for s in self._varied}

    @property
    def is_memoryless(self) -> bool:
        """Whether the program shows that a trial depends on no earlier one, nor on its number."""
        program, reads, writes, _ = self._lowered()
        return (
            set(writes) <= {self._counter}
            and Slot(self.net, TRIAL_NUMBER) not in reads
            and not any(node.op in CALLS for node in program.all_nodes())
        )

    def width_for(self, count: int) -> int:
        """How many of so many repeats make a block. Neither threads nor the processor change it."""
        nodes = [*self._lowered().program.all_nodes()]
        if any(node.op in CALLS for node in nodes):
            return 1
        # Weights are the same for all lanes, unless they are varied.
        shared = {
            p.shape for p in runtime_of(self.net).network.projections if p.slot not in self._varied
        }
        largest = max(
            math.prod(x.shape) for x in nodes if ANY not in x.shape and x.shape not in shared
        )
        fitting = [width for width in _WIDTHS if width * largest <= _LARGEST_TENSOR] or [1]
        snug = (width for width in fitting if -count % width <= _MOST_IDLE_SHARE * count)
        return max(snug, default=fitting[0])

    def run(self, block: Block, width: int) -> Outcomes:
        """Simulate a block in so many lanes. Those without a repeat copy the last that has one."""
        is_mixed, count = len(block.starts) > 1, len(block.repeats)
        plan, shared = self._plans.get(lambda: self._compile(width, is_mixed), (width, is_mixed))
        repeats = block.repeats[np.minimum(np.arange(width), count - 1)]
        counts = self._first + block.first_trial + MOST_TRIALS * repeats
        values = {
            **shared,
            **block.dataset.tables,
            self._counter: counts if width > 1 else counts[0],
        }
        values |= _by_lane(plan, block.starts)
        tracker = Tracker(self.settings)
        tracker.begin(range(block.trials), block.trials)
        sampler = Sampler(block.dataset.size, block.trials, 1)
        executor = Executor(plan, self.state, values, [sampler], tracker)
        found = np.empty(
            (count, block.trials, sum(port.width for port in self.ports)), self.net.dtype
        )
        finished = np.ones((count, block.trials), bool)
        for trials, records in self._slices(executor, block):
            by_lane = {
                slot.name: plan.lanes.spread(slot, x)[:, 0, ..., :count]
                for slot, x in records.items()
            }
            found[:, trials] = by_lane[RESULTS].transpose(2, 0, 1)
            if _UNFINISHED in by_lane:
                finished[:, trials] = by_lane[_UNFINISHED].T == 0
        if not finished.all():
            found[~finished] = np.nan
        return Outcomes(found, finished, plan.mode)

    def _slices(self, executor: Executor, block: Block) -> Iterator[tuple[slice, Values]]:
        """The trials of each slice, and what they recorded."""
        tracker, done = executor.tracker, 0
        for until, later in (*block.changes, (block.trials, {})):
            for taken in executor.slices(until - done):
                yield slice(done, tracker.steps), taken.outcome.records
                done = tracker.steps
                pulse(done / block.trials)
            executor.values = {**executor.values, **later}

    def _lowered(self) -> Lowered:
        """The loop of one repeat. It keeps only the state it needs, and no trial is a fault."""

        def lowered() -> Lowered:
            program, reads, writes, records = lower(runtime_of(self.net).network, self._request)
            inputs = dict(zip(reads, program.inputs, strict=True))
            outputs = dict(zip((*writes, *records), program.outputs, strict=True))
            recorded = {Slot(self.net, RESULTS): outputs[Slot(self.net, RESULTS)]}
            if Slot(self.net, OVERRUN) in outputs:
                recorded[Slot(self.net, _UNFINISHED)] = outputs[Slot(self.net, OVERRUN)]
            # Pruning the loop for its records alone leaves the state that they depend on.
            nodes = set(optimize(Program(program.inputs, [*recorded.values()])).nodes)
            needed = {slot: x for slot, x in inputs.items() if x in nodes or ANY in x.shape}
            needed.setdefault(self._counter, inputs[self._counter])
            kept = {slot: outputs[slot] for slot in writes if slot in needed}
            program = optimize(Program(program.inputs, [*kept.values(), *recorded.values()]))
            used = {s: x for s, x in inputs.items() if x in set(program.nodes) or s in needed}
            program = Program([*used.values()], program.outputs)
            return Lowered(program, (*used,), (*kept,), (*recorded,))

        return self._single.get(lowered)

    def _compile(self, width: int, is_mixed: bool) -> tuple[Plan, Values]:
        """The loop for a block, and the inputs that are the same for all blocks."""
        runtime, differing = runtime_of(self.net), [self._counter, *self._varied * is_mixed]
        network, mode = runtime.network, self.settings.mode
        plan = Plan(network, self._request, mode, runtime.device, self._lowered(), differing, width)
        given = {**self.settings.given, Slot(self.net, SIMULATION_SEED): np.asarray(self.seed)}
        shared = {}
        for slot, shape in self._shapes.items():
            if ANY not in shape:
                array = given[slot] if slot in given else self.state.read(slot)
                shared[slot] = _in_lanes(plan, slot, np.broadcast_to(array, shape))
        return plan, shared


def _by_lane(plan: Plan, starts: Sequence[Values]) -> dict[Slot, Array]:
    """One start for all lanes or one for each, as the program takes them."""
    if len(starts) == 1:
        return {slot: _in_lanes(plan, slot, array) for slot, array in starts[0].items()}
    lanes = [*starts, *[starts[-1]] * (plan.lanes.width - len(starts))]
    return {slot: plan.lanes.joined(slot, [lane[slot] for lane in lanes]) for slot in starts[0]}


def _in_lanes(plan: Plan, slot: Slot, array: Array) -> Array:
    """One array for all lanes, as the program takes it."""
    return (
        np.repeat(array[..., None], plan.lanes.width, -1) if slot in plan.lanes.varying else array
    )
