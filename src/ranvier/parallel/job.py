"""A sweep as work for a crew: prepared once in each process, then trained in shares."""

import copy
from functools import partial

import numpy as np

from ranvier.backends import ExecutionMode
from ranvier.component import Slot
from ranvier.graph.learning import REPEAT, SEED
from ranvier.ir import Type
from ranvier.keywords import MATRIX
from ranvier.lowering.lowered import Lowered
from ranvier.lowering.request import ORDER
from ranvier.parallel.block import Block, Kernel, Values
from ranvier.parallel.crew import Crew
from ranvier.parallel.differences import differences
from ranvier.parallel.grid import Grid
from ranvier.parallel.kernel import Lanes, block_width, lower_losses
from ranvier.parallel.ledger import Layout, Ledger
from ranvier.parallel.local import Local
from ranvier.parallel.memory import require_memory
from ranvier.parallel.recipe import Recipe
from ranvier.parallel.threads import get_num_threads, pulse
from ranvier.training.courses import Course
from ranvier.training.data import Dataset
from ranvier.training.options import Options
from ranvier.training.plan import Plan
from ranvier.training.progress import Progress
from ranvier.training.regime import Regime
from ranvier.training.runner import Runner

_SHARE_BYTES = 8 << 20
# The Python objects behind one value of an axis.
_VALUE_BYTES = 512


def sweep(
    net: Runner,
    context: object,
    grid: Grid,
    course: Course,
    options: Options,
    regime: Regime,
    executor: object,
) -> tuple[Recipe, Ledger]:
    """Train every member of a grid. The composition is copied first, and stays as it is."""
    assert isinstance(course.source, Dataset)
    unchanging = [*course.source.tables.values(), *(axis.values for axis in grid.axes)]
    net, context, grid, course, options, regime = copy.deepcopy(
        (net, context, grid, course, options, regime), {id(x): x for x in unchanging}
    )
    state, pace = net.select(context), regime.pace(course, 0)
    span = regime.span(net.history(state), course, pace)
    recipe = Recipe(net, state, grid, options, regime, pace, span)
    # The weights and losses alone may be too much, which spares looking at a billion seeds.
    _require_room(recipe, _layout(recipe, tuple(p.type_of(p.slot) for p in net.network.trainers)))
    recipe.grid = Grid(tuple(axis.checked() for axis in grid.axes))
    job = Job(recipe, course)
    _require_room(recipe, job.layout)
    if span.stop % pace.epoch_steps:
        recipe.digest = course.digest()
    return recipe, _trained(job, executor)


def _trained(job: "Job", executor: object) -> Ledger:
    recipe, size = job.recipe, job.recipe.grid.size
    ledger = Ledger(size, job.layout)
    progress = Progress(recipe.net.name, size, recipe.options.progress)
    with Crew(job, executor) as crew, progress:
        most = job.width * max(1, _SHARE_BYTES // (job.width * job.layout.bytes))
        length = min(crew.shares(size, job.width)[0].stop, most)
        shares = [slice(start, min(start + length, size)) for start in range(0, size, length)]

        def receive(position: int, result: tuple[Ledger, ExecutionMode]) -> None:
            rows, recipe.mode = result
            if executor is not None:
                ledger.put(shares[position], rows)

        def report(done: float) -> None:
            progress.update(min(size, int(done * length)))

        # Threads write straight into their own rows. Other workers send theirs back.
        train = partial(Job.train, whole=ledger if executor is None else None)
        crew.each(train, shares, receive, report)
    ledger.seal()
    return ledger


def _layout(recipe: Recipe, writes: tuple[Type, ...]) -> Layout:
    losses = recipe.span.stop - recipe.span.start if recipe.keeps_steps else recipe.epoch_steps
    return Layout(losses, recipe.epochs, writes, recipe.net.dtype)


def _require_room(recipe: Recipe, layout: Layout) -> None:
    grid = recipe.grid
    # Each thread works on a block, and some finished shares wait to be taken over.
    rows = grid.size + min(2 * grid.size, 32 * get_num_threads())
    require_memory(
        f"a sweep of {grid.size} members of {recipe.net!r}",
        rows * layout.bytes + _VALUE_BYTES * sum(axis.length for axis in grid.axes),
        "sweep fewer at a time, or keep fewer losses with retain_torch_losses=EPOCH",
    )


class Job:
    """What a worker needs. It travels as declarations and data, and is compiled where it runs."""

    def __init__(self, recipe: Recipe, course: Course) -> None:
        assert isinstance(course.source, Dataset)
        self.recipe, self.course = recipe, course
        network, pace = recipe.net.network, recipe.regime.pace(course, 0)
        request, self.given = recipe.regime.request(network, recipe.options, pace, course.source)
        self.request = request._replace(records=frozenset())
        self.given[Slot(recipe.net, REPEAT)] = np.asarray(recipe.span.start % pace.repeats)
        self._single: Local[Lowered] = Local()
        self._kernel: Local[Kernel] = Local()
        single = self._lowered()
        changes = differences(recipe, single.reads, self.given)
        self.differing: set[Slot] = set().union(*changes)
        self.width = block_width(network, self.request, single.program, recipe.grid.size)
        recipe.writes = single.writes
        types = tuple(node.type for node in single.program.outputs[: len(single.writes)])
        self.layout = _layout(recipe, types)
        # Drawing a small matrix takes as long as many steps, so members of one seed share the draw.
        swept = {slot for axis in recipe.grid.axes for slot in axis.slots}
        is_repeated = self.width > 1 and len(recipe.grid.axes) > 1
        self._reused = {s for s in self.differing - swept if is_repeated and s.name == MATRIX}
        self._draws: dict[int, Values] = {}

    def train(self, share: slice, whole: Ledger | None) -> tuple[Ledger, ExecutionMode]:
        """The rows of some members, in a ledger if given one, and the mode that trained them."""
        kernel, count = self._kernel.get(self._compile), share.stop - share.start
        ledger = Ledger(count, self.layout) if whole is None else whole.part(share)
        for first in range(0, count, self.width):
            rows = range(first, min(first + self.width, count))
            starts = [self._start(share.start + row, kernel) for row in rows]
            for fraction in Block(self.recipe, self.course, kernel, starts, ledger, rows).train():
                pulse((first + fraction * len(rows)) / count)
        return ledger, kernel.plan.mode

    def _lowered(self) -> Lowered:
        return self._single.get(lambda: lower_losses(self.recipe.net.network, self.request))

    def _compile(self) -> Kernel:
        net, state, single = self.recipe.net, self.recipe.state_of(0), self._lowered()
        lanes = Lanes(single, self.differing, self.width)
        plan = Plan(net.network, self.request, self.recipe.options.mode, net.device, lanes.lowered)
        shared, own = {}, {}
        for slot, node in zip(single.reads, single.program.inputs, strict=True):
            if slot == Slot(net, ORDER):
                continue
            if slot in self.differing:
                own[slot] = node.shape
            elif slot in self.given:
                shared[slot] = self.given[slot]
            else:
                shared[slot] = np.broadcast_to(state.read(slot), node.shape)
        return Kernel(plan, lanes, shared, own)

    def _start(self, member: int, kernel: Kernel) -> Values:
        """A member's seed, and its inputs that are not shared."""
        state, slot = self.recipe.state_of(member), Slot(self.recipe.net, SEED)
        if self._reused:
            seed = int(state.read(slot))
            if seed not in self._draws:
                self._draws[seed] = {matrix: state.read(matrix) for matrix in self._reused}
            state.values.update(self._draws[seed])
        return {each: state.read(each) for each in (slot, *kernel.own)}
