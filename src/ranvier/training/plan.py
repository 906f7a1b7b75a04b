"""A request, lowered and compiled for one mode."""

import copy
import math
import sys
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.backends import ExecutionMode, compile_program
from ranvier.backends.base import shape_of
from ranvier.component import Slot, State
from ranvier.errors import CompositionError, ModeError
from ranvier.ir import ANY, Array, Op, Shape
from ranvier.keywords import MATRIX
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    LOSS,
    ORDER,
    OVERRUN,
    RESULTS,
    SAMPLES,
    TARGET,
    TARGETS,
    Request,
)
from ranvier.lowering.updating import may_flush

SLICE_SECONDS = 0.1
"""How long a back end runs before Python gets to see Ctrl-C and draw progress."""

# A slice's records should stay in the cache, yet outweigh copying its state in and out.
_RECORDED_BYTES, _RECORDS_PER_STATE, _MOST_RECORDED_BYTES = 3 << 20, 16, 32 << 20

# A trial of open length may take thousands of times longer than those before it.
_MOST_OPEN_TRIALS = 128


class Outcome(NamedTuple):
    """What some steps did. Until it is committed, no state has changed."""

    writes: dict[Slot, Array]
    records: dict[Slot, Array]


class Plan:
    """Runs any number of steps, and learns how many fit into a slice of time."""

    def __init__(
        self,
        network: Network,
        request: Request,
        mode: ExecutionMode | None,
        device: str,
        lowered: Lowered | None = None,
    ) -> None:
        self.network, self.request = network, request
        self.lowered = lowered = lowered or lower(network, request)
        self.mode = self._choose(mode, device)
        self._exact = compile_program(lowered.program, self.mode, network.root.dtype, device)
        flushes = request.trains and may_flush(network)
        self._executable = self._exact.flushing() if flushes else self._exact
        self._order, self.loss, results, samples, self.targets = (
            Slot(network.root, name) for name in (ORDER, LOSS, RESULTS, SAMPLES, TARGETS)
        )
        # Samples are recorded apart only where they are not the results.
        self.samples = samples if samples in lowered.records else results
        self._shapes = [node.shape for node in lowered.program.inputs]
        self._fitting: list[Shape] | None = None
        self._matrices = [slot for slot in lowered.writes if slot.name == MATRIX]
        itemsize = np.dtype(network.root.dtype).itemsize
        recorded = lowered.program.outputs[len(lowered.writes) :]
        sizes = {s: -x.size * itemsize for s, x in zip(lowered.records, recorded, strict=True)}
        self.output_bytes = sizes.get(results, 0) + sizes.get(samples, 0)
        """What one step gives as results and samples."""
        self.state_bytes = itemsize * sum(math.prod(s) for s in self._shapes if ANY not in s)
        room = max(_RECORDED_BYTES, _RECORDS_PER_STATE * self.state_bytes)
        step_bytes = 8 * request.batch + sum(sizes.values())
        self._most_steps = max(1, min(room, _MOST_RECORDED_BYTES) // step_bytes)
        self.may_overrun = Slot(network.root, OVERRUN) in lowered.records
        if self.may_overrun:
            self._most_steps = min(self._most_steps, max(1, _MOST_OPEN_TRIALS // request.batch))
        self.slice_steps = 1
        trained = (o.port for o in network.objectives if o.port not in request.untrained)
        self.target_tables = [Slot(port, TARGET) for port in network.taught]
        self.trained_widths = tuple(port.width for port in trained)
        self._full_sizes = np.broadcast_to(request.batch, sys.maxsize // 8)  # It takes no memory.

    @property
    def flushes(self) -> bool:
        """Whether subnormal results are rounded to zero."""
        return self._executable is not self._exact

    @cached_property
    def exact(self) -> "Plan":
        """The same plan with no flushing."""
        twin = copy.copy(self)
        twin._executable = self._exact
        return twin

    def _choose(self, mode: ExecutionMode | None, device: str) -> ExecutionMode:
        needs_torch = f"device={device!r}" if device != "cpu" else None
        for node in self.lowered.program.all_nodes():
            if node.op is Op.FOREIGN:
                needs_torch = f"{node.attr[0]}, which is torch code,"
        if needs_torch is None:
            return mode or ExecutionMode.LLVMRun
        if mode not in (None, ExecutionMode.PyTorch):
            raise ModeError(
                f"{self.network.root!r} cannot run in {mode}: {needs_torch} needs "
                "ExecutionMode.PyTorch; name that mode, or none"
            )
        return ExecutionMode.PyTorch

    def arguments(self, state: State, given: Mapping[Slot, Array], order: Array) -> list[Array]:
        """The program's inputs: what the call gives, and otherwise what the state holds."""
        reads, known = self.lowered.reads, {**given, self._order: order}
        args = [known[slot] if slot in known else state.read(slot) for slot in reads]
        if [*map(shape_of, args)] != self._fitting:
            args = [*map(self._fitted, reads, args, self._shapes)]
            self._fitting = [*map(shape_of, args)]
        return args

    def frozen(
        self, state: State, given: Mapping[Slot, Array], tables: Mapping[Slot, Array]
    ) -> Callable[[Array], dict[Slot, Array]]:
        """From an order to its records, by copies of the present inputs but for some tables."""
        executable, (_, reads, writes, records) = self._executable, self.lowered
        inputs = zip(reads, self.arguments(state, given, np.empty((0, 0))), strict=True)
        copies = [tables[slot] if slot in tables else array.copy() for slot, array in inputs]
        at = reads.index(self._order)

        def run(order: Array) -> dict[Slot, Array]:
            outputs = executable(*copies[:at], order, *copies[at + 1 :])
            return dict(zip(records, outputs[len(writes) :], strict=True))

        return run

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

    def sizes(self, order: Array) -> Array:
        """How many trials each step has."""
        sizes: Array = (
            (order >= 0).sum(1) if self.request.short_batch else self._full_sizes[: len(order)]
        )
        return sizes

    def is_sound(self, outcome: Outcome) -> bool:
        """Whether training kept the losses and the weights finite."""
        return checks.is_finite(outcome.records[self.loss]) and not self.spoiled(outcome)

    def spoiled(self, outcome: Outcome) -> list[Any]:
        """The projections whose weights are not all finite."""
        return [slot.owner for slot in self._matrices if not checks.is_finite(outcome.writes[slot])]

    def execute(self, state: State, given: Mapping[Slot, Array], order: Array) -> Outcome:
        """Run one step for each row of ``order``."""
        args, start = self.arguments(state, given, order), time.perf_counter()
        outputs = self._executable(*args)
        elapsed, steps = time.perf_counter() - start + 1e-7, len(order)
        if steps >= self.slice_steps or elapsed > SLICE_SECONDS:
            fitting = int(steps * SLICE_SECONDS / elapsed)
            self.slice_steps = max(1, min(fitting, self._most_steps))
        writes, records = self.lowered.writes, self.lowered.records
        return Outcome(
            dict(zip(writes, outputs, strict=False)),
            dict(zip(records, outputs[len(writes) :], strict=True)),
        )
