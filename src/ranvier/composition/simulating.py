"""The method that runs a composition many times over."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import Slot, State
from ranvier.composition.arguments import (
    ContextKey,
    Ending,
    Inputs,
    ResetWhen,
    RuntimeParams,
    ShowProgress,
)
from ranvier.errors import DataError, SettingError
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.parallel import Workers, check_executor
from ranvier.parallel.grid import Grid, read_grid
from ranvier.parallel.simulation import MOST_REPEATS, MOST_TRIALS, Block, Outcomes, Simulator
from ranvier.training import data, loaders
from ranvier.training.arguments import read_settings
from ranvier.training.checking import ports_of
from ranvier.training.overrides import restoring_parameters
from ranvier.training.progress import Progress
from ranvier.training.runtime import runtime_of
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
    executor: object = None,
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
    with restoring_parameters(runtime.network, arguments):
        settings = read_settings(runtime, arguments)
        data.require_fixed(inputs, "repeats share one data set")
        given = data.packed(loaders.whole(inputs, has_targets=False), arguments)
        source, _ = read_sources(runtime, given, None, settings)
        grid, ports = (
            read_grid(runtime.network, {}, {}, None, parameters, None),
            recorded_ports(self, record),
        )
    shape = (grid.size, repeats, source.trials, sum(port.width for port in ports))
    require_memory(
        f"a simulation of {shape[0]} settings, {repeats} repeats and {shape[2]} trials",
        grid.size * repeats * source.trials * (shape[3] * np.dtype(self.dtype).itemsize + 1),
        "take fewer repeats at a time, or record fewer ports",
    )
    if repeats > MOST_REPEATS or source.trials > MOST_TRIALS:
        raise SettingError("a simulation may have 2**30 repeats of 2**32 trials; take fewer")
    own = private_copy(
        self, context, (grid, source, settings, ports), source.dataset.tables.values()
    )
    net, state, (grid, source, settings, own_ports) = own
    grid = Grid(tuple(axis.checked() for axis in grid.axes))
    fillings = [grid.filling(setting) for setting in range(grid.size)]
    simulator = Simulator(net, state, settings, source.dataset, own_ports, [*fillings[0]], seed)
    require_effect(simulator, {axis.name: axis.slots for axis in grid.axes})
    outcomes = _run(simulator, source, fillings, repeats, executor)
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


def private_copy(
    net: Learner, context: object, parts: Any, unchanging: Iterable[object] = ()
) -> tuple[Learner, State, Any]:
    """Copies of a composition, of a context without its records, and of what refers to them."""
    runtime = runtime_of(net)
    memo: dict[int, Any] = {id(each): each for each in unchanging}
    memo |= {id(state.histories): {} for state in runtime.all_states()}
    net, context, parts = copy.deepcopy((net, context, parts), memo)
    return net, runtime_of(net).select(context), parts


def require_effect(simulator: Simulator, parameters: Mapping[str, Sequence[Slot]]) -> None:
    """Refuse a parameter that changes nothing of what is recorded."""
    for name, slots in parameters.items():
        if any(slot in simulator.settings.given for slot in slots):
            raise SettingError(f"{name} is both in parameters and in runtime_params; drop one")
        if not any(map(simulator.reached_by, slots)):
            raise SettingError(
                f"varying {name} would have no effect, as no port that is recorded depends on it"
            )


def _run(
    simulator: Simulator,
    source: Source,
    fillings: list[dict[Slot, Array]],
    repeats: int,
    executor: object,
) -> Outcomes:
    """All repeats of all settings, with those of the first setting first."""
    total, is_mixed = len(fillings) * repeats, repeats < _FEWEST_ALONE and len(fillings) > 1
    group = total if is_mixed else repeats
    width = simulator.width_for(group)
    spans = [
        range(first + start, first + min(start + width, group))
        for first in range(0, total, group)
        for start in range(0, group, width)
    ]
    values = np.empty(
        (total, source.trials, sum(port.width for port in simulator.ports)), simulator.net.dtype
    )
    finished, modes = np.empty(values.shape[:2], bool), list[ExecutionMode]()
    progress = Progress(simulator.net.name, total, simulator.settings.progress)

    def receive(position: int, part: Outcomes) -> None:
        rows = slice(spans[position].start, spans[position].stop)
        values[rows], finished[rows], modes[:] = part.values, part.finished, [part.mode]

    def report(done: float) -> None:
        progress.update(int(total * done / len(spans)))

    with Workers((simulator, source, fillings, repeats, width), executor) as workers, progress:
        workers.each(_run_span, spans, receive, report)
    return Outcomes(values, finished, modes[0])


def _run_span(
    shared: tuple[Simulator, Source, list[dict[Slot, Array]], int, int], span: range
) -> Outcomes:
    simulator, source, fillings, repeats, width = shared
    settings, numbers = np.divmod(np.arange(span.start, span.stop), repeats)
    is_mixed = repeats < _FEWEST_ALONE and len(fillings) > 1
    chosen = [fillings[setting] for setting in (settings if is_mixed else settings[:1])]
    return simulator.run(Block(source.dataset, source.trials, numbers, chosen), width)
