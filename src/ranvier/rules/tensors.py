"""A rule's update for one torch tensor, which it sees as a matrix of (sender, receiver)."""

import functools
import math
from typing import NamedTuple

from torch import Tensor, nn

from ranvier import ir
from ranvier.backends.torch import TorchFunction
from ranvier.composition.bridge.layouts import TRANSPOSED, is_gpt_linear
from ranvier.ir import Node, Shape
from ranvier.ir.fading import quantized
from ranvier.updates import Rule
from ranvier.updates.operations import NDIM, SHAPE_SIGNALS, SIGNALS
from ranvier.updates.rule import STORED
from ranvier.updates.shapes import FULL, spread
from ranvier.updates.underflow import fading_outputs

# Most layers store the receivers along the first axis of their weights. These do not.
_SENDERS_FIRST = (nn.Embedding, nn.EmbeddingBag, *TRANSPOSED)


def with_senders_first(module: nn.Module) -> list[Tensor]:
    """The parameters of a module whose first axis is the senders'."""
    return [
        parameter
        for layer in module.modules()
        if isinstance(layer, _SENDERS_FIRST) or is_gpt_linear(type(layer))
        for parameter in layer.parameters()
    ]


class View(NamedTuple):
    """How a rule sees a tensor: in another shape, and then perhaps transposed."""

    stored: Shape
    reshaped: Shape
    is_transposed: bool = False

    @classmethod
    def of(cls, rule: Rule, tensor: Tensor, senders_first: bool) -> "View":
        """A vector is a bias, with one sender. A kernel's senders are all that one filter meets."""
        shape, formula = tuple(tensor.shape), rule.formula
        senders_first = senders_first or getattr(tensor, "senders_first", False)
        if not (formula.has_matrices if rule.axes == STORED else formula.has_axes):
            return cls(shape, shape)
        if len(shape) < 2 and rule.axes != STORED:
            return cls(shape, (1, tensor.numel()))
        matrix = math.prod(shape[:1]), math.prod(shape[1:])
        return cls(shape, matrix, not senders_first and rule.axes != STORED)

    def shape_of(self, extent: int) -> Shape:
        """The shape in which torch holds a value. State of the weights' extent lies as they do."""
        if extent == FULL:
            return self.stored
        return spread(extent, self.reshaped[:: -1 if self.is_transposed else 1]) if extent else ()

    def seen(self, x: Node) -> Node:
        """A tensor of the stored shape, as the rule sees it."""
        x = x.reshape(self.reshaped)
        return x.T if self.is_transposed else x

    def restored(self, x: Node) -> Node:
        """The inverse of ``seen``."""
        return (x.T if self.is_transposed else x).reshape(self.stored)


@functools.lru_cache(256)
def update_of(rule: Rule, view: View, precision: str) -> tuple[list[str], TorchFunction]:
    """The names of what a rule takes, and its function of those tensors."""
    extents = SIGNALS | rule.formula.shapes
    names = [name for name in dict.fromkeys(("param", *rule.asks)) if name not in SHAPE_SIGNALS]
    inputs = {name: ir.placeholder(ir.Type(view.shape_of(extents[name]))) for name in names}
    known = {name: view.seen(x) if extents[name] == FULL else x for name, x in inputs.items()}
    found = rule.update(known | {NDIM: ir.constant(float(len(view.stored)))})
    found |= {name: quantized(found[name], precision) for name in fading_outputs(rule.formula)}
    outputs = [view.restored(x) if extents[name] == FULL else x for name, x in found.items()]
    return names, TorchFunction(ir.Program([*inputs.values()], outputs), mapped=())
