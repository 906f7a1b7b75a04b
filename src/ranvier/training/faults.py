"""What can go wrong in a step, and how that is found in what some steps gave."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ranvier.checks import is_finite
from ranvier.component import Component
from ranvier.errors import DivergenceError
from ranvier.lowering.network import endless
from ranvier.training.plan import Outcome, Plan


class Status(IntEnum):
    """How a lane's steps ended."""

    FINISHED = 0
    STOPPED = 1
    """Its patience ran out."""
    DIVERGED = 2
    """Its loss or a weight stopped being finite."""
    ENDLESS = 3
    """A trial did not end within the scheduler's limit."""


class Fault(NamedTuple):
    """The first thing that went wrong in a lane."""

    status: Status
    step: int | None
    """Counted within the slice. Weights are seen only at its end, so for them it is not known."""
    culprit: Any = None
    """The composition whose trial did not end, the projection that diverged, or words for that."""

    def error(self, root: Component, steps: int) -> Exception:
        """What a single network raises, after so many sound steps."""
        if self.status is Status.ENDLESS:
            return endless(self.culprit)
        cause = self.culprit or "the loss"
        cause = cause if isinstance(cause, str) else f"the matrix of {cause!r}"
        return DivergenceError(
            f"{cause} stopped being finite at step {steps + 1} of training {root!r}; the "
            "weights are those from before that step. Lower the learning rate, or scale the data",
            steps + 1,
        )


def find_faults(plan: Plan, outcome: Outcome, lanes: Iterable[int]) -> dict[int, Fault]:
    """The fault in each of some lanes that has one."""
    writes, records, _ = outcome
    losses, overrun = records.get(plan.loss), records.get(plan.overrun)
    if (
        (losses is None or is_finite(losses))
        and (overrun is None or not overrun.any())
        and all(map(is_finite, map(writes.__getitem__, plan.matrices)))
    ):
        return {}
    return {lane: fault for lane in lanes if (fault := _first_fault(plan, outcome, lane))}


def require_ended(plan: Plan, outcome: Outcome) -> None:
    """Raise if a trial of a single network did not end."""
    if (overrun := outcome.records.get(plan.overrun)) is not None and overrun.any():
        raise endless(plan.network.runners[overrun[overrun != 0][0] - 1])


def _first_fault(plan: Plan, outcome: Outcome, lane: int) -> Fault | None:
    (writes, records, _), spread, found = outcome, plan.lanes.spread, []
    if plan.overrun in records:
        numbers = spread(plan.overrun, records[plan.overrun])[..., lane]
        for step, trial in np.argwhere(numbers)[:1].tolist():
            found.append(
                Fault(Status.ENDLESS, step, plan.network.runners[numbers[step, trial] - 1])
            )
    if plan.loss in records:
        is_sound = np.isfinite(spread(plan.loss, records[plan.loss])[:, lane])
        cause = "the loss or the norm of its gradient" if plan.request.clips_gradients else None
        found += [] if is_sound.all() else [Fault(Status.DIVERGED, int(is_sound.argmin()), cause)]
    if found:
        return min(found, key=lambda fault: fault.step or 0)
    for slot in plan.matrices:
        if not is_finite(spread(slot, writes[slot])[..., lane]):
            return Fault(Status.DIVERGED, None, slot.owner)
    return None
