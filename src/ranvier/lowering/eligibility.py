"""Eligibility traces: the exact gradient through an integrator's whole past, at constant cost.

The integral is ``s = kept * s + gain * (x @ W + ...)``. So ``ds[j] / dW[i, j]`` obeys the
same recurrence with ``x[i]`` for its input, and no other element of ``s`` depends on that weight.
"""

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.functions.combination import combine
from ranvier.functions.integrating import INTEGRAL
from ranvier.graph.projections import IN_USE, TRACE, MappingProjection
from ranvier.graph.transfer import TransferMechanism
from ranvier.graph.weights import COLUMN
from ranvier.ir import Node
from ranvier.keywords import SUM
from ranvier.lowering.network import Network


def _slots(projection: MappingProjection) -> list[Slot]:
    """The slots whose sum is the trace. The first one is kept up.

    While all units have had one rate, the trace's columns are equal and one is enough.
    """
    column, owner = Slot(projection, TRACE, COLUMN), projection.receiver.owner
    return [Slot(projection, TRACE), column] if owner._had_unit_rates else [column]


def _read(projection: MappingProjection, scope: Scope) -> Node:
    return combine(SUM, [*map(scope.read, _slots(projection))])


def extend(projection: MappingProjection, x: Node, scope: Scope) -> None:
    """Add one execution, in which the sender sent ``x``."""
    port, old = projection.receiver, _read(projection, scope)
    assert isinstance(port.owner, TransferMechanism)
    values, flag = port.owner.integrator_values(port.index, scope), port.owner.integrates(scope)
    kept, gain = port.owner.integrator_function.weights(values)
    if projection.bias is not None:
        x = ir.concatenate([x, ir.constant([1.0])])
    new = old * kept + x[:, None] * gain
    clear(projection, scope)
    scope.write(
        _slots(projection)[0], ir.stop_gradient(new if flag is True else ir.where(flag, new, old))
    )


def clear(projection: MappingProjection, scope: Scope) -> None:
    """Forget the past, as the integrator does when it is reset."""
    for slot in _slots(projection):
        scope.write(slot, ir.full(projection.type_of(slot)))


def attach(network: Network, scope: Scope) -> None:
    """Send the gradient that reaches the start of a minibatch on to the weights."""
    for projection in network.eligible:
        port, trace = projection.receiver, _read(projection, scope)
        slot = Slot(port.owner, INTEGRAL, port.index)
        start, weights = scope.read(slot), scope.read(Slot(projection, IN_USE))
        for bias in projection.weight_slots[1:]:
            weights = ir.concatenate([weights, scope.read(bias)[None]])

        def backward(gradient: Node, *_: Node, trace: Node = trace) -> list[Node]:
            return [gradient, trace * gradient]

        scope.write(slot, ir.custom_gradient(start, [start, weights], backward))
