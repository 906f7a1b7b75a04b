"""One simulation of a controller: an allocation, some trials, and what they were worth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import Component, Scope, Slot
from ranvier.errors import CompositionError
from ranvier.graph.ports import InputPort
from ranvier.ir import Node, Operand
from ranvier.mechanisms.state_features import StateFeature

_SIMULATIONS = -3
"""Their random streams branch off here, where no real trial's does."""


class Simulation:
    """Traces the trials of an ``OptimizationControlMechanism`` on inputs of (trials, width)."""

    def __init__(
        self, controller: Any, inputs: Mapping[InputPort, Node], features: Sequence[StateFeature]
    ) -> None:
        self._controller, self._inputs = controller, inputs
        self._features = {feature.target: feature for feature in features if feature.trials > 1}
        self.lasting: set[Slot] = set()
        """The slots through which a trial reports that it failed."""

    def run(self, scope: Scope, sample: Node, stream: Operand = 0) -> list[Node]:
        """The net outcome of an allocation, and then the results if they are retained."""
        controller, earlier = self._controller, scope.branch()
        controller.write(scope, kw.VALUE, controller.items_of(sample))
        for signal in controller.control_signals:
            signal.update(scope)
        controller.charge(earlier, scope)
        scope.position = scope.at(_SIMULATIONS, stream).position
        if controller.initial_seed is not None:
            scope.trial_seed = ir.constant(controller.initial_seed)
        self._trials(scope)
        value = controller.net_of_costs(self._outcome(scope), scope)
        if value.size != 1:
            raise CompositionError(
                f"{controller!r} has a net outcome of {value.size} numbers, and needs one; give it "
                "an objective_mechanism that combines them"
            )
        if not controller.retains_results:
            return [value.reshape(())]
        results = [port.send(scope) for port in controller.composition.output_ports]
        return [value.reshape(()), ir.concatenate(results)]

    def _trials(self, scope: Scope) -> None:
        """As many as were asked for, or else as the features have rows, which go round."""
        asked = self._controller.num_trials_per_estimate
        in_use = {port: feature.trials_in_use(scope) for port, feature in self._features.items()}

        def trial(scope: Scope, number: Node) -> list[Node]:
            inputs: dict[Component, Node] = {port: x[0] for port, x in self._inputs.items()}
            for port, count in in_use.items():
                inputs[port] = ir.gather(self._inputs[port], ir.cast(number % count, ir.Kind.INT))
            before = scope.branch()
            after = scope.simulate(inputs)
            self.lasting.update(before.changes(scope))
            scope.written.update(after.written)
            return [number + 1]

        if asked == 1 or not (asked or in_use):
            trial(scope, ir.constant(0.0))
            return
        total = asked or ir.stack([*in_use.values()]).max()
        scope.max_iterations = max(asked or 0, *map(len, self._inputs.values()), 1)
        scope.loop(trial, [ir.constant(0.0)], until=lambda _, number: number >= total)

    def _outcome(self, scope: Scope) -> Node:
        """What would now reach the controller."""
        items = []
        for port in self._controller.input_ports:
            links = [link for link in port.links if self._controller.composition.holds(link)]
            terms = [link.transmit(link.sender.send(scope), scope) for link in links]
            items.append(port.receive(terms, scope))
        return ir.concatenate(items)
