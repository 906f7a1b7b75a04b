"""Apply update rules to the weights: by their gradient, or by the activity at their ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ranvier import ir
from ranvier.component import Scope, Slot
from ranvier.errors import GradientError, SettingError
from ranvier.graph.learning import PREVIOUS_LOSS, SEED
from ranvier.graph.projections import MappingProjection
from ranvier.graph.targets import learned_by
from ranvier.graph.weights import STEP, optimizer_slots
from ranvier.ir import Kind, Node
from ranvier.ir.fading import quantized
from ranvier.keywords import BIAS, VALUE
from ranvier.lowering.lowered import close, over_trials
from ranvier.lowering.network import Network
from ranvier.lowering.request import MAX_GRAD_NORM, RATE_FACTOR, Request, rate_slot
from ranvier.lowering.sequences import IS_TRIAL, skipping_gaps
from ranvier.updates import Rule
from ranvier.updates.local import BY_SIGNAL
from ranvier.updates.operations import (
    CURVATURE_SIGNALS,
    NDIM,
    NOISE,
    NOISE_KEY,
    SCHEDULE_SIGNALS,
    SHAPE_SIGNALS,
)
from ranvier.updates.underflow import fading_outputs, ignores_underflow

Signals = Mapping[str, Node]

# As in torch, this is added to the norm that clipping divides by.
NORM_FLOOR = 1e-6

# The streams of trials begin with 0 or 1.
_NOISE_STREAM = 2


class OpenRule(Rule, ABC):
    """Stands for any rule that asks for no more than it does. Which one is run-time data."""

    @abstractmethod
    def interpret(self, scope: Scope, weights: Slot, known: Signals) -> Node:
        """The new weights. Whatever state the rule has is left in the scope."""

    @abstractmethod
    def offset(self, scope: Scope, weights: Slot) -> Node | None:
        """What is added to the weights where the gradient is taken, if anything."""


def may_flush(network: Network) -> bool:
    """Whether no rule would notice subnormal results rounded to zero, leaving aside open ones."""
    rules = dict.fromkeys(map(network.rule_of, network.trainers))
    return all(isinstance(rule, OpenRule) or ignores_underflow(rule.formula) for rule in rules)


def gradient_points(
    network: Network, scope: Scope, learners: Sequence[MappingProjection]
) -> dict[Slot, Node]:
    """The weights that a step's forward pass sees, where a rule offsets them from the stored."""
    slots = [slot for projection in learners for slot in projection.weight_slots]
    offsets = {slot: _offset(network, scope, slot) for slot in slots}
    return {
        slot: scope.read(slot) + offset.reshape(scope.read(slot).shape)
        for slot, offset in offsets.items()
        if offset is not None
    }


def _offset(network: Network, scope: Scope, weights: Slot) -> Node | None:
    rule = network.rule_of(weights.owner)
    if isinstance(rule, OpenRule):
        return rule.offset(scope, weights)
    name = rule.formula.offset
    return None if name is None else scope.read(optimizer_slots(weights, rule)[name])


def gradients(
    network: Network, scope: Scope, loss: Node, learners: Sequence[MappingProjection]
) -> dict[Slot, Node]:
    """The gradient of each matrix and bias that the loss can reach.

    As in torch, the others do not even decay.
    """
    slots = [slot for projection in learners for slot in projection.weight_slots]
    weights = [scope.read(slot) for slot in slots]
    try:
        slopes = ir.gradients([loss], [ir.constant(1.0)], weights)
    except GradientError as error:
        raise GradientError(f"{network.root!r} cannot learn: {error}") from None
    found = dict(zip(slots, slopes, strict=True))
    return {slot: x for slot, x in found.items() if x is not ir.full(x.type)}


def descend(
    network: Network,
    request: Request,
    scope: Scope,
    loss: Node,
    learners: Sequence[MappingProjection],
) -> Node:
    """Update each matrix by its gradient. Gives the loss, or NaN if clipping has no finite norm."""
    slopes, reported = gradients(network, scope, loss, learners), loss
    if request.clips_gradients and slopes:
        norm = ir.sqrt(ir.stack([(slope * slope).sum() for slope in slopes.values()]).sum())
        limit = scope.read(Slot(network.root, MAX_GRAD_NORM), ir.Type())
        factor = ir.clip(limit / (norm + NORM_FLOOR), None, 1.0)
        slopes = {slot: slope * factor for slot, slope in slopes.items()}
        # An infinite norm would turn all gradients into zeros, and training would go on.
        reported = ir.where(norm < np.inf, loss, np.nan)
    points = gradient_points(network, scope, learners)
    for slot, slope in slopes.items():
        decay = scope.parameter(network.trainers[slot.owner], "weight_decay")
        if isinstance(decay, Node):
            slope = slope + decay * points.get(slot, scope.read(slot))
        apply_rule(network, request, scope, slot, {"grad": slope, "loss": loss})
        if isinstance(decay, Node):
            scope.write(slot, quantized(scope.read(slot), network.root.dtype))
    if any("prev_loss" in network.rule_of(projection).asks for projection in learners):
        scope.write(Slot(network.root, PREVIOUS_LOSS), loss)
    return reported


