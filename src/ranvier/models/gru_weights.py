"""What ``torch.nn.GRU`` and PsyNeuLink call the weights of a GRU, and how torch lays them out."""

from typing import Any

from ranvier import checks
from ranvier.ir import Array

__all__ = [
    "BIAS_HIDDEN_TO_HIDDEN",
    "BIAS_INPUT_TO_HIDDEN",
    "B_HH_NAME",
    "B_IH_NAME",
    "HIDDEN_TO_HIDDEN",
    "INPUT_TO_HIDDEN",
    "W_HH_NAME",
    "W_IH_NAME",
]

# Keys of a dict of learning rates. Each stands for the three projections in one of torch's tensors.
INPUT_TO_HIDDEN, HIDDEN_TO_HIDDEN = "INPUT TO HIDDEN", "HIDDEN TO HIDDEN"
BIAS_INPUT_TO_HIDDEN, BIAS_HIDDEN_TO_HIDDEN = "BIAS INPUT TO HIDDEN", "BIAS HIDDEN TO HIDDEN"

W_IH_NAME, W_HH_NAME = "weight_ih_l0", "weight_hh_l0"
B_IH_NAME, B_HH_NAME = "bias_ih_l0", "bias_hh_l0"


def weights_of(torch_gru: Any) -> tuple[list[Array], list[Array] | None]:
    """The six matrices of a ``torch.nn.GRU``, and its six biases or None, for ``set_weights``."""
    kind = [getattr(torch_gru, name, None) for name in ("mode", "num_layers", "bidirectional")]
    if kind != ["GRU", 1, False]:
        wanted = "a torch.nn.GRU of one layer and one direction"
        raise checks.refuse("the source of a GRU's weights", wanted, torch_gru)

    def by_gate(*names: str) -> list[Array]:
        parts = [(name, part) for name in names for part in getattr(torch_gru, name).chunk(3)]
        return [checks.finite_array(name, x).reshape(len(x), -1).T.copy() for name, x in parts]

    return by_gate(W_IH_NAME, W_HH_NAME), by_gate(B_IH_NAME, B_HH_NAME) if torch_gru.bias else None
