"""Trace one step: a minibatch of trials and, when training, its loss, gradient and update."""

from collections.abc import Callable

import numpy as np

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.graph.learning import LEARNED_TRIALS, REPEAT, RUN_TRIALS, SEED, TRIAL_NUMBER, Objective
from ranvier.graph.mechanisms import LOGITS
from ranvier.graph.ports import OutputPort, Port
from ranvier.graph.projections import IN_USE
from ranvier.ir import ANY, Kind, Node
from ranvier.ir.fading import can_fade, quantized
from ranvier.lowering import eligibility, updating
from ranvier.lowering.adjusted import AdjustedTrial
from ranvier.lowering.losses import LABELLED, Comparison, loss_terms, total_loss
from ranvier.lowering.lowered import Lowered, Values, close, merge, over_trials
from ranvier.lowering.network import Network
from ranvier.lowering.pulsing import Pulsing
from ranvier.lowering.request import (
    INPUT,
    LOSS,
    MASK,
    ORDER,
    RESULTS,
    REWARD,
    SAMPLES,
    SIMULATION_SEED,
    STARTS,
    TARGET,
    TARGETS,
    TERMS,
    Edge,
    Request,
)
from ranvier.lowering.sequences import (
    IS_TRIAL,
    last_trial,
    over_sequences,
    skipping_gaps,
    trials_before,
)
from ranvier.lowering.trial import Trial

SENT = "sent"

JUDGED, AIMED_AT = "output for the loss", "target for the loss"
"""What a step that is scored records of each objective."""


def trial_scope(network: Network, *, is_learning: bool, is_simulation: bool = False) -> Scope:
    """A scope with the network's control signals, and the random stream of the present trial."""
    scope, root = Scope(is_learning=is_learning), network.root
    scope.seed = scope.read(Slot(root, SEED))
    if is_simulation:
        scope.trial_seed = scope.read(Slot(root, SIMULATION_SEED), ir.Type((), Kind.INT))
    count = scope.read(Slot(root, LEARNED_TRIALS if is_learning else RUN_TRIALS))
    scope.position = ir.random.fold(int(is_learning), count)
    scope.modulators = network.modulators
    return scope


def read_weights(network: Network, scope: Scope) -> list[Slot]:
    """Write the weights as a forward pass sees them: transformed once, whatever the minibatch."""
    in_use = {
        Slot(projection, IN_USE): projection.in_use(scope.at(*network.paths[projection]))
        for projection in network.projections
    }
    scope.written.update(in_use)
    return list(in_use)


def _quantize_state(scope: Scope, precision: str) -> None:
    """Keep what one trial hands to the next, such as decaying activity, from becoming subnormal."""
    state = {slot: x for slot, x in scope.written.items() if slot in scope.inputs}
    fading = can_fade([*state.values()], [scope.inputs[slot] for slot in state])
    scope.written |= {slot: quantized(x, precision) for slot, x in state.items() if x in fading}


