"""The built-in metric."""

from collections.abc import Sequence

import numpy as np

from ranvier import ir
from ranvier.ir import Kind, Node
from ranvier.lowering.losses import Comparison


def accuracy(comparisons: Sequence[Comparison]) -> Node:
    """The share of right answers, among those of all trained ports that have a target."""
    right, asked = ir.constant(0.0), ir.constant(0.0)
    for _, output, target, mask, _ in comparisons:
        counts = ir.constant(np.ones(len(output))) if mask is None else mask
        right = right + (counts * ir.cast(_is_right(output, target), Kind.FLOAT)).sum()
        asked = asked + counts.sum()
    return right / asked


def _is_right(output: Node, target: Node) -> Node:
    """Whether the most active unit has the largest target. One unit must be on the right side."""
    if output.shape[1] == 1:
        # The classes are 0 and 1, or else -1 and 1.
        middle = ir.where(target.min() < 0, 0.0, 0.5)
        is_right = ((output > middle) == (target > middle))[:, 0]
    else:
        is_chosen = output.argmax(1)[:, None] == np.arange(output.shape[1])
        is_right = (is_chosen & (target == target.max(1, keepdims=True))).any(1)
    return is_right & (output == output).all(1)  # NaN is no answer.