def adapt(
    network: Network,
    request: Request,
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
    known = {slot.name: trial.read(slot, ir.Type()) for slot in shared if slot.name != IS_TRIAL}
    for projection in learners:
        if network.rule_of(projection).name == BY_SIGNAL:
            rows |= _follow_signal(network, request, trial, projection, activity)
            continue
        slots = (projection.sender.slot, _receiving_slot(projection))
        rows |= {slot: activity(slot) for slot in slots}
        ends = {"pre": projection.sender.send(trial)[:, None], "post": trial.read(slots[1])[None]}
        apply_rule(network, request, trial, projection.slot, known | ends)
        for bias in projection.weight_slots[1:]:
            apply_rule(network, request, trial, bias, known | ends | {"pre": ir.constant([[1.0]])})
    outer = scope.branch()
    outer.written.update(shared)
    lowered = close(trial, {})
    if request.has_gaps:
        lowered = skipping_gaps(lowered, Slot(network.root, IS_TRIAL))
    # An open rule's slots have types that their owners do not know.
    for slot in (slot for slot in lowered.writes if slot in trial.inputs):
        outer.read(slot, trial.inputs[slot].type)
    over_trials(lowered, outer, rows, size)
    scope.written.update({slot: outer.written[slot] for slot in lowered.writes})


def _follow_signal(
    network: Network,
    request: Request,
    trial: Scope,
    projection: MappingProjection,
    activity: Callable[[Slot], Node],
) -> dict[Slot, Node]:
    """Add what a ``LearningMechanism`` gave to a matrix. Gives that signal for each trial."""
    teachers: list[Any] = [m for m in network.mechanisms if projection in learned_by(m)]
    if len(teachers) != 1:
        raise SettingError(
            f"{projection!r} learns from a LearningMechanism, but {network.root!r} has "
            f"{len(teachers)} for it; add one, or set its learning_rule to None"
        )
    slot = Slot(teachers[0], VALUE)
    signals = {"post": teachers[0].change(trial.read(slot))}
    if teachers[0].rate_slot is not None:  # The signal has been through the rate already.
        signals["learning_rate"] = _rate_factor(network, request, trial)
    apply_rule(network, request, trial, projection.slot, signals)
    return {slot: activity(slot)}


def _rate_factor(network: Network, request: Request, scope: Scope) -> Node:
    """What a schedule multiplies every rate by."""
    slot = Slot(network.root, RATE_FACTOR)
    return scope.read(slot, ir.Type()) if request.is_scheduled else ir.constant(1.0)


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


def apply_rule(
    network: Network, request: Request, scope: Scope, weights: Slot, signals: Signals
) -> None:
    """Update a matrix or a bias. A rule sees a bias as the matrix from one unit that sends 1."""
    projection, stored = weights.owner, scope.read(weights)
    rule = network.rule_of(projection)
    state = optimizer_slots(weights, rule)
    updates = state.pop(STEP, None)
    step = ir.constant(1) if updates is None else scope.read(updates) + 1
    param, rate = stored, scope.read(rate_slot(projection))
    if request.is_scheduled:
        rate = rate * _rate_factor(network, request, scope)
    if weights.name == BIAS:
        param = stored[None]
        signals = {name: x[None] if name == "grad" else x for name, x in signals.items()}
    root, followed = network.root, [name for name in SCHEDULE_SIGNALS if name in rule.signals]
    known = {
        "param": param,
        "step": ir.cast(step, Kind.FLOAT),
        "learning_rate": rate,
        NDIM: ir.constant(float(stored.ndim)),
        **{name: scope.read(Slot(root, name), ir.Type()) for name in followed},
        **signals,
        **{name: scope.read(slot) for name, slot in state.items()},
    }
    if NOISE in rule.signals:
        stream = scope.at(_NOISE_STREAM, *network.paths[projection], int(weights.name == BIAS))
        known[NOISE_KEY] = ir.random.fold(
            ir.random.fold(scope.read(Slot(root, SEED)), stream.place), step
        )
    if "loss" in signals:
        before = scope.read(Slot(network.root, PREVIOUS_LOSS))
        known["prev_loss"] = ir.where(step == 1, signals["loss"], before)
    if missing := [name for name in rule.asks if name not in (*known, *SHAPE_SIGNALS, NOISE)]:
        source = "rewards=" if missing[0] == "reward" else "targets, and no local activity"
        if missing[0] in CURVATURE_SIGNALS:
            source = "a torch optimizer, from its method optimizer()"
        raise SettingError(
            f"{rule!r} of {projection!r} asks for {missing[0]}, which needs {source}"
        )
    if isinstance(rule, OpenRule):
        found = {"param": rule.interpret(scope, weights, known)}
    else:
        found = rule.update(known)
        for name in fading_outputs(rule.formula):
            found[name] = quantized(found[name], network.root.dtype)
    scope.write(weights, found["param"][0] if weights.name == BIAS else found["param"])
    scope.written.update({slot: found[name] for name, slot in state.items()})
    if updates is not None:
        scope.write(updates, step)
