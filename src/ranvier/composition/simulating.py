"""The method that runs a composition many times over."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import ContextKey
from ranvier.composition.arguments import (
    Ending,
    Inputs,
    ResetWhen,
    RuntimeParams,
)
from ranvier.errors import DataError, SettingError
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.memory import require_memory
from ranvier.parallel import DaskClient, Workers, check_executor
from ranvier.parallel.grid import Grid, read_grid
from ranvier.parallel.simulation import (
    MOST_REPEATS,
    MOST_TRIALS,
    Block,
    Outcomes,
    Simulator,
    Values,
)
from ranvier.training import data, loaders
from ranvier.training.arguments import read_settings
from ranvier.training.checking import ports_of
from ranvier.training.data import Dataset
from ranvier.training.overrides import restoring_parameters
from ranvier.training.progress import Progress, ShowProgress
from ranvier.training.runtime import runtime_of
from ranvier.training.settings import Arguments, Settings
from ranvier.training.sources import Source, read_sources

if TYPE_CHECKING:
    from ranvier.composition.simulations import Simulations

Recorded = Mechanism | OutputPort | str

# With fewer repeats than this, a block holds those of several settings.
_FEWEST_ALONE = 256


def simulate(
    self: Learner,
    inputs: Inputs = None,
    repeats: int = 1,
    *,
    parameters: Mapping[Any, object] | None = None,
    record: Recorded | Sequence[Recorded] | None = None,
    seed: int | None = None,
    num_trials: int | None = None,
    sequence_length: int | None = None,
    sequence_starts: ArrayLike | None = None,
    termination_processing: Ending = None,
    runtime_params: RuntimeParams = None,
    reset_stateful_functions_when: ResetWhen = None,
    report_progress: ShowProgress = None,
    execution_mode: ExecutionMode | None = None,
    executor: DaskClient = None,
    context: ContextKey = None,
) -> Simulations:
    """Run the same trials many times with different noise, for each setting of some parameters.

    Each repeat starts from the present state, and the composition does not change. A trial that
    reaches its limit of passes raises no error: it is marked as unfinished, and its values are NaN.

    Args:
        inputs: The trials of one repeat, as an array or a dict by INPUT node.
        repeats: How many times to run the trials, for each setting.
        parameters: Lists of values by parameter, such as ``{"ddm.threshold": [0.6, 0.8]}``, with
            keys as in ``sweep``. Each combination of values is a setting. All settings get the same
            noise.
        record: The output ports or mechanisms whose values are kept, or their names. None keeps the
            composition's outputs.
        seed: Fixes the noise. With None, the first repeat draws what ``run`` would draw now.
        num_trials: The number of trials in a repeat. The inputs are repeated or cut to that length.
            None takes all of them.
        sequence_length: Splits the trials into sequences of this length. Integrators and feedback
            are reset before each sequence.
        sequence_starts: For sequences of unequal length, a flag for each trial that is True where a
            sequence starts.
        termination_processing: The conditions that end a trial and the run, as a dict with the keys
            ``TimeScale.TRIAL`` and ``TimeScale.RUN``. None uses the scheduler's.
        runtime_params: Parameter values for this call only, as ``{mechanism: {name: value}}``. A
            pair ``(value, condition)`` applies only while its condition holds.
        reset_stateful_functions_when: When to reset integrators: one condition for the mechanisms
            that have none of their own, or a dict by mechanism, which overrides their own.
        report_progress: Whether to show a progress bar. None shows one in a terminal or a notebook,
            once the call has taken half a second.
        execution_mode: The back end: ``ExecutionMode.LLVMRun``, ``Python`` or ``PyTorch``. All give
            the same numbers, up to rounding. None picks the fastest that can run the model.
        executor: None to use this machine's threads, or a ``distributed.Client`` to use a Dask
            cluster.
        context: The context that each repeat starts from. None is the default context.

    Returns:
        A ``Simulations``, which has an array of (settings, repeats, trials, units) for each
        recorded port.

    Examples:
        >>> import ranvier as rv
        >>> steps = rv.DriftDiffusionIntegrator(rate=1, noise=1, time_step_size=0.01)
        >>> ddm = rv.DDM(function=steps, output_ports=[rv.RESPONSE_TIME], name="ddm")
        >>> sims = rv.Composition([ddm]).simulate(
        ...     [[1]], repeats=1000, parameters={"ddm.threshold": [0.5, 1]}, seed=0
        ... )
        >>> sims[ddm].shape
        (2, 1000, 1, 1)
        >>> bool(sims[ddm][0].mean() < sims[ddm][1].mean())
        True
    """
    from ranvier.composition.simulations import Simulations

    arguments, runtime = locals(), runtime_of(self)
    repeats, seed = checks.whole("repeats", repeats), checks.seed("seed", seed)
    check_executor(executor)
    grid = read_grid(runtime.network, {}, {}, None, parameters, None)
    ports = recorded_ports(self, record)
    settings, source = read_trials(self, inputs, arguments)
    shape = (grid.size, repeats, source.trials, sum(port.width for port in ports))
    require_memory(
        f"a simulation of {shape[0]} settings, {repeats} repeats and {shape[2]} trials",
        grid.size * repeats * source.trials * (shape[3] * np.dtype(self.dtype).itemsize + 1),
        "take fewer repeats at a time, or record fewer ports",
    )
    if repeats > MOST_REPEATS or source.trials > MOST_TRIALS:
        raise SettingError("a simulation may have 2**30 repeats of 2**32 trials; take fewer")
    simulator, grid, dataset = copied_simulator(
        self, context, settings, source.dataset, grid, ports, seed
    )
    starts = [simulator.start_for(grid.filling(setting)) for setting in range(grid.size)]
    outcomes = _Job(simulator, dataset, source.trials, starts, repeats).run(executor)
    return Simulations(
        self.name,
        ports,
        grid,
        outcomes.values.reshape(shape),
        outcomes.finished.reshape(shape[:3]),
        outcomes.mode,
    )


def recorded_ports(net: Learner, record: object) -> list[OutputPort]:
    """The ports that some ports, mechanisms or names stand for. None stands for the outputs."""
    network = runtime_of(net).network
    network.check()
    if record is None:
        ports = network.output_ports
    else:
        keys = record if isinstance(record, list | tuple) else [record]
        ports = [port for key in keys for port in ports_of(network, key, "what is recorded")]
    if not ports:
        raise DataError(
            f"a simulation of {net!r} has nothing to record; name some ports in record="
        )
    return [*dict.fromkeys(ports)]


def read_trials(net: Learner, inputs: object, arguments: Arguments) -> tuple[Settings, Source]:
    """The settings and the data of a simulation, from the arguments that it shares with ``run``."""
    runtime = runtime_of(net)
    data.require_fixed(inputs, "repeats share one data set")
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        given = data.packed(loaders.whole(inputs, has_targets=False), arguments)
        return settings, read_sources(runtime, given, None, settings)[0]


def copied_simulator(
    net: Learner,
    context: ContextKey,
    settings: Settings,
    dataset: Dataset,
    grid: Grid,
    ports: Sequence[OutputPort],
    seed: int | None,
) -> tuple[Simulator, Grid, Dataset]:
    """A simulator of a private copy of a composition, with the grid and the data for that copy."""
    # The data is only read, and the records of earlier calls are not needed.
    memo: dict[int, Any] = {id(table): table for table in dataset.tables.values()}
    memo |= {id(state.histories): {} for state in runtime_of(net).all_states()}
    net, context, settings, dataset, grid, ports = copy.deepcopy(
        (net, context, settings, dataset, grid, ports), memo
    )
    state, grid = runtime_of(net).select(context), Grid(tuple(a.checked() for a in grid.axes))
    varied = [slot for axis in grid.axes for slot in axis.slots]
    simulator = Simulator(net, state, settings, dataset, ports, varied, seed)
    for name, slots in ((axis.name, axis.slots) for axis in grid.axes):
        if any(slot in settings.given for slot in slots):
            raise SettingError(f"{name} is both in parameters and in runtime_params; drop one")
        if not any(map(simulator.reached_by, slots)):
            raise SettingError(
                f"varying {name} would have no effect, as no port that is recorded depends on it"
            )
    return simulator, grid, dataset


class _Job:
    """All repeats of all settings, numbered with those of the first setting first."""

    def __init__(
        self,
        simulator: Simulator,
        dataset: Dataset,
        trials: int,
        starts: Sequence[Values],
        repeats: int,
    ) -> None:
        self._simulator, self._dataset, self._trials = simulator, dataset, trials
        self._starts, self._repeats, self._total = starts, repeats, len(starts) * repeats
        self._group = self._total if repeats < _FEWEST_ALONE else repeats
        """So many repeats in a row may share blocks."""
        self._width = simulator.width_for(self._group)

    def run(self, executor: DaskClient) -> Outcomes:
        """Share the blocks out to workers, and collect their outcomes."""
        simulator, total, group, width = self._simulator, self._total, self._group, self._width
        spans = [
            range(first + start, first + min(start + width, group))
            for first in range(0, total, group)
            for start in range(0, group, width)
        ]
        units = sum(port.width for port in simulator.ports)
        values = np.empty((total, self._trials, units), simulator.net.dtype)
        finished, modes = np.empty(values.shape[:2], bool), list[ExecutionMode]()
        progress = Progress(simulator.net.name, total, simulator.settings.progress)

        def receive(position: int, part: Outcomes) -> None:
            rows = slice(spans[position].start, spans[position].stop)
            values[rows], finished[rows], modes[:] = part.values, part.finished, [part.mode]

        def report(done: float) -> None:
            progress.update(int(total * done / len(spans)))

        with Workers(self, executor) as workers, progress:
            workers.each(_Job._run_block, spans, receive, report)
        return Outcomes(values, finished, modes[0])

    def _run_block(self, span: range) -> Outcomes:
        settings, numbers = np.divmod(np.arange(span.start, span.stop), self._repeats)
        is_mixed = self._group > self._repeats
        starts = [self._starts[setting] for setting in (settings if is_mixed else settings[:1])]
        return self._simulator.run(Block(self._dataset, self._trials, numbers, starts), self._width)
