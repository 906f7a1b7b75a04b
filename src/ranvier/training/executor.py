"""The one loop. It gives a back end a slice of steps at a time, for any number of lanes.

A program is pure, so a slice in which something happens is thrown away and taken again in pieces.
Every lane therefore ends at the edge of a slice, and no back end needs a way to stop.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.component import Slot, State
from ranvier.graph.learning import REPEAT
from ranvier.ir import Array
from ranvier.training.faults import Fault, Status, find_faults
from ranvier.training.losses import loss_table
from ranvier.training.plan import Outcome, Plan
from ranvier.training.sampler import Sampler
from ranvier.training.tracker import Tracker


class Slice(NamedTuple):
    """Sound steps that a back end took in one go."""

    plan: Plan
    given: dict[Slot, Array]
    """What they started from, in place of the state's own arrays."""
    outcome: Outcome
    is_exact: bool = False
    means: Array | None = None
    """The mean loss of each epoch that ends within them, if the tracker works those out."""


class Executor:
    """Takes the steps that a tracker follows. It changes no state: that is up to its caller.

    ``values`` stand in for the state's arrays, and take over what each slice writes. There is one
    sampler for all lanes, or one for each. With ``exact``, no subnormal result is rounded to zero.
    Conditions see the trials of each epoch numbered from ``first_trial``.
    """

    def __init__(
        self,
        plan: Plan,
        state: State,
        values: dict[Slot, Array],
        samplers: Sequence[Sampler],
        tracker: Tracker,
        *,
        exact: bool = False,
        first_trial: int = 0,
    ) -> None:
        self.plan, self.state, self.values = plan, state, values
        self.samplers, self.tracker, self._first_trial = samplers, tracker, first_trial
        self.cuts: list[int] = []
        """The steps before which a slice must end."""
        self._exact_until = tracker.stop if exact or not plan.flushes else 0

    def slices(self, most: int | None = None) -> Iterator[Slice]:
        """Take all the steps that are left, or no more than so many."""
        tracker = self.tracker
        stop = tracker.stop if most is None else min(tracker.stop, tracker.position + most)
        while tracker.live and (start := tracker.position) < stop:
            if self.cuts:
                self.cuts = [cut for cut in self.cuts if cut > start]
            count = min(start + self.plan.slice_steps, stop, *self.cuts) - start
            if (taken := self._take(start, count)) is not None:
                yield taken

    def _take(self, start: int, count: int) -> Slice | None:
        """Some steps, or None if they must be taken again or no lane is left."""
        plan, tracker, is_exact = self.plan, self.tracker, start < self._exact_until
        given, live = self.values | self._inputs(start, count), tracker.live
        outcome = plan.execute(self.state, given, count, exact=is_exact)
        if faults := find_faults(plan, outcome, live):
            if count > 1 or not is_exact:
                # The logarithm of a subnormal number, say, is finite only if that is kept.
                self._exact_until = max(self._exact_until, start + count)
                self.cuts += [start + cut for cut in _cuts(faults.values(), count)]
                return None
            for lane, fault in faults.items():
                tracker.end([lane], fault.status, self.values, fault)
            self._replace_ended()
            return None
        table = loss_table(plan, outcome) if plan.request.trains else None
        review = tracker.review(table)
        if review and min(review.stops.values(), default=count) < count:
            self.cuts += [start + steps for steps in review.stops.values()]
            return None
        tracker.advance(count, table)
        self.values = {**self.values, **plan.lanes.carried(outcome.writes)}
        if review:
            tracker.patience = review.patience
            if review.stops:
                tracker.end([*review.stops], Status.STOPPED, self.values)
                self._replace_ended()
        return Slice(plan, given, outcome, is_exact, review and review.means)

    def _inputs(self, start: int, count: int) -> dict[Slot, Array]:
        """The slots that have a row for each step."""
        plan, sampler = self.plan, self.samplers[0]
        orders = [each.order(start, count) for each in self.samplers]
        inputs = {plan.order: plan.lanes.joined(plan.order, orders)}
        for slot in plan.per_step:
            steps = np.arange(start, start + count)
            if slot.name == REPEAT:
                inputs[slot] = steps % sampler.repeats
            else:
                inputs[slot] = self._first_trial + sampler.trials_before(steps)
        return inputs

    def _replace_ended(self) -> None:
        """Let lanes that have ended repeat one that has not, so that they cause no more faults."""
        if not (live := self.tracker.live):
            return
        sources = np.full(self.plan.lanes.width, live[0])
        sources[live] = live
        varying = self.plan.lanes.varying.intersection(self.values)
        self.values = self.values | {slot: self.values[slot][..., sources] for slot in varying}
        if len(self.samplers) > 1:
            self.samplers = [self.samplers[source] for source in sources]


def _cuts(faults: Iterable[Fault], count: int) -> set[int]:
    """Where to cut a slice so that each fault comes to lie in a step of its own."""
    cuts = {count}
    for _, step, _ in faults:
        # A loss that is not finite mostly follows a step that spoiled the weights.
        cuts |= {count // 2} if step is None else {step - 1, step, step + 1}
    return cuts
