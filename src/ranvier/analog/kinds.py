"""The kinds of torch layer that multiply by weights, and where each keeps them."""

from torch import nn

from ranvier.composition.bridge.layouts import TRANSPOSED, is_gpt_linear

DENSE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *TRANSPOSED)
RECURRENT = (nn.RNNBase, nn.RNNCellBase)

_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")
_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def is_product(kind: type) -> bool:
    """Whether a layer's output is one product of its input and its ``weight``."""
    return issubclass(kind, (*DENSE, nn.Bilinear)) or is_gpt_linear(kind)


def is_convertible(kind: type) -> bool:
    """Whether it is known which of a layer's parameters an array of devices would hold."""
    return is_product(kind) or issubclass(kind, (nn.MultiheadAttention, *RECURRENT))


def parameters_of(layer: nn.Module) -> list[str]:
    """The names of a convertible layer's weights and biases."""
    names = ["weight", *_ATTENTION_WEIGHTS, "bias", "in_proj_bias", *_CELL_WEIGHTS]
    names += layer._flat_weights_names if isinstance(layer, nn.RNNBase) else []
    return [name for name in names if layer._parameters.get(name) is not None]


def input_groups(layer: nn.Module) -> int | None:
    """For weights whose first axis runs over inputs, the groups of those. Otherwise None."""
    if isinstance(layer, TRANSPOSED):
        return layer.groups
    return 1 if is_gpt_linear(type(layer)) else None
