"""A convolution and its transposes by torch's kernels, which take their axes in another order."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional, grad

from ranvier.ir.ops import Op, Span, Window


def convolution(
    op: str, rows: list[int], columns: list[int], groups: int, first: Tensor, second: Tensor
) -> Tensor:
    """One of the three ops, given the parts of its window. The tensors may have leading axes."""
    function = partial(_plain, Op(op), Window(Span(*rows), Span(*columns), groups))
    if first.ndim == second.ndim == 4:
        return function(first, second)
    leading = torch.broadcast_shapes(first.shape[:-4], second.shape[:-4])  # type: ignore[no-untyped-call]
    args = [
        x if x.ndim == 4 else x.expand(*leading, *x.shape[-4:]).reshape(-1, *x.shape[-4:])
        for x in (first, second)
    ]
    found: Tensor = torch.vmap(function, tuple(None if x.ndim == 4 else 0 for x in args))(*args)
    return found.reshape(*leading, *found.shape[1:])


def _plain(op: Op, window: Window, first: Tensor, second: Tensor) -> Tensor:
    # Moving the last axis to the front gives torch's order for images, results and kernels alike.
    first, second, (rows, columns, groups) = first.movedim(3, 0), second.movedim(3, 0), window
    options = (rows.stride, columns.stride), 0, (rows.dilation, columns.dilation), groups
    padding = (columns.before, columns.after, rows.before, rows.after)
    found: Tensor
    if op is Op.CONVOLVE:
        found = functional.conv2d(functional.pad(first, padding), second, None, *options)
    elif op is Op.CORRELATE:
        shape = (second.shape[1], first.shape[1] // groups, rows.kernel, columns.kernel)
        found = grad.conv2d_weight(functional.pad(first, padding), shape, second, *options)  # type: ignore[no-untyped-call]
    else:
        shape = (len(first), groups * second.shape[1], rows.padded, columns.padded)
        padded = grad.conv2d_input(shape, second, first, *options)  # type: ignore[no-untyped-call]
        found = functional.pad(padded, [-amount for amount in padding])
    return found.movedim(0, 3)
