"""Run a module only to look at it, so that its state and all later random draws stay the same."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.analog.devices import first_tensor
from ranvier.errors import ArgumentError, DataError

Loader = Iterable[Sequence[Tensor]]


@contextlib.contextmanager
def trial_copy(module: nn.Module) -> Iterator[nn.Module]:
    """A copy of a module to run. Afterwards, torch's generators are put back."""
    if not isinstance(module, nn.Module):
        raise checks.refuse("the model", "a torch module", module)
    first = first_tensor(module)
    with torch.random.fork_rng([first.device] if first is not None and first.is_cuda else []):
        yield copy.deepcopy(module)


def example_input(
    module: nn.Module, input_size: Sequence[int] | None, train_loader: Loader | None
) -> Tensor:
    """Zeros of ``input_size``, or else of the shape of a loader's first batch, for a module."""
    weight = first_tensor(module)
    if input_size is not None:
        dtype = weight.dtype if weight is not None and weight.is_floating_point() else None
        zeros = torch.zeros(
            [checks.whole("each of input_size", n) for n in input_size], dtype=dtype
        )
    elif train_loader is None:
        raise ArgumentError("the shape of the input is unknown; give input_size or train_loader")
    elif (batch := next(iter(train_loader), None)) is None:
        raise DataError("train_loader has no batch to take a shape from; give input_size")
    else:
        zeros = torch.zeros_like(batch[0])
    return zeros if weight is None else zeros.to(weight.device)


def get_model_summaries(
    model: nn.Module,
    input_size: Sequence[int] | None = None,
    train_loader: Loader | None = None,
    **options: Any,
) -> tuple[str, str]:
    """Summarise a model: its ``repr``, and torchinfo's table of its layers and their shapes.

    Args:
        model: A torch module. A copy is run, so it does not change.
        input_size: The shape of the input, batch included. None takes it from ``train_loader``.
        train_loader: Batches of (inputs, targets). Only the shape of the first inputs is used.
        **options: Arguments for ``torchinfo.summary``.
    """
    torchinfo = checks.optional_module("torchinfo", "the summary of a model")
    columns = ("input_size", "output_size", "num_params")
    options = {"depth": 10, "col_names": columns, "verbose": 0} | options
    with trial_copy(model) as twin:
        x = example_input(twin, input_size, train_loader)
        return repr(model), str(torchinfo.summary(twin, input_data=x, **options))
