"""A sweep as work for workers: prepared once in each process, then trained in blocks of lanes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ranvier.backends import ExecutionMode, optimize
from ranvier.component import Slot, State
from ranvier.graph.learning import SEED
from ranvier.ir import ANY, Array, Program, Shape, Type
from ranvier.ir.ops import CALLS, CONVOLUTIONS
from ranvier.keywords import MATRIX
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.request import LOSS, ORDER, OVERRUN, TERMS, Request
from ranvier.lowering.scoring import lower_score
from ranvier.parallel import table as keys
from ranvier.parallel.differences import differences
from ranvier.parallel.local import Local
from ranvier.parallel.members import Members
from ranvier.parallel.table import Layout, Table, empty_table
from ranvier.parallel.threads import pulse
from ranvier.training.curves import STEPS, CurveLog
from ranvier.training.executor import Executor
from ranvier.training.faults import Status
from ranvier.training.losses import mean_loss
from ranvier.training.plan import Plan, snapshot_slots
from ranvier.training.requests import request_for
from ranvier.training.runtime import runtime_of
from ranvier.training.scorer import Checker, scorings
from ranvier.training.sources import Source
from ranvier.training.tracker import Ending

Values = dict[Slot, Array]

# NumPy transposes several times faster when what it reads stays in the nearest cache.
_BAND_BYTES = 32 << 10

# Four 32-byte vectors give a core enough independent work to hide the latency of a step. With more
# weights, fewer keep a block in the first cache; with many, one member fills the vectors itself.
_BLOCK_BYTES = {64: 256, 256: 128, 1024: 64}
# Over larger minibatches one member's products run from registers, and catch up sooner.
_LARGE_BATCH = 8
# A tensor with more numbers than this would leave the caches if each lane had one.
_LARGEST_TENSOR = 4096


def layout_of(members: Members, writes: dict[Slot, Type], columns: int) -> Layout:
    """A member's row: its losses, whose latest have so many ``columns``, and what it ``writes``."""
    precision, double = np.dtype(members.net.dtype), np.dtype(float)
    return {
        keys.STATUS: ((), np.dtype(np.int8)),
        keys.STEPS: ((), np.dtype(np.int64)),
        keys.LOSSES: ((members.steps if members.keeps_steps else 0,), precision),
        keys.MEANS: ((members.epochs,), double),
        keys.LATEST: (
            (min(members.epoch_steps, members.within + members.steps), columns),
            precision,
        ),
        keys.FINAL: ((), double),
        keys.MEAN: ((), double),
        keys.PATIENCE: ((2,), double),
        **{(keys.CURVE, name): (shape, double) for name, shape in members.curve_shapes().items()},
        **{slot: (shape, kind.dtype(precision.name)) for slot, (shape, kind) in writes.items()},
    }


class _Compiled(NamedTuple):
    """The loop for a block, what checks it, and the inputs that are the same for all members."""

    plan: Plan
    checker: Checker | None
    shared: Values


