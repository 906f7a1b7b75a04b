"""Read the options that say what to score: validation data, metrics and probes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Slot
from ranvier.errors import DataError, RanvierError, SettingError
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import OutputPort
from ranvier.graph.scales import RANKS
from ranvier.ir import Program
from ranvier.keywords import EPOCH
from ranvier.lowering.network import Network
from ranvier.lowering.request import MASK, SAMPLES, TARGET, TARGETS
from ranvier.training import data, loaders
from ranvier.training.columns import SEQUENCE_LENGTH, SEQUENCE_STARTS
from ranvier.training.curves import EPOCHS, LOSS, STEPS, VALIDATION
from ranvier.training.data import Dataset
from ranvier.training.scorer import has_loss, measured, score_request
from ranvier.training.settings import Arguments, Checks, Interval, Metric, Scoring, Settings

_ACCURACY = "accuracy"


def with_checks(settings: Settings, network: Network, arguments: Arguments) -> Settings:
    """Settings that also say when a call looks at its network, and at what."""
    get, counts_steps = arguments.get, settings.steps is not None
    every = None if get("check_every") is None else checks.count("check_every", get("check_every"))
    restores = checks.flag("restore_best", get("restore_best", False))
    if get("validation") is None:
        if get("metrics") is not None:
            raise SettingError("metrics are computed on the validation data; give validation= too")
        if restores and (settings.patience is None or every is not None):
            raise SettingError(
                "restore_best has no loss to follow; give validation=. With patience= and no "
                "check_every, it follows each epoch's training loss"
            )
        if not (restores or every) and get("probes") is None:
            return settings._replace(interval=_retained_interval(settings))
        validation, counts_steps = None, counts_steps and not restores
    else:
        given = _with_sequences(_pair(get("validation")), arguments)
        validation = scoring_of(network, settings, given, get("metrics"), "the validation data")
    taken = [STEPS, EPOCHS, LOSS]
    taken += [VALIDATION + name for name in (LOSS, *validation.metrics)] if validation else []
    probes = _read_probes(network, settings, get("probes"), taken)
    return settings._replace(
        interval=Interval(every or 1, counts_steps), checks=Checks(validation, probes, restores)
    )


def _retained_interval(settings: Settings) -> Interval | None:
    """Curves that nobody asked for take no more memory than the losses that are retained."""
    rank = RANKS[settings.scales.retain_torch_losses]
    if rank > RANKS[EPOCH]:
        return None
    return Interval(1, settings.steps is not None and rank < RANKS[EPOCH])


def _pair(given: Any) -> dict[str, Any]:
    """Validation data in any of its forms, as a dict of "inputs" and "targets"."""
    given = loaders.whole(given, has_targets=True)
    if isinstance(given, tuple | list) and len(given) == 2:
        given = {"inputs": given[0], "targets": given[1]}
    if not data.is_packed(given):
        wanted = 'a pair of (inputs, targets), a dict of "inputs" and "targets", or torch data'
        raise checks.refuse("validation", wanted, given)
    return {key: value for key, value in given.items() if value is not None}


def _with_sequences(given: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    """The length of a call's sequences holds for its validation data, unless that has its own."""
    length = arguments.get(SEQUENCE_LENGTH)
    is_open = length is not None and SEQUENCE_STARTS not in given
    return {SEQUENCE_LENGTH: length, **given} if is_open else given


def read_validation(network: Network, given: object, arguments: Arguments) -> Dataset:
    """The validation data of a call with these arguments. It need have no targets."""
    pair = _with_sequences(_pair(given), arguments)
    return _parsed(network, pair, "the validation data", is_learning="targets" in pair)


def _parsed(network: Network, given: Any, what: str, *, is_learning: bool) -> Dataset:
    data.require_fixed(data.unpacked(given, None)[0], f"{what} is read as a whole")
    if data.is_packed(given) and "epochs" in given and is_learning:
        given = {key: value for key, value in given.items() if key != "epochs"}
    try:
        return data.parse(network, given, is_learning=is_learning)
    except DataError as error:
        raise DataError(f"in {what}, {error}") from None


def outputs_of(
    network: Network,
    settings: Settings,
    inputs: object,
    what: str,
    ports: tuple[OutputPort, ...] = (),
) -> Scoring:
    """What some ports send on some inputs: by default, the output ports."""
    dataset = _parsed(network, loaders.whole(inputs, has_targets=False), what, is_learning=False)
    request = score_request(network, dataset, settings, outputs=True)
    return Scoring(dataset, request._replace(outputs=ports))


