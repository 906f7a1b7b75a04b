"""The formula of an effect as a torch function for tensors of any shape."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ranvier import ir
from ranvier.backends.torch import TorchFunction
from ranvier.errors import TraceError
from ranvier.ir import Node, Op, Program, Shape
from ranvier.ir.simplify import erase_marks

BLOCK = 2**15
"""So many elements for each thread keep the steps of a formula in the processor's cache."""


def is_differentiated(x: Tensor) -> bool:
    """Whether a derivative may be asked for. One in forward mode is not stopped by ``no_grad``."""
    return torch.is_grad_enabled() or forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


class Kernel:
    """Traces a formula once. If it reduces, it is given one row for each sample."""

    def __init__(self, owner: str, formula: Callable[..., Node], arity: int) -> None:
        def traced(shape: Shape) -> Program:
            return ir.trace(formula, *[ir.Type(shape)] * arity)

        program = traced((2, 3))
        if any(node.op is Op.RANDOM for node in program.nodes):
            raise TraceError(f"{owner} draws; make it a RandomEffect, in a RandomLayer")
        if _outline(program) != _outline(traced((5, 7))):
            raise TraceError(
                f"the formula of {owner} depends on the shape of its input, which a layer does not "
                "know; use only elementwise operations, and sum, max and min with keepdims=True"
            )
        self._reduces = any(node.op is Op.REDUCE for node in program.nodes)
        program = program if self._reduces else traced(())
        self._with_gradient, self._without = load(program), load(erase_marks(program))

    def __call__(self, x: Tensor, *draws: Tensor) -> Tensor:
        """The result for a tensor, and for draws of its shape."""
        run = self._with_gradient if is_differentiated(x) else self._without
        if not self._reduces:
            return (run(x, *draws) if run is self._with_gradient else in_blocks(run, x, *draws))[0]
        if not x.numel():
            return x
        rows = x.shape[0] if x.ndim > 1 else 1
        return run(*[tensor.reshape(rows, -1) for tensor in (x, *draws)])[0].reshape(x.shape)


def is_plain(x: Tensor) -> bool:
    """Whether a tensor holds its numbers, and nothing is recording what is done to it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x)
    return type(x) in (Tensor, torch.nn.Parameter) and not (is_wrapped or x.is_meta)


def in_blocks(run: TorchFunction, x: Tensor, *others: Tensor) -> list[Tensor]:
    """An elementwise function of tensors that are shaped like ``x``, or hold one number."""
    if not (x.is_cpu and is_plain(x) and x.is_contiguous()):
        return run(x, *others)
    size = BLOCK * torch.get_num_threads()
    if x.numel() <= 2 * size or not all(map(is_plain, others)):
        return run(x, *others)
    flat = [tensor.reshape(-1) for tensor in (x, *others)]
    results: list[Tensor] = []
    for start in range(0, x.numel(), size):
        part = slice(start, start + size)
        values = run(*[tensor[part] if len(tensor) > 1 else tensor for tensor in flat])
        results = results or [value.new_empty(x.numel()) for value in values]
        for result, value in zip(results, values, strict=True):
            result[part] = value
    return [result.view(x.shape) for result in results]


def _outline(program: Program) -> list[object]:
    """All that the source for a program says, apart from the types of its inputs."""
    return [(node.op, node.attr) for node in program.nodes if node.op is not Op.INPUT]


@functools.lru_cache(256)
def load(program: Program) -> TorchFunction:
    """A program as a torch function, which equal programs share."""
    return TorchFunction(program, mapped=())