class Steps:
    """Lowers the steps of one request, for each size of minibatch that it has."""

    def __init__(self, network: Network, request: Request) -> None:
        self.network, self.request, self.root = network, request, network.root
        self.counter = Slot(self.root, LEARNED_TRIALS if request.is_learning else RUN_TRIALS)
        trained = network.objectives if request.trains or request.scored else []
        self.objectives = [o for o in trained if o.port not in request.untrained]
        learners = [p for p in network.trainers if request.trains and p not in request.frozen]
        self.descending = [p for p in learners if not network.rule_of(p).is_local]
        self.adapting = [p for p in learners if network.rule_of(p).is_local]

        self.outputs = request.outputs or network.output_ports
        self._is_trial = Slot(self.root, IS_TRIAL)

        watched = [*self.outputs, request.reward]
        watched += [port for o in self.objectives for port in (o.port, o.teacher)]
        ports = [port for port in dict.fromkeys(watched) if port is not None]
        defers = request.trains and request.defers
        late = [p for p in ports if defers and p.owner.exclude_from_gradient_calc]
        self.trial = self._trace(Trial.run, [port for port in ports if port not in late])
        has_late = defers and any(m.exclude_from_gradient_calc for m in network.mechanisms)
        self.late = self._trace(Trial.run_late, late) if has_late else None
        self.pulsing = Pulsing(network, request, learners, self.trial)

    def _scope(self) -> Scope:
        is_learning, is_simulation = self.request.is_learning, self.request.is_simulation
        return trial_scope(self.network, is_learning=is_learning, is_simulation=is_simulation)

    def _trace(self, run: Callable[[Trial, Scope], Values], ports: list[OutputPort]) -> Lowered:
        scope = self._scope()
        if self.request.repeats > 1:
            scope.repeat, scope.repeats = scope.read(Slot(self.root, REPEAT)), self.request.repeats
        records = run(AdjustedTrial(self.network, self.request), scope)
        sent = {Slot(port, SENT): port.send(scope) for port in ports}
        if self.request.quantizes_activity:
            _quantize_state(scope, self.root.dtype)
        trial = close(scope, records | sent, tidy=True)
        return skipping_gaps(trial, self._is_trial) if self.request.has_gaps else trial

    def lower(self, size: int) -> Lowered:
        """The step for a minibatch of some size, whose patterns the slot ``ORDER`` names."""
        scope, root = self._scope(), self.root
        count, (rows, trials) = scope.read(self.counter), self._rows(scope, size)
        points = updating.gradient_points(self.network, scope, self.descending)
        scope.written |= points
        in_use = read_weights(self.network, scope)
        if self.request.trains:
            eligibility.attach(self.network, scope)
            rows |= self.pulsing.attach(scope, size)
        stacks = self._forward(scope, rows, size)
        for slot in points:
            del scope.written[slot]
        records = {slot: stacks[slot] for slot in self.trial.records if slot.name != SENT}
        comparisons = [self._comparison(objective, rows, stacks) for objective in self.objectives]
        if self.request.trains:
            records[Slot(root, LOSS)] = self._train(scope, rows, stacks, comparisons, size)
        if self.request.is_uneven and comparisons:
            records[Slot(root, TERMS)] = loss_terms(comparisons)
        for objective, output, target, *_ in comparisons if self.request.scored else ():
            records[Slot(objective.port, SENT)] = stacks[Slot(objective.port, SENT)]
            records[Slot(objective.port, JUDGED)] = output
            records[Slot(objective.port, AIMED_AT)] = target
        if self.late is not None:
            read_weights(self.network, scope)
            stacks |= over_trials(self.late, scope, rows | stacks, size)
            if self._is_trial in rows:
                last = last_trial(rows[self._is_trial], size)
                scope.written |= {s: ir.gather(stacks[s], last) for s in self.late.writes}
            records |= {slot: stacks[slot] for slot in self.late.records if slot.name != SENT}
        if self.request.part in (None, Edge.CLOSING):
            scope.write(self.counter, count + trials)
        for slot in in_use:
            del scope.written[slot]
        return close(scope, records | self._recorded(rows, stacks))

    def _forward(self, scope: Scope, rows: Values, size: int) -> Values:
        """Run the trials of a minibatch, and give all that they write and record."""
        if not self.request.sequences:
            return over_trials(self.trial, scope, rows, size)
        last = last_trial(rows.get(self._is_trial), size)
        return over_sequences(self.trial, scope, rows, self.request.sequences, last)

    def _rows(self, scope: Scope, size: int) -> tuple[Values, int | Node]:
        """All that differs between the trials of a minibatch, a row for each; and their number."""
        order = scope.read(Slot(self.root, ORDER), ir.Type((size,), Kind.INT))

        def gathered(slot: Slot, width: int) -> Node:
            return ir.gather(scope.read(slot, ir.Type((ANY, width))), order)

        ports: list[tuple[Port, str]] = [(port, INPUT) for port in self.network.input_ports]
        ports += [(o.port, TARGET) for o in self.objectives if o.teacher is None]
        rows = {Slot(port, name): gathered(Slot(port, name), port.width) for port, name in ports}
        rows |= {slot: gathered(slot, 1)[:, 0] for slot in self.request.columns}
        for counter in (self.counter, Slot(self.root, TRIAL_NUMBER)):
            rows[counter] = scope.read(counter) + np.arange(size)
        if not (sequences := self.request.sequences):
            return rows, size
        rows[Slot(self.root, TRIAL_NUMBER)] = order
        rows[Slot(self.root, STARTS)] = ir.constant(
            1.0 * (np.arange(size) % (size // sequences) == 0)
        )
        if not self.request.has_gaps:
            return rows, size
        is_trial = rows[self._is_trial] = order >= 0
        for mask in (Slot(objective.port, MASK) for objective in self.objectives):
            rows[mask] = ir.where(is_trial, rows.get(mask, 1.0), 0.0)
        before, trials = trials_before(is_trial, sequences)
        rows[self.counter] = scope.read(self.counter) + before
        return rows, trials

    def _train(
        self, scope: Scope, rows: Values, stacks: Values, comparisons: list[Comparison], size: int
    ) -> Node:
        """Update the weights, and give the loss. It is zero if only local rules learn."""
        loss = total_loss(comparisons)
        if comparisons:
            masks = [comparison.mask for comparison in comparisons]
            is_always_taught = any(mask is None for mask in masks)
            updated = scope.branch()
            self.pulsing.pulse(updated, loss, rows)
            loss = updating.descend(self.network, self.request, updated, loss, self.descending)
            # A minibatch with no target at all is no step: even momentum and decay wait.
            merge(scope, updated, is_always_taught or ir.concatenate(masks).any())
        if self.adapting:
            signals = {"loss": loss} if comparisons else {}
            if self.request.reward is not None:
                signals["reward"] = stacks[Slot(self.request.reward, SENT)][:, 0]
            elif Slot(self.root, REWARD) in rows:
                signals["reward"] = rows[Slot(self.root, REWARD)]
            if self._is_trial in rows:
                signals[IS_TRIAL] = rows[self._is_trial]

            def activity(slot: Slot) -> Node:
                if slot in stacks:
                    return stacks[slot]
                return ir.stack([scope.read(slot)] * size)  # It did not run in these trials.

            updating.adapt(
                self.network, self.request, scope, self.adapting, activity, signals, size
            )
        return loss

    def _comparison(self, objective: Objective, rows: Values, stacks: Values) -> Comparison:
        port, criterion = objective.port, objective.criterion
        logits = Slot(port.owner, LOGITS, port.slot.item)
        has_logits = criterion.takes_logits and port.is_plain and logits in stacks
        output = stacks[logits if has_logits else Slot(port, SENT)]
        target = self._target(objective, rows, stacks)
        mask, has_labels = rows.get(Slot(port, MASK)), Slot(port, LABELLED) in rows
        return Comparison(objective, output, target, mask, has_labels)

    @staticmethod
    def _target(objective: Objective, rows: Values, stacks: Values) -> Node:
        if objective.teacher is None:
            return rows[Slot(objective.port, TARGET)]
        return ir.stop_gradient(stacks[Slot(objective.teacher, SENT)])

    def _recorded(self, rows: Values, stacks: Values) -> Values:
        parts = {
            RESULTS: [stacks[Slot(port, SENT)] for port in self.outputs],
            SAMPLES: [stacks[Slot(objective.port, SENT)] for objective in self.objectives],
            TARGETS: [self._target(objective, rows, stacks) for objective in self.objectives],
        }
        if all(objective.teacher is None for objective in self.objectives):
            del parts[TARGETS]  # The caller has them already.
        wanted = [name for name in parts if name in self.request.records and parts[name]]
        joined = {name: ir.concatenate(parts[name], 1) for name in wanted}
        # Samples are most often the results themselves, and are then recorded once.
        if SAMPLES in joined and joined[SAMPLES] is joined.get(RESULTS):
            del joined[SAMPLES]
        return {Slot(self.root, name): record for name, record in joined.items()}