def scoring_of(
    network: Network, settings: Settings, given: object, metrics: object, what: str
) -> Scoring:
    """The loss and some metrics, on a dict of "inputs" and "targets"."""
    named, dataset = _named(metrics), _parsed(network, given, what, is_learning=True)
    if not has_loss(network, dataset):
        raise DataError(f"{network.root!r} has no loss on {what}, as no port of it has a target")
    request = score_request(network, dataset, settings)
    ports = [o.port for o in network.objectives if o.port not in request.untrained]
    masks = [dataset.tables.get(Slot(port, MASK)) for port in ports]
    if all(mask is not None and not mask.any() for mask in masks):
        raise DataError(f"the target_mask of {what} leaves no trial with a target")
    shape = (dataset.size, sum(port.width for port in ports))
    programs: dict[str, Program | None] = {}
    for name, metric in named.items():
        # A metric gets only the trials that have targets, and a program cannot drop rows.
        is_whole = all(mask is None for mask in masks)
        if metric is None or (is_whole and (program := _traced(metric, shape))):
            programs[name] = metric and program
        else:
            _try_out(name, metric, [dataset.tables.get(Slot(port, TARGET)) for port in ports])
    in_python = {name: None if name in programs else metric for name, metric in named.items()}
    records = frozenset({SAMPLES, TARGETS} if any(in_python.values()) else ())
    return Scoring(
        dataset, request._replace(metrics=(*programs.items(),), records=records), in_python
    )


def _named(metrics: Any) -> dict[str, Metric | None]:
    """Metrics by name, with None for the accuracy."""
    if isinstance(metrics, Mapping):
        pairs = [*metrics.items()]
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [metrics] * (metrics is not None)
        names = (
            x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__) for x in listed
        )
        pairs = [(name.strip("<>"), metric) for name, metric in zip(names, listed, strict=True)]
    named: dict[str, Metric | None] = {}
    for name, metric in pairs:
        if not callable(metric) and not (isinstance(metric, str) and metric == _ACCURACY):
            raise SettingError(
                f'each metric must be "{_ACCURACY}" or a function of (output, target), but one is '
                f"{checks.shown(metric)}.{checks.suggestion(metric, [_ACCURACY])}"
            )
        if not isinstance(name, str) or name in (LOSS, *named):
            raise SettingError(
                f"a metric cannot be called {checks.shown(name)}: each needs a name of its own, "
                f"other than {LOSS!r}. Give metrics as a dict by name"
            )
        named[name] = metric if callable(metric) else None
    return named


def _traced(metric: Metric, shape: tuple[int, int]) -> Program | None:
    """A metric as a program, or None if it has to run in Python."""

    def mean(output: Any, target: Any) -> ir.Node:
        found = metric(output, target)
        if not isinstance(found, ir.Node) or found.shape not in ((), shape[:1]):
            raise TypeError  # Running it tells what is wrong, if anything is.
        return ir.cast(found, ir.Kind.FLOAT).mean()

    try:
        return ir.trace(mean, ir.Type(shape), ir.Type(shape))
    except Exception:
        return None


def _try_out(name: str, metric: Metric, tables: list[Any]) -> None:
    """Let a metric fail before training does, by giving it outputs that equal the targets."""
    if all(table is not None and len(table) == len(tables[0]) for table in tables):
        target = np.concatenate(tables, 1)
        try:
            measured(name, metric, target, target)
        except RanvierError:
            raise
        except Exception as error:
            raise SettingError(
                f"the metric {name!r} fails on outputs and targets of shape {target.shape}: "
                f"{type(error).__name__}: {error}"
            ) from error


def _read_probes(
    network: Network, settings: Settings, given: object, taken: list[str]
) -> dict[str, Scoring]:
    if not isinstance(given, Mapping | None):
        raise checks.refuse("probes", "a dict such as {name: (node, inputs)}", given)
    probes = {}
    for name, probe in (given or {}).items():
        what = f"the probe {checks.shown(name)}"
        if not isinstance(name, str) or name in taken:
            raise SettingError(f"{what} needs another name: any text but {taken}")
        if not isinstance(probe, tuple | list) or len(probe) != 2:
            raise checks.refuse(what, "a pair of (node, inputs)", probe)
        ports = ports_of(network, probe[0], what)
        probes[name] = outputs_of(network, settings, probe[1], what, ports)
    return probes


def ports_of(network: Network, key: object, what: str) -> tuple[OutputPort, ...]:
    """The output ports that a port, a mechanism or a mechanism's name stands for."""
    try:
        node = data.member_for(network, key, "node")
    except DataError as error:
        raise DataError(f"in {what}, {error}") from None
    if not isinstance(node, Mechanism | OutputPort) or node.root not in network.lineage:
        raise DataError(
            f"{what} names {node!r}, but must name a mechanism in {network.root!r}, or one of "
            "its output ports"
        )
    return (node,) if isinstance(node, OutputPort) else tuple(node.output_ports)
