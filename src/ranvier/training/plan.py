"""A request, lowered and compiled for one mode."""

import math
import threading
import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier.backends import Executable, ExecutionMode, choose_mode, compile_program
from ranvier.backends.base import shape_of
from ranvier.caching import cached_property
from ranvier.checks import is_finite
from ranvier.component import Slot, State
from ranvier.errors import CompositionError
from ranvier.graph.projections import TRACE, is_weights
from ranvier.graph.targets import LATEST_TARGET
from ranvier.graph.weights import is_optimizer_state
from ranvier.ir import ANY, Array, Shape, callbacks
from ranvier.ir.fading import unquantized
from ranvier.lowering.clocks import Schedules
from ranvier.lowering.intervals import in_intervals
from ranvier.lowering.lanes import Lanes
from ranvier.lowering.loop import PER_STEP, lower
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    INPUT,
    LOSS,
    ORDER,
    OVERRUN,
    RESULTS,
    SAMPLES,
    TARGET,
    TARGETS,
    TERMS,
    Request,
)
from ranvier.lowering.scoring import lower_score
from ranvier.lowering.updating import may_flush
from ranvier.training import sparse
from ranvier.training.timekeeper import Timekeeper

SLICE_SECONDS = 0.1
"""How long a back end runs before Python gets to see Ctrl-C and draw progress."""

# A slice's records should stay in the cache, yet outweigh copying its state in and out.
_RECORDED_BYTES, _RECORDS_PER_STATE, _MOST_RECORDED_BYTES = 3 << 20, 16, 32 << 20

# A trial of open length may take thousands of times longer than those before it.
_MOST_OPEN_TRIALS = 128

# The lanes that a simulation's loops run in. Several vectors hide the latency of a step.
_QUEUE_BYTES = 512

# An interval of more work than this, in trials times weights, outweighs a return to Python.
_MOST_NESTED_WORK = 1 << 22

Sparsity = tuple[tuple[Slot, int], ...]
"""The tables that come with lists of their active units, each with the length of those."""


class Outcome(NamedTuple):
    """What some steps did. Until it is committed, no state has changed."""

    writes: dict[Slot, Array]
    records: dict[Slot, Array]
    snapshots: Mapping[Slot, Array] = {}
    """If the steps came in intervals: what some of the writes were after each."""


def snapshot_slots(writes: Collection[Slot]) -> tuple[Slot, ...]:
    """Those of a loop's writes that a run of the network could read."""
    return tuple(s for s in writes if not is_optimizer_state(s) and s.name != TRACE)


