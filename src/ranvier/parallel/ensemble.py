"""One composition under many sets of weights, each a row of one array."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope, Slot, State, pickles
from ranvier.errors import CompositionError, DataError
from ranvier.graph.learning import LEARNED_TRIALS, RUN_TRIALS, SEED, Learner
from ranvier.graph.projections import weights_name
from ranvier.graph.weights import forget_updates
from ranvier.ir import ANY, Array, Kind, Node, Type
from ranvier.keywords import TRAINING_SET
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.policy import Policy
from ranvier.lowering.request import INPUT, LOSS, ORDER, RESULTS, Request
from ranvier.lowering.scoring import lower_score
from ranvier.memory import require_memory
from ranvier.parallel.local import Local
from ranvier.parallel.threads import pulse
from ranvier.schedules import Schedule
from ranvier.training import data, loaders
from ranvier.training.arguments import as_mode, read_settings
from ranvier.training.data import Dataset
from ranvier.training.executor import Executor
from ranvier.training.frames import remember_columns
from ranvier.training.plan import Plan
from ranvier.training.rates import check_rates
from ranvier.training.requests import request_for
from ranvier.training.runtime import runtime_of
from ranvier.training.schedule import factors_for
from ranvier.training.scorer import score_request
from ranvier.training.settings import Settings
from ranvier.training.sources import Source
from ranvier.training.tracker import Tracker

_WEIGHTS, _OBSERVATIONS = "weights of members", "observations of members"
_KEPT_PLANS = 16


class Ensemble:
    """A copy of a composition, whose learnable matrices lie end to end in a vector, row by row.

    Every member starts from the context's state, its noise included, and none changes it.
    """

    def __init__(self, net: Learner, context: ContextKey = None) -> None:
        runtime_of(net).network.check()
        self.net, context = copy.deepcopy((net, context))
        self.state = self.net.state_in(context, create=True)
        self.runtime = runtime_of(self.net)
        network = self.runtime.network
        forget_updates(self.state, network.lineage)  # They were made for other weights.
        self.projections = list(network.trainers) or [p for p in network.projections if p.learnable]
        if not self.projections:
            raise CompositionError(f"{net!r} has no learnable projection, so no weights to vary")
        self.slots = [slot for projection in self.projections for slot in projection.weight_slots]
        self.names = [weights_name(network.path_name(slot.owner), slot) for slot in self.slots]
        self.shapes = [slot.owner.type_of(slot).shape for slot in self.slots]
        self.size = sum(map(math.prod, self.shapes))
        self.dtype: str = self.net.dtype
        self._plans: Local[Plan] = Local(_KEPT_PLANS)
        self._policy: Local[Policy] = Local()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_policy": Local(), **state})
        if "slots" not in state:
            pickles.upgrade(self)

    @property
    def policy(self) -> Policy:
        """One trial of a member."""
        return self._policy.get(lambda: Policy(self.runtime.network))

    def vector(self, seed: int | None = None) -> Array:
        """The composition's weights or, for a seed, those that it would start from with it."""
        state = self.state
        if seed is not None:
            state = State(state.execution_id, self.net)
            state.write(Slot(self.net, SEED), np.asarray(checks.seed("seed", seed)))
        return np.concatenate([state.read(slot).ravel() for slot in self.slots], dtype=self.dtype)

    def member(self, vector: object) -> Any:
        """A new composition with these weights."""
        (row,) = self.rows(checks.real_array("the weights of a member", vector)[None])
        net, state, slots = copy.deepcopy((self.net, self.state, self.slots))
        for slot, weights in zip(slots, self.matrices(row).values(), strict=True):
            state.write(slot, weights.copy())
        runtime_of(net).adopt(state)
        return net

    def state_after(self, trials: int) -> State:
        """The state that members start from, with the noise that comes so many trials later."""
        if not trials:
            return self.state
        state = State(self.state.execution_id, self.net)
        state.values = dict(self.state.values)
        for counter in (Slot(self.net, RUN_TRIALS), Slot(self.net, LEARNED_TRIALS)):
            state.values[counter] = np.asarray(self.state.read(counter) + trials)
        return state

    def on(
        self, inputs: object, targets: object = None, execution_mode: object = None
    ) -> "Problem":
        """The ensemble with some data, in the formats that ``run`` and ``learn`` take."""
        inputs = loaders.fixed(inputs, "members share one data set")
        has_targets = targets is not None or (data.is_packed(inputs) and "targets" in inputs)
        dataset = data.parse(self.runtime.network, inputs, targets, is_learning=has_targets)
        remember_columns(self.net, dataset.names, learns=has_targets)
        return Problem(self, dataset, has_targets, execution_mode)

    def respond(
        self, weights: object, observations: object, execution_mode: object = None
    ) -> Array:
        """Each member's outputs for inputs of its own, as (members, [patterns,] width)."""
        rows, ports = self.rows(weights), self.runtime.network.input_ports
        seen = self._observed(observations, len(rows))
        edges = np.cumsum([port.width for port in ports])
        tables = np.split(seen.reshape(-1, edges[-1]), edges[:-1], axis=1)
        given = {Slot(port, INPUT): table for port, table in zip(ports, tables, strict=True)}
        order = np.arange(len(tables[0])).reshape(len(rows), -1)
        dataset = Dataset(given, order.shape[1])
        found = self.evaluate(dataset, RESULTS, execution_mode, rows, order)
        return found if seen.ndim == 3 else found[:, 0]

    def advance(
        self, weights: object, observations: object, states: Sequence[Array] | None
    ) -> tuple[Array, list[Array]]:
        """As ``respond``, from the states that an earlier call gave. Gives the next ones too."""
        rows, policy, results = self.rows(weights), self.policy, Slot(self.net, RESULTS)
        seen = self._observed(observations, len(rows))
        plan = self.plan(Request(), None, Policy, self._lower_advance)
        states = self._first_states(len(rows)) if states is None else states
        kept = {slot: array.copy() for slot, array in zip(policy.carried, states, strict=True)}
        trials = seen.reshape(len(rows), -1, policy.inputs)
        found = np.empty((*trials.shape[:2], policy.outputs), self.dtype)
        for trial in range(trials.shape[1]):
            given = {
                Slot(self.net, _WEIGHTS): rows,
                Slot(self.net, _OBSERVATIONS): trials[:, trial],
            }
            start = 0
            while start < len(rows):
                part = slice(start, start + plan.slice_steps)
                own = {slot: array[part] for slot, array in (given | kept).items()}
                records = plan.execute(self.state, own, len(rows[part])).records
                for slot, array in (kept | {results: found[:, trial]}).items():
                    array[part] = records[slot]
                start = part.stop
        return found if seen.ndim == 3 else found[:, 0], [*kept.values()]

    def restarted(self, states: Sequence[Array], members: Array) -> list[Array]:
        """States in which some members start again. Their noise goes on."""
        kept = dict(zip(self.policy.carried, map(np.copy, states), strict=True))
        for (slot, array), first in zip(kept.items(), self._first_states(1), strict=True):
            if slot != self.policy.counter:
                array[members] = first
        return [*kept.values()]

    def _first_states(self, count: int) -> list[Array]:
        return [
            np.full((count, *of.shape), self.state.read(slot), of.kind.dtype(self.dtype))
            for slot, of in self.policy.carried.items()
        ]

    def _observed(self, observations: object, count: int) -> Array:
        seen = checks.real_array("observations", observations, self.dtype, DataError)
        width = sum(port.width for port in self.runtime.network.input_ports)
        if seen.ndim not in (2, 3) or (len(seen), seen.shape[-1]) != (count, width):
            raise DataError(
                f"observations must have the shape ({count}, {width}) or "
                f"({count}, patterns, {width}), but have {seen.shape}"
            )
        return seen

    def _lower_advance(self) -> Lowered:
        """A scan over members, each of which takes one trial from its own state."""
        scope, policy = Scope(), self.policy
        types = {
            Slot(self.net, _WEIGHTS): Type((self.size,)),
            Slot(self.net, _OBSERVATIONS): Type((policy.inputs,)),
            **policy.carried,
        }

        def member(_: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            action, state, _failed = policy(scope, self.matrices(rows[0]), rows[1], rows[2:])
            return [], [action, *state]

        stacks = [scope.read(slot, Type((ANY, *of.shape), of.kind)) for slot, of in types.items()]
        slots = [Slot(self.net, RESULTS), *policy.carried]
        return close(scope, dict(zip(slots, ir.scan(member, [], stacks)[1], strict=True)))

    def rows(self, weights: object) -> Array:
        """Checked weights, as (members, size)."""
        rows = checks.real_array("the weights of members", weights, self.dtype)
        if rows.ndim != 2 or rows.shape[1] != self.size or not len(rows):
            raise checks.refuse("the weights of members", f"of shape (members, {self.size})", rows)
        return rows

    def matrices(self, row: Any) -> dict[Slot, Any]:
        """The matrices in one member's vector, which is an array or a node."""
        found, start = {}, 0
        for slot, shape in zip(self.slots, self.shapes, strict=True):
            found[slot] = row[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return found

    def plan(
        self, request: Request, mode: object, use: Hashable, make: Callable[[], Lowered | None]
    ) -> Plan:
        """A compiled program, which threads share."""
        runtime, chosen = self.runtime, as_mode(mode)
        return self._plans.get(
            lambda: Plan(runtime.network, request, chosen, runtime.device, make()),
            (request, chosen, use),
        )

    def evaluate(
        self,
        dataset: Dataset,
        name: str,
        mode: object,
        rows: Array,
        order: Array | None = None,
        generation: int = 0,
    ) -> Array:
        """Each member's ``LOSS`` or ``RESULTS``, on all patterns or on its own row of ``order``."""
        is_shared, record = order is None, Slot(self.net, name)
        request = score_request(self.runtime.network, dataset, Settings(), outputs=name == RESULTS)
        plan = self.plan(request, mode, is_shared, lambda: self._lower(request, record, is_shared))
        shape = (len(rows), *plan.lowered.program.outputs[-1].shape[1:])
        size = math.prod(shape) * rows.itemsize
        require_memory(f"the {name} of {len(rows)} members", size, "evaluate fewer at a time")
        found, start, given = np.empty(shape, self.dtype), 0, dict(dataset.tables)
        state = self.state_after(generation * dataset.size)
        while start < len(rows):
            pulse(start / len(rows))
            part = slice(start, start + plan.slice_steps)
            given[Slot(self.net, _WEIGHTS)] = rows[part]
            given |= {} if order is None else {plan.order: order[part]}
            found[part] = plan.execute(state, given, len(rows[part])).records[record]
            start = part.stop
        return found

    def _lower(self, request: Request, record: Slot, is_shared: bool) -> Lowered:
        """A scan over members. Within one, patterns go through matrix products side by side."""
        score = lower_score(self.runtime.network, request)
        scope, order = Scope(), Slot(self.net, ORDER)

        def member(_: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            known = self.matrices(rows[0])
            known[order] = ir.constant(np.arange(request.scored)) if is_shared else rows[1]
            return [], [score.inlined(scope, known)[record]]

        sequences = [scope.read(Slot(self.net, _WEIGHTS), Type((ANY, self.size)))]
        if not is_shared:
            sequences.append(scope.read(order, Type((ANY, request.scored), Kind.INT)))
        return close(scope, {record: ir.scan(member, [], sequences)[1][0]})


class Problem:
    """An ensemble and its data. A row's result does not depend on the other rows of a call."""

    def __init__(
        self, ensemble: Ensemble, dataset: Dataset, has_targets: bool, execution_mode: object
    ) -> None:
        self.ensemble, self.dataset, self.has_targets = ensemble, dataset, has_targets
        self._mode = as_mode(execution_mode)

    def outputs(self, weights: object) -> Array:
        """What the output ports send, end to end, as (members, patterns, width)."""
        return self.ensemble.evaluate(
            self.dataset, RESULTS, self._mode, self.ensemble.rows(weights)
        )

    def losses(self, weights: object, generation: int = 0) -> Array:
        """Each member's loss over all patterns as one minibatch, under a generation's noise."""
        self._require_targets()
        rows = self.ensemble.rows(weights)
        return self.ensemble.evaluate(self.dataset, LOSS, self._mode, rows, generation=generation)

    def descend(
        self,
        weights: object,
        steps: int,
        learning_rate: object = None,
        minibatch_size: int | None = None,
        start: int = 0,
        schedule: str | Schedule | None = None,
        max_grad_norm: float | None = None,
        sequences_per_minibatch: int | None = None,
        bounds: tuple[Array, Array] | None = None,
    ) -> Array:
        """The weights after some steps of the composition's optimizer, from minibatch ``start`` on.

        A minibatch is all patterns by default. A member that fails keeps the weights of its last
        whole step. Each step's weights are clipped to the ``bounds``, which are two rows. The other
        options are those of ``learn``.
        """
        self._require_targets()
        ensemble, dataset, runtime = self.ensemble, self.dataset, self.ensemble.runtime
        found, first = ensemble.rows(weights).copy(), checks.count("start", start, 0)
        is_whole = minibatch_size is None and sequences_per_minibatch is None
        arguments = {
            "minibatch_size": TRAINING_SET if is_whole else minibatch_size,
            "sequences_per_minibatch": sequences_per_minibatch,
            "schedule": schedule,
            "max_grad_norm": max_grad_norm,
            "optimizations_per_minibatch": 1,
            "learning_rate": learning_rate,
            "retain_torch_losses": None,
        }
        settings = read_settings(runtime, arguments, learns=True)
        check_rates(runtime.network, settings.rates)
        sampler = Source(dataset, dataset.size, dataset.size).sampler(settings, 0)
        request, given = request_for(runtime.network, settings, dataset, sampler)
        request = request._replace(records=frozenset(), is_uneven=False)
        plan = ensemble.plan(request, self._mode, None, lambda: None)
        factors = factors_for(settings, checks.count("steps", steps))
        state = ensemble.state_after(first * dataset.size)
        for position, row in enumerate(found):
            tracker = Tracker(settings)
            tracker.factors = factors
            tracker.begin(range(first, first + steps), sampler.epoch_steps)
            values = {**given, **dataset.tables, **ensemble.matrices(row)}
            executor = Executor(plan, state, values, [sampler], tracker)
            for count in [steps] if bounds is None else [1] * steps:
                for _ in executor.slices(count):
                    pulse((position + tracker.steps / steps) / len(found))
                row[:] = np.concatenate([executor.values[slot].ravel() for slot in ensemble.slots])
                if bounds is not None:
                    np.clip(row, *bounds, out=row)
                    executor.values = {**executor.values, **ensemble.matrices(row.copy())}
        return found

    def _require_targets(self) -> None:
        if not self.has_targets:
            raise DataError(f"a loss of {self.ensemble.net!r} needs targets; give them with inputs")
