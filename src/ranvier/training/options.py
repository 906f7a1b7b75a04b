"""The options that running and learning share, checked and turned into a request."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import Slot
from ranvier.errors import CompositionError
from ranvier.graph.conditions import Condition, Never, as_condition
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.scheduler import trial_ending
from ranvier.ir import Array
from ranvier.lowering.request import RESET_TO, Request, Reset, override_slot
from ranvier.training.hooks import NO_HOOKS, Hooks, ReportOutput, ReportParams, with_report
from ranvier.training.progress import is_wanted
from ranvier.training.runner import Runner


class Options(NamedTuple):
    """Checked options."""

    mode: ExecutionMode | None
    request: Request
    given: dict[Slot, Array]
    """Values that stand in for the state's own during the call."""
    starts: dict[Mechanism, list[Array]]
    """The mechanisms to reset before the first trial, each with where it starts."""
    hooks: Hooks
    progress: bool | None
    values: Mapping[Mechanism, list[Array]] | None = None
    """The values that some mechanisms have before the first trial."""
    starts_logs: bool = False
    """Whether every mechanism logs its value and variable from this call on."""


_PLAIN = Request()


def as_mode(value: object) -> ExecutionMode | None:
    """An execution mode, from itself or its name."""
    if value is None or isinstance(value, ExecutionMode):
        return value
    modes = ExecutionMode.__members__
    return modes[checks.one_of("execution_mode", value, modes)]


def read_options(
    runner: Runner,
    *,
    execution_mode: object = None,
    termination_processing: object = None,
    runtime_params: Any = None,
    reset_stateful_functions_to: Any = None,
    reset_stateful_functions_when: Any = None,
    hooks: Hooks = NO_HOOKS,
    report_output: object = ReportOutput.OFF,
    report_params: object = ReportParams.OFF,
    report_progress: object = None,
    initialize_cycle_values: Any = None,
) -> Options:
    """Check everything before anything runs."""
    hooks = hooks.bound()
    if report_output is not ReportOutput.OFF or report_params is not ReportParams.OFF:
        hooks = with_report(hooks, runner, lambda: runner.network, report_output, report_params)
    options = Options(as_mode(execution_mode), _PLAIN, {}, {}, hooks, is_wanted(report_progress))
    if runtime_params is not None:
        options = _with_parameters(options, runner, runtime_params)
    if reset_stateful_functions_to is not None or reset_stateful_functions_when is not None:
        options = _with_resets(
            options, runner, reset_stateful_functions_to, reset_stateful_functions_when
        )
    if termination_processing is not None:
        ending = trial_ending("termination_processing", termination_processing)
        options = options._replace(request=options.request._replace(ending=ending))
    if initialize_cycle_values is not None:
        given = _by_mechanism(runner, "initialize_cycle_values", initialize_cycle_values)
        values = {m: m.one_trial(f"the value of {m!r}", given[m], m.widths) for m in given}
        options = options._replace(values=values)
    return options


def _with_parameters(options: Options, runner: Runner, runtime_params: object) -> Options:
    overrides = []
    for mechanism, values in _by_mechanism(runner, "runtime_params", runtime_params).items():
        if not isinstance(values, Mapping):
            what = f"runtime_params of {mechanism!r}"
            raise checks.refuse(what, "a dict by parameter name", values)
        for name, spec in values.items():
            match spec:
                case tuple((value, Condition() as condition)):
                    ((slot, array),) = mechanism.runtime_values({name: value}).items()
                    overrides.append((slot, condition))
                    options.given[override_slot(slot)] = array
                case _:
                    options.given.update(mechanism.runtime_values({name: spec}))
    return options._replace(request=options.request._replace(overrides=tuple(overrides)))


def _with_resets(options: Options, runner: Runner, to: object, when: object) -> Options:
    starts = {
        node: node.one_trial(f"the reset of {node!r}", value, node.start_widths())
        for node, value in _by_mechanism(runner, "reset_stateful_functions_to", to).items()
    }
    if isinstance(when, Condition):
        when = dict.fromkeys(runner.network.mechanisms, when)
    what, resets = "reset_stateful_functions_when", []
    for node, condition in _by_mechanism(runner, what, when).items():
        if not isinstance(as_condition(what, condition), Never):
            start = starts.pop(node, [])
            options.given.update({Slot(node, RESET_TO, i): item for i, item in enumerate(start)})
            resets.append(Reset(node, condition, bool(start)))
    return options._replace(request=options.request._replace(resets=tuple(resets)), starts=starts)


def _by_mechanism(runner: Runner, what: str, values: object) -> Mapping[Mechanism, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise checks.refuse(what, "a dict by mechanism", values)
    own = {runner.network.own(k) if isinstance(k, Mechanism) else k: v for k, v in values.items()}
    for key in own:
        if not isinstance(key, Mechanism) or not runner.holds(key):
            raise CompositionError(
                f"each key of {what} must be a mechanism in {runner!r}, but one is {key!r}"
            )
    return cast(Mapping[Mechanism, Any], own)
