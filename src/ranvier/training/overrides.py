"""What one call changes about mechanisms: their parameters, and when they are reset."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from ranvier import checks
from ranvier.component import Component, Slot
from ranvier.errors import CompositionError
from ranvier.graph.conditions import Always, Condition, Never, as_condition
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.roles import NodeRole
from ranvier.graph.runtime_params import is_signal, read_overrides
from ranvier.graph.scheduler import as_scheduler, trial_ending
from ranvier.graph.timing import Timing
from ranvier.ir import Array
from ranvier.lowering.clocks import own_resets
from ranvier.lowering.network import Network
from ranvier.lowering.request import RESET_TO, Reset, override_slot
from ranvier.training.settings import Arguments, Settings


@contextmanager
def restoring_parameters(
    network: Network, arguments: Arguments, *, always: bool = False
) -> Iterator[None]:
    """After a failure, or always, undo what ``runtime_params`` made inputs of the program."""
    mechanisms = by_mechanism(network, arguments, "runtime_params")
    before = {part: dict(part.declared) for m in mechanisms for part in _parts(m)}
    restores = True
    try:
        yield
        restores = always
    finally:
        for part, declared in before.items() if restores else ():
            if any(array is not declared.get(name) for name, array in part.declared.items()):
                part.declared = declared
                part._edited()


def _parts(mechanism: Mechanism) -> Iterator[Component]:
    yield from (mechanism, *mechanism.functions())
    ports: list[Any] = [*mechanism.input_ports, *mechanism.output_ports]
    for port in ports:
        yield from () if port.function is None else port.function.parts()


def read_timing(network: Network, arguments: Arguments) -> Timing | None:
    """The scheduler and the termination conditions that a call is given, if any."""
    timing = trial_ending("termination_processing", arguments.get("termination_processing"))
    scheduler = arguments.get("scheduler")
    if scheduler is None or scheduler is network.root.scheduler:
        return timing
    trial, run, *_ = timing or Timing()
    return as_scheduler(scheduler).serve(network.root)._replace(trial=trial, run=run)


def read_cycle_values(network: Network, arguments: Arguments) -> dict[Mechanism, list[Array]]:
    """The values that some mechanisms have before the first trial."""
    given = by_mechanism(network, arguments, "initialize_cycle_values")
    for node in given:
        graphs = network.lineage[node]
        held = zip(graphs, (*graphs[1:], node), strict=True)
        roles = {role for graph, member in held for role in graph.structure.roles.get(member, ())}
        if roles.isdisjoint((NodeRole.CYCLE, NodeRole.FEEDBACK_SENDER)):
            checks.warn(
                f"{node!r} is in no loop of {network.root!r}, so by default it runs before its "
                "value in initialize_cycle_values is read"
            )
    return {n: n.one_trial(f"the value of {n!r}", value, n.widths) for n, value in given.items()}


def with_parameters(settings: Settings, network: Network, arguments: Arguments) -> Settings:
    """Settings with the values of ``runtime_params``."""
    if not (by_node := by_mechanism(network, arguments, "runtime_params")):
        return settings
    given, overrides = dict(settings.given), list[tuple[Slot, Condition]]()
    for mechanism, values in by_node.items():
        for slot, value, condition in read_overrides(mechanism, values):
            if slot.owner.root not in network.lineage:
                continue  # A projection of another composition.
            if condition is None and not is_signal(slot) and slot not in dict(overrides):
                given[slot] = value
            else:
                given[override_slot(slot, len(overrides))] = value
                overrides.append((slot, condition or Always()))
    return settings._replace(given=given, overrides=tuple(overrides))


def with_resets(settings: Settings, network: Network, arguments: Arguments) -> Settings:
    """Settings with the resets that a call asks for.

    An entry in a dict of conditions outranks a mechanism's own, which outranks one for all. A value
    waits for the condition, and is applied before the first trial if there is none.
    """
    to, when = "reset_stateful_functions_to", "reset_stateful_functions_when"
    if arguments.get(to) is None and arguments.get(when) is None:
        return settings
    starts = reset_values(network, arguments.get(to))
    own: dict[Mechanism, Any] = own_resets(network)
    if isinstance(arguments.get(when), Condition):
        conditions = dict.fromkeys(network.mechanisms, arguments[when]) | own
    else:
        conditions = own | dict(by_mechanism(network, arguments, when))
    given, resets = dict(settings.given), []
    for node, spec in conditions.items():
        if _can_hold(condition := as_condition(when, spec)) or node in own:
            start = starts.pop(node, [])
            given |= {Slot(node, RESET_TO, item): array for item, array in enumerate(start)}
            resets.append(Reset(node, condition, bool(start)))
    return settings._replace(given=given, resets=tuple(resets), starts=starts)


def reset_values(network: Network, values: object) -> dict[Mechanism, list[Array]]:
    """Where some mechanisms are to start, checked."""
    name = "reset_stateful_functions_to"
    return {
        node: node.one_trial(f"the reset of {node!r}", value, node.start_widths())
        for node, value in by_mechanism(network, {name: values}, name).items()
    }


def _can_hold(condition: Condition | None) -> bool:
    return condition is not None and not isinstance(condition, Never)


def by_mechanism(network: Network, arguments: Arguments, name: str) -> Mapping[Mechanism, Any]:
    """An argument that is a dict by mechanism, with the network's own as its keys."""
    if (values := arguments.get(name)) is None:
        return {}
    if not isinstance(values, Mapping):
        raise checks.refuse(name, "a dict by mechanism", values)
    own = {network.own(k) if isinstance(k, Mechanism) else k: v for k, v in values.items()}
    for key in own:
        if not isinstance(key, Mechanism) or not network.root.holds(key):
            raise CompositionError(
                f"each key of {name} must be a mechanism in {network.root!r}, but one is {key!r}"
            )
    return cast(Mapping[Mechanism, Any], own)
