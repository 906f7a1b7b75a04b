"""The torch layers that store their weights with the inputs along the first axis."""

from torch import nn

TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def is_gpt_linear(kind: type) -> bool:
    """Whether it is GPT-2's linear layer. ``transformers`` need not be installed to tell."""
    return any(
        base.__name__ == "Conv1D" and base.__module__.startswith("transformers.")
        for base in kind.__mro__
    )
