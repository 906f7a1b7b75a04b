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
        self._with_gradient, self._without = _load(program), _load(erase_marks(program))

    def __call__(self, x: Tensor, *draws: Tensor) -> Tensor:
        """The result for a tensor, and for draws of its shape."""
        run = self._with_gradient if is_differentiated(x) else self._without
        if not self._reduces:
            return run(x, *draws)[0]
        if not x.numel():
            return x
        rows = x.shape[0] if x.ndim > 1 else 1
        return run(*[tensor.reshape(rows, -1) for tensor in (x, *draws)])[0].reshape(x.shape)


def _outline(program: Program) -> list[object]:
    """All that the source for a program says, apart from the types of its inputs."""
    return [(node.op, node.attr) for node in program.nodes if node.op is not Op.INPUT]


@functools.lru_cache(256)
def _load(program: Program) -> TorchFunction:
    return TorchFunction(program, mapped=())
