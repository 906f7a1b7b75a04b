"""What generated source calls where torch has no single function for an op.

A tensor may have leading axes before those of its IR type, and they broadcast. Its ``rank`` is the
number of axes that the IR knows of.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ranvier.backends.base import common_length
from ranvier.backends.torch.convolution import convolution as convolution
from ranvier.ir import Callback

Body = Callable[..., Sequence[Tensor]]


def leading(x: Tensor, rank: int) -> tuple[int, ...]:
    """The extents of the leading axes."""
    return tuple(x.shape[: x.ndim - rank])


def widen(x: Tensor, rank: int, wanted: int) -> Tensor:
    """A tensor with unit axes after the leading ones, to broadcast against one of higher rank."""
    if x.ndim == rank or rank == wanted:
        return x
    return x[(..., *[None] * (wanted - rank), *[slice(None)] * rank)]


def spread(tensors: Sequence[Tensor], ranks: Sequence[int]) -> list[Tensor]:
    """Tensors that all have the same leading axes."""
    pairs = list(zip(tensors, ranks, strict=True))
    shapes = [leading(x, rank) for x, rank in pairs]
    if all(shape == shapes[0] for shape in shapes):
        return list(tensors)
    common = torch.broadcast_shapes(*shapes)  # type: ignore[no-untyped-call]
    return [x.expand((*common, *x.shape[x.ndim - rank :])) for x, rank in pairs]


def choose(flag: Tensor, then: Tensor, otherwise: Tensor, rank: int) -> Tensor:
    """One of two tensors, by a flag for each position along the leading axes."""
    return torch.where(widen(flag, 0, rank), then, otherwise)


def exponent(x: Tensor) -> Tensor:
    """``floor(log2(x))``, exactly."""
    return torch.frexp(x.detach()).exponent.to(x.dtype) - 1


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1. The second term brings back the NaN that ``torch.sign`` turns into 0."""
    x = x.detach()
    return torch.add(torch.sign(x), x.clamp(-1, 1), alpha=0)


def gather(table: Tensor, indices: Tensor, rank: int, count: int) -> Tensor:
    """The nearest rows of a table. ``count`` is the rank of the indices."""
    indices = indices.clamp(0, table.shape[-rank] - 1)
    if table.ndim == rank:
        rows = table.index_select(0, indices if indices.ndim == 1 else indices.reshape(-1))
        return rows if indices.ndim == 1 else rows.reshape((*indices.shape, *table.shape[1:]))
    table, indices = spread([table, indices if count else indices[..., None]], [rank, 1])
    rows = table.take_along_dim(widen(indices, 0, rank - 1), -rank)
    return rows if count else rows.squeeze(-rank)


def scatter(
    table: Tensor, indices: Tensor, rows: Tensor, rank: int, count: int, adds: bool
) -> Tensor:
    """A table with its nearest rows replaced, or added to."""
    indices = indices.clamp(0, table.shape[-rank] - 1)
    if not count:
        indices, rows = indices[..., None], rows.unsqueeze(-rank)
    table, indices, rows = spread([table, indices, rows], [rank, 1, rank])
    places = widen(indices, 0, rank - 1).expand_as(rows)
    return table.scatter_add(-rank, places, rows) if adds else table.scatter(-rank, places, rows)


def scan(
    body: Body,
    state: Sequence[Tensor],
    sequences: Sequence[Tensor],
    shared: Sequence[Any],
    *,
    ranks: Sequence[int],
    row_ranks: Sequence[int],
    length: int,
    reverse: bool,
) -> list[Tensor]:
    """The last state of a scan, and its rows stacked. The sequences overrule ``length``."""
    tables = [table.unbind(-rank) for table, rank in zip(sequences, ranks, strict=True)]
    count = common_length([len(table) for table in tables]) if tables else length
    columns: list[list[Tensor]] = [[] for _ in row_ranks]
    for step in range(count - 1, -1, -1) if reverse else range(count):
        outputs = body(*state, *[table[step] for table in tables], *shared)
        for column, row in zip(columns, outputs[len(state) :], strict=True):
            column.append(row)
        state = outputs[: len(state)]
    stacks = [
        torch.stack(spread(column[::-1] if reverse else column, [rank] * count), -1 - rank)
        for column, rank in zip(columns, row_ranks, strict=True)
    ]
    return [*state, *stacks]


def while_loop(
    body: Body, state: Sequence[Tensor], shared: Sequence[Any], *, ranks: Sequence[int], limit: int
) -> Sequence[Tensor]:
    """The last state of a loop. Positions along the leading axes keep theirs once they stop."""
    for _ in range(limit):
        flag = state[0]
        if not flag.any():
            break
        following = body(*state, *shared)
        if flag.numel() > 1:
            triples = zip(following, state, ranks, strict=True)
            following = [choose(flag, new, old, rank) for new, old, rank in triples]
        state = following
    return state


def cond(
    flag: Tensor, then: Body, otherwise: Body, args: Sequence[Any], *, ranks: Sequence[int]
) -> Sequence[Tensor]:
    """The results of one of two branches. A flag with leading axes runs both."""
    if flag.ndim == 0:
        return then(*args) if flag else otherwise(*args)
    triples = zip(then(*args), otherwise(*args), ranks, strict=True)
    return [choose(flag, first, second, rank) for first, second, rank in triples]


def call_back(
    callback: Callback, dtype: torch.dtype, device: torch.device, *args: Tensor
) -> list[Tensor]:
    """The results of Python code, which gets NumPy arrays on the host."""
    precision = str(dtype).removeprefix("torch.")
    results = callback.answer(precision, *(arg.cpu().numpy() for arg in args))
    return [torch.from_numpy(result).to(device) for result in results]


def fit_gradient(part: Tensor, rank: int, lead: Sequence[int], shape: Sequence[int]) -> Tensor:
    """A gradient in the shape of its input, summed over the leading axes that the input lacks."""
    whole = (*lead, *part.shape[part.ndim - rank :])
    return part if part.shape == whole == shape else part.expand(whole).sum_to_size(tuple(shape))
