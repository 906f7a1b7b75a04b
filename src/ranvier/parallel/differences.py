"""Find the inputs of a sweep's program in which its members differ."""

from collections.abc import Collection, Sequence

import numpy as np

from ranvier import checks
from ranvier.component import Slot, State
from ranvier.errors import SettingError
from ranvier.functions.effects import RandomEffect
from ranvier.graph.learning import SEED
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection
from ranvier.lowering.loop import PER_STEP
from ranvier.lowering.request import ORDER
from ranvier.parallel.members import Members
from ranvier.training.runtime import runtime_of


def differences(
    members: Members, reads: Sequence[Slot], given: Collection[Slot]
) -> list[set[Slot]]:
    """For each axis, the slots that it changes among those read. It must change some."""
    per_step = [Slot(members.net, name) for name in (ORDER, *PER_STEP)]
    kept = [slot for slot in reads if slot not in given and slot not in per_step]
    # Asking a state what it holds also takes over the arrays that were edited in place.
    empty = [slot for slot in kept if not members.state.holds(slot)]
    reset = [slot for slot in kept if slot.owner.root in members.settings.starts]
    found = []
    for axis in members.grid.axes:
        slots = set(axis.slots).intersection(reads)
        if axis.name == SEED:
            slots |= _drawn(members, empty)
        elif axis.is_parameter:
            if any(slot in given for slot in axis.slots):
                raise SettingError(f"{axis.name} is both swept and in runtime_params; drop one")
            slots |= started_by(axis.slots, [*empty, *reset])
        if not slots and axis.name != SEED:
            raise SettingError(
                f"sweeping {axis.name} would have no effect: training {members.net!r} never "
                "reads it"
            )
        if axis.name == SEED and axis.length > 1 and (fixed := _fixed_noise(members)):
            checks.warn(
                f"all seeds get the same noise from {fixed!r}, which has a seed of its own; for "
                "noise that follows the sweep, set its seed to None"
            )
        elif not slots and axis.length > 1:
            checks.warn(
                f"the seeds change nothing, because {members.net!r} has no noise, no shuffling "
                "and no random weights still to be drawn; give a matrix such as XavierMatrix(), "
                "or a context= that has not run"
            )
        elif axis.name == SEED and axis.length > 1 and (kept_start := _kept_start(members)):
            checks.warn(
                f"all seeds start from the same weights in {kept_start!r}, which were drawn when "
                f"{members.net!r} was run; to draw them for each seed, give a new context="
            )
        found.append(slots)
    return found


def _fixed_noise(members: Members) -> RandomEffect | None:
    """A device effect that draws the same numbers whatever the composition's seed is."""
    network = runtime_of(members.net).network
    parts = (
        f for member in (*network.mechanisms, *network.projections) for f in member.functions()
    )
    effects = (part for part in parts if isinstance(part, RandomEffect) and part.enabled)
    return next((e for e in effects if e.seed is not None and e.base_seed is None), None)


def _kept_start(members: Members) -> MappingProjection | None:
    """A projection that has yet to learn, whose random start an earlier run has fixed."""
    values, runtime = members.state.values, runtime_of(members.net)
    if runtime.history(members.state).latest is not None:
        return None
    fixed = (p for p in runtime.network.trainers if p.slot.drawn in values and p.slot not in values)
    return next(fixed, None)


def _drawn(members: Members, empty: list[Slot]) -> set[Slot]:
    """The slots whose starting values follow the seed, and the order if that is shuffled."""
    net, base = members.net, members.state
    one, other = State(base.execution_id, net), State(base.execution_id, net)
    for seed, state in enumerate((one, other)):
        state.values = base.values | {Slot(net, SEED): np.asarray(seed)}
    drawn = {slot for slot in empty if not np.array_equal(one.read(slot), other.read(slot))}
    return drawn | {Slot(net, ORDER)} if members.settings.shuffles else drawn


def started_by(parameters: Collection[Slot], fresh: Collection[Slot]) -> set[Slot]:
    """Of some slots that hold nothing yet, those whose start may follow some parameters."""
    roots = {slot.owner.root for slot in parameters if isinstance(slot.owner.root, Mechanism)}
    return {s for s in fresh if s.owner.root in roots and s.name not in s.owner.specs}
