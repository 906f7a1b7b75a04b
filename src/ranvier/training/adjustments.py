"""Read ``clamp_input`` and ``execute_in_additional_optimizations``."""

from collections.abc import Mapping
from typing import Any

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Component
from ranvier.errors import CompositionError
from ranvier.graph.learning import Learner
from ranvier.graph.mechanisms import Mechanism
from ranvier.lowering.network import Network

ADDITIONAL = "execute_in_additional_optimizations"
CLAMPS = (kw.SOFT_CLAMP, kw.HARD_CLAMP, kw.PULSE_CLAMP, kw.NO_CLAMP)

Node = Mechanism | Learner
When = bool | str | range | tuple[int, ...] | None
"""The steps of a minibatch in which a node runs. Numbers count the additional ones, from 0."""


def read_clamps(network: Network, given: object) -> tuple[tuple[Mechanism, str], ...]:
    """The INPUT mechanisms that do not take their input as usual, each with its clamp."""
    if given is None or (isinstance(given, str) and given == kw.SOFT_CLAMP):
        return ()
    clamps = {}
    by_node = given if isinstance(given, Mapping) else {network.root: given}
    for node, clamp in _outermost_first(network, "clamp_input", by_node):
        if node not in network.inputs_by_key:
            raise CompositionError(
                f"clamp_input names {node!r}, which takes no inputs of {network.root!r}; "
                "name only INPUT nodes"
            )
        for port in network.inputs_by_key[node]:
            clamps[port.owner] = checks.one_of("clamp_input", clamp, CLAMPS)
    return tuple((node, clamp) for node, clamp in clamps.items() if clamp != kw.SOFT_CLAMP)


def as_additional(what: str, given: object) -> dict[Node, When] | None:
    """A dict of the steps in which some nodes run, with each range written out."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not all(isinstance(key, Node) for key in given):
        raise checks.refuse(what, "a dict by mechanism or composition", given)
    return {node: _as_when(f"the entry for {node!r} in {what}", x) for node, x in given.items()}


def _as_when(what: str, when: object) -> When:
    if isinstance(when, range | tuple | list):
        return tuple(checks.whole(what, step, 0) for step in when)
    chosen: When = checks.one_of(
        what, when, (None, True, False, kw.ALL, kw.EXCLUDE, kw.FIRST, kw.LAST)
    )
    return chosen


def read_occasional(
    network: Network, given: object, repeats: int
) -> tuple[tuple[Mechanism, tuple[int, ...]], ...]:
    """The mechanisms that run in only some steps of a minibatch, each with those steps.

    A call's dict replaces those of the constructors, of which the outermost has the last word.
    """
    declared = [getattr(graph, ADDITIONAL, None) for graph in reversed(network.graphs)]
    whens: dict[Mechanism, When] = {
        node: kw.LAST for node in network.mechanisms if node.exclude_from_gradient_calc == kw.LAST
    }
    for by_node in declared if given is None else [given]:
        checked = as_additional(ADDITIONAL, by_node) or {}
        for node, when in _outermost_first(network, ADDITIONAL, checked):
            whens |= dict.fromkeys(Learner.mechanisms_in(node), when)
    steps = {node: _steps(when, repeats) for node, when in whens.items()}
    return tuple((node, some) for node, some in steps.items() if len(some) < repeats)


def _steps(when: When, repeats: int) -> tuple[int, ...]:
    if isinstance(when, tuple):
        return tuple(step for step in range(repeats) if step == 0 or step - 1 in when)
    if when in (False, kw.EXCLUDE, kw.FIRST):
        return (0,)
    return (repeats - 1,) if when == kw.LAST else tuple(range(repeats))


def _outermost_first(
    network: Network, name: str, by_node: Mapping[Any, Any]
) -> list[tuple[Component, Any]]:
    """The entries of a dict, so that one for a nested node comes after that for its composition."""
    entries = [(network.own(k) if isinstance(k, Node) else k, x) for k, x in by_node.items()]
    for node, _ in entries:
        if not isinstance(node, Node) or node not in network.lineage:
            raise CompositionError(
                f"{name} names {checks.shown(node)}, which is no node of {network.root!r}"
            )
    return sorted(entries, key=lambda entry: len(network.lineage[entry[0]]))
