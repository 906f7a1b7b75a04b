"""Eligibility traces: the exact gradient through an integrator's whole past, at constant cost.

The integral is ``s = (1 - rate) * s + rate * (x @ W + ...)``. So ``ds[j] / dW[i, j]`` obeys the
same recurrence with ``x[i]`` for its input, and no other element of ``s`` depends on that weight.
"""

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.graph.projections import IN_USE, TRACE, MappingProjection
from ranvier.graph.transfer import INTEGRAL, TransferMechanism
from ranvier.graph.weights import COLUMN
from ranvier.ir import Node
from ranvier.lowering.network import Network

_RATE = "integration_rate"


def _slot(network: Network, projection: MappingProjection) -> Slot:
    """Under one rate for all units, the trace's columns are equal and one is enough."""
    rate = Slot(projection.receiver.owner, _RATE)
    has_one_rate = not rate.owner.type_of(rate).shape
    is_shared = has_one_rate and all(signal.width == 1 for signal in network.signals.get(rate, ()))
    return Slot(projection, TRACE, COLUMN if is_shared else 0)


def extend(network: Network, projection: MappingProjection, x: Node, scope: Scope) -> None:
    """Add one execution, in which the sender sent ``x``."""
    port, slot = projection.receiver, _slot(network, projection)
    assert isinstance(port.owner, TransferMechanism)
    rate = port.owner.per_port(_RATE, scope)[port.index]
    if projection.bias is not None:
        x = ir.concatenate([x, ir.constant([1.0])])
    scope.write(slot, ir.stop_gradient(scope.read(slot) * (1 - rate) + x[:, None] * rate))


def clear(network: Network, projection: MappingProjection, scope: Scope) -> None:
    """Forget the past, as the integrator does when it is reset."""
    slot = _slot(network, projection)
    scope.write(slot, ir.full(projection.type_of(slot)))


def attach(network: Network, scope: Scope) -> None:
    """Send the gradient that reaches the start of a minibatch on to the weights."""
    for projection in network.eligible:
        port, trace = projection.receiver, scope.read(_slot(network, projection))
        slot = Slot(port.owner, INTEGRAL, port.index)
        start, weights = scope.read(slot), scope.read(Slot(projection, IN_USE))
        for bias in projection.weight_slots[1:]:
            weights = ir.concatenate([weights, scope.read(bias)[None]])

        def backward(gradient: Node, *_: Node, trace: Node = trace) -> list[Node]:
            return [gradient, trace * gradient]

        scope.write(slot, ir.custom_gradient(start, [start, weights], backward))
