"""Small functions of tensors, and aliases for annotating scripts."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.analog.calibration import on_numbers

TENSORS = Tensor | Sequence[Tensor] | None
TENSOR_OPERABLE = TENSORS | int | float | bool
TENSOR_CALLABLE = Callable[[TENSOR_OPERABLE], TENSOR_OPERABLE]


@on_numbers
def gaussian_dirac_delta(x: Tensor, std: Tensor | float = 0.001) -> Tensor:
    """A smooth stand-in for Dirac's delta at ``x``: a bell of area 1, whose width is ``std``.

    It is ``exp(-(x / std)²) / (|std| √π)``.
    """
    width = torch.as_tensor(std, dtype=torch.result_type(x, 1.0)).abs()
    if not width.all():
        raise checks.refuse("std of gaussian_dirac_delta", "other than 0", std)
    return torch.exp(-torch.square(x / width)) / (width * math.sqrt(math.pi))


def to_matrix(tensor: Tensor) -> Tensor:
    """A ``tensor`` with one axis as a matrix of one row. Any other is returned as it is."""
    return tensor.unsqueeze(0) if tensor.ndim == 1 else tensor


def to_float_tensor(*args: TENSOR_OPERABLE) -> tuple[Tensor | None, ...]:
    """A float32 copy of each of ``args``, with no gradient. None stays None."""
    return tuple(
        None if value is None else torch.as_tensor(value).detach().to(torch.float32, copy=True)
        for value in args
    )


def to_nongrad_parameter(*args: TENSOR_OPERABLE) -> tuple[nn.Parameter | None, ...]:
    """Each of ``args`` as a frozen float32 parameter. None stays None."""
    return tuple(
        None if tensor is None else nn.Parameter(tensor, requires_grad=False)
        for tensor in to_float_tensor(*args)
    )
