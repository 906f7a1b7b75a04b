"""Train the matrices that are on crossbars, by pulses from each sample's input and error.

A gradient sums over samples, and pulses need them apart. So each read has a tap: zeros with a row
for each trial, whose gradient is defined to be the read's inputs and errors.
"""

from collections.abc import Sequence

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.errors import SettingError
from ranvier.functions.crossbars.compounds import MixedPrecisionCompound
from ranvier.functions.crossbars.devices import WEIGHTS, Update
from ranvier.graph.crossbars import TAP
from ranvier.graph.projections import IN_USE, MappingProjection
from ranvier.ir import Node, Op
from ranvier.lowering.lowered import Lowered, Values
from ranvier.lowering.network import Network
from ranvier.lowering.request import RATE_FACTOR, Request, rate_slot
from ranvier.lowering.updating import apply_rule
from ranvier.updates.catalogue import sgd

_STREAM = -4
_SGD = sgd().formula


def within_bounds(network: Network, scope: Scope) -> Values:
    """Each matrix that is on a crossbar, as its devices can hold it."""
    return {p.slot: p._within_bounds(scope) for p in network.projections if p.crossbar is not None}


class Pulsing:
    """The learners of one request that are on crossbars."""

    def __init__(
        self,
        network: Network,
        request: Request,
        learners: Sequence[MappingProjection],
        trial: Lowered,
    ) -> None:
        self._network, self._request = network, request
        self._taps = {
            projection: [s for s in trial.reads if s.owner is projection and s.name == TAP]
            for projection in learners
            if projection.crossbar is not None
        }
        for projection in self._taps:
            self._check(projection, trial)

    def _check(self, projection: MappingProjection, trial: Lowered) -> None:
        network, rule = self._network, self._network.rule_of(projection)
        taps = {trial.program.inputs[trial.reads.index(slot)] for slot in self._taps[projection]}
        loops = (node for node in trial.program.nodes if node.op is Op.SCAN)
        is_digital = isinstance(projection._mounted.device, MixedPrecisionCompound)
        if rule.is_local or rule.formula.offset is not None:
            cause = f"follow {rule!r}; give it learning_rule=rules.sgd()"
        elif rule.formula != _SGD and not is_digital:
            cause = (
                f"follow {rule!r}; give it learning_rule=rules.sgd(), with no other option, or put "
                "its device in a MixedPrecisionCompound"
            )
        elif "weight_decay" in network.trainers[projection].declared:
            cause = "apply weight_decay; make the composition without it"
        elif self._request.clips_gradients:
            cause = "apply max_grad_norm; leave it out, as desired_bl limits each update already"
        elif projection in network.eligible:
            cause = "follow an integrator's past; let it feed a mechanism that does not integrate"
        elif any(not taps.isdisjoint(loop.args) for loop in loops):
            cause = "tell apart the passes of so long a trial; give each pass a trial of its own"
        else:
            return
        raise SettingError(f"{projection!r} is on a crossbar, whose pulses cannot {cause}")

    def attach(self, scope: Scope, size: int) -> Values:
        """The taps for a minibatch, with a row for each trial."""
        rows = {}
        for projection, slots in self._taps.items():
            # A call starts within the bounds, and pulses keep them, so no step needs to clip.
            scope.write(Slot(projection, IN_USE), weights := scope.read(projection.slot))
            for slot in slots:
                zeros = ir.full(ir.Type((size, *projection.type_of(slot).shape)))
                # Equal nodes are one, so the mark is what keeps these zeros from all others.
                rows[slot] = ir.custom_gradient(zeros, [weights, ir.constant(slot.item)], _nothing)
        return rows

    def pulse(self, scope: Scope, loss: Node, rows: Values) -> None:
        """Update each matrix that the loss can reach."""
        slots = [slot for slots in self._taps.values() for slot in slots]
        if not slots:
            return
        slopes = ir.gradients([loss], [ir.constant(1.0)], [rows[slot] for slot in slots])
        reached = {s: x for s, x in zip(slots, slopes, strict=True) if x is not ir.full(x.type)}
        for projection, taps in self._taps.items():
            if reads := [reached[slot] for slot in taps if slot in reached]:
                both = ir.concatenate(reads, 1)
                self._pulse(projection, both.reshape(-1, both.shape[-1]), loss, scope)

    def _pulse(self, projection: MappingProjection, both: Node, loss: Node, scope: Scope) -> None:
        crossbar, outputs = projection._mounted, projection.shape[1]
        rate = scope.read(rate_slot(projection))
        if self._request.is_scheduled:
            rate = rate * scope.read(Slot(self._network.root, RATE_FACTOR), ir.Type())
        key = scope.at(_STREAM, *self._network.paths[projection]).key()
        x, errors, tiles = both[:, :-outputs], both[:, -outputs:], projection._tiles()
        update = Update(x, errors, len(x), rate, tiles, crossbar.update, key, scope)
        device, slots, tables = (
            crossbar.device,
            projection._table_slots(),
            projection._tables(scope),
        )
        if self._network.rule_of(projection).formula == _SGD:
            updated = device.updated(tables, update)
        else:
            assert isinstance(device, MixedPrecisionCompound)
            signals = {"grad": device.gradient(tables, update), "loss": loss}
            apply_rule(self._network, self._request, scope, projection.slot, signals)
            updated = device.changed(tables, scope.read(projection.slot) - tables[WEIGHTS], update)
        for name, table in updated.items():
            scope.write(slots[name], table)


def _nothing(*_: Node) -> list[Node]:
    return []
