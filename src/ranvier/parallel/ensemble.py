"""One composition under many sets of weights, each a row of one array."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.component import Scope, Slot, State
from ranvier.errors import CompositionError, DataError
from ranvier.graph.learning import SEED
from ranvier.graph.projections import forget_updates
from ranvier.ir import ANY, Array, Kind, Node, Type
from ranvier.keywords import TRAINING_SET
from ranvier.lowering.loop import lower
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.request import INPUT, LOSS, ORDER, OVERRUN, RESULTS, Request
from ranvier.lowering.step import Steps
from ranvier.parallel.local import Local
from ranvier.parallel.memory import require_memory
from ranvier.parallel.threads import pulse
from ranvier.training import data
from ranvier.training.courses import Course
from ranvier.training.data import Dataset
from ranvier.training.options import as_mode, read_options
from ranvier.training.plan import Plan
from ranvier.training.rates import call_rates, check_rates
from ranvier.training.regime import Regime
from ranvier.training.retention import Scales
from ranvier.training.runner import Runner

_WEIGHTS = "weights of members"
_KEPT_PLANS = 16


class Ensemble:
    """A copy of a composition, whose learnable matrices lie end to end in a vector, row by row.

    Every member starts from the context's state, its noise included, and none changes it.
    """

    def __init__(self, net: Runner, context: object = None) -> None:
        net.network.check()
        self.net, context = copy.deepcopy((net, context))
        self.state = self.net.state_in(context, create=True)
        network = self.net.network
        forget_updates(self.state, network.lineage)  # They were made for other weights.
        self.projections = list(network.trainers) or [p for p in network.projections if p.learnable]
        if not self.projections:
            raise CompositionError(f"{net!r} has no learnable projection, so no weights to vary")
        self.names = [network.path_name(projection) for projection in self.projections]
        self.shapes = [projection.shape for projection in self.projections]
        self.size = sum(map(math.prod, self.shapes))
        self.dtype: str = self.net.dtype
        self._plans: Local[Plan] = Local(_KEPT_PLANS)

    def vector(self, seed: int | None = None) -> Array:
        """The composition's weights or, for a seed, those that it would start from with it."""
        state = self.state
        if seed is not None:
            state = State(state.execution_id, self.net)
            state.write(Slot(self.net, SEED), np.asarray(checks.seed("seed", seed)))
        return np.concatenate(
            [state.read(p.slot).ravel() for p in self.projections], dtype=self.dtype
        )

    def member(self, vector: object) -> Any:
        """A new composition with these weights."""
        (row,) = self.rows(checks.real_array("the weights of a member", vector)[None])
        net, state, projections = copy.deepcopy((self.net, self.state, self.projections))
        for projection, matrix in zip(projections, self.matrices(row).values(), strict=True):
            state.write(projection.slot, matrix.copy())
        net.adopt(state)
        return net

    def on(
        self, inputs: object, targets: object = None, execution_mode: object = None
    ) -> "Problem":
        """The ensemble with some data, in the formats that ``run`` and ``learn`` take."""
        if callable(inputs) or data.as_stream(inputs):
            raise DataError("members share one data set, so it cannot be a function or a generator")
        network = self.net.network
        has_targets = targets is not None or (data.is_packed(inputs) and "targets" in inputs)  # type: ignore[operator]
        dataset = data.parse(network, inputs, targets, is_learning=has_targets)
        return Problem(self, dataset, has_targets, execution_mode)

    def respond(
        self, weights: object, observations: object, execution_mode: object = None
    ) -> Array:
        """Each member's outputs for inputs of its own, as (members, [patterns,] width)."""
        rows, ports = self.rows(weights), self.net.network.input_ports
        seen = checks.real_array("observations", observations, self.dtype, DataError)
        edges = np.cumsum([port.width for port in ports])
        if seen.ndim not in (2, 3) or (len(seen), seen.shape[-1]) != (len(rows), edges[-1]):
            raise DataError(
                f"observations must have the shape ({len(rows)}, {edges[-1]}) or "
                f"({len(rows)}, patterns, {edges[-1]}), but have {seen.shape}"
            )
        tables = np.split(seen.reshape(-1, edges[-1]), edges[:-1], axis=1)
        given = {Slot(port, INPUT): table for port, table in zip(ports, tables, strict=True)}
        order = np.arange(len(tables[0])).reshape(len(rows), -1)
        request = Request(batch=order.shape[1])
        found = self.evaluate(request, RESULTS, execution_mode, rows, given, order)
        return found if seen.ndim == 3 else found[:, 0]

    def rows(self, weights: object) -> Array:
        """Checked weights, as (members, size)."""
        rows = checks.real_array("the weights of members", weights, self.dtype)
        if rows.ndim != 2 or rows.shape[1] != self.size or not len(rows):
            raise checks.refuse("the weights of members", f"of shape (members, {self.size})", rows)
        return rows

    def matrices(self, row: Any) -> dict[Slot, Any]:
        """The matrices in one member's vector, which is an array or a node."""
        found, start = {}, 0
        for projection, shape in zip(self.projections, self.shapes, strict=True):
            found[projection.slot] = row[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return found

    def plan(self, request: Request, mode: object, use: str, make: Callable[[], Lowered]) -> Plan:
        """A compiled program, which threads share."""
        net, chosen = self.net, as_mode(mode)
        return self._plans.get(
            lambda: Plan(net.network, request, chosen, net.device, make()), (request, chosen, use)
        )

    def evaluate(
        self,
        request: Request,
        name: str,
        mode: object,
        rows: Array,
        given: dict[Slot, Array],
        order: Array | None = None,
    ) -> Array:
        """One step's record for each member, on all patterns or on its own row of ``order``."""
        is_shared, record = order is None, Slot(self.net, name)
        plan = self.plan(
            request, mode, f"{name} {is_shared}", lambda: self._lower(request, record, is_shared)
        )
        shape = (len(rows), *plan.lowered.program.outputs[-1].shape[1:])
        size = math.prod(shape) * rows.itemsize
        require_memory(f"the {name} of {len(rows)} members", size, "evaluate fewer at a time")
        found, start = np.empty(shape, self.dtype), 0
        while start < len(rows):
            pulse(start / len(rows))
            part = slice(start, start + plan.slice_steps)
            given = given | {Slot(self.net, _WEIGHTS): rows[part]}
            outcome = plan.execute(self.state, given, rows[part] if order is None else order[part])
            found[part], start = outcome.records[record], part.stop
        return found

    def _lower(self, request: Request, record: Slot, is_shared: bool) -> Lowered:
        """A scan over members. Within one, patterns go through matrix products side by side."""
        step = Steps(self.net.network, request).lower(request.batch)
        scope, order_slot = Scope(), Slot(self.net, ORDER)
        overrun = Slot(self.net, OVERRUN)

        def member(_: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            known = self.matrices(rows[0])
            known[order_slot] = ir.constant(np.arange(request.batch)) if is_shared else rows[1]
            outputs = step(lambda slot, of: known[slot] if slot in known else scope.read(slot, of))
            records = dict(zip(step.records, outputs[len(step.writes) :], strict=True))
            if overrun in records:  # A member with a trial that never ends has no result.
                return [], [ir.where(records[overrun].any(), np.nan, records[record])]
            return [], [records[record]]

        sequences = [scope.read(Slot(self.net, _WEIGHTS), Type((ANY, self.size)))]
        if not is_shared:
            sequences.append(scope.read(order_slot, Type((ANY, request.batch), Kind.INT)))
        return close(scope, {record: ir.scan(member, [], sequences)[1][0]})


class Problem:
    """An ensemble and its data. A row's result does not depend on the other rows of a call."""

    def __init__(
        self, ensemble: Ensemble, dataset: Dataset, has_targets: bool, execution_mode: object
    ) -> None:
        self.ensemble, self.dataset, self.has_targets = ensemble, dataset, has_targets
        self._options = read_options(ensemble.net, execution_mode=execution_mode)
        self._course = Course(dataset, dataset.size, dataset.size, None)

    def outputs(self, weights: object) -> Array:
        """What the output ports send, end to end, as (members, patterns, width)."""
        request = Request(batch=self.dataset.size, columns=self.dataset.columns)
        return self._evaluate(request, RESULTS, weights)

    def losses(self, weights: object) -> Array:
        """Each member's loss over all patterns as one minibatch, with nothing in training mode."""
        network, regime = self.ensemble.net.network, self._regime(TRAINING_SET, None)
        pace = regime.pace(self._course, None)
        request, _ = regime.request(network, self._options, pace, self.dataset)
        request = request._replace(is_learning=False, frozen=frozenset(network.trainers))
        return self._evaluate(request, LOSS, weights)

    def descend(
        self,
        weights: object,
        steps: int,
        learning_rate: object = None,
        minibatch_size: int | None = None,
        start: int = 0,
    ) -> Array:
        """The weights after some steps of the composition's optimizer, from minibatch ``start`` on.

        A minibatch is all patterns by default. A member that diverges keeps the weights it had.
        """
        ensemble, network = self.ensemble, self.ensemble.net.network
        rows = ensemble.rows(weights)
        batch = (
            TRAINING_SET
            if minibatch_size is None
            else checks.whole("minibatch_size", minibatch_size)
        )
        regime = self._regime(batch, learning_rate)
        check_rates(network, regime.rates)
        pace = regime.pace(self._course, None)
        order = pace.order(checks.whole("start", start, 0), checks.whole("steps", steps))
        request, given = regime.request(network, self._options, pace, self.dataset)
        plan = ensemble.plan(
            request, self._options.mode, "descent", lambda: lower(network, request)
        )
        found = rows.copy()
        for position, row in enumerate(found):
            values, done = given | ensemble.matrices(row), 0
            while done < steps:
                pulse((position + done / steps) / len(found))
                part = order[done : done + plan.slice_steps]
                values |= plan.execute(ensemble.state, values, part).writes
                done += len(part)
            trained = np.concatenate([values[p.slot].ravel() for p in ensemble.projections])
            if np.isfinite(trained).all():
                row[:] = trained
        return found

    def _evaluate(self, request: Request, name: str, weights: object) -> Array:
        rows = self.ensemble.rows(weights)
        return self.ensemble.evaluate(request, name, self._options.mode, rows, self.dataset.tables)

    def _regime(self, batch: int | str, learning_rate: object) -> Regime:
        if not self.has_targets:
            raise DataError(f"a loss of {self.ensemble.net!r} needs targets; give them with inputs")
        return Regime(
            epochs=None,
            steps=None,
            num_trials=None,
            batch=batch,
            repeats=1,
            shuffles=False,
            patience=None,
            min_delta=0.0,
            rates=call_rates(self.ensemble.net.network, learning_rate),
            scales=Scales(synch_results_with_torch=None),
        )
