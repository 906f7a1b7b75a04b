"""One trial of a network as a policy: from an observation and a state to an action and the next."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.graph.learning import TRIAL_NUMBER
from ranvier.ir import Node
from ranvier.lowering.lowered import close
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, OVERRUN, RESULTS, Request
from ranvier.lowering.step import SENT, Steps, read_weights, trial_scope


class Policy:
    """A trial as ``run`` takes it. Input ports, and output ports, lie end to end in a vector."""

    def __init__(self, network: Network) -> None:
        network.check()
        steps, scope = Steps(network, Request()), trial_scope(network, is_learning=False)
        read_weights(network, scope)
        found = steps.trial.inlined(scope, {})
        self.counter = steps.counter
        """The slot that selects a trial's noise."""
        written = {slot: found[slot] for slot in steps.trial.writes}
        for slot in (self.counter, Slot(network.root, TRIAL_NUMBER)):
            written[slot] = scope.read(slot) + 1
        action = ir.concatenate([found[Slot(port, SENT)] for port in steps.outputs])
        overrun = found.get(Slot(network.root, OVERRUN), ir.constant(0)).any()

        # Only the state that some later action depends on is kept.
        scope.written = {}
        while True:
            needed = set(ir.walk([action, overrun, *scope.written.values()]))
            kept = {s: written[s] for s, x in scope.inputs.items() if s in written and x in needed}
            if len(kept) == len(scope.written):
                break
            scope.written = kept
        self.carried = {slot: x.type for slot, x in scope.written.items()}
        """The type of each slot that one trial leaves to the next."""
        records = {Slot(network.root, RESULTS): action, Slot(network.root, OVERRUN): overrun}
        self._trial, self._ports = close(scope, records), network.input_ports
        self.inputs, self.outputs = sum(port.width for port in self._ports), len(action)

    def __call__(
        self, scope: Scope, weights: Mapping[Slot, Node], observation: Node, state: Sequence[Node]
    ) -> tuple[Node, list[Node], Node]:
        """The action, the next state, and whether the trial failed to end.

        What is neither among the weights nor ``carried`` is read from the scope.
        """
        known, start = {**weights, **dict(zip(self.carried, state, strict=True))}, 0
        for port in self._ports:
            known[Slot(port, INPUT)] = observation[start : start + port.width]
            start += port.width
        *following, action, overrun = self._trial.inlined(scope, known).values()
        return ir.where(overrun, np.nan, action), following, overrun
