"""The contexts of an old composition. They change as those of a version 1 checkpoint do."""

from collections.abc import Iterable
from typing import Any

from ranvier.component import Slot, State
from ranvier.component.rows import Rows
from ranvier.graph.learning import Learner
from ranvier.graph.weights import OPTIMIZER, STEP, optimizer_slots
from ranvier.lowering.network import Network
from ranvier.storage.migration import keep_draws
from ranvier.training.history import Epoch, Fingerprint, History, Retained
from ranvier.training.runtime import runtime_of


class _Unfilled(State):
    """A context that was pickled ahead of its composition, and so is filled after it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__class__ = State  # type: ignore[assignment]
        upgrade_contexts(state["origin"])


def upgrade_contexts(graph: Learner) -> None:
    """Upgrade the contexts of a composition whose members are up to date."""
    runtime = runtime_of(graph)
    states = [runtime.default_state, *runtime.states.values()]
    for state in (state for state in states if not vars(state)):
        state.__class__ = _Unfilled
        return
    for state in (state for state in states if state.values or state.histories):
        upgrade_state(runtime.network, state)
    if any(state.histories for state in states):
        _forget_nested_draws(runtime.network)
        keep_draws(graph)


def upgrade_state(network: Network, state: State) -> None:
    """Give optimizers' state to its rules, and each history today's record of epochs."""
    slots = renamed(network, state.values)
    state.values = {slots[slot]: state.values[slot] for slot in slots}
    for history in state.histories.values():
        if isinstance(history, History) and "cursor" in vars(history):
            _upgrade_history(history)


def renamed(network: Network, slots: Iterable[Slot]) -> dict[Slot, Slot]:
    """Today's address for each slot. State that no rule keeps any longer has none."""
    found: dict[Slot, Slot] = {}
    held: dict[Any, dict[str, Slot]] = {}
    for slot in slots:
        if slot.name == "updates" and slot.item < 0:
            held.setdefault(slot.owner, {})[STEP] = slot
        elif slot.name.startswith(OPTIMIZER) and " by formula " not in slot.name:
            held.setdefault(slot.owner, {})[slot.name.removeprefix(OPTIMIZER)] = slot
        else:
            found[slot] = slot
    for projection in held.keys() & network.lineage.keys():
        left, rules = held[projection], projection.rules_under(network.lineage[projection])
        wanted = [optimizer_slots(projection.slot, rule) for rule in rules.values()]
        for kept in sorted(wanted, key=len, reverse=True):
            if left.keys() >= kept.keys():
                found |= {left.pop(name): slot for name, slot in kept.items()}
    return found


def _forget_nested_draws(network: Network) -> None:
    """Nested compositions were unpickled first, but the outermost one must draw first."""
    for runtime in map(runtime_of, network.graphs[1:]):
        runtime._derived = None
        for state in runtime.all_states():
            for slot in [*state.values]:
                if slot.name.startswith("drawn "):
                    del state.values[slot]


def _upgrade_history(history: History) -> None:
    old = vars(history)
    cursor, losses = old.pop("cursor"), old.pop("epoch_losses").array().reshape(-1, 1, 1)
    old.update(vars(History()) | old)
    history.samples, history.targets = Retained(*old["samples"]), Retained(*old["targets"])
    if len(losses):
        history.latest = Epoch(history.epochs, len(losses), Rows(losses), history.last_epoch)
    if history.latest is not None and cursor is not None:
        data = Fingerprint(tuple(map(int, cursor.pace)), cursor.data)
        taken = Rows(losses[: cursor.step].copy())
        history.unfinished = (history.latest._replace(steps=len(taken), losses=taken, data=data),)
