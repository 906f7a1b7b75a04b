"""Which learning rate each projection gets."""

import math
from collections.abc import Mapping
from typing import TypeVar

from ranvier import checks
from ranvier.errors import AutodiffCompositionError
from ranvier.graph.learning import Rates, as_rates, is_open
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.keywords import DEFAULT_LEARNING_RATE
from ranvier.lowering.network import Network
from ranvier.updates import Rule

T = TypeVar("T")

LOCAL_RATE = 0.05
"""The rate of a local rule when nothing sets one, which is PsyNeuLink's for Hebbian learning."""


def call_rates(network: Network, given: object) -> Rates:
    """The rates that one call gives."""
    return {} if given is None else own_keys(network, as_rates("learning_rate", given))


def own_keys(network: Network, given: Mapping[object, T]) -> dict[object, T]:
    """A dict by projection, with a network's own in the place of those that it has copied."""
    return {network.own(k) if isinstance(k, MappingProjection) else k: v for k, v in given.items()}


def check_rates(network: Network, given: Mapping[object, Rate]) -> None:
    """Refuse a rate that would have no effect."""
    for graph in network.graphs:
        for key in graph.rates:
            if key != DEFAULT_LEARNING_RATE:
                _named(network, key)
    for key, rate in given.items():
        if key == DEFAULT_LEARNING_RATE:
            continue
        if network.trainers.keys().isdisjoint(_named(network, key)) and rate is not False:
            raise AutodiffCompositionError(
                f"learning_rate names {key!r}, which does not learn; make it learnable, or drop "
                "the rate"
            )


def _named(network: Network, key: object) -> list[MappingProjection]:
    """The projections that a key of a dict of rates stands for."""
    meant = [p for p in network.projections if key in _keys(network, p)]
    if not meant:
        hint = checks.suggestion(key, (p.name for p in network.projections))
        raise AutodiffCompositionError(
            f"learning_rate names {key!r}, which is not a projection of {network.root!r}.{hint}"
        )
    return meant


def rate_of(
    network: Network, projection: MappingProjection, given: Mapping[object, Rate]
) -> float | bool:
    """The strongest rate that is set, from the call's entry for the projection to the default."""
    rule = network.rule_of(projection)
    own_rule = None if projection.learning_rule is None else rule
    rate = _particular(network, projection, given)
    if is_open(rate) and own_rule is not None and "learning_rate" not in own_rule.asks:
        return 0.0  # The rates for all projections are meant for the others.
    if is_open(rate):
        rate = _general(network, projection, given, own_rule, must_learn=rate is True)
    if rate is None:
        default = LOCAL_RATE if rule.is_local else network.trainers[projection].default_rate
        return default if rule.learning_rate is None else rule.learning_rate
    if rate is not False and "learning_rate" not in rule.asks:
        raise AutodiffCompositionError(
            f"{projection!r} is given a learning rate, but {rule!r} takes none; "
            "give the rule a learning_rate argument, or drop the rate"
        )
    return rate


def followers(
    network: Network, given: Mapping[object, Rate], key: object
) -> list[MappingProjection]:
    """The projections that would learn at a rate that a call gave under some key."""
    # NaN is no rate, so those that get it back are those that follow the key.
    marked = {**given, key: math.nan}
    return [p for p in network.trainers if math.isnan(rate_of(network, p, marked))]


def _keys(network: Network, projection: MappingProjection) -> list[object]:
    """What may stand for a projection in a dict of rates, the strongest first."""
    return [projection, projection.name, *network.groups_of(projection)]


def _entries(keys: list[object], rates: Mapping[object, Rate]) -> list[Rate]:
    return [rates[key] for key in keys if key in rates][:1]


def _particular(
    network: Network, projection: MappingProjection, given: Mapping[object, Rate]
) -> Rate:
    """The rate for this projection alone: in the call's dict, a composition's, or its own."""
    keys = _keys(network, projection)
    called = _entries(keys, given)
    if called and (not is_open(called[0]) or DEFAULT_LEARNING_RATE in given):
        return called[0]
    graphs = network.lineage[projection][::-1]
    listed = [rate for graph in graphs for rate in _entries(keys, graph.rates)]
    must_learn = any(rate is True for rate in called)
    # An entry with no number asks for the default, if any composition around was given one.
    has_default = any(DEFAULT_LEARNING_RATE in graph.rates for graph in graphs)
    own = None if called and has_default else projection.learning_rate
    for rate in (*listed, own):
        if rate is not None and not (must_learn and rate is False):
            return rate
    return True if must_learn else None


def _general(
    network: Network,
    projection: MappingProjection,
    given: Mapping[object, Rate],
    own_rule: Rule | None,
    *,
    must_learn: bool,
) -> Rate:
    """The rate of the call, the projection's own rule, its pathway, or a composition around it."""
    lineage = network.lineage[projection]
    rates = [given.get(DEFAULT_LEARNING_RATE), None if own_rule is None else own_rule.learning_rate]
    for graph in lineage:
        if projection in graph.pathway_rates:
            rates.append(graph.pathway_rates[projection])
    for graph in reversed(lineage):
        if DEFAULT_LEARNING_RATE in graph.rates:
            rates.append(graph.rates[DEFAULT_LEARNING_RATE])
    for rate in rates:
        if not (is_open(rate) or (must_learn and rate is False)):
            return rate
    return None
