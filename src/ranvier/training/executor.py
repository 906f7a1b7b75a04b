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
from ranvier.lowering.request import OF_SCHEDULE
from ranvier.training.faults import Fault, Status, find_faults
from ranvier.training.losses import loss_table
from ranvier.training.plan import Outcome, Plan
from ranvier.training.sampler import Sampler
from ranvier.training.scorer import Checker, Scores
from ranvier.training.tracker import Tracker

# From this many checks on, counted over the lanes, they are worth a loop of their own.
_FEWEST_NESTED = 256

_NO_SCORES = Scores({}, [])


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
    Conditions see the trials of each epoch numbered from ``first_trial``. The ``checker`` makes
    the checks that the tracker finds due. With ``is_brief``, the steps are too few to be worth a
    search of the inputs for their active units.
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
        checker: Checker | None = None,
        is_brief: bool = False,
    ) -> None:
        sparse = {} if is_brief else plan.sparse_tables(values)
        self.plan, self.state, self.values = plan, state, values | sparse if sparse else values
        self.samplers, self.tracker, self._first_trial = samplers, tracker, first_trial
        self.checker = checker
        self.cuts: list[int] = []
        """The steps before which a slice must end."""
        self._exact_until = tracker.stop if exact or not (plan.flushes or sparse) else 0

    def slices(self, most: int | None = None) -> Iterator[Slice]:
        """Take all the steps that are left, or no more than so many."""
        tracker = self.tracker
        stop = tracker.stop if most is None else min(tracker.stop, tracker.position + most)
        nests = self.checker is not None and self._nests(stop)
        while tracker.live and (start := tracker.position) < stop:
            if self.cuts:
                self.cuts = [cut for cut in self.cuts if cut > start]
            room, interval = min([stop, *self.cuts]) - start, 0
            count = min(room, self.plan.slice_steps)
            if self.checker is not None:
                due, length = tracker.next_check()
                if nests and due == length <= room:
                    checks = min(max(1, count // length), self.plan.most_snapshots)
                    count, interval = checks * length, length
                else:
                    count = min(count, due)
            if (taken := self._take(start, count, interval)) is not None:
                yield taken

    def _nests(self, stop: int) -> bool:
        """Whether a slice should hold several checks. Otherwise each check ends one."""
        _, length = self.tracker.next_check()
        checks = (stop - self.tracker.position) // length
        return checks * self.plan.lanes.width >= _FEWEST_NESTED and self.plan.can_nest(length)

    def _take(self, start: int, count: int, interval: int) -> Slice | None:
        """Some steps, or None if they must be taken again or no lane is left."""
        plan, tracker, is_exact = self.plan, self.tracker, start < self._exact_until
        given, live = self.values | self._inputs(start, count), tracker.live
        outcome = plan.execute(self.state, given, count, exact=is_exact, interval=interval)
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
        scores, snapshots = _NO_SCORES, outcome.snapshots
        if self.checker is not None and (interval or count == tracker.next_check()[0]):
            snapshots = snapshots or {slot: outcome.writes[slot][None] for slot in plan.snapshots}
            scores = self.checker(self.state, self.values, plan.lanes.carried(snapshots))
        review = tracker.review(table, scores.curves)
        endless = _endless(plan, scores, live, interval or count) if scores.overruns else {}
        if review or endless:
            ends = [*(review.stops.values() if review else ()), *(f.step for f in endless.values())]
            if early := [start + steps for steps in ends if steps and steps < count]:
                self.cuts += early
                return None
        tracker.advance(count, table, scores.curves)
        self.values = {**self.values, **plan.lanes.carried(outcome.writes)}
        if review:
            tracker.patience = review.patience
            if tracker.best and len(review.watched):
                weights = {s: plan.lanes.spread(s, snapshots[s]) for s in plan.matrices}
                tracker.best.update(review.watched, weights, live)
        if endless or (review and review.stops):
            for lane, fault in endless.items():
                tracker.end([lane], fault.status, self.values, fault)
            if stopped := [lane for lane in tracker.live if review and lane in review.stops]:
                tracker.end(stopped, Status.STOPPED, self.values)
            self._replace_ended()
        return Slice(plan, given, outcome, is_exact, review and review.means)

    def _inputs(self, start: int, count: int) -> dict[Slot, Array]:
        """The slots that have a row for each step."""
        plan, sampler = self.plan, self.samplers[0]
        orders = [each.order(start, count) for each in self.samplers]
        inputs = {plan.order: plan.lanes.joined(plan.order, orders)}
        for slot in plan.per_step:
            if slot.name in OF_SCHEDULE and (factors := self.tracker.factors):
                inputs[slot] = factors.column(slot.name, self.tracker.steps, count)
            elif slot.name == REPEAT:
                inputs[slot] = np.arange(start, start + count) % sampler.repeats
            else:
                before = sampler.trials_before(np.arange(start, start + count))
                inputs[slot] = self._first_trial + before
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


def _endless(plan: Plan, scores: Scores, lanes: Iterable[int], interval: int) -> dict[int, Fault]:
    """The lanes in which a check met an endless trial, with the steps up to the first such."""
    numbers, faults = np.max(scores.overruns, 0), {}
    for lane in lanes:
        for check in np.flatnonzero(numbers[:, lane])[:1].tolist():
            node = plan.network.runners[numbers[check, lane] - 1]
            faults[lane] = Fault(Status.ENDLESS, (check + 1) * interval, node)
    return faults


def _cuts(faults: Iterable[Fault], count: int) -> set[int]:
    """Where to cut a slice so that each fault comes to lie in a step of its own."""
    cuts = {count}
    for _, step, _ in faults:
        # A loss that is not finite mostly follows a step that spoiled the weights.
        cuts |= {count // 2} if step is None else {step - 1, step, step + 1}
    return cuts
