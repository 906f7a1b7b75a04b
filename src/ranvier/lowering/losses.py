"""The loss of a minibatch, and its share in the loss of an epoch."""

from collections.abc import Sequence
from typing import NamedTuple

from ranvier import checks, ir
from ranvier.graph.learning import Objective
from ranvier.ir import Kind, Node

LABELLED = "labelled"
"""A column that data has if a port's targets came as class labels, and its loss can tell."""


class Comparison(NamedTuple):
    """An objective's outputs and targets, by trial. Where a mask is 0, there is no target."""

    objective: Objective
    output: Node
    target: Node
    mask: Node | None
    has_labels: bool = False
    """Whether the targets came as class labels, where that matters to the loss."""

    def loss(self) -> Node:
        """The loss of a minibatch that holds only the trials with a target."""
        criterion, (trials, width) = self.objective.criterion, self.output.shape
        if self.mask is None or criterion.is_torch(width):
            return criterion(self.output, self.target, self.mask, has_labels=self.has_labels)
        if trials > 1 and criterion.couples_trials(width):
            checks.warn(
                f"{criterion.what} is neither a sum nor a mean over trials, but with a target_mask "
                "it is computed for each trial alone; write it in torch, which is given the "
                "unmasked trials together"
            )
        # Whatever the loss makes of the others, NaN included, must not reach the gradient.
        is_taught = self.mask != 0
        output = ir.where(is_taught[:, None], self.output, ir.stop_gradient(self.output))
        row = ir.Type(output.shape[1:])
        one_trial = ir.trace(lambda y, t: criterion(y[None], t[None]), row, row)
        (each,) = ir.batched(one_trial, [output, self.target], {0, 1}, len(output))
        total = ir.where(is_taught, each, 0.0).sum()
        is_summed = criterion.is_summed((1, *row.shape))
        return total if is_summed else total / ir.maximum(is_taught.sum(), 1)

    def weight(self) -> Node:
        """How many trials the loss is the mean of. A loss that is a sum counts once."""
        if self.objective.criterion.is_summed(self.output.shape):
            return ir.constant(1.0)
        return ir.cast(len(self.output) if self.mask is None else self.mask.sum(), Kind.FLOAT)


def total_loss(comparisons: Sequence[Comparison]) -> Node:
    """The sum of the objectives' losses, or zero if there are none."""
    losses = [comparison.loss() for comparison in comparisons]
    return sum(losses[1:], losses[0]) if losses else ir.constant(0.0)


def loss_terms(comparisons: Sequence[Comparison]) -> Node:
    """What a step records as ``TERMS``."""
    weights = [comparison.weight() for comparison in comparisons]
    pairs = zip(comparisons, weights, strict=True)
    return ir.stack([term for each, weight in pairs for term in (each.loss() * weight, weight)])