class Plan:
    """Runs any number of steps, and learns how many fit into a slice of time.

    ``lowered`` takes the place of the request's own program. It is compiled for ``width`` lanes,
    which have their own arrays in the ``differing`` slots.
    """

    def __init__(
        self,
        network: Network,
        request: Request,
        mode: ExecutionMode | None,
        device: str,
        lowered: Lowered | None = None,
        differing: Collection[Slot] = (),
        width: int = 1,
    ) -> None:
        self.network, self.request, root = network, request, network.root
        single = lowered or (lower_score if request.scored else lower)(network, request)
        self.mode = choose_mode(root, single.program, mode, device)
        # NumPy and torch pay for each op, and not for each lane.
        is_queued = request.is_simulation and self.mode is ExecutionMode.LLVMRun
        at_once = _QUEUE_BYTES // np.dtype(root.dtype).itemsize if is_queued else 0
        self.flushes = self.mode is ExecutionMode.LLVMRun and request.trains and may_flush(network)
        """Whether subnormal results are rounded to zero, unless a call asks for exact ones."""
        if self.flushes:
            single = single._replace(program=unquantized(single.program, root.dtype))
        self._single = single
        self._in_lanes = partial(Lanes, differing=differing, width=width, at_once=at_once)
        self.lanes = self._in_lanes(single)
        self.lowered = lowered = self.lanes.lowered
        self._device, self._lock = device, threading.Lock()
        self._executables: dict[tuple[int, Sparsity], tuple[Executable, Executable]] = {}

        names = (ORDER, LOSS, TERMS, OVERRUN, RESULTS, SAMPLES, TARGETS)
        self.order, self.loss, self.terms, self.overrun, self.results, samples, self.targets = (
            Slot(root, name) for name in names
        )
        # Samples are recorded apart only where they are not the results.
        self.samples = samples if samples in lowered.records else self.results
        self.per_step = [s for s in lowered.reads if s.owner is root and s.name in PER_STEP]
        self.matrices = [slot for slot in lowered.writes if is_weights(slot)]
        self.snapshots = snapshot_slots(lowered.writes)
        self.target_slots = {Slot(p, TARGET): Slot(p, LATEST_TARGET) for p in network.taught}
        """From each table of targets to where a context keeps the latest of them."""
        trained = (o.port for o in network.objectives if o.port not in request.untrained)
        self.trained_widths = tuple(port.width for port in trained) if request.trains else ()

        self._shapes = [node.shape for node in lowered.program.inputs]
        self._fitting: list[Shape] | None = None
        # Lanes that meet different patterns would each need other rows of the same vectors.
        has_rows = self.mode is ExecutionMode.LLVMRun and self.order not in self.lanes.varying
        wide = (Slot(port, INPUT) for port in network.input_ports if port.width >= sparse.NARROWEST)
        self._wide = [s for s in wide if has_rows and s in lowered.reads and s not in differing]
        itemsize = np.dtype(root.dtype).itemsize
        recorded = lowered.program.outputs[len(lowered.writes) :]
        sizes = {s: abs(x.size) * itemsize for s, x in zip(lowered.records, recorded, strict=True)}
        self.output_bytes = sizes.get(self.results, 0) + sizes.get(samples, 0)
        """What one step gives as results and samples."""
        self.state_bytes = itemsize * sum(math.prod(s) for s in self._shapes if ANY not in s)
        room = max(_RECORDED_BYTES, _RECORDS_PER_STATE * self.state_bytes)
        step_bytes = 8 * request.batch + sum(sizes.values())
        self._most_steps = max(1, min(room, _MOST_RECORDED_BYTES) // step_bytes)
        if self.overrun in lowered.records:
            self._most_steps = min(self._most_steps, max(1, _MOST_OPEN_TRIALS // request.batch))
        if callbacks(lowered.program):
            self._most_steps = 1  # A longer slice may be taken again, and Python would see that.
        self.slice_steps = 1
        self.most_snapshots = max(1, _RECORDED_BYTES // max(1, self.state_bytes))

    @cached_property
    def timekeeper(self) -> Timekeeper:
        """What tells a context's journal of the trials that this runs."""
        return Timekeeper(Schedules(self.network, self.request))

    def sparse_candidates(self, tables: Mapping[Slot, Array]) -> list[Slot]:
        """The inputs that may turn out to have few active units."""
        return [s for s in self._wide if s in tables and sparse.looks_sparse(tables[s])]

    def sparse_tables(self, tables: Mapping[Slot, Array]) -> dict[Slot, Array]:
        """Stand-ins for those inputs that have few active units, with which steps cost less."""
        found = {slot: sparse.with_lists(tables[slot]) for slot in self.sparse_candidates(tables)}
        return {slot: table for slot, table in found.items() if table is not tables[slot]}

    def compiled(self, interval: int = 0, sparsity: Sparsity = ()) -> tuple[Executable, Executable]:
        """The loop, perhaps over intervals: as it mostly runs, and with exact subnormals."""
        key = interval, sparsity
        with self._lock:
            if key not in self._executables:
                lowered = self.lowered
                if sparsity:
                    single = sparse.reading_lists(self._single, dict(sparsity))
                    lowered = self._in_lanes(single).lowered
                program, dtype = lowered.program, self.network.root.dtype
                if interval:
                    per_step = (self.order, *self.per_step)
                    program = in_intervals(lowered, interval, per_step, self.snapshots)
                exact = compile_program(program, self.mode, dtype, self._device)
                self._executables[key] = exact.flushing() if self.flushes else exact, exact
            return self._executables[key]

    def can_nest(self, interval: int) -> bool:
        """Whether a loop over intervals of so many steps saves time, and fits into a slice."""
        is_short = interval * self.request.batch * self.network.connections <= _MOST_NESTED_WORK
        return is_short and interval <= self._most_steps and self.mode is ExecutionMode.LLVMRun

    def execute(
        self,
        state: State,
        given: Mapping[Slot, Array],
        steps: int = 1,
        *,
        exact: bool = False,
        interval: int = 0,
    ) -> Outcome:
        """Run the program on what is given, and otherwise on what a state holds.

        With an ``interval``, which divides the steps, the outcome has a snapshot after each. With
        ``exact``, subnormal results are kept, and inactive units are multiplied like any others.
        """
        _, reads, writes, records = self.lowered
        args = [given[slot] if slot in given else state.read(slot) for slot in reads]
        if [*map(shape_of, args)] != self._fitting:
            args = [*map(self._fitted, reads, args, self._shapes)]
            self._fitting = [*map(shape_of, args)]
        sparsity: Sparsity = ()
        if self._wide and not exact and (lists := self._lists(args)):
            sparsity = tuple((slot, units.shape[1]) for slot, (units, _) in lists.items())
            args += [array for pair in lists.values() for array in pair]
        key = interval, sparsity
        run = (self._executables.get(key) or self.compiled(*key))[exact]
        for slot in (self.order, *self.per_step) if interval else ():
            args[reads.index(slot)] = given[slot].reshape(-1, interval, *given[slot].shape[1:])
        start = time.perf_counter()
        outputs = run(*args)
        elapsed = time.perf_counter() - start + 1e-7
        if steps >= self.slice_steps or elapsed > SLICE_SECONDS:
            self.slice_steps = max(1, min(int(steps * SLICE_SECONDS / elapsed), self._most_steps))
        written, stacks = dict(zip(writes, outputs, strict=False)), outputs[len(writes) :]
        if not interval:
            return Outcome(written, dict(zip(records, stacks, strict=True)))
        by_step = {s: x.reshape(steps, *x.shape[2:]) for s, x in zip(records, stacks, strict=False)}
        snapshots = dict(zip(self.snapshots, stacks[len(records) :], strict=True))
        return Outcome(written, by_step, snapshots)

    def _lists(self, args: list[Array]) -> dict[Slot, tuple[Array, Array]]:
        """The lists of active units that may be used. Zero times an infinite weight is no zero."""
        given = dict(zip(self.lowered.reads, args, strict=True))
        lists = {slot: pair for slot in self._wide if (pair := sparse.lists_of(given[slot]))}
        weights = (array for slot, array in given.items() if is_weights(slot))
        return lists if lists and all(map(is_finite, weights)) else {}

    def _fitted(self, slot: Slot, array: Array, shape: Shape) -> Array:
        if ANY not in shape:
            # A context may hold one number for a parameter that has since been given one a unit.
            return array if array.shape == shape else np.broadcast_to(array, shape)
        if array.ndim != len(shape):
            raise CompositionError(
                f"{self.network.root!r} changed during the call, and now needs data for "
                f"{slot.owner!r}; add such nodes between calls"
            )
        return array
