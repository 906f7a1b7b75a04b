"""Check the arguments of a call, once, and turn them into its settings."""

from typing import Any

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import Component
from ranvier.errors import AutodiffCompositionError, DataError, SettingError
from ranvier.graph.learning import as_batch_size
from ranvier.graph.projections import sending_port
from ranvier.graph.scales import Scales, as_scale
from ranvier.lowering.network import Network
from ranvier.schedules import as_schedule
from ranvier.training.adjustments import ADDITIONAL, read_clamps, read_occasional
from ranvier.training.callbacks import read_callbacks
from ranvier.training.checking import with_checks
from ranvier.training.listed import BY_SEQUENCE
from ranvier.training.overrides import read_cycle_values, read_timing, with_parameters, with_resets
from ranvier.training.progress import is_wanted
from ranvier.training.rates import call_rates, check_rates
from ranvier.training.reports import with_report
from ranvier.training.runtime import Runtime
from ranvier.training.settings import Arguments, Settings

AS_CONSTRUCTED: Any = NotImplemented
"""The default of an option for which None has a meaning: use what the constructor was given."""


def as_mode(value: object) -> ExecutionMode | None:
    """An execution mode, from itself or its name."""
    if value is None or isinstance(value, ExecutionMode):
        return value
    modes = ExecutionMode.__members__
    return modes[checks.one_of("execution_mode", value, modes)]


def as_norm(value: object) -> float | None:
    """The length to which gradients are clipped, or None."""
    norm = None if value is None else checks.number("max_grad_norm", value, 0)
    if norm == 0:
        raise checks.refuse("max_grad_norm", "above 0, or None to clip nothing", value)
    return norm


def read_settings(runtime: Runtime, arguments: Arguments, *, learns: bool = False) -> Settings:
    """The settings of a call. Nothing has changed if this refuses one."""
    network, get = runtime.network, arguments.get
    settings = Settings(
        mode=as_mode(get("execution_mode")),
        progress=is_wanted(get("report_progress")),
        callbacks=with_report(read_callbacks(arguments), runtime, arguments),
        num_trials=_count(arguments, "num_trials"),
        ending=read_timing(network, arguments),
        cycle_values=read_cycle_values(network, arguments),
        starts_logs=checks.flag("log", get("log", False)),
        clamps=read_clamps(network, get("clamp_input")),
        batches_results=checks.flag("batched_results", get("batched_results", False)),
    )
    settings = with_resets(settings, network, arguments)
    settings = with_parameters(settings, network, arguments)
    if learns:
        return with_training(settings, network, arguments)
    return _with_running_scales(settings, _given_scales(arguments))


def _given_scales(arguments: Arguments) -> dict[str, Any]:
    given = (
        name for name in Scales._fields if arguments.get(name, AS_CONSTRUCTED) is not AS_CONSTRUCTED
    )
    return {name: as_scale(name, arguments[name]) for name in given}


def _with_running_scales(settings: Settings, scales: dict[str, Any]) -> Settings:
    """A run is in step after every trial, which meets any ``synch_*`` but None for the results."""
    for name, scale in scales.items():
        if name.startswith("retain") and scale is not None:
            checks.warn(f"{name} keeps nothing in run(), which has no loss; give it to learn()")
    if scales.get("synch_results_with_torch", True) is None:
        settings = settings._replace(scales=Scales(synch_results_with_torch=None))
    _require_results(settings)
    return settings


def _require_results(settings: Settings) -> None:
    if settings.batches_results and settings.scales.synch_results_with_torch is None:
        raise SettingError(
            "batched_results has no effect with synch_results_with_torch=None, which records no "
            "results; drop one of them"
        )


def with_training(settings: Settings, network: Network, arguments: Arguments) -> Settings:
    """Settings that also say how a network trains. What a call leaves open is up to that."""
    root, get = network.root, arguments.get
    batch, rewards = get("minibatch_size"), get("rewards")
    schedule = get("schedule")
    if schedule is None and any(network.rule_of(p).follows_schedule for p in network.trainers):
        schedule = "constant"
    scales = _given_scales(arguments)
    settings = settings._replace(
        learns=True,
        epochs=None if get("epochs") is None else checks.whole("epochs", get("epochs")),
        steps=_count(arguments, "steps"),
        batch=root.minibatch_size if batch is None else as_batch_size("minibatch_size", batch),
        sequences=_count(arguments, "sequences_per_minibatch"),
        repeats=_count(arguments, "optimizations_per_minibatch")
        or root.optimizations_per_minibatch,
        shuffles=checks.flag("randomize_minibatches", get("randomize_minibatches", False)),
        patience=_count(arguments, "patience", least=0),
        min_delta=checks.number("min_delta", get("min_delta", 0), 0),
        rates=call_rates(network, get("learning_rate")),
        schedule=None if schedule is None else as_schedule("schedule", schedule),
        schedule_steps=_count(arguments, "schedule_steps"),
        max_grad_norm=as_norm(get("max_grad_norm")),
        scales=root.scales._replace(**scales) if scales else root.scales,
        refreshes=root._refreshes_losses,
        reward=sending_port(rewards) if isinstance(rewards, Component) else None,
        is_by_sequence=get(BY_SEQUENCE, False),
        defers=not getattr(root, "full_sequence_mode", False),
    )
    settings = _with_occasional(settings, network, get(ADDITIONAL))
    _require_results(settings)
    if settings.min_delta and settings.patience is None:
        raise SettingError("min_delta has no effect without patience; give that too")
    if settings.schedule_steps and schedule is None:
        raise SettingError("schedule_steps has no effect without a schedule; give that too")
    if settings.sequences and batch is not None:
        raise SettingError(
            "minibatch_size and sequences_per_minibatch both say how large a minibatch is; "
            "give one of them"
        )
    return with_checks(
        settings._replace(batch=1) if settings.sequences else settings, network, arguments
    )


def _with_occasional(settings: Settings, network: Network, given: object) -> Settings:
    occasional = read_occasional(network, given, settings.repeats)
    has_several = settings.sequences or settings.batch != 1
    for node, _ in occasional if has_several else ():
        if not node.exclude_from_gradient_calc:
            raise AutodiffCompositionError(
                f"{ADDITIONAL} lets {node!r} keep its value over some steps, but it holds that of "
                "only one trial; learn with minibatches of one trial"
            )
    return settings._replace(occasional=occasional)


def check_trainable(network: Network, settings: Settings) -> None:
    """Refuse a network that cannot learn as the settings say."""
    root, reward = network.root, settings.reward
    network.check()
    if not (root.enable_learning or network.trainers):
        if not getattr(root, "runs_when_disabled", False):
            raise AutodiffCompositionError(
                f"{root!r} has enable_learning=False; set it to True to learn"
            )
        checks.warn(f"{root!r} has disable_learning=True, so learn() changes no weights")
    if not (network.objectives or network.learns_locally):
        raise AutodiffCompositionError(
            f"{root!r} has nothing to train; use an AutodiffComposition with an OUTPUT node, "
            "add_backpropagation_learning_pathway(), or a projection with a learning_rule"
        )
    if reward is not None and (reward.width != 1 or not root.holds(reward)):
        raise DataError(f"rewards come from {reward!r}, so it must be one unit of {root!r}")
    check_rates(network, settings.rates)


def _count(arguments: Arguments, name: str, least: int = 1) -> int | None:
    value = arguments.get(name)
    return None if value is None else checks.count(name, value, least)
