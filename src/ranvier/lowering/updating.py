"""Apply update rules to the weights: by their gradient, or by the activity at their ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.errors import GradientError, SettingError
from ranvier.graph.learning import PREVIOUS_LOSS
from ranvier.graph.projections import MappingProjection
from ranvier.graph.weights import STEP, optimizer_slots
from ranvier.ir import Kind, Node
from ranvier.keywords import BIAS, VALUE
from ranvier.lowering.lowered import close, over_trials
from ranvier.lowering.network import Network
from ranvier.lowering.request import rate_slot
from ranvier.updates import Rule
from ranvier.updates.underflow import ignores_underflow

Signals = Mapping[str, Node]


class OpenRule(Rule, ABC):
    """Stands for any rule that asks for no more than it does. Which one is run-time data."""

    @abstractmethod
    def interpret(self, scope: Scope, weights: Slot, known: Signals) -> Node:
        """The new weights. Whatever state the rule has is left in the scope."""


def may_flush(network: Network) -> bool:
    """Whether no rule would notice subnormal results rounded to zero, leaving aside open ones."""
    rules = dict.fromkeys(map(network.rule_of, network.trainers))
    return all(isinstance(rule, OpenRule) or ignores_underflow(rule.formula) for rule in rules)


def gradients(
    network: Network, scope: Scope, loss: Node, learners: Sequence[MappingProjection]
) -> dict[Slot, Node]:
    """The gradient of each matrix and bias that the loss can reach, with its weight decay.

    As in torch, the others do not even decay.
    """
    slots = [slot for projection in learners for slot in projection.weight_slots]
    weights = [scope.read(slot) for slot in slots]
    try:
        slopes = ir.gradients([loss], [ir.constant(1.0)], weights)
    except GradientError as error:
        raise GradientError(
            f"{network.root!r} cannot learn through a schedule whose length depends on the data "
            f"({error}); use conditions that count calls or passes, in place of Threshold"
        ) from None
    found = {}
    for slot, matrix, slope in zip(slots, weights, slopes, strict=True):
        if slope is not ir.full(matrix.type):
            decay = scope.parameter(network.trainers[slot.owner], "weight_decay")
            found[slot] = slope + decay * matrix if isinstance(decay, Node) else slope
    return found


def descend(
    network: Network, scope: Scope, loss: Node, learners: Sequence[MappingProjection]
) -> None:
    """Update each matrix by its gradient."""
    previous = Slot(network.root, PREVIOUS_LOSS)
    for weights, gradient in gradients(network, scope, loss, learners).items():
        _apply(network, scope, weights, {"grad": gradient, "loss": loss})
    if any("prev_loss" in network.rule_of(projection).asks for projection in learners):
        scope.write(previous, loss)


def adapt(
    network: Network,
    scope: Scope,
    learners: Sequence[MappingProjection],
    activity: Callable[[Slot], Node],
    signals: Signals,
    size: int,
) -> None:
    """Update matrices by their local rules, once for each trial in turn.

    ``activity`` gives a slot's value at the end of each trial. A ``reward`` has a row for each too.
    """
    trial = Scope(is_learning=True)
    shared = {Slot(network.root, name): value for name, value in signals.items()}
    rows = {slot: value for slot, value in shared.items() if value.shape}
    known = {slot.name: trial.read(slot, ir.Type()) for slot in shared}
    for projection in learners:
        slots = (projection.sender.slot, _receiving_slot(projection))
        rows |= {slot: activity(slot) for slot in slots}
        ends = {"pre": projection.sender.send(trial)[:, None], "post": trial.read(slots[1])[None]}
        _apply(network, trial, projection.slot, known | ends)
        for bias in projection.weight_slots[1:]:
            _apply(network, trial, bias, known | ends | {"pre": ir.constant([[1.0]])})
    outer = scope.branch()
    outer.written.update(shared)
    lowered = close(trial, {})
    # An open rule's slots have types that their owners do not know.
    for slot in (slot for slot in lowered.writes if slot in trial.inputs):
        outer.read(slot, trial.inputs[slot].type)
    over_trials(lowered, outer, rows, size)
    scope.written.update({slot: outer.written[slot] for slot in lowered.writes})


def _receiving_slot(projection: MappingProjection) -> Slot:
    port = projection.receiver
    widths = port.owner.widths
    item = port.index if len(widths) == len(port.owner.input_ports) else 0
    if widths[item] != port.width:
        raise SettingError(
            f"{projection!r} has a local rule, which needs one activity for each of the "
            f"{port.width} units that it feeds, but the value of {port.owner!r} has {widths[item]}"
        )
    return Slot(port.owner, VALUE, item)


def _apply(network: Network, scope: Scope, weights: Slot, signals: Signals) -> None:
    """Update a matrix or a bias. A rule sees a bias as the matrix from one unit that sends 1."""
    projection, stored = weights.owner, scope.read(weights)
    rule = network.rule_of(projection)
    state = optimizer_slots(weights, rule)
    updates = state.pop(STEP, None)
    step = ir.constant(1) if updates is None else scope.read(updates) + 1
    param = stored
    if weights.name == BIAS:
        param = stored[None]
        signals = {name: x[None] if name == "grad" else x for name, x in signals.items()}
    known = {
        "param": param,
        "step": ir.cast(step, Kind.FLOAT),
        "learning_rate": scope.read(rate_slot(projection)),
        **signals,
        **{name: scope.read(slot) for name, slot in state.items()},
    }
    if "loss" in signals:
        before = scope.read(Slot(network.root, PREVIOUS_LOSS))
        known["prev_loss"] = ir.where(step == 1, signals["loss"], before)
    if missing := [name for name in rule.asks if name not in (*known, "row", "column")]:
        source = "rewards=" if missing[0] == "reward" else "targets, and no local activity"
        raise SettingError(
            f"{rule!r} of {projection!r} asks for {missing[0]}, which needs {source}"
        )
    if isinstance(rule, OpenRule):
        found = {"param": rule.interpret(scope, weights, known)}
    else:
        found = rule.update(known)
    scope.write(weights, found["param"][0] if weights.name == BIAS else found["param"])
    scope.written.update({slot: found[name] for name, slot in state.items()})
    if updates is not None:
        scope.write(updates, step)
