"""A trial as a call adjusts it: with clamped inputs, rates, and nodes that sit some steps out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Scope, Slot
from ranvier.component.scope import Modulator
from ranvier.graph.clock import Clock, Flag, every
from ranvier.graph.learning import REPEAT
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.roles import NodeRole
from ranvier.graph.targets import learned_by
from ranvier.ir import Operand
from ranvier.lowering.lowered import merge
from ranvier.lowering.request import INPUT, rate_slot
from ranvier.lowering.trial import Arrivals, Trial

Modulators = Mapping[Slot, Sequence[Modulator]]


class AdjustedTrial(Trial):
    """A trial that follows the ``clamps``, ``occasional`` and ``defers`` of its request."""

    def _fire(self, mechanism: Mechanism, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        roles = self.network.lineage[mechanism][-1].required_roles.get(mechanism, ())
        if (NodeRole.LEARNING in roles or learned_by(mechanism)) and not self.request.trains:
            return
        if mechanism.exclude_from_gradient_calc and not self.request.defers:
            arrivals = {
                port: [(projection, ir.stop_gradient(x)) for projection, x in sent]
                for port, sent in arrivals.items()
            }
        is_due, outside = self._is_due(mechanism, scope), self._live
        self._live, branch = every((outside, is_due)), scope if is_due is True else scope.branch()
        modulators = branch.modulators
        branch.modulators = {**modulators, **self._rate_for(mechanism, modulators)}
        self._fire_clamped(mechanism, branch, clock, arrivals)
        branch.modulators = modulators
        self._live = outside
        merge(scope, branch, is_due)

    def _rate_for(self, node: Any, modulators: Modulators) -> Modulators:
        """Give a ``LearningMechanism`` with no rate of its own that of its projection."""
        links = [link for link in learned_by(node) if link in self.network.trainers]
        if not links or node.rate_slot is None or node.has_own_rate:
            return {}

        def rate(base: Operand, scope: Scope) -> Operand:
            return scope.read(rate_slot(links[0]))

        return {node.rate_slot: [rate, *modulators.get(node.rate_slot, ())]}

    def _is_due(self, mechanism: Mechanism, scope: Scope) -> Flag:
        """Whether a mechanism runs in this step of its minibatch."""
        steps = dict(self.request.occasional).get(mechanism)
        if steps is None:
            return True
        table = ir.constant(np.isin(np.arange(self.request.repeats), steps))
        return ir.gather(table, scope.read(Slot(self.root, REPEAT)))

    def _fire_clamped(
        self, mechanism: Mechanism, scope: Scope, clock: Clock, arrivals: Arrivals
    ) -> None:
        clamp, inputs = dict(self.request.clamps).get(mechanism), {}
        if clamp == kw.HARD_CLAMP:
            arrivals = {port: sent for port, sent in arrivals.items() if port not in self._inputs}
        elif clamp is not None:
            # The clock has counted this execution already.
            is_fed = clamp == kw.PULSE_CLAMP and clock.counts[mechanism] <= 1
            slots = [Slot(port, INPUT) for port in mechanism.input_ports if port in self._inputs]
            inputs = {slot: ir.where(is_fed, scope.read(slot), 0.0) for slot in slots}
        scope.written.update(inputs)
        super()._fire(mechanism, scope, clock, arrivals)
        for slot in inputs:
            del scope.written[slot]