class Job:
    """What a worker needs. It travels as declarations and data, and is compiled where it runs."""

    def __init__(self, members: Members, source: Source) -> None:
        self.members, self.source, settings = members, source, members.settings
        network, sampler = runtime_of(members.net).network, source.sampler(settings, 0)
        request, given = request_for(network, settings, source.dataset, sampler)
        self.request = request._replace(records=frozenset())
        self.given = {**given, **source.dataset.tables}
        self._single: Local[Lowered] = Local()
        self._scores: Local[dict[Request, Lowered]] = Local()
        self._compiled: Local[_Compiled] = Local()
        single, self._shapes = self._lowered(), self._fixed_inputs()
        reads = [*self._shapes, Slot(members.net, ORDER)]
        self.differing: set[Slot] = set().union(*differences(members, reads, self.given))
        self.width = self._width(single.program)
        slots = (*single.writes, *single.records)
        types = {slot: x.type for slot, x in zip(slots, single.program.outputs, strict=True)}
        terms = types.get(Slot(members.net, TERMS))
        columns = 1 if terms is None else 1 + terms.shape[1]
        members.writes = single.writes
        self.layout = layout_of(members, {slot: types[slot] for slot in single.writes}, columns)
        # Drawing a small matrix takes as long as many steps, so members of one seed share the draw.
        swept = {slot for axis in members.grid.axes for slot in axis.slots}
        is_repeated = self.width > 1 and len(members.grid.axes) > 1
        self._reused = {s for s in self.differing - swept if is_repeated and s.name == MATRIX}
        self._draws: dict[int, Values] = {}

    def train(self, share: slice, whole: Table | None) -> tuple[list[Array], ExecutionMode]:
        """The rows of some members, in a table if given one, and the mode that trained them."""
        compiled, count = self._compiled.get(self._compile), share.stop - share.start
        table = empty_table(count, self.layout) if whole is None else _rows(whole, share)
        for first in range(0, count, self.width):
            block = slice(first, min(first + self.width, count))
            executor = self._executor(compiled, range(share.start, share.stop)[block])
            for fraction in self._train_block(executor, _rows(table, block)):
                pulse((first + fraction * (block.stop - first)) / count)
        return [*table.values()], compiled.plan.mode

    def _lowered(self) -> Lowered:
        """The loop of one member, which records only what tells how it fares."""

        def lowered() -> Lowered:
            net = self.members.net
            program, reads, writes, records = lower(runtime_of(net).network, self.request)
            outputs = dict(zip((*writes, *records), program.outputs, strict=True))
            kept = [s for s in records if s.owner is net and s.name in (LOSS, TERMS, OVERRUN)]
            program = Program(program.inputs, [outputs[slot] for slot in (*writes, *kept)])
            return Lowered(optimize(program), reads, writes, tuple(kept))

        return self._single.get(lowered)

    def _checks(self) -> dict[Request, Lowered]:
        """The programs of one member's checks."""

        def lowered() -> dict[Request, Lowered]:
            network, checks = runtime_of(self.members.net).network, self.members.settings.checks
            wanted = scorings(checks).values() if checks else ()
            requests = (scoring.request._replace(stacked=stacked) for scoring in wanted)
            return {request: lower_score(network, request) for request in requests}

        stacked = snapshot_slots(self._lowered().writes)
        return self._scores.get(lowered)

    def _fixed_inputs(self) -> dict[Slot, Shape]:
        """The shape of each slot that training or a check reads, apart from data and its order."""
        return {
            slot: node.shape
            for program, reads, _, _ in (self._lowered(), *self._checks().values())
            for slot, node in zip(reads, program.inputs, strict=True)
            if ANY not in node.shape and slot.name != ORDER
        }

    def _width(self, program: Program) -> int:
        """How many members train at once. It depends on neither the threads nor the processor."""
        # A convolution fills its vectors by itself.
        if any(
            x.op in CALLS | CONVOLUTIONS or x.size > _LARGEST_TENSOR for x in program.all_nodes()
        ):
            return 1
        net, count = self.members.net, self.members.grid.size
        weights = runtime_of(net).network.connections
        weights *= 4 if self.request.batch >= _LARGE_BATCH else 1
        size = next((size for most, size in _BLOCK_BYTES.items() if weights <= most), 0)
        return max(1, min(size // np.dtype(net.dtype).itemsize, 1 << (count - 1).bit_length()))

    def _compile(self) -> _Compiled:
        runtime, settings = runtime_of(self.members.net), self.members.settings

        def in_lanes(request: Request, single: Lowered, differing: set[Slot]) -> Plan:
            network, device = runtime.network, runtime.device
            return Plan(network, request, settings.mode, device, single, differing, self.width)

        plan = in_lanes(self.request, self._lowered(), self.differing)
        varying = plan.lanes.varying - {plan.order}
        scores = {each: in_lanes(each, single, varying) for each, single in self._checks().items()}
        state, shared = self.members.state_of(0), dict(self.given)
        for slot, shape in self._shapes.items():
            if slot not in self.differing and slot not in self.given:
                array = np.broadcast_to(state.read(slot), shape)
                shared[slot] = plan.lanes.joined(slot, [array] * self.width)
        return _Compiled(
            plan, settings.checks and Checker(settings.checks, scores.__getitem__), shared
        )

    def _executor(self, compiled: _Compiled, block: range) -> Executor:
        """One for a block of members. Lanes without a member repeat one that has."""
        members, plan, seed = self.members, compiled.plan, Slot(self.members.net, SEED)
        states = [*map(self._start, block)]
        states += states[-1:] * (self.width - len(block))
        values = dict(compiled.shared)
        for slot, shape in self._shapes.items():
            if slot in self.differing:
                arrays = [state.read(slot) for state in states]
                arrays = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
                values[slot] = plan.lanes.joined(slot, arrays)
        shuffling = states if plan.order in plan.lanes.varying else states[:1]
        samplers = [self.source.sampler(members.settings, int(s.read(seed))) for s in shuffling]
        tracker = members.tracker(len(block), self.width)
        return Executor(plan, members.state, values, samplers, tracker, checker=compiled.checker)

    def _start(self, member: int) -> State:
        state = self.members.state_of(member)
        if self._reused:
            seed = int(state.read(Slot(self.members.net, SEED)))
            if seed not in self._draws:
                self._draws[seed] = {matrix: state.read(matrix) for matrix in self._reused}
            state.values.update(self._draws[seed])
        return state

    def _train_block(self, executor: Executor, rows: Table) -> Iterator[float]:
        """Fill in a block's rows, and give the fraction that is done after each slice."""
        members, tracker, count = self.members, executor.tracker, len(rows[keys.STEPS])
        for plan, _, outcome, _, means in executor.slices():
            if rows[keys.LOSSES].size:
                losses = plan.lanes.spread(plan.loss, outcome.records[plan.loss])
                _transpose(losses[:, :count], rows[keys.LOSSES][:, tracker.steps - len(losses) :])
            if means is not None:
                epochs = (members.within + tracker.steps) // members.epoch_steps
                rows[keys.MEANS][:, epochs - len(means) : epochs] = means.T[:count]
            yield tracker.steps / members.steps
        if tracker.live:
            tracker.end(tracker.live, Status.FINISHED, executor.values)
        rows[keys.PATIENCE][:] = tracker.patience[:count]
        for ending in tracker.endings:
            self._keep(ending, executor.plan, rows)
            if tracker.best is not None and ending.fault is None:
                for lane in ending.lanes:
                    for slot, weights in tracker.best.weights(lane).items():
                        rows[slot][lane] = weights
        if tracker.curves is not None:
            self._keep_curves(tracker.curves, rows)

    def _keep_curves(self, log: CurveLog, rows: Table) -> None:
        """Write what the checks found. After a member's end there is NaN."""
        found, count = log.arrays(), len(rows[keys.STEPS])
        is_reached = self.members.marks.arrays()[STEPS] <= rows[keys.STEPS][:, None]
        for name in self.members.curve_shapes():
            curves = rows[keys.CURVE, name]
            if name in found:
                curves[:, : len(found[name])] = np.moveaxis(found[name], -1, 0)[:count]
            curves[~is_reached] = np.nan

    def _keep(self, ending: Ending, plan: Plan, rows: Table) -> None:
        """Write the rows of some lanes, and wipe what they went on to compute after their end."""
        members, (lanes, status, _, steps, values, epoch, mean) = self.members, ending
        rows[keys.STATUS][lanes], rows[keys.STEPS][lanes] = status, steps
        rows[keys.LOSSES][lanes, steps:] = np.nan
        rows[keys.MEANS][lanes, (members.within + steps) // members.epoch_steps :] = np.nan
        rows[keys.MEAN][lanes] = np.nan if mean is None else mean[lanes]
        rows[keys.FINAL][lanes] = np.nan if status >= Status.DIVERGED else mean_loss(epoch)[lanes]
        rows[keys.LATEST][lanes] = np.nan
        if steps:
            latest = rows[keys.LATEST][:, : len(epoch), : epoch.shape[1]]
            latest[lanes] = np.moveaxis(epoch, -1, 0)[lanes]
        for slot in members.writes:
            rows[slot][lanes] = plan.lanes.pick(slot, values[slot], lanes) if steps else 0


def _rows(table: Table, members: slice) -> Table:
    return {key: array[members] for key, array in table.items()}


def _transpose(source: Array, target: Array) -> None:
    """Fill the first columns of one array with the rows of another."""
    band = _BAND_BYTES // source[0].nbytes
    for start in range(0, len(source), band):
        part = source[start : start + band]
        target[:, start : start + len(part)] = part.T
