"""From a call's settings and data to what must be compiled, and the numbers that it is given."""

from collections.abc import Mapping

import numpy as np

from ranvier.component import Component, Slot
from ranvier.errors import AutodiffCompositionError, DataError, SettingError
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.lowering.request import (
    MASK,
    MAX_GRAD_NORM,
    RESULTS,
    REWARD,
    SAMPLES,
    TARGET,
    TARGETS,
    Request,
    rate_slot,
)
from ranvier.training.data import Dataset
from ranvier.training.rates import rate_of
from ranvier.training.sampler import Sampler
from ranvier.training.settings import Settings


def untrained_ports(network: Network, dataset: Dataset) -> frozenset[Component]:
    """The ports that would be trained, but have no targets in some data."""
    return frozenset(port for port in network.taught if Slot(port, TARGET) not in dataset.tables)


def run_request(settings: Settings, dataset: Dataset) -> Request:
    """The request for trials that learn nothing."""
    return Request(
        records=frozenset({RESULTS} if settings.scales.synch_results_with_torch else ()),
        ending=settings.ending,
        resets=settings.resets,
        overrides=settings.overrides,
        columns=dataset.columns,
        clamps=settings.clamps,
        defers=settings.defers,
    )


def request_for(
    network: Network, settings: Settings, dataset: Dataset, sampler: Sampler
) -> tuple[Request, Mapping[Slot, Array]]:
    """What to compile, and the rates and parameters that the call gives to it."""
    request = run_request(settings, dataset)
    if not settings.learns:
        return request, settings.given
    untrained = untrained_ports(network, dataset)
    has_loss = len(untrained) < len(network.objectives)
    validates = settings.checks and settings.checks.validation
    if settings.patience is not None and not (has_loss or validates):
        raise AutodiffCompositionError("patience watches the loss, so it needs targets")
    if settings.reward is not None or Slot(network.root, REWARD) in dataset.tables:
        rules = map(network.rule_of, network.trainers)
        if not any("reward" in rule.asks for rule in rules):
            raise DataError(f"no learning_rule in {network.root!r} asks for the rewards given")
    rates = {p: rate_of(network, p, settings.rates) for p in network.trainers}
    _require_effect(network, settings, rates, has_loss=has_loss)
    scales = settings.scales
    retained = {SAMPLES: scales.retain_torch_sample_values, TARGETS: scales.retain_torch_targets}
    request = request._replace(
        trains=True,
        is_learning=True,
        batch=sampler.batch,
        short_batch=sampler.short_batch,
        sequences=sampler.sequences,
        has_gaps=sampler.has_gaps,
        repeats=settings.repeats,
        occasional=settings.occasional,
        is_uneven=sampler.is_uneven or any(slot.name == MASK for slot in dataset.columns),
        is_scheduled=settings.schedule is not None,
        clips_gradients=settings.max_grad_norm is not None,
        records=request.records.union(name for name, scale in retained.items() if scale),
        frozen=frozenset(projection for projection, rate in rates.items() if rate is False),
        untrained=untrained,
        reward=settings.reward,
    )
    given = {**settings.given, **{rate_slot(p): np.asarray(r) for p, r in rates.items()}}
    if settings.max_grad_norm is not None:
        given[Slot(network.root, MAX_GRAD_NORM)] = np.asarray(settings.max_grad_norm)
    return request, given


def _require_effect(
    network: Network, settings: Settings, rates: Mapping[MappingProjection, Rate], *, has_loss: bool
) -> None:
    rules = [network.rule_of(projection) for projection, rate in rates.items() if rate is not False]
    is_followed = any(network.rule_of(projection).follows_schedule for projection in rates)
    has_rate = any("learning_rate" in rule.asks for rule in rules)
    if settings.schedule is not None and not (has_rate or is_followed):
        raise SettingError(
            f"a schedule has no effect on {network.root!r}, as nothing in it learns by a rule that "
            "takes a learning_rate"
        )
    descends = has_loss and not all(rule.is_local for rule in rules)
    if settings.max_grad_norm is not None and not descends:
        raise SettingError(
            f"max_grad_norm has no effect on {network.root!r}, as nothing in it learns by gradient"
        )
