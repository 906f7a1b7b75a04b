"""Transfer functions in which each unit depends on its whole port: SoftMax and Normalize."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from ranvier import ir
from ranvier import keywords as kw
from ranvier.component import ContextKey, Parameter, Scope
from ranvier.functions import options
from ranvier.functions.base import Function, is_constant, split
from ranvier.functions.calling import Items, jacobian
from ranvier.functions.errors import FunctionError
from ranvier.ir import Node, Operand


def below_peak(logits: Node) -> Node:
    """Logits shifted so that the largest is zero, which no softmax or its gradient can tell."""
    return logits - ir.stop_gradient(logits.max(-1, keepdims=True))


def first_peak(x: Node) -> Node:
    """True at the largest unit, and at the first of them if there is a tie."""
    return x.argmax(-1, keepdims=True) == np.arange(x.shape[-1])


def drawn_unit(weights: Node, key: Node) -> Node:
    """True at one unit of each row, drawn in proportion to the weights. A zero is never drawn."""
    # The first of some exponential clocks to ring. No sum is compared with 1, so none falls short.
    waits = -ir.log(ir.random.uniform(key, weights.shape))
    return first_peak(weights / waits) & (weights > 0)


class PerItem(Function):
    """A function that scales each port as a whole, or with ``per_item=False`` all ports as one."""

    per_item = options.flag(True)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """An item for each port."""
        if self.per_item or len({port.size for port in ports}) == 1:
            return super().apply_to_ports(ports, scope)
        (whole,) = super().apply_to_ports([ir.concatenate(ports)], scope)
        return split(whole, (port.size for port in ports))

    def _rows(self, x: Node) -> Node:
        """The tensor with the units that belong together along its last axis."""
        return x if self.per_item and x.ndim else x.ravel()

    def _jacobians(self, y: Node, x: Node) -> Node:
        """A square matrix for each row. The rows do not mix, so one gradient serves them all."""
        rows = self._rows(y)
        stacked = jacobian(rows, x, rows.shape[-1:]).reshape(-1, *rows.shape)
        return stacked.transpose(*range(1, rows.ndim), 0, rows.ndim)

    def _derivative(self, x: Items, scope: Scope) -> Items:
        if isinstance(x, Node):
            return self._jacobians(self.apply(x, scope), x)
        return super()._derivative(x, scope)


class Normalize(PerItem):
    """Scales each port to the Euclidean length 1: ``x / max(norm(x), eps)``.

    Args:
        eps: The least length that is divided by, so that zeros stay zeros.
        per_item: With False, all ports are scaled as one vector.
    """

    eps = Parameter(1e-12, low=1e-300)

    def formula(self, x: Node, eps: Operand) -> Node:
        """The direction."""
        rows = self._rows(x)
        return (rows / ir.clip(length(rows), eps, None)).reshape(x.shape)


def length(x: Node, axis: int = -1) -> Node:
    """The Euclidean norm along an axis, which stays. At zero its gradient is zero."""
    return ir.as_node(np.linalg.norm(x, axis=axis, keepdims=True))


class SoftMax(PerItem):
    """Turns each port into probabilities: ``exp(gain * x) / sum(exp(gain * x))``.

    With ``gain=ADAPTIVE``, the gain is ``adapt_scale * (adapt_base + adapt_entropy_weighting *
    log(width) * log(-sum(p * log(p))))``, where ``p = logistic(x)``.

    Args:
        gain: The inverse temperature, or ``ADAPTIVE``.
        mask_threshold: Above zero, it leaves out the units where ``abs(gain * x)`` does not pass
            it. An adaptive softmax masks nothing.
        output: ``ALL`` gives every probability. ``MAX_VAL`` keeps only the largest, and
            ``MAX_INDICATOR`` puts 1 in its place; ``ARG_MAX`` and ``ARG_MAX_INDICATOR`` give a tie
            to the first. ``PROB`` draws a unit by the probabilities and keeps its ``x``;
            ``PROB_INDICATOR`` puts 1 there.
        per_item: With False, all ports share one softmax.
        adaptive: Whether ``gain`` is multiplied by the adaptive gain. ``gain=ADAPTIVE`` sets this.
        adapt_scale: Multiplies the adaptive gain.
        adapt_base: Its constant term.
        adapt_entropy_weighting: The weight of its entropy term.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    gain = Parameter(1.0)
    mask_threshold = Parameter(0.0, low=0)
    adapt_scale = Parameter(1.0)
    adapt_base = Parameter(1.0)
    adapt_entropy_weighting = Parameter(0.95)
    output = options.one_of(
        kw.ALL, kw.MAX_VAL, kw.MAX_INDICATOR, kw.ARG_MAX, kw.ARG_MAX_INDICATOR,
        kw.PROB, kw.PROB_INDICATOR,
    )  # fmt: skip
    adaptive = options.flag(False)
    seed = options.own_seed()

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter. The gain may be ``ADAPTIVE``."""
        if name == "gain" and isinstance(value, str) and value == kw.ADAPTIVE and context is None:
            self.adaptive, value = True, 1.0
        super().assign(name, value, context)

    def _check_arguments(self) -> None:
        if self.adaptive and "mask_threshold" in self.declared:
            warnings.warn(f"{self!r} is ADAPTIVE, so mask_threshold has no effect", stacklevel=4)

    def formula(self, x: Node, gain: Operand) -> Node:
        """The probabilities, or the largest of them if ``output`` keeps only that."""
        shifted = below_peak(x * gain)
        shares = _shares(shifted)
        if self.output in (kw.ALL, kw.PROB, kw.PROB_INDICATOR):
            return shares
        wins = shifted == 0
        if self.output in (kw.ARG_MAX, kw.ARG_MAX_INDICATOR):
            wins = first_peak(shifted)
        return ir.where(wins, shares if self.output in (kw.MAX_VAL, kw.ARG_MAX) else 1.0, 0.0)

    def apply(self, x: Node, scope: Scope) -> Node:
        """What ``output`` asks for. A port whose units are all masked gives zeros."""
        own = {name: scope.parameter(self, name) for name in self.specs.keys() - SoftMax.specs}
        gain = scope.parameter(self, "gain")
        if self._is_plain(scope) and self._rows(x) is x:
            y = self.formula(x, gain, **own)
        else:
            logits, is_live = self._logits(x, gain, scope)
            y = ir.where(is_live, self.formula(logits, 1.0, **own), 0.0)
        if self.output in (kw.PROB, kw.PROB_INDICATOR):
            kept = self._rows(x) if self.output == kw.PROB else 1.0
            y = ir.where(drawn_unit(y, scope.key(self.seed)), kept, 0.0)
        return y if self._rows(x) is x else y.reshape(x.shape)

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node] | None:
        """What goes into the softmax of each port, unless they share one."""
        if not self.per_item and len(ports) > 1:
            return None
        gain = ir.as_node(scope.parameter(self, "gain"))
        gains = list(gain) if gain.ndim == 2 and len(gain) > 1 else [gain] * len(ports)
        pairs = zip(ports, gains, strict=True)
        return [self._logits(port, by, scope)[0].reshape(port.shape) for port, by in pairs]

    def _is_plain(self, scope: Scope) -> bool:
        return not self.adaptive and is_constant(scope.parameter(self, "mask_threshold"), 0)

    def _logits(self, x: Node, gain: Operand, scope: Scope) -> tuple[Node, Operand]:
        """Rows of logits, and whether each has a unit that is not masked."""
        logits = self._rows(x * gain)
        if self._is_plain(scope):
            return logits, True
        if self.adaptive:
            return logits * self._adaptation(self._rows(x), scope), True
        threshold = ir.as_node(scope.parameter(self, "mask_threshold"))
        is_masked = (abs(logits) <= threshold) & (threshold > 0)
        is_live = ~is_masked.all(-1, keepdims=True)
        return ir.where(is_masked & is_live, -math.inf, logits), is_live

    def _adaptation(self, rows: Node, scope: Scope) -> Node:
        names = ("adapt_scale", "adapt_base", "adapt_entropy_weighting")
        scale, base, weighting = (scope.parameter(self, name) for name in names)
        surprise = ir.as_node(np.logaddexp(-rows, 0.0))
        # The terms are summed as logarithms, since they underflow where every unit is large.
        terms = ir.where(rows > 40, -rows, ir.log(ir.clip(surprise, 1e-30, None))) - surprise
        peak = ir.stop_gradient(terms.max(-1, keepdims=True))
        log_entropy = ir.log(ir.exp(terms - peak).sum(-1, keepdims=True)) + peak
        return (log_entropy * math.log(rows.shape[-1]) * weighting + base) * scale

    def _derivative(self, x: Items, scope: Scope) -> Items:
        if not isinstance(x, Node):
            return super()._derivative(x, scope)
        logits, is_live = self._logits(x, scope.parameter(self, "gain"), scope)
        shares = ir.where(is_live, _shares(below_peak(logits)), 0.0)
        return self._kept_rows(self._jacobians(shares, x), shares)

    def _derivative_at_result(self, y: Items, scope: Scope) -> Items:
        if not isinstance(y, Node) or self.adaptive:
            return super()._derivative_at_result(y, scope)
        shares, gained = self._rows(y), self._rows(y * scope.parameter(self, "gain"))
        jacobians = gained[..., None, :] * (np.eye(shares.shape[-1]) - shares[..., None])
        return self._kept_rows(jacobians, shares)

    def _kept_rows(self, jacobians: Node, shares: Node) -> Node:
        """The Jacobians, or the row of the winner if ``output`` keeps only that unit."""
        if self.output in (kw.PROB, kw.PROB_INDICATOR):
            raise FunctionError(f"{self!r} draws its result, so has no derivative; use output=ALL")
        if self.output == kw.ALL:
            return jacobians
        return ir.where(first_peak(shares)[..., None], jacobians, 0.0).sum(-2)


def _shares(shifted: Node) -> Node:
    grown = ir.exp(shifted)
    return grown / grown.sum(-1, keepdims=True)
