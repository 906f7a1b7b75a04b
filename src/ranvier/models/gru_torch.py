"""The torch module of a ``GRUComposition``."""

from typing import Any

# This comes first, because it says what to do if torch is missing.
from ranvier.composition.bridge.module import PytorchCompositionWrapper

# isort: split
import torch
from torch import nn

from ranvier.models.gru_weights import B_HH_NAME, B_IH_NAME, W_HH_NAME, W_IH_NAME, weights_of


class PytorchGRUCompositionWrapper(PytorchCompositionWrapper):
    """The module of a ``GRUComposition``, which also converts to and from ``torch.nn.GRU``."""

    get_parameters_from_torch_gru = staticmethod(weights_of)

    @property
    def torch_gru(self) -> nn.GRU:
        """A new ``torch.nn.GRU`` with a copy of this module's weights."""
        gru: Any = self._origin.component
        rows = [self.projections_map[link].matrix.detach().T for link in gru.weights]
        tensors = {W_IH_NAME: torch.cat(rows[:3]), W_HH_NAME: torch.cat(rows[3:])}
        if biases := [self.projections_map[link].matrix.detach()[0] for link in gru.biases]:
            tensors |= {B_IH_NAME: torch.cat(biases[:3]), B_HH_NAME: torch.cat(biases[3:])}
        # On the meta device, it draws no starting weights from torch's generator.
        module = nn.GRU(gru.input_size, gru.hidden_size, bias=gru.bias, device="meta")
        module.load_state_dict(tensors, assign=True)
        return module
