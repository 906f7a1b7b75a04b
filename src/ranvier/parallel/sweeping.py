"""Share a sweep's members out to workers, and gather their rows."""

import copy
from collections.abc import Sequence
from functools import partial

from ranvier.backends import ExecutionMode
from ranvier.component import ContextKey
from ranvier.graph.learning import Learner
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.parallel.grid import Grid
from ranvier.parallel.job import Job, layout_of
from ranvier.parallel.members import Members
from ranvier.parallel.table import LOSSES, Layout, Table, empty_table, row_bytes
from ranvier.parallel.threads import get_num_threads
from ranvier.parallel.workers import DaskClient, Workers
from ranvier.training.frames import compare_columns, remember_columns
from ranvier.training.progress import Progress
from ranvier.training.runtime import runtime_of
from ranvier.training.settings import Settings
from ranvier.training.sources import Source

_SHARE_BYTES = 8 << 20
# The Python objects behind one value of an axis.
_VALUE_BYTES = 512

# With so few weights times trials, a step can take less time than fresh memory for its loss does.
_MOST_DEFERRED_WORK = 256
_FEWEST_DEFERRED_BYTES = 16 << 20


class DeferredLosses:
    """The loss of every step, which a block of members finds by training again when it is read."""

    def __init__(self, job: Job, losses: Array) -> None:
        # The data may be the user's own arrays, which can change meanwhile.
        job.given = {slot: array.copy() for slot, array in job.given.items()}
        self._job, self._losses = job, losses
        self._pending = set(range(0, len(losses), job.width))

    def fill(self, member: int | None = None) -> None:
        """Work out the losses of a ``member``, or of all."""
        job, size = self._job, len(self._losses)
        wanted = self._pending if member is None else {member - member % job.width}
        if not (firsts := sorted(self._pending & wanted)):
            return
        blocks = [slice(first, min(first + job.width, size)) for first in firsts]
        with Workers(job) as workers:
            _train(workers, job, blocks, empty_table(size, job.layout) | {LOSSES: self._losses})
        self._pending.difference_update(firsts)


def sweep(
    net: Learner,
    context: ContextKey,
    grid: Grid,
    source: Source,
    settings: Settings,
    executor: DaskClient,
) -> tuple[Members, Table, DeferredLosses | None]:
    """Train every member of a grid. The composition is copied first, and stays as it is."""
    unchanging = [*source.dataset.tables.values(), *(axis.values for axis in grid.axes)]
    net, context, grid, source, settings = copy.deepcopy(
        (net, context, grid, source, settings), {id(x): x for x in unchanging}
    )
    remember_columns(net, source.dataset.names, learns=True)
    if settings.checks and (validation := settings.checks.validation):
        compare_columns(source.dataset.names, validation.dataset.names)
    members = Members(net, runtime_of(net).select(context), grid, settings, source)
    # The weights and losses alone may be too much, which spares looking at a billion seeds.
    weights = {p.slot: p.type_of(p.slot) for p in runtime_of(net).network.trainers}
    _require_room(members, layout_of(members, weights, 1))
    members.grid = Grid(tuple(axis.checked() for axis in grid.axes))
    job = Job(members, source)
    _require_room(members, job.layout)
    table = empty_table(grid.size, job.layout)
    losses, deferred = table[LOSSES], None
    if executor is None and losses.nbytes >= _FEWEST_DEFERRED_BYTES and _is_cheap_to_repeat(job):
        deferred, table[LOSSES] = DeferredLosses(job, losses), losses[:, :0]
    with Workers(job, executor) as workers:
        most = job.width * max(1, _SHARE_BYTES // (job.width * row_bytes(job.layout)))
        length = min(workers.shares(grid.size, job.width)[0].stop, most)
        shares = [slice(at, min(at + length, grid.size)) for at in range(0, grid.size, length)]
        _train(workers, job, shares, table, are_threads=executor is None)
    table[LOSSES] = losses.view()
    for array in table.values():
        array.flags.writeable = False  # Members are made from these.
    return members, table, deferred


def _is_cheap_to_repeat(job: Job) -> bool:
    """Whether steps are tiny and native, and no curve or Python code depends on them."""
    settings, network = job.members.settings, runtime_of(job.members.net).network
    work = job.request.batch * network.connections
    is_native = job.width > 1 and settings.mode in (None, ExecutionMode.LLVMRun)
    is_checked = settings.checks or (settings.interval and settings.interval.counts_steps)
    return is_native and work <= _MOST_DEFERRED_WORK and not is_checked


def _train(
    workers: Workers[Job],
    job: Job,
    shares: Sequence[slice],
    table: Table,
    *,
    are_threads: bool = True,
) -> None:
    """Fill in the rows of some shares. Threads write straight into them, and others send theirs."""
    members, count = job.members, sum(share.stop - share.start for share in shares)

    def receive(position: int, result: tuple[list[Array], ExecutionMode]) -> None:
        parts, members.mode = result
        for whole, rows in () if are_threads else zip(table.values(), parts, strict=True):
            whole[shares[position]] = rows

    with Progress(members.net.name, count, members.settings.progress) as progress:
        workers.each(
            partial(Job.train, whole=table if are_threads else None),
            shares,
            receive,
            lambda done: progress.update(int(done * count / len(shares))),
        )


def _require_room(members: Members, layout: Layout) -> None:
    grid = members.grid
    # Each thread works on a block, and some finished shares wait to be taken over.
    rows = grid.size + min(2 * grid.size, 32 * get_num_threads())
    require_memory(
        f"a sweep of {grid.size} members of {members.net!r}",
        rows * row_bytes(layout) + _VALUE_BYTES * sum(axis.length for axis in grid.axes),
        "sweep fewer at a time, check less often, or keep fewer losses with "
        "retain_torch_losses=EPOCH",
    )
